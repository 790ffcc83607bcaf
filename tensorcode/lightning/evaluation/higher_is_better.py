"""Which way each metric improves. It imports nothing, as gates are checked before a run starts."""

LOWER_IS_BETTER = frozenset({"loss", "rmse", "ece", "nll", "brier", "perplexity"})


def oriented(name: str, value: float) -> float:
    """The value with its sign set so that more is better."""
    return -value if name in LOWER_IS_BETTER else value
