"""What the agent job asks of its DataModule."""

from collections.abc import Iterator
from typing import Protocol

from tensorcode.lightning.contract import ToolData
from tensorcode.networks.batches import Array


class AgentData(ToolData, Protocol):
    @property
    def task(self) -> str:
        """`text` or `conversation`."""

    def learnt_tokens(self, split: str) -> Iterator[Array]: ...
