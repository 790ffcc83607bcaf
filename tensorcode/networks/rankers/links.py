"""How candidates inform each other: by the rare words that they share, as in a two-hop question.

A paragraph that the question never mentions is found through one that it does. Each candidate is
therefore compared with the leading ones, token by token. What a match is worth is learned.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tensorcode.networks.batches import Batch

LEADERS = 16
_HIDDEN = 32
# Matches count within about this many tokens of a text's start: its name, its first sentence, all.
_REACHES = (3.0, 16.0, 256.0)
_NAME_TOKENS = 12
_PROFILE = len(_REACHES) + 1
# Every feature is taken once for single tokens and once for pairs of neighbours.
_OWN_FEATURES = 2 * (3 * _PROFILE + 1)
_PAIR_FEATURES = 2 * (2 * _PROFILE + 1)
_UNLIKELY = -1e4


class _Texts(NamedTuple):
    """Tokens in the first half of dimension 0, pairs of neighbours in the second."""

    keys: Tensor  # [2B, C, L], negative in the padding
    rarity: Tensor  # [2B, C, L]
    unasked: Tensor  # [2B, C, L]: not in the task
    answers: Tensor  # [2B, C, N]: the tokens of the task that the text has, by their rarity

    def take(self, indices: Tensor) -> "_Texts":
        return _Texts(*(_take(part, indices) for part in self))


class Matches(NamedTuple):
    own: Tensor  # [B, C, features]: of a candidate with the task and the evidence
    towards: Tensor  # [B, K, C, features]: of a candidate's words in a leader
    back: Tensor  # [B, K, C, features]: of a leader's words in a candidate


@torch.no_grad()
def matches(candidates: Tensor, context: Tensor, task_length: Tensor, leaders: Tensor) -> Matches:
    """From ids [B, C, L] and [B, N] that are padded with −1, and the leaders' indices [B, K]."""
    in_task = torch.arange(context.shape[1], device=context.device) < task_length.unsqueeze(1)
    sides = _keys(torch.stack([context.where(in_task, -1), context.where(~in_task, -1)], 1))
    keys, leaders = _keys(candidates), leaders.repeat(2, 1)
    in_leaders = _found(keys, _take(keys, leaders))
    holders = in_leaders.sum(1)
    asked, given = _found(keys, sides).unbind(1)
    answers = _found(sides[:, :1], keys)[:, :, 0]
    answers = answers / answers.sum(1, keepdim=True).clamp(min=1)
    # A link needs two holders, so two is as rare as it gets.
    texts = _Texts(keys, 1 / (holders - 1).clamp(min=1), 1 - asked, answers)
    distinctive = 1 / holders.clamp(min=1)
    own = [
        _profile(asked, asked),
        _profile(asked, distinctive),
        _profile(given, distinctive * texts.unasked),
        answers.sum(2, keepdim=True).log1p(),
    ]
    leading = texts.take(leaders)
    towards = _links(in_leaders, texts, leading)
    back = _links(_found(leading.keys, keys), leading, texts).transpose(1, 2)
    return Matches(*map(_side_by_side, (torch.cat(own, 2), towards, back)))


def _keys(ids: Tensor) -> Tensor:
    following = nn.functional.pad(ids[..., 1:], (0, 1), value=-1)
    return torch.cat([ids, (ids * 2**31 + following).where(following >= 0, -1)])


def _take(table: Tensor, indices: Tensor) -> Tensor:
    return table.gather(1, indices.unsqueeze(2).expand(-1, -1, table.shape[2]))


def _found(keys: Tensor, holders: Tensor) -> Tensor:
    """[B, M, C, L]: 1 where a key [B, C, L] occurs anywhere in a holder [B, M, N]."""
    ordered = holders.sort(-1).values
    wanted = keys.flatten(1).unsqueeze(1).repeat(1, holders.shape[1], 1)
    places = torch.searchsorted(ordered, wanted).clamp_(max=ordered.shape[2] - 1)
    found: Tensor = (ordered.gather(2, places) == wanted) & (wanted >= 0)
    return found.view(*found.shape[:2], *keys.shape[1:]).float()


def _profile(found: Tensor, weights: Tensor) -> Tensor:
    """The weight found near the start, and in the unbroken run from the first token on."""
    places = torch.arange(found.shape[-1], device=found.device)
    nearness = torch.stack([(-places / reach).exp() / reach**0.5 for reach in _REACHES], 1)
    unbroken = (1 - found[..., :_NAME_TOKENS]).cumsum(-1) == 0
    name = (unbroken * weights[..., :_NAME_TOKENS]).sum(-1, keepdim=True)
    return torch.cat([(found * weights) @ nearness, name], -1).log1p()


def _links(found: Tensor, texts: _Texts, holders: _Texts) -> Tensor:
    """How far each holder names each text, and how much of the task the text adds to it."""
    rarity = texts.rarity.unsqueeze(1)
    added = (holders.answers == 0).float() @ texts.answers.mT
    unasked = _profile(found, rarity * texts.unasked.unsqueeze(1))
    return torch.cat([_profile(found, rarity), unasked, added.unsqueeze(3).log1p()], 3)


def _side_by_side(features: Tensor) -> Tensor:
    return torch.cat(features.chunk(2), -1)


class Links(nn.Module):
    """Adds to a score what the candidate's matches are worth. It starts by adding nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.trust = nn.Parameter(torch.ones(()))
        self.own = nn.Linear(_OWN_FEATURES, 1)
        # Each gives its share of two hidden layers: one for either order of the pair.
        self.of_link = nn.Linear(_PAIR_FEATURES, 2 * _HIDDEN)
        self.of_own = nn.Linear(_OWN_FEATURES, 2 * _HIDDEN, bias=False)
        self.worth = nn.Linear(_HIDDEN, 1)
        for parameter in (*self.own.parameters(), *self.worth.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, scores: Tensor, batch: Batch, *, alone: bool = False) -> Tensor:
        """Scores [B, C] with their matches; if `alone`, without those between candidates."""
        mask = batch["candidate_mask"]
        order = scores.masked_fill(~mask, -torch.inf).argsort(dim=1, descending=True, stable=True)
        leaders = order[:, :LEADERS]
        own, towards, back = matches(
            batch["candidate_ids"], batch["context_ids"], batch["task_length"], leaders
        )
        scores = scores.add(self.own(own).squeeze(2))
        if alone:
            return scores
        of_own = self.of_own(own)
        of_candidate = self.of_link(towards) + of_own.unsqueeze(1)
        of_leader = self.of_link(back) + _take(of_own, leaders).unsqueeze(2)
        hidden = (of_candidate + of_leader.roll(_HIDDEN, 3)).unflatten(3, (2, _HIDDEN))
        is_other = leaders.unsqueeze(2) != torch.arange(mask.shape[1], device=mask.device)
        worth = self.worth(nn.functional.gelu(hidden).sum(3)).squeeze(3) * is_other
        belief = scores.masked_fill(~mask, _UNLIKELY).gather(1, leaders).log_softmax(1)
        # The chance of being right together with some leader: a sum over pairs.
        return scores + torch.logsumexp(belief.unsqueeze(2) + worth, 1)
