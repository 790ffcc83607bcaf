"""A classifier as ONNX, and the path that every export takes."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tensorcode import experiments
from tensorcode.errors import InputError, RunError
from tensorcode.experiments.exports.onnx import classifier, int8
from tensorcode.experiments.exports.tokenizer_files import word_tokenizer
from tensorcode.text.vocabulary import Vocabulary, words
from tensorcode.tools import Decision
from tests.classifying import encoder_for, fit, receipts, rows_of
from tests.conftest import ROOT
from tests.exports.checking import assert_same_metrics, card_model, exported, snippet
from tests.running import failure, run, write_jsonl

LABELS = ["billing", "outage", "login", "refund"]
TEST = rows_of(LABELS, 120, seed=1, noise=0.3)
WITHOUT_US = """import sys
sys.modules.update(dict.fromkeys(["tensorcode", "torch", "transformers", "onnx"]))
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run that ends with an export."""
    folder = tmp_path_factory.mktemp("classifier")
    settings = "abstain.precision=0.9", "export_format=onnx"
    tool, _ = fit(folder, rows_of(LABELS, 400, noise=0.3), *settings, test=TEST)
    return tool, folder / "run" / "onnx"


@pytest.fixture
def again(trained, monkeypatch, tmp_path):
    """The arguments that export it once more, without tracing the graph anew."""

    def write_graph(folder, *_):
        shutil.copy(trained[1] / "model.onnx", folder)

    monkeypatch.setattr(classifier, "write_graph", write_graph)
    run_folder = trained[1].parent
    data = f"data.test={run_folder.parent / 'test.jsonl'}"
    artifact = f"artifact={run_folder / 'artifact'}"
    return "export", artifact, "format=onnx", f"output={tmp_path / 'out'}", data


def assert_same_answers(tool, folder, rows):
    results = card_model(folder)([row["text"] for row in rows])
    for found, receipt in zip(results, receipts(tool, rows), strict=True):
        for name in receipt.keys() & {"selected_id", "selected_ids", "abstained"}:
            assert found[name] == receipt[name]
        chances = [candidate["probability"] for candidate in receipt["candidates"]]
        assert np.allclose(found["probabilities"], chances, atol=1e-4)
        assert found["confidence"] == pytest.approx(receipt["confidence"], abs=1e-4)
    return results


def test_a_run_ends_with_an_export_that_answers_and_abstains_as_the_tool_does(trained):
    tool, folder = trained
    assert {one["abstained"] for one in assert_same_answers(tool, folder, TEST)} == {True, False}
    record = json.loads((folder / "evaluation.json").read_text())
    assert_same_metrics(record)
    assert record["data"]["test"]["rows"] == 120 and "coverage" in record["metrics"]["test"]
    assert min(record["size_bytes"].values()) > 0 < min(record["latency_ms"].values())
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    assert [one.name for one in session.get_inputs()] == ["input_ids", "attention_mask"]
    assert [one.name for one in session.get_outputs()] == ["probabilities", "confidence"]
    assert json.loads((folder / "labels.json").read_text()) == sorted(LABELS)
    for path in folder.iterdir():
        assert str(ROOT).encode() not in path.read_bytes()
        assert str(folder.parent.parent).encode() not in path.read_bytes()


def test_the_cards_snippet_runs_without_this_package(trained):
    command = [sys.executable, "-c", WITHOUT_US + snippet(trained[1])]
    printed = subprocess.run(command, cwd=trained[1], capture_output=True, text=True, check=True)
    assert repr(trained[0]("Your text here")["selected_id"]) in printed.stdout


KNOWN = sorted(set(words("Straße ΟΔΟΣ İstanbul ﬁn ꭰ a_b ½ é ǰ , . \u0301 你好 🙂")))
SPLITTER = word_tokenizer(KNOWN)
_pieces = st.sampled_from([*KNOWN, " ", "\x1c", "STRASSE", "ẞ", "οδος", "İ", "Ꭰ", "ſ", "\u0345"])


@given(st.lists(_pieces | st.text(max_size=3)).map("".join).filter(words))
def test_the_word_tokenizer_splits_as_the_vocabulary_does(text):
    assert SPLITTER.encode(text).ids == Vocabulary(KNOWN).encode([text], 10_000)[0].ids


def test_it_does_so_for_every_character():
    codes = [*range(0x3400), *range(0xA000, 0xAC00), *range(0xF900, 0x11000)]
    text = " ".join(f"{chr(code)} fi{chr(code)}" for code in codes)
    assert SPLITTER.encode(text).ids == Vocabulary(KNOWN).encode([text], 10**6)[0].ids


def test_several_labels_and_evidence(tmp_path):
    pairs = list(zip(rows_of(LABELS, 200), rows_of(LABELS[:3], 200, seed=2), strict=True))
    rows = [
        {"text": a["text"], "evidence": b["text"], "label": sorted({a["label"], b["label"]})}
        for a, b in pairs
    ]
    fit(tmp_path, rows[:160], test=rows[160:])
    test = f"data.test={tmp_path / 'test.jsonl'}"
    record = exported(tmp_path / "run/artifact", tmp_path / "out", "onnx", test)
    assert_same_metrics(record)
    assert record["match"]["same_choices"] == record["match"]["rows"] > 40
    found = card_model(tmp_path / "out")([[row["text"], row["evidence"]] for row in rows[160:]])
    assert {len(one["selected_ids"]) for one in found} >= {1, 2}


def test_a_foundation_in_int8_is_small_and_keeps_its_accuracy(tmp_path):
    rows = rows_of(LABELS, 200)
    fit(tmp_path, rows, encoder_for(tmp_path / "bert", rows), "freeze_foundation=true")
    given = {"format": "onnx", "quantize": "int8", "test": TEST, "max_drop": 0.02}
    record = experiments.export(tmp_path / "run/artifact", tmp_path / "out", **given)
    assert record["metrics"]["test"]["accuracy"] > 0.6
    assert 0 < record["match"]["largest_difference"] < 0.2
    assert record["size_bytes"]["export"] < record["size_bytes"]["artifact"] / 4
    run("validate", f"artifact={tmp_path / 'out'}")


def test_a_workspace_and_a_scorer_that_have_learnt_travel_too(tmp_path):
    torch.manual_seed(0)
    tool = Decision({"vocabulary": words(" ".join({w for r in TEST for w in r["text"].split()}))})
    tool.extras["labels"] = [{"id": name, "text": f"filler{n}"} for n, name in enumerate(LABELS)]
    experiments.export(tool, tmp_path / "out", format="onnx")
    assert_same_answers(tool, tmp_path / "out", TEST)


def test_what_does_not_match_never_appears(again, monkeypatch, tmp_path, capsys):
    def backwards(vocabulary):
        return word_tokenizer(vocabulary[::-1])

    monkeypatch.setattr("tensorcode.experiments.exports.onnx.rankers.word_tokenizer", backwards)
    assert "differs from the tool" in failure(capsys, *again)
    assert not list(tmp_path.iterdir())


def test_gates_and_a_loss_in_int8_fail_the_export(again, monkeypatch, tmp_path, capsys):
    assert "its gate asks for min 0.99" in failure(capsys, *again, "gates.accuracy=0.99")
    assert "gates need data.test" in failure(capsys, *again[:-1], "gates.accuracy=0.1")
    exact = int8.np.round
    monkeypatch.setattr(int8.np, "round", lambda values: exact(values / 80) * 63)
    monkeypatch.setattr("tensorcode.experiments.exports.target._LEAST_COSINE", 0)
    assert "more than max_drop=0.01" in failure(capsys, *again, "quantize=int8")
    assert not list(tmp_path.iterdir())
    run(*again, "quantize=int8", "max_drop=1")
    assert json.loads((tmp_path / "out/evaluation.json").read_text())["change"]["broken"] > 1


def test_only_an_untouched_export_is_replaced(again, tmp_path, capsys):
    run(*again)
    run(*again)
    for own in (tmp_path / "out/notes.txt", tmp_path / "out/README.md"):
        own.write_text("mine")
        assert "choose another output" in failure(capsys, *again)
        assert own.read_text() == "mine" and len(list(tmp_path.iterdir())) == 1
        own.unlink()


def test_validate_and_push_take_an_export(trained, hub, tmp_path, capsys):
    folder = shutil.copytree(trained[1], tmp_path / "copy")
    names = {path.name for path in folder.iterdir()}
    (folder / "private.txt").write_text("private")
    run("push", f"artifact={folder}", "repo_id=acme/onnx")
    assert hub.repositories["acme/onnx"] == {name: (folder / name).read_bytes() for name in names}
    hub.repositories["acme/onnx"]["tensorcode_config.json"] = b"{}"
    assert "holds an artifact" in failure(capsys, "push", f"artifact={folder}", "repo_id=acme/onnx")
    assert "is an export" in failure(capsys, "evaluate", f"artifact={folder}", "data.test=x")
    record = json.loads((folder / "evaluation.json").read_text())
    record["probe"]["output"]["confidence"] += 0.1
    (folder / "evaluation.json").write_text(json.dumps(record))
    assert "gives other results" in failure(capsys, "validate", f"artifact={folder}")
    (folder / "labels.json").write_text("[]")
    assert "labels.json is damaged" in failure(capsys, "validate", f"artifact={folder}")


def test_what_cannot_be_done_is_refused_before_any_work(trained, tmp_path, capsys):
    for settings, reason in [
        ({"format": "tflite"}, "format must be"),
        ({"format": "transformers"}, "Choose onnx"),
        ({"format": "onnx", "quantize": "int4"}, "quantize must be"),
        ({"format": "onnx", "adapter": True}, "for decoders"),
    ]:
        with pytest.raises((InputError, RunError), match=reason):
            experiments.export(trained[0], tmp_path / "out", **settings)
    data = f"data.train={write_jsonl(tmp_path / 'rows.jsonl', TEST)}"
    arguments = "train", "tool=decision", data, f"output_dir={tmp_path / 'run'}"
    assert "Choose onnx" in failure(capsys, *arguments, "export_format=sentence_transformers")
    assert "needs export_format" in failure(capsys, *arguments, "quantize=int8")
    assert not (tmp_path / "run").exists()
