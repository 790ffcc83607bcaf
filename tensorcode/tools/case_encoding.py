"""From checked cases to a ranker's batch and scores, with each distinct text encoded once."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Self

import numpy as np
import torch

from tensorcode.networks.batches import (
    Array,
    Batch,
    Ragged,
    TokenRows,
    offsets_of,
    once_if_shared,
    renumbered,
    to_device,
)
from tensorcode.networks.packing import mean_by_text
from tensorcode.networks.rankers.standard import RankerNetwork, Ranking
from tensorcode.tools.candidate_cache import CandidateCache


@dataclass(slots=True)
class CaseTexts:
    context: list[str]  # the task, any dialogue block, then the evidence
    candidates: list[str]


@dataclass(slots=True)
class EncodedCases:
    """The distinct texts of some cases, and each case as the numbers of its texts."""

    texts: list[str]
    tokens: TokenRows
    contexts: Ragged
    candidates: Ragged  # a single row if all cases have the same

    @classmethod
    def of(cls, cases: Sequence[CaseTexts], tokenize: Callable[[list[str]], TokenRows]) -> Self:
        numbers: dict[str, int] = defaultdict(count().__next__)

        def numbered(rows: list[list[str]]) -> Ragged:
            offsets = offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
            found = map(numbers.__getitem__, chain.from_iterable(rows))
            return Ragged(np.fromiter(found, np.int64, offsets[-1]), offsets)

        contexts = numbered([case.context for case in cases])
        candidates = numbered(once_if_shared([case.candidates for case in cases]))
        texts = list(numbers)
        return cls(texts, tokenize(texts), contexts, candidates)

    def similar_sizes(self, most_rows: int) -> Iterator[list[int]]:
        """Cases to batch together, so that one long case does not pad many short ones."""
        if len(self.contexts) == 1:
            yield [0]
            return
        lengths = Ragged(self.tokens.ids.lengths[self.contexts.values], self.contexts.offsets)
        rows = (lengths.sums + self.candidates.lengths).tolist()
        group: list[int] = []
        for index in sorted(range(len(rows)), key=rows.__getitem__):
            if group and rows[index] * (len(group) + 1) > most_rows:
                yield group
                group = []
            group.append(index)
        yield group

    def _some(self, group: list[int]) -> tuple[Array, Ragged, Ragged]:
        rows, shared = np.array(group), len(self.candidates) == 1
        candidates = self.candidates if shared else self.candidates.take(rows)
        return renumbered(self.contexts.take(rows), candidates)

    def batch(self, network: RankerNetwork, group: list[int]) -> Batch:
        used, contexts, candidates = self._some(group)
        batch = network.batch(self.tokens.ids.take(used), contexts, candidates)
        return to_device(batch, network.workspace.queries.device)

    def rank_with_cache(
        self, network: RankerNetwork, group: list[int], cache: CandidateCache, ablation: str | None
    ) -> Ranking:
        """Rank on a foundation, without gradients, encoding only the candidates not met before."""
        encoder, device = network.encode.module, network.workspace.queries.device
        used, contexts, candidates = self._some(group)
        texts = [self.texts[number] for number in used.tolist()]
        in_context = set(contexts.values.tolist())
        wanted = {text for number, text in enumerate(texts) if number not in in_context}
        known = cache.known(wanted, encoder)
        # The texts to encode come first, and the known ones are numbered after them.
        order = np.argsort([text in known for text in texts], kind="stable")
        places, new = order.argsort(), len(texts) - len(known)
        texts = [texts[number] for number in order.tolist()]
        contexts, candidates = (Ragged(places[r.values], r.offsets) for r in (contexts, candidates))
        tokens = self.tokens.ids.take(used[order[:new]])
        batch = to_device(network.batch(tokens, contexts, candidates), device)
        batch["states"] = encoder(batch)
        means = zip(texts[:new], mean_by_text(batch["states"], batch), strict=True)
        cache.add({text: mean.clone() for text, mean in means if text in wanted})
        context_rows, projected = network.embed(batch)
        if known:
            stored = torch.stack([known[text] for text in texts[new:]]).to(projected.dtype)
            projected = torch.cat([projected, network.projection(stored)])
        return network.rank(context_rows, projected, batch, ablation)
