"""Tiny cognitive tools, and a verifier whose judgements a test can predict."""

import re

import pytest
import torch
from hypothesis import strategies as st

from tensorcode.tools import Chatbot
from tensorcode.tools.cognition import Evidence, reading, updates
from tensorcode.tools.nli_labels import LABELS
from tests import tiny

OPEN = {"min_support": 0, "max_contradiction": 1, "max_unknown": 1}
_JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2**70) | st.sampled_from(["", "a", "a@2", 0.5]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("az"), inner),
    max_leaves=3,
)


def bootstrap(folder, **options):
    writer = tiny.flan(folder / "writer")
    parts = tiny.encoder(folder / "encoder"), writer, tiny.deberta_nli(folder / "nli")
    torch.manual_seed(0)
    options = {"cognitive_policy": OPEN, "max_new_tokens": 3, "proposal_count": 2} | options
    options.setdefault("investigator_options", {})["generator_options"] = {"max_new_tokens": 3}
    return Chatbot.from_cognitive_foundations(writer, *parts, **options)


def evidence(**texts):
    return [Evidence(name, text, f"log:{name}") for name, text in texts.items()]


def judge_by_quotation(tool, monkeypatch):
    """Like a real NLI model, it calls anything that does not support a claim a contradiction."""
    verifier = tool.verifier

    def logits(tokens):
        texts = [verifier.tokenizer.backend.decode(t.ids, False).split("[SEP]") for t in tokens]
        quoted = [claim.strip(" .") in premise for premise, claim, _ in texts]
        labels = [verifier.labels["support" if found else "contradiction"] for found in quoted]
        return 9 * torch.eye(3)[labels]

    monkeypatch.setattr(verifier, "logits", logits)


def script(monkeypatch, replies, judgements=None):
    """Stand in for two pretrained models, so that what is made of their outputs can be tested.

    The reader gives the reply of the first pattern in its prompt, or declines. The verifier gives
    the label of the first pattern in "premise => claim". Otherwise it supports any claim but that
    of a change.
    """
    labels = (judgements or {}) | {"=> Something has changed": "unknown", "": "support"}

    def first(table, text):
        return next((value for key, value in table.items() if re.search(key, text, re.S)), None)

    def ask(_, prompts):
        return [(first(replies, prompt) or "unanswerable", 0.9) for prompt in prompts]

    def check(_, pairs):
        found = {pair: first(labels, " => ".join(pair)) for pair in pairs}
        return {
            pair: {"distribution": {n: float(n == label) for n in LABELS}, "input_truncated": False}
            for pair, label in found.items()
        }

    for module in (reading, updates):
        monkeypatch.setattr(module, "ask", ask)
        monkeypatch.setattr(module, "check", check)


def fail(*_, **__):
    raise RuntimeError("injected")


def injected():
    return pytest.raises(RuntimeError, match="injected")


@st.composite
def damaged(draw, value):
    """JSON data with one value replaced or one key taken out, at any depth."""
    if not isinstance(value, dict | list) or not value or draw(st.integers(0, 5)) == 0:
        return draw(_JUNK)
    copy = value.copy()
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if draw(st.integers(0, 7)) == 0:
        del copy[key]
    else:
        copy[key] = draw(damaged(value[key]))
    return copy
