import csv
import json

import pytest

from tensorcode.datamodules.layouts.feedback import feedback_records
from tensorcode.datamodules.reading import Source
from tensorcode.errors import InputError

HYPOTHESES = [{"id": "007", "text": "the disk"}, {"id": "1", "text": "the network"}]
CASE = {
    "question": "What failed?",
    "evidence": [{"source_id": "log", "text": "disk full"}],
    "hypotheses": HYPOTHESES,
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", columns=None, **options):
        if not isinstance(content, str):
            content, name = "\n".join(map(json.dumps, content)), "data.jsonl"
        (tmp_path / name).write_text(content, encoding="utf-8")
        return list(feedback_records(Source(tmp_path / name), columns or {}, **options))

    return read


def test_targets_of_every_kind_come_back_exactly_from_lines_and_from_cells(read, tmp_path):
    targets = ["007", "1", 0, [0.123456789012, 0.876543210988]]
    with (tmp_path / "cells.csv").open("w", newline="") as file:
        lists = [json.dumps(CASE["evidence"]), json.dumps(HYPOTHESES)]
        rows = [[CASE["question"], *lists, target] for target in targets]
        csv.writer(file).writerows([[*CASE, "target"], *rows])
    from_cells = feedback_records(Source(tmp_path / "cells.csv"), {})
    for records in (read([CASE | {"target": target} for target in targets]), from_cells):
        assert [(record.inputs, record.target) for record in records] == [
            (CASE, target) for target in targets
        ]


def test_a_table_gives_labels_as_written_and_ignores_other_columns(read):
    first, second = read("Text;Label;Context;Weight;Agent\nhi;NA;;0,5;x\nbye;007 ;a log;;y\n")
    assert (first.inputs, first.target, first.weight) == ({"question": "hi"}, "NA", 0.5)
    assert second.inputs["evidence"] == [{"source_id": "evidence-1", "text": "a log"}]
    assert (second.target, second.weight) == ("007", 1)


def test_label_names_win_over_numbers_and_numbers_become_text(read):
    assert read([{"text": "a", "label": 3, "label_text": "refund"}])[0].target == "refund"
    records = read([{"text": "a", "label": label} for label in (3, True, "3")])
    assert [record.target for record in records] == ["3", "true", "3"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([CASE | {"target": 0}, CASE | {"target": "x"}], "line 2: target 'x' is not among"),
        ([CASE | {"target": 0, "evidences": []}], "line 1: .*did you mean 'evidence'"),
        ([{"text": "a", "label": "b", "evidences": "c"}], "line 1: .*did you mean 'evidence'"),
        ([{"question": "a", "hypothesis": [], "target": 0}], "did you mean 'hypotheses'"),
        ([CASE], "line 1: no column 'target'"),
        ([CASE | {"target": 0}, {"question": "a", "target": 0}], "line 2: .*'hypotheses'"),
        ([{"question": "a", "target": 0}, CASE | {"target": 0}], "line 1: .*'hypotheses'"),
        ([{"text": "a", "label": "b", "weight": -1}], "line 1: weight must be"),
        ("text,category\na,b\nc\n", "line 3: the row has too few cells.*'category'"),
        ("text,team\na,b\n", r"\['text', 'team'\].*data.columns.target=COLUMN"),
    ],
)
def test_a_bad_record_is_named_by_line_and_field(read, rows, message):
    with pytest.raises(InputError, match=message):
        read(rows)


@pytest.mark.parametrize("rows", ["text,label\na,b\n", [{"text": "a", "label": "b"}]])
def test_a_mapped_column_that_is_missing_is_refused_even_if_optional(read, rows):
    with pytest.raises(InputError, match="no column 'customer'"):
        read(rows, columns={"group": "customer"})


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.txt", "one\ntwo\n"), ("a.csv", "one\ntwo\n"), ("a.json", '["one", "two"]')],
)
def test_a_list_of_texts_can_be_predicted(read, name, content):
    records = read(content, name, {"target": "team"}, labelled=False)
    assert [(r.inputs["question"], r.target) for r in records] == [("one", None), ("two", None)]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ([["a"], ["b", "b"], []], ["a", "b"]),
        ([[1], [0]], ["1", "0"]),
        ([[0, 0, 1], [1.0, 0.0, 0.0]], ["2", "0"]),
        ([{"a": 1.0, "b": 0.0}, {"a": False, "b": True}], ["a", "b"]),
        (["['a']", '["b"]', "[urgent]"], ["a", "b", "[urgent]"]),
        (["1", 1.0, "0.0", 0, "1.50", "1.5"], ["1", "1", "0.0", "0.0", "1.50", "1.5"]),
    ],
)
def test_one_label_in_any_wrapping(read, cells, labels):
    assert [r.target for r in read([{"text": "t", "label": cell} for cell in cells])] == labels


@pytest.mark.parametrize("names", ["text,text_pair", "sentence1,sentence2", "Text A,Text B"])
def test_the_second_text_of_a_pair_is_evidence(read, names):
    (record,) = read(f"{names},label\nwhy,because,1\n")
    assert (record.inputs["question"], record.inputs["evidence"][0]["text"]) == ("why", "because")


def test_a_target_that_each_text_speaks_of_is_not_taken_for_its_label(read):
    table = "text,Target,View\n" + "".join(
        f"{verb} the {topic},{topic},{verb}\n"
        for topic in ("bus", "tram")
        for verb in ("Keep", "Cut")
    )
    with pytest.raises(InputError, match=r"\['Target', 'View'\] could each hold the target"):
        read(table)
    assert [r.target for r in read(table, columns={"target": "View"})] == ["Keep", "Cut"] * 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [("__label__a one\n__label__b two\n", "fastText"), ("one\ntwo\n", "two parallel files")],
)
def test_bare_texts_get_advice_on_where_labels_go(read, content, cause):
    with pytest.raises(InputError, match=f"no column holds the target.*{cause}"):
        read(content, "a.txt")


def test_prediction_keeps_ids(read):
    assert [r.id for r in read("id,text\n007,a\n,b\n", labelled=False)] == ["007", None]
    rows = [{"id": number, "text": "a"} for number in (7.0, float("nan"))]
    assert [record.id for record in read(rows, labelled=False)] == ["7", None]


def test_hotpotqa_reads_alike_in_both_layouts(read):
    question = {"question": "Who?", "answer": "She"}
    titles, sentences = ["A", "B", "C"], [["One.", " Two."], ["Three."], ["Four."]]
    publisher = question | {
        "_id": "q",
        "context": list(zip(titles, sentences, strict=True)),
        "supporting_facts": [["A", 0], ["A", 1], ["C", 0]],
    }
    hub = question | {
        "id": "q",
        "context": {"title": titles, "sentences": sentences},
        "supporting_facts": {"title": ["A", "A", "C"], "sent_id": [0, 1, 0]},
    }
    (record,) = read([publisher])
    assert read([hub]) == [record]
    assert record.inputs["hypotheses"][0]["text"] == "A: One. Two."
    assert record.target == [0.5, 0, 0.5]


def test_openbookqa_reads_alike_in_both_layouts(read):
    common = {"id": "q", "fact1": "ice is cold", "answerKey": "B", "clarity": "2.00"}
    choices = [{"label": "A", "text": "hot"}, {"label": "B", "text": "cold"}]
    (record,) = read([common | {"question": {"stem": "Ice is", "choices": choices}}])
    lists = {"label": ["A", "B"], "text": ["hot", "cold"]}
    assert read([common | {"question_stem": "Ice is", "choices": lists}]) == [record]
    assert record.inputs["evidence"] == [{"source_id": "fact", "text": "ice is cold"}]
    assert record.target == "B"


def test_a_folder_of_experiences_gives_what_was_captured(tmp_path):
    from tensorcode.tools.investigator import Investigator
    from tensorcode.training import Trainer

    trainer = Trainer.from_tool(Investigator({"vocabulary": ["disk"]}))
    for name, inputs in (("a", CASE), ("b", {"mode": "rank", "inputs": CASE})):
        experience = trainer.capture(inputs, "007", source=name)
        experience.save(tmp_path / f"{name}.json", operations=trainer.operations)
    records = feedback_records(Source(tmp_path), {})
    assert [(r.inputs, r.target, r.source) for r in records] == [(CASE, "007", n) for n in "ab"]


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("data/banking77", 3080),
        ("data/hotpotqa", 400),
        ("data/openbookqa", 500),
        ("conformance/investigator-vocabulary/experiences", 1),
    ],
)
def test_public_data_in_the_publishers_layout(shared, name, count):
    assert len(list(feedback_records(Source(shared / name, "test"), {}))) == count


@pytest.mark.parametrize("cell", ["n/a", "", "2"])
def test_an_odd_cell_among_one_hot_columns_is_named(tmp_path, cell):
    (path := tmp_path / "a.csv").write_text(
        f"text,a,b,c\nw,1,0,0\nx,{cell},1,0\ny,0,0,1\nz,1,1,0\n"
    )
    with pytest.raises(InputError, match="line 3: a must be 0 or 1"):
        list(feedback_records(Source(path), {}))
