"""The DataModule of Scene: each distinct image is decoded and perceived once."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.images import Preprocessing
from tensorcode.networks.batches import Array, Batch, Padding, Ragged, offsets_of
from tensorcode.networks.weight_changes import weights_digest
from tensorcode.tools.ranking_inputs import checked_candidates
from tensorcode.tools.scene import DEFAULT_QUESTION, Scene
from tensorcode.tools.scene.backbone import BackboneMode
from tensorcode.tools.scene.language import LanguageMode

from ..base import ToolDataModule
from ..coverage import DEFAULT_UNKNOWN_LIMIT, checked_unknown_limit
from ..labels import unseen
from ..layouts.labels import label_key, read_label
from ..layouts.scenes import SceneSource, image_digest, scene_records
from ..reading import Source
from ..reading.digests import Digests
from ..record import Record
from ..record_store import RecordSet, chunks
from ..tables import TableWriter
from .modes import BackboneTables, LanguageTables, RankingTables

#: A caption is ranked among at most this many.
CAPTIONS_RANKED = 16
_BLANK_GREY = 128


class SceneDataModule(ToolDataModule):
    """The table `images` has each distinct image, and a blank one last. See `modes.py`."""

    tool: Scene
    mode: RankingTables | LanguageTables | BackboneTables
    takes_corrections = True

    def __init__(
        self,
        *sources: Any,
        max_unknown_share: float = DEFAULT_UNKNOWN_LIMIT,
        unknown_label: object = None,
        **options: Any,
    ) -> None:
        super().__init__(*sources, **options)
        self.max_unknown_share = checked_unknown_limit(max_unknown_share)
        self._captions: dict[str, list[str]] = {}
        self._digests = Digests()
        self.unknown_label = _unknown_label(unknown_label)
        self._known: set[str] = set()

    def follow(self, extras: Json) -> None:
        super().follow(extras)
        name = "the artifact's column mapping"
        stored = checks.fields(
            checks.fields(extras.get("columns", {}), name).get("labels", {}), name
        )
        self.unknown_label = self.unknown_label or _unknown_label(stored.get("unknown"))
        if "labels" in extras:
            self._known = {label["id"] for label in checked_candidates(extras["labels"], "labels")}

    def column_mapping(self) -> Json:
        unknown = {"labels": {"unknown": self.unknown_label}} if self.unknown_label else {}
        return super().column_mapping() | unknown

    def _is_class(self, label: str) -> bool:
        return not self.unknown_label or label_key(label.lower()) != label_key(
            self.unknown_label.lower()
        )

    def strata(self, split: str) -> Counter[str]:
        return Counter({k: n for k, n in super().strata(split).items() if self._is_class(k)})

    @property
    def may_pool(self) -> bool:
        return "val" not in self.sources and not self.fold

    def training_folds(self, count: int) -> Array:
        return self.fold_numbers(self.record_sets["train"], count)

    def rows_shown(self, split: str, rows: Array, control: str) -> Array:
        shown = self.encoded[split].tables["shown"]
        firsts = np.unique(shown.array("own"), return_index=True)[1]
        return np.asarray(firsts[shown.array(control)[rows]])

    def source(self, name: str, split: str, *, in_step: bool = False) -> SceneSource:
        source = SceneSource(name, split, self.columns, self.reading_options, in_step)
        source.digests = self._digests
        return source

    def read(self, source: Source, *, labelled: bool = True) -> Iterator[Record]:
        for record in scene_records(source, self.columns, labelled=labelled):
            # A folder of images to predict on may be named anything.
            is_kept = labelled or (isinstance(record.target, str) and record.target in self._known)
            record.target = record.target if is_kept else None
            yield record

    def reading_key(self, source: Source) -> Any:
        assert isinstance(source, SceneSource)
        return source.locations()

    def duplicate_key(self, record: Record) -> str:
        """The image alone, so that no image is on both sides of a split, whatever is asked."""
        return image_digest(record, self._digests)

    def stratum(self, record: Record) -> str:
        return "" if "candidates" in record.inputs else str(record.target)

    def validation_strata(self, whole: RecordSet) -> Array:
        strata = whole.keys("stratum")
        return np.zeros_like(strata) if 2 * len(np.unique(strata)) > len(strata) else strata

    @cached_property
    def labels(self) -> list[str]:
        """The classes of the training records. Empty if their targets are free captions."""
        self.load_records()
        counts = self.strata("train")
        has_new = any(unseen(self.strata(split), counts) for split in self.splits)
        return [] if has_new and 2 * len(counts) > counts.total() else list(counts)

    def records(self, split: str, rows: Iterable[int] | None = None) -> Iterator[Record]:
        """Once attached, with the question and any captions that they will be given."""
        records = super().records(split, rows)
        return records if self.tool is None else (self._completed(r, split) for r in records)

    def _completed(self, record: Record, split: str) -> Record:
        record.inputs.setdefault("question", self.tool.extras.get("question", DEFAULT_QUESTION))
        if isinstance(self.mode, LanguageTables):
            texts = {one["id"]: one["text"] for one in record.inputs.pop("candidates", ())}
            record.target = texts.get(record.target, record.target)
        elif "candidates" not in record.inputs and "labels" not in self.tool.extras:
            texts = self._rivals(record, split)
            record.inputs["candidates"] = [{"id": text, "text": text} for text in texts]
        return record

    def _rivals(self, record: Record, split: str) -> dict[str, None]:
        """The record's caption among others of its split, or of all splits if those are few."""
        if split not in self._captions:
            own = list(self.strata(split))
            every = sorted({text for name in self.splits for text in self.strata(name)})
            self._captions[split] = own if len(own) >= CAPTIONS_RANKED else every
        pool = self._captions[split]
        generator = np.random.default_rng([self.seed, *record.target.encode()])
        drawn = generator.choice(len(pool), min(CAPTIONS_RANKED, len(pool)), replace=False)
        texts = [pool[index] for index in drawn]
        if record.target not in texts:
            texts[generator.integers(len(texts))] = record.target
        if len(texts) < 2:
            raise InputError(f"{record.place}: the record has no candidates to be ranked among")
        return dict.fromkeys(texts)

    def decoded(self, records: Sequence[Record], preprocessing: Preprocessing) -> list[Array]:
        """Pixels as bytes [C, H, W]."""
        images = [(record.inputs["image"], record.place) for record in records]
        return preprocessing.decode_all(images, self.num_workers)

    def attach(self, tool: Scene) -> None:
        mode = tool.mode
        if isinstance(mode, BackboneMode):
            self.mode = BackboneTables(tool, self._is_class)
        elif self.unknown_label:
            raise InputError("data.unknown_label needs a vision backbone, such as DINOv2")
        else:
            self.mode = (
                LanguageTables(mode) if isinstance(mode, LanguageMode) else RankingTables(tool)
            )
        self.load_records()
        if not isinstance(self.mode, LanguageTables):
            self.compare_labels([label["id"] for label in tool.extras.get("labels", ())])
        super().attach(tool)
        self.mode.refuse_unreadable(self.facts_by_split, self.max_unknown_share)
        self.max_cost, self.evaluation_rows = self.mode.batch_limits(self.encoded.values())

    def encoding_key(self) -> Any:
        foundation = self.mode.perceiver
        drawn_from = [self.seed, [records.identity for records in self.record_sets.values()]]
        # What training adds to a classifier's extras does not change its features.
        own = [self.tool.config, self.tool.default_inputs, self.unknown_label]
        return [
            own if isinstance(self.mode, BackboneTables) else super().encoding_key(),
            foundation and weights_digest(foundation),
            "labels" in self.tool.extras or drawn_from,
        ]

    def encode(self, split: str, folder: Path) -> Json:
        keys = self.record_sets[split].keys("duplicate")
        _, firsts, images = np.unique(keys, return_index=True, return_inverse=True)
        frames: list[list[int]] = []
        with TableWriter(folder / "images.arrow") as table:
            for pixels in self._pixel_chunks(split, firsts):
                ids, perceived = self.mode.perceive(pixels)
                frames += ids
                table.append(
                    ids=Ragged.of(ids, np.int32),
                    shape=Ragged.of([one.shape for one in perceived]),
                    values=Ragged(
                        np.concatenate([one.ravel() for one in perceived]),
                        offsets_of(np.array([one.size for one in perceived])),
                    ),
                )
        self._digests.refuse_changes()
        # Each image is swapped for the next on a random cycle, so none stays in its place.
        cycle = np.random.default_rng(0).permutation(len(firsts))
        with TableWriter(folder / "shown.arrow") as table:
            table.append(
                own=images,
                shuffled_image=np.roll(cycle, -1)[np.argsort(cycle)][images],
                blank_image=np.full_like(images, len(firsts)),
            )
        examples = zip(self.records(split), (frames[image] for image in images), strict=True)
        return {"images": len(firsts)} | self.mode.write(examples, folder)

    def _pixel_chunks(self, split: str, rows: Array) -> Iterator[list[Array]]:
        for records in chunks(self.records(split, rows), self.mode.images_at_once):
            yield (pixels := self.decoded(records, self.tool.preprocessing))
        yield [np.full_like(pixels[0], _BLANK_GREY)]

    def images(
        self, split: str, rows: Array, shown: str = "own"
    ) -> tuple[list[Array], list[Array]]:
        """The token ids and perceived form of the rows' images, or of a control's."""
        tables = self.encoded[split].tables
        ids, shapes, values = (tables["images"].ragged(name) for name in ("ids", "shape", "values"))
        images = tables["shown"].array(shown)[rows].tolist()
        return [ids[i] for i in images], [values[i].reshape(shapes[i]) for i in images]

    def collate(self, split: str, rows: Array, padding: Padding, shown: str = "own") -> Batch:
        tables = self.encoded[split].tables
        batch = self.mode.collate(tables, rows, *self.images(split, rows, shown), padding)
        batch["weight"] = torch.from_numpy(tables["rows"].array("weight")[rows])
        # With these, a module can ask for the same rows under a control.
        return batch | {"split": split, "rows": torch.tensor(rows)}

    def prompts(self, split: str, rows: Array, shown: str = "own") -> Batch:
        """In language mode, the batch to generate from."""
        assert isinstance(self.mode, LanguageTables)
        return self.mode.prompts(self.encoded[split].tables, rows, *self.images(split, rows, shown))

    def notes(self) -> list[str]:
        notes = [*super().notes(), *self.mode.notes(self.facts_by_split)]
        if self._ranks_captions():
            notes.append(
                f"Each caption was ranked among at most {CAPTIONS_RANKED}, drawn from the data."
            )
        return notes

    def _ranks_captions(self) -> bool:
        ranks = isinstance(self.mode, RankingTables) and "labels" not in self.tool.extras
        return ranks and any(map(self.strata, self.splits))


def _unknown_label(value: object) -> str | None:
    return None if value is None else read_label(value, "data.unknown_label")
