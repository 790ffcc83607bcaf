"""Untidy files and common mistakes, all the way through `train` and `predict`."""

import csv
import gzip
import json
import shutil
import unicodedata

import openpyxl
import pytest

from tests import scenes
from tests.running import failure, read_jsonl, run, tickets, train, write_jsonl

BRIEFLY = ("tool=decision", "trainer.max_steps=12", "batch_size=16", "model.dimensions=16")
LABELS = {"disk_full": "NA", "network_slow": "None", "database_down": "007"}
ROWS = [(f"{row['text']},\nplease", LABELS[row["label"]]) for row in tickets(48)]


def write_table(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def predictions(run_folder, path):
    output = run_folder / "predictions.jsonl"
    run("predict", f"artifact={run_folder / 'artifact'}", f"input={path}", f"output={output}")
    return [line for line in read_jsonl(output) if "error" not in line]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    path = write_table(folder / "clean.csv", [("text", "label"), *ROWS])
    train(folder / "run", f"data.train={path}", *BRIEFLY)
    return folder / "run", predictions(folder / "run", path)


def test_untidy_files_give_the_clean_files_model_and_predictions(tmp_path, clean):
    untidy = [("Tickets",), (), ("Text", "CATEGORY"), *ROWS[:9], ("", ""), *ROWS[9:]]
    book = openpyxl.Workbook()
    for row in untidy:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    lines = "\n".join(json.dumps({"text": text}) for text, _ in ROWS)
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    write_table(tmp_path / "a.txt", untidy, "utf-16", delimiter="\t")
    path = write_table(tmp_path / "données (1) [x].csv", untidy, "utf-8-sig", delimiter=";")
    train(tmp_path / "run", f"data.train={path}", *BRIEFLY)
    for name in (path.name, "a.xlsx", "a.txt", "a.jsonl.gz"):
        assert predictions(tmp_path / "run", tmp_path / name) == clean[1]
    assert {candidate["id"] for candidate in clean[1][0]["candidates"]} == {"NA", "None", "007"}


def test_hindi_and_accents_train_on_defaults(tmp_path):
    words = {"कार्ड": "मेरा कार्ड खो गया", "पैसा": "पैसे वापस चाहिए", "été": "où est l'île"}
    rows = [(f"{text} {number}", label) for label, text in words.items() for number in range(12)]
    rows[-1] = (rows[-1][0], unicodedata.normalize("NFD", "été"))
    path = write_table(tmp_path / "a.csv", [("text", "label"), *rows])
    train(tmp_path / "run", f"data.train={path}", "tool=decision", "trainer.max_steps=30")
    found = predictions(tmp_path / "run", path)
    assert [p["selected_id"] for p in found] == [label for label in words for _ in range(12)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "holds no rows"),
        (tickets(1), "too few distinct records (1)"),
        ([row | {"label": "a"} for row in tickets(20)], "at least two are needed"),
        ([row | {"label": row["text"]} for row in tickets(20)], "data.columns.target=COLUMN"),
        ([row | {"group_id": "a"} for row in tickets(20)], "data.columns.group=null"),
        ([row | {"weight": 0} for row in tickets(20)], "every weight is 0"),
        ([*tickets(20), {"text": 7, "label": "a"}], "a.jsonl, line 21: text must be"),
        ([row | {"text": f"我的银行卡丢了{row['text']}"} for row in tickets(20)], "without spaces"),
    ],
)
def test_a_mistake_stops_the_run_before_training(tmp_path, capsys, rows, message):
    path, folder = write_jsonl(tmp_path / "a.jsonl", rows), tmp_path / "run"
    arguments = (f"data.train={path}", f"output_dir={folder}", *BRIEFLY)
    assert message in failure(capsys, "train", *arguments)
    assert not list(folder.rglob("*.ckpt"))


def test_a_label_that_only_the_test_file_has_is_a_miss(tmp_path, clean):
    def evaluated(name, rows):
        path = write_table(tmp_path / f"{name}.csv", [("text", "label"), *rows])
        given = f"artifact={clean[0] / 'artifact'}", f"output_dir={tmp_path / name}"
        run("evaluate", f"data.test={path}", *given)
        return json.loads((tmp_path / name / "evaluation.json").read_text())

    known = evaluated("known", ROWS[:6])
    mixed = evaluated("mixed", [*ROWS[:6], *((text, "unheard of") for text, _ in ROWS[:6])])
    for before, after in (
        (known["metrics"]["test"], mixed["metrics"]["test"]),
        (known["baselines"]["chance"], mixed["baselines"]["chance"]),
    ):
        assert before["accuracy"] > 0
        assert [after[name] for name in ("accuracy", "mrr")] == pytest.approx(
            [before[name] / 2 for name in ("accuracy", "mrr")]
        )
    assert mixed["metrics"]["test"]["loss"] == pytest.approx(known["metrics"]["test"]["loss"])
    assert any("6 of 12 test rows have a label that does not" in w for w in mixed["warnings"])
    assert "unheard" not in json.dumps(mixed)


def test_a_class_of_images_that_training_lacks_is_a_miss(tmp_path):
    for split in ("train", "test"):
        scenes.class_folders(tmp_path / split, 12)
    shutil.rmtree(tmp_path / "train" / "red")
    data = f"data.train={tmp_path / 'train'}", f"data.test={tmp_path / 'test'}"
    record = train(tmp_path / "run", "tool=scene", *data, "trainer.max_steps=2")
    assert record["baselines"]["chance"]["accuracy"] == pytest.approx(8 / 12 / 2)
    assert any("4 of 12 test rows have a label that does not" in w for w in record["warnings"])


def test_source_values_stay_out_of_the_artifact(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [row | {"source": "pat@corp"} for row in tickets(20)])
    train(tmp_path / "run", f"data.train={path}", *BRIEFLY)
    files = list((tmp_path / "run" / "artifact").iterdir())
    assert len(files) == 4 and not any(b"pat@" in file.read_bytes() for file in files)


def test_a_second_run_reuses_the_prepared_data(tmp_path, monkeypatch, clean):
    for step in ("read", "encode"):
        monkeypatch.setattr(f"tensorcode.datamodules.feedback.FeedbackDataModule.{step}", None)
    path = clean[0].parent / "clean.csv"
    assert train(tmp_path, f"data.train={path}", *BRIEFLY)["training"]["steps"] > 0
