import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorcode import checks
from tensorcode.text.prompts import Prompts
from tensorcode.text.tokenizer import StoredTokenizer
from tensorcode.text.vocabulary import (
    Vocabulary,
    build_vocabulary,
    refuse_unmatchable,
    shared_vocabulary,
    words,
)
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


def test_needed_words_displace_the_rarest_and_leave_the_others_their_ids():
    texts = ["a a a b b c c d"]
    assert build_vocabulary(texts, 3) == ["a", "b", "c"]
    assert build_vocabulary(texts, 3, ["x"]) == ["a", "b", "x"]
    assert set(build_vocabulary(texts, 2, ["x y", "z a"])) == {"a", "x", "y", "z"}


def test_prompts_refuse_placeholders_that_nothing_fills():
    with pytest.raises(ValueError, match=r"prompts\.dialogue uses \['task'\]"):
        Prompts({"dialogue": "${task}"})


@given(st.lists(st.text() | st.text("aß_ .,\t\x1c\u00a0\u0301½²—中"), min_size=8).map("".join))
def test_words_are_the_matches_of_the_formats_pattern(text):
    for length in (text, text * 20):
        assert words(length) == re.findall(r"\w+|[^\w\s]", length.casefold())


awkward = st.text("aAbß_ .,\t\x00\x1c\u00a0\u0301½²—中İǅ\U0001f600\ud800", max_size=40)
long_words = st.lists(st.text("ab", min_size=7, max_size=18), max_size=9).map(" ".join)


@given(st.lists(st.text() | awkward | long_words, min_size=1), st.integers(1, 12), st.data())
def test_words_found_on_arrays_are_those_found_one_by_one(texts, limit, data):
    known = [word for word in build_vocabulary(texts, 1000) if data.draw(st.booleans())]
    lookalikes = [spelling for word in known for spelling in (word + "\0", word[:16], word[:8])]
    entries = dict.fromkeys(["a b", *lookalikes[::2], *known])
    vocabulary = Vocabulary([entry for entry in entries if checks.is_encodable(entry)])
    expected, (ids, lengths) = (
        vocabulary.encode(texts, limit),
        vocabulary.encode_together(texts, limit),
    )
    assert ids.tolist() == [id_ for tokens in expected for id_ in tokens.ids]
    assert lengths.tolist() == [tokens.full_length for tokens in expected]


def test_a_large_vocabulary_finds_the_words_that_share_a_slot_and_every_character():
    entries = [f"w{number}" for number in range(30_000)]
    texts = [
        " ".join(f"W{n}" for n in range(start, start + 100)) for start in range(0, 60_000, 100)
    ]
    texts += ["a".join(map(chr, range(start, start + 64))) for start in range(0, 0x20000, 64)]
    vocabulary = Vocabulary(entries + build_vocabulary(texts[600:1400], 30_000))
    ids, _ = vocabulary.encode_together(texts, 200)
    assert ids.tolist() == [id_ for tokens in vocabulary.encode(texts, 200) for id_ in tokens.ids]


def test_a_vocabulary_holds_only_shared_words_in_sorted_order():
    records = [["zebra secret secret", "mango"], ["zebra apple"], ["mango zebra apple"]]
    assert shared_vocabulary(records, 10) == ["apple", "mango", "zebra"]
    assert shared_vocabulary(records, 2, ["label"]) == ["label", "zebra"]
    assert (
        shared_vocabulary(records[::-1], 2) == shared_vocabulary(records, 2) == ["apple", "zebra"]
    )
