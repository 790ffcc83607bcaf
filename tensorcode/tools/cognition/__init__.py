"""Cognition: revisable evidence, episodic memory, and answers that are screened against both."""

from tensorcode.tools.cognition.records import (
    Assessment,
    Evidence,
    Goal,
    Hypothesis,
    Observation,
    Plan,
    RetrievalHit,
)

__all__ = ["Assessment", "Evidence", "Goal", "Hypothesis", "Observation", "Plan", "RetrievalHit"]
