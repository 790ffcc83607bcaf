"""Train only the rows of an embedding table that the training texts use.

The other rows never get a gradient, yet an optimiser would keep state for them and visit them at
every step. They are two thirds of DeBERTa-v3-small.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from tensorcode.networks.batches import Array

_CHUNK = 2**22


class UsedRows(nn.Module):
    """Stands in for a table while training. The tool's own structure stays as it is."""

    base_model_prefix = ""  # marks pretrained weights, which train at `foundation_lr`
    ids: Tensor
    slots: Tensor

    def __init__(self, table: nn.Embedding, token_ids: Iterable[Array]) -> None:
        super().__init__()
        used = np.zeros(table.num_embeddings, bool)
        used[[0, table.padding_idx or 0]] = True  # fillers and padding
        for values in token_ids:
            for start in range(0, len(values), _CHUNK):
                used[values[start : start + _CHUNK]] = True
        slots, device = used.cumsum() - 1, table.weight.device
        self.register_buffer("ids", torch.tensor(used.nonzero()[0], device=device), False)
        self.register_buffer("slots", torch.tensor(slots, device=device), False)
        self.rows = nn.Parameter(table.weight.detach()[self.ids])
        self._padding = None if table.padding_idx is None else int(slots[table.padding_idx])
        self._table = [table.requires_grad_(False)]  # in a list, so that it is not a submodule
        self.register_load_state_dict_post_hook(lambda module, _: module.write_back())

    @contextmanager
    def standing_in(self) -> Iterator[None]:
        def look_up(_: nn.Module, arguments: tuple[Tensor], __: Tensor) -> Tensor:
            return nn.functional.embedding(self.slots[arguments[0]], self.rows, self._padding)

        with self._table[0].register_forward_hook(look_up):
            yield

    def write_back(self) -> None:
        with torch.no_grad():
            self._table[0].weight.index_copy_(0, self.ids, self.rows)

    def release(self) -> None:
        self.write_back()
        self._table[0].requires_grad_(True)
