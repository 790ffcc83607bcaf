"""Any encoder through its own `forward`, on padded texts. It is the fallback of the registry."""

from typing import Any

import torch
from torch import Tensor

from tensorcode.networks import speedups
from tensorcode.networks.batches import Batch
from tensorcode.networks.packing import (
    Rectangle,
    length_groups,
    one_rectangle,
    packed_order,
    padded_inputs,
)


def token_states(model: Any, packed: Batch) -> Tensor:
    if packed["ids"].is_cpu and speedups.enabled():
        groups = length_groups(packed)
        states = torch.cat([_states(model, packed, group) for group in groups])
        return states.index_select(0, packed_order(groups))
    rectangle, order = one_rectangle(packed)
    return _states(model, packed, rectangle).index_select(0, order)


def _states(model: Any, packed: Batch, rectangle: Rectangle) -> Tensor:
    output = model(**padded_inputs(packed, rectangle, model.config), return_dict=True)
    states: Tensor = output.last_hidden_state.flatten(0, 1)
    return states
