"""What the feedback and outcome DataModules share: cases as token tables, and their batches."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.files import blaming
from tensorcode.networks.batches import EXACT, Array, Batch, Padding, Ragged, renumbered
from tensorcode.networks.rankers.pairs import among
from tensorcode.text.vocabulary import build_vocabulary, shared_vocabulary
from tensorcode.tools.case_encoding import CaseTexts
from tensorcode.tools.ranker import Ranker
from tensorcode.tools.ranking_inputs import Case, RankingKeys, Target

from .base import ToolDataModule
from .cache import prepared
from .coverage import (
    DEFAULT_UNKNOWN_LIMIT,
    TokenCounts,
    checked_unknown_limit,
    coverage_notes,
    refuse_unreadable,
)
from .frozen import FrozenStates
from .reading import Source
from .record import Record
from .record_store import RecordSet, chunks
from .tables import TableWriter
from .teacher import Teacher, cut_among_labelled

_LABEL_SET = 0


class RankingDataModule(ToolDataModule):
    """Tables: `texts` (each distinct text once), `sets` (candidate lists) and `rows`."""

    keys: RankingKeys
    tool: Ranker

    def __init__(
        self,
        *sources: Any,
        evidence: str = "keep",
        max_unknown_share: float = DEFAULT_UNKNOWN_LIMIT,
        teacher: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(*sources, **options)
        self.evidence = checks.choice(evidence, "data.evidence", ("keep", "removed", "shuffled"))
        self.max_unknown_share = checked_unknown_limit(max_unknown_share)
        self.teacher = Teacher(teacher, self.keys) if teacher else None
        self.frozen: dict[str, FrozenStates] = {}

    def target_of(self, record: Record, case: Case) -> Target:
        raise NotImplementedError

    def weight_of(self, record: Record) -> float:
        return record.weight

    def more_columns(self, records: Sequence[Record]) -> dict[str, Array]:
        return {}

    def needs_labels(self, source: Source) -> bool:
        return not (self.teacher and source.split == "train")

    def cut_validation(self, whole: RecordSet) -> tuple[RecordSet, RecordSet]:
        cut = super().cut_validation
        return cut_among_labelled(whole, cut) if self.teacher else cut(whole)

    def vocabulary(self, first_texts: list[str], size: int) -> list[str]:
        """The words of these texts and those that training records share, counted once."""

        def count(_: Path) -> Json:
            if self.as_in_0_2:
                texts = chain.from_iterable(map(self._texts_of, self.records("train")))
                return {"words": build_vocabulary(texts, size, first_texts)}
            records = map(self._texts_of, self.distinct_records("train"))
            return {"words": shared_vocabulary(records, size, first_texts)}

        key = [self.record_sets["train"].identity, self.evidence, self.seed, first_texts, size]
        words: list[str] = prepared(self.cache_dir, key, count)[1]["words"]
        return words

    def _texts_of(self, record: Record) -> Iterator[str]:
        yield record.inputs[self.keys.task]
        for field in ("evidence", "conversation_context", self.keys.candidates):
            yield from (entry["text"] for entry in record.inputs.get(field, ()))

    def records(self, split: str, rows: Any = None) -> Iterator[Record]:
        """With their evidence removed, or swapped among them, if an ablation asks for that."""
        if self.evidence == "keep":
            yield from super().records(split, rows)
            return
        stored = self.record_sets[split]
        donors = np.random.default_rng(self.seed).permutation(len(stored))
        for row in range(len(stored)) if rows is None else rows:
            record, donor = stored.at([row, donors[row]])
            shuffled = self.evidence == "shuffled"
            record.inputs["evidence"] = donor.inputs.get("evidence", []) if shuffled else []
            yield record

    def cases(self, split: str, rows: Any = None) -> Iterator[tuple[Record, Case]]:
        """Records with their cases. Those of a labelled table share one list of candidates."""
        labels, keys = self.tool.labels, self.keys
        for record in self.records(split, rows):
            inputs = record.inputs
            evidence, dialogue = inputs.get("evidence", []), inputs.get("conversation_context", [])
            yield (
                record,
                Case(inputs[keys.task], evidence, inputs.get(keys.candidates, labels), dialogue),
            )

    def encoding_key(self) -> Any:
        shuffle, teacher = self.evidence == "shuffled" and self.seed, self.teacher
        return [super().encoding_key(), self.evidence, shuffle, teacher and teacher.identity]

    def encode(self, split: str, folder: Path) -> Json:
        with (
            TableWriter(folder / "texts.arrow") as texts,
            TableWriter(folder / "sets.arrow") as sets,
            TableWriter(folder / "rows.arrow") as rows,
        ):
            numbering = _TextNumbering(self.tool, texts)
            labels = numbering.of([[label["text"] for label in self.tool.labels]])
            sets.append(candidates=labels)
            next_set, unlabelled = _LABEL_SET + 1, 0
            for chunk in chunks(self.cases(split)):
                if self.teacher and split == "train":
                    rows.append(teacher_scores=self.teacher.scores(chunk, self.tool.device))
                own = np.array([self.keys.candidates in record.inputs for record, _ in chunk])
                worded, targets = zip(*(self._encodable(*pair) for pair in chunk), strict=True)
                contexts = numbering.of([case.context for case in worded])
                candidates = numbering.of([case.candidates for case in worded])
                sets.append(candidates=candidates.take(np.flatnonzero(own)))
                with among([record.place for record, _ in chunk]):
                    sizes = map(numbering.lengths, (contexts, candidates, labels))
                    costs = self.tool.rank.costs(*sizes)
                rows.append(
                    context=contexts,
                    set=np.where(own, next_set + np.cumsum(own) - 1, _LABEL_SET),
                    target_index=Ragged.of([target.indices for target in targets], np.int32),
                    target_value=Ragged.of([target.values for target in targets], np.float64),
                    weight=np.array([self.weight_of(record) for record, _ in chunk], np.float32),
                    cost=costs,
                    **self.more_columns([record for record, _ in chunk]),
                )
                next_set += int(own.sum())
                unlabelled += sum(record.target is None for record, _ in chunk)
        return numbering.counts.facts() | ({"unlabelled_rows": unlabelled} if unlabelled else {})

    def _encodable(self, record: Record, case: Case) -> tuple[CaseTexts, Target]:
        with blaming(record.place):
            target = Target([], []) if record.target is None else self.target_of(record, case)
            if self.keys.candidates not in record.inputs:
                case.candidates = []  # the labels are stored once, as the first set
            return self.tool.texts_of(case), target

    def attach(self, tool: Ranker) -> None:
        super().attach(tool)
        if self.teacher:
            self.teacher.release()
        if "train" in self.splits:
            has_foundation = tool.rank.foundation is not None
            refuse_unreadable(self.facts_by_split, has_foundation, self.max_unknown_share)
        encoder = tool.rank.foundation
        self.frozen = {}
        if encoder and encoder.frozen and tool.rank.reads_texts_alone:
            self.frozen = FrozenStates.of_splits(self.encoded, encoder, self.cache_dir)
        if encoder is None or len(self.frozen) == len(self.encoded):
            self.max_cost = 131_072
        else:
            # A CPU is fastest on pieces that fit its caches.
            self.max_cost = 4_096 if tool.device.type == "cpu" else 32_768

    def notes(self) -> list[str]:
        return [*super().notes(), *coverage_notes(self.facts_by_split)]

    def collate(self, split: str, rows: Array, padding: Padding) -> Batch:
        tables, frozen = self.encoded[split].tables, self.frozen.get(split)
        table, sets = tables["rows"], tables["rows"].array("set")[rows]
        contexts = table.ragged("context").take(rows)
        candidates = tables["sets"].ragged("candidates").take(sets if sets.any() else sets[:1])
        used, contexts, candidates = renumbered(contexts, candidates)
        texts = frozen.rows_of(used) if frozen else tables["texts"].ragged("tokens").take(used)
        batch = self.tool.rank.batch(texts, contexts, candidates, padding)
        if frozen:
            batch["states"] = frozen.states(batch["ids"])
        batch |= self.targets(split, rows, padding)
        if self.teacher and split == "train":
            scores = table.ragged("teacher_scores").take(rows)
            batch["teacher_scores"], _ = scores.padded(batch["candidate_mask"].shape[1])
        return batch

    def targets(self, split: str, rows: Array, padding: Padding = EXACT) -> Batch:
        table = self.table(split)
        indices = table.ragged("target_index").take(rows)
        width = padding.coarse(max(indices.lengths.max(), 1))
        batch: Batch = {"weight": torch.from_numpy(table.array("weight")[rows])}
        batch["target_index"], batch["target_mask"] = indices.padded(width)
        batch["target_value"], _ = table.ragged("target_value").take(rows).padded(width)
        return batch


class _TextNumbering:
    """Numbers distinct texts as they come, and tokenises each the first time."""

    def __init__(self, tool: Ranker, table: TableWriter) -> None:
        self.tool = tool
        self.table = table
        self.counts = TokenCounts(tool.tokenizer.unknown_id)
        self._numbers: dict[int, int] = {}  # by hash, so that the texts themselves are not kept
        self._lengths = np.zeros(1024, np.int32)

    def of(self, rows: Sequence[Sequence[str]]) -> Ragged:
        numbers, known = self._numbers, len(self._numbers)
        new: list[str] = []

        def number(text: str) -> int:
            found = numbers.setdefault(xxhash.xxh3_64_intdigest(text.encode()), len(numbers))
            if found == known + len(new):
                new.append(text)
            return found

        numbered = Ragged.of([[number(text) for text in row] for row in rows], np.int32)
        tokens = self.tool.token_rows(new)
        ids = tokens.ids
        self.table.append(tokens=Ragged(ids.values.astype(np.int32), ids.offsets))
        self.counts.add(new, tokens)
        if len(numbers) > len(self._lengths):
            self._lengths = np.resize(self._lengths, 2 * len(numbers))
        self._lengths[known : len(numbers)] = ids.lengths
        return numbered

    def lengths(self, rows: Ragged) -> Ragged:
        return Ragged(self._lengths[rows.values], rows.offsets)
