"""Which rows are most worth a person's time: likely wrong labels, or uncertain and novel texts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice

import numpy as np
import torch
from scipy import sparse
from scipy.special import log_softmax

from tensorcode.lightning.classifier.bases import Basis, EncodingBasis, WordBasis, word_pieces
from tensorcode.lightning.classifier.examples import Examples, Features, doubts, unit, word_shares
from tensorcode.lightning.classifier.selection import Fitter, fold_search
from tensorcode.networks.batches import Array, Ragged
from tensorcode.text.vocabulary import Vocabulary, shared_vocabulary

_WORDS, _TOKENS = 50_000, 256
_NEIGHBOURS, _ROWS_OF_A_LABEL = 4, 200
_SHARPNESS = 2.0  # of scores whose spread over the labels is 1
_NEAR_REPEAT = 0.9
_NOVEL_IN = 5
UNCERTAIN, NOVEL = "uncertain", "novel"
BasisOf = Callable[[Examples], Basis]


def described(
    texts: Sequence[str], vectors: Array | None, several: bool
) -> tuple[Features, BasisOf]:
    """Without vectors, the rows' own words."""
    if vectors is not None:
        return vectors, partial(EncodingBasis, several=several)
    words = shared_vocabulary(([text] for text in texts), _WORDS)
    tokens = Ragged.of_ids(Vocabulary(words).encode(texts, _TOKENS))
    return word_shares(tokens, len(words) + 1), partial(WordBasis, pieces=word_pieces(words))


def held_out_scores(examples: Examples, basis: BasisOf, folds: Array, several: bool) -> Array:
    """Each row's, from models that never saw it. A second round learns from likely rows only."""
    fitter, scores = (
        Fitter(basis, examples.take(slice(0)), several),
        np.empty(examples.targets.shape, "f"),
    )
    taught, strengths = examples, None
    for _ in range(2):
        search = fold_search(fitter, taught, folds)
        strengths = strengths or replace(search.best(examples.label_weights()), balance=0)
        for fold in range(search.count):
            inside = folds == fold
            scores[inside] = search.take(fold, strengths).scores(examples.features[inside])
        scores /= _row_scales(examples.features)[:, None] if not several else 1
        doubt = doubts(scores, examples.targets, several)
        is_likely = doubt <= (np.median(doubt[doubt > 0]) if (doubt > 0).any() else 0)
        taught = replace(examples, weights=examples.weights * is_likely)
    return scores


def suspicion(scores: Array, examples: Examples, folds: Array | None, several: bool) -> Array:
    """Highest for a label that is far from all that fit, and not merely second best."""
    if several:
        return doubts(scores, examples.targets, several)
    opinions = [scores]
    if folds is not None and not sparse.issparse(examples.features):
        opinions.append(_nearest_rows(examples, folds))
    joint = sum(one / one.std(1).mean().clip(1e-9) for one in opinions) / len(opinions)
    losses = -log_softmax(joint * _SHARPNESS, axis=1)
    return np.asarray(losses[np.arange(len(losses)), examples.targets.indices])


def _nearest_rows(examples: Examples, folds: Array) -> Array:
    """[rows, labels]: the mean cosine to each label's nearest rows in the other folds."""
    rows = torch.from_numpy(unit(examples.features))
    found = torch.zeros(examples.targets.shape)
    for label, own in enumerate(examples.rows_by_label()):
        some = own[:: -(-len(own) // _ROWS_OF_A_LABEL) or 1]
        cosines = (rows @ rows[some].T).masked_fill_(
            torch.from_numpy(folds[:, None] == folds[some]), 0
        )
        found[:, label] = cosines.topk(min(_NEIGHBOURS, len(some))).values.mean(1).nan_to_num()
    return found.numpy()


def _row_scales(features: Features) -> Array:
    """A long text's mean is short, which says nothing about its label."""
    squares = features.power(2) if sparse.issparse(features) else np.square(features)
    lengths = np.sqrt(np.asarray(squares.sum(1)).ravel())
    return np.asarray(lengths / lengths.mean())


def worth_labelling(
    margins: Array, confidence: Array, features: Features, count: int
) -> Iterator[tuple[int, str]]:
    """Close calls, and every fifth the least familiar row, passing over near-repeats of these."""
    orders = {UNCERTAIN: iter(np.argsort(margins)), NOVEL: iter(np.argsort(confidence))}
    directions, picked, met = _directions(features), list[int](), set[int]()

    def is_new(row: int) -> bool:
        was_met = row in met
        met.add(row)
        repeats = picked and (directions[picked] @ directions[[row]].T).max() > _NEAR_REPEAT
        return not (was_met or repeats)

    for reason in islice(cycle([UNCERTAIN] * (_NOVEL_IN - 1) + [NOVEL]), count):
        if (row := next(filter(is_new, orders[reason]), None)) is not None:
            picked.append(row)
            yield int(row), reason


def _directions(features: Features) -> Features:
    if not sparse.issparse(features):
        return unit(features)
    rarity = np.log(
        (features.shape[0] + 1) / np.bincount(features.indices, minlength=features.shape[1]).clip(1)
    )
    rarity[0] = rarity.max()  # words that no other row has
    weighted = (features * rarity).tocsr()
    lengths = np.sqrt(weighted.power(2).sum(1)).clip(1e-12)
    return (weighted / lengths[:, None]).tocsr()[:, 1:]
