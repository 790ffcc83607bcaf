import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.networks.batches import Ragged
from tensorcode.networks.rankers.pairs import Pairing, TooMuchToRead, among

OPEN, CLOSE = 1, 2
lengths = st.lists(st.integers(0, 40), min_size=1, max_size=3)


def pairing(room):
    return Pairing([OPEN], [CLOSE], [CLOSE], (0, 1), room)


def numbered(cases):
    """Texts of these lengths in which no token occurs twice, and each case's indices of them."""
    texts, sides = [], ([], [])
    for case in cases:
        for side, sizes in zip(sides, case, strict=True):
            side.append([len(texts) + index for index in range(len(sizes))])
            for size in sizes:
                first = 100 * (len(texts) + 1)
                texts.append([*range(first, first + size), CLOSE])
    return texts, *sides


def readings(batch):
    cuts = batch["bounds"][1:-1]
    parts = (batch[name].tensor_split(cuts) for name in ("ids", "segments"))
    return [(ids.tolist(), sides.tolist()) for ids, sides in zip(*parts, strict=True)]


def test_what_fits_is_read_as_one_ordinary_pair():
    batch = pairing(20).batch(*map(Ragged.of, numbered([([2], [1, 2])])))
    assert readings(batch) == [
        ([OPEN, 100, 101, CLOSE, 200, CLOSE], [0, 0, 0, 0, 1, 1]),
        ([OPEN, 100, 101, CLOSE, 300, 301, CLOSE], [0, 0, 0, 0, 1, 1, 1]),
    ]


def test_evidence_is_the_second_text_of_the_pair():
    batch = pairing(20).batch(*map(Ragged.of, numbered([([2, 1, 1], [1])])))
    assert readings(batch) == [
        ([OPEN, 100, 101, 400, CLOSE, 200, CLOSE, 300, CLOSE], [0, 0, 0, 0, 0, 1, 1, 1, 1])
    ]


@given(st.lists(st.tuples(lengths, lengths), min_size=1, max_size=3), st.integers(8, 60))
def test_every_token_of_a_candidate_meets_every_token_of_its_context(cases, room):
    texts, contexts, candidates = numbered(cases)
    batch = pairing(room).batch(*map(Ragged.of, (texts, contexts, candidates)))
    met = {(a, b) for ids, _ in readings(batch) for a in ids for b in ids}
    for context, options in zip(contexts, candidates, strict=True):
        words = [[id_ for text in side for id_ in texts[text]] for side in (context, options)]
        assert {(a, b) for a in words[0] for b in words[1]} <= met
    assert batch["longest"] <= room + 3

    sizes = (Ragged.of([np.add(case[side], 1) for case in cases]) for side in (0, 1))
    assert pairing(room).costs(*sizes).sum() == len(batch["ids"])

    # A token is averaged into its own row of the context.
    context_ids = batch["context_ids"].flatten()
    of_context = batch["row_of"] < len(context_ids)
    assert torch.equal(context_ids[batch["row_of"][of_context]], batch["ids"][of_context])


def test_each_piece_of_long_evidence_is_read_with_the_question():
    batch = pairing(16).batch(*map(Ragged.of, numbered([([3, 90], [2])])))
    assert len(readings(batch)) > 5
    assert all({100, 101, 102, 300, 301} <= set(ids) for ids, _ in readings(batch))


def test_a_case_past_the_limit_is_named():
    contexts, candidates = Ragged.of([[5], [5, 10**6]]), Ragged.of([[5], [5]])
    with pytest.raises(TooMuchToRead, match=r"^line 2: .* limit is 262,144"):  # noqa: SIM117
        with among(["line 1", "line 2"]):
            pairing(250).costs(contexts, candidates)
