"""Continuing prompts, one token at a time and many prompts at once."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from random import Random

import torch

from tensorcode import checks
from tensorcode.agent.model import CausalModel
from tensorcode.agent.sampling import Sampling
from tensorcode.agent.tokenizer import AgentTokenizer
from tensorcode.errors import InputError
from tensorcode.limits import MAX_TOKENS
from tensorcode.networks.layers import evaluating

_TOKENS_A_BATCH = 16_384


@dataclass
class Continuation:
    """A prompt and what has been written after it."""

    prompt: list[int]
    source: Random
    ids: list[int] = field(default_factory=list)
    #: "end", "call" or "max_tokens", once finished.
    stop: str | None = None
    #: How many tokens have left the model's view.
    forgotten: int = 0

    @property
    def in_view(self) -> int:
        return len(self.prompt) + len(self.ids) - self.forgotten

    def view(self) -> list[int]:
        return (self.prompt + self.ids)[self.forgotten :]


def random_source(seed: int | None) -> Random:
    """Without a seed, `torch.manual_seed` decides."""
    return Random(
        int(torch.randint(2**62, ())) if seed is None else checks.integer(seed, "seed", 0)
    )


@dataclass(frozen=True)
class Writer:
    model: CausalModel
    end_ids: Collection[int]
    sampling: Sampling
    max_tokens: int
    #: Is shown the ids written so far, and says whether they end in a whole tool call.
    ends_in_call: Callable[[list[int]], bool] | None = None
    use_cache: bool = True

    def __post_init__(self) -> None:
        checks.integer(self.max_tokens, "max_tokens", maximum=MAX_TOKENS)

    def finish(self, rows: Sequence[Continuation]) -> None:
        """Write until every row stops. A row that outgrows `max_seq` keeps its latest half."""
        limit = self.model.max_seq
        for row in rows:
            row.forgotten = max(len(row.prompt) - limit, 0)
        with evaluating(self.model), torch.inference_mode():
            while pending := [row for row in rows if row.stop is None]:
                for row in pending:
                    if row.in_view > limit:
                        row.forgotten += row.in_view - (limit + 1) // 2
                pending.sort(key=lambda row: -row.in_view)
                widest = min(pending[0].in_view + self.max_tokens, limit)
                size = max(_TOKENS_A_BATCH // widest, 1)
                for first in range(0, len(pending), size):
                    self._fill_views(pending[first : first + size])

    def _fill_views(self, rows: list[Continuation]) -> None:
        """Write until each row, of which the first is the longest, stops or fills its view."""
        model, device = self.model, self.model.device
        gaps = [rows[0].in_view - row.in_view for row in rows]
        padded = [[0] * gap + row.view() for gap, row in zip(gaps, rows, strict=True)]
        ids = torch.tensor(padded, device=device)
        pads = torch.tensor(gaps, device=device) if any(gaps) else None
        cache = model.new_cache() if self.use_cache else None
        active, idle = dict(enumerate(rows)), Random(0)
        sources = [row.source for row in rows]
        while active:
            logits = model.logits(model.states(ids, cache, pads)[:, -1])
            chosen = self.sampling.choose(logits, sources)
            tokens = chosen.tolist()
            for index, row in list(active.items()):
                self._append(row, tokens[index][0])
                if row.stop or row.in_view > model.max_seq:
                    del active[index]
                    sources[index] = idle
            ids = chosen if self.use_cache else torch.cat([ids, chosen], 1)

    def _append(self, row: Continuation, token: int) -> None:
        if token in self.end_ids:
            row.stop = "end"
            return
        row.ids.append(token)
        if self.ends_in_call and self.ends_in_call(row.ids):
            row.stop = "call"
        elif len(row.ids) == self.max_tokens:
            row.stop = "max_tokens"


def require_fit(model: CausalModel, tokenizer: AgentTokenizer) -> None:
    if tokenizer.vocab_size > model.vocab_size:
        raise InputError(
            f"the tokenizer has {tokenizer.vocab_size:,} tokens but the model only "
            f"{model.vocab_size:,}; build the vocabulary before the model"
        )


def generate(
    model: CausalModel,
    tokenizer: AgentTokenizer,
    prompt: str,
    max_tokens: int = 50,
    strategy: str = "greedy",
    temperature: float = 1.0,
    top_k: int = 40,
    top_p: float = 0.9,
    *,
    seed: int | None = None,
    use_cache: bool = True,
) -> str:
    """The text that follows `prompt`, up to the end token or `max_tokens`."""
    sampling = Sampling(strategy, temperature, top_k, top_p)
    row = Continuation([*tokenizer.start_ids, *tokenizer.bare(prompt)], random_source(seed))
    require_fit(model, tokenizer)
    Writer(model, tokenizer.end_ids, sampling, max_tokens, use_cache=use_cache).finish([row])
    return tokenizer.decode(row.ids)
