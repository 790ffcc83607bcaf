import copy
import pickle

import pytest
import torch
import transformers
from PIL import Image

from tensorcode.errors import InputError
from tensorcode.networks.batches import Ragged
from tensorcode.networks.scene.describer import target_batch
from tensorcode.tools import Scene


def inputs(size=(10, 12), question="what is slow?"):
    pixels = torch.randint(256, (3, *size), generator=torch.Generator().manual_seed(0)) / 255
    return {"pixels": pixels, "source_id": "photo", "question": question}


MIXED = [inputs(), inputs((3, 20), "why"), inputs((16, 5), "the user is down and slow")]


@pytest.fixture(scope="module")
def imported(tiny_idefics3):
    torch.manual_seed(0)
    return Scene.from_language_foundation(tiny_idefics3, revision=None, max_new_tokens=12)


@pytest.fixture(scope="module")
def opened(imported):
    scene = copy.deepcopy(imported)
    scene.language.gate.data.fill_(1.0)
    scene.language.up.module.weight.data.mul_(20)
    return scene


def foundation_inputs(scene, given):
    """What transformers itself makes of one input."""
    processor = scene.mode.processor._processor
    content = [{"type": "image"}, {"type": "text", "text": given["question"]}]
    prompt = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    image = Image.fromarray((given["pixels"] * 255).round().byte().permute(1, 2, 0).numpy())
    return processor(
        text=prompt, images=[image], return_tensors="pt", input_data_format="channels_last"
    )


@pytest.mark.parametrize("given", MIXED)
def test_a_shut_gate_gives_the_foundations_own_tokens_and_loss(imported, tiny_idefics3, given):
    model = transformers.Idefics3ForConditionalGeneration.from_pretrained(tiny_idefics3)
    batch = foundation_inputs(imported, given)
    prompt = batch.pop("input_ids")
    ids = model.generate(prompt, **batch, max_new_tokens=12)[0, prompt.shape[1] :]
    receipt = imported.interpret(given)
    assert receipt["interpretation"] == imported.mode.processor.decode(ids.tolist()) != ""
    assert not receipt["workspace"]["active"]

    target = torch.tensor([imported.mode.target_ids("the disk")])
    labels = torch.cat([torch.full_like(prompt, -100), target], 1)
    own = model(torch.cat([prompt, target], 1), pixel_values=batch["pixel_values"], labels=labels)
    torch.testing.assert_close(imported.loss(given, "the disk"), own.loss)


def test_a_batch_gives_the_receipts_of_single_calls(opened):
    for given, receipt in zip(MIXED, opened.predict_batch(MIXED), strict=True):
        single = opened(given)
        workspaces = receipt.pop("workspace"), single.pop("workspace")
        assert receipt == single
        assert workspaces[0]["visual_tokens"] == workspaces[1]["visual_tokens"]
        torch.testing.assert_close(*(torch.tensor(one["attention"]) for one in workspaces))


def test_a_padded_batch_of_kept_features_has_the_single_losses(opened):
    mode, targets = opened.mode, ["the disk is full", "down", "a user"]
    pictures = [mode.processor.picture((one["pixels"] * 255).byte().numpy()) for one in MIXED]
    questions = [mode.question_ids(one["question"]) for one in MIXED]
    wanted = Ragged.of([mode.target_ids(target) for target in targets])
    batch = target_batch(
        [opened.language.perceive(picture.tiles) for picture in pictures],
        Ragged.of([mode.prompt(q, p.ids, 0) for q, p in zip(questions, pictures, strict=True)]),
        wanted,
    )
    singles = torch.stack([opened.loss(*pair) for pair in zip(MIXED, targets, strict=True)])
    means = opened.language.target_losses(batch) / torch.from_numpy(wanted.lengths)
    torch.testing.assert_close(means, singles, atol=1e-4, rtol=1e-4)


def test_bypass_undoes_an_open_gate(imported, opened):
    def said(scene, ablation=None):
        return [
            r["interpretation"] for r in scene.predict_batch(MIXED, workspace_ablation=ablation)
        ]

    assert said(opened, "bypass") == said(imported) != said(opened)
    assert said(opened, "zero") != said(opened)


def test_saved_and_pickled_tools_agree_and_hold_no_local_path(opened, tiny_idefics3, tmp_path):
    folder = opened.save_pretrained(tmp_path)
    for twin in (Scene.from_pretrained(folder), pickle.loads(pickle.dumps(opened))):
        assert twin(inputs())["interpretation"] == opened(inputs())["interpretation"]
        torch.testing.assert_close(twin.loss(inputs(), "why"), opened.loss(inputs(), "why"))
    for path in folder.rglob("*.json"):
        assert str(tiny_idefics3.parent) not in path.read_text()


def test_tiles_per_side_is_kept_in_the_artifact(imported, tiny_idefics3, tmp_path):
    Scene.from_language_foundation(tiny_idefics3, tiles_per_side=1).save_pretrained(tmp_path)
    single = Scene.from_pretrained(tmp_path).interpret(inputs(), max_new_tokens=1)
    assert single["workspace"]["visual_tokens"] == 4
    assert imported(inputs())["workspace"]["visual_tokens"] == 20


@pytest.mark.parametrize(
    ("question", "target", "message"),
    [
        ("a" * 4097, "a", "max_question_chars"),
        ("a " * 400, "a", "400 positions"),
        ("is <image> slow", "a", "must not hold the token"),
        ("why", "a " * 12, "max_new_tokens is 12"),
        ("why", " ", "not blank"),
    ],
    ids=lambda value: value[:20],
)
def test_nothing_is_cut(imported, question, target, message):
    with pytest.raises(InputError, match=message):
        imported.loss(inputs(question=question), target)


def test_a_swapped_processor_file_is_refused(imported):
    assets = imported.assets() | {"processor/chat_template.jinja": b"{{ 1 }}"}
    with pytest.raises(InputError, match="hashes"):
        Scene(imported.configuration(), assets)
