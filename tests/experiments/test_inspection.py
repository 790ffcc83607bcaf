import pytest

from tests.running import failure, run, write_jsonl


def inspected(capsys, *arguments):
    run("inspect", *arguments)
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_it_shows_columns_labels_lengths_duplicates_and_overlap(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text(
        "Tickets\nText;Category;Agent\n"
        "disk full;007;x\nDisk  FULL;NA;x\nit is so slow;N.A.;y\nno;NA;y"
    )
    write_jsonl(
        tmp_path / "b.jsonl", [{"text": "new", "label": "x"}, {"text": "no", "label": "NA"}]
    )
    lines = inspected(capsys, "data.train=a.csv", "data.val=b.jsonl")
    assert lines[: lines.index("")] == [
        "train: 4 records, a.csv",
        "columns 'Text' as question, 'Category' as target",
        "ignored the column 'Agent'",
        "note The rows above the header are passed over as a title: 1.",
        "first a.csv, line 3",
        'question = "disk full"',
        'target = "007"',
        "labels 3: 'NA' 2, '007' 1, 'N.A.' 1",
        "look alike 'N.A.' and 'NA'",
        "question 1 to 4 (median 2) words",
        "duplicates 1; 1 with another target, as at a.csv, line 4",
    ]
    assert "not in train 'x'" in lines
    assert lines[-1] == "overlap: 1 of 2 val records occur in train, as at b.jsonl, line 2"


@pytest.mark.parametrize(
    ("tool", "row", "line"),
    [
        ("planner", {"goal": "g", "plan": "a b", "outcome": 1}, "plans 1 items of 2 words"),
        ("verifier", {"premise": "a", "hypothesis": "b", "label": "neutral"}, "premise 1 words"),
        ("retrieval", {"query": "a b c", "positives": ["d"]}, "query 3 words"),
        ("chatbot", {"input": "a", "target": "b"}, "messages 2 items of 1 words"),
    ],
)
def test_it_reads_as_the_tool_does(tmp_path, capsys, tool, row, line):
    path = write_jsonl(tmp_path / "a.jsonl", [row])
    assert line in inspected(capsys, f"tool={tool}", f"data.test={path}")


def test_a_field_that_few_records_have_is_counted_in_all_of_them(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tensorcode.experiments.commands.inspect._MEASURED_ROWS", 4)
    rows = [
        {"text": f"t {n}", "label": "a"} | {"context": "a b" * (n in (1, 2))} for n in range(12)
    ]
    lines = inspected(capsys, f"data.test={write_jsonl(tmp_path / 'a.jsonl', rows)}")
    assert "question 2 words (lengths from a sample)" in lines
    assert "evidence 1 items of 2 words, in 2 of 12 records (lengths from a sample)" in lines


def test_lists_of_paths_and_names_are_taken_as_typed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("é (1).csv", "b,c.csv"):
        (tmp_path / name).write_bytes("café noir;1e5\n".encode("cp1252"))
    arguments = "data.test=[é (1).csv,'b,c.csv']", "data.header=[Text,Label]", "data.encoding=1252"
    lines = inspected(capsys, *arguments)
    assert lines[0] == "test: 2 records, é (1).csv, b,c.csv" and 'question = "café noir"' in lines


def test_it_asks_for_data(capsys):
    assert "data.train=FILE" in failure(capsys, "inspect")
