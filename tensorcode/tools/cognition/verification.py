"""Checking claims against evidence: each source whole, or with screening, its relevant pieces."""

from collections.abc import Mapping, Sequence
from itertools import chain, groupby
from typing import NamedTuple

from torch import Tensor

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.text.sentences import LONGEST, Span
from tensorcode.text.tokenizer import Tokens
from tensorcode.tools.cognition.embedding import Embedder
from tensorcode.tools.cognition.policy import MAJORITY, Screening
from tensorcode.tools.cognition.reasoner import Reasoner
from tensorcode.tools.cognition.relevance import embedded_sentences
from tensorcode.tools.part_config import owned
from tensorcode.tools.verifier import JOINT_SEPARATOR, Pair, Verifier

_PIECES_PER_SOURCE = 3
# Of the source's best relevance. A sentence below it is about something else.
_NEARLY_AS_RELEVANT = 0.6
# NLI models take the neighbours of a supporting sentence for contradictions of it, so a source
# that supports a claim vetoes it only with a sentence this relevant.
_SELF_CONTRADICTION = 0.65


class Piece(NamedTuple):
    """A sentence, alone or with the one before it, and the relevance of that sentence."""

    span: Span
    text: str
    relevance: float


class Claim(NamedTuple):
    text: str
    evidence: Sequence[Json]


Plan = list[list[Piece]]  # for each source, at least one piece, most relevant first


def relevant_pieces(tool: Reasoner, claims: Sequence[Claim]) -> list[Plan]:
    """What to check each claim against."""
    verifier, settings = owned(tool.verifier, "verifier"), tool.screening or Screening()
    texts = list({source["text"]: None for claim in claims for source in claim.evidence})
    if not texts:
        return [[] for _ in claims]
    half = verifier.tokenizer.pair_room(verifier.token_limit) // 2
    longest = {
        text: max(min(LONGEST, half * len(text) // max(len(ids), 1)), 1)
        for text, ids in zip(texts, verifier.tokenizer.bare(texts), strict=True)
    }
    embedder = Embedder(tool)
    split = dict(zip(texts, embedded_sentences(embedder, texts, longest), strict=True))
    plans = []
    for claim, vector in zip(claims, embedder.recall([c.text for c in claims]), strict=True):
        own = [source["text"] for source in claim.evidence]
        rated = [(split[t].spans, embedder.relevance(split[t].vectors @ vector)) for t in own]
        plans.append(
            [_pieces(t, *r, longest[t], settings) for t, r in zip(own, rated, strict=True)]
        )
    return plans


def _pieces(
    text: str, spans: list[Span], rated: Tensor, longest: int, settings: Screening
) -> list[Piece]:
    relevance, order = rated.sort(descending=True, stable=True)
    best = float(relevance[0])
    floor = min(max(settings.min_relevance, _NEARLY_AS_RELEVANT * best), best)
    pieces: dict[Span, Piece] = {}
    for value, index in zip(relevance[:_PIECES_PER_SOURCE].tolist(), order.tolist(), strict=False):
        with_previous = Span(spans[max(index - 1, 0)].start, spans[index].end)
        for span in (with_previous, spans[index]):
            if value >= floor and (span == spans[index] or span.end - span.start <= longest):
                pieces.setdefault(span, Piece(span, span.of(text), value))
    return list(pieces.values())


def verify_claims(tool: Reasoner, claims: Sequence[Claim]) -> list[Json]:
    """The `verifications` of each claim, and in joint scope its `joint_verification`."""
    verifier, settings = owned(tool.verifier, "verifier"), tool.screening
    joint = tool.config["verification_scope"] == "joint"
    if settings is None:
        return [
            result
            for evidence, alike in groupby(claims, key=lambda claim: claim.evidence)
            for result in verifier.verify([claim.text for claim in alike], evidence, joint)
        ]
    plans = relevant_pieces(tool, claims)
    pairs = {
        (piece.text, claim.text): None
        for claim, plan in zip(claims, plans, strict=True)
        for piece in chain(*plan)
    }
    found = dict(zip(pairs, verifier.checks_of(verifier.tokenize(list(pairs))), strict=True))
    results: list[Json] = [
        {
            "verifications": [
                {"source_id": source["source_id"], **_source_check(pieces, claim, found, settings)}
                for source, pieces in zip(claim.evidence, plan, strict=True)
            ]
        }
        for claim, plan in zip(claims, plans, strict=True)
    ]
    if joint:
        joined = [_joined(verifier, *own) for own in zip(claims, plans, strict=True)]
        together = iter(verifier.checks_of([own[0] for own in joined if own]))
        for result, own in zip(results, joined, strict=True):
            result["joint_verification"] = own and verifier.as_joint(next(together), *own)
    return results


def _joined(verifier: Verifier, claim: Claim, plan: Plan) -> tuple[Tokens, list[str]] | None:
    """One pair with the best piece of as many sources as fit, and the ids of those sources."""
    if not plan:
        return None

    def tokens(places: list[int]) -> Tokens:
        premise = JOINT_SEPARATOR.join(plan[place][0].text for place in sorted(places))
        return verifier.tokenize([(premise, claim.text)])[0]

    first, *others = sorted(range(len(plan)), key=lambda place: -plan[place][0].relevance)
    chosen = [first]
    for place in others:
        if not tokens([*chosen, place]).cut:
            chosen.append(place)
    return tokens(chosen), [claim.evidence[place]["source_id"] for place in sorted(chosen)]


def _source_check(
    pieces: list[Piece], claim: Claim, found: Mapping[Pair, Json], settings: Screening
) -> Json:
    """The check of the most supporting piece, with the strongest objection that is relevant."""
    own = [found[piece.text, claim.text] for piece in pieces]
    best = max(own, key=lambda check: check["distribution"]["support"])
    supports = best["distribution"]["support"] > MAJORITY
    floor = max(settings.veto_relevance, _SELF_CONTRADICTION if supports else -1)
    rows = [
        {**piece.span._asdict(), "relevance": piece.relevance, **check["distribution"]}
        for piece, check in zip(pieces, own, strict=True)
    ]
    objections = [row["contradiction"] for row in rows if row["relevance"] >= floor]
    return {
        **checks.plain(best),
        "input_truncated": any(check["input_truncated"] for check in own),
        "relevance": pieces[0].relevance,
        "counted_contradiction": max(objections, default=0.0),
        "pieces": rows,
    }
