"""Decoders in the transformers format, merged or as an adapter."""

import json

import pytest
import transformers

from tensorcode import experiments
from tensorcode.agent import Agent
from tensorcode.errors import InputError
from tensorcode.tools import Chatbot
from tests import tiny_chat
from tests.exports.checking import assert_same_metrics, card_model, exported
from tests.running import failure, run, train, write_jsonl

SYSTEM = 'Say "{{ no }}" \\ more.\n🙂'
ASKED = [{"role": "user", "content": "why did it fail"}]


def chats(count):
    return [
        {
            "messages": [
                {"role": "system", "content": SYSTEM},
                {"role": "user", "content": f"why {n}"},
                {"role": "assistant", "content": "disk"},
            ]
        }
        for n in range(count)
    ]


@pytest.mark.parametrize("style", tiny_chat.STYLES)
def test_transformers_replies_as_the_chatbot_does(tmp_path, style):
    bot = Chatbot.from_foundation(tiny_chat.chat_model(tmp_path / "model", style), max_new_tokens=8)
    bot.extras["system"] = SYSTEM
    record = experiments.export(bot, tmp_path / "out", format="transformers")
    assert record["match"] == {"rows": 3, "same_choices": 3, "same_prompts": 3}
    write = transformers.pipeline("text-generation", str(tmp_path / "out"))
    reply = write(ASKED)[0]["generated_text"][-1]["content"]
    assert reply.strip() == bot("why did it fail")


@pytest.mark.parametrize("style", ["llama", "base"])
def test_lora_comes_back_as_an_adapter(tmp_path, style, capsys):
    base = tiny_chat.chat_model(tmp_path / "model", style)
    rows = write_jsonl(tmp_path / "rows.jsonl", chats(12))
    settings = "lora.rank=2", "trainer.max_steps=3", "optimizer.foundation_lr=0.01"
    given = f"data.train={rows}", f"foundation={base}", "model.max_new_tokens=6", *settings
    train(tmp_path / "run", "tool=chatbot", *given, "export_format=transformers")
    artifact, out = tmp_path / "run/artifact", tmp_path / "out"
    arguments = "export", f"artifact={artifact}", "format=transformers", f"output={out}"
    assert "base=FOLDER" in failure(capsys, *arguments, "adapter=true")
    options = "adapter=true", f"base={base}", f"data.test={rows}"
    assert_same_metrics(exported(artifact, out, "transformers", *options))
    assert json.loads((out / "adapter_config.json").read_text())["r"] == 2
    assert not (out / "model.safetensors").exists()
    bot = Chatbot.from_pretrained(artifact)
    wanted = bot("why did it fail")
    for folder in (out, tmp_path / "run/transformers"):
        assert card_model(folder)([{"messages": ASKED}])[0]["text"] == wanted
        run("validate", f"artifact={folder}")
    bot.foundation.get_input_embeddings().weight.data += 1
    with pytest.raises(InputError, match="more than a LoRA adapter can hold"):
        experiments.export(bot, out, format="transformers", adapter=True, base=base)


def test_a_run_on_preferences_ends_with_an_export(tmp_path):
    rows = [{"prompt": f"why {n}", "chosen": "disk", "rejected": "no"} for n in range(8)]
    path, base = write_jsonl(tmp_path / "rows.jsonl", rows), tmp_path / "model"
    given = f"data.train={path}", f"foundation={tiny_chat.chat_model(base, 'qwen')}"
    settings = "model.max_new_tokens=4", "trainer.max_steps=2", "export_format=transformers"
    train(tmp_path / "run", "tool=preferences", *given, *settings)
    assert_same_metrics(json.loads((tmp_path / "run/transformers/evaluation.json").read_text()))


def test_an_agent_keeps_its_tools_and_its_sampling(tmp_path):
    settings = {"system": "Use tools.", "strategy": "topk", "top_k": 5, "max_tokens": 6}
    agent = Agent.from_foundation(tiny_chat.chat_model(tmp_path / "qwen", "qwen"), config=settings)
    call = {"id": "1", "type": "function", "function": {"name": "df", "arguments": "{}"}}
    turns = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "full"}]
    tools = [{"type": "function", "function": {"name": "df", "description": "Free space"}}]
    rows = [
        {"messages": [*ASKED, *turns, {"role": "assistant", "content": "disk"}], "tools": tools}
    ]
    record = experiments.export(agent, tmp_path / "out", format="transformers", test=rows)
    assert record["match"]["same_prompts"] == 4
    generation = transformers.GenerationConfig.from_pretrained(tmp_path / "out")
    assert (generation.do_sample, generation.top_k, generation.max_new_tokens) == (True, 5, 6)


def test_what_transformers_cannot_hold_is_refused_with_the_reason(tmp_path, tiny_t5):
    gemma = tiny_chat.chat_model(tmp_path / "gemma", "gemma")
    for tool, reason in [
        (Chatbot.from_foundation(tiny_t5), "its workspace"),
        (Agent.from_foundation(gemma), "no chat template for tool calls"),
    ]:
        with pytest.raises(InputError, match=reason):
            experiments.export(tool, tmp_path / "out", format="transformers")
    assert not (tmp_path / "out").exists()


def test_validate_runs_nothing_that_an_export_names(tmp_path, capsys):
    bot = Chatbot.from_foundation(tiny_chat.chat_model(tmp_path / "m", "llama"), max_new_tokens=2)
    record = experiments.export(bot, out := tmp_path / "out", format="transformers")
    del record["files"]["config.json"]
    (out / "evaluation.json").write_text(json.dumps(record))
    config = json.loads((out / "config.json").read_text())
    (out / "config.json").write_text(json.dumps(config | {"auto_map": {"AutoConfig": "own.Own"}}))
    assert "names code to run" in failure(capsys, "validate", f"artifact={out}")
