"""A Scene on a vision backbone: frozen or tuned, abstaining, and under review."""

import csv
import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from tensorcode.errors import InputError
from tensorcode.tools import Scene
from tests import tiny_vision
from tests.running import failure, read_jsonl, run, train, write_jsonl

COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}


def photos(folder, count, seed=0, colours=COLOURS):
    generator = np.random.default_rng(seed)
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            noisy = colour + generator.integers(-40, 40, (*generator.integers(20, 40, 2), 3))
            Image.fromarray(noisy.astype(np.uint8)).save(folder / name / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def dino(tmp_path_factory):
    return tiny_vision.backbone(tmp_path_factory.mktemp("dino"), "dinov2")


@pytest.fixture(scope="module")
def trained(dino, tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    colours = COLOURS | {"other": (128, 128, 128)}
    files = [
        f"data.{split}={photos(folder / split, count, count, colours)}"
        for split, count in (("train", 12), ("test", 5))
    ]
    settings = (f"foundation={dino}", "abstain.precision=0.9", "data.unknown_label=other")
    return folder, train(folder / "run", "tool=scene", *files, *settings)


@pytest.mark.parametrize("kind", ["dinov2", "vit", "resnet", "siglip"])
def test_features_are_those_of_the_published_model_and_processor(tmp_path, kind):
    folder = tiny_vision.backbone(tmp_path / "model", kind)
    saved = Scene.from_foundation(folder, labels=["a", "b"]).save_pretrained(tmp_path / "scene")
    scene, files = Scene.from_pretrained(saved), [*photos(tmp_path / "photos", 2).glob("*/*")]
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    pixels = processor([Image.open(file) for file in files], return_tensors="pt")["pixel_values"]
    model = transformers.AutoModel.from_pretrained(folder)
    output = getattr(model, "vision_model", model)(pixels)
    expected = output.last_hidden_state[:, 0] if kind == "vit" else output.pooler_output.flatten(1)
    found = scene.mode.features([scene.read_image(file) for file in files])
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    whole = [torch.tensor(np.array(Image.open(file))).permute(2, 0, 1) / 255 for file in files]
    assert torch.cosine_similarity(scene.mode.features(whole), expected).min() > 0.999


def test_a_frozen_backbone_fits_every_image_without_a_step(trained, tmp_path):
    folder, record = trained
    assert record["training"]["steps"] == 0 and record["linear"]["rows"] == 48
    test = record["metrics"]["test"]
    assert test["accuracy"] == 1 > 0.6 > record["ablations"]["blank_image"]["accuracy"]
    assert test["precision"] >= 0.9 and test["coverage"] >= 0.6 and test["unknown_auroc"] > 0.9
    artifact = f"artifact={folder / 'run/artifact'}"
    run("evaluate", artifact, f"data.test={folder / 'test'}", f"output_dir={tmp_path / 'again'}")
    again = json.loads((tmp_path / "again/evaluation.json").read_text())
    assert again["metrics"]["test"] == pytest.approx(test, abs=1e-4)
    run("predict", artifact, f"input={folder / 'test'}", f"output={tmp_path / 'out.jsonl'}")
    answered = [row for row in read_jsonl(tmp_path / "out.jsonl") if not row["abstained"]]
    assert len(answered) == round(20 * test["coverage"])
    run("validate", artifact)


def test_it_answers_only_its_own_question_with_its_own_labels(trained, reference):
    scene = Scene.from_pretrained(trained[0] / "run/artifact")
    inputs = {"pixels": scene.read_image(trained[0] / "test/red/0.png"), "source_id": "a"}
    some = [{"id": "1", "text": "green"}, {"id": "2", "text": "red"}]
    assert scene(inputs | {"candidates": some})["selected_id"] == "2"
    assert scene.loss(inputs, "red") < scene.loss(inputs, "blue")
    with pytest.raises(InputError, match="'a cat' is none of them"):
        scene(inputs | {"candidates": [{"id": "red", "text": "a cat"}]})
    with pytest.raises(InputError, match="only the question"):
        scene(inputs | {"question": "Which colour is missing?"})
    program = """
import sys
from tensorcode.tools import Scene
try:
    Scene.from_pretrained(sys.argv[1])
except ValueError:
    print("refused")"""
    assert reference("-c", program, trained[0] / "run/artifact") == "refused\n"


def test_review_finds_a_wrong_label_and_its_file_can_be_trained_on(trained, dino, tmp_path):
    given = photos(tmp_path / "given", 8, seed=3)
    (given / "red/0.png").rename(given / "blue/was-red.png")
    artifact, output = f"artifact={trained[0] / 'run/artifact'}", tmp_path / "review.csv"
    run("review", artifact, f"input={given}", f"output={output}", "count=3")
    with output.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert rows[0]["image"].endswith("was-red.png") and rows[0]["suggestion"] == "red"
    with output.open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"label": row["suggestion"]} for row in rows)
    files = f"data.train=[{given},{output}]"
    record = train(tmp_path / "run", "tool=scene", f"foundation={dino}", files)
    assert record["metrics"]["val"]["accuracy"] == 1


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_tuning_starts_from_the_linear_classifier(tmp_path, kind):
    folder = tiny_vision.backbone(tmp_path / "model", kind)
    files = (
        f"data.train={photos(tmp_path / 'train', 6)}",
        f"data.val={photos(tmp_path / 'val', 3, 1)}",
    )
    settings = (f"foundation={folder}", "freeze_foundation=false", "trainer.max_steps=2")
    record = train(tmp_path / "run", "tool=scene", *files, *settings, "model.image_size=24")
    assert record["metrics"]["val"]["accuracy"] >= record["baselines"]["linear"]["accuracy"] > 0.7
    before = Scene.from_foundation(folder, labels=[*COLOURS]).classifier.backbone.state_dict()
    last = torch.load(tmp_path / "run/checkpoints/last.ckpt")["state_dict"]
    changed = {n for n, t in before.items() if not t.equal(last[f"tool.classifier.backbone.{n}"])}
    assert changed and not any("running" in name for name in changed)


def test_a_new_label_joins_an_earlier_scene(trained, tmp_path):
    more = photos(tmp_path / "more", 12, colours={"yellow": (200, 200, 40)})
    files = f"data.train=[{trained[0] / 'train'},{more}]"
    train(tmp_path / "run", "tool=scene", f"init_from={trained[0] / 'run/artifact'}", files)
    scene = Scene.from_pretrained(tmp_path / "run/artifact")
    pixels = scene.read_image(more / "yellow/0.png")
    assert scene({"pixels": pixels, "source_id": "a"})["selected_id"] == "yellow"


def test_records_may_share_candidates_but_not_vary_them(trained, dino, tmp_path, capsys):
    candidates = [{"id": name[0], "text": f"It is {name}"} for name in COLOURS]
    rows = [
        {"image": str(file), "question": "Which?", "candidates": candidates, "target": name[0]}
        for name in COLOURS
        for file in sorted((trained[0] / "train" / name).iterdir())
    ]
    settings = ("tool=scene", f"foundation={dino}", f"data.train={tmp_path / 'rows.jsonl'}")
    write_jsonl(tmp_path / "rows.jsonl", rows)
    assert train(tmp_path / "run", *settings)["metrics"]["val"]["accuracy"] == 1
    write_jsonl(tmp_path / "rows.jsonl", [row | {"question": row["image"]} for row in rows])
    assert "choose a CLIP" in failure(capsys, "train", *settings, f"output_dir={tmp_path / 'no'}")
