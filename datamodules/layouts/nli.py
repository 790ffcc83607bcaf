"""The layouts that verifiers learn from: a premise, a hypothesis and a label."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tensorcode import checks
from tensorcode.files import blaming
from tensorcode.tools.nli_labels import label_named

from ..reading import Columns, LeftOut, Row, Source, Unclear
from ..reading.plan import NO_LABEL
from ..record import Record
from .experiences import feedback_of, is_experience
from .fields import row_record

COLUMNS = {
    "premise": ("sentence1", "sentence_A", "text1", "text_a", "evidence", "context", "passage"),
    "hypothesis": ("sentence2", "sentence_B", "text2", "text_b", "claim", "statement"),
    "target": ("label_text", "gold_label", "label", "entailment_judgment", "verdict", "relation"),
    "id": ("pair_ID", "uid"),
    **dict.fromkeys(("source", "group", "weight"), ()),
}
OUTRANKS = {
    "target": ("relation",),
    "label_text": ("gold_label", "label", "relation"),
    "gold_label": ("label", "relation"),
    "label": ("relation",),
}
# How SNLI and MultiNLI mark a pair on which the annotators did not agree.
_NO_LABEL = ("-", "-1", "-1.0")


def nli_records(
    source: Source,
    columns: Mapping[str, str],
    label_names: Sequence[str] = (),
    *,
    labelled: bool = True,
) -> Iterator[Record]:
    """Checked pairs. `label_names` says what the labels 0, 1 and 2 stand for."""

    def convert(row: Row) -> Record:
        inputs = {key: checks.text(row.fields.get(key), key) for key in ("premise", "hypothesis")}
        label = _label(row.fields["target"], label_names) if labelled else None
        return row_record(row, inputs, label)

    wanted = Columns(COLUMNS, columns, OUTRANKS)
    if is_experience(source.first(wanted)):
        yield from source.each(_experience_rows(source), convert)
        return
    for file in source.planned(wanted, labelled):
        yield from file.records(convert, "premise", "hypothesis", *("target",) * labelled)


def _experience_rows(source: Source) -> Iterator[Row]:
    for inputs, targets, giver, place in feedback_of(source, "verification"):
        with blaming(place):
            pairs = [checks.fields(pair, "a pair") for pair in checks.items(inputs, "pairs")]
            labels = checks.items(targets, "targets", len(pairs), len(pairs))
        for pair, label in zip(pairs, labels, strict=True):
            yield Row(pair | {"target": label, "source": giver}, place, typed=True)


def _label(value: Any, names: Sequence[str]) -> str:
    if str(value).strip() in _NO_LABEL:
        raise LeftOut(NO_LABEL)
    if (number := str(value).strip().removesuffix(".0")) in ("0", "1", "2"):
        if not names:
            raise Unclear(
                f"the target is the number {value}, and datasets number their labels differently. "
                "Name 0, 1 and 2, as in data.label_names=[entailment,neutral,contradiction]"
            )
        value = names[int(number)]
    if label := label_named(value):
        return label
    raise checks.refusal("target", "support, contradiction, unknown or an NLI name for one", value)
