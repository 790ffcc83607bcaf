"""What a DataModule tells of its reading, how it follows an artifact, and predictions' inputs."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.datamodules.agent import AgentDataModule
from tensorcode.datamodules.base import ToolDataModule
from tensorcode.datamodules.chat import ChatDataModule
from tensorcode.datamodules.feedback import FeedbackDataModule
from tensorcode.datamodules.outcomes import OutcomeDataModule
from tensorcode.datamodules.record import Record
from tensorcode.datamodules.retrieval import RetrievalDataModule
from tensorcode.datamodules.scene import SceneDataModule
from tensorcode.errors import InputError
from tensorcode.lightning.contract import Unreadable
from tests import scenes
from tests.tables import loaded, pairs, saved

TICKETS = [
    {"Complaint": f"secret {n}", "Comment": "closed", "label": "ab"[n % 2], "source": "pat@corp"}
    for n in range(12)
]


def test_the_plan_is_told_in_full_and_published_without_paths_or_cells(tmp_path):
    saved(tmp_path / "secret.csv", [*TICKETS, TICKETS[0] | {"label": " "}])
    saved(tmp_path / "secret.pdf", "")
    for _ in ("read", "cached"):
        data = FeedbackDataModule(tmp_path, columns={"question": "Complaint"})
        assert [" ".join(line.split()) for line in data.reading_summary()] == [
            f"train: 12 records from {tmp_path}",
            "files secret.csv",
            "columns 'Complaint' as question, 'label' as target, 'source'",
            "ignored the column 'Comment'",
            "ignored the file secret.pdf",
            "left out 1 with a blank 'label' (secret.csv, line 14)",
        ]
    reading = data.describe()["train"]["reading"]
    assert (reading["files"], reading["ignored_files"]) == (1, 1)
    assert reading["left_out"] == {"with a blank 'label'": 1}
    stored = json.dumps([data.describe(), data.column_mapping()])
    assert not any(word in stored for word in ("secret", "closed", "pat@", tmp_path.name))


def test_bad_rows_are_reported_together_or_skipped_and_counted(tmp_path):
    path = saved(tmp_path / "a.csv", 'text,label\na,x\nb,c,x\n"d"e,x\nf\ng,y\n')
    with pytest.raises(InputError, match=r"(?s)3 rows.*skip_bad_rows=true.*line 3.*line 4.*line 5"):
        loaded(path)
    records, plan = loaded(path, skip_bad_rows=True)
    assert pairs(records) == [("a", "x"), ("g", "y")]
    assert plan["left_out"] == {"that cannot be read": 3}


@pytest.fixture
def following(tmp_path):
    trained = FeedbackDataModule(saved(tmp_path / "a.csv", TICKETS), columns={"text": "Complaint"})
    mapping = json.loads(json.dumps(trained.column_mapping()))

    def inputs(content, **settings):
        data = FeedbackDataModule(**settings)
        data.follow({"columns": mapping})
        inputs = data.inputs(saved(tmp_path / "b.csv", content))
        return [record.inputs["question"] for record in inputs], "\n".join(inputs.summary())

    return inputs


def test_later_commands_read_the_column_that_training_read(following):
    assert (
        following("Comment,complaint\nno,yes\n")[0] == following("Complaint\nyes\n")[0] == ["yes"]
    )
    assert following("Comment,Complaint\nno,yes\n", columns={"question": "Comment"})[0] == ["no"]


def test_a_file_without_that_column_is_read_if_it_is_clear_by_itself(following):
    texts, summary = following("id,text\n1,yes\n")
    assert texts == ["yes"] and "from 'Complaint', which is not here; 'text' is read" in summary
    with pytest.raises(InputError, match="no column 'Complaint'"):
        following("id,Comment\n1,no\n")


@pytest.mark.parametrize(
    "mapping",
    [[], {"fields": []}, {"fields": {"question": 7}}, {"ignored": "a"}, {"ignored": [{}]}],
)
def test_a_damaged_mapping_is_refused(mapping):
    with pytest.raises(InputError, match="the artifact's column mapping"):
        FeedbackDataModule().follow({"columns": mapping})


def results(data, path):
    return [(i.id, None if isinstance(i, Unreadable) else i.inputs) for i in data.inputs(path)]


LINES = {
    "csv": {"good": "{n},t{n},false", "blank": "{n}, ,true", "broken": "{n},a,b,c"},
    "jsonl": {
        "good": '{{"id": {n}, "text": "t{n}", "approved": false, "label": [1, 2]}}',
        "blank": '{{"id": {n}, "text": null}}',
        "broken": '{{"id": {n}, "text": 7}}',
    },
}


@given(st.lists(st.sampled_from(["good", "blank", "broken"])), st.sampled_from(sorted(LINES)))
def test_predictions_have_one_item_for_each_row_in_order(tmp_path_factory, kinds, suffix):
    kinds = [*kinds, "good"]
    lines = ["id,text,approved"] * (suffix == "csv")
    lines += [LINES[suffix][kind].format(n=n) for n, kind in enumerate(kinds)]
    path = saved(tmp_path_factory.mktemp("inputs") / f"a.{suffix}", "\n".join(lines))
    assert results(FeedbackDataModule(), path) == [
        (str(n), {"question": f"t{n}"} if kind == "good" else None) for n, kind in enumerate(kinds)
    ]


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.csv", "Refund\nIt is late\n", ["Refund", "It is late"]),
        ("a.csv", 'text\na\n""\n\nb\n""\n\n', ["a", None, None, "b", None]),
        ("a.csv", "text,n\na,1\n,\n\ntext,n\nb,2\n", ["a", None, None, "b"]),
        ("a.txt", "a b\n\nc\n \n", ["a b", None, "c"]),
        ("a.jsonl", '{"text": \n{"text": "a"}\n\n7\n"b"\n', [None, "a", None, "b"]),
    ],
)
def test_blank_and_broken_lines_keep_their_place(tmp_path, name, content, texts):
    found = results(FeedbackDataModule(), saved(tmp_path / name, content))
    assert [inputs and inputs["question"] for _, inputs in found] == texts


def test_a_title_above_a_single_column_is_put_to_the_user(tmp_path):
    path = saved(tmp_path / "a.csv", "March report\ntext\nIt is late\n")
    with pytest.raises(InputError, match=r"header under a title.*data\.header=\[text\]"):
        FeedbackDataModule().inputs(path)
    assert len(results(FeedbackDataModule(header=["text"]), path)) == 3


def test_every_tool_follows_its_own_mapping(tmp_path):
    path = saved(tmp_path / "a.csv", [{"A": f"a {n}", "B": "b", "C": "1"} for n in range(3)])
    for kind, columns in {
        AgentDataModule: {"text": "A"},
        ChatDataModule: {"input": "A", "target": "B"},
        OutcomeDataModule: {"goal": "A", "plan": "B", "outcome": "C"},
        RetrievalDataModule: {"query": "A", "positives": "B"},
    }.items():
        trained, later = kind(test=path, columns=columns), kind(test=path)
        later.follow({"columns": trained.column_mapping()})
        later.load_records()
        assert list(later.record_sets["test"]) == list(trained.record_sets["test"])


def test_an_image_that_is_missing_keeps_its_place(tmp_path):
    rows = scenes.class_folders(tmp_path, 3)
    rows[1]["image"] = "gone.png"
    found = results(SceneDataModule(), saved(tmp_path / "a.jsonl", rows))
    assert [i and i["source_id"] for _, i in found] == [rows[0]["image"], None, rows[2]["image"]]


def test_an_error_names_its_row(tmp_path):
    rows = [{"input": " "}, {"messages": [{"role": "oracle", "content": "a"}]}, {"input": "why"}]
    blank, tool, _ = ChatDataModule().inputs(saved(tmp_path / "a.jsonl", rows))
    assert "a.jsonl, line 1: " in blank.error and "line 2: messages[0]" in tool.error


def test_documents_are_named_by_their_files_and_all_files_are_listed(tmp_path):
    names = ["a.txt", "dev-notes.txt", "empty.txt"]
    paths = [saved(tmp_path / name, "One.\nTwo.\n" * (name != "empty.txt")) for name in names]
    whole = {"question": "One.\nTwo."}
    assert results(FeedbackDataModule(), tmp_path) == [
        *zip(names, [whole, whole, None], strict=True)
    ]
    assert FeedbackDataModule().inputs(tmp_path).files == paths


class Points(ToolDataModule):
    def read(self, source, *, labelled=True):
        for row in source.rows(None):
            yield Record({"x": float(row.fields["x"])}, None, row.place)


class Slashes(ToolDataModule):
    def read(self, source, *, labelled=True):
        for number, line in enumerate(source.path.read_text().splitlines(), 1):
            label, _, text = line.partition(" / ")
            yield Record({"question": text}, label, f"{source.label}, line {number}")


def test_a_users_reader_goes_on_after_a_row_that_it_fails_on(tmp_path):
    path = saved(tmp_path / "a.jsonl", [{"x": 1}, {"id": "b"}, {"x": "two"}, {"x": 3}])
    assert results(Points(), path) == [
        (None, {"x": 1}),
        ("b", None),
        (None, None),
        (None, {"x": 3}),
    ]
    with pytest.raises(InputError, match=r"(?s)2 rows.*line 2: there is no 'x'.*line 3: could not"):
        loaded(path, Points)
    assert len(loaded(path, Points, skip_bad_rows=True)[0]) == 2


def test_a_reader_that_holds_rows_back_is_not_resumed(tmp_path):
    class Pairs(Points):
        def read(self, source, *, labelled=True):
            rows = source.rows(None)
            for pair in zip(rows, rows, strict=False):
                yield from (Record({"x": row.fields["x"]}, None, row.place) for row in list(pair))

    with pytest.raises(KeyError):
        results(Pairs(), saved(tmp_path / "a.jsonl", [{"y": 1}, {"x": 2}, {"x": 3}, {"x": 4}]))


def test_a_reader_of_its_own_format_gets_several_paths_and_a_plan(tmp_path):
    paths = [saved(tmp_path / f"{name}.log", f"x / {name}") for name in "ab"]
    records, plan = loaded(paths, Slashes)
    assert pairs(records) == [("a", "x"), ("b", "x")] and plan["files"] == 2
    assert Slashes(test=paths).column_mapping() == {"fields": {}, "ignored": []}


@pytest.mark.parametrize("restored", [False, True])
def test_a_file_that_is_replaced_while_it_is_read_leaves_nothing_in_the_cache(tmp_path, restored):
    path, swaps = saved(tmp_path / "a.log", "x / old"), ["x / new"]

    def replace(content):
        times = path.stat()
        saved(tmp_path / "next", content).replace(path)
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))

    class Raced(Slashes):
        def read(self, source, *, labelled=True):
            if raced := bool(swaps):
                os.link(path, tmp_path / "kept")  # or a new file could get the old one's inode
                replace(swaps.pop())
            yield from super().read(source)
            if raced and restored:
                replace("x / old")

    with pytest.raises(InputError, match="changed while it was being read"):
        loaded(path, Raced)
    replace("x / old")
    assert pairs(loaded(path, Raced)[0]) == [("old", "x")]


def test_a_run_of_0_2_gets_its_own_cut_or_is_refused(tmp_path):
    def held_out(data):
        return sorted(record.inputs["question"] for record in data.records("val"))

    rows = [{"text": f"text {n}{mark}", "label": "ab"[n % 2]} for n in range(10) for mark in ".?"]
    data = FeedbackDataModule(saved(tmp_path / "a.csv", rows))
    data.load_records()
    assert len({text[:-1] for text in held_out(data)}) == 1
    data.read_as_in_0_2()
    assert held_out(data) == ["text 5?", "text 6?"]  # as 0.2.0 cut it
    path = saved(tmp_path / "b.csv", [row | {"text_pair": "more"} for row in rows])
    with pytest.raises(InputError, match=r"release 0\.2, which read .*b\.csv differently"):
        FeedbackDataModule(path).read_as_in_0_2()


def test_a_line_break_in_a_single_column_leaves_the_rows_in_step(tmp_path):
    (path := tmp_path / "a.csv").write_text('text\n"one, two"\n"three\nfour"\nfive\n')
    texts = [row.inputs["question"] for row in FeedbackDataModule().inputs(path)]
    assert texts == ["one, two", "three\nfour", "five"]
