"""From checked candidates to an answer with its citations, or to the reason that there is none."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorcode.checks import Json
from tensorcode.text.quotes import agree
from tensorcode.text.sentences import Span
from tensorcode.tools.cognition.policy import Policy, Screening
from tensorcode.tools.cognition.reading import citation
from tensorcode.tools.cognition.records import Evidence


class Verdict(NamedTuple):
    selected: Json | None
    leaders: list[Json]  # the candidates with the best standing, likeliest first


def is_accepted(candidate: Json, policy: Policy, screening: Screening | None) -> bool:
    likely = screening is None or candidate["likelihood"] >= screening.min_likelihood
    quoted = bool(screening and screening.trust_quotes and candidate.get("quoted"))
    return likely and policy.accepts(candidate, quoted=quoted)


def verdict(candidates: Sequence[Json], policy: Policy, screening: Screening | None) -> Verdict:
    """`screening` is None for supplied hypotheses, as it is under the plain policy."""
    key = "likelihood" if screening and not screening.trust_ranker else "predicted_score"
    accepted = [c for c in candidates if is_accepted(c, policy, screening)]
    accepted.sort(key=lambda candidate: -candidate[key])
    if not (accepted and screening and screening.read_apart):
        return Verdict(accepted[0] if accepted else None, accepted[:1])
    supported = [c for c in accepted if policy.accepts(c)]
    if corrections := [c for c in candidates if c["correction"] and c in supported]:
        return Verdict(corrections[-1], corrections[-1:])
    # A source that merely holds some fitting words does not dispute one that states an answer.
    leaders = supported or accepted
    is_settled = all(agree(c["text"], leaders[0]["text"]) and not c["updates"] for c in leaders)
    return Verdict(leaders[0] if is_settled else None, leaders)


def citations(found: Verdict, evidence: Sequence[Evidence]) -> list[Json]:
    """The sentences that the selected candidate rests on."""
    if found.selected is None:
        return []
    return [c.get("citation") or _cited(_strongest(c, "support"), evidence) for c in found.leaders]


def abstention(
    found: Verdict, candidates: Sequence[Json], policy: Policy, evidence: Sequence[Evidence]
) -> Json | None:
    if found.selected:
        return None
    sides = [
        side
        for c in found.leaders
        for side in (c["citation"] | {"answer": c["text"]}, *c["updates"])
    ] or next(filter(None, (_vetoed(c, policy, evidence) for c in candidates)), [])
    distinct = {(side["evidence_id"], side["start"]): side for side in sides}
    return {
        "reason": "sources_disagree" if sides else "nothing_found",
        "sources": list(distinct.values()),
    }


def _vetoed(candidate: Json, policy: Policy, evidence: Sequence[Evidence]) -> list[Json]:
    """The sources for and against a candidate that one supports and another contradicts."""
    if len(candidate["verifications"]) < 2:
        return []
    backing, against = (_strongest(candidate, label) for label in ("support", "contradiction"))
    if not policy.accepts({"verifications": [backing]}) or backing is against:
        return []
    if _score(against, "contradiction") <= policy.max_contradiction:
        return []
    return [
        _cited(backing, evidence) | {"answer": candidate["text"]},
        _cited(against, evidence, "contradiction") | {"answer": None},
    ]


def _score(check: Json, label: str) -> float:
    return float(check.get(f"counted_{label}", check["distribution"][label]))


def _strongest(candidate: Json, label: str) -> Json:
    check: Json = max(candidate["verifications"], key=lambda check: _score(check, label))
    return check


def _cited(check: Json, evidence: Sequence[Evidence], label: str = "support") -> Json:
    """The deciding piece of a checked source, or all of it if it was checked whole."""
    record = next(record for record in evidence if record.id == check["evidence_id"])
    piece = max(check.get("pieces", ()), key=lambda piece: piece[label], default=None)
    return citation(record, piece and Span(piece["start"], piece["end"]))
