"""`tensorcode predict` stays in step with its input, and follows the columns of training."""

import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.text.spreadsheet import guarded, unguarded
from tests.running import TOPICS, failure, read_jsonl, run, tickets, train, write_jsonl

SECRET = "Zoe Quintrell pays with 4929123456 password hunter2"


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict")
    rows = [*tickets(60), *[{"text": SECRET, "label": "disk_full"}] * 2]
    named = [
        {"Complaint": r["text"], "Comment": "fine", "label": r["label"], "source": "ann@corp"}
        for r in rows
    ]
    data = f"data.train={write_jsonl(folder / 'train.jsonl', named)}"
    train(folder / "run", "tool=decision", data, "data.columns.question=Complaint")
    return folder / "run" / "artifact"


def predict(artifact, source, output, *more):
    return "predict", f"artifact={artifact}", f"input={source}", f"output={output}", *more


def test_nothing_of_one_record_is_in_the_artifact(artifact):
    stored = b"".join(path.read_bytes() for path in artifact.iterdir()).lower()
    assert not [w for w in ("quintrell", "4929123456", "hunter2", "ann@") if w.encode() in stored]
    words = json.loads((artifact / "tensorcode_config.json").read_text())["config"]["vocabulary"]
    assert words == sorted(words) and "latency" in words


def test_later_commands_read_the_columns_of_training(artifact, tmp_path, capsys):
    rows = [{"Comment": "disk full", "Complaint": "latency packet", "label": "network_slow"}]
    source = write_jsonl(tmp_path / "in.jsonl", rows)
    run(*predict(artifact, source, tmp_path / "out.jsonl"))
    assert read_jsonl(tmp_path / "out.jsonl")[0]["selected_id"] == "network_slow"
    run("evaluate", f"artifact={artifact}", f"data.test={source}", f"output_dir={tmp_path / 'e'}")
    assert capsys.readouterr().err.count("'Complaint' as question") == 2
    record = json.loads((tmp_path / "e" / "evaluation.json").read_text())
    assert record["metrics"]["test"]["accuracy"] == 1


def test_every_row_has_its_line(artifact, tmp_path, capsys):
    rows = [{"text": "disk full"}, {"text": " "}, {"text": 5, "id": "x"}, {"text": "replica"}]
    arguments = predict(artifact, write_jsonl(tmp_path / "in.jsonl", rows), tmp_path / "out")
    assert "in.jsonl, line 3" in failure(capsys, *arguments)
    lines = read_jsonl(tmp_path / "out")
    assert [one.get("selected_id") for one in lines] == ["disk_full", None, None, "database_down"]
    assert lines[2]["id"] == "x" and "line 3" in lines[2]["error"] and "line 2" in lines[1]["error"]
    run(*arguments, "data.skip_bad_rows=true")
    assert read_jsonl(tmp_path / "out") == lines


def test_a_file_without_a_good_row_keeps_the_old_output(artifact, tmp_path, capsys):
    (output := tmp_path / "out").write_text("earlier")
    bad = write_jsonl(tmp_path / "in.jsonl", [{"text": 5}])
    assert "line 1" in failure(capsys, *predict(artifact, bad, output))
    assert output.read_text() == "earlier"


def test_a_table_holds_no_formula_and_lists_the_best_first(artifact, tmp_path):
    rows = [{"text": ""}, {"text": "=cmd|' disk full", "id": "@1"}]
    source = write_jsonl(tmp_path / "in.jsonl", rows)
    run(*predict(artifact, source, tmp_path / "out.csv", "top_k=2"))
    blank, row = csv.DictReader((tmp_path / "out.csv").open(newline=""))
    assert blank["error"] and not blank["selected_id"] and not row["error"]
    assert (row["id"], row["question"]) == ("'@1", "'=cmd|' disk full")
    first, second = json.loads(row["candidates"])
    assert first["id"] == row["selected_id"] == next(iter(TOPICS))
    assert first["probability"] > second["probability"]


def test_the_output_replaces_no_input(artifact, tmp_path, capsys):
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": "disk"}])
    assert "input file" in failure(capsys, *predict(artifact, tmp_path, source))
    assert "input folder" in failure(capsys, *predict(artifact, tmp_path, tmp_path / "new.jsonl"))
    assert "artifact" in failure(capsys, *predict(artifact, source, artifact / "README.md"))
    assert read_jsonl(source) == [{"text": "disk"}]


@given(st.text("=+-@ \t1.a", max_size=6))
def test_a_guarded_cell_comes_back_as_it_was(text):
    assert unguarded(guarded(text)) == text
    assert not guarded(text).lstrip().startswith(("=", "@"))
