import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.datamodules.layouts.conversations import conversation_records
from tensorcode.datamodules.reading import Source
from tensorcode.errors import InputError

USER, REPLY = {"role": "user", "text": "why"}, {"role": "assistant", "text": "disk"}


def read(folder, *rows, labelled=True, columns=None):
    path = folder / "chat.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return list(conversation_records(Source(path), columns or {}, labelled=labelled))


def openai(*turns):
    return {"messages": [{"role": role, "content": text} for role, text in turns]}


@pytest.mark.parametrize(
    "row",
    [
        {"input": "why", "target": "disk"},
        {"Prompt": "why", "completion": "disk"},
        {"instruction": "why", "input": "", "output": "disk"},
        openai(("system", ""), ("user", [{"type": "text", "text": "why"}]), ("assistant", "disk")),
        openai(("user", "why")) | {"target": "disk"},
        {"conversations": [{"from": "human", "value": "why"}, {"from": "gpt", "value": "disk"}]},
    ],
)
def test_every_layout_gives_the_same_conversation(tmp_path, row):
    (record,) = read(tmp_path, row)
    assert (record.inputs, record.target) == ({"messages": [USER, REPLY]}, ["disk"])


def test_a_table_is_read_through_its_column_names(tmp_path):
    path = tmp_path / "chat.csv"
    path.write_text('asked;said;weight\nwhy;"[007]";0,5\n')
    (record,) = conversation_records(Source(path), {"input": "asked", "target": "said"})
    assert (record.inputs["messages"][0], record.target, record.weight) == (USER, ["[007]"], 0.5)


def test_alpaca_keeps_its_system_turn_and_history(tmp_path):
    row = {"instruction": "add", "input": "1 2", "output": 3, "system": "be kind"}
    (record,) = read(tmp_path, row | {"history": [["why", "disk"]]})
    texts = [message["text"] for message in record.inputs["messages"]]
    assert texts == ["be kind", "why", "disk", "add\n\n1 2", "3"]


def test_both_forms_of_squad_agree(tmp_path):
    answers = [[{"text": "disk"}, {"text": "the disk"}, {"text": "disk"}], []]
    qas = [{"question": "why", "answers": found} for found in answers]
    nested = read(tmp_path, {"data": [{"paragraphs": [{"context": "disk full", "qas": qas}]}]})
    rows = [qa | {"answers": {"text": [a["text"] for a in qa["answers"]]}} for qa in qas]
    flat = read(tmp_path, *(row | {"context": "disk full"} for row in rows))
    assert [r.inputs for r in nested] == [r.inputs for r in flat]
    assert [r.target for r in nested] == [["disk", "the disk"], ["unanswerable"]]
    assert nested[0].group == nested[1].group is not None


def test_hotpotqa_is_read_with_its_gold_paragraphs(tmp_path):
    context = [["A", ["one."]], ["B", ["two."]]]
    row = {"question": "why", "answer": "disk", "context": context, "supporting_facts": [["B", 0]]}
    (record,) = read(tmp_path, row)
    assert record.inputs["messages"][0]["text"] == "question: why\ncontext: B: two."


def test_tool_use_is_the_same_from_openai_and_sharegpt(tmp_path):
    call, tool = {"name": "df", "arguments": {"path": "/"}}, {"name": "df"}
    first = openai(("user", "why"), ("assistant", None), ("tool", "full"), ("assistant", "disk"))
    first["messages"][1]["tool_calls"] = [{"function": call | {"arguments": '{"path": "/"}'}}]
    turns = [("human", "why"), ("function_call", json.dumps(call)), ("observation", "full")]
    second = {"conversations": [{"from": a, "value": b} for a, b in [*turns, ("gpt", "disk")]]}
    rows = first | {"tools": [{"function": tool}]}, second | {"tools": json.dumps([tool])}
    between = [{"role": "assistant", "text": "", "calls": [call]}, {"role": "tool", "text": "full"}]
    expected = {"messages": [USER, *between, REPLY], "tools": [tool]}
    assert [record.inputs for record in read(tmp_path, *rows)] == [expected, expected]


def test_a_row_for_prediction_needs_no_reply(tmp_path):
    (record,) = read(tmp_path, {"input": "why"}, labelled=False)
    assert (record.inputs, record.target) == ({"messages": [USER]}, None)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"input": "why"}, "no column 'target'"),
        ({"input": " ", "target": "disk"}, "input must be text"),
        ({"input": "why", "target": ""}, "target must be text"),
        (openai(("user", "why")), "no assistant turn"),
        (openai(("assistant", "disk")), "nothing to reply to"),
        (openai(("narrator", "why")), r"messages\[0\].role must be one of"),
        (openai(("user", "why"), ("assistant", None)), r"messages\[1\].content"),
        (openai(("user", [{"type": "image_url"}])), "image_url"),
        ({"messages": [USER, REPLY | {"weight": 0}]}, "no assistant turn"),
        ({"messages": [USER, {"from": "function_call", "value": "df("}]}, "a tool call in"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(tmp_path, row, cause):
    with pytest.raises(InputError, match=f"chat.jsonl, line 2: .*{cause}"):
        read(tmp_path, {"input": "why", "target": "disk"}, row)


KEYS = st.sampled_from(
    ["messages", "role", "content", "tool_calls", "name", "data", "paragraphs", "qas", "input"]
)
VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from(["", "user", "assistant", "[]"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(row=st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_row_gives_messages_or_our_own_error(tmp_path_factory, row):
    with contextlib.suppress(InputError):
        records = read(tmp_path_factory.getbasetemp(), row, labelled=False)
        assert all(record.inputs["messages"] for record in records)


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("chat_formats/openai/toy_chat_fine_tuning.jsonl", 5),
        ("chat_formats/openai/drone_training.jsonl", 103),
        ("chat_formats/sharegpt/dummy_conversation.json", 500),
        ("chat_formats/sharegpt/glaive_toolcall_en_demo.json", 287),
        ("chat_formats/alpaca/alpaca_en_demo.json", 995),
        ("xquad_en/test.json", 238),
        ("hotpotqa/validation.json", 200),
    ],
)
def test_public_files_load(shared, name, rows):
    assert len(list(conversation_records(Source(shared / "data" / name), {}))) == rows
