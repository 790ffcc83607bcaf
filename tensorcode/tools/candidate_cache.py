"""Foundation encodings of recent candidates, kept between calls while the weights stand still."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor, nn

from tensorcode.networks.weight_changes import exact_stamp

CAPACITY = 20_000


class CandidateCache:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._means: OrderedDict[str, Tensor] = OrderedDict()
        self._weights: object = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # a copy of the tool starts with an empty cache

    def known(self, texts: Iterable[str], encoder: nn.Module) -> dict[str, Tensor]:
        weights = exact_stamp(encoder)
        with self._lock:
            if weights != self._weights:
                self._means.clear()
                self._weights = weights
            found = {text: self._means[text] for text in texts if text in self._means}
            for text in found:
                self._means.move_to_end(text)
        return found

    def add(self, means: Mapping[str, Tensor]) -> None:
        with self._lock:
            self._means.update(means)
            while len(self._means) > CAPACITY:
                self._means.popitem(last=False)
