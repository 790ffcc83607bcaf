import json

import pytest
import torch

from tensorcode.datamodules.verification import VerificationDataModule
from tensorcode.lightning.contract import Start
from tensorcode.lightning.verifier import VerifierModule
from tensorcode.networks.batches import Padding
from tensorcode.tools import Investigator
from tensorcode.training import evaluate_calibration
from tests import tiny
from tests.running import read_jsonl, run, tickets, train, write_jsonl

CUES = {"entailment": "full", "contradiction": "down", "neutral": "slow"}
SETTINGS = ["tool=verifier", "optimizer.lr=0.01", "batch_size=16", "trainer.precision=32"]


def pairs(numbers, noise=0):
    """The hypothesis decides the label, except in every `noise`-th row."""
    labels = list(CUES)
    return [
        {
            "premise": "the disk" + " is" * (n % 5),
            "hypothesis": CUES[labels[n % 3]],
            "label": labels[(n + (noise and n % noise == 0)) % 3],
        }
        for n in numbers
    ]


@pytest.fixture(scope="module")
def foundation(tmp_path_factory):
    return tiny.deberta_nli(tmp_path_factory.mktemp("nli"), initializer_range=0.1)


@pytest.fixture(scope="module")
def trained(foundation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("verifier")
    splits = {"train": pairs(range(96)), "val": pairs(range(100, 160), 4)}
    splits["test"] = pairs(range(200, 260), 4)
    data = [f"data.{s}={write_jsonl(folder / f'{s}.jsonl', rows)}" for s, rows in splits.items()]
    settings = [*SETTINGS, *data, f"foundation={foundation}", "trainer.max_epochs=8"]
    return folder, train(folder / "run", *settings)


def test_a_run_learns_and_calibrates(trained):
    _, record = trained
    after, before = record["metrics"]["test"], record["ablations"]["uncalibrated"]
    assert after["accuracy"] == before["accuracy"] == 0.75
    assert record["baselines"]["majority"]["accuracy"] < 0.4
    assert all(after[name] < before[name] for name in ("nll", "brier", "ece"))
    assert record["calibration"]["after"]["nll"] == pytest.approx(
        record["metrics"]["val"]["nll"], 1e-4
    )
    assert record["labels"] == {"contradiction": 0, "support": 1, "unknown": 2}


def test_the_export_is_calibrated_and_scores_as_recorded(trained):
    folder, record = trained
    artifact, test = folder / "run/artifact", folder / "test.jsonl"
    run("predict", f"artifact={artifact}", f"input={test}", f"output={folder}/out.jsonl")
    checks = read_jsonl(folder / "out.jsonl")
    assert {(c["calibrated"], c["calibration_sample_count"]) for c in checks} == {(True, 60)}
    logits = torch.tensor([list(check["distribution"].values()) for check in checks]).log()
    labels = torch.tensor([list(CUES).index(row["label"]) for row in read_jsonl(test)])
    found = evaluate_calibration(logits, labels)
    for name in ("accuracy", "nll", "brier", "ece"):
        assert found[name] == pytest.approx(record["metrics"]["test"][name], abs=1e-4)
    run("evaluate", f"artifact={artifact}", f"data.test={test}", f"output_dir={folder}/again")
    again = json.loads((folder / "again/evaluation.json").read_text())
    assert again["metrics"]["test"] == pytest.approx(record["metrics"]["test"], abs=1e-5)


def test_the_reference_keeps_the_calibration(trained, reference):
    artifact, arguments = (
        trained[0] / "run/artifact",
        ("slow", [{"source_id": "a", "text": "disk"}]),
    )
    program = (
        "import json; from tensorcode.tools import Investigator\n"
        f"print(json.dumps(Investigator.from_pretrained({str(artifact)!r}).verify(*{arguments})))"
    )
    (theirs,) = json.loads(reference("-c", program))["verifications"]
    (ours,) = Investigator.from_pretrained(artifact).verify(*arguments)["verifications"]
    assert theirs["calibrated"]
    assert theirs.pop("distribution") == pytest.approx(ours["distribution"], abs=1e-5)
    assert theirs.items() <= ours.items()


def test_validation_without_mistakes_never_sharpens(trained, tmp_path):
    folder = trained[0]
    settings = f"init_from={folder}/run/artifact", f"data.train={folder}/train.jsonl"
    record = train(tmp_path, *SETTINGS, *settings, "trainer.max_steps=1")
    assert record["metrics"]["val"]["accuracy"] == 1
    assert record["calibration"]["temperature"] == 1


def test_one_investigator_gains_its_parts_run_by_run(trained, tiny_bert, tmp_path):
    rows, first = tickets(30), trained[0] / "run/artifact"
    matches = [{"query": row["text"], "positive": row["label"]} for row in rows]
    stages = {
        "investigator": [f"data.train={write_jsonl(tmp_path / 'a.jsonl', rows)}"],
        "retrieval": [
            f"data.train={write_jsonl(tmp_path / 'b.jsonl', matches)}",
            f"foundation={tiny_bert}",
        ],
    }
    earlier = first
    for job, settings in stages.items():
        record = train(
            tmp_path / job, f"tool={job}", f"init_from={earlier}", "trainer.max_steps=2", *settings
        )
        earlier = tmp_path / job / "artifact"
    assert [stage["job"] for stage in record["stages"]] == ["verifier", "investigator"]
    tool, pair = Investigator.from_pretrained(earlier), pairs([1])
    ranker = Investigator.from_pretrained(tmp_path / "investigator/artifact")
    assert tool.has_ranker and tool({"question": "disk"}) == ranker({"question": "disk"})
    assert tool.verifier.check(pair) == Investigator.from_pretrained(first).verifier.check(pair)
    assert tool.verifier.check(pair)[0]["calibrated"] and tool.episodic_encoder


@pytest.mark.parametrize("static", [False, True])
def test_the_job_has_the_tools_own_loss(foundation, tmp_path, static):
    rows = pairs(range(5))
    path = write_jsonl(tmp_path / "pairs.jsonl", rows)
    data = VerificationDataModule(path, path)
    tool = VerifierModule.build_tool(Start(str(foundation)), data).eval()
    module = VerifierModule(tool, class_weights={"unknown": 0})
    module.use(data)
    batch = data.collate("train", data.plan_epoch(0)[0], Padding(static))
    expected = tool.verification_loss(rows[:2] + rows[3:], ["support", "contradiction"] * 2)
    torch.testing.assert_close(module.loss_terms(batch).mean(), expected)
