"""Finding the parts of the evidence that bear on a question or a claim."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tensorcode.checks import Json
from tensorcode.text.prompts import largest
from tensorcode.text.sentences import LONGEST, Span, sentences
from tensorcode.tools.cognition.embedding import Embedder

_WORTH_SHOWING = 0.25  # of the best sentence's relevance


class Sentences(NamedTuple):
    """Those of one text."""

    spans: list[Span]
    vectors: Tensor


def embedded_sentences(
    embedder: Embedder, texts: Sequence[str], longest: Mapping[str, int] | None = None
) -> list[Sentences]:
    spans = [sentences(text, longest[text] if longest else LONGEST) for text in texts]
    parts = [span.of(text) for text, own in zip(texts, spans, strict=True) for span in own]
    return list(map(Sentences, spans, embedder.recall(parts).split([len(own) for own in spans])))


def most_relevant(
    embedder: Embedder, texts: Sequence[str], queries: Sequence[str], count: int
) -> list[int]:
    """The places, in order, of the `count` texts closest to any query. The newer wins a tie."""
    if len(texts) <= count:
        return list(range(len(texts)))
    asked = embedder.recall(queries).T
    best = torch.stack([(own.vectors @ asked).max() for own in embedded_sentences(embedder, texts)])
    return sorted(best.argsort(stable=True)[-count:].tolist())


def excerpts(
    embedder: Embedder, evidence: Sequence[Json], query: str, fits: Callable[[list[Json]], bool]
) -> list[Json]:
    """The evidence if it fits, or else as many of its most relevant sentences as do, in order."""
    if not evidence or fits(list(evidence)):
        return list(evidence)
    split = embedded_sentences(embedder, [source["text"] for source in evidence])
    places = [(index, span) for index, own in enumerate(split) for span in own.spans]
    relevance = embedder.relevance(
        torch.cat([own.vectors for own in split]) @ embedder.recall([query])[0]
    )
    order = relevance.argsort(stable=True, descending=True)
    # Filling the room that is left with unrelated sentences would only distract the reader.
    related = int((relevance >= _WORTH_SHOWING * relevance.max()).sum())

    def best(count: int) -> list[Json]:
        kept: dict[int, list[str]] = {}
        for index, span in sorted(places[place] for place in order[:count].tolist()):
            kept.setdefault(index, []).append(span.of(evidence[index]["text"]))
        return [evidence[index] | {"text": " ".join(parts)} for index, parts in kept.items()]

    return best(max(largest(related, lambda count: fits(best(count))), 1))
