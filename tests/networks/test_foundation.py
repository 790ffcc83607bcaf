"""A foundation is loaded whole or not at all."""

import json
import shutil
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub import HfApi
from safetensors.torch import load_file, save_file

from tensorcode.agent import Agent
from tensorcode.artifacts import hub as hub_module
from tensorcode.errors import InputError
from tensorcode.networks.backbones.foundation import Foundation
from tensorcode.tools import Chatbot, Decision
from tests import tiny

CLASSIFIER = "AutoModelForSequenceClassification"


def rewritten(source, folder, rename):
    shutil.copytree(source, folder)
    weights = load_file(source / "model.safetensors")
    save_file({rename(k): v for k, v in weights.items() if rename(k)}, folder / "model.safetensors")
    return folder


def test_weights_under_other_names_or_left_out_are_refused(tiny_bert, tiny_t5, tmp_path):
    renamed = rewritten(tiny_bert, tmp_path / "renamed", lambda name: f"student.{name}")
    for architecture in ("standard", "cross"):
        with pytest.raises(InputError, match=r"would be random\. It has others, such as student"):
            Decision.from_foundation(renamed, architecture=architecture)
    half = rewritten(tiny_t5, tmp_path / "half", lambda name: "decoder" not in name and name)
    with pytest.raises(InputError, match=r"such as decoder\."):
        Chatbot.from_foundation(half)


def test_only_a_head_that_was_never_there_may_be_new(tiny_bert, tiny_nli, tmp_path):
    no_pooler = rewritten(tiny_bert, tmp_path / "mlm", lambda name: "pooler" not in name and name)
    for folder in (no_pooler, tiny_nli):
        for architecture in ("standard", "cross"):
            tool = Decision.from_foundation(folder, architecture=architecture)
            table = tool.rank.foundation.model.get_input_embeddings().weight
            stored = load_file(folder / "model.safetensors")
            assert table.equal(next(v for k, v in stored.items() if "word_embeddings" in k))
    scorer = tiny.encoder(tmp_path / "scorer", auto_class=CLASSIFIER, num_labels=1)
    lost = rewritten(scorer, tmp_path / "lost", lambda name: name.replace("classifier", "head"))
    with pytest.raises(InputError, match=r"classifier\.bias"):
        Decision.from_foundation(lost, architecture="cross")
    config = json.loads((scorer / "config.json").read_text())
    (scorer / "config.json").write_text(json.dumps(config | {"intermediate_size": 8}))
    with pytest.raises(InputError, match="would be random"):
        Decision.from_foundation(scorer, architecture="cross")


@pytest.fixture
def pickled(tiny_bert, tmp_path):
    folder = shutil.copytree(tiny_bert, tmp_path / "original")
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    return folder


def test_pickled_weights_are_refused_with_the_way_to_convert_them(pickled):
    with pytest.raises(InputError, match=r"\.bin.*save_pretrained"):
        Decision.from_foundation(pickled)


@pytest.mark.parametrize(
    ("author", "parent", "used"),
    [
        ("SFconvertbot", "original", True),
        ("SFconvertbot", "older", False),
        ("x", "original", False),
    ],
)
def test_the_hubs_own_conversion_of_that_commit_is_used(
    pickled, tiny_bert, monkeypatch, author, parent, used
):
    folders = {None: pickled, "converted": tiny_bert}
    proposal = SimpleNamespace(author=author, git_reference="refs/pr/1")
    commits = [SimpleNamespace(commit_id=name) for name in ("converted", parent)]
    monkeypatch.setattr(hub_module, "download", lambda *_, revision, **__: folders[revision])
    monkeypatch.setattr(HfApi, "get_repo_discussions", lambda *_, **__: [proposal])
    monkeypatch.setattr(HfApi, "list_repo_commits", lambda *_, **__: commits)
    assert Foundation.find("someone/model").folder == (tiny_bert if used else pickled)


def test_only_the_subfolders_of_modules_and_templates_are_fetched(hub, tiny_bert):
    files = {path.name: path.read_bytes() for path in tiny_bert.iterdir()}
    wanted = ("1_Pooling/config.json", "2_Dense/model.safetensors")
    wanted += ("additional_chat_templates/tool_use.jinja",)
    others = ("onnx/config.json", "assets/a.txt", "2_Dense/pytorch_model.bin")
    hub.repositories["someone/model"] = files | {name: name.encode() for name in wanted + others}
    folder = Foundation.find("someone/model").folder
    assert {str(path.relative_to(folder)) for path in folder.glob("*/*")} == set(wanted)


def test_a_masked_language_model_is_no_decoder(tiny_bert, tmp_path):
    from transformers import AutoTokenizer, BertForMaskedLM

    BertForMaskedLM.from_pretrained(tiny_bert).save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(tiny_bert).save_pretrained(tmp_path)
    for kind in (Agent, Chatbot):
        with pytest.raises(InputError, match="cannot write text"):
            kind.from_foundation(tmp_path)
