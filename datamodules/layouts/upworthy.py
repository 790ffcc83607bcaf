"""The Upworthy Research Archive: one record per A/B test, one plan per headline."""

import html
import re
from collections.abc import Iterator
from typing import Any

from tensorcode import checks
from tensorcode.files import blaming
from tensorcode.tools.ranking_inputs import PLANS, checked_case

from ..reading import Columns, Row, Source, is_blank, read_number
from ..record import Record, record_from
from .grouping import grouped

GOAL = "Choose the headline that most readers will click."
# Nothing else is read: `significance`, `winner` and `first_place` give the outcome away.
COLUMNS = Columns(
    dict.fromkeys(
        (
            "clickability_test_id",
            "headline",
            "lede",
            "impressions",
            "clicks",
            "story_group",
            "logged",
        ),
        (),
    )
)


def is_upworthy(row: Row) -> bool:
    return {"clickability_test_id", "headline"} <= COLUMNS.named(row.fields)


def _without_markup(lede: str) -> str:
    spaced = re.sub(r"</?(?:p|br|div|li)\b[^<>]*>", " ", lede)
    return " ".join(html.unescape(re.sub(r"<[^<>]*>", "", spaced)).split())


def _click_rate(fields: dict[str, Any], logged_only: bool) -> float | None:
    if logged_only and not read_number(fields.get("logged", 1), "logged"):
        return None
    if is_blank(fields.get("impressions")) or is_blank(fields.get("clicks")):
        return None
    impressions = read_number(fields["impressions"], "impressions", ".")
    clicks = checks.number(read_number(fields["clicks"], "clicks", "."), "clicks", 0, impressions)
    return clicks / impressions if impressions else None


def _arms(source: Source, labelled: bool) -> Iterator[tuple[Any, Any]]:
    def arm(row: Row) -> tuple[Any, Any]:
        fields = row.fields
        named = {"id": fields["clickability_test_id"], "group": fields.get("story_group")}
        test = record_from(named, {}, None, "")
        headline = checks.text(fields["headline"], "headline")
        rate = _click_rate(fields, logged_only=source.split == "train")
        return (test.id, test.group), (row.place, headline, str(fields.get("lede") or ""), rate)

    source.plan.layout = "Upworthy"
    for file in source.planned(COLUMNS, labelled):
        file.require(*("impressions", "clicks") * labelled)
        yield from file.records(arm, "clickability_test_id", "headline")


def upworthy_records(source: Source, labelled: bool) -> Iterator[Record]:
    """Where a `logged` column marks the arm that was run, training sees only that outcome."""
    for (test, story), arms in grouped(_arms(source, labelled)):
        places, headlines, ledes, rates = zip(*arms, strict=True)
        lede = _without_markup(ledes[0])
        inputs = {
            "goal": GOAL,
            "evidence": [{"source_id": "lede", "text": lede}] if lede else [],
            "plans": [{"id": f"arm-{n}", "text": text} for n, text in enumerate(headlines, 1)],
        }
        with blaming(places[0]):
            checked_case(inputs, PLANS)
        yield Record(inputs, list(rates), places[0], group=story, id=test)
