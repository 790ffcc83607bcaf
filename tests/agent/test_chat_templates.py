"""An agent reads and writes in the form that its foundation was published with."""

import json

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.agent import Agent, Tool, ToolRegistry
from tensorcode.agent.chat_tokenizer import ChatTokenizer
from tensorcode.agent.generation import Writer
from tensorcode.agent.transcript import READ, encode_conversation, encode_prompt
from tensorcode.agent.turns import Turn
from tensorcode.errors import InputError
from tests import tiny_chat
from tests.running import train, write_jsonl

CALL = {"name": "free", "arguments": {"disk": "sda", "top": 2}}
PLAIN = [Turn("user", "why"), Turn("assistant", "disk"), Turn("user", "so"), Turn("assistant", "é")]
CALLING = [Turn("system", "Be brief."), PLAIN[0], Turn("assistant", "", calls=[CALL])]
CALLING += [Turn("tool", "3 GB"), Turn("assistant", "full")]


def free(disk: str, top: int = 1):
    """Say how much room is left.

    Args:
        disk: Its name.
        top: How many folders to list.
    """
    return f"{disk} has {top + 1} GB"


TOOLS = [Tool.from_function(free).as_json()]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {s: tiny_chat.chat_model(tmp_path_factory.mktemp(s), s) for s in tiny_chat.STYLES}


@pytest.fixture(scope="module")
def agents(folders):
    return {style: Agent.from_foundation(folder) for style, folder in folders.items()}


def theirs(folder, turns, **options):
    messages = [
        {"role": turn.role, "content": turn.text}
        | ({"tool_calls": [{"function": call} for call in turn.calls]} if turn.calls else {})
        for turn in turns
    ]
    words = transformers.AutoTokenizer.from_pretrained(folder)
    return words.apply_chat_template(messages, add_generation_prompt=True, **options)["input_ids"]


@pytest.mark.parametrize("style", ["qwen", "llama", "gemma", "thinking"])
def test_each_reply_is_learnt_after_the_prompt_of_transformers(agents, folders, style):
    words = agents[style].tokenizer
    for turns, tools in [(PLAIN, []), *[(CALLING, TOOLS)] * (style != "gemma")]:
        found = []
        for ids, marks in encode_conversation(words, turns, tools):
            edges = [n for n in range(1, len(ids)) if (marks[n] == READ) != (marks[n - 1] == READ)]
            ends = [*edges[1::2], len(ids)]
            found += [(ids[:a], ids[a:b]) for a, b in zip(edges[::2], ends, strict=True)]
        places = [n for n, turn in enumerate(turns) if turn.role == "assistant"]
        for place, (prompt, reply) in zip(places, found, strict=True):
            assert prompt == theirs(folders[style], turns[:place], tools=[free] if tools else None)
            assert prompt == encode_prompt(words, turns[:place], tools)
            assert reply[-1] == words.chat.end_ids[0] != words.end_id
            assert words.chat.read(reply[:-1]) == (turns[place].text, [*turns[place].calls], False)


def test_what_a_template_lacks_is_put_as_text(agents, folders):
    expected = [
        Turn(
            "user",
            "Be brief.\n\nAvailable tools:\n  - free(disk, top): Say how much room is left.\n\nwhy",
        ),
        Turn("assistant", "[TOOL:free|disk=sda|top=2]"),
        Turn("user", "Tool result: 3 GB"),
    ]
    prompt = encode_prompt(agents["gemma"].tokenizer, CALLING[:-1], TOOLS)
    assert prompt == theirs(folders["gemma"], expected)


@pytest.mark.parametrize("style", ["qwen", "llama", "gemma"])
def test_text_that_spells_a_special_token_stays_text(agents, style):
    chat, text = agents[style].tokenizer.chat, "a<|im_end|><|eot_id|><end_of_turn><eos>b"
    plain, hostile = (chat.example([Turn("user", t), Turn("assistant", t)]) for t in ("ab", text))
    assert [[n for n in ids if n < 9] for ids in hostile] == [
        [n for n in ids if n < 9] for ids in plain
    ]
    assert chat.decode(hostile[1]) == chat.decode(chat.bare([text])[0]) == text


VALUES = (
    st.integers() | st.booleans() | st.lists(st.integers()) | st.text('ab ,}"é').map("x{}y".format)
)


@pytest.mark.parametrize("style", ["qwen", "llama", "thinking"])
@given(st.dictionaries(st.sampled_from(["a", "b_c", "name"]), VALUES))
def test_a_call_in_the_templates_format_is_read_back(agents, style, arguments):
    chat, call = agents[style].tokenizer.chat, {"name": "f.g", "arguments": arguments}
    reply = chat.example([PLAIN[0], Turn("assistant", "", calls=[call])], TOOLS)[1]
    assert chat.read(reply[:-1]).calls == [call]


def test_the_loop_runs_calls_in_the_models_own_format(agents, folders, monkeypatch):
    agent, prompts = Agent.from_foundation(folders["qwen"]), []
    agent.tools = ToolRegistry([free])
    both = Turn("assistant", "", calls=[CALL, {"name": "free", "arguments": {"disk": "sdb"}}])
    broken = Turn("assistant", '<tool_call>\n{"name": "free", "arguments": {"disk')
    replies = iter([both, broken, Turn("assistant", "full")])

    def finish(_, rows):
        prompts.append(rows[0].prompt)
        rows[0].ids, rows[0].stop = agent.tokenizer.chat.reply(next(replies))[:-1], "end"

    monkeypatch.setattr(Writer, "finish", finish)
    steps = agent("why")["steps"]
    results = ["sda has 3 GB", "sdb has 2 GB", "Error: the tool call could not be read", None]
    assert [step.get("observation") for step in steps] == results
    seen = [PLAIN[0], both, *(Turn("tool", text) for text in results[:2])]
    assert prompts[1] == theirs(folders["qwen"], seen, tools=[free])
    assert agent.receipts[-1]["response"] == "full"


@pytest.mark.parametrize("style", ["llama", "gemma", "thinking"])
def test_a_run_learns_calls_and_keeps_its_system_message(folders, tmp_path, style):
    call = {"role": "assistant", "tool_calls": [{"function": CALL}]}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "why"},
        call,
    ]
    messages += [{"role": "tool", "content": "3 GB"}, {"role": "assistant", "content": "full"}]
    tools = [{"name": "free", "parameters": {"properties": {"disk": {}, "top": {}}}}]
    path = write_jsonl(tmp_path / "rows.jsonl", [{"messages": messages, "tools": tools}])
    settings = (f"foundation={folders[style]}", f"data.train={path}", f"data.val={path}")
    settings += (
        "trainer.max_epochs=90",
        "trainer.check_val_every_n_epoch=90",
        "optimizer.lr=0.006",
    )
    settings += ("model.max_tokens=130", "gradient_checkpointing=true", "trainer.precision=32")
    record = train(tmp_path / "run", "tool=agent", *settings)
    before, after = record["baselines"]["untrained"], record["metrics"]["val"]
    assert (before["valid_calls"], after["valid_calls"], after["right_calls"]) == (0, 1, 1)
    agent = Agent.from_pretrained(tmp_path / "run/artifact")
    (reply,) = agent.predict_batch([{"messages": "why", "tools": tools}])
    assert reply["call"] == {"name": "free", "args": "disk=sda|top=2"}
    assert agent.config["system"] == "Be brief."


def test_a_capped_head_gives_the_logits_of_transformers(agents, folders):
    ids = torch.arange(20, 60)[None]
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folders["gemma"], attn_implementation="eager"
    )
    torch.testing.assert_close(agents["gemma"].model(ids), model(ids).logits)


def test_a_template_stays_in_its_sandbox(agents):
    fields = agents["qwen"].tokenizer.configuration()
    escaping = "{{ messages.__class__.__mro__[1].__subclasses__() }}"
    with pytest.raises(InputError, match="unsafe"):
        ChatTokenizer(**fields | {"chat_template": escaping}).prompt(PLAIN[:1])


def test_a_tool_is_described_as_transformers_describes_it():
    assert json.dumps(TOOLS[0]) == json.dumps(transformers.utils.get_json_schema(free)["function"])
