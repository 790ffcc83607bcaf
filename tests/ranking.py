"""Small rankers and inputs for them."""

import torch
from hypothesis import strategies as st

from tensorcode.tools import Investigator
from tests.tiny import WORDS

VOCABULARY = WORDS.split()
INPUTS = {
    "question": "Why did the database fail?",
    "evidence": [
        {"source_id": "log:1", "text": "The disk is full"},
        {"source_id": "log:2", "text": "network was slow"},
    ],
    "hypotheses": [
        {"id": "disk", "text": "disk full"},
        {"id": "network", "text": "the network is down"},
        {"id": "user", "text": "a user"},
    ],
}


def ranker(kind=Investigator, seed=0, **config):
    torch.manual_seed(seed)
    return kind({"vocabulary": VOCABULARY, "dimensions": 8} | config)


def scores(receipt):
    return [candidate["predicted_score"] for candidate in receipt["candidates"]]


_texts = st.lists(st.sampled_from([*VOCABULARY, "zzz", "?"]), min_size=1, max_size=12).map(" ".join)


def _named(key, min_size):
    return st.lists(_texts, min_size=min_size, max_size=4).map(
        lambda texts: [{key: f"n{index}", "text": text} for index, text in enumerate(texts)]
    )


any_inputs = st.fixed_dictionaries(
    {"question": _texts, "evidence": _named("source_id", 0), "hypotheses": _named("id", 1)}
)
