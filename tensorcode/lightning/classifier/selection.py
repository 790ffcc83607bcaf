"""The best linear classifier for some rows, with strengths chosen on rows that it did not see."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tensorcode.lightning.classifier.bases import Basis
from tensorcode.lightning.classifier.examples import Examples, Linear
from tensorcode.lightning.classifier.solver import Strengths, solve
from tensorcode.lightning.evaluation.labels import best_common_threshold, f1_scores, label_counts
from tensorcode.networks.batches import Array

#: The rows to fit, and those to judge on.
Trial = tuple[Examples, Examples]
_ENOUGH_TO_CHOOSE = 1_500
_RARE_ROWS = 100
_MOST_ROWS_TO_SEARCH = 200_000  # so many rows outweigh any penalty
_IMBALANCE = 8
_STEP = 4.0


@dataclass(frozen=True)
class Fitter:
    basis: Callable[[Examples], Basis]
    #: Rows that join every fit, such as the labels' names.
    extra: Examples
    several: bool

    def prepared(self, examples: Examples) -> Callable[[Strengths], Linear]:
        taught = examples.weights > 0
        if not self.several:
            taught &= np.diff(examples.targets.indptr) > 0
        rows = examples.take(np.flatnonzero(taught))
        scale = rows.weights.mean() if len(rows) else 1
        rows = replace(rows, weights=rows.weights / scale) + self.extra
        basis = self.basis(rows)
        return cache(lambda strengths: solve(basis, rows, strengths, self.several))

    def quality(self, scores: Array, held_out: Examples) -> float:
        """Rows and labels count alike, so that no rare label is given up for accuracy."""
        wanted = held_out.targets.toarray() > 0
        if self.several:
            chosen = scores >= best_common_threshold(scores, wanted)
        else:
            chosen = (scores.argmax(1)[:, None] == np.arange(scores.shape[1])) & wanted.any(
                1, keepdims=True
            )
        return sum(f1_scores(label_counts(chosen, wanted))) / 2


class Search:
    """Fits are kept, so that those of the chosen strengths need not be made again."""

    def __init__(self, fitter: Fitter, trial: Callable[[int], Trial], count: int) -> None:
        self.fitter, self.count, self._trial = fitter, count, trial
        self._prepared: dict[int, tuple[Callable[[Strengths], Linear], Examples]] = {}

    def _of(self, number: int) -> tuple[Callable[[Strengths], Linear], Examples]:
        if number not in self._prepared:
            fitted, held_out = self._trial(number)
            self._prepared[number] = self.fitter.prepared(fitted), held_out
        return self._prepared[number]

    def take(self, number: int, strengths: Strengths) -> Linear:
        fit, _ = self._of(number)
        del self._prepared[number]
        return fit(strengths)

    def best(self, label_rows: Array) -> Strengths:
        """The usual strengths, unless others are better by more than luck would make them."""
        present = label_rows[label_rows > 0]
        is_uneven = bool(len(present) and present.max() > _IMBALANCE * present.min())
        has_rare = is_uneven and present.min() < _RARE_ROWS and len(present) < _RARE_ROWS // 10
        trials: list[int] = []
        while len(trials) < self.count and (has_rare or self._rows(trials) < _ENOUGH_TO_CHOOSE):
            trials.append(len(trials))
        luck = 0.3 / self._rows(trials) ** 0.5
        quality = cache(lambda strengths: self._quality(trials, strengths))
        balances = is_uneven and not self.fitter.several  # there, thresholds see to rare labels
        best = Strengths(balance=0.5 * balances)
        for factor in (1 / _STEP, _STEP) * bool(label_rows.sum() <= _MOST_ROWS_TO_SEARCH):
            usual = best
            for _ in range(3):
                if quality(other := replace(best, fit=best.fit * factor)) <= quality(best) + luck:
                    break
                best = other
            if best != usual:
                break
        for balance in (1.0, 0.0) * balances:
            if quality(other := replace(best, balance=balance)) > quality(best) + luck:
                return other
        return best

    def _rows(self, trials: Sequence[int]) -> int:
        return sum(len(self._of(number)[1]) for number in trials)

    def _quality(self, trials: Sequence[int], strengths: Strengths) -> float:
        fits, parts = zip(*map(self._of, trials), strict=True)
        scores = [fit(strengths).scores(p.features) for fit, p in zip(fits, parts, strict=True)]
        return self.fitter.quality(np.concatenate(scores), sum(parts[1:], parts[0]))


def fold_search(fitter: Fitter, examples: Examples, folds: Array) -> Search:
    """`folds` numbers each row's fold from 0, without gaps."""

    def trial(fold: int) -> Trial:
        inside = folds == fold
        return examples.take(np.flatnonzero(~inside)), examples.take(np.flatnonzero(inside))

    return Search(fitter, trial, int(folds.max()) + 1)
