import json

import numpy as np
import pytest
import torch

from tensorcode.datamodules.chat import ChatDataModule
from tensorcode.lightning.chatbot import ChatbotModule
from tensorcode.networks.batches import EXACT
from tensorcode.text.prompts import transcript
from tensorcode.tools import Chatbot
from tensorcode.training import Trainer
from tests import tiny
from tests.running import failure, read_jsonl, run, tickets, train, write_jsonl

QUICK = ("trainer.max_steps=3", "model.max_new_tokens=3", "batch_size=4")


def pairs(count, seed=0):
    return [{"input": row["text"], "target": row["label"][:4]} for row in tickets(count, seed)]


def attached(path, bot):
    data = ChatDataModule(path, path)
    data.attach(bot)
    return data


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return write_jsonl(tmp_path_factory.mktemp("chat") / "train.jsonl", pairs(20))


def test_a_run_from_scratch_learns_and_every_interface_agrees(tmp_path):
    replies = {"disk": "磁盘满了", "netw": "Réseau lent", "data": "{down}"}
    files = {
        split: [row | {"target": replies[row["target"]]} for row in pairs(count, seed=count)]
        for split, count in (("train", 120), ("test", 12))
    }
    named = [f"data.{s}={write_jsonl(tmp_path / f'{s}.jsonl', r)}" for s, r in files.items()]
    sizes = ("model.dimensions=32", "model.layers=1", "model.max_new_tokens=8")
    length = ("trainer.max_epochs=20", "trainer.check_val_every_n_epoch=10", "optimizer.lr=0.01")
    record = train(tmp_path / "run", "tool=chatbot", "foundation=null", *named, *sizes, *length)
    assert record["metrics"]["test"]["exact_match"] > 0.55 > record["ablations"]["zero"]["f1"]
    artifact, test = f"artifact={tmp_path / 'run/artifact'}", tmp_path / "test.jsonl"
    run("predict", artifact, f"input={test}", f"output={tmp_path / 'out.jsonl'}")
    bot = Chatbot.from_pretrained(tmp_path / "run/artifact")
    live = [bot.new_session()(row["input"]) for row in files["test"]]
    assert [row["text"] for row in read_jsonl(tmp_path / "out.jsonl")] == live
    run("evaluate", artifact, f"data.test={test}", f"output_dir={tmp_path / 'again'}")
    again = json.loads((tmp_path / "again/evaluation.json").read_text())
    assert again["metrics"]["test"] == pytest.approx(record["metrics"]["test"])
    run("validate", artifact)


def test_training_prompts_are_those_of_a_live_session(tiny_t5, tmp_path):
    bot = Chatbot.from_foundation(tiny_t5, max_turns=2, max_input_tokens=48, max_new_tokens=1)
    session, messages, seen = bot.new_session(system="a"), [{"role": "system", "text": "a"}], []
    for size in (1, 1, 1, 1, 20, 60, 2):
        messages += [{"role": "user", "text": "why " * size}, {"role": "assistant", "text": "a"}]
        session(messages[-2]["text"])
        session.correct("a")
        seen.append(bot.tokenizer.encode([transcript(session.last_result["evidence"])], 48)[0].ids)
    messages[6]["weight"] = 0
    del seen[2]
    data = attached(write_jsonl(tmp_path / "chat.jsonl", [{"messages": messages}]), bot)
    assert [data.table("train").ragged("prompts")[row].tolist() for row in range(6)] == seen
    assert len(list(data.records("train"))) == 6
    assert "3 of 6 train prompts were shortened to 48 tokens" in data.notes()[0]


def test_pieces_of_a_step_add_up_to_the_loss_over_all_its_tokens(tiny_t5, tmp_path):
    rows = [{"input": "why", "target": "disk " * size} for size in (1, 9, 3)]
    rows[0]["weight"] = 2
    bot = Chatbot.from_foundation(tiny_t5).eval()
    targets = [row["target"] for row in (rows[0], *rows)]
    expected = torch.autograd.grad(bot.loss_batch(["user: why"] * 4, targets), [*bot.parameters()])
    data, module = attached(write_jsonl(tmp_path / "rows.jsonl", rows), bot), ChatbotModule(bot)
    batches = [data.collate("train", np.array(piece), EXACT) for piece in ([0], [1, 2])]
    tokens = sum(module.backward_batch(batch).weight for batch in batches)
    torch.testing.assert_close(tuple(p.grad / tokens for p in bot.parameters()), expected)


def test_lora_changes_only_linear_layers_and_is_merged_without_loss(rows, tmp_path):
    flan = tiny.flan(tmp_path / "flan")
    settings = (f"foundation={flan}", "lora.rank=2", "gradient_checkpointing=true")
    record = train(tmp_path / "run", "tool=chatbot", f"data.train={rows}", *settings, *QUICK)
    before = Chatbot.from_foundation(flan).foundation.state_dict()
    after = Chatbot.from_pretrained(tmp_path / "run/artifact").foundation.state_dict()
    changed = {name.split(".")[-2] for name in after if not torch.equal(before[name], after[name])}
    assert changed == {"q", "k", "v", "o", "wi_0", "wi_1", "wo"}
    saved = torch.load(tmp_path / "run/checkpoints/last.ckpt", weights_only=True)
    unmerged = saved["tensorcode"]["history"][-1]["val/loss"]
    assert record["metrics"]["val"]["loss"] == pytest.approx(unmerged, rel=1e-4)
    assert not any("shared" in name for name in saved["state_dict"])


def test_the_baseline_is_the_foundation_and_then_the_earlier_artifact(rows, tmp_path):
    bart, data = tiny.bart(tmp_path / "bart"), ("tool=chatbot", f"data.train={rows}", *QUICK)
    settings = (f"foundation={bart}", "freeze_foundation=true", "model.memory_mode=slots")
    first = train(tmp_path / "first", *data, *settings)
    assert first["baselines"]["untrained"] == pytest.approx(first["ablations"]["bypass"])
    second = train(tmp_path / "second", *data, f"init_from={tmp_path / 'first/artifact'}")
    assert second["baselines"]["start"] == pytest.approx(first["metrics"]["val"])
    assert second["foundation"] is None and len(second["stages"]) == 1


def test_experience_files_keep_their_prompts_as_written(tiny_t5, tmp_path):
    bot = Chatbot.from_foundation(tiny_t5)
    trainer = Trainer.from_tool(bot)
    experience = trainer.capture(["why", "what"], ["disk", "full"], source="review")
    experience.save(tmp_path / "one.json", operations=trainer.operations)
    data = attached(tmp_path, bot)
    assert (
        data.table("train").ragged("prompts")[0].tolist() == bot.tokenizer.encode(["why"], 9)[0].ids
    )
    assert data.describe()["train"]["feedback_sources"] == {}


CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "df"}}]}


@pytest.mark.parametrize(
    ("row", "setting", "message"),
    [
        ({"messages": [{"role": "user", "text": "a"}, CALL]}, "seed=0", "line 1: messages[1] is"),
        ({"input": "why", "target": "磁盘满了"}, "seed=0", "unknown tokens"),
        ({"input": "why", "target": "disk"}, "lora.alpha=4", "without lora.rank"),
        ({"input": "why", "target": "disk"}, "model.layers=2", "only with foundation=null"),
    ],
)
def test_what_cannot_be_learned_is_refused(tiny_t5, tmp_path, capsys, row, setting, message):
    path = write_jsonl(tmp_path / "rows.jsonl", [row])
    files = (f"data.train={path}", f"data.val={path}", f"output_dir={tmp_path / 'run'}")
    command = ("train", "tool=chatbot", f"foundation={tiny_t5}", *files, setting)
    assert message in failure(capsys, *command)
