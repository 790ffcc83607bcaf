import json
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from tensorcode.experiments.reports.card import as_text
from tensorcode.lightning.investigator import DecisionModule
from tensorcode.tools import Decision
from tests.ranking import ranker
from tests.running import failure, read_jsonl, run, tickets, train, write_jsonl

SOURCE = "<script>alert(1)</script> | [desk](http://example.com)"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private") / "ré (1) [a=b], ${x}"
    folder.mkdir()
    rows = [row | {"source": SOURCE} for row in tickets(60)]
    data = [
        f"data.{split}={write_jsonl(folder / f'{split}.jsonl', rows)}"
        for split in ("train", "test")
    ]
    settings = [
        "tool=decision",
        *data,
        "model.dimensions=16",
        "batch_size=8",
        "trainer.max_epochs=4",
        "data.publish_sources=true",
        "model.linear_start=false",
    ]
    record = train(folder / "run", *settings, "gates.accuracy=0.5", "gates.loss.max=2")
    return folder, record, settings


def test_a_run_leaves_what_the_design_names(trained):
    folder, record, _ = trained
    for name in ("config.yaml", "checkpoints/last.ckpt", "metrics.csv", "report.html"):
        assert (folder / "run" / name).is_file()
    files = sorted(path.name for path in (folder / "run" / "artifact").iterdir())
    assert files == ["README.md", "evaluation.json", "model.safetensors", "tensorcode_config.json"]
    assert record["training"]["examples"] == 4 * record["data"]["train"]["rows"]
    assert set(record["baselines"]) == {"chance", "majority", "word_overlap", "linear", "untrained"}
    assert set(record["ablations"]) == {"zero", "bypass"}
    low, high = record["intervals"]["metrics"]["test"]["accuracy"]
    assert low < record["metrics"]["test"]["accuracy"] <= high


def test_the_card_states_the_results_and_its_snippet_runs(trained, monkeypatch, capsys):
    folder, record, _ = trained
    monkeypatch.chdir(folder / "run" / "artifact")
    card = (folder / "run" / "artifact" / "README.md").read_text()
    (result,) = yaml.safe_load(card.split("---\n")[1])["model-index"][0]["results"]
    assert {m["type"]: m["value"] for m in result["metrics"]} == record["metrics"]["test"]
    assert record["data"]["train"]["sha256"] in card
    assert as_text(SOURCE) in card and "<script>" not in card and "[desk]" not in card
    exec(re.search(r"```python\n(.*?)```", card, re.S)[1], {})
    assert capsys.readouterr().out.split()[0] in {row["label"] for row in tickets(3)}


def test_no_path_or_training_text_reaches_card_or_record(trained):
    folder, _, _ = trained
    for name in ("README.md", "evaluation.json"):
        content = (folder / "run" / "artifact" / name).read_text()
        assert "private" not in content and ".jsonl" not in content and "n0x" not in content


def test_evaluate_and_predict_agree_with_the_run(trained, tmp_path):
    folder, record, _ = trained
    artifact, test = f"artifact={folder / 'run' / 'artifact'}", folder / "test.jsonl"
    run("evaluate", artifact, f"data.test={test}", f"output_dir={tmp_path}")
    again = json.loads((tmp_path / "evaluation.json").read_text())
    assert again["metrics"]["test"] == pytest.approx(record["metrics"]["test"], abs=1e-5)
    run("predict", artifact, f"input={test}", f"output={tmp_path / 'out.jsonl'}", "batch_size=7")
    pairs = zip(read_jsonl(tmp_path / "out.jsonl"), read_jsonl(test), strict=True)
    right = sum(prediction["selected_id"] == row["label"] for prediction, row in pairs)
    assert right / 60 == record["metrics"]["test"]["accuracy"]


def test_commands_take_an_artifact_that_no_run_made(tmp_path, capsys):
    artifact = f"artifact={ranker().save_pretrained(tmp_path / 'artifact')}"
    options = [{"id": "a", "text": "disk"}, {"id": "b", "text": "user"}]
    test = write_jsonl(
        tmp_path / "t.jsonl", [{"question": "disk", "hypotheses": options, "target": 0}]
    )
    run("validate", artifact)
    run("evaluate", artifact, f"data.test={test}", f"output_dir={tmp_path / 'measured'}")
    assert "model, test" in capsys.readouterr().out


def test_validate_notices_a_record_of_other_weights(trained, tmp_path, capsys):
    original = trained[0] / "run" / "artifact"
    run("validate", f"artifact={original}")
    tool = Decision.from_pretrained(original)
    tool.rank.query.module.bias.data += 1
    shutil.copy(original / "evaluation.json", tool.save_pretrained(tmp_path))
    assert "other weights" in failure(capsys, "validate", f"artifact={tmp_path}")


def test_a_missed_gate_exports_nothing_and_keeps_the_checkpoints(trained, tmp_path, capsys):
    arguments = ["train", *trained[2], f"output_dir={tmp_path}", "trainer.max_steps=1"]
    assert "validation loss is" in failure(capsys, *arguments, "gates.loss=0.001")
    assert (
        not (tmp_path / "artifact").exists() and (tmp_path / "checkpoints" / "last.ckpt").exists()
    )


def test_an_export_that_predicts_otherwise_never_appears(trained, tmp_path, capsys, monkeypatch):
    honest = DecisionModule.scores
    monkeypatch.setattr(DecisionModule, "scores", lambda *arguments: honest(*arguments) + 0.01)
    arguments = ["train", *trained[2], f"output_dir={tmp_path}", "trainer.max_steps=1"]
    assert "does not reproduce" in failure(capsys, *arguments)
    assert not list(tmp_path.glob("*artifact*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], "not a command"),
        (["train", "batchsize=3"], "did you mean 'batch_size'"),
        (["train", "trainer.max_epoch=3"], "did you mean 'trainer.max_epochs'"),
        (["train", "tool=decison"], "did you mean 'decision'"),
        (["train", "tool=decision"], "needs data.train"),
        (["train", "batch_size=0"], "batch_size must be"),
        (["train", "data.csv"], "key=value"),
        (["train", "trainer=3"], "trainer"),
        (["predict"], "needs artifact"),
    ],
)
def test_mistakes_in_a_command_are_named(capsys, arguments, message):
    assert message in failure(capsys, *arguments)


@pytest.mark.parametrize("arguments", [["--help"], ["train", "sed=1"], ["train", "seed=-1"]])
def test_help_and_mistakes_come_before_the_heavy_imports(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "tensorcode.experiments", *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "usage" in result.stdout or "error: " in result.stderr
    assert not re.search(r"\| +(torch|numpy|lightning)$", result.stderr, re.M)


def test_a_model_that_loses_to_a_baseline_says_so(trained, tmp_path):
    record = train(tmp_path, *trained[2], "trainer.max_steps=1", "optimizer.lr=0")
    assert any("`word_overlap` has a better test accuracy" in note for note in record["warnings"])
    assert not any("word_overlap" in note for note in trained[1]["warnings"])
