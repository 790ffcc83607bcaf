"""Writes the samples in 0.3.0/foundations: `python -m tests.stored.write_foundations`."""

import tempfile
from pathlib import Path

import torch

from tensorcode.agent import Agent
from tensorcode.files import write_json
from tensorcode.tools import Chatbot, Investigator, Scene
from tests import tiny, tiny_chat, tiny_vision
from tests.stored import FOLDER, QUESTION, loss_of

SAMPLES = FOLDER / "0.3.0" / "foundations"


def numbers_of(tool):
    """They depend on a tool's template or preprocessing, its configuration and its weights."""
    if isinstance(tool, Scene):
        receipt = tool({"pixels": torch.linspace(0, 1, 1800).view(3, 20, 30), "source_id": "a"})
        return [candidate["predicted_score"] for candidate in receipt["candidates"]]
    if isinstance(tool, Investigator):
        return tool.episodic_encoder.embed([QUESTION], "query")[0].tolist()
    return [loss_of(tool)]


def main():
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        scratch, retriever = Path(name), Investigator.without_ranker()
        decoder = tiny_chat.chat_model(scratch / "decoder", "qwen")
        settings = {"pooling": "cls", "normalize": False, "query_prefix": "why: ", "max_tokens": 16}
        retriever.add_retrieval_encoder(tiny.encoder(scratch / "encoder"), **settings)
        backbone = tiny_vision.backbone(scratch / "backbone", "dinov2")
        tools = {
            "decoder_chatbot": Chatbot.from_foundation(decoder),
            "templated_agent": Agent.from_foundation(decoder),
            "pooled_retriever": retriever,
            "backbone_scene": Scene.from_foundation(backbone, labels=["a", "b"]),
        }
    for name, tool in tools.items():
        tool.eval().save_pretrained(SAMPLES / name)
    write_json(SAMPLES / "expected.json", {name: numbers_of(t) for name, t in tools.items()})


if __name__ == "__main__":
    main()
