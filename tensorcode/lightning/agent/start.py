"""The agent that a run starts from, sized and set up for its training data."""

import string
from collections import Counter
from dataclasses import dataclass

from tensorcode import checks
from tensorcode.agent import Agent, CharTokenizer, GPTModel
from tensorcode.agent.gpt import GPT_FIELDS
from tensorcode.agent.tokenizer import FoundationTokenizer
from tensorcode.agent.transcript import record_turns
from tensorcode.agent.turns import shared_system
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.agent.data import AgentData
from tensorcode.lightning.contract import Start

_GPT: Json = {"d_model": 128, "n_heads": 4, "n_layers": 4, "dropout": 0.0, "positions": "rotary"}
_ALWAYS = string.ascii_letters + string.digits + string.punctuation + " \n\t"
_TEXT_CONTEXT = 128
_FOUNDATION_TEXT_CONTEXT = 512
_LONGEST_CONTEXT = 1024
_FOUNDATION_CONTEXT = 2048


@dataclass
class _Survey:
    """What the training records hold. Lengths are in characters."""

    characters: str
    longest: int
    longest_reply: int
    most_requests: int


def starting_agent(start: Start, data: AgentData) -> Agent:
    start.require_standard(may_freeze=False)
    sizes = {name: value for name, value in start.model.items() if name in GPT_FIELDS}
    if start.init_from:
        start.require_same_model(*start.model.keys() - sizes.keys())
        agent = Agent.from_pretrained(start.init_from)
    elif start.foundation:
        usual = _FOUNDATION_TEXT_CONTEXT if data.task == "text" else _FOUNDATION_CONTEXT
        max_seq = sizes.pop("max_seq", usual)
        if sizes:
            raise InputError(
                f"the foundation already fixes the model: leave out {', '.join(sizes)}"
            )
        agent = Agent.from_foundation(start.foundation, revision=start.revision, max_seq=max_seq)
        if data.as_in_0_2:  # it has learnt ChatML so far
            words: Json = agent.tokenizer.configuration() | {"chat_template": None}
            agent.tokenizer = FoundationTokenizer(**words)
    else:
        agent = _from_scratch(sizes, data)
    given = {name: value for name, value in start.model.items() if name not in GPT_FIELDS}
    if system := shared_system(r.inputs.get("messages", ()) for r in data.records("train")):
        given.setdefault("system", system)
    # The seed lets an export be checked against the run even where the agent samples.
    agent.configure(**{"task": data.task, "seed": agent.config["seed"] or 0} | given)
    return agent


def _from_scratch(sizes: Json, data: AgentData) -> Agent:
    survey = _survey(data)
    tokenizer = CharTokenizer(survey.characters)
    roomy = min(-(-survey.longest * 3 // 128) * 64, _LONGEST_CONTEXT)
    sizes = _GPT | {"max_seq": _TEXT_CONTEXT if data.task == "text" else roomy} | sizes
    sizes.setdefault("d_ff", 4 * checks.integer(sizes["d_model"], "model.d_model"))
    # A small model is lost in a prompt unlike those it was trained on.
    config: Json = {
        "describe_tools": False,
        "recall": 0,
        "history": survey.most_requests - 1,
        "max_tokens": min(max(survey.longest_reply * 3 // 2, 200), _LONGEST_CONTEXT),
    }
    if data.task == "text":  # greedy text runs in circles
        config |= {"strategy": "topp", "temperature": 0.8}
    return Agent(GPTModel(tokenizer.vocab_size, **sizes), tokenizer, config=config)


def _survey(data: AgentData) -> _Survey:
    records_with: Counter[str] = Counter()
    longest, longest_reply, most_requests = 0, 0, 1
    for record in data.records("train"):
        if data.task == "text":
            records_with.update(set(record.inputs["text"]))
            continue
        turns = record_turns(record.inputs, with_tools=False)
        records_with.update(set("".join(turn.text for turn in turns)))
        longest = max(longest, sum(len(turn.text) + 3 for turn in turns))
        longest_reply = max(longest_reply, *(len(t.text) for t in turns if t.role == "assistant"))
        most_requests = max(most_requests, sum(turn.role == "user" for turn in turns))
    # The vocabulary is published, so it holds nothing that would point to one record.
    characters = {*_ALWAYS, *(character for character, n in records_with.items() if n > 1)}
    if data.as_in_0_2:  # its checkpoints mean nothing under another vocabulary
        characters = {*records_with, *"suat" * (data.task != "text")}
    return _Survey("".join(sorted(characters)), longest, longest_reply, most_requests)
