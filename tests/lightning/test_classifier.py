"""From a table to a classifier: the linear start, folds, rare labels and handing over."""

import csv
import json
import random

import pytest
import torch

from tensorcode.tools import Decision
from tests.classifying import accuracy, encoder_for, fit, receipts, rows_of
from tests.interruptions import SignalAt, settings_of, status_of
from tests.running import failure, run, train, write_jsonl

# As texts of several words, these would depend on each other.
LABELS = ["Card - lost", "Card - late", "Cash - lost", "Cash - late", "filler3", "+"]
PLAIN = ["card", "cash", "loan", "fees"]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder, test = tmp_path_factory.mktemp("classifier"), rows_of(LABELS, 900, seed=1)
    return folder, test, *fit(folder, rows_of(LABELS, 600), "abstain.precision=0.95", test=test)


def test_a_small_table_is_fitted_whole_and_cross_validated(fitted):
    _, test, tool, record = fitted
    assert record["training"]["steps"] == 0 and record["linear"]["is_the_model"]
    assert record["data"]["train"]["rows"] == record["data"]["val"]["rows"] == 600
    found = record["metrics"]
    assert found["test"]["accuracy"] == accuracy(tool, test) > 0.8
    assert found["val"]["accuracy"] == pytest.approx(found["test"]["accuracy"], abs=0.05)
    assert found["test"]["ece"] < 0.06 and "linear" in record["baselines"]
    assert sum(label["rows"] for label in record["by_label"].values()) == len(test)
    wrong = sum(pair["rows"] for pair in record["confusions"])
    assert wrong == round(len(test) * (1 - found["test"]["accuracy"]))


def test_cross_validation_does_not_flatter_random_labels(tmp_path):
    labels = random.Random(0).choices(PLAIN, k=300)
    rows = [{"text": f"w{n // 3} v{n % 100}", "label": label} for n, label in enumerate(labels)]
    tool, record = fit(tmp_path, rows)
    assert record["metrics"]["val"]["accuracy"] < accuracy(tool, rows) - 0.2


def test_the_reference_picks_the_same_labels(fitted, reference):
    folder, test, tool, _ = fitted
    inputs = [{"question": row["text"], "hypotheses": tool.labels} for row in test[:60]]
    script = (
        "import json, sys; from tensorcode.tools.decision import Decision;"
        "tool = Decision.from_pretrained(sys.argv[1]);"
        "print(json.dumps([tool(one | {'evidence': []})['selected_id']"
        " for one in json.loads(sys.argv[2])]))"
    )
    theirs = reference("-c", script, folder / "run" / "artifact", json.dumps(inputs))
    assert json.loads(theirs) == [one["selected_id"] for one in receipts(tool, test[:60])]


def test_it_abstains_to_keep_its_precision(fitted):
    _, test, tool, record = fitted
    pairs = zip(receipts(tool, test), test, strict=True)
    answered = [one["selected_id"] == row["label"] for one, row in pairs if not one["abstained"]]
    found = record["metrics"]["test"]
    assert found["coverage"] == pytest.approx(len(answered) / len(test), abs=0.003)
    assert 0.4 < found["coverage"] < 0.95 and sum(answered) / len(answered) > 0.94
    assert record["abstention"]["curve"][-1]["precision"] == found["accuracy"]
    foreign = tool("what would you suggest for japanese")
    assert foreign["abstained"] and foreign["confidence"] < 0.5


def test_a_receipt_is_the_same_alone_and_among_other_candidates(fitted):
    _, test, tool, _ = fitted
    own = {"question": test[0]["text"], "hypotheses": tool.labels[:2]}
    inputs = [own, test[1]["text"]]
    found = [one["confidence"] for one in tool.predict_batch(inputs)]
    assert found == pytest.approx([tool(one)["confidence"] for one in inputs], abs=1e-4)
    assert found[0] == pytest.approx(max(c["probability"] for c in tool(own)["candidates"]))


def test_a_precision_that_the_rows_cannot_show_is_refused(tmp_path, capsys):
    data = f"data.train={write_jsonl(tmp_path / 'a.jsonl', rows_of(PLAIN, 40))}"
    arguments = "train", "tool=decision", data, f"output_dir={tmp_path / 'run'}"
    assert "40 held-out rows" in failure(capsys, *arguments, "abstain.precision=0.99")
    assert not (tmp_path / "run" / "artifact").exists()


def test_unknown_rows_are_no_class_and_count_against_precision(tmp_path):
    def with_unknown(seed):
        strays = [row | {"label": "Other"} for row in rows_of(["xx", "yy"], 80, seed)]
        return rows_of(PLAIN, 400, seed) + strays

    settings = "data.unknown_label=other", "abstain.precision=0.9"
    tool, record = fit(tmp_path, with_unknown(0), *settings, test=(test := with_unknown(1)))
    assert [label["id"] for label in tool.labels] == sorted(PLAIN)
    found = record["metrics"]["test"]
    assert found["accuracy"] == accuracy(tool, test[:400]) and found["unknown_auroc"] > 0.85
    assert sum(one["abstained"] for one in receipts(tool, test[400:])) > 55
    where = f"artifact={tmp_path / 'run' / 'artifact'}", f"output_dir={tmp_path / 'again'}"
    run("evaluate", *where, f"data.test={tmp_path / 'test.jsonl'}")
    again = json.loads((tmp_path / "again" / "evaluation.json").read_text())
    assert again["metrics"]["test"] == pytest.approx(found)


def test_a_rare_class_is_not_given_up(tmp_path):
    def table(seed):
        usual = rows_of(["fine"], 3_000, seed)
        pairs = zip(rows_of(["fraud"], 15, seed), usual, strict=False)
        return usual[15:] + [one | {"text": f"{one['text']} {u['text']}"} for one, u in pairs]

    _, record = fit(tmp_path, table(0), test=table(1))
    assert (
        record["by_label"]["fraud"]["recall"] > 0.8 and record["metrics"]["test"]["macro_f1"] > 0.9
    )


def test_steps_replace_the_start_only_if_they_gain(tmp_path):
    rows, test = rows_of(PLAIN, 400), rows_of(PLAIN, 200, seed=1)
    tool, record = fit(tmp_path, rows, "optimizer.lr=0.1", test=test)
    assert record["training"]["steps"] == 6 and record["training"]["best_step"] == 0
    assert accuracy(tool, test) > 0.8


def test_a_frozen_encoder_starts_as_its_best_linear_classifier(tmp_path):
    rows, test = rows_of(PLAIN, 40, noise=0), rows_of(PLAIN, 200, seed=1, noise=0)
    tool, record = fit(tmp_path, rows, encoder_for(tmp_path / "bert", rows + test), test=test)
    assert record["linear"]["is_the_model"] and record["linear"]["reads"] == "encodings"
    assert accuracy(tool, test) > 0.8 and not any("foundation=" in w for w in record["warnings"])
    assert any("foundation=" in w for w in fit(tmp_path / "words", rows)[1]["warnings"])


def test_a_tuned_encoder_learns_its_validation_rows_last_and_resumes(tmp_path):
    rows, test = rows_of(PLAIN, 80, noise=0), rows_of(PLAIN, 200, seed=1, noise=0)
    settings = [encoder_for(tmp_path / "bert", rows + test), "freeze_foundation=false"]
    settings.append("trainer.precision=32")
    tool, record = fit(tmp_path, rows, *settings, test=test)
    assert accuracy(tool, test) > 0.9 and record["data"]["val"]["learnt_afterwards"]
    assert record["training"]["examples"] > 0 and "pending_recipe" not in tool.extras
    settings += ["tool=decision", f"data.train={tmp_path / 'train.jsonl'}"]
    late = record["training"]["steps"] - 9
    assert status_of(settings_of(tmp_path / "again", settings), SignalAt(late))
    assert train(tmp_path / "again", *settings)["metrics"]["val"] == record["metrics"]["val"]
    resumed = Decision.from_pretrained(tmp_path / "again" / "artifact")
    torch.testing.assert_close(resumed.state_dict(), tool.state_dict(), rtol=0, atol=0)


def test_folds_give_a_mean_and_a_spread(tmp_path):
    _, record = fit(tmp_path, rows_of(PLAIN, 90), "data.folds=3")
    folds = [json.loads(p.read_text()) for p in sorted(tmp_path.glob("run/folds/*/eval*.json"))]
    assert sum(fold["data"]["val"]["rows"] for fold in folds) == 90
    found = record["folds"]["metrics"]["accuracy"]
    assert found["values"] == [fold["metrics"]["val"]["accuracy"] for fold in folds]
    assert found["mean"] == pytest.approx(sum(found["values"]) / 3) and found["std"] > 0


def tagged(count, seed):
    single = rows_of(PLAIN, count, seed, noise=0)
    groups = [single[n : n + 1 + n % 3] for n in range(count)]
    return [(" ".join(r["text"] for r in g), sorted(r["label"] for r in g)) for g in groups]


def write_tagged(path, layout, rows):
    cells = {
        "lists": lambda tags: [json.dumps(tags)],
        "separator": lambda tags: ["#".join(reversed(tags))],
        "columns": lambda tags: [int(label in tags) for label in PLAIN],
    }[layout]
    header = ["text", *(PLAIN if layout == "columns" else ["labels"])]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *([text, *cells(tags)] for text, tags in rows)])
    return path


@pytest.mark.parametrize("layout", ["lists", "separator", "columns"])
def test_several_labels_a_row(tmp_path, layout):
    test = tagged(90, 1)
    data = [
        f"data.{split}={write_tagged(tmp_path / f'{split}.csv', layout, rows)}"
        for split, rows in (("train", tagged(300, 0)), ("test", test))
    ]
    tool, record = fit(tmp_path, None, *data, *["data.label_separator=#"] * (layout == "separator"))
    found = [sorted(one["selected_ids"]) for one in tool.predict_batch([t for t, _ in test])]
    right = sum(len({*ours} & {*tags}) for ours, (_, tags) in zip(found, test, strict=True))
    micro = 2 * right / (sum(map(len, found)) + sum(len(tags) for _, tags in test))
    assert record["metrics"]["test"]["micro_f1"] == pytest.approx(micro) and micro > 0.95
    assert record["main_metric"] == "micro_f1" and record["metrics"]["test"]["macro_f1"] > 0.95
    run("evaluate", f"artifact={tmp_path}/run/artifact", data[1], f"output_dir={tmp_path / 'e'}")


def test_a_tuned_encoder_learns_several_labels(tmp_path):
    rows = [{"text": text, "label": tags} for text, tags in tagged(200, 0)]
    names = [{"text": "", "label": label} for label in PLAIN]
    settings = encoder_for(tmp_path / "bert", rows + names), "freeze_foundation=false"
    _, record = fit(tmp_path, rows, *settings, "trainer.max_steps=60", "optimizer.lr=0.01")
    assert record["metrics"]["val"]["micro_f1"] > 0.9


def test_a_row_may_have_no_label_among_several(tmp_path):
    rows = [{"text": text, "label": tags} for text, tags in tagged(200, 0)]
    tool, _ = fit(tmp_path, rows + [row | {"label": []} for row in rows_of(["none"], 60)])
    assert tool(rows_of(["none"], 1, seed=5)[0]["text"])["selected_ids"] == []


def test_a_finished_run_does_not_pass_over_a_new_precision(fitted, capsys):
    folder = fitted[0]
    data = [f"data.{split}={folder / split}.jsonl" for split in ("train", "test")]
    arguments = "train", "tool=decision", *data, f"output_dir={folder / 'run'}"
    assert "another abstain.precision" in failure(capsys, *arguments, "abstain.precision=0.9")
