"""The layouts that verifiers learn from: a premise, a hypothesis and a label."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.files import blaming
from tensorcode.tools.nli_labels import label_named

from ..reading import Columns, Row, Source
from ..record import Record
from .experiences import feedback_of, is_experience
from .fields import require_mapped, row_record

log = logging.getLogger(__name__)

COLUMNS = {
    "premise": ("sentence1", "sentence_A", "text1", "text_a", "evidence", "context", "passage"),
    "hypothesis": ("sentence2", "sentence_B", "text2", "text_b", "claim", "statement"),
    "target": ("label_text", "gold_label", "label", "entailment_judgment", "verdict", "relation"),
    "id": ("pair_ID", "uid"),
    **dict.fromkeys(("source", "group", "weight"), ()),
}
PREFERRED = ("label_text", "gold_label", "label")
# How SNLI and MultiNLI mark a pair on which the annotators did not agree.
_NO_LABEL = ("-", "-1", -1)


def nli_records(
    source: Source,
    columns: Mapping[str, str],
    label_names: Sequence[str] = (),
    *,
    labelled: bool = True,
) -> Iterator[Record]:
    """Checked pairs. `label_names` says what the labels 0, 1 and 2 stand for."""
    wanted, skipped = Columns(COLUMNS, columns, PREFERRED), 0
    for row in _rows(source, wanted, labelled):
        wanted.require(row, "premise", "hypothesis", *("target",) * labelled)
        given = row.fields.get("target")
        if labelled and given in _NO_LABEL:
            skipped += 1
            continue
        with blaming(row.place):
            inputs = {key: checks.text(row.fields[key], key) for key in ("premise", "hypothesis")}
            record = row_record(row, inputs, _label(given, label_names) if labelled else None)
        yield record
    if skipped:
        log.warning("%s: left out %d pairs that are marked as unlabelled", source.label, skipped)


def _rows(source: Source, wanted: Columns, labelled: bool) -> Iterator[Row]:
    first = source.first(wanted)
    if is_experience(first):
        return _experience_rows(source)
    require_mapped(source, wanted, labelled)
    return source.rows(wanted)


def _experience_rows(source: Source) -> Iterator[Row]:
    for inputs, targets, giver, place in feedback_of(source, "verification"):
        with blaming(place):
            pairs = [checks.fields(pair, "a pair") for pair in checks.items(inputs, "pairs")]
            labels = checks.items(targets, "targets", len(pairs), len(pairs))
        for pair, label in zip(pairs, labels, strict=True):
            yield Row(pair | {"target": label, "source": giver}, place, typed=True)


def _label(value: Any, names: Sequence[str]) -> str:
    if str(value).strip() in ("0", "1", "2"):
        if not names:
            raise InputError(
                f"the target is the number {value}, and datasets number their labels differently. "
                "Name 0, 1 and 2, as in data.label_names=[entailment,neutral,contradiction]"
            )
        value = names[int(value)]
    if label := label_named(value):
        return label
    raise checks.refusal("target", "support, contradiction, unknown or an NLI name for one", value)
