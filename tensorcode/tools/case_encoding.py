"""From checked cases to a ranker's batch and scores, with each distinct text encoded once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any

import numpy as np
import torch

from tensorcode.networks.bags import bag_means
from tensorcode.networks.batches import Batch, Ragged, to_device
from tensorcode.networks.packing import mean_by_text
from tensorcode.networks.ranker import RankerNetwork, Ranking
from tensorcode.text.tokenizer import Tokens
from tensorcode.tools.candidate_cache import CandidateCache


@dataclass(slots=True)
class CaseTexts:
    context: list[str]  # the task, any dialogue block, then the evidence
    candidates: list[str]


def similar_sizes(
    cases: Sequence[CaseTexts], size: Callable[[str], int], most_rows: int
) -> Iterator[list[int]]:
    """Indices of cases to batch together, so that one long case does not pad many short ones."""
    rows = [sum(map(size, case.context)) + len(case.candidates) for case in cases]
    group: list[int] = []
    for index in sorted(range(len(cases)), key=rows.__getitem__):
        if group and rows[index] * (len(group) + 1) > most_rows:
            yield group
            group = []
        group.append(index)
    if group:
        yield group


def batch_of(
    network: RankerNetwork,
    cases: Sequence[CaseTexts],
    tokens: Mapping[str, Tokens],
    encoded: Sequence[str] = (),
) -> tuple[Batch, list[str]]:
    """The batch and its packed texts. Candidates in `encoded` are numbered after those."""
    packed = dict.fromkeys(text for case in cases for text in case.context)
    shared = all(case.candidates == cases[0].candidates for case in cases)
    candidate_rows = [case.candidates for case in cases[: 1 if shared else None]]
    skipped = set(encoded)
    packed |= dict.fromkeys(text for row in candidate_rows for text in row if text not in skipped)
    number = {text: index for index, text in enumerate(encoded, start=len(packed))}
    number |= {text: index for index, text in enumerate(packed)}
    batch = network.batch(
        Ragged.of([tokens[text].ids for text in packed]),
        Ragged.of([[number[text] for text in case.context] for case in cases]),
        Ragged.of([[number[text] for text in row] for row in candidate_rows]),
    )
    return batch, list(packed)


def rank_alone(
    network: RankerNetwork, case: CaseTexts, tokens: Mapping[str, Tokens], ablation: str | None
) -> Ranking:
    """Rank one case on a vocabulary. It needs no padding, so no batch is built."""
    context = [id_ for text in case.context for id_ in tokens[text].ids]
    candidates = [tokens[text].ids for text in case.candidates]
    size = len(context)
    bounds = np.fromiter(chain(range(size), accumulate(map(len, candidates), initial=size)), int)
    ids = np.fromiter(chain(context, *candidates), int, bounds[-1])
    table: Any = network.encode.module
    bags = bag_means(table, torch.from_numpy(ids), torch.from_numpy(bounds))[None]
    mask = torch.from_numpy(np.ones((1, size), bool))
    return network.compare(bags[:, :size], bags[:, size:], mask, ablation)


def rank_with_cache(
    network: RankerNetwork,
    cases: Sequence[CaseTexts],
    tokens: Mapping[str, Tokens],
    cache: CandidateCache,
    ablation: str | None,
) -> Ranking:
    """Rank on a foundation, without gradients, encoding only the candidates not met before."""
    encoder, device = network.encode.module, network.workspace.queries.device
    candidates = dict.fromkeys(text for case in cases for text in case.candidates)
    known = cache.known(candidates, encoder)
    batch, packed = batch_of(network, cases, tokens, list(known))
    batch = to_device(batch, device)
    batch["states"] = encoder(batch)
    means = dict(zip(packed, mean_by_text(batch["states"], batch), strict=True))
    cache.add({text: mean.clone() for text, mean in means.items() if text in candidates})
    rows, projected = network.embed(batch)
    if known:
        stored = torch.stack(list(known.values())).to(projected.dtype)
        projected = torch.cat([projected, network.projection(stored)])
    return network.rank(rows, projected, batch, ablation)
