"""A linear classifier as the tensors of a standard ranker, and back.

With the workspace as a mean and the scorer as a dot product, a score is summary · M e, where e is
the encoding of the label's text. M can be solved for while labels do not outnumber dimensions.
"""

import numpy as np
import torch
from torch import Tensor, nn

from tensorcode.lightning.classifier.examples import Linear
from tensorcode.networks.batches import Ragged, to_device
from tensorcode.networks.layers import evaluating
from tensorcode.tools.ranker import Ranker

#: With more labels, a vocabulary holds the nearest classifier of this rank.
MOST_RANK = 255
_LARGEST_ENTRY = 0.1  # up to here, the workspace's tanh is straight within 0.3%
_SPARE_SPREAD = 0.01


def dimensions_for(labels: int, labels_in_texts: int) -> int:
    """A label that is also a word of the texts needs a dimension of its own besides its votes."""
    return -(-(min(labels, MOST_RANK) + min(labels_in_texts, MOST_RANK)) // 8) * 8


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
    matrix = torch.linalg.pinv(encodings, rtol=1e-5) @ wanted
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


@torch.no_grad()
def write_words(tool: Ranker, linear: Linear, seed: int) -> Linear:
    """Make the scores `linear.scores(word shares)`. Returns the map from shares to summaries."""
    table = tool.rank.encode.module
    assert isinstance(table, nn.Embedding)
    votes, d = torch.from_numpy(linear.weight).float(), table.embedding_dim
    own = torch.from_numpy(_label_tokens(tool).values)  # each label is one word
    in_texts = votes[own].any(1)
    rank = min(len(own), MOST_RANK, max(d - int(in_texts.sum()), d // 2, 1))
    axes = torch.eye(len(own))
    if rank < len(own):
        axes = torch.linalg.eigh(votes.T @ votes).eigenvectors[:, -rank:]
    votes = votes @ axes
    scale = float(votes.abs().max().clamp(min=1e-6)) / _LARGEST_ENTRY
    # The spare dimensions are not heard at first, and give further training something to shape.
    generator = torch.Generator().manual_seed(seed)
    spare = torch.randn(len(votes), d - rank, generator=generator) * _SPARE_SPREAD
    spare[0], spare[own] = 0, 0
    spare[own[in_texts]] = torch.eye(int(in_texts.sum()), d - rank) * _LARGEST_ENTRY
    table.weight.copy_(torch.cat([votes / scale, spare], 1))
    table.weight[own[~in_texts], :rank] = (axes[~in_texts] * _LARGEST_ENTRY).to(table.weight)
    head = nn.functional.pad(axes * scale, (0, d - rank)).T
    write_head(tool, Linear(head.numpy(), linear.bias))
    return Linear(table.weight.cpu().numpy(), np.zeros(d, "f"))
