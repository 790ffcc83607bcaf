"""Retraining without forgetting, gates, `compare` and `review`."""

import csv
import json
import random

import pytest

from tensorcode.tools import load_tool
from tensorcode.training import Trainer
from tests import jobs
from tests.classifying import accuracy, encoder_for, fit, receipts, rows_of
from tests.running import failure, run, train, write_jsonl

LABELS = ["card", "cash", "loan", "fees", "rate", "pin"]
OLD, TEST = rows_of(LABELS, 240, noise=0), rows_of(LABELS, 300, seed=1, noise=0)
ADDED = rows_of(["visa"], 30, noise=0)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    return folder, fit(folder, OLD, test=TEST)[0]


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen")
    return folder, fit(folder, OLD, encoder_for(folder / "bert", OLD + TEST + ADDED))[0]


def start(folder):
    return f"init_from={folder / 'run' / 'artifact'}"


def test_experiences_and_corrections_mix_with_the_old_table(first, tmp_path):
    folder, tool = first
    trainer, changed = Trainer.from_tool(tool), OLD[0] | {"label": "loan"}
    (tmp_path / "captured").mkdir()
    for number, target in enumerate(("cash", [label["id"] for label in tool.labels].index("rate"))):
        experience = trainer.capture({"question": "filler1 filler2 filler9"}, target, source="desk")
        experience.save(tmp_path / "captured" / f"{number}.json", operations=trainer.operations)
    paths = (
        folder / "train.jsonl",
        write_jsonl(tmp_path / "c.jsonl", [changed]),
        tmp_path / "captured",
    )
    data = f"data.train=[{','.join(map(str, paths))}]"
    after, record = fit(tmp_path, None, data, start(folder), test=TEST)
    assert record["data"]["train"]["reading"]["left_out"] == {"that later feedback corrects": 2}
    assert accuracy(after, [changed, {"text": "filler1 filler2 filler9", "label": "rate"}]) == 1
    assert accuracy(after, TEST) >= accuracy(tool, TEST) - 0.02
    assert record["baselines"]["start"]["accuracy"] == accuracy(tool, TEST)
    assert "untrained" not in record["baselines"]
    assert "at that time" not in (tmp_path / "run" / "artifact" / "README.md").read_text()


def test_without_the_old_rows_an_encoder_keeps_its_labels(frozen, tmp_path):
    folder, tool = frozen
    after, _ = fit(tmp_path, ADDED, start(folder))
    assert accuracy(after, TEST) >= accuracy(tool, TEST) - 0.06
    assert accuracy(after, rows_of(["visa"], 50, seed=2, noise=0)) > 0.85
    # A second small round must not take the first for all that the model knows.
    odd = [
        {"text": f"filler{n} filler{n + 9} filler{n + 20}", "label": LABELS[n]} for n in range(6)
    ]
    last, _ = fit(tmp_path / "last", odd, start(tmp_path))
    assert accuracy(last, odd) > accuracy(after, odd) and accuracy(last, TEST) > 0.9


def test_a_vocabulary_refuses_to_forget(first, tmp_path, capsys):
    data = f"data.train={write_jsonl(tmp_path / 'new.jsonl', ADDED)}"
    arguments = "train", "tool=decision", data, start(first[0]), f"output_dir={tmp_path / 'run'}"
    assert "data.train=[OLD,NEW]" in failure(capsys, *arguments)


def test_every_tool_asks_for_its_earlier_data(tmp_path, capsys):
    settings = [*jobs.planner(tmp_path), "trainer.max_steps=2"]
    train(tmp_path / "run", *settings)
    lines = (tmp_path / "train.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "train.jsonl").write_text("".join(lines[:50]))
    arguments = "train", *settings, start(tmp_path), f"output_dir={tmp_path / 'next'}"
    assert "62.5% as many rows" in failure(capsys, *arguments)
    run(*arguments, "allow_forgetting=true")


def test_a_clearly_worse_model_is_not_exported(first, tmp_path, capsys):
    swapped = [row | {"label": LABELS[LABELS.index(row["label"]) - 1]} for row in OLD]
    data = f"data.train={write_jsonl(tmp_path / 'swapped.jsonl', swapped)}"
    test = f"data.test={first[0] / 'test.jsonl'}"
    arguments = "train", "tool=decision", data, test, start(first[0]), f"output_dir={tmp_path}/run"
    for _ in range(2):
        assert "clearly worse" in failure(capsys, *arguments)
        assert not (tmp_path / "run" / "artifact").exists()
    run(*arguments, "allow_forgetting=true")

    old, new = (folder / "run" / "artifact" for folder in (first[0], tmp_path))
    where = test, f"output_dir={tmp_path / 'compared'}"
    assert "worse" in failure(capsys, "compare", f"baseline={old}", f"candidate={new}", *where)
    run("compare", f"baseline={new}", f"candidate={old}", *where)
    record = json.loads((tmp_path / "compared" / "comparison.json").read_text())
    before, after = (record["metrics"][side]["accuracy"] for side in ("baseline", "candidate"))
    assert record["difference"] == pytest.approx(after - before) and record["verdict"] == "better"
    assert record["fixed"] - record["broken"] == round((after - before) * len(TEST))
    assert (
        TEST[record["fixed_rows"][0] - 1]["text"] in (tmp_path / "compared/report.html").read_text()
    )
    run("compare", f"baseline={old}", f"candidate={old}", *where)
    assert "no clear difference" in capsys.readouterr().out


@pytest.mark.parametrize("job", ["planner", "verifier", "chatbot", "retrieval"])
def test_other_tools_are_compared_too(tmp_path, job, capsys):
    settings = jobs.JOBS[job](tmp_path)
    train(tmp_path / "run", *settings, "trainer.max_steps=2")
    own = [one for one in settings if not one.startswith(("foundation", "model.", "freeze"))]
    record = train(tmp_path / "next", *own, start(tmp_path), "trainer.max_steps=2")
    assert "start" in record["baselines"] and "val" in record["against_start"]
    test = next(one for one in settings if "data.train" in one).replace(".train=", ".test=")
    sides = f"baseline={tmp_path}/run/artifact", f"candidate={tmp_path}/next/artifact"
    run("compare", *sides, test, f"output_dir={tmp_path / 'compared'}")
    assert "Verdict: " in capsys.readouterr().out


def test_gates_hold_in_evaluate_and_need_enough_rows(first, tmp_path, capsys):
    command = "evaluate", f"artifact={first[0]}/run/artifact", f"output_dir={tmp_path / 'e'}"
    whole = f"data.test={first[0] / 'test.jsonl'}"
    run(*command, whole, "gates.accuracy=0.95")
    assert "test loss is" in failure(capsys, *command, whole, "gates.loss=0")
    two = f"data.test={write_jsonl(tmp_path / 'two.jsonl', OLD[:2])}"
    for gate in ("gates.accuracy=0.95", "gates.mrr=0.95"):
        assert "2 rows are too few" in failure(capsys, *command, two, gate)


def reviewed(folder, rows, place, count):
    source, output = write_jsonl(place / "in.jsonl", rows), place / "review.csv"
    run("review", f"artifact={folder}/run/artifact", f"input={source}", f"output={output}", count)
    return list(csv.DictReader(output.open(encoding="utf-8-sig", newline="")))


@pytest.mark.parametrize("kind", ["first", "frozen"])
def test_review_finds_flipped_labels(request, kind, tmp_path):
    flipped = set(random.Random(0).sample(range(len(OLD)), 12))
    rows = [r | {"label": OLD[n - 1]["label"]} if n in flipped else r for n, r in enumerate(OLD)]
    found = reviewed(request.getfixturevalue(kind)[0], rows, tmp_path, "count=12")
    right = {(OLD[n]["text"], OLD[n]["label"]) for n in flipped}
    assert sum((row["text"], row["suggestion"]) in right for row in found) >= 11


def test_a_filled_in_review_is_training_data(first, tmp_path, capsys):
    folder, tool = first
    hard = ["=dracx1 naolx2 é", "=dracx1  naolx2 É", "=dracx1 naolx2 é =dracx1 naolx2 é", "zzz yyy"]
    rows = [{"text": text} for text in (*(row["text"] for row in TEST), *hard)]
    found = reviewed(folder, rows, tmp_path, "count=5")
    texts = [row["text"] for row in found]
    assert sum(text.startswith("'=dracx1") for text in texts) == 1 and "zzz yyy" in texts
    assert not any(row["label"] for row in found)
    with (filled := tmp_path / "review.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, found[0])
        writer.writeheader()
        writer.writerows(row | {"label": "pin" * row["text"].startswith("'")} for row in found)
    data = f"data.train=[{folder / 'train.jsonl'},{filled}]"
    after, record = fit(tmp_path, None, data, start(folder))
    assert record["data"]["train"]["rows"] == len(OLD) + 1
    assert receipts(after, rows[-4:-3])[0]["selected_id"] == "pin" != tool(hard[0])["selected_id"]
    where = f"artifact={folder}/run/artifact", f"input={tmp_path / 'in.jsonl'}", f"output={filled}"
    assert "exists" in failure(capsys, "review", *where)


def test_the_python_trainer_learns_a_correction_and_keeps_the_rest(first):
    corrected = [row | {"label": "pin"} for row in OLD[:4]]

    def after(kept_rows):
        trainer = Trainer.from_tool(tool := load_tool(first[0] / "run" / "artifact"), lr=0.01)
        new, old = (
            [trainer.capture(row["text"], row["label"], source="desk") for row in rows]
            for rows in (corrected, kept_rows)
        )
        assert len(trainer.fit(new, epochs=60, keep=old)) == 240
        assert accuracy(tool, corrected) >= 0.75
        return accuracy(tool, TEST)

    assert after(OLD[4:]) > after([]) > 0.6
