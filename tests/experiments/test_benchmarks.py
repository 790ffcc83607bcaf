import pytest

from tensorcode.errors import RunError
from tensorcode.experiments.benchmarks.commands import compare_commands
from tensorcode.experiments.benchmarks.harness import Bench, Comparison, Timing
from tensorcode.experiments.benchmarks.table import HEADER, row_of
from tests import jobs
from tests.ranking import INPUTS, ranker


def test_a_row_shows_the_middle_round_beside_its_best_peer():
    def round_with(rate):
        peers = {"slow": Timing(1, 9, 90), "quick": Timing(2, 8, 80)}
        return Comparison("Train", "examples", Timing(rate, 3, 30), peers)

    row = dict(zip(HEADER, row_of([round_with(rate) for rate in (10, 40, 4)]), strict=True))
    assert (row["Best peer"], row["Ours /s"], row["Ratio"]) == ("quick", "10", "5× (2 to 20)")
    assert (row["Whole s (peer)"], row["Peak MB (peer)"]) == ("3 (8)", "30 (80)")


def test_commands_are_run_and_one_that_fails_gives_no_figure(tmp_path):
    bench, artifact = (
        Bench(tmp_path, "cpu", tmp_path, None),
        ranker().save_pretrained(tmp_path / "a"),
    )
    start_up = next(compare_commands(bench, "Ranker", str(artifact), [INPUTS], "ranker"))
    assert start_up.ours.rate == 1 / start_up.ours.seconds and not start_up.peers
    assert len(list(tmp_path.glob("*/out.jsonl"))) == 1
    with pytest.raises(RunError, match="batch_sze"):
        bench.command("train", "batch_sze=8")


def test_a_training_run_is_timed(tmp_path):
    bench = Bench(tmp_path, "cpu", tmp_path, None)
    timing = bench.train(jobs.decision(tmp_path), steps=4, warmup=1)
    assert timing.rate > 0 and 0 < timing.results["matrix_share"] < 1
