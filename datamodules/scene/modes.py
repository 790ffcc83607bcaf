"""What differs between Scene's modes in the data: perceiving, token tables and batches."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import blaming
from tensorcode.networks.batches import Array, Batch, Padding, Ragged, TokenRows
from tensorcode.networks.layers import evaluating
from tensorcode.networks.scene.describer import prompt_batch, target_batch
from tensorcode.networks.scene.ranker import ClipRanker, scene_batch
from tensorcode.tools.scene import Scene
from tensorcode.tools.scene.backbone import BackboneMode
from tensorcode.tools.scene.language import LanguageMode
from tensorcode.tools.scene.ranking import RankingMode

from ..base import Encoded
from ..coverage import TokenCounts, coverage_notes, refuse_unreadable
from ..layouts.labels import label_key
from ..record import Record
from ..record_store import chunks, weights_of
from ..tables import Table, TableWriter

#: Records, each with the token ids that frame its image.
Examples = Iterable[tuple[Record, list[int]]]
Tables = Mapping[str, Table]


class RankingTables:
    """`questions` and `texts` hold each distinct text, `sets` each list of candidates."""

    images_at_once = 64

    def __init__(self, tool: Scene) -> None:
        assert isinstance(tool.mode, RankingMode)
        self.mode, self.network = tool.mode, tool.mode.network
        self.labels: list[Json] = tool.default_inputs.get("candidates", [])
        self._label_index = {label_key(label["id"]): n for n, label in enumerate(self.labels)}
        is_clip = isinstance(self.network, ClipRanker)
        self.perceiver: nn.Module | None = (
            tool.get_submodule("rank.foundation") if is_clip else None
        )

    def perceive(self, images: Sequence[Array]) -> tuple[list[list[int]], Sequence[Array]]:
        if self.perceiver:
            seen = self.network.perceive_images(list(map(torch.from_numpy, images)))
            images = list(seen.float().cpu().numpy())
        return [[] for _ in images], images

    def target_index(self, record: Record) -> int:
        """-1 for a label that the tool does not know."""
        if "candidates" in record.inputs:
            most = self.mode.config["max_candidates"]
            candidates = checks.items(record.inputs["candidates"], "candidates", 1, most)
            return [candidate["id"] for candidate in candidates].index(record.target)
        return self._label_index.get(label_key(record.target), -1)

    def write(self, examples: Examples, folder: Path) -> Json:
        questions: dict[str, int] = {}
        texts: dict[str, int] = {}

        def numbered(candidates: list[Json]) -> list[int]:
            return [texts.setdefault(one["text"], len(texts)) for one in candidates]

        with TableWriter(folder / "rows.arrow") as rows, TableWriter(folder / "sets.arrow") as sets:
            sets.append(candidates=Ragged.of([numbered(self.labels)]))
            last_set = 0
            for chunk in chunks(record for record, _ in examples):
                own = Ragged.of([numbered(r.inputs.get("candidates", [])) for r in chunk])
                has_own = own.lengths > 0
                sets.append(candidates=own.take(np.flatnonzero(has_own)))
                asked = (questions.setdefault(r.inputs["question"], len(questions)) for r in chunk)
                rows.append(
                    question=np.fromiter(asked, np.int64),
                    set=np.where(has_own, last_set + np.cumsum(has_own), 0),
                    target=np.fromiter(map(self._blamed_target, chunk), np.int64),
                    weight=weights_of(chunk),
                    cost=np.where(has_own, own.lengths, len(self.labels)),
                )
                last_set += int(has_own.sum())
        counts = TokenCounts(self.mode.tokenizer.unknown_id)
        self._write_texts(questions, "questions", folder, counts)
        self._write_texts(texts, "texts", folder, counts)
        return counts.facts()

    def _blamed_target(self, record: Record) -> int:
        with blaming(record.place):
            return self.target_index(record)

    def _write_texts(
        self, texts: Iterable[str], name: str, folder: Path, counts: TokenCounts
    ) -> None:
        network = self.network
        perceive = (
            network.perceive_questions if name == "questions" else network.perceive_candidates
        )
        with TableWriter(folder / f"{name}.arrow") as table:
            for chunk in chunks(texts):
                tokens = TokenRows.of(self.mode.tokenize(chunk))
                ids = tokens.ids
                counts.add(chunk, tokens)
                seen = perceive(ids)
                table.append(values=Ragged(seen.values.ravel(), seen.offsets * seen.values[0].size))

    def _texts(self, table: Table, rows: Array) -> Ragged:
        flat = table.ragged("values").take(rows)
        if not isinstance(self.network, ClipRanker):
            return flat
        width = self.network.text_width
        return Ragged(flat.values.reshape(-1, width), flat.offsets // width)

    def collate(
        self, tables: Tables, rows: Array, _: list[Array], images: list[Array], padding: Padding
    ) -> Batch:
        table = tables["rows"]
        questions, sets = (table.array(name)[rows] for name in ("question", "set"))
        questions, sets = (ids[:1] if (ids == ids[0]).all() else ids for ids in (questions, sets))
        candidates = tables["sets"].ragged("candidates").take(sets)
        used, local = np.unique(candidates.values, return_inverse=True)
        batch = scene_batch(
            torch.from_numpy(np.stack(images)),
            self._texts(tables["questions"], questions),
            self._texts(tables["texts"], used),
            Ragged(local, candidates.offsets),
            padding,
        )
        targets = torch.from_numpy(table.array("target")[rows]).unsqueeze(1)
        return batch | {"target_index": targets.clamp(0), "target_value": (targets >= 0).float()}

    def batch_limits(self, splits: Iterable[Encoded]) -> tuple[int, int]:
        """The most candidates in a batch, and the most rows in one for evaluation."""
        shapes = (split.tables["images"].ragged("shape") for split in splits)
        rows = (shape.values.reshape(len(shape), -1) for shape in shapes)
        # Only an artifact that records no image size can meet images of several sizes.
        return 65_536, 256 if all((shape == shape[0]).all() for shape in rows) else 1

    def refuse_unreadable(self, facts: Mapping[str, Json], limit: float) -> None:
        if "train" in facts and not self.perceiver:
            refuse_unreadable(facts, False, limit)

    def notes(self, facts: Mapping[str, Json]) -> list[str]:
        return coverage_notes(facts)


class BackboneTables:
    """`rows` holds each record's label. A frozen backbone's images are kept as their features."""

    images_at_once = 64

    def __init__(self, tool: Scene, is_class: Callable[[str], bool]) -> None:
        assert isinstance(tool.mode, BackboneMode)
        self.tool, self.mode, self.is_class = tool, tool.mode, is_class
        self.labels: list[Json] = tool.extras["labels"]
        self._label_index = {label_key(label["id"]): n for n, label in enumerate(self.labels)}
        backbone = tool.classifier.backbone
        self.perceiver: nn.Module | None = backbone if backbone.frozen else None

    def perceive(self, images: Sequence[Array]) -> tuple[list[list[int]], Sequence[Array]]:
        if self.perceiver:
            with evaluating(self.perceiver):
                images = list(self.mode.features(list(map(torch.from_numpy, images))).cpu().numpy())
        return [[] for _ in images], images

    def target_index(self, record: Record) -> int:
        """-1 for a label that the tool does not know."""
        asked, own = record.inputs["question"], record.inputs.get("candidates", self.labels)
        if own != self.labels or asked != self.tool.extras.get("question", asked):
            raise InputError(
                f"{record.place}: a vision backbone reads no text, so every record needs the "
                "question and the labels that it was trained with"
            )
        return self._label_index.get(label_key(record.target), -1)

    def write(self, examples: Examples, folder: Path) -> Json:
        with TableWriter(folder / "rows.arrow") as rows:
            for chunk in chunks(record for record, _ in examples):
                rows.append(
                    target=np.fromiter(map(self.target_index, chunk), np.int64),
                    unknown=np.array([not self.is_class(r.target) for r in chunk], np.int8),
                    weight=weights_of(chunk),
                    cost=np.ones(len(chunk), np.int64),
                )
        return {}

    def targets(self, indices: Array) -> Batch:
        targets = torch.tensor(indices).unsqueeze(1)
        return {
            "target_index": targets.clamp(0),
            "target_value": (targets >= 0).float(),
            "target_mask": targets >= 0,
            "candidate_mask": torch.ones(1, len(self.labels), dtype=torch.bool),
        }

    def collate(
        self, tables: Tables, rows: Array, _: list[Array], images: list[Array], padding: Padding
    ) -> Batch:
        targets = self.targets(tables["rows"].array("target")[rows])
        return targets | {"images": torch.from_numpy(np.stack(images))}

    def batch_limits(self, splits: Iterable[Encoded]) -> tuple[int, int]:
        """The most images in a batch, and in one for evaluation."""
        most = 4_096 if self.perceiver else 8 if self.tool.device.type == "cpu" else 64
        return most, most

    def refuse_unreadable(self, facts: Mapping[str, Json], limit: float) -> None:
        """It reads no text."""

    def notes(self, facts: Mapping[str, Json]) -> list[str]:
        return []


class LanguageTables:
    """`rows` holds each record's question and target as token ids."""

    images_at_once = 8

    def __init__(self, mode: LanguageMode) -> None:
        self.mode, self.network = mode, mode.network
        core = self.network.model.model
        self.perceiver: nn.Module | None = nn.ModuleList([core.vision_model, core.connector])

    def perceive(self, images: Sequence[Array]) -> tuple[list[list[int]], Sequence[Array]]:
        ids, features = [], []
        with evaluating(self.network):
            for frame, tiles in map(self.mode.processor.picture, images):
                ids.append(frame)
                seen = self.network.perceive(tiles.to(self.network.gate.device))
                features.append(seen.float().cpu().numpy())
        return ids, features

    def write(self, examples: Examples, folder: Path) -> Json:
        longest = 0
        with TableWriter(folder / "rows.arrow") as rows:
            for chunk in chunks(examples):
                questions, targets, costs = zip(*(self._encoded(*e) for e in chunk), strict=True)
                rows.append(
                    question=Ragged.of(questions, np.int32),
                    target=Ragged.of(targets, np.int32),
                    weight=weights_of(record for record, _ in chunk),
                    cost=np.array(costs),
                )
                longest = max(longest, *map(len, targets))
        return {"longest_target_tokens": longest}

    def _encoded(self, record: Record, frame: list[int]) -> tuple[list[int], list[int], int]:
        with blaming(record.place):
            question = self.mode.question_ids(record.inputs["question"])
            target = self.mode.target_ids(record.target)
            # The exported tool has to have room to answer every prompt.
            prompt = self.mode.prompt(question, frame, self.mode.config["max_new_tokens"])
        return question, target, len(prompt) + len(target)

    def _prompts(self, tables: Tables, rows: Array, frames: list[Array]) -> Ragged:
        questions, join = tables["rows"].ragged("question"), self.mode.processor.prompt
        pairs = zip(rows, frames, strict=True)
        return Ragged.of([join(questions[row].tolist(), frame.tolist()) for row, frame in pairs])

    def collate(
        self, tables: Tables, rows: Array, ids: list[Array], images: list[Array], padding: Padding
    ) -> Batch:
        features, prompts = (
            [torch.from_numpy(np.concatenate(images))],
            self._prompts(tables, rows, ids),
        )
        return target_batch(features, prompts, tables["rows"].ragged("target").take(rows))

    def prompts(self, tables: Tables, rows: Array, ids: list[Array], images: list[Array]) -> Batch:
        features = [torch.from_numpy(np.concatenate(images))]
        return prompt_batch(features, self._prompts(tables, rows, ids))

    def batch_limits(self, splits: Iterable[Encoded]) -> tuple[int, int]:
        """The most tokens in a batch, and the most rows in one for evaluation."""
        return 2_048 if self.network.gate.is_cpu else 8_192, 32

    def refuse_unreadable(self, facts: Mapping[str, Json], limit: float) -> None:
        """Idefics3's tokenizers spell any text in bytes."""

    def notes(self, facts: Mapping[str, Json]) -> list[str]:
        return []
