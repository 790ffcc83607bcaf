"""Rankers, parts and image classifiers in the formats that hold them."""

import numpy as np
import pytest
import torch
import transformers

from tensorcode import experiments
from tensorcode.errors import InputError
from tensorcode.experiments.exports.onnx.encoder import POOLINGS
from tensorcode.networks.batches import Ragged
from tensorcode.networks.packing import pack
from tensorcode.networks.retrieval import pooling
from tensorcode.tools import Investigator, Planner, Scene
from tests import jobs, scenes, tiny, tiny_vision
from tests.exports.checking import assert_same_metrics, card_model, exported
from tests.ranking import INPUTS, ranker, scores
from tests.running import run, train

CASE = {
    "context": [INPUTS["question"], *(source["text"] for source in INPUTS["evidence"])],
    "candidates": [candidate["text"] for candidate in INPUTS["hypotheses"]],
}
PAIRS = [
    {"premise": "the disk is " + "full " * n, "hypothesis": "down" + " slow" * (n % 3)}
    for n in range(30)
]
FEEDBACK = [
    INPUTS | {"question": word, "hypotheses": INPUTS["hypotheses"][n % 2 :], "target": "user"}
    for n, word in enumerate(tiny.WORDS.split())
]


def test_a_ranker_scores_as_the_tool_does(tmp_path):
    tool = ranker()
    tool.extras["confidence"] = {"of_odds": 2.0, "threshold": 0.2}
    assert_same_metrics(experiments.export(tool, tmp_path / "out", format="onnx", test=FEEDBACK))
    (found,), receipt = card_model(tmp_path / "out")([CASE]), tool(INPUTS)
    assert np.allclose(found["scores"], scores(receipt), atol=1e-5)
    assert found["confidence"] == pytest.approx(receipt["confidence"], abs=1e-5)


def test_a_planner_is_measured_on_its_validation_rows_at_the_end_of_a_run(tmp_path, capsys):
    train(tmp_path / "run", *jobs.planner(tmp_path), "trainer.max_steps=2", "export_format=onnx")
    assert "rmse" in capsys.readouterr().out.partition("Artifact:")[2]
    tool = Planner.from_pretrained(tmp_path / "run/artifact")
    inputs = {"goal": INPUTS["question"], "evidence": INPUTS["evidence"]}
    (found,) = card_model(tmp_path / "run/onnx")([CASE])
    assert np.allclose(
        found["scores"], scores(tool(inputs | {"plans": INPUTS["hypotheses"]})), 1e-4
    )


def test_a_cross_ranker_reads_long_texts_in_the_same_pieces(tmp_path):
    foundation = tiny.encoder(tmp_path / "bert", num_hidden_layers=1, initializer_range=0.5)
    torch.manual_seed(0)
    tool = Investigator.from_foundation(foundation, architecture="cross", max_tokens=24).eval()
    for weight in (*tool.rank.links.parameters(), *tool.rank.score.parameters()):
        weight.data.normal_(std=0.3)
    record = experiments.export(tool, tmp_path / "out", format="onnx", test=FEEDBACK)
    assert_same_metrics(record)
    (found,) = card_model(tmp_path / "out")([CASE])
    assert np.allclose(found["scores"], scores(tool(INPUTS)), atol=1e-4)


@pytest.mark.parametrize("format", ["onnx", "transformers"])
def test_a_verifier_keeps_its_temperature_and_its_label_order(tmp_path, format):
    tool = ranker()
    tool.add_verifier(
        tiny.deberta_nli(tmp_path / "nli", num_hidden_layers=1, initializer_range=0.5)
    )
    tool.extras["job"], labels = "verifier", torch.arange(30) % 3
    tool.verifier.calibration.fit(tool.eval().verifier(PAIRS).detach(), labels)
    assert tool.verifier.calibration.temperature > 1.5
    rows = [pair | {"label": tiny.NLI_LABELS[n % 3]} for n, pair in enumerate(PAIRS)]
    assert_same_metrics(experiments.export(tool, tmp_path / "out", format=format, test=rows))
    results = card_model(tmp_path / "out")(PAIRS)
    for found, check in zip(results, tool.verifier.check(PAIRS), strict=True):
        own = check["distribution"]
        assert found["label"] == max(own, key=own.get)
        assert found["probabilities"].max() == pytest.approx(max(own.values()), abs=1e-4)
    if format == "transformers":
        classify = transformers.pipeline("text-classification", str(tmp_path / "out"))
        asked = {"text": PAIRS[0]["premise"], "text_pair": PAIRS[0]["hypothesis"]}
        assert classify(asked)["label"] == results[0]["label"]


@pytest.mark.parametrize("format", ["onnx", "sentence_transformers"])
def test_a_retrieval_encoder_keeps_its_pooling_and_prompts(tmp_path, format):
    tool, settings = ranker(), {"query_prefix": "why ", "document_prefix": "a ", "normalize": False}
    settings |= {"pooling": ["cls", "max"], "similarity": "dot"}
    tool.add_retrieval_encoder(tiny.encoder(tmp_path / "bert", num_hidden_layers=1), **settings)
    tool.extras["job"] = "retrieval"
    rows = [{"query": word, "positives": [f"{word} is down"]} for word in tiny.WORDS.split()]
    assert_same_metrics(experiments.export(tool, tmp_path / "out", format=format, test=rows))
    texts = [{"role": role, "text": "disk full"} for role in ("query", "document")]
    for one, found in zip(texts, card_model(tmp_path / "out")(texts), strict=True):
        wanted = tool.episodic_encoder.embed([one["text"]], one["role"])[0]
        assert np.allclose(found["embedding"], wanted, atol=1e-5)
    run("validate", f"artifact={tmp_path / 'out'}")


def test_int8_by_blocks_stays_close_whatever_else_is_in_the_batch(tmp_path):
    tool = ranker()
    tool.add_retrieval_encoder(tiny.encoder(tmp_path / "bert", num_hidden_layers=1, hidden_size=80))
    given = {"format": "onnx", "quantize": "int8", "tool": "retrieval"}
    record = experiments.export(tool, tmp_path / "out", **given)
    assert 0 < record["match"]["largest_difference"] < 0.01
    assert b"MatMulNBits" in (tmp_path / "out/model.onnx").read_bytes()
    assert "was not measured" in (tmp_path / "out/README.md").read_text()
    texts = [{"role": "query", "text": text} for text in ("disk full", "the network is slow")]
    model = card_model(tmp_path / "out")
    assert np.allclose(model(texts)[0]["embedding"], model(texts[:1])[0]["embedding"], atol=1e-4)


@pytest.mark.parametrize("kind", pooling.POOLINGS)
def test_each_pooling_is_the_same_on_padded_texts(kind):
    mask = torch.arange(5) < torch.tensor([[5], [1], [3]])
    states = torch.randn(3, 5, 4, generator=torch.Generator().manual_seed(0))
    wanted = pooling.POOLINGS[kind](states[mask], pack(Ragged.of([[0] * 5, [0], [0] * 3])))
    torch.testing.assert_close(POOLINGS[kind](states, mask.float()[..., None]), wanted)


@pytest.mark.parametrize("kind", ["resnet", "patches", "clip"])
def test_an_image_classifier_reads_files_as_the_tool_does(tmp_path, kind):
    rows = scenes.class_folders(tmp_path / "photos", 24)
    settings = ["trainer.max_steps=2"]
    if kind != "patches":
        folder = tmp_path / "model"
        made = tiny_vision.clip(folder) if kind == "clip" else tiny_vision.backbone(folder, kind)
        settings = [f"foundation={made}", *settings * (kind == "clip")]
    train(tmp_path / "run", "tool=scene", f"data.train={tmp_path / 'photos'}", *settings)
    artifact, test = tmp_path / "run/artifact", f"data.test={tmp_path / 'photos'}"
    assert_same_metrics(exported(artifact, tmp_path / "out", "onnx", test))
    files = [str(tmp_path / "photos" / row["image"]) for row in rows]
    tool = Scene.from_pretrained(artifact)
    for file, found in zip(files, card_model(tmp_path / "out")(files), strict=True):
        receipt = tool({"pixels": tool.read_image(file), "source_id": "photo"})
        chances = [candidate["probability"] for candidate in receipt["candidates"]]
        assert np.allclose(found["probabilities"], chances, atol=1e-3)


def test_a_scene_without_labels_is_refused(tmp_path):
    with pytest.raises(InputError, match="fixed set of labels"):
        experiments.export(Scene({"vocabulary": ["a"]}), tmp_path / "out", format="onnx")
