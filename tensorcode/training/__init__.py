"""Training from Python, one piece of sourced feedback at a time, and calibration."""

from tensorcode.training.calibration import (
    TemperatureCalibration,
    evaluate_calibration,
    fit_threshold,
)
from tensorcode.training.experience import Experience, load_experience, read_experience
from tensorcode.training.trainer import Trainer

__all__ = [
    "Experience",
    "TemperatureCalibration",
    "Trainer",
    "evaluate_calibration",
    "fit_threshold",
    "load_experience",
    "read_experience",
]
