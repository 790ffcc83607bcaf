import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.datamodules.reading import Columns, file_reading
from tensorcode.errors import InputError
from tests.tables import loaded, pairs, saved


@pytest.fixture
def short_sample(monkeypatch):
    monkeypatch.setattr(file_reading, "_SAMPLE_ROWS", 2)


@pytest.mark.parametrize(
    ("header", "mapping", "used"),
    [
        ("Text,LABEL,other", {}, ("a", "b")),
        ("comment,text,label", {}, ("b", "c")),
        ("text,class,label", {}, ("a", "c")),
        ("text,label,label_text", {}, ("a", "c")),
        ("ticket_body,question,label", {"question": "Ticket Body"}, ("a", "c")),
        ("ticket,text,label", {"text": "ticket"}, ("a", "c")),
        ("text,body,label", {"body": "question"}, ("b", "c")),
        ("text,label,2024", {"target": 2024}, ("a", "c")),
    ],
)
def test_one_column_holds_each_field_and_the_other_is_listed(tmp_path, header, mapping, used):
    records, plan = loaded(saved(tmp_path / "a.csv", f"{header}\na,b,c\n"), columns=mapping)
    (ignored,) = (n for n, cell in zip(header.split(","), "abc", strict=True) if cell not in used)
    assert pairs(records) == [used] and plan["ignored_columns"] == [ignored]


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("text,target,label", r"\['target', 'label'\].*data.columns.target=COLUMN"),
        ("text,topic,sentiment", r"\['topic', 'sentiment'\]"),
        ("question,sentence,label", r"\['question', 'sentence'\].*data.columns.evidence=COLUMN"),
        ("Text,team,agent", r"line 2.*\['Text', 'team', 'agent'\].*data.columns.target="),
    ],
)
def test_two_readings_or_none_stop_with_the_setting_that_chooses(tmp_path, header, message):
    with pytest.raises(InputError, match=message):
        loaded(saved(tmp_path / "a.csv", f"{header}\na,b,c\n"))


def test_columns_with_the_same_cells_are_no_rivals(tmp_path):
    records, _ = loaded(saved(tmp_path / "a.csv", "text,target,label\na,x,x\nb,y,y\n"))
    assert pairs(records) == [("a", "x"), ("b", "y")]


def test_a_mapping_of_an_unknown_field_is_refused():
    with pytest.raises(InputError, match="did you mean 'question'"):
        Columns({"question": ()}, {"qestion": "ticket"})


@given(st.permutations([0, 1, 2, 3, 4]))
def test_a_row_without_its_label_never_falls_back_on_another_column(tmp_path_factory, order):
    rows = [{"text": f"t{n}", "topic": "news"} | ({"label": "a"} if n % 2 else {}) for n in order]
    records, plan = loaded(saved(tmp_path_factory.mktemp("rows") / "a.jsonl", rows))
    assert sorted(pairs(records)) == [("t1", "a"), ("t3", "a")]
    assert plan["left_out"] == {"with a blank 'label'": 3}


def test_columns_that_first_appear_after_the_sample_are_read(tmp_path, short_sample):
    rows = [{"text": "a"}, {"text": "b"}, {"text": "c", "label": "x", "context": "log"}]
    (record,), plan = loaded(saved(tmp_path / "a.jsonl", rows))
    assert record.inputs["evidence"][0]["text"] == "log" and "context" in plan["columns"]


def test_a_rival_that_appears_after_the_sample_stops_the_run(tmp_path, short_sample):
    rows = [{"text": "a", "topic": "x"}] * 2 + [{"text": "c", "topic": "x", "label": "y"}]
    with pytest.raises(InputError, match=r"line 3: the columns \['topic', 'label'\]"):
        loaded(saved(tmp_path / "a.jsonl", rows))


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
@pytest.mark.parametrize(
    "path", ["notes.0.Value.choices", "notes[0].value.choices[-1]", "notes.value.choices"]
)
def test_a_dotted_path_reaches_into_objects_lists_and_cells(tmp_path, name, path):
    row = {"data": {"text": "hi"}, "notes": [{"value": {"choices": ["rejected"]}}]}
    row = {key: json.dumps(value) for key, value in row.items()} if name == "a.csv" else row
    records, _ = loaded(saved(tmp_path / name, [row]), columns={"text": "data.text", "label": path})
    assert pairs(records) == [("hi", "rejected")]


def test_a_missing_column_is_shown_beside_the_paths_that_exist(tmp_path):
    path = saved(tmp_path / "a.jsonl", [{"data": {"body": "hi"}, "label": "x"}])
    with pytest.raises(InputError, match=r"no column 'data.text' among .*'data.body'"):
        loaded(path, columns={"question": "data.text"})


HEADERLESS = "billing\tI was charged\nshipping\tIt is late\nbilling\tA wrong fee\n"


@pytest.mark.parametrize("mapping", [{}, {"target": "billing", "question": "I was charged"}])
def test_a_missing_header_is_named_and_costs_no_row(tmp_path, mapping):
    with pytest.raises(InputError, match=r"header is missing.*data\.header="):
        loaded(saved(tmp_path / "a.tsv", HEADERLESS), columns=mapping)


ROWS = [line.split("\t") for line in HEADERLESS.splitlines()]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", HEADERLESS),
        ("a.txt", HEADERLESS),
        ("a.csv", HEADERLESS.replace("\t", ";")),
        ("own.tsv", f"Category\tMessage\n{HEADERLESS}"),
        ("short.tsv", f"label\n{HEADERLESS}"),
        ("a.jsonl", ROWS),
        ("a.json", json.dumps(ROWS)),
        ("splits.json", json.dumps({"test": [["x", "y"]], "train": ROWS})),
        ("split.json", json.dumps({"columns": ["class", "body"], "index": [0], "data": ROWS})),
        (
            "by-column.json",
            json.dumps({"label": [r[0] for r in ROWS], "text": [r[1] for r in ROWS]}),
        ),
    ],
)
def test_a_given_header_names_the_cells_unless_the_file_does(tmp_path, name, content):
    records, _ = loaded(saved(tmp_path / name, content), header=["label", "text"])
    assert pairs(records) == [(text, label) for label, text in ROWS]
