"""A decoder-only transformer with pre-norm blocks and a linear head."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tensorcode import checks
from tensorcode.agent.cache import KVCache
from tensorcode.agent.model import CausalModel
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.limits import MAX_DIMENSIONS, MAX_LAYERS, MAX_TOKENS
from tensorcode.networks import speedups
from tensorcode.networks.speedups.attention import written_out_attention
from tensorcode.networks.speedups.dropout import dropout
from tensorcode.networks.speedups.linear import use_quick_linears

POSITIONS = ("sinusoidal", "rotary")
_WRITTEN_OUT_UP_TO = 512  # tokens; attention that is written out takes their square in memory
_ONEDNN_FROM_WIDTH = 256


def sinusoidal_pe(max_seq: int, d_model: int) -> Tensor:
    """[max_seq, d_model]: sines in the even columns and cosines in the odd ones."""
    table = torch.empty(checks.integer(max_seq, "max_seq"), checks.integer(d_model, "d_model"))
    angles = torch.arange(max_seq).outer(10_000 ** (-torch.arange(0, d_model, 2) / d_model))
    table[:, 0::2] = angles.sin()
    table[:, 1::2] = angles[:, : d_model // 2].cos()
    return table


def attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, rate: float
) -> Tensor:
    """On [B, heads, T, width]. No `mask` means a causal one."""
    length, width = queries.shape[2:]
    causal = mask is None and length > 1
    learns_on_cpu = queries.is_cpu and queries.requires_grad and speedups.enabled()
    if not (causal and learns_on_cpu and length <= _WRITTEN_OUT_UP_TO):
        return F.scaled_dot_product_attention(queries, keys, values, mask, rate, causal)
    future = queries.new_full((length, length), -torch.inf).triu(1)
    return written_out_attention(queries, keys, values, future, width**-0.5, rate)


class Block(nn.Module):
    def __init__(self, layer: int, d_model: int, n_heads: int, d_ff: int, rate: float) -> None:
        super().__init__()
        self.layer, self.n_heads, self.rate = layer, n_heads, rate
        self.attention_norm = nn.LayerNorm(d_model)
        self.attention_in = nn.Linear(d_model, 3 * d_model, bias=False)
        self.attention_out = nn.Linear(d_model, d_model, bias=False)
        self.feed_norm = nn.LayerNorm(d_model)
        self.feed_in = nn.Linear(d_model, d_ff, bias=False)
        self.feed_out = nn.Linear(d_ff, d_model, bias=False)
        for output in (self.attention_out, self.feed_out):
            nn.init.normal_(output.weight, std=0.01)

    def forward(
        self,
        states: Tensor,
        batch: int,
        turns: Tensor | None,
        mask: Tensor | None,
        cache: KVCache | None,
    ) -> Tensor:
        """On [batch × T, d]. `turns` are rotary positions as complex numbers of length 1.

        For one token, overhead outweighs arithmetic: hence flat states and bare `forward` calls.
        """
        rate, length = self.rate if self.training else 0.0, states.shape[0] // batch
        mixed = self.attention_in.forward(self.attention_norm.forward(states))
        if turns is not None:
            pairs = torch.view_as_complex(mixed.float().view(batch, length, -1, 2))
            mixed = torch.view_as_real(pairs * turns).type_as(mixed)
        heads = mixed.view(batch, length, 3, self.n_heads, -1).permute(2, 0, 3, 1, 4)
        queries, keys, values = heads.unbind()
        if cache is not None:
            keys, values = cache.extend(self.layer, keys, values)
        read = attention(queries, keys, values, mask, rate).transpose(1, 2).reshape_as(states)
        states = states + dropout(self.attention_out.forward(read), rate)
        hidden = F.gelu(self.feed_in.forward(self.feed_norm.forward(states)))
        return states + dropout(self.feed_out.forward(hidden), rate)


class GPTModel(CausalModel):
    """`positions` adds sinusoids to the embeddings, or rotates queries and keys by them."""

    table: Tensor

    def __init__(
        self,
        vocab_size: int,
        d_model: int = 128,
        n_heads: int = 4,
        d_ff: int = 512,
        n_layers: int = 4,
        max_seq: int = 256,
        *,
        dropout: float = 0.0,
        positions: str = "sinusoidal",
    ) -> None:
        super().__init__()
        self.vocab_size = checks.integer(vocab_size, "vocab_size", maximum=MAX_TOKENS)
        self.d_model = checks.integer(d_model, "d_model", maximum=MAX_DIMENSIONS)
        self.n_heads = checks.integer(n_heads, "n_heads", maximum=self.d_model)
        self.d_ff = checks.integer(d_ff, "d_ff", maximum=4 * MAX_DIMENSIONS)
        self.n_layers = checks.integer(n_layers, "n_layers", maximum=MAX_LAYERS)
        self.max_seq = checks.integer(max_seq, "max_seq", 2, MAX_TOKENS)
        self.dropout = checks.number(dropout, "dropout", 0, 0.99)
        self.positions = checks.choice(positions, "positions", POSITIONS)
        unit = self.n_heads * (2 if positions == "rotary" else 1)
        if d_model % unit:
            raise InputError(f"with {n_heads} heads, d_model must be a multiple of {unit}")
        self.embedding = nn.Embedding(vocab_size, d_model)
        self.blocks = nn.ModuleList(
            Block(layer, d_model, n_heads, d_ff, self.dropout) for layer in range(n_layers)
        )
        self.norm = nn.LayerNorm(d_model)
        self.head = nn.Linear(d_model, vocab_size)
        nn.init.normal_(self.embedding.weight, std=d_model**-0.5)
        nn.init.normal_(self.head.weight, std=0.02)
        self.register_buffer("table", self._position_table(), persistent=False)
        if d_model >= _ONEDNN_FROM_WIDTH:
            use_quick_linears(self)

    def _position_table(self) -> Tensor:
        if self.positions == "sinusoidal":
            return sinusoidal_pe(self.max_seq, self.d_model)
        # Values are turned by 1 + 0i, so that one product serves a block's whole projection.
        table = torch.zeros(self.max_seq, 3, self.n_heads, self.d_model // self.n_heads // 2, 2)
        waves = sinusoidal_pe(self.max_seq, self.d_model // self.n_heads)
        table[:, :2] = waves.view(self.max_seq, 1, 1, -1, 2).flip(-1)
        table[:, 2, ..., 0] = 1
        return table.view(self.max_seq, -1, 2)

    def states(
        self, ids: Tensor, cache: KVCache | None = None, pads: Tensor | None = None
    ) -> Tensor:
        places, mask = self._places(0 if cache is None else len(cache), ids.shape[1], pads)
        states, turns = self.embedding(ids) * self.d_model**0.5, None
        if self.positions == "rotary":
            turns = torch.view_as_complex(places.float())
        else:
            states = states + places
        states = dropout(states, self.dropout, self.training).flatten(0, 1)
        for block in self.blocks:
            states = block.forward(states, ids.shape[0], turns, mask, cache)
        return self.norm.forward(states).view(*ids.shape, -1)

    def _places(self, past: int, new: int, pads: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The new tokens' rows of the position table, and any mask beyond the causal one."""
        if pads is None:
            if past + new > self.max_seq:
                raise InputError(f"{past + new:,} tokens do not fit max_seq = {self.max_seq:,}")
            if not past or new == 1:
                return self.table[past : past + new], None
            pads = torch.zeros(1, dtype=torch.int64, device=self.table.device)
        columns = torch.arange(past + new, device=pads.device)
        rows, pads = columns[past:], pads.unsqueeze(1)
        mask = (columns <= rows.unsqueeze(1)) & (columns >= pads).unsqueeze(1)
        return self.table[(rows - pads).clamp(0, self.max_seq - 1)], mask.unsqueeze(1)

    def logits(self, states: Tensor) -> Tensor:
        logits: Tensor = self.head(states)
        return logits

    def new_cache(self) -> KVCache:
        return KVCache(self.n_layers, self.n_heads)

    def configuration(self) -> Json:
        return {name: getattr(self, name) for name in GPT_FIELDS}


GPT_FIELDS = (
    *("vocab_size", "d_model", "n_heads", "d_ff", "n_layers", "max_seq"),
    *("dropout", "positions"),
)
