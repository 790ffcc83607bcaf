"""A Chatbot can write what it is taught, and a built tokenizer gives no record away."""

import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.datamodules.agent import AgentDataModule
from tensorcode.datamodules.chat import ChatDataModule
from tensorcode.lightning.agent import AgentModule
from tensorcode.lightning.chatbot import ChatbotModule
from tensorcode.lightning.contract import Start
from tensorcode.networks.backbones.foundation import Foundation
from tensorcode.text.tokenizer import StoredTokenizer
from tensorcode.text.writable import with_every_character
from tensorcode.tools import Chatbot
from tests import tiny
from tests.running import failure, train, write_jsonl

REPLY = "{disk\nfull}"


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    return tiny.sentencepiece_t5(tmp_path_factory.mktemp("t5"))


@pytest.fixture(scope="module")
def gained(t5):
    stored = Foundation.find(t5).tokenizer_fields()["tokenizer_json"]
    return StoredTokenizer(with_every_character(stored, normalise=False, spacing=True))


def built(module, data_class, path, **start):
    data = data_class(path, path)
    data.load_records()
    return module.build_tool(Start(**start), data)


@given(st.lists(st.sampled_from([*"a{}<\\é磁…😀", "<0x41>", "a b", "a  b", "\n", "\n  a", "\t"])))
def test_a_tokenizer_that_has_gained_characters_writes_any_text(gained, pieces):
    text = f"why{''.join(pieces)}disk"
    assert gained.decode(gained.bare([text])[0]) == text


@pytest.mark.parametrize("setting", ["seed=0", "lora.rank=8"])
def test_replies_in_json_are_learnt_with_their_braces(t5, tmp_path, setting):
    path = write_jsonl(tmp_path / "rows.jsonl", [{"input": "why", "target": REPLY}])
    files = (f"data.train={path}", f"data.val={path}", "model.max_new_tokens=24")
    length = ("trainer.max_epochs=80", "trainer.check_val_every_n_epoch=80", "optimizer.lr=0.02")
    record = train(tmp_path / "run", "tool=chatbot", f"foundation={t5}", *files, *length, setting)
    assert Chatbot.from_pretrained(tmp_path / "run/artifact")("why") == REPLY
    assert record["metrics"]["val"]["exact_match"] == 1


def test_gaining_characters_leaves_the_known_tokens_alone(t5, tmp_path):
    path = write_jsonl(tmp_path / "rows.jsonl", [{"input": "why", "target": "{disk is full}"}])
    before = Chatbot.from_foundation(t5)
    after = built(ChatbotModule, ChatDataModule, path, foundation=str(t5))
    known = len(before.tokenizer)
    assert after.tokenizer.bare(["why\na Disk"]) == before.tokenizer.bare(["why\na Disk"])
    for name in ("shared.weight", "lm_head.weight"):
        old, new = (bot.foundation.get_parameter(name)[:known] for bot in (before, after))
        assert torch.equal(old, new)


def test_characters_that_cannot_be_gained_are_named(t5, tiny_t5, tmp_path, capsys):
    path = write_jsonl(tmp_path / "rows.jsonl", [{"input": "why", "target": "{the disk}\nis €"}])
    command = ("train", "tool=chatbot", f"data.train={path}", f"data.val={path}")
    command += (f"output_dir={tmp_path / 'run'}",)
    assert "write '\\n', '€' in" in failure(capsys, *command, f"foundation={tiny_t5}")
    assert "'{', '}'" in failure(capsys, *command, f"foundation={t5}", "freeze_foundation=true")


def test_built_tokenizers_hold_only_what_records_share(tmp_path):
    rows = [{"input": f"why did {name} fail", "target": "disk é"} for name in ("a", "b")]
    rows.append({"input": "Zyxwv Zyxwv Zyxwv Ж", "target": "Zyxwv"})
    path = write_jsonl(tmp_path / "rows.jsonl", rows)
    bot = built(ChatbotModule, ChatDataModule, path, model={"dimensions": 8, "layers": 1})
    pieces = json.loads(bot.config["tokenizer_json"])["model"]["vocab"]
    assert "Ġdisk" in pieces and not any("Zy" in piece or "wv" in piece for piece in pieces)
    assert bot.tokenizer.decode(bot.tokenizer.bare(["Zyxwv Ж"])[0]) == "Zyxwv Ж"
    characters = built(AgentModule, AgentDataModule, path).tokenizer.configuration()["characters"]
    assert [c for c in characters if not c.isascii()] == ["é"]
    assert list(characters) == sorted(characters)
