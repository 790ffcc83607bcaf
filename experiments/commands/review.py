"""`tensorcode review`: the rows most worth a person's time, as a table to fill in and train on."""

import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from omegaconf import DictConfig

from tensorcode.artifacts.manifest import RECORD
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import file_sha256
from tensorcode.lightning.classifier import review
from tensorcode.lightning.classifier.examples import Examples, doubts, sparse_rows
from tensorcode.lightning.contract import Example, Unreadable
from tensorcode.lightning.roles import all_text
from tensorcode.networks.batches import Array, Ragged

from ..configuration.settings import ReviewSettings
from ..run.data import data_for
from ..run.stored_record import read_record
from .artifact_loading import open_artifact
from .output_files import checked_output, write_rows

MOST_ROWS = 500_000
_FOLDS = 5
_SHORTLIST = 6  # times the rows that are asked for
_ROWS_A_LABEL = 5  # with fewer, models fitted on the input itself know too little


def run(config: DictConfig) -> None:
    settings = ReviewSettings.of(config)
    reviewer = Reviewer(settings)
    output = checked_output(settings.output, reviewer.inputs)
    if output and output.exists():
        raise InputError(f"{output} exists, and may hold someone's labels; choose another output")
    items = list(islice(reviewer.inputs, MOST_ROWS + 1))
    if len(items) > MOST_ROWS:
        raise InputError(f"the input has over {MOST_ROWS:,} rows; review a part of it")
    faults = [item for item in items if isinstance(item, Unreadable) and not item.is_blank]
    if faults and not settings.data.get("skip_bad_rows"):
        heading = "some rows cannot be read. Mend them, or set data.skip_bad_rows=true"
        raise InputError("\n  ".join([heading, *(fault.error for fault in faults[:10])]))
    records = [item for item in items if not isinstance(item, Unreadable)]
    labelled = [record for record in records if record.target is not None]
    if len(labelled) > len(records) / 2:
        kind, rows = f"{len(labelled):,} labelled", reviewer.likely_wrong(labelled)
    else:
        rest = [record for record in records if record.target is None]
        kind, rows = f"{len(rest):,} unlabelled", reviewer.worth_labelling(rest)
    write_rows(output, rows, for_spreadsheets=True)
    done = f"{len(rows):,} of {kind} rows (of {len(items):,} in all) were written to {output}."
    advice = "Put the right label in the column `label`, and add the file to data.train."
    print(*reviewer.inputs.summary(), reviewer.method, done, advice, sep="\n", file=sys.stderr)


class Reviewer:
    def __init__(self, settings: ReviewSettings) -> None:
        self.settings, self.method = settings, ""
        self.folder, self.tool, self.module_class = open_artifact(settings)
        self.data = data_for(settings, self.tool.extras)
        self.inputs = self.data.inputs(settings.input)
        self.several = "several_labels" in self.tool.extras

    def _described(self, records: Sequence[Example]) -> tuple[Any, review.BasisOf]:
        if not records:
            raise InputError("the input holds no row to review")
        if own := next(
            (r for r in records if {"hypotheses", "candidates"} & r.inputs.keys()), None
        ):
            raise InputError(f"{own.place}: `tensorcode review` takes rows without own candidates")
        vectors = self.module_class.predictor.unbiased_vectors(self.tool, records)
        return review.described([all_text(r.inputs) for r in records], vectors, self.several)

    def _receipts(self, records: Sequence[Example]) -> Iterator[Json]:
        for first in range(0, len(records), size := self.settings.batch_size):
            yield from self.module_class.predict_records(self.tool, records[first : first + size])

    def likely_wrong(self, records: Sequence[Example]) -> list[Json]:
        features, basis = self._described(records)
        given = [[r.target] if isinstance(r.target, str) else r.target for r in records]
        known = [label["id"] for label in self.tool.extras["labels"]]
        names = list(dict.fromkeys([*known, *(label for some in given for label in some)]))
        numbers = {name: number for number, name in enumerate(names)}
        columns = Ragged.of([[numbers[label] for label in some] for some in given])
        if not self.several and (odd := np.flatnonzero(columns.lengths != 1)).size:
            raise InputError(f"{records[odd[0]].place}: this tool gives each row exactly one label")
        targets = sparse_rows(columns, np.ones(len(columns.values)), len(names))
        examples, folds = Examples(features, targets, np.ones(len(records), "f")), None
        if len(records) < _ROWS_A_LABEL * len(names) and not self._was_trained_on_input():
            self.method = "Too few rows to cross-validate: the artifact itself judged them."
            found = [
                [c["predicted_score"] for c in r["candidates"]] for r in self._receipts(records)
            ]
            scores = np.pad(np.array(found), ((0, 0), (0, len(names) - len(known))), "minimum")
        else:
            reads = "encodings" if isinstance(features, np.ndarray) else "words"
            self.method = f"Each row was judged by linear models on {reads}, fitted without it."
            folds = self.data.folds_of(records, _FOLDS)
            scores = review.held_out_scores(examples, basis, folds, self.several)
        doubt = doubts(scores, targets, self.several)
        rows, suspicion = [], review.suspicion(scores, examples, folds, self.several)
        for row in np.argsort(-suspicion, kind="stable")[: self.settings.count]:
            best = [names[n] for n in np.flatnonzero(scores[row] > 0)] if self.several else None
            suggestion = best or names[scores[row].argmax()]
            reason = "likely wrong" if doubt[row] > 0 else "close call"
            rows.append(_row(records[row], records[row].target, suggestion, reason))
        return rows

    def _was_trained_on_input(self) -> bool:
        path: Path = self.folder / RECORD
        trained = read_record(path)["data"].get("train", {}).get("sha256") if path.is_file() else ""
        return trained in map(file_sha256, self.inputs.files)

    def worth_labelling(self, records: Sequence[Example]) -> list[Json]:
        self._described(records[:1])  # refuses a tool or rows that cannot be reviewed
        margins, confidence, choices = [], [], []
        for receipt in self._receipts(records):
            shares: Array = np.sort([c["probability"] for c in receipt["candidates"]])
            margins.append(np.abs(shares - 0.5).min() if self.several else shares[-1] - shares[-2])
            confidence.append(receipt.get("confidence", shares[-1]))
            choices.append(receipt.get("selected_ids", receipt["selected_id"]))
        self.method = "The rows are the artifact's closest calls, and those least like its labels."
        count, keys = self.settings.count, self.data.duplicate_keys(records)
        distinct = np.unique(keys, return_index=True)[1]
        signals = np.array([margins, confidence])
        # Only rows that may be picked are compared with each other.
        short = distinct[np.unique(signals[:, distinct].argsort(1)[:, : _SHORTLIST * count])]
        features, _ = self._described([records[row] for row in short])
        picked = review.worth_labelling(signals[0, short], signals[1, short], features, count)
        return [_row(records[short[n]], None, choices[short[n]], why) for n, why in picked]


def _row(record: Example, label: Any, suggestion: Any, reason: str) -> Json:
    """An unlabelled row's `label` stays blank, so that no guess is trained on unread."""
    inputs = {"text" if name == "question" else name: v for name, v in record.inputs.items()}
    place = {"found_at": record.place.rpartition(", ")[2]} if ", " in record.place else {}
    named = {} if record.id is None else {"id": record.id}
    return named | inputs | {"label": label, "suggestion": suggestion, "why": reason} | place
