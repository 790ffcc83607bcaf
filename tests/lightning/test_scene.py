import json
import shutil

import numpy as np
import pytest
import torch

from tensorcode.datamodules.scene import SceneDataModule
from tensorcode.lightning.contract import Start
from tensorcode.lightning.scene import SceneModule
from tensorcode.lightning.scene.patch_grid import fine_grid, prefers_coarse_patches
from tensorcode.networks.scene.describer import Describer
from tensorcode.networks.scene.ranker import ClipRanker
from tensorcode.tools import Scene
from tests import scenes
from tests.running import failure, read_jsonl, run, train, write_jsonl


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """`train/` and `test/`, each a folder per class, and the training rows."""
    folder = tmp_path_factory.mktemp("scène [1]")
    scenes.class_folders(folder / "test", 30, seed=1)
    return folder, scenes.class_folders(folder / "train", 45)


@pytest.fixture(scope="module")
def trained(images, tmp_path_factory):
    output, data = (
        tmp_path_factory.mktemp("run"),
        [f"data.{s}={images[0]}" for s in ("train", "test")],
    )
    record = train(output, "tool=scene", *data, "batch_size=8", "trainer.max_epochs=12")
    return output, record


def prepared(folder, foundation=None, **model):
    data = SceneDataModule(folder, test=folder)
    data.load_records()
    module = SceneModule(SceneModule.build_tool(Start(foundation, model=model), data))
    module.use(data)
    return module.eval()


def test_it_learns_from_the_image_and_the_controls_show_it(trained):
    output, record = trained
    assert record["metrics"]["test"]["accuracy"] == 1
    assert list(record["ablations"]) == ["blank_image", "shuffled_image", "zero", "bypass"]
    assert record["ablations"]["blank_image"]["accuracy"] == pytest.approx(1 / 3)
    # The test images come sorted by class, so a shuffle among neighbours would score high.
    assert record["ablations"]["shuffled_image"]["accuracy"] < 0.6
    assert record["baselines"]["chance"]["accuracy"] == pytest.approx(1 / 3)
    assert (output / "report.html").read_text().count("data:image/png") >= 6


def test_predict_and_python_repeat_the_runs_preprocessing(trained, images, tmp_path):
    artifact, folder = trained[0] / "artifact", images[0] / "test"
    run("predict", f"artifact={artifact}", f"input={folder}", f"output={tmp_path / 'out.jsonl'}")
    predictions, scene = read_jsonl(tmp_path / "out.jsonl"), Scene.from_pretrained(artifact)
    assert len(predictions) == 30
    for prediction in predictions:
        assert prediction["source_id"].startswith(prediction["selected_id"])
        receipt = scene(
            {"pixels": scene.read_image(folder / prediction["source_id"]), "source_id": "x"}
        )
        expected = {one["id"]: one["probability"] for one in receipt["candidates"]}
        found = {one["id"]: one["probability"] for one in prediction["candidates"]}
        assert found == pytest.approx(expected, abs=1e-5)


def test_evaluate_validate_and_the_cards_snippet_work_on_the_artifact(
    trained, images, tmp_path, monkeypatch
):
    artifact, record = trained[0] / "artifact", trained[1]
    run("validate", f"artifact={artifact}")
    run("evaluate", f"artifact={artifact}", f"data.test={images[0]}", f"output_dir={tmp_path}")
    again = json.loads((tmp_path / "evaluation.json").read_text())
    assert again["metrics"]["test"] == pytest.approx(record["metrics"]["test"], abs=1e-5)
    monkeypatch.chdir(tmp_path)
    exec(record["usage"], {"tool": Scene.from_pretrained(artifact)})
    for name in ("README.md", "evaluation.json", "tensorcode_config.json"):
        assert images[0].parent.name not in (artifact / name).read_text()


def test_init_from_starts_where_the_artifact_left_off(trained, images, tmp_path):
    data = [f"data.{split}={images[0]}" for split in ("train", "test")]
    artifact = f"init_from={trained[0] / 'artifact'}"
    record = train(tmp_path, "tool=scene", artifact, *data, "trainer.max_steps=1")
    assert record["baselines"]["start"] == pytest.approx(trained[1]["metrics"]["test"], abs=1e-5)


def test_an_artifact_without_a_size_is_evaluated_on_images_as_they_are(images, tmp_path):
    rows = scenes.with_candidates(images[1][:8])
    records = write_jsonl(images[0] / "train" / "_own.jsonl", rows)
    scene = Scene({"vocabulary": ["red", "green", "blue"], "patch_size": 4})
    artifact = scene.save_pretrained(tmp_path / "artifact")
    run("evaluate", f"artifact={artifact}", f"data.test={records}", f"output_dir={tmp_path / 'e'}")
    losses = [
        scene.loss(
            {"pixels": scene.read_image(records.parent / row["image"]), "source_id": "x"}
            | {key: row[key] for key in ("question", "candidates")},
            row["target"],
        ).item()
        for row in rows
    ]
    record = json.loads((tmp_path / "e" / "evaluation.json").read_text())
    assert record["metrics"]["test"]["loss"] == pytest.approx(np.mean(losses), abs=1e-5)


def test_clip_perceives_each_image_once_and_exports(images, tiny_clip, tmp_path, monkeypatch):
    seen, perceive = [], ClipRanker.perceive_images
    monkeypatch.setattr(
        ClipRanker, "perceive_images", lambda *given: seen.append(len(given[1])) or perceive(*given)
    )
    settings = ["tool=scene", f"data.train={images[0]}", f"foundation={tiny_clip}", "batch_size=8"]
    settings += [f"data.cache_dir={tmp_path / 'cache'}", "optimizer.lr=0.01"]
    record = train(tmp_path / "run", *settings, "trainer.max_epochs=8")
    assert record["metrics"]["val"]["loss"] < record["baselines"]["untrained"]["loss"]
    assert sum(seen) < 3 * 45 < record["training"]["examples"]


def test_clip_starts_as_its_own_comparison_of_image_and_text(images, tiny_clip):
    module = prepared(images[0] / "test", str(tiny_clip))
    rank, (step,) = module.tool.rank, module.data.evaluation_steps("train")
    batch = step.batches[0]
    seen = rank.foundation.visual_projection(batch["images"][:, 0])
    read = rank.foundation.text_projection(batch["text"][batch["candidates"][0], 0])
    own = (seen - seen.mean(0)) @ read.T / seen.norm(dim=1).mean() / read.norm(dim=1).mean()
    scores = rank(batch).scores
    expected = own * rank.foundation.logit_scale.exp()
    torch.testing.assert_close(scores - scores.mean(0), expected, atol=0.1, rtol=0.05)
    assert expected.std() > 0.5


def test_captions_are_ranked_among_each_other(images, tmp_path):
    rows = [
        {"file_name": row["image"], "text": f"a {row['target']} square, number {number}"}
        for number, row in enumerate(images[1])
    ]
    folder = shutil.copytree(images[0] / "train", tmp_path / "captioned")
    write_jsonl(folder / "metadata.jsonl", rows)
    record = train(tmp_path / "run", "tool=scene", f"data.train={folder}", "trainer.max_steps=2")
    assert record["baselines"]["chance"]["accuracy"] == pytest.approx(1 / 16)
    assert "labels" not in Scene.from_pretrained(tmp_path / "run" / "artifact").extras


@pytest.mark.parametrize(
    "tuning", ["freeze_foundation=true", "freeze_foundation=false", "lora.rank=2"]
)
def test_language_training_lowers_the_loss_and_opens_the_gate(
    images, tiny_idefics3, tmp_path, tuning
):
    settings = ["tool=scene", f"data.train={images[0]}", f"foundation={tiny_idefics3}", tuning]
    settings += ["model.max_new_tokens=12", "model.tiles_per_side=1", "batch_size=8"]
    record = train(tmp_path, *settings, "trainer.max_epochs=3")
    assert record["metrics"]["val"]["loss"] < record["baselines"]["untrained"]["loss"]
    scene = Scene.from_pretrained(tmp_path / "artifact")
    assert record["gate"] == scene.language.gate.tanh().item() != 0
    before = Scene.from_language_foundation(tiny_idefics3).language.model.state_dict()
    after = scene.language.model.state_dict()
    changed = {name.split(".")[1] for name in before if not before[name].equal(after[name])}
    assert changed - {"weight"} == (set() if tuning.endswith("true") else {"text_model"})


def test_kept_features_give_the_losses_of_single_calls(images, tiny_idefics3, monkeypatch):
    module = prepared(images[0] / "test", str(tiny_idefics3), max_new_tokens=12)
    scene = module.tool
    scene.language.gate.data.fill_(1)
    with monkeypatch.context() as patched:
        patched.delattr(Describer, "perceive")
        own, shuffled = module.evaluate("val", [None, "shuffled_image"])
    for row, record in enumerate(module.data.records("val")):
        pixels = scene.read_image(record.inputs["image"])
        loss = scene.loss({"pixels": pixels, "source_id": "x"}, record.target).item()
        assert own.rows["loss"][row] / own.rows["tokens"][row] == pytest.approx(loss, abs=1e-4)
        assert own.rows["loss"][row] != shuffled.rows["loss"][row]


@pytest.mark.parametrize(
    ("size", "expected"),
    [((28, 28), ((28, 28), 7)), ((192, 256), ((32, 32), 8)), ((64, 256), ((16, 64), 8))],
)
def test_the_grid_keeps_the_shape_in_about_sixteen_patches(size, expected):
    assert fine_grid(size, False, None) == expected


def test_patches_are_coarse_only_where_the_layout_tells_the_class():
    generator = torch.Generator().manual_seed(0)
    pixels = torch.rand(120, 1, 16, 16, generator=generator) / 10
    sides, stripes = pixels.clone(), pixels.clone()
    for number in range(120):
        top, left = 4 * torch.randint(4, (2,), generator=generator)
        sides[number, 0, :8, 8 * (number % 2) :][:, :8] = 1
        patch = stripes[number, 0, top : top + 4, left : left + 4]
        (patch if number % 2 else patch.T)[::2] = 1
    answers = ["a", "b"] * 60
    assert prefers_coarse_patches(sides, answers, 4)
    assert not prefers_coarse_patches(stripes, answers, 4)


def damage(folder):
    (folder / "red" / "0.png").write_bytes((folder / "red" / "0.png").read_bytes()[:60])


def one_class(folder):
    shutil.rmtree(folder / "green")
    shutil.rmtree(folder / "blue")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (damage, "0.png cannot be read"),
        (one_class, "at least two are needed"),
        (
            lambda folder: (
                (folder / "blue").rename(folder / "r e d")
                and (folder / "red").rename(folder / "R  E D")
            ),
            "alike",
        ),
    ],
)
def test_a_fault_in_the_images_stops_the_run_with_its_name(
    images, tmp_path, capsys, spoil, message
):
    spoil(folder := shutil.copytree(images[0] / "train", tmp_path / "spoilt"))
    data = [f"data.train={folder}", f"data.test={images[0]}", f"output_dir={tmp_path / 'run'}"]
    assert message in failure(capsys, "train", "tool=scene", *data)
