"""The rows of the benchmarks' table."""

from collections.abc import Sequence

from .harness import Comparison, Timing

HEADER = [
    *("Task", "Unit", "Ours /s", "Best peer", "Peer /s", "Ratio"),
    *("Whole s (peer)", "Peak MB (peer)", "Matrix rate", "Accuracy (peer)"),
]


def row_of(rounds: Sequence[Comparison]) -> list[str]:
    """The round with the middle ratio (the lower of two), and the range of all."""
    ordered = sorted(rounds, key=_ratio)
    middle = ordered[(len(ordered) - 1) // 2]
    ours, (name, peer) = middle.ours, _best_peer(middle)
    ratio = f"{_figure(_ratio(middle))}×"
    if len(ordered) > 1:
        ratio += f" ({_figure(_ratio(ordered[0]))} to {_figure(_ratio(ordered[-1]))})"

    def beside(field: str) -> str:
        if getattr(ours, field) is None:
            return ""
        theirs = f" ({_figure(getattr(peer, field))})" if peer else ""
        return _figure(getattr(ours, field)) + theirs

    accuracies = [
        f"{t.results['accuracy']:.1%}" for t in (ours, peer) if t and "accuracy" in t.results
    ]
    share = ours.results.get("matrix_share")
    return [
        *(middle.task, middle.unit, _figure(ours.rate), name),
        *((_figure(peer.rate), ratio) if peer else ("", "")),
        *(beside("seconds"), beside("peak_megabytes"), f"{share:.1%}" if share else ""),
        "{} ({})".format(*accuracies) if len(accuracies) == 2 else "",
    ]


def _best_peer(comparison: Comparison) -> tuple[str, Timing | None]:
    return max(comparison.peers.items(), key=lambda named: named[1].rate, default=("", None))


def _ratio(comparison: Comparison) -> float:
    """Without a peer, our own rate, by which rounds can be ordered all the same."""
    _, peer = _best_peer(comparison)
    return comparison.ours.rate / (peer.rate if peer else 1)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"
