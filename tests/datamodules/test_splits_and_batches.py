import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.datamodules.batching import pieces, shuffled_batches
from tensorcode.datamodules.splits import bare_text, validation_mask
from tensorcode.networks.batches import sorted_batches

keys = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 60)), min_size=1, max_size=80)
costs = st.lists(st.integers(1, 500), min_size=1, max_size=200).map(np.array)


@given(keys, st.integers(0, 9))
def test_duplicates_and_groups_never_cross_the_split(rows, seed):
    duplicates, groups = np.array(rows).T
    held_out = validation_mask(duplicates, groups, np.zeros(len(rows)), 0.2, seed)
    assert not held_out.all()
    for key in (duplicates, groups):
        assert not set(key[held_out]) & set(key[~held_out])


@given(
    st.lists(st.tuples(st.integers(0, 12), st.integers(0, 8)), min_size=1, max_size=40),
    st.integers(0, 9),
)
def test_every_label_stays_in_training_however_groups_mix_them(rows, seed):
    groups, labels = np.array(rows).T
    held_out = validation_mask(np.arange(len(rows)), groups, labels, 0.4, seed)
    assert set(labels[~held_out]) == set(labels)


@given(st.lists(st.text("abéж卡", min_size=1), min_size=1), st.sampled_from("?.!,’。¿-"))
def test_texts_that_differ_in_punctuation_are_one(words, mark):
    assert bare_text(f"{mark}{f'{mark} '.join(words)}{mark}") == bare_text(" ".join(words).upper())


def test_other_numbers_and_symbols_make_another_text():
    assert len(set(map(bare_text, ["1.5 kg", "15 kg", "12-3", "1-23", "c++", "c"]))) == 6


def test_each_class_gives_its_share_and_keeps_a_row():
    strata, distinct = np.repeat([0, 1, 2], [100, 50, 1]), np.arange(151)
    held_out = validation_mask(distinct, distinct, strata, 0.2, seed=0)
    assert np.bincount(strata[held_out], minlength=3).tolist() == [20, 10, 0]


@given(costs, st.integers(1, 40), st.integers(0, 3))
def test_every_plan_holds_each_row_once(costs, size, epoch):
    training = shuffled_batches(costs, size, 0, epoch)
    assert all(len(rows) == size for rows in training[:-1])
    split = [part for rows in training for part in pieces(rows, costs, 3, 600)]
    assert max(map(len, split)) <= 3
    for plan in (training, split, sorted_batches(costs, size, 600)):
        assert sorted(np.concatenate(plan)) == list(range(len(costs)))
