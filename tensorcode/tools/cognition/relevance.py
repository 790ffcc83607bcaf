"""Finding the parts of the evidence that bear on a question or a claim."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tensorcode.checks import Json
from tensorcode.text.prompts import largest
from tensorcode.text.sentences import LONGEST, Span, sentences
from tensorcode.tools.cognition.embedding import Embedder


class Sentences(NamedTuple):
    """Those of one text."""

    spans: list[Span]
    relevance: Tensor  # [sentences, queries]


def rated_sentences(
    embedder: Embedder,
    texts: Sequence[str],
    queries: Sequence[str],
    longest: Sequence[int] | None = None,
) -> list[Sentences]:
    spans = list(map(sentences, texts, longest or [LONGEST] * len(texts)))
    parts = [span.of(text) for text, own in zip(texts, spans, strict=True) for span in own]
    asked, told = embedder.recall([*queries, *parts]).split([len(queries), len(parts)])
    rated = embedder.relevance(told @ asked.T).split([len(own) for own in spans])
    return list(map(Sentences, spans, rated))


def most_relevant(
    embedder: Embedder, texts: Sequence[str], queries: Sequence[str], count: int
) -> list[int]:
    """The places, in order, of the `count` texts closest to any query. The newer wins a tie."""
    if len(texts) <= count:
        return list(range(len(texts)))
    best = torch.stack([own.relevance.max() for own in rated_sentences(embedder, texts, queries)])
    return sorted(best.argsort(stable=True)[-count:].tolist())


def excerpts(
    embedder: Embedder, evidence: Sequence[Json], query: str, fits: Callable[[list[Json]], bool]
) -> list[Json]:
    """The evidence if it fits, or else as many of its most relevant sentences as do, in order."""
    if not evidence or fits(list(evidence)):
        return list(evidence)
    rated = rated_sentences(embedder, [source["text"] for source in evidence], [query])
    places = [(index, span) for index, own in enumerate(rated) for span in own.spans]
    order = torch.cat([own.relevance[:, 0] for own in rated]).argsort(stable=True, descending=True)

    def best(count: int) -> list[Json]:
        kept: dict[int, list[str]] = {}
        for index, span in sorted(places[place] for place in order[:count].tolist()):
            kept.setdefault(index, []).append(span.of(evidence[index]["text"]))
        return [evidence[index] | {"text": " ".join(parts)} for index, parts in kept.items()]

    return best(max(largest(len(places), lambda count: fits(best(count))), 1))
