"""T5's arithmetic on the layers of a transformers model.

It gives that model's numbers with fused norms, cheap dropout and no work on the host, so a
training step can be captured and a decoding step costs little more than its matrix products.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from tensorcode.networks.speedups.attention import written_out_attention

# In half precision PyTorch prefers cuDNN's attention, which plans anew for every shape.
_NOT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Seen(NamedTuple):
    """What one attention layer looks at."""

    keys: Tensor  # [B, heads, N, e]
    values: Tensor

    def rows(self, kept: Tensor) -> "Seen":
        return Seen(self.keys[kept], self.values[kept])


def is_float32(model: Any) -> bool:
    """Half precision needs the overflow guards of transformers."""
    return bool(model.dtype == torch.float32)


def encode(model: Any, ids: Tensor, mask: Tensor) -> Tensor:
    """[B, N] twice to the last hidden state [B, N, d]."""
    stack = model.encoder
    return _run(stack, ids, _position_bias(stack, ids.shape[1]) + _hiding(mask))


def decode(model: Any, labels: Tensor, memory: Tensor, mask: Tensor) -> Tensor:
    """What the output head reads [B, L, d] to predict each label from those before it."""
    stack, length = model.decoder, labels.shape[1]
    ids = model.prepare_decoder_input_ids_from_labels(labels)
    future = memory.new_full((length, length), -torch.inf).triu(1)
    bias = _position_bias(stack, length) + future
    return _for_head(model, _run(stack, ids, bias, _for_products(memory), _hiding(mask)))


class Decoding:
    """The decoder one token at a time. The beams of a prompt share its keys and values."""

    def __init__(self, model: Any, memory: Tensor, mask: Tensor, limit: int) -> None:
        stack, self.model, self.hidden = model.decoder, model, _hiding(mask)
        self.distances = _first_attention(stack).compute_bias(limit, 1).flip(2).transpose(2, 3)
        self.sources = [_seen(block.layer[1].EncDecAttention, memory) for block in stack.block]
        self.pasts: list[Seen | None] = [None] * len(self.sources)
        self.steps = 0

    def logits(self, ids: Tensor) -> Tensor:
        """From the latest token of each beam [prompts, beams] to [prompts, beams, vocabulary]."""
        stack, pasts, self.steps = self.model.decoder, self.pasts, self.steps + 1
        states = stack.embed_tokens(ids.view(-1, 1))
        # A copy, as GPU attention kernels need an aligned bias.
        bias = self.distances[..., -self.steps :].clone(memory_format=torch.contiguous_format)
        for index, block in enumerate(stack.block):
            states, pasts[index] = _self_attention(block.layer[0], states, bias, pasts[index])
            states = _cross_attention(block.layer[1], states, self.sources[index], self.hidden)
            states = _feed_forward(block.layer[2], states)
        states = _for_head(self.model, _norm(stack.final_layer_norm, states))
        logits: Tensor = self.model.lm_head(states).view(*ids.shape, -1)
        return logits

    def keep(self, beams: list[int], prompts: list[int]) -> None:
        kept = torch.tensor(beams, device=self.hidden.device)
        self.pasts = [past and past.rows(kept) for past in self.pasts]
        if len(prompts) < len(self.hidden):
            kept = kept.new_tensor(prompts)
            self.hidden = self.hidden[kept]
            self.sources = [source.rows(kept) for source in self.sources]


def greedy(
    decoding: Decoding, ids: Tensor, ends: list[int], limit: int
) -> Iterator[list[tuple[int, int]]]:
    """At each step, (row, likeliest token) for every row that has not ended yet."""
    rows = list(range(len(ids)))
    for _ in range(limit):
        ids = decoding.logits(ids).argmax(-1)
        tokens = ids.flatten().tolist()
        yield list(zip(rows, tokens, strict=True))
        going = [place for place, token in enumerate(tokens) if token not in ends]
        if not going:
            return
        if len(going) < len(rows):
            rows, ids = [rows[place] for place in going], ids[going]
            decoding.keep(going, going)


def _run(stack: Any, ids: Tensor, bias: Tensor, *source: Tensor) -> Tensor:
    states, bias = stack.dropout(stack.embed_tokens(ids)), _for_products(bias)
    for block in stack.block:
        if stack.gradient_checkpointing and stack.training:
            states = checkpoint(_block, block, states, bias, *source, use_reentrant=False)
        else:
            states = _block(block, states, bias, *source)
    result: Tensor = stack.dropout(_norm(stack.final_layer_norm, states))
    return result


def _block(block: Any, states: Tensor, bias: Tensor, *source: Tensor) -> Tensor:
    states, _ = _self_attention(block.layer[0], states, bias)
    if source:
        (memory, hidden), layer = source, block.layer[1]
        states = _cross_attention(layer, states, _seen(layer.EncDecAttention, memory), hidden)
    return _feed_forward(block.layer[-1], states)


def _self_attention(
    layer: Any, states: Tensor, bias: Tensor, past: Seen | None = None
) -> tuple[Tensor, Seen]:
    normed = _for_products(_norm(layer.layer_norm, states))
    seen = _seen(layer.SelfAttention, normed)
    if past:
        seen = Seen(torch.cat([past.keys, seen.keys], 2), torch.cat([past.values, seen.values], 2))
    return states + layer.dropout(_attend(layer.SelfAttention, normed, seen, bias)), seen


def _cross_attention(layer: Any, states: Tensor, seen: Seen, hidden: Tensor) -> Tensor:
    # Several rows in a run may belong to one source; they ask it as one longer row.
    normed = _norm(layer.layer_norm, states).view(len(hidden), -1, states.shape[2])
    found = _attend(layer.EncDecAttention, normed, seen, hidden).view(states.shape)
    result: Tensor = states + layer.dropout(found)
    return result


def _feed_forward(layer: Any, states: Tensor) -> Tensor:
    dense, normed = layer.DenseReluDense, _for_products(_norm(layer.layer_norm, states))
    if hasattr(dense, "wi"):
        inner = dense.act(dense.wi(normed))
    else:
        inner = dense.act(dense.wi_0(normed)) * dense.wi_1(normed)
    result: Tensor = states + layer.dropout(dense.wo(dense.dropout(inner)))
    return result


def _attend(attention: Any, normed: Tensor, seen: Seen, bias: Tensor) -> Tensor:
    queries = _by_head(attention, attention.q(normed))
    rate, bias = attention.dropout if attention.training else 0.0, bias.to(queries.dtype)
    if queries.is_cpu and torch.is_grad_enabled():
        mixed = written_out_attention(queries, *seen, bias, 1.0, rate)
    else:
        with nullcontext() if queries.dtype == torch.float32 else sdpa_kernel(_NOT_CUDNN):
            mixed = scaled_dot_product_attention(queries, *seen, bias, rate, scale=1.0)
    result: Tensor = attention.o(mixed.transpose(1, 2).flatten(2))
    return result


def _seen(attention: Any, rows: Tensor) -> Seen:
    return Seen(_by_head(attention, attention.k(rows)), _by_head(attention, attention.v(rows)))


def _by_head(attention: Any, rows: Tensor) -> Tensor:
    return rows.view(*rows.shape[:2], attention.n_heads, -1).transpose(1, 2)


def _norm(norm: Any, states: Tensor) -> Tensor:
    return torch.rms_norm(states, states.shape[-1:], norm.weight, norm.variance_epsilon)


def _for_products(values: Tensor) -> Tensor:
    """Cast once what autocast would cast for each of its uses."""
    device = values.device.type
    mixed = torch.is_autocast_enabled(device)
    return values.to(torch.get_autocast_dtype(device)) if mixed else values


def _for_head(model: Any, states: Tensor) -> Tensor:
    scaled = getattr(model.config, "scale_decoder_outputs", False)
    return states * states.shape[-1] ** -0.5 if scaled else states


def _hiding(mask: Tensor) -> Tensor:
    return torch.where(mask, 0.0, -torch.inf)[:, None, None, :]


def _first_attention(stack: Any) -> Any:
    return stack.block[0].layer[0].SelfAttention


def _position_bias(stack: Any, length: int) -> Tensor:
    """[1, heads, N, N] from its first column and row: the bias depends on distance alone."""
    bias = _first_attention(stack).compute_bias
    by_distance = torch.cat([bias(length, 1)[:, :, 1:, 0].flip(2), bias(1, length)[:, :, 0]], 2)
    return by_distance.unfold(2, length, 1).flip(2).contiguous()
