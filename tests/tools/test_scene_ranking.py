import copy
import json
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.errors import InputError
from tensorcode.networks.batches import Padding, Ragged
from tensorcode.networks.scene.ranker import scene_batch
from tensorcode.tools import Scene

WORDS = ["the", "disk", "is", "full", "slow", "what"]
texts = st.lists(st.sampled_from([*WORDS, "odd"]), min_size=1, max_size=22).map(" ".join)
sizes = st.sampled_from([(4, 4), (9, 14), (12, 12)])
cases = st.tuples(sizes, texts, st.lists(texts, min_size=1, max_size=4))


def inputs(size=(9, 14), question="what is full", choices=("the disk", "slow")):
    seeded = torch.Generator().manual_seed(len(question))
    return {
        "pixels": torch.rand(3, *size, generator=seeded),
        "source_id": "photo",
        "question": question,
        "candidates": [{"id": f"c{i}", "text": text} for i, text in enumerate(choices)],
    }


def scores(receipt):
    return [candidate["predicted_score"] for candidate in receipt["candidates"]]


@pytest.fixture(scope="module")
def patches():
    torch.manual_seed(0)
    return Scene({"vocabulary": WORDS, "dimensions": 8, "patch_size": 4, "max_tokens": 6})


@pytest.fixture(scope="module")
def clip(tiny_clip):
    return Scene.from_foundation(tiny_clip, revision=None, dimensions=8)


@pytest.fixture(scope="module", params=["patches", "clip"])
def scene(request):
    return request.getfixturevalue(request.param)


@given(st.lists(cases, max_size=4), st.sampled_from([None, "zero", "bypass"]))
def test_a_batch_gives_the_receipts_of_single_calls(scene, drawn, ablation):
    given = [inputs(*case) for case in drawn]
    batched = scene.predict_batch(given, workspace_ablation=ablation)
    for one, receipt in zip(given, batched, strict=True):
        single = scene(one, workspace_ablation=ablation)
        assert scores(receipt) == pytest.approx(scores(single), abs=1e-5)
        assert sum(c["probability"] for c in receipt["candidates"]) == pytest.approx(1)
        for key in ("attention", "relations"):
            torch.testing.assert_close(torch.tensor(receipt[key]), torch.tensor(single[key]))
        for key in ("patch_coordinates", "attention_source_ids", "truncated"):
            assert receipt[key] == single[key]


def test_static_padding_and_bytes_leave_the_scores_alone(scene):
    rank, images = scene.rank, torch.randint(256, (2, 3, 12, 12), dtype=torch.uint8)
    ids = Ragged.of([t.ids for t in scene.mode.tokenize(["the disk is full is", "slow", "is is"])])
    rest = rank.perceive_questions(ids).take(ids.offsets[:2] % 3), rank.perceive_candidates(ids)
    choices = Ragged.of([[0, 1, 2], [2, 1]])
    exact = scene_batch(rank.perceive_images(images / 255), *rest, choices)
    static = scene_batch(rank.perceive_images(images), *rest, choices, Padding(static=True))
    torch.testing.assert_close(
        rank(static).scores[static["candidate_mask"]], rank(exact).scores[exact["candidate_mask"]]
    )


def test_patches_and_candidates_are_what_the_stored_layers_compute(patches):
    rank, pixels = patches.rank, inputs()["pixels"].unsqueeze(0)
    words = Ragged.of([[1, 2, 3], [4]])
    rows, _, _, states = rank.embed(scene_batch(pixels, words, words, Ragged.of([[0, 1]])))
    centres = torch.tensor(rank.patch_centres(9, 14)) / torch.tensor([9, 14])
    convolved = rank.image(pixels).flatten(2).transpose(1, 2)
    torch.testing.assert_close(rows, convolved + rank.position(centres) + rank.modality[0])
    for index, state in enumerate(states):
        _, last = rank.candidate_sequence(rank.text(torch.from_numpy(words[index])))
        torch.testing.assert_close(state, last[0])


@pytest.mark.parametrize("case", ["scene-patches", "scene-clip"])
def test_ablations_match_the_golden_scores(shared, case):
    folder = shared / "conformance" / case
    golden = json.loads((folder / "cases.json").read_text())
    scene, (entry,) = Scene.from_pretrained(folder / "artifact"), golden["ablations"]
    given = entry["inputs"] | {"pixels": torch.tensor(golden["values"]["photo"]["$tensor"])}
    for name, expected in entry["scores"].items():
        receipt = scene(given, workspace_ablation=None if name == "none" else name)
        assert scores(receipt) == pytest.approx(expected, abs=1e-4)


def test_saved_copied_and_pickled_tools_agree(scene, tmp_path):
    saved = Scene.from_pretrained(scene.save_pretrained(tmp_path))
    assert str(tmp_path.parent) not in json.dumps(saved.configuration())
    for twin in (saved, copy.deepcopy(scene), pickle.loads(pickle.dumps(scene))):
        assert twin.mode.network is twin.rank
        assert scores(twin(inputs())) == pytest.approx(scores(scene(inputs())), abs=1e-6)


def test_the_loss_is_the_receipts_surprise_and_trains_all_but_the_foundation(scene):
    scene = copy.deepcopy(scene).train()
    loss = scene.loss(inputs(), "c1")
    assert loss.neg().exp().item() == pytest.approx(scene(inputs())["candidates"][1]["probability"])
    loss.backward()
    for name, parameter in scene.named_parameters():
        assert (parameter.grad is None) == ("foundation" in name)


def test_clip_keeps_its_weights_and_normalisation(clip, tiny_clip):
    import transformers

    original = transformers.CLIPModel.from_pretrained(tiny_clip)
    torch.testing.assert_close(clip.rank.foundation.state_dict(), original.state_dict())
    assert clip.config["image_mean"] == [0.4, 0.5, 0.6]
    assert not clip.train().rank.foundation.training


def test_cut_texts_are_flagged(scene):
    receipt = scene(inputs(choices=("slow", "the " * 30)))
    assert receipt["input_truncated"]
    assert receipt["truncated"] == {"question": False, "candidate_ids": ["c1"]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pixels": torch.zeros(3, 8, 8, dtype=torch.uint8)}, "float tensor"),
        ({"pixels": "photo.png"}, "read_image"),
        ({"pixels": torch.zeros(8, 8, 3)}, "shape"),
        ({"pixels": torch.zeros(3, 3, 8)}, "from 4 to 256"),
        ({"pixels": torch.zeros(3, 8, 257)}, "from 4 to 256"),
        ({"pixels": torch.full((3, 8, 8), 255.0)}, r"within \[0, 1\]"),
        ({"pixels": torch.full((3, 8, 8), torch.nan)}, "finite"),
        ({"candidates": [{"id": str(i), "text": "a"} for i in range(65)]}, "limit is 64"),
        ({"candidate": []}, "did you mean 'candidates'"),
        ({"question": " "}, "question"),
    ],
)
def test_bad_inputs_are_named(patches, change, message):
    with pytest.raises(InputError, match=rf"inputs\[1\]: .*{message}"):
        patches.predict_batch([inputs(), inputs() | change])


def test_the_wrong_mode_or_foundation_is_explained(patches, tiny_bert, tiny_clip):
    with pytest.raises(InputError, match="writes no text"):
        patches.interpret(inputs())
    with pytest.raises(InputError, match="workspace_slots"):
        Scene({"vocabulary": WORDS, "workspace_slots": 2})
    with pytest.raises(InputError, match="needs a vision backbone"):
        Scene.from_foundation(tiny_bert)
    with pytest.raises(InputError, match=r"use Scene\.from_foundation"):
        Scene.from_language_foundation(tiny_clip)


def test_a_swapped_tokenizer_is_refused(clip):
    with pytest.raises(InputError, match="tokenizer_sha256"):
        Scene(clip.configuration(), {"tokenizer.json": b"{}"})
