import contextlib
import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.datamodules.layouts.conversations import conversation_records, is_supervised
from tensorcode.datamodules.reading import Options, Source
from tensorcode.errors import InputError
from tests.running import write_jsonl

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
        ({"input": ["why"], "target": "disk"}, "input must be text"),
        (openai(("assistant", "disk")), "nothing to reply to"),
        (openai(("narrator", "why")), r"messages\[0\].role must be one of"),
        (openai(("user", "why"), ("assistant", 7)), r"messages\[1\].content"),
        (openai(("user", [{"type": "image_url"}])), "image_url"),
        ({"messages": [USER, REPLY | {"weight": 0.5}]}, "weight must be 0 or 1"),
        ({"messages": [USER, {"from": "function_call", "value": "df("}]}, "a tool call in"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(tmp_path, row, cause):
    with pytest.raises(InputError, match=f"chat.jsonl, line 2: .*{cause}"):
        read(tmp_path, {"input": "why", "target": "disk"}, row)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"input": "why"}, "with a blank 'target'"),
        ({"input": " ", "target": "disk"}, "with a blank prompt"),
        (openai(("user", "why"), ("assistant", None)), "with a blank message"),
        (openai(("user", "why")), "with no assistant turn to learn from"),
        ({"messages": [USER, REPLY | {"weight": 0}]}, "with no assistant turn to learn from"),
    ],
)
def test_a_row_with_nothing_to_learn_is_left_out_and_counted(tmp_path, row, reason):
    source = Source(write_jsonl(tmp_path / "a.jsonl", [{"input": "why", "target": "disk"}, row]))
    assert [record.target for record in conversation_records(source, {})] == [["disk"]]
    assert source.plan.left_out == {reason: 1}


def taught(record):
    return [message["text"] for message in record.inputs["messages"] if is_supervised(message)]


EARLIER = openai(("user", "hello"), ("assistant", "hi"), ("user", "why"))["messages"]
GOOD, BAD = ({"role": "assistant", "content": text} for text in ("disk", "no idea"))


@pytest.mark.parametrize(
    "row",
    [
        {"messages": EARLIER, "chosen": GOOD, "rejected": BAD},
        {"messages": [*EARLIER, BAD], "chosen": "disk"},
        {"prompt": "why", "chosen": [*EARLIER, GOOD], "rejected": [BAD], "score_chosen": 9},
        {"chosen": [*EARLIER, GOOD], "rejected": [*EARLIER, BAD]},
        {"prompt": EARLIER, "completion": [GOOD]},
        {"prompt": str(EARLIER), "completion": str([GOOD])},
    ],
)
def test_of_a_preference_or_a_completion_only_that_reply_is_taught(tmp_path, row):
    (record,) = read(tmp_path, row)
    assert [m["text"] for m in record.inputs["messages"]] == ["hello", "hi", "why", "disk"]
    assert taught(record) == record.target == ["disk"]


@pytest.mark.parametrize(
    "mask", [{"train": False}, {"loss_weight": 0.0}, {"Trainable": "no"}, {"label": False}]
)
def test_a_masked_turn_is_context_only(tmp_path, mask):
    (record,) = read(tmp_path, {"messages": [USER, BAD | mask, USER, GOOD]})
    assert taught(record) == ["disk"]


@pytest.mark.parametrize("key", [{"rating": 1}, {"mask": True}, {"feedback": {"thumbs": "down"}}])
def test_another_verdict_on_a_turn_stops_the_run(tmp_path, key):
    with pytest.raises(InputError, match=f"line 1: '{next(iter(key))}.*may be a verdict"):
        read(tmp_path, {"messages": [USER, BAD | key, USER, GOOD]})


def test_a_turns_rating_is_obeyed_with_a_threshold(tmp_path):
    row = {"messages": [USER, BAD | {"rating": 1}, USER, GOOD | {"rating": 5}]}
    source = Source(write_jsonl(tmp_path / "a.jsonl", [row]), options=Options(min_score=4))
    assert list(map(taught, conversation_records(source, {}))) == [["disk"]]


def test_a_reply_beside_a_finished_conversation_is_put_to_the_user(tmp_path):
    row = {"messages": [USER, BAD], "answer": "disk"}
    with pytest.raises(InputError, match=r"data.columns.target=answer.*target=null"):
        read(tmp_path, row)
    for column, reply in (("answer", "disk"), (None, "no idea")):
        assert taught(*read(tmp_path, row, columns={"target": column})) == [reply]


def test_a_reply_under_an_unknown_name_is_not_dropped(tmp_path):
    row = {"messages": EARLIER, "ideal": "disk"}
    with pytest.raises(InputError, match=r"end with the user's turn.*\['ideal'\]"):
        read(tmp_path, row)
    assert read(tmp_path, row, columns={"target": "ideal"})[0].target == ["disk"]


def test_a_part_may_hold_its_text_under_value(tmp_path):
    (record,) = read(
        tmp_path, openai(("user", [{"type": "text", "value": "why"}]), ("bot", "disk"))
    )
    assert record.inputs == {"messages": [USER, REPLY]}


@pytest.mark.parametrize(
    ("column", "cell", "target"),
    [
        (
            "answers",
            "{'text': array(['a', 'b'], dtype=object), 'answer_start': [0, 1]}",
            ["a", "b"],
        ),
        ("answers", '["a", "b"]', ["a", "b"]),
        ("target", "['a', 'b']", ["a", "b"]),
        ("target", '["a", "b"]', ['["a", "b"]']),
        ("output", "['a', 'b']", ["['a', 'b']"]),
        ("output", '{"text": "a"}', ['{"text": "a"}']),
    ],
)
def test_a_cell_lists_accepted_replies_or_is_itself_the_reply(tmp_path, column, cell, target):
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("question", column), ("why", cell)])
    assert [r.target for r in conversation_records(Source(tmp_path / "a.csv"), {})] == [target]


def test_conversations_in_a_template_are_named_as_such(tmp_path):
    with pytest.raises(InputError, match="'text' holds each whole conversation"):
        read(tmp_path, {"text": "<s>[INST] why [/INST] disk</s>"})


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
