"""The keys and values of tokens already read, so that each new token costs one position."""

from torch import Tensor

from tensorcode import checks
from tensorcode.errors import InputError


class KVCache:
    """Two buffers [batch, heads, room, width] a layer, which double when full."""

    def __init__(self, n_layers: int, n_heads: int) -> None:
        self.n_layers = checks.integer(n_layers, "n_layers")
        self.n_heads = checks.integer(n_heads, "n_heads")
        self.reset()

    def __len__(self) -> int:
        """How many positions every layer holds."""
        return min(self._lengths[-1])

    def reset(self) -> None:
        self._buffers: dict[int, tuple[Tensor, Tensor]] = {}
        self._lengths = [[0] * self.n_heads for _ in range(self.n_layers)]

    def extend(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Append [batch, heads, new, width] to a layer, and return all that it holds."""
        start, new = self._lengths[layer][0], keys.shape[2]
        all_keys, all_values = self._with_room(layer, keys, start + new)
        all_keys.narrow(2, start, new).copy_(keys)
        all_values.narrow(2, start, new).copy_(values)
        self._lengths[layer] = [start + new] * self.n_heads
        return all_keys.narrow(2, 0, start + new), all_values.narrow(2, 0, start + new)

    def store(self, layer: int, head: int, keys: Tensor, values: Tensor) -> None:
        """Append [new, width] to one head of a single sequence."""
        start = self._length(layer, head)
        if keys.ndim != 2 or keys.shape != values.shape:
            raise InputError("keys and values must both have the shape [positions, width]")
        end = start + len(keys)
        all_keys, all_values = self._with_room(layer, keys[None, None], end)
        all_keys[0, head, start:end], all_values[0, head, start:end] = keys, values
        self._lengths[layer][head] = end

    def fetch(self, layer: int, head: int) -> dict[str, Tensor] | None:
        """`k` and `v` [positions, width] of the first sequence; None while the head is empty."""
        length = self._length(layer, head)
        if not length:
            return None
        keys, values = self._buffers[layer]
        return {"k": keys[0, head, :length], "v": values[0, head, :length]}

    def _length(self, layer: int, head: int) -> int:
        checks.integer(layer, "layer", 0, self.n_layers - 1)
        checks.integer(head, "head", 0, self.n_heads - 1)
        return self._lengths[layer][head]

    def _with_room(self, layer: int, like: Tensor, length: int) -> tuple[Tensor, Tensor]:
        old = self._buffers.get(layer)
        if old is not None and old[0].shape[2] >= length:
            return old
        shape = (len(like), self.n_heads, max(2 * length, 64), like.shape[3])
        new = self._buffers[layer] = like.new_empty(shape), like.new_empty(shape)
        for kept, grown in zip(old or (), new, strict=False):
            grown[:, :, : kept.shape[2]] = kept
        return new
