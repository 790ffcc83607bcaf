"""One tiny file of every stored format, in a folder for each release that wrote them.

`python -m tests.stored.write` adds this release's folder. An earlier one is never rewritten.
"""

import csv
from pathlib import Path

import torch

from tensorcode.agent import Agent
from tensorcode.tools import Chatbot, Planner, Scene
from tests.ranking import INPUTS

FOLDER = Path(__file__).parent
RELEASES = sorted(path.parent for path in FOLDER.glob("[0-9]*/expected.json"))
ARTIFACTS = (
    *("investigator", "decision", "planner", "cross", "chatbot", "cognition"),
    *("scene", "clip_scene", "language_scene", "agent", "causal_agent"),
)
#: The stored run was stopped half-way through this command, given in its release's folder.
RUN = (
    *("tool=decision", "data.train=tickets.jsonl", "output_dir=run", "model.dimensions=8"),
    *("batch_size=8", "trainer.max_steps=6", "trainer.accelerator=cpu", "trainer.precision=32"),
)
QUESTION = INPUTS["question"]
PLANS = {"goal": QUESTION, "evidence": INPUTS["evidence"], "plans": INPUTS["hypotheses"]}


@torch.no_grad()
def loss_of(tool):
    """One number that depends on a tool's tokenizer, configuration and weights."""
    if isinstance(tool, Agent):
        return tool.loss(QUESTION, "disk").item()
    if isinstance(tool, Chatbot):
        return tool.loss_batch([QUESTION], ["disk"]).item()
    if isinstance(tool, Planner):
        return tool.loss(PLANS, {"candidate_id": "disk", "outcome": 1.0}).item()
    if isinstance(tool, Scene):
        pixels = torch.linspace(0, 1, 768).view(3, 16, 16)
        view = {"pixels": pixels, "source_id": "photo", "question": QUESTION}
        writes = tool.config.get("mode") == "language"
        return tool.loss(view if writes else view | {"candidates": PLANS["plans"]}, "disk").item()
    return tool.loss(INPUTS, "disk").item()


def adam(parameters):
    return torch.optim.AdamW(parameters, lr=0.05)


def last_validation_loss(run):
    *_, last = csv.DictReader((run / "metrics.csv").read_text().splitlines())
    return float(last["val/loss"])
