"""A linear classifier as the tensors of a standard ranker, and back.

With the workspace as a mean and the scorer as a dot product, a score is summary · M e, where e is
the encoding of the label's text. M can be solved for while labels do not outnumber dimensions.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tensorcode.lightning.classifier.examples import Features, Linear
from tensorcode.networks.batches import Array, Ragged, to_device
from tensorcode.networks.layers import evaluating
from tensorcode.tools.ranker import Ranker

#: With more labels, a vocabulary holds a random projection of their scores.
MOST_RANK = 512
_MOST_APART = 256
_SPARE_SPREAD, _LABEL_LENGTH = 0.02, 3.0


def dimensions_for(labels: int) -> int:
    """Each label has a dimension for the words' votes, and one that tells its own word apart."""
    return -(-(min(labels, MOST_RANK) + min(labels, _MOST_APART)) // 8) * 8


def reset_head(tool: Ranker) -> None:
    network = tool.rank
    network.warm_start(1.0)
    network.workspace.start_as_exact_mean()


def _label_tokens(tool: Ranker) -> Ragged:
    return tool.token_rows([label["text"] for label in tool.labels]).ids


def label_encodings(tool: Ranker) -> tuple[Tensor, Tensor]:
    """Each label's text as a context's summary, and as a candidate's mean."""
    network, texts = tool.rank, _label_tokens(tool)
    each = np.arange(len(texts))
    contexts, shared = (
        Ragged(each, np.arange(len(each) + 1)),
        Ragged(each, np.array([0, len(each)])),
    )
    with evaluating(network):
        return network.vectors(to_device(network.batch(texts, contexts, shared), tool.device))


@torch.no_grad()
def write_head(tool: Ranker, linear: Linear) -> None:
    """Make the scores `linear.scores(summary)`."""
    query, candidate = tool.rank.query.module, tool.rank.candidate.module
    wanted, bias = torch.from_numpy(linear.weight).double().T, torch.from_numpy(linear.bias)
    encodings = label_encodings(tool)[1].double().cpu()
    # Where no matrix is exact, a large one would gain little and could not be trained further.
    is_solvable = len(encodings) <= encodings.shape[1]
    matrix = torch.linalg.pinv(encodings, rtol=1e-5 if is_solvable else 1e-2) @ wanted
    candidate.weight.copy_(matrix.T)
    candidate.bias.zero_()
    nn.init.eye_(query.weight)
    query.bias.copy_(torch.linalg.pinv(encodings @ matrix, rtol=1e-6) @ bias.double())
    tool.rank.score.start_as_dot_product(1.0)


@torch.no_grad()
def read_head(tool: Ranker) -> Linear:
    """From a tool whose scorer `is_dot_product`."""
    network, d = tool.rank, tool.config["dimensions"]
    probes = torch.cat([torch.eye(d), torch.zeros(1, d)]).to(tool.device)
    vectors = network.candidate(label_encodings(tool)[1])
    scores = network.score.dot_products(network.query(probes), vectors).cpu().numpy()
    return Linear(scores[:-1] - scores[-1], scores[-1])


class Votes(NamedTuple):
    """How a vocabulary's summaries and scores follow from a linear model."""

    table: Array
    #: Scores are `reach` × tanh(linear score / `reach`), which keeps their order.
    reach: float

    def summaries(self, shares: Features) -> Array:
        return np.asarray(np.tanh(shares @ self.table))


@torch.no_grad()
def write_words(tool: Ranker, linear: Linear, largest: float, seed: int) -> Votes:
    """`largest` is about the highest score of a text.

    Votes use the whole range of the workspace's tanh. Smaller ones would need so large a gain
    behind them that one step of an ordinary optimiser would wreck the model.
    """
    table = tool.rank.encode.module
    assert isinstance(table, nn.Embedding)
    own = torch.from_numpy(_label_tokens(tool).values)  # each label is one word
    in_texts, d = torch.from_numpy(linear.weight[own.numpy()].any(1)), table.embedding_dim
    # A mean of words' votes is also a mean of the bias that each of them carries.
    votes, reach = torch.from_numpy(linear.weight + linear.bias).float(), max(largest, 1e-6)
    rank = min(len(own), MOST_RANK, max(d - int(in_texts.sum()), d // 2, 1))
    axes, generator = torch.eye(len(own)), torch.Generator().manual_seed(seed)
    if rank < len(own):  # the largest components would keep some labels and drop the others
        mixed = torch.linalg.qr(torch.randn(len(own), rank, generator=generator)).Q
        axes = nn.functional.normalize(mixed)
    # The spare dimensions are not heard at first, and give further training something to shape.
    spare = torch.randn(len(votes), d - rank, generator=generator) * _SPARE_SPREAD
    apart = in_texts | (d - rank >= len(own))
    spare[0], spare[own] = 0, 0
    spare[own[apart]] = torch.eye(int(apart.sum()), d - rank) * _LABEL_LENGTH
    table.weight.copy_(torch.cat([votes @ axes / reach, spare], 1))
    table.weight[own[~apart], :rank] = axes[~apart].to(table.weight)
    head = nn.functional.pad(axes * reach, (0, d - rank)).T
    write_head(tool, Linear(head.numpy(), np.zeros(len(own), "f")))
    return Votes(table.weight.cpu().numpy(), reach)
