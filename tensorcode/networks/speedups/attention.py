"""Attention written out. On a CPU the fused kernel has no dropout and a slow backward pass."""

from torch import Tensor

from tensorcode.networks.speedups.dropout import dropout


def written_out_attention(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, scale: float, rate: float
) -> Tensor:
    """On [..., tokens, width]. `bias` is added to the scores, and `rate` is that of dropout."""
    scores = (queries if scale == 1 else queries * scale) @ keys.mT
    if bias is not None:
        scores += bias.to(scores.dtype)
    return dropout(scores.softmax(-1), rate) @ values
