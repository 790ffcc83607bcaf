import json
import string

import numpy as np
import pytest
import torch

from tensorcode.agent import Agent, CharTokenizer, GPTModel, ToolRegistry, parse_call
from tensorcode.agent.transcript import record_turns
from tensorcode.datamodules.agent import AgentDataModule
from tensorcode.datamodules.layouts.messages import checked_messages
from tensorcode.datamodules.tool_traces.generator import traces, wordings
from tensorcode.datamodules.tool_traces.tools import TOOLS
from tensorcode.errors import InputError
from tensorcode.networks.batches import EXACT, Padding
from tests.running import write_jsonl

TEXT = "".join(np.random.default_rng(0).choice(list("ab c\r\n"), 1237))


def attached(max_seq=16, **sources):
    tokenizer = CharTokenizer(string.printable)
    data = AgentDataModule(**sources, batch_size=8)
    data.attach(Agent(GPTModel(tokenizer.vocab_size, 8, 2, 8, 1, max_seq), tokenizer))
    return data


def learnt(data, batch):
    """What each window teaches."""
    pairs = zip(batch["labels"], batch["weights"], strict=True)
    return [data.tool.tokenizer.decode(labels[weights > 0].tolist()) for labels, weights in pairs]


def call(name, **arguments):
    return {"type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


@pytest.fixture
def prose(tmp_path):
    (tmp_path / "book.txt").write_bytes(TEXT.encode())
    return attached(train=tmp_path / "book.txt")


def test_validation_scores_each_character_of_the_last_tenth_once(prose):
    assert "".join(learnt(prose, prose.collate("val", np.array([0]), EXACT))[::-1]) == TEXT[1113:]
    passages = (learnt(prose, prose.collate("train", np.array([n]), EXACT)) for n in range(9))
    assert "".join(window for windows in passages for window in windows[::-1]) == TEXT[:1113]


def test_training_windows_tile_the_text_anew_each_epoch_and_ranks_share_them(prose):
    plans = [prose.plan_epoch(epoch) for epoch in range(3)]
    starts = [np.sort(np.concatenate(plan)) for plan in plans]
    assert len(plans[0]) == prose.steps_per_epoch()
    assert all((np.diff(epoch) == 16).all() and epoch[-1] + 16 <= 1113 for epoch in starts)
    assert len({epoch[0] for epoch in starts}) > 1
    for rank in range(2):
        (batch,) = prose.training_step(rank, 2, EXACT, plans[0][0]).batches
        assert learnt(prose, batch) == [TEXT[start : start + 16] for start in plans[0][0][rank::2]]
        assert torch.equal(batch["ids"][:, 1:], batch["labels"][:, :-1])


def test_only_the_assistants_turns_are_learnt_and_parallel_calls_take_turns(tmp_path):
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Wrong", "weight": 0},
        {"role": "user", "content": "Go"},
        {"role": "assistant", "tool_calls": [call("f", x=1), call("g", y="a|b")]},
        {"role": "tool", "content": "one"},
        {"role": "tool", "content": "two"},
        {"role": "assistant", "content": "Done"},
    ]
    row = {"messages": messages, "tools": [{"name": "f", "parameters": {"properties": {"x": {}}}}]}
    data = attached(200, test=write_jsonl(tmp_path / "chat.jsonl", [row]))
    batch = data.collate("test", np.array([0]), EXACT)
    assert learnt(data, batch) == ['[TOOL:f|x=1][TOOL:g|y="a|b"]Done']
    assert data.tool.tokenizer.decode(batch["ids"][0]) == (
        'sAvailable tools:\n  - f(x)uHiaWronguGoa[TOOL:f|x=1]tonea[TOOL:g|y="a|b"]ttwoaDone'
    )


def test_padding_and_picked_logits_leave_the_loss_of_single_calls(tmp_path, monkeypatch):
    rows = [{"input": "why " * n, "target": "so" * (5 - n), "weight": n} for n in (1, 2, 4)]
    data = attached(64, test=write_jsonl(tmp_path / "pairs.jsonl", rows))
    weights = [(len(row["target"]) + 1) * row["weight"] for row in rows]
    singles = [data.tool.loss(row["input"], row["target"]).item() for row in rows]
    for limit in (10_000, 1):
        for module in ("datamodules.agent", "agent.model"):
            monkeypatch.setattr(f"tensorcode.{module}.SMALL_VOCABULARY", limit)
        batch = data.collate("test", np.arange(3), Padding(static=True))
        assert ("places" in batch) == (limit == 1)
        loss = data.tool.model.loss_terms(batch).mean().item()
        assert loss == pytest.approx(np.average(singles, weights=weights), rel=1e-5)


def test_documents_are_text_and_cannot_be_mixed_with_conversations(tmp_path):
    documents = write_jsonl(tmp_path / "documents.jsonl", [{"Text": "abé"}, {"Text": "cd"}])
    data = attached(test=documents)
    assert learnt(data, data.collate("test", np.arange(2), EXACT)) == ["ab�", "cd"]
    assert data.notes() == ["Tokens of the test split that the vocabulary lacks: 1."]
    pairs = write_jsonl(tmp_path / "pairs.jsonl", [{"text": "a", "summary": "b"}])
    with pytest.raises(InputError, match="one kind"):
        attached(val=documents, test=pairs)


def test_a_call_that_cannot_be_written_names_its_line(tmp_path):
    asked = {"role": "user", "content": "Go"}
    rows = [{"messages": [asked, {"role": "assistant", "tool_calls": [call(n)]}]} for n in "f]"]
    with pytest.raises(InputError, match=r"line 2.*tool's name"):
        attached(test=write_jsonl(tmp_path / "calls.jsonl", rows))


@pytest.mark.parametrize(
    "name", ["openai/drone_training.jsonl", "sharegpt/glaive_toolcall_en_demo.json"]
)
def test_published_tool_use_files_are_read(shared, name):
    data = attached(4096, test=shared / "data" / "chat_formats" / name)
    records = list(data.records("test"))
    calls = sum(len(m.get("calls", ())) for record in records for m in record.inputs["messages"])
    taught = "".join(learnt(data, data.collate("test", np.arange(len(records)), EXACT)))
    assert taught.count("[TOOL:") == calls > 100


def test_synthetic_splits_share_nothing_and_record_what_the_tools_return():
    registry, values = ToolRegistry(TOOLS), []
    for split in ("train", "val", "test"):
        values.append(set())
        for row in traces(split, 300):
            messages = checked_messages(row["messages"])
            request, called, result, answer = record_turns({"messages": messages}, False)[:4]
            assert registry.call(*parse_call(called.text)[:2]) == (result.text, True)
            arguments = messages[1]["calls"][0]["arguments"].values()
            assert result.text in answer.text and all(str(v) in request.text for v in arguments)
            values[-1].update(arguments)
    assert len(set().union(*values)) == sum(map(len, values))
    asked = [w for t in TOOLS for s in ("train", "val", "test") for w in wordings(t.__name__, s)]
    assert len(set(asked)) == len(asked)


def test_the_windows_of_one_long_conversation_are_run_in_pieces(tmp_path):
    path = write_jsonl(tmp_path / "rows.jsonl", [{"input": "a", "target": "b" * 90}])
    data = AgentDataModule(path, path)
    data.attach(Agent(GPTModel(8, 8, 2, 8, 1, max_seq=16), CharTokenizer("abu")))
    data.max_cost = 32
    batches = data.training_step(0, 1, EXACT, np.arange(1)).batches
    assert max(batch["ids"].numel() for batch in batches) == 32
    assert sum(batch["weights"].sum() for batch in batches) == 91
