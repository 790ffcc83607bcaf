import csv
import os
import re

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from safetensors.torch import load_file

from tensorcode.datamodules import frozen
from tensorcode.datamodules.feedback import FeedbackDataModule
from tensorcode.datamodules.outcomes import OutcomeDataModule
from tensorcode.lightning.contract import Start
from tensorcode.lightning.evaluation.baselines import ranking_baselines
from tensorcode.lightning.investigator import DecisionModule
from tensorcode.lightning.planner import PlannerModule
from tensorcode.tools import Decision, Investigator, Planner
from tensorcode.tools.ranking_inputs import Case, Target
from tests import jobs, tiny
from tests.ranking import scores
from tests.running import failure, tickets, train, write_jsonl

RECKLESS = ("trainer.max_steps=2", "allow_forgetting=true")
SMALL = ("model.dimensions=16", "batch_size=16")


def weights(run):
    return load_file(run / "artifact" / "model.safetensors")


def test_a_table_becomes_a_tool_that_knows_its_labels(tmp_path):
    test = write_jsonl(tmp_path / "test.jsonl", [*tickets(30, seed=1), *tickets(2)])
    settings = [*jobs.decision(tmp_path), *SMALL, f"data.test={test}", f"data.val={test}"]
    record = train(tmp_path / "run", *settings, "trainer.max_epochs=15")
    assert record["metrics"]["test"]["accuracy"] == 1
    assert record["baselines"]["majority"]["accuracy"] < 0.4
    assert "2 of 32 test rows also occur in training." in record["warnings"]
    tool = Decision.from_pretrained(tmp_path / "run" / "artifact")
    assert tool({"question": "packet latency"})["selected_id"] == "network_slow"


def test_labels_that_read_alike_can_still_be_learned(tmp_path):
    names = {"disk_full": "a to b", "network_slow": "b to a", "database_down": "007"}
    rows = [row | {"label": names[row["label"]]} for row in tickets(90)]
    data = f"data.train={write_jsonl(tmp_path / 'train.jsonl', rows)}"
    record = train(tmp_path / "run", "tool=decision", data, *SMALL, "trainer.max_epochs=25")
    assert record["metrics"]["val"]["accuracy"] == 1


@pytest.mark.parametrize(("centre", "spread"), [(1e6, 1e3), (0.0, 1e-6), (-5.0, 1.0)])
def test_outcomes_of_any_scale_come_back_in_their_own_units(tmp_path, centre, spread):
    worth = {"restart": centre + spread, "wait": centre - spread}
    plans = [{"id": name, "text": name} for name in worth]
    records = [
        {
            "goal": f"fix {n}",
            "plans": plans,
            "target": {"candidate_id": name, "outcome": worth[name]},
        }
        for n, name in enumerate([*worth] * 40)
    ]
    data = f"data.train={write_jsonl(tmp_path / 'train.jsonl', records)}"
    record = train(tmp_path / "run", "tool=planner", data, *SMALL, "trainer.max_epochs=20")
    assert record["metrics"]["val"]["rmse"] < 0.3 * record["baselines"]["mean"]["rmse"]
    receipt = Planner.from_pretrained(tmp_path / "run" / "artifact")(
        {"goal": "fix", "plans": plans}
    )
    assert scores(receipt) == pytest.approx(list(worth.values()), abs=0.5 * spread)


def test_pieces_of_a_batch_give_the_gradient_of_the_whole(tmp_path):
    rows = [row | {"weight": 1 + number % 5} for number, row in enumerate(tickets(50))]
    settings = [
        "tool=decision",
        f"data.train={write_jsonl(tmp_path / 'train.jsonl', rows)}",
        *SMALL,
    ]
    logs = []
    for size in ("null", 5):
        options = ("loss.token_dropout=0", "trainer.log_every_n_steps=1", "trainer.max_epochs=1")
        train(tmp_path / str(size), *settings, *options, f"micro_batch_size={size}")
        with (tmp_path / str(size) / "metrics.csv").open() as file:
            steps = [row for row in csv.DictReader(file) if row["lr"]]
        logs.append([float(row[f"train/{n}"]) for row in steps for n in ("loss", "gradient_norm")])
    assert logs[0] == pytest.approx(logs[1], rel=1e-3)


def test_cached_frozen_encodings_train_as_fresh_ones_do(tmp_path, monkeypatch):
    settings = [*jobs.tuned_investigator(tmp_path), "freeze_foundation=true", "trainer.max_steps=4"]
    settings += ["trainer.precision=32", "loss.token_dropout=0"]
    cached = train(tmp_path / "cached", *settings)
    monkeypatch.setattr(frozen, "MAX_CACHED_BYTES", 0)
    fresh = train(tmp_path / "fresh", *settings)
    assert cached["metrics"]["val"] == pytest.approx(fresh["metrics"]["val"], abs=1e-4)
    stored = torch.load(tmp_path / "cached" / "checkpoints" / "last.ckpt", weights_only=True)
    assert not any(".model." in name for name in stored["state_dict"])


def test_a_half_precision_foundation_trains_in_float32(tmp_path):
    foundation = tiny.encoder(tmp_path / "half", dtype=torch.float16)
    assert load_file(foundation / "model.safetensors")["pooler.dense.bias"].dtype == torch.float16
    settings = [*jobs.decision(tmp_path), f"foundation={foundation}", "freeze_foundation=false"]
    train(tmp_path / "run", *settings, "trainer.max_steps=2")
    assert {tensor.dtype for tensor in weights(tmp_path / "run").values()} == {torch.float32}


def test_an_edited_file_is_read_again_even_with_its_old_timestamp(tmp_path):
    path, described = write_jsonl(tmp_path / "train.jsonl", tickets(30)), []
    for _ in range(2):
        data = FeedbackDataModule(path)
        data.load_records()
        described.append((data.describe()["train"]["sha256"], set(data.label_counts)))
        stamp = path.stat()
        path.write_text(path.read_text().replace("disk_full", "disk_gone"))
        os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert described[0][0] != described[1][0] and "disk_gone" in described[1][1]


def test_balanced_class_weights_give_each_class_the_same_total(tmp_path):
    rows = [row for n, row in enumerate(tickets(90)) if row["label"] != "disk_full" or n < 20]
    data = FeedbackDataModule(write_jsonl(tmp_path / "t.jsonl", rows), class_weights="balanced")
    data.load_records()
    data.attach(DecisionModule.build_tool(Start(), data))
    table = data.encoded["train"].tables["rows"]
    totals = np.bincount(table.ragged("target_index").values, table.array("weight"))
    assert totals == pytest.approx(totals.mean())


def test_cut_texts_are_counted(tmp_path):
    record = train(
        tmp_path / "run", *jobs.decision(tmp_path), "model.max_tokens=6", "trainer.max_steps=1"
    )
    assert 0 < record["data"]["train"]["truncated_texts"] < record["data"]["train"]["texts"]


def test_init_from_keeps_the_old_labels_and_records_the_stage(tmp_path):
    train(tmp_path / "first", *jobs.decision(tmp_path), *SMALL, "trainer.max_steps=2")
    rows = [row | {"label": row["label"].replace("disk_full", "user")} for row in tickets(30)]
    data = f"data.train={write_jsonl(tmp_path / 'more.jsonl', rows)}"
    start = f"init_from={tmp_path / 'first' / 'artifact'}"
    record = train(tmp_path / "second", "tool=decision", data, start, *RECKLESS)
    assert [stage["job"] for stage in record["stages"]] == ["decision"]
    labels = Decision.from_pretrained(tmp_path / "second" / "artifact").labels
    assert [label["id"] for label in labels][-3:] == ["disk_full", "network_slow", "user"]


def test_a_ranker_joins_an_investigator_that_has_only_a_verifier(tmp_path, tiny_nli):
    tool = Investigator.without_ranker()
    tool.add_verifier(tiny_nli)
    start = f"init_from={tool.save_pretrained(tmp_path / 'verifier')}"
    train(tmp_path / "run", *jobs.tuned_investigator(tmp_path), start, "trainer.max_steps=2")
    trained = Investigator.from_pretrained(tmp_path / "run" / "artifact")
    assert trained.has_ranker
    torch.testing.assert_close(trained.verifier.state_dict(), tool.verifier.state_dict())


def test_modules_work_in_a_trainer_of_ones_own(tmp_path):
    jobs.planner(tmp_path)
    data = OutcomeDataModule(tmp_path / "train.jsonl", test=tmp_path / "train.jsonl")
    data.load_records()
    module = PlannerModule(PlannerModule.build_tool(Start(model={"dimensions": 8}), data).eval())
    trainer = Trainer(max_epochs=2, accelerator="cpu", default_root_dir=tmp_path, logger=False)
    trainer.fit(module, data)
    assert module.tool.training
    assert trainer.test(module, data, verbose=False)[0]["test/rmse"] < 11
    assert (
        95 < scores(module.tool({"goal": "disk", "plans": [{"id": "a", "text": "disk"}]}))[0] < 125
    )


def test_baselines_share_ties():
    candidates = [{"id": text, "text": text} for text in ("red disk", "blue disk", "cable")]
    examples = [(Case("the disk", [], candidates, []), Target([1], [1.0]))]
    results = ranking_baselines(examples, {"cable": 3})
    found = {
        name: [metrics[m].value for m in ("accuracy", "mrr")] for name, metrics in results.items()
    }
    assert found["chance"] == pytest.approx([1 / 3, 11 / 18])
    assert found["word_overlap"] == pytest.approx([1 / 2, 3 / 4])
    assert found["majority"] == pytest.approx([0, 5 / 12])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"evidences": []}, r"train\.jsonl, line 7: .*'evidences'"),
        ({"target": "nobody"}, r"train\.jsonl, line 7: target 'nobody'"),
        ({"weight": -1}, r"train\.jsonl, line 7: weight"),
    ],
)
def test_a_bad_record_stops_the_run_before_training(tmp_path, capsys, change, message):
    options = [{"id": "a", "text": "a"}, {"id": "b", "text": "b"}]
    records = [{"question": f"q {n}", "hypotheses": options, "target": "a"} for n in range(9)]
    records[6] |= change
    data = f"data.train={write_jsonl(tmp_path / 'train.jsonl', records)}"
    assert re.search(message, failure(capsys, "train", data, f"output_dir={tmp_path / 'run'}"))
    assert not (tmp_path / "run" / "checkpoints").exists()


def test_calibration_mends_probabilities_and_changes_no_choice(tmp_path):
    rows = tickets(400)
    noisy = [
        row | {"label": rows[n - 1]["label"]} if n % 7 == 0 else row for n, row in enumerate(rows)
    ]
    settings = [
        "tool=decision",
        f"data.train={write_jsonl(tmp_path / 'train.jsonl', noisy)}",
        *SMALL,
    ]
    settings += ["data.val_fraction=0.5", "loss.label_smoothing=0.5", "trainer.max_epochs=3"]
    settings.append("model.linear_start=false")
    plain, fitted = (train(tmp_path / on, *settings, f"calibrate={on}") for on in ("false", "true"))
    assert fitted["temperature"] < 1 and "temperature" not in plain
    before, after = plain["metrics"]["val"], fitted["metrics"]["val"]
    assert after["accuracy"] == before["accuracy"] and after["ece"] < before["ece"] / 2


def test_labels_stay_apart_when_the_texts_have_more_words_than_the_vocabulary(tmp_path):
    rows = [{"text": row["text"], "label": f"l{n % 9}"} for n, row in enumerate(tickets(90))]
    data = f"data.train={write_jsonl(tmp_path / 'train.jsonl', rows)}"
    small = ("model.vocabulary_size=15", "trainer.max_steps=2", *SMALL)
    train(tmp_path / "run", "tool=decision", data, *small)
    tool = Decision.from_pretrained(tmp_path / "run" / "artifact")
    assert [label["text"] for label in tool.labels] == [f"l{n}" for n in range(9)]
    assert len(tool.config["vocabulary"]) == 15
