"""Writes this release's stored files, and in `expected.json` what they gave."""

import json
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import torch

from tensorcode import __version__
from tensorcode.agent import Agent, CharTokenizer, GPTModel
from tensorcode.tools import Chatbot, Investigator, Planner, Scene, load_tool
from tensorcode.tools.actions import ActionOutcome
from tensorcode.tools.planner import ExecutablePlan, PlanStep
from tensorcode.training import Trainer
from tests import cognition, tiny, tiny_vision
from tests.interruptions import SignalAt, settings_of, status_of
from tests.ranking import INPUTS, VOCABULARY, ranker
from tests.running import run, tickets, write_jsonl
from tests.stored import ARTIFACTS, FOLDER, QUESTION, RUN, adam, last_validation_loss, loss_of

MEMORY = {"capacity": 8, "top_k": 2}


def untrained_tools(scratch):
    torch.manual_seed(0)
    characters = CharTokenizer(f"{QUESTION} disk")
    gpt = GPTModel(characters.vocab_size, d_model=8, n_heads=2, d_ff=16, n_layers=1, max_seq=96)
    encoder, idefics3 = (
        tiny.encoder(scratch / "encoder"),
        tiny_vision.idefics3(scratch / "idefics3"),
    )
    return {
        "investigator": ranker(),
        "planner": ranker(Planner),
        "cross": Investigator.from_foundation(encoder, architecture="cross", dimensions=8),
        "chatbot": Chatbot.from_foundation(tiny.flan(scratch / "flan"), max_new_tokens=4),
        "cognition": cognition.bootstrap(
            scratch, memory=MEMORY, investigator_options={"dimensions": 8}
        ),
        "scene": Scene({"vocabulary": VOCABULARY, "dimensions": 8}),
        "clip_scene": Scene.from_foundation(tiny_vision.clip(scratch / "clip"), dimensions=8),
        "language_scene": Scene.from_language_foundation(idefics3, workspace_dimensions=8),
        "agent": Agent(gpt, characters),
        "causal_agent": Agent.from_foundation(tiny.causal(scratch / "causal")),
    }


def write_run(scratch):
    """The half-finished run stays. Its finished copy gives the Decision, with card and record."""
    write_jsonl(Path("tickets.jsonl"), tickets(30))
    assert status_of(settings_of("run", RUN), SignalAt(3))
    shutil.copytree("run", scratch / "run")
    run("train", *RUN, f"output_dir={scratch / 'run'}")
    shutil.copytree(scratch / "run" / "artifact", "decision")


def write_feedback():
    trainer = Trainer.from_tool(load_tool("investigator"), optimizer=adam)
    experience = trainer.capture(INPUTS, "disk", source="synthetic")
    experience.save("experience.json", operations=trainer.operations)
    trainer.step(experience)
    trainer.save_checkpoint("checkpoint", progress={"next": 1})
    return trainer.fit([experience], epochs=2)


def write_sessions():
    ranking = load_tool("investigator").new_session()
    ranking(INPUTS)
    ranking.save("ranking_session.json")
    bot = load_tool("chatbot")
    bot(QUESTION)
    bot.save_session("chat_session.json")
    bot = load_tool("cognition")
    bot({"question": QUESTION, "evidence": INPUTS["evidence"]})
    bot.save_session("cognitive_chat_session.json")
    mind = bot.investigator.new_cognitive_session(memory=MEMORY)
    mind.ingest(cognition.evidence(disk="the disk is full"))
    mind.investigate(QUESTION)
    mind.remember("disk")
    mind.revise_evidence("disk", "the disk is slow")
    mind.save("cognitive_session.json")


def write_execution():
    actions = {"clear": lambda state: ActionOutcome(state, {"outcome": 1.0}, done=True)}
    executor = ranker(Planner).new_executor(actions=actions, replan=lambda _: None, max_steps=2)
    executor({"goal": QUESTION}, ExecutablePlan("disk", [PlanStep("clear")])).save("execution.json")


if __name__ == "__main__":
    (FOLDER / __version__).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(FOLDER / __version__):
        for name, tool in untrained_tools(Path(scratch)).items():
            tool.save_pretrained(name)
        write_run(Path(scratch))
        write_sessions()
        write_execution()
        expected = {name: loss_of(load_tool(name)) for name in ARTIFACTS}
        expected["last_loss"] = last_validation_loss(Path(scratch) / "run")
        expected["confidence"] = load_tool("decision")(QUESTION)["confidence"]
        expected["checkpoint"] = write_feedback()
        Path("expected.json").write_text(json.dumps(expected, indent=2) + "\n")
