"""The solver, and writing its result into a ranker's tensors."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score

from tensorcode.lightning.classifier import bases, writing
from tensorcode.lightning.classifier.examples import Examples, Linear, word_shares
from tensorcode.lightning.classifier.fitting import label_centres
from tensorcode.lightning.classifier.solver import Strengths, solve
from tensorcode.lightning.evaluation import abstention, labels
from tensorcode.networks import speedups
from tensorcode.networks.rankers.scorer import Scorer
from tensorcode.tools import Decision
from tensorcode.tools.confidence import Confidence


def examples(features, truth):
    targets = sparse.csr_array(np.eye(truth.max() + 1, dtype="f")[truth])
    return Examples(features.astype("f"), targets, np.ones(len(truth), "f"))


def test_without_a_margin_the_solver_is_logistic_regression():
    generator = np.random.default_rng(0)
    truth = np.arange(90) % 3
    rows = examples(generator.normal(size=(90, 4)) + np.eye(4)[truth], truth)
    basis = bases.NearBasis(rows, Linear(np.zeros((4, 3), "f"), np.zeros(3, "f")))
    basis.margin = 0
    theirs = LogisticRegression(C=basis.usual_fit, fit_intercept=False, tol=1e-8)
    wanted = theirs.fit(basis.design, truth).decision_function(basis.design)
    found = solve(basis, rows, Strengths(), several=False).scores(rows.features)
    np.testing.assert_allclose(found, wanted, atol=0.02)


@settings(max_examples=15)
@given(st.integers(2, 12), st.integers(0, 2**16))
def test_a_written_classifier_scores_as_it_was_fitted(count, seed):
    generator = np.random.default_rng(seed)
    names = [f"label{number}" for number in range(count)]
    tool = Decision({"vocabulary": [*names, *"abcdefgh"], "dimensions": 24, "slots": 1})
    tool.extras["labels"] = [{"id": name, "text": name} for name in names]
    weight = generator.normal(size=(count + 9, count)).astype("f")
    weight[: 1 + count // 2] = 0  # the other labels are words of the texts too
    linear = Linear(weight, generator.normal(size=count).astype("f"))
    writing.reset_head(tool)
    reach = writing.write_words(tool, linear, 2.0, seed).reach
    words = [*names[count // 2 :], *"abcdefgh", "unknown"]
    texts = [" ".join(generator.choice(words, size)) for size in range(1, 9)]
    found = [[c["predicted_score"] for c in r["candidates"]] for r in tool.predict_batch(texts)]
    wanted = linear.scores(word_shares(tool.token_rows(texts).ids, count + 9))
    np.testing.assert_allclose(found, reach * np.tanh(wanted / reach), atol=1e-3)


def test_the_dot_product_shortcut_steps_aside_once_the_scorer_is_more():
    torch.manual_seed(0)
    scorer, summary, candidates = Scorer(8), torch.randn(3, 8), torch.randn(1, 5, 8)
    scorer.start_as_dot_product(2.0)
    scorer.rescale(0.5, 1.0)
    for is_dot_product in (True, False):
        assert scorer.is_dot_product() == is_dot_product
        with torch.no_grad():
            quick = scorer(summary, candidates)
            with speedups.switched_off():
                torch.testing.assert_close(quick, scorer(summary, candidates))
            scorer.module[0].weight[0, -1] = 1


def test_no_centre_shows_a_single_row():
    rows = np.eye(6)[[0, 1, 1, 2, 3]]
    centres = label_centres(examples(rows, np.array([0, 1, 1, 2, 2])), np.eye(6)[[4, 5, 4]])
    np.testing.assert_array_equal(centres[:2], np.eye(6)[[4, 5]])
    assert centres[2, 2] == centres[2, 3] > 0


@given(st.integers(0, 2**16))
def test_metrics_are_those_of_scikit_learn(seed):
    generator = np.random.default_rng(seed)
    truth, choice = generator.integers(5, size=(2, 12))
    found = labels.macro_f1({"truth": truth, "choice": choice})["macro_f1"].value
    assert found == pytest.approx(f1_score(truth, choice, average="macro"))
    chosen, wanted = generator.random((2, 30, 4)) < 0.4
    both = [f1_score(wanted, chosen, average=kind) for kind in ("micro", "macro")]
    assert labels.f1_scores(labels.label_counts(chosen, wanted)) == pytest.approx(both)
    signals, unknown = generator.integers(4, size=(30, 2)).astype("f"), np.arange(30) < 9
    auroc = abstention.abstention_metrics(Confidence(), signals, ~unknown, unknown)
    assert auroc["unknown_auroc"].value == pytest.approx(roc_auc_score(~unknown, signals[:, 1]))


def test_a_precision_holds_on_new_rows_in_most_tables():
    generator, held = np.random.default_rng(0), 0

    def drawn(count):
        signals = generator.normal(2, 2, (count, 2)).astype("f")
        return signals, generator.random(count) < abstention.confidence_of(Confidence(), signals)

    signals, right = drawn(50_000)
    for _ in range(30):
        judge = abstention.with_threshold(Confidence(), *drawn(400), 0.9)
        answered = abstention.confidence_of(judge, signals) >= judge.threshold
        held += right[answered].mean() >= 0.9 and answered.mean() > 0.4
    assert held >= 26
