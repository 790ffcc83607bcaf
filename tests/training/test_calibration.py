import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.training import TemperatureCalibration, evaluate_calibration, fit_threshold


def test_metrics_match_a_worked_example():
    logits = torch.tensor([[0.9, 0.1], [0.9, 0.1], [0.4, 0.6]]).log()
    assert evaluate_calibration(logits, torch.tensor([0, 1, 1]), n_bins=4) == pytest.approx(
        {
            "nll": -math.log(0.9 * 0.1 * 0.6) / 3,
            "brier": (0.02 + 1.62 + 0.32) / 3,
            "accuracy": 2 / 3,
            "ece": (0.8 + 0.4) / 3,
            "sample_count": 3,
        }
    )


@pytest.mark.parametrize("temperature", [0.4, 3.0])
def test_fit_recovers_the_temperature_that_drew_the_labels(temperature):
    torch.manual_seed(0)
    logits = torch.randn(4000, 3) * 2
    labels = (logits / temperature).softmax(1).multinomial(1).squeeze(1)
    calibration = TemperatureCalibration()
    report = calibration.fit(logits, labels)
    assert report["temperature"] == pytest.approx(temperature, rel=0.1)
    assert report["after"]["ece"] < report["before"]["ece"] / 2
    assert evaluate_calibration(calibration(logits), labels) == pytest.approx(report["after"], 1e-4)
    assert calibration.calibrated and calibration.sample_count == 4000


def test_logits_that_say_nothing_keep_temperature_one():
    assert TemperatureCalibration().fit(torch.zeros(2, 2), torch.tensor([0, 1]))["temperature"] == 1


@given(
    st.lists(st.tuples(st.sampled_from([0, 0.25, 0.5, 1.0]), st.booleans()), min_size=1),
    st.sampled_from([0, 0.2, 0.5, 1]),
)
def test_threshold_is_the_lowest_that_meets_the_bound(answers, max_error):
    def error(threshold):
        wrong = [not right for score, right in answers if score >= threshold]
        return sum(wrong) / len(wrong)

    scores, labels = zip(*answers, strict=True)
    found = fit_threshold(torch.tensor(scores).float(), torch.tensor(labels), max_error=max_error)
    lowest = min((score for score in scores if error(score) <= max_error), default=None)
    assert found["threshold"] == lowest
    assert found["accepted_count"] == sum(lowest is not None and s >= lowest for s in scores)


@pytest.mark.parametrize(
    ("logits", "labels", "error"),
    [
        ([[0.0, 1.0]], torch.tensor([0]), TypeError),
        (torch.zeros(1, 2), torch.tensor([0.0]), TypeError),
        (torch.zeros(1, 2), torch.tensor([True]), TypeError),
        (torch.zeros(1, 1), torch.tensor([0]), ValueError),
        (torch.zeros(1, 2), torch.tensor([2]), ValueError),
        (torch.zeros(2, 2), torch.tensor([0]), ValueError),
        (torch.full((1, 2), torch.nan), torch.tensor([0]), ValueError),
    ],
)
def test_bad_rows_are_refused_and_fit_nothing(logits, labels, error):
    calibration = TemperatureCalibration()
    with pytest.raises(error):
        calibration.fit(logits, labels)
    assert not calibration.calibrated
