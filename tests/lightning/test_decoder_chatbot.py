"""A Chatbot on a decoder, taught by example and by preference."""

import io
import json

import numpy as np
import pytest
import torch
import transformers
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import LambdaCallback

from tensorcode.datamodules.chat import ChatDataModule
from tensorcode.datamodules.preferences import PreferenceDataModule
from tensorcode.errors import InputError
from tensorcode.lightning.chatbot import ChatbotModule
from tensorcode.lightning.preferences import PreferenceModule
from tensorcode.networks.batches import EXACT, Padding, Ragged
from tensorcode.tools import Chatbot, Investigator, load_tool
from tests import tiny_chat
from tests.running import failure, read_jsonl, run, train, write_jsonl

ROLES = ("user", "assistant")
SYSTEM = {"role": "system", "content": "Be brief."}


def said(*texts):
    return [{"role": ROLES[n % 2], "content": text} for n, text in enumerate(texts)]


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return tiny_chat.chat_model(tmp_path_factory.mktemp("qwen"), "qwen")


def log_probability(model, words, messages):
    """Of the last message and its end token, by transformers alone."""
    prompt = words.apply_chat_template(messages[:-1], add_generation_prompt=True)["input_ids"]
    ids = torch.tensor([words.apply_chat_template(messages)["input_ids"][:-1]])
    logits = model(ids).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(1).gather(1, ids[0, len(prompt) :, None]).sum()


def reference_of(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    return model, transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("style", ["qwen", "llama", "gemma"])
def test_replies_are_those_of_transformers(tmp_path, style):
    folder = tiny_chat.chat_model(tmp_path / "model", style)
    model, words = reference_of(folder)
    saved = Chatbot.from_foundation(folder, max_new_tokens=6).save_pretrained(tmp_path / "bot")
    bot, texts, pieces = load_tool(saved), [], []
    for question in ("why did it fail", "and then?"):
        inputs = words.apply_chat_template(
            said(*texts, question), add_generation_prompt=True, return_tensors="pt"
        )
        ids = model.generate(**inputs, max_new_tokens=6)[0, inputs["input_ids"].shape[1] :]
        texts += [question, words.decode(ids, skip_special_tokens=True).strip()]
        assert bot.session(question, on_text=pieces.append) == texts[-1]
    assert "".join(pieces) == texts[1] + texts[3]
    assert bot.generate_batch(["a", texts[0]])[1] == texts[1]
    assert isinstance(bot, Chatbot) and len(bot.generate_beams(["a"], count=3)[0]) == 3


def test_only_the_assistants_tokens_are_learnt_and_each_is_read_once(qwen, tmp_path):
    long, short = said("why", "disk", "so", "no", "what", "it is full"), said("a", "b")
    long[3]["weight"] = 0
    path = write_jsonl(tmp_path / "rows.jsonl", [{"messages": long}, {"messages": short}])
    data, module = ChatDataModule(path, path), ChatbotModule(Chatbot.from_foundation(qwen).eval())
    module.use(data)
    assert (len(data.table("train")), len(data.table("val"))) == (2, 3)
    expected = sum(log_probability(*reference_of(qwen), m) for m in (long[:2], long, short))
    for padding in (EXACT, Padding(static=True)):
        terms = module.loss_terms(data.collate("train", np.arange(2), padding))
        torch.testing.assert_close(terms.total, -expected)
        assert terms.weight == 3 + 11 + 2


def test_a_long_conversation_loses_its_oldest_turns_and_never_its_frame(qwen):
    bot = Chatbot.from_foundation(qwen, max_input_tokens=64, max_new_tokens=2)
    bot("why")
    bot("x" * 200)
    (seen,) = bot.last_result["evidence"]
    assert bot.last_result["input_truncated"] and seen["text"] == "x" * len(seen["text"])
    (prompt,) = bot.chat_prompts([[{"role": "user", "text": "x" * 200}]])
    expected = reference_of(qwen)[1].apply_chat_template(
        said(seen["text"]), add_generation_prompt=True
    )
    assert prompt.tokens.ids == expected["input_ids"] and len(prompt.tokens.ids) == 64


@pytest.mark.parametrize("style", ["gemma", "base"])
def test_a_run_learns_and_every_command_agrees(tmp_path, style, monkeypatch, capsys):
    folder = tiny_chat.chat_model(tmp_path / "model", style)
    rows = [{"messages": [SYSTEM, *said(q, a)]} for q, a in (("why", "{disk}"), ("when", "now"))]
    path = write_jsonl(tmp_path / "rows.jsonl", rows)
    settings = (f"foundation={folder}", f"data.train={path}", f"data.val={path}")
    settings += ("trainer.max_epochs=150", "trainer.check_val_every_n_epoch=150")
    settings += ("optimizer.lr=0.005", "model.max_new_tokens=9", "trainer.precision=32")
    record = train(tmp_path / "run", "tool=chatbot", *settings)
    assert record["metrics"]["val"]["exact_match"] == 1 > record["baselines"]["untrained"]["f1"]
    artifact = f"artifact={tmp_path / 'run/artifact'}"
    asked = write_jsonl(tmp_path / "asked.jsonl", [{"input": "when"}])
    run("predict", artifact, f"input={asked}", f"output={tmp_path / 'out.jsonl'}")
    assert read_jsonl(tmp_path / "out.jsonl")[0]["text"] == "now"
    run("validate", artifact)
    capsys.readouterr()
    monkeypatch.setattr("sys.stdin", io.StringIO("why\n"))
    run("chat", artifact, f"session={tmp_path / 'chat.json'}")
    assert capsys.readouterr().out == "{disk}\n"
    bot = Chatbot.from_pretrained(tmp_path / "run/artifact").load_session(tmp_path / "chat.json")
    bot("when")
    assert bot.last_result["evidence"][0]["text"] == bot.system == "Be brief."


def test_the_reference_refuses_a_decoder(qwen, tmp_path, reference):
    program = """
import sys
from tensorcode.tools import Chatbot
try:
    Chatbot.from_pretrained(sys.argv[1])
except ValueError as error:
    print(error)"""
    saved = Chatbot.from_foundation(qwen).save_pretrained(tmp_path)
    assert "architecture_version" in reference("-c", program, saved)


def test_a_decoder_can_write_proposals(qwen):
    tool = Investigator.without_ranker()
    writer = tool.add_generator(qwen, max_new_tokens=3)
    assert Investigator(tool.configuration()).generator.is_decoder
    prompts = Ragged.of_ids(writer.tokenizer.encode(["why"], 99))
    (((text, likelihood), _),) = writer.likely_beams(prompts, 2)
    expected = log_probability(*reference_of(qwen), said("why", text)).exp().item()
    assert likelihood == pytest.approx(expected, rel=1e-3)
    with pytest.raises(InputError, match="no workspace"):
        writer.generate_batch(["why"], workspace_ablation="zero")


@pytest.mark.parametrize("name", ["qwen", "tiny_t5"])
def test_frozen_weights_are_in_bf16_only_while_adapters_train(request, name, tmp_path):
    bot, seen = Chatbot.from_foundation(request.getfixturevalue(name), max_new_tokens=2), []
    before = {name: p.detach().clone() for name, p in bot.named_parameters()}
    path = write_jsonl(tmp_path / "rows.jsonl", [{"input": "why", "target": "disk"}])
    module = ChatbotModule(bot, lora={"rank": 2}, gradient_checkpointing=True)
    layers = [part for part in bot.modules() if hasattr(part, "base_layer")]

    def look(*_):
        seen.extend(
            (own.base_layer.weight.dtype, own.lora_A.default.weight.dtype) for own in layers
        )

    options = {"logger": False, "enable_progress_bar": False, "default_root_dir": tmp_path}
    callbacks = [LambdaCallback(on_train_batch_end=look)]
    trainer = Trainer(max_steps=2, precision="bf16-mixed", callbacks=callbacks, **options)
    trainer.fit(module, ChatDataModule(path, path))
    assert set(seen) == {(torch.bfloat16, torch.float32)}
    stored = torch.load(trainer.checkpoint_callback.best_model_path)["state_dict"]
    for name, weight in bot.named_parameters():
        if not weight.requires_grad:
            original = before[name.replace(".base_layer", "")]
            assert weight.equal(original) and stored[f"tool.{name}"].float().equal(original)


PAIRS = [("why", "disk", "no idea"), ("so what", "it is full", "x"), ("when", "now", "never")]


def judged(path, thumbs):
    if thumbs:
        rows = [
            {"prompt": q, "completion": a, "label": a == own}
            for q, own, b in PAIRS
            for a in (own, b)
        ]
        return write_jsonl(path, rows)
    return write_jsonl(path, [{"prompt": q, "chosen": a, "rejected": b} for q, a, b in PAIRS])


@pytest.mark.parametrize("thumbs", [False, True])
def test_the_losses_are_those_of_the_papers_however_a_step_is_divided(qwen, tmp_path, thumbs):
    path, bot = judged(tmp_path / "rows.jsonl", thumbs), Chatbot.from_foundation(qwen)
    data, module = (
        PreferenceDataModule(path, path, micro_batch_size=2),
        PreferenceModule(bot, beta=0.3),
    )
    module.use(data)
    start, words = reference_of(qwen)
    torch.manual_seed(2)
    for weight in bot.parameters():
        weight.data += 0.02 * torch.randn_like(weight)
    bot.foundation.lm_head.weight.data *= 0.5

    def reward(question, reply):
        now, then = (
            log_probability(m, words, said(question, reply)) for m in (bot.foundation, start)
        )
        return now - then

    if thumbs:
        rows = [(q, reply, sign) for q, a, b in PAIRS for reply, sign in ((a, 1), (b, -1))]
        drift = torch.stack([reward(q, rows[n - 1][1]) for n, (q, *_) in enumerate(rows)]).mean()
        assert drift > 0
        losses = [1 - (0.3 * s * (reward(q, a) - drift.detach())).sigmoid() for q, a, s in rows]
    else:
        losses = [-(0.3 * (reward(q, a) - reward(q, b))).sigmoid().log() for q, a, b in PAIRS]
    expected = torch.autograd.grad(sum(losses), [*bot.parameters()])
    step = data.training_step(0, 1, EXACT, np.arange(len(losses)))
    total = sum(module.backward_batch(batch).total for batch in module.pieces(step, None))
    assert len(step.batches) > 1 and total.item() == pytest.approx(sum(losses).item(), abs=1e-4)
    torch.testing.assert_close(
        tuple(p.grad for p in bot.parameters()), expected, atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize(("name", "thumbs"), [("qwen", False), ("qwen", True), ("tiny_t5", False)])
def test_a_run_moves_the_model_the_way_replies_were_judged(request, tmp_path, name, thumbs):
    path, folder = judged(tmp_path / "rows.jsonl", thumbs), request.getfixturevalue(name)
    settings = (f"foundation={folder}", f"data.train={path}", f"data.val={path}", "lora.rank=4")
    settings += ("trainer.max_steps=20", "optimizer.lr=0.01", "gradient_checkpointing=true")
    settings += ("model.max_new_tokens=2", "trainer.check_val_every_n_epoch=10")
    record = train(tmp_path / "run", "tool=preferences", *settings)
    before, after = record["baselines"]["untrained"], record["metrics"]["val"]
    assert before["loss"] == pytest.approx(0.5 if thumbs else np.log(2), abs=1e-4)
    assert (before["reward_accuracy"], after["reward_accuracy"]) == (0.5, 1)
    artifact = f"artifact={tmp_path / 'run/artifact'}"
    run("evaluate", artifact, f"data.test={path}", f"output_dir={tmp_path / 'again'}")
    again = json.loads((tmp_path / "again/evaluation.json").read_text())["metrics"]["test"]
    assert again.get("preference_accuracy") == after.get("preference_accuracy")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"prompt": "why", "completion": "disk"}, "`chosen` and `rejected`"),
        ({"prompt": "why", "completion": "disk", "label": "maybe"}, "line 1: label must be"),
        ({"chosen": said("why", "disk"), "rejected": said("when", "now")}, "differ before"),
    ],
)
def test_what_is_no_preference_is_refused(qwen, tmp_path, capsys, row, message):
    path = write_jsonl(tmp_path / "rows.jsonl", [row])
    files = (f"data.train={path}", f"data.val={path}", f"output_dir={tmp_path / 'run'}")
    assert message in failure(capsys, "train", "tool=preferences", f"foundation={qwen}", *files)
