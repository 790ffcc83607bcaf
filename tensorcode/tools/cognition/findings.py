"""The candidates of many inquiries. Each model takes all of them as one batch."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.files import fingerprint
from tensorcode.tools.cognition import corrections
from tensorcode.tools.cognition.inquiry import Inquiry
from tensorcode.tools.cognition.policy import Policy
from tensorcode.tools.cognition.reading import Reading, citation, read
from tensorcode.tools.cognition.reasoner import Reasoner
from tensorcode.tools.cognition.updates import Sequel, sequels, updates
from tensorcode.tools.cognition.verdict import verdict
from tensorcode.tools.part_config import owned
from tensorcode.tools.ranking_inputs import Case


def find_candidates(
    tool: Reasoner, inquiries: Sequence[Inquiry], count: int, policy: Policy
) -> None:
    """Fill in the `candidates` of each inquiry."""
    unsettled = [inquiry for inquiry in inquiries if inquiry.correction is None]
    together = [inquiry for inquiry in unsettled if not inquiry.reads_apart]
    found = tool.investigations([inquiry.case for inquiry in together], count)
    for inquiry, receipt in zip(together, found, strict=True):
        inquiry.candidates = receipt["candidates"]
    if apart := [inquiry for inquiry in unsettled if inquiry.reads_apart]:
        tool.checked_count(count)
        read(tool, list(chain(*(inquiry.readings for inquiry in apart))))
        _propose(tool, apart)
        _look_for_updates(tool, apart, policy)


def _answering(inquiry: Inquiry) -> list[Reading]:
    return [reading for reading in inquiry.readings if reading.check]


def _propose(tool: Reasoner, inquiries: Sequence[Inquiry]) -> None:
    """One candidate for each source that answers, with the ranker's score."""
    origin = tool.proposal_origin(owned(tool.generator, "generator"))
    answered = [inquiry for inquiry in inquiries if _answering(inquiry)]
    cases = []
    for inquiry in answered:
        candidates = [checks.plain(origin) | _candidate(r) for r in _answering(inquiry)]
        cited = [replace(r.record, text=r.cited) for r in _answering(inquiry)]
        cases.append(Case(inquiry.case.task, [r.as_source() for r in cited], candidates, []))
    for inquiry, receipt in zip(answered, tool.receipts(cases), strict=True):
        inquiry.candidates = receipt["candidates"]


def _candidate(reading: Reading) -> Json:
    record = reading.record
    return {
        "id": f"hypothesis-{fingerprint([record.id, reading.prompt.text, reading.answer])[:20]}",
        "text": reading.answer,
        "claim": reading.claim,
        "likelihood": reading.likelihood,
        "quoted": reading.quoted,
        "correction": record.source_id == corrections.SOURCE,
        "citation": citation(record, reading.span),
        "updates": [],
        "source_ids": [record.id],
        "input_truncated": reading.prompt.truncated,
        "verifications": [{"source_id": record.id, **checks.plain(reading.check)}],
    }


def _look_for_updates(tool: Reasoner, inquiries: Sequence[Inquiry], policy: Policy) -> None:
    """Only for the candidates that would otherwise be the reply."""
    wanted: list[Sequel] = []
    candidates: dict[Reading, Json] = {}
    for inquiry in inquiries:
        selected, leaders = verdict(inquiry.candidates, policy, tool.screening)
        if selected and not selected["correction"]:
            candidates |= zip(_answering(inquiry), inquiry.candidates, strict=True)
            leading = [r for r in _answering(inquiry) if candidates[r] in leaders]
            others = [reading for reading in inquiry.readings if reading not in leading]
            for reading in leading:
                wanted += sequels(reading, others, inquiry.following)
    for reading, update in updates(tool, wanted, policy):
        candidates[reading]["updates"].append(update)
