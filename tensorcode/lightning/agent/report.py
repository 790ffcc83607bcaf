"""What the card and the report say about an agent."""

from dataclasses import dataclass

import numpy as np

from tensorcode.agent import Agent
from tensorcode.agent.transcript import record_turns
from tensorcode.checks import Json
from tensorcode.lightning.agent.data import AgentData
from tensorcode.lightning.agent.written_calls import MOST_CALLS
from tensorcode.lightning.contract import Details, Rows
from tensorcode.lightning.roles import Reporter

_LISTED_MISTAKES = 10

_QUOTED_CHARACTERS = 300


@dataclass
class AgentReporter(Reporter):
    tool: Agent
    data: AgentData
    lora: Json
    from_scratch: bool

    def usage(self) -> str:
        if self.tool.config["task"] == "text":
            return 'print(tool.predict_batch(["The"])[0]["text"])'
        return (
            "# First give it the functions that it learnt to call: tool.tools.register(function)\n"
            'print(tool.run("Hello"), tool.receipts[-1])'
        )

    def details(self, rows: Rows, split: str) -> Details:
        losses = rows["loss"] / np.maximum(rows["tokens"], 1) * (rows["wrong"] > 0)
        worst = np.argsort(-losses)[: min(np.count_nonzero(losses), _LISTED_MISTAKES)]
        records = zip(worst, self.data.records(split, worst), strict=True)
        return Details(
            [{"text": _quoted(r.inputs), "loss": f"{losses[i]:.3f}"} for i, r in records]
        )

    def facts(self) -> Json:
        size = sum(parameter.numel() for parameter in self.tool.parameters())
        facts = {"task": self.data.task, "parameters": size, "max_seq": self.tool.model.max_seq}
        return {"agent": facts} | ({"lora": self.lora} if self.lora else {})

    def notes(self) -> list[str]:
        notes = [
            "The `tensorcode` 0.4 package has no such tool: only tensorcode-lightning loads this.",
            "The artifact holds no functions. It can call only those that you register, with "
            "arguments that the model writes: treat them as untrusted input.",
        ]
        if self.from_scratch:
            notes.append(
                "The vocabulary holds ASCII and the characters that several training records "
                "share, the loss is in nats a character, and the model can repeat training text. "
                "Its hidden matrices were trained with Muon and the rest with AdamW."
            )
        if self.data.task == "conversation":
            notes.append(
                "`exact_match` is the share of conversations in which greedy decoding writes every "
                "assistant turn exactly, given the recorded results of tools; `call_accuracy` "
                "asks that of the calls alone. `valid_calls` and `right_calls` judge what it "
                f"writes where a conversation has a call, at up to {MOST_CALLS} such places."
            )
        if (chat := self.tool.tokenizer.chat) and self.data.task == "conversation":
            calls = "its own format" if chat.template.call_format else "the `[TOOL:…]` protocol"
            notes.append(f"Prompts follow the foundation's chat template, and calls {calls}.")
        if self.tool.config["system"]:
            notes.append("The artifact holds the system message of the training conversations.")
        return notes


def _quoted(inputs: Json) -> str:
    if "text" in inputs:
        return str(inputs["text"][:_QUOTED_CHARACTERS])
    turns = record_turns(inputs, with_tools=False)
    return "\n".join(f"{turn.role}: {turn.text[:_QUOTED_CHARACTERS]}" for turn in turns[-8:])
