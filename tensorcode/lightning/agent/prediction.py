"""An agent's next turn for each record."""

from collections.abc import Sequence

from tensorcode.agent import Agent
from tensorcode.checks import Json
from tensorcode.lightning.contract import Example
from tensorcode.lightning.roles import Predictor


class AgentPredictor(Predictor[Agent]):
    def predict(self, tool: Agent, records: Sequence[Example]) -> list[Json]:
        return tool.predict_batch([_input_for(tool, record.inputs) for record in records])

    def example(self, tool: Agent) -> Json:
        return {"messages": [{"role": "user", "text": "Hello"}]}


def _input_for(tool: Agent, inputs: Json) -> str | Json:
    """A record without its final reply, as `predict_batch` takes it."""
    if "text" in inputs:
        return str(inputs["text"])
    messages = inputs["messages"]
    asked = messages[:-1] if messages[-1]["role"] == "assistant" else messages
    return str(asked[-1]["text"]) if tool.config["task"] == "text" else inputs | {"messages": asked}
