"""The best linear classifier for a tool and its table: a baseline, and where training starts."""

from dataclasses import asdict, dataclass, field, replace
from functools import partial

import numpy as np
import torch

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.lightning.classifier import writing
from tensorcode.lightning.classifier.bases import EncodingBasis, NearBasis, WordBasis, word_pieces
from tensorcode.lightning.classifier.examples import (
    Examples,
    Features,
    Linear,
    doubts,
    sparse_rows,
    unit,
    word_shares,
)
from tensorcode.lightning.classifier.recipes import Recipe, name_in_words
from tensorcode.lightning.classifier.replay import remembered_rows
from tensorcode.lightning.classifier.selection import Fitter, Search, fold_search
from tensorcode.lightning.classifier.solver import Strengths
from tensorcode.lightning.ranker.data import FeedbackData
from tensorcode.networks.batches import EXACT, Array, sorted_batches, to_device
from tensorcode.networks.layers import evaluating
from tensorcode.tools.ranker import Ranker

FOLDS = 5
# An earlier label weighs as its rows did, within bounds that keep it safe and yet correctable.
_REMEMBERED_ROWS = (20, 60)
_ROUNDS_OF_HEEDING, _HEED = 3, 3.0
_BATCH_ROWS, _BATCH_COST = 256, 16_384
_ROWS_A_CENTRE = 500
_CHECKED_ROWS = 2_000
_NO_CHANCE = -1e4


def summaries(tool: Ranker, data: FeedbackData, split: str, rows: Array | None = None) -> Array:
    costs = data.table(split).array("cost")
    rows = np.arange(len(costs)) if rows is None else rows
    found = np.empty((len(rows), tool.config["dimensions"]), "f")
    with evaluating(tool):
        for some in sorted_batches(costs[rows], _BATCH_ROWS, _BATCH_COST):
            batch = to_device(data.collate(split, rows[some], EXACT), tool.device)
            found[some] = tool.rank.vectors(batch)[0].float().cpu()
    return found


def rows_for_centres(examples: Examples) -> Array:
    by_label = examples.rows_by_label()
    return np.unique(np.concatenate([own[:: len(own) // _ROWS_A_CENTRE + 1] for own in by_label]))


def examples_of(data: FeedbackData, split: str, features: Features, labels: int) -> Examples:
    table = data.table(split)
    targets = sparse_rows(table.ragged("target_index"), table.ragged("target_value").values, labels)
    return Examples(features, targets, np.array(table.array("weight")))


def label_centres(examples: Examples, names: Array) -> Array:
    """Means of unit vectors. A label with one distinct row has only its name, to hide that row."""
    rows = unit(examples.features)
    means = examples.label_means(rows)
    counts = np.bincount(examples.targets.indices, minlength=len(names))[:, None]
    is_shared = np.linalg.norm(means, axis=1, keepdims=True) < 1 - 1e-4
    counts = counts * is_shared
    return np.asarray((means * counts + unit(names)) / (counts + 1), np.float32)


@dataclass
class HeldOut:
    """What models that did not see them made of the validation rows."""

    scores: Array
    similarities: Array


@dataclass
class LinearFit:
    """On summaries if the tool's head is a mean, as a recipe leaves it; else on its tokens."""

    tool: Ranker
    data: FeedbackData
    recipe: Recipe | None
    seed: int
    strengths: Strengths = field(default_factory=Strengths)
    held_out: HeldOut | None = None
    #: Whether the tool, once written, chooses as the linear model does.
    is_whole: bool = False

    def __post_init__(self) -> None:
        tool = self.tool
        self.reads_words = not (self.recipe and tool.rank.foundation)
        self._features: dict[str, Features] = {}
        self.train = self.examples("train")
        several, names = "several_labels" in tool.extras, self._names()
        self.names = Examples.of_labels(names)
        if self.recipe == "near":
            self.fitter = self._near_fitter()
        elif self.reads_words:
            pieces = None if tool.rank.foundation else word_pieces(tool.config["vocabulary"])
            self.fitter = Fitter(partial(WordBasis, pieces=pieces), self.names, several)
        else:
            self.fitter = Fitter(partial(EncodingBasis, several=several), self.names, several)
        self.linear = self._fitted()

    @property
    def _width(self) -> int:
        foundation = self.tool.rank.foundation
        return foundation.model.config.vocab_size if foundation else len(self.tool.tokenizer)

    def _names(self) -> Features:
        if not self.reads_words:
            return writing.label_encodings(self.tool)[0].float().cpu().numpy()
        names = [name_in_words(label["id"]) for label in self.tool.labels]
        return word_shares(self.tool.token_rows(names).ids, self._width)

    def features(self, split: str) -> Features:
        split = "train" if split == "val" and self.data.is_pooled else split
        if split not in self._features:
            self._features[split] = (
                word_shares(self.data.context_tokens(split), self._width)
                if self.reads_words
                else summaries(self.tool, self.data, split)
            )
        return self._features[split]

    def examples(self, split: str) -> Examples:
        return examples_of(self.data, split, self.features(split), len(self.tool.labels))

    def scores(self, split: str) -> Array:
        is_held_out = split == "val" and self.held_out
        return is_held_out.scores if is_held_out else self.linear.scores(self.features(split))

    def _earlier_centres(self) -> Array:
        assert self.tool.label_centres is not None
        return self.tool.label_centres[self.tool.label_centres.any(1)].cpu().numpy()

    def _near_fitter(self) -> Fitter:
        centres, earlier = self._earlier_centres(), writing.read_head(self.tool)
        is_new = np.arange(len(self.names)) >= len(centres)
        length = float(np.linalg.norm(self.train.features, axis=1).mean())
        earlier_rows = max(self.tool.extras.get("trained_rows", {}).values(), default=0)
        rows = float(np.clip(earlier_rows / len(centres), *_REMEMBERED_ROWS)) * len(centres)
        silent = Linear(earlier.weight, np.where(is_new, _NO_CHANCE, earlier.bias))
        remembered = remembered_rows(centres, silent, length, rows, self.seed)
        # A new label starts as the others lie to their centres.
        new = unit(label_centres(self.train, self.names.features)[is_new])
        reach = np.einsum("ld,dl->l", unit(centres), earlier.weight[:, ~is_new]).mean()
        earlier.weight[:, is_new], earlier.bias[is_new] = (
            (new * reach).T,
            earlier.bias[~is_new].mean(),
        )
        extra = remembered + self.names.take(np.flatnonzero(is_new))
        return Fitter(partial(NearBasis, earlier=earlier), extra, several=False)

    def _fitted(self) -> Linear:
        folds = self.data.training_folds(FOLDS) if self.data.is_pooled else None
        if folds is None:
            search = Search(self.fitter, lambda _: (self.train, self.examples("val")), 1)
        else:
            search = fold_search(self.fitter, self.train, folds)
        if stored := self.tool.extras.get("strengths"):
            # Corrections would mislead a new choice, and it would move rows that were right.
            given = checks.fields(stored, "strengths", asdict(self.strengths), ())
            self.strengths = Strengths(**{k: checks.number(v, k, 0) for k, v in given.items()})
        elif self.recipe != "near":
            counts = np.bincount(self.train.targets.indices, minlength=len(self.names))
            self.strengths = search.best(counts)
        if folds is None and self.recipe == "prototypes" and self.data.may_pool:
            scores = search.take(0, self.strengths).scores(self.features("val"))
            self.held_out = HeldOut(scores, np.zeros(len(scores), "f"))
            return self.fitter.prepared(self.train + self.examples("val"))(self.strengths)
        if folds is None:
            return self._heeding_feedback(search.take(0, self.strengths))
        shape = len(self.train), len(self.names)
        self.held_out = HeldOut(np.empty(shape, "f"), np.empty(shape[0], "f"))
        for fold in range(search.count):
            self._judge_fold(search.take(fold, self.strengths), folds == fold)
        return self._heeding_feedback(self.fitter.prepared(self.train)(self.strengths))

    def _heeding_feedback(self, linear: Linear) -> Linear:
        """A large table would outvote a correction, so one that is not yet learnt counts more."""
        rows, weights = np.flatnonzero(self.data.new_feedback()), self.train.weights.copy()
        feedback = self.train.take(rows)
        for _ in range(_ROUNDS_OF_HEEDING * bool(len(rows))):
            missed = rows[
                doubts(linear.scores(feedback.features), feedback.targets, self.fitter.several) > 0
            ]
            if not len(missed):
                break
            weights[missed] *= _HEED
            linear = self.fitter.prepared(replace(self.train, weights=weights))(self.strengths)
        return linear

    def _judge_fold(self, linear: Linear, inside: Array) -> None:
        assert self.held_out
        vectors, names = self.train.features, self.names.features
        scores = self.held_out.scores[inside] = linear.scores(vectors[inside])
        if self.reads_words:  # a summary is then the mean of the words' votes
            vectors, names = linear.scores(vectors), linear.scores(names)
        others = replace(self.train, features=vectors).take(np.flatnonzero(~inside))
        chosen = unit(self._centres(others, names))[scores.argmax(1)]
        self.held_out.similarities[inside] = np.einsum("nd,nd->n", unit(vectors[inside]), chosen)

    def _centres(self, examples: Examples, names: Array) -> Array:
        centres = label_centres(examples, names)
        if self.recipe == "near":
            kept = self._earlier_centres()
            centres[: len(kept)] = kept
        return centres

    def write(self) -> None:
        rows = fitted_rows = self.train.take(rows_for_centres(self.train))
        names = self.names.features
        self.tool.extras["strengths"] = asdict(self.strengths)
        if self.reads_words:
            some = self.linear.scores(rows.features[:: -(-len(rows) // _CHECKED_ROWS)])
            largest = float(np.quantile(np.abs(some).max(1), 0.9))
            votes = writing.write_words(self.tool, self.linear, largest, self.seed)
            rows = replace(rows, features=votes.summaries(rows.features))
            names = votes.summaries(names)
            if self.held_out:
                self.held_out.scores = votes.reach * np.tanh(self.held_out.scores / votes.reach)
        else:
            writing.write_head(self.tool, self.linear)
        written = writing.read_head(self.tool).scores(rows.features[:_CHECKED_ROWS]).argmax(1)
        fitted = self.linear.scores(fitted_rows.features[:_CHECKED_ROWS]).argmax(1)
        self.is_whole = bool(np.mean(written == fitted) >= 0.995)
        self.tool.label_centres = torch.from_numpy(self._centres(rows, names)).to(self.tool.device)

    def release(self) -> None:
        self._features = {}
        self.train = replace(self.train, features=np.empty((len(self.train), 0)))

    def facts(self) -> Json:
        reads = "words" if self.reads_words else "encodings"
        return {"reads": reads, "rows": len(self.train), **asdict(self.strengths)}
