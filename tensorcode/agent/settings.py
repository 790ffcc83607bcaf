"""How an agent runs. These are the keys of its configuration."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from tensorcode import checks
from tensorcode.agent.sampling import Sampling
from tensorcode.checks import Json
from tensorcode.limits import MAX_TOKENS, MAX_TURNS


@dataclass(frozen=True)
class Settings(Sampling):
    max_turns: int = 5
    max_tokens: int = 200
    seed: int | None = None
    system: str = ""
    describe_tools: bool = True
    #: How many remembered episodes, and earlier exchanges of this conversation, a prompt holds.
    recall: int = 3
    history: int = 20
    max_observation: int = 2_000
    #: What the model was trained on, which decides whether `predict_batch` replies or continues.
    task: str = "conversation"

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.integer(self.max_turns, "max_turns", maximum=MAX_TURNS)
        checks.integer(self.max_tokens, "max_tokens", maximum=MAX_TOKENS)
        if self.seed is not None:
            checks.integer(self.seed, "seed", minimum=0)
        if self.system != "":
            checks.text(self.system, "system")
        checks.boolean(self.describe_tools, "describe_tools")
        checks.integer(self.recall, "recall", minimum=0)
        checks.integer(self.history, "history", minimum=0)
        checks.integer(self.max_observation, "max_observation")
        checks.choice(self.task, "task", ("conversation", "text"))

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> "Settings":
        return cls(**checks.fields(config, "Agent configuration", (), cls.__dataclass_fields__))

    def as_json(self) -> Json:
        return asdict(self)
