import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.text.prompts import Prompts
from tensorcode.text.tokenizer import StoredTokenizer
from tensorcode.text.vocabulary import Vocabulary, build_vocabulary, refuse_unmatchable, words
from tests import tiny

PLAIN = tiny.tokenizer()
STORED = StoredTokenizer(PLAIN.backend_tokenizer.to_str(), tiny.SPECIAL)
texts = st.lists(st.sampled_from(["disk", "xyz", "é", "[SEP]", "?"]), min_size=1).map(" ".join)


@given(texts, texts, st.integers(5, 24))
def test_texts_and_pairs_are_cut_as_transformers_cuts_them(first, second, limit):
    options = {"truncation": True, "max_length": limit, "return_token_type_ids": True}
    (single,) = STORED.encode([first], limit)
    assert single.ids == PLAIN(first, **options).input_ids
    assert single.full_length == len(PLAIN(first).input_ids)
    (pair,), expected = (
        STORED.encode_pairs([(first, second)], limit),
        PLAIN(first, second, **options),
    )
    assert (pair.ids, pair.segments) == (expected.input_ids, expected.token_type_ids)


def test_a_vocabulary_folds_case_and_never_gives_an_empty_text():
    tokens = Vocabulary(["strasse", "!"]).encode(["STRAßE x!", " "], limit=2)
    assert [(t.ids, t.cut) for t in tokens] == [([1, 0], True), ([0], False)]


@given(st.lists(st.text()))
def test_every_word_of_a_built_vocabulary_can_match(texts):
    entries = build_vocabulary(texts, 1000)
    refuse_unmatchable(entries)
    assert len(set(entries)) == len(entries)


def test_prompts_refuse_placeholders_that_nothing_fills():
    with pytest.raises(ValueError, match=r"prompts\.dialogue uses \['task'\]"):
        Prompts({"dialogue": "${task}"})


@given(st.lists(st.text() | st.text("aß_ .,\t\x1c\u00a0\u0301½²—中"), min_size=8).map("".join))
def test_words_are_the_matches_of_the_formats_pattern(text):
    for length in (text, text * 20):
        assert words(length) == re.findall(r"\w+|[^\w\s]", length.casefold())
