import copy
import json
import pickle

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.artifacts.manifest import MANIFEST
from tensorcode.artifacts.transformers_version import restamped
from tensorcode.errors import InputError
from tensorcode.lightning.fitting.adapters import checkpoint_gradients
from tensorcode.networks.backbones import token_loss
from tensorcode.networks.backbones.registry import BACKBONES
from tensorcode.networks.batches import Padding, Ragged
from tensorcode.networks.chat import contextualised
from tensorcode.tools import Chatbot
from tests import tiny

PROMPTS = ["why did the disk fail", "slow", "what is down? the database was full of user 7"]
TARGETS = ["the disk was full", "network", "a b c d e f g"]
TEXTS = st.lists(st.sampled_from(tiny.WORDS.split()), min_size=1, max_size=20).map(" ".join)


@pytest.fixture(scope="module", params=["t5", "flan", "bart"])
def foundation(request, tmp_path_factory):
    return getattr(tiny, request.param)(tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def tiny_flan(tmp_path_factory):
    return tiny.flan(tmp_path_factory.mktemp("flan"))


@pytest.fixture(scope="module")
def bot(tiny_flan):
    torch.manual_seed(0)
    return Chatbot.from_foundation(tiny_flan, max_new_tokens=12).eval()


def tokenised(texts):
    return tiny.tokenizer(seq2seq=True)(texts, padding=True, return_tensors="pt")


def test_a_bypassed_bootstrap_is_its_foundation_before_and_after_saving(foundation, tmp_path):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(foundation)
    inputs = {key: tokenised(PROMPTS)[key] for key in ("input_ids", "attention_mask")}
    labels = tokenised(TARGETS).input_ids
    loss = model(**inputs, labels=labels.masked_fill(labels == 0, -100)).loss
    ids = model.generate(**inputs, max_new_tokens=6)
    texts = tiny.tokenizer(seq2seq=True).batch_decode(ids, skip_special_tokens=True)
    bot = Chatbot.from_foundation(foundation, max_new_tokens=6).eval()
    for tool in (bot, Chatbot.from_pretrained(bot.save_pretrained(tmp_path))):
        ours = tool.loss_batch(PROMPTS, TARGETS, workspace_ablation="bypass")
        torch.testing.assert_close(ours, loss)
        assert tool.generate_batch(PROMPTS, workspace_ablation="bypass") == texts
    assert bot.config["untied_lm_head"] == foundation.name.startswith("flan")
    assert str(foundation.parent) not in (tmp_path / MANIFEST).read_text()


@pytest.mark.parametrize("mode", ["contextualized_evidence", "slots"])
def test_the_lean_t5_has_the_gradients_of_transformers(tiny_flan, mode, monkeypatch):
    bot = Chatbot.from_foundation(tiny_flan, memory_mode=mode).eval()

    def gradients():
        bot.zero_grad()
        bot.loss_batch(PROMPTS, TARGETS).backward()
        return {name: p.grad for name, p in bot.named_parameters() if p.grad is not None}

    monkeypatch.setattr(token_loss, "TOKENS_AT_ONCE", 4)
    lean = gradients()
    monkeypatch.undo()
    monkeypatch.delitem(BACKBONES, "t5")
    torch.testing.assert_close(lean, gradients(), atol=1e-4, rtol=1e-3)


def test_gradient_checkpointing_changes_no_gradient_even_with_dropout(tiny_flan):
    bot, found = Chatbot.from_foundation(tiny_flan), []
    for _ in range(2):
        torch.manual_seed(0)
        found.append(torch.autograd.grad(bot.loss_batch(PROMPTS, TARGETS), [*bot.parameters()]))
        checkpoint_gradients(bot.foundation)
    torch.testing.assert_close(*found)


@given(prompts=st.lists(TEXTS, min_size=1, max_size=4), end=st.integers(3, 120))
def test_the_lean_loop_writes_the_tokens_of_generate(bot, prompts, end):
    with pytest.MonkeyPatch.context() as patch:
        # Many end tokens make the rows of a batch finish at different steps.
        patch.setattr(bot.foundation.generation_config, "eos_token_id", [*range(end, end + 12)])
        lean = bot.generate_batch(prompts)
        patch.delitem(BACKBONES, "t5")
        assert lean == bot.generate_batch(prompts)


def test_stored_generation_settings_stay_in_force(bot):
    config = bot.configuration()
    config["generation_config"] |= {"no_repeat_ngram_size": 1, "num_beams": 2, "top_k": None}
    strict = Chatbot(config)
    strict.load_state_dict(bot.state_dict())
    assert "top_k" not in strict.config["generation_config"]
    assert strict.generate_batch(PROMPTS) != bot.generate_batch(PROMPTS)


def test_batched_beams_equal_single_ones(bot):
    beams = bot.generate_beams(PROMPTS, count=3)
    assert beams == [bot.generate_beams([prompt], count=3)[0] for prompt in PROMPTS]
    assert [len(texts) for texts in beams] == [3, 3, 3]


def test_padding_changes_no_loss(bot):
    rows = [[t.ids for t in bot.tokenizer.encode(texts, 99)] for texts in (PROMPTS, TARGETS)]
    padded = bot.target_losses(bot.batch(*map(Ragged.of, rows), Padding(static=True)))
    alone = [bot.loss_batch([p], [t]) for p, t in zip(PROMPTS, TARGETS, strict=True)]
    torch.testing.assert_close(padded.mean(), torch.stack(alone))


def test_a_tokenizer_that_pads_left_gives_t5_the_same_replies(bot):
    words = tiny.tokenizer(seq2seq=True).backend_tokenizer
    words.enable_padding(direction="left", pad_token="[PAD]")
    left = Chatbot(bot.configuration() | {"tokenizer_json": words.to_str()})
    left.load_state_dict(bot.state_dict())
    assert left.encode_workspace(PROMPTS)["mask"][1].tolist()[-3:] == [0, 1, 1]
    assert left.generate_batch(PROMPTS) == bot.generate_batch(PROMPTS)


@pytest.mark.parametrize("scale", [0.0, 1.0, 1e30])
def test_the_memory_update_is_bounded_by_the_rows(scale):
    states, mask = torch.randn(1, 5, 8), torch.ones(1, 5, dtype=torch.bool)
    slots, gate = torch.randn(1, 2, 8, requires_grad=True), torch.tensor(0.5)
    memory = contextualised(states, mask, slots, lambda rows: rows * scale, gate)
    torch.testing.assert_close((memory - states).norm(), gate.tanh() * states.norm() * bool(scale))
    assert torch.autograd.grad(memory.sum(), slots)[0].isfinite().all()


def test_any_stamp_loads_and_sessions_survive_the_restamp(bot, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORCODE_READER_TRANSFORMERS", "5.0.0")
    old = Chatbot.from_pretrained(bot.save_pretrained(tmp_path / "old"))
    monkeypatch.delenv("TENSORCODE_READER_TRANSFORMERS")
    assert old.config["generation_config"]["transformers_version"] == "5.0.0"
    old("why")
    old.save_session(tmp_path / "chat.json")
    new = Chatbot.from_pretrained(old.save_pretrained(tmp_path / "new"))
    assert new.configuration() == bot.configuration()
    assert new.load_session(tmp_path / "chat.json").history == old.history
    scene = {"generation_config": {"transformers_version": "1"}}
    nested = {"generator": old.config, "scene": scene}
    assert restamped(nested) == {"generator": bot.config, "scene": scene}


def test_generation_leaves_the_mode_alone_and_uses_no_dropout(bot):
    training = copy.deepcopy(bot).train()
    assert training.generate_batch(PROMPTS) == bot.generate_batch(PROMPTS)
    assert all(module.training for module in training.modules())


def test_a_pickled_bot_chats_with_its_own_weights(bot):
    clone = pickle.loads(pickle.dumps(bot))
    assert clone("why") == bot.new_session()("why")
    assert clone._session.bot is clone and not bot.history


def test_a_limit_past_the_positions_of_bart_cuts_the_prompt(tmp_path):
    bot = Chatbot.from_foundation(tiny.bart(tmp_path), max_new_tokens=3)
    bot("disk " * 100)
    assert bot.last_result["input_truncated"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda bot: Chatbot({}), "foundation_config"),
        (lambda bot: Chatbot(bot.config | {"max_turn": 2}), "did you mean 'max_turns'"),
        (lambda bot: Chatbot(bot.config | {"max_turns": True}), "max_turns"),
        (lambda bot: Chatbot(bot.config | {"workspace": {"slot": 2}}), "workspace"),
        (lambda bot: Chatbot(bot.config | {"tokenizer_special_tokens": {}}), "pad_token"),
        (lambda bot: Chatbot(bot.config | {"foundation_config": {"model_type": "bert"}}), "model"),
        (lambda bot: bot.generate_batch("abc"), "inputs must be a list"),
        (lambda bot: bot.generate_batch([]), "at least 1"),
        (lambda bot: bot.generate_batch(["a"], workspace_ablation="half"), "workspace_ablation"),
        (lambda bot: bot.loss_batch(["a", "b"], ["c"]), "2 inputs but 1 targets"),
        (lambda bot: bot("a", context={"x": 1}), "context"),
    ],
)
def test_bad_input_is_named(bot, call, message):
    with pytest.raises(InputError, match=message):
        call(bot)


def test_the_configuration_is_plain_json_that_rebuilds_the_bot(bot):
    assert Chatbot(json.loads(json.dumps(bot.configuration()))).fingerprint == bot.fingerprint
