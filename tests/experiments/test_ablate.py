import json
from importlib.resources import files

import numpy as np
import pytest
from scipy import stats

from tensorcode.experiments.commands import ablate as ablating
from tensorcode.experiments.reports.paired import UNCLEAR, paired_interval, verdict
from tests.jobs import JOBS
from tests.running import failure, run, tickets, write_jsonl


@pytest.fixture
def ablate(tmp_path):
    test = write_jsonl(tmp_path / "test.jsonl", tickets(90, seed=1))
    data = [*JOBS["decision"](tmp_path), f"data.test={test}", "trainer.max_steps=4"]
    return ["ablate", f"output_dir={tmp_path / 'study'}", "trainer.accelerator=cpu", *data]


def read(tmp_path, name):
    return json.loads((tmp_path / "study" / name).read_text())


def test_a_study_compares_each_arm_with_the_full_model_seed_by_seed(tmp_path, ablate, capsys):
    ablate.append("trainer.max_steps=16")
    run(*ablate, "seeds=[1,2]", "gates.accuracy=2")
    study = read(tmp_path, "ablation.json")
    assert list(study["arms"]) == ["full", "workspace_bypassed", "workspace_zeroed"]
    full, zeroed = (
        [
            read(tmp_path, f"seed-{seed}_arm-{arm}/evaluation.json")["metrics"]["test"]["accuracy"]
            for seed in (1, 2)
        ]
        for arm in ("full", "workspace_zeroed")
    )
    arm = study["arms"]["workspace_zeroed"]
    assert (arm["mean"], arm["std"]) == pytest.approx((np.mean(zeroed), np.std(zeroed, ddof=1)))
    assert arm["difference"] == pytest.approx(np.mean(zeroed) - np.mean(full))
    assert (arm["verdict"], arm["interval_over"]) == ("hurts", ["seeds", "rows"])
    for name in ("ablation.md", "report.html"):
        assert f"{arm['difference']:+.3g}" in (tmp_path / "study" / name).read_text()
    capsys.readouterr()
    run(*ablate, "seeds=[1,2]")
    assert capsys.readouterr().out.count("already finished") == 6
    assert read(tmp_path, "ablation.json") == study


def test_the_report_says_what_it_cannot_tell(tmp_path, ablate, capsys):
    arms = ["arms.same.data.evidence=keep", "arms.broken.model.slots=0", "arms.other.batch_size=4"]
    assert "1 of 4 jobs failed" in failure(capsys, *ablate, "seeds=[7]", *arms)
    verdicts = [arm.get("verdict") for arm in read(tmp_path, "ablation.json")["arms"].values()]
    assert verdicts == [None, "no clear effect", "failed", "no clear effect"]
    notes = (tmp_path / "study" / "ablation.md").read_text()
    assert (
        "same gave exactly" in notes and "other has no interval" in notes and "arm=broken" in notes
    )


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("arms.a.model.slot=1", "arm a: Unknown settings: ['model.slot'] (did you mean"),
        ("arms.a.seed=1", "cannot set seed"),
        ("arms.a.data.test=null", "same split"),
        ("arms.full.batch_size=1", "none is 'full'"),
        ("arms.a=3", "must be an object"),
        ("seeds=[1,1]", "a seed twice"),
        ("seeds=3", "seeds must be a list"),
        ("seed=3", "seeds=[1,2,3]"),
        ("ablation=workspaces", "did you mean 'workspace'"),
    ],
)
def test_a_faulty_study_is_refused_before_any_training(
    tmp_path, ablate, capsys, override, expected
):
    assert expected in failure(capsys, *ablate, override)
    assert not (tmp_path / "study").exists()


def test_every_shipped_arm_has_valid_settings(ablate, monkeypatch):
    names = [
        path.name.removesuffix(".yaml")
        for path in (files("tensorcode.conf") / "ablation").iterdir()
    ]
    launched = []
    monkeypatch.setattr(
        ablating, "run_jobs", lambda invocation, _: launched.append(invocation) or []
    )
    run(*ablate, f"ablation=[{','.join(names)}]")
    assert len(launched[0].overrides[-1].split(",")) > len(names) > 1


def test_over_seeds_alone_the_interval_is_students():
    differences = np.array([0.01, 0.03, 0.08])
    expected = stats.ttest_1samp(differences, 0).confidence_interval()
    assert paired_interval(differences) == pytest.approx(tuple(expected))


def test_a_steady_gain_on_one_row_is_no_clear_effect():
    by_row = np.eye(200)[0]
    assert verdict("accuracy", paired_interval(np.full(3, 1 / 200), by_row)) == UNCLEAR
    assert paired_interval(np.zeros(3), np.zeros(6)) is None


@pytest.mark.parametrize("spreads", [(0.05, 0, 0.1), (0, 0.5, 0.1), (0, 0, 0.3), (0.02, 0.2, 0.3)])
def test_intervals_hold_the_truth_as_often_as_they_say(spreads):
    generator, held = np.random.default_rng(0), 0
    for _ in range(1000):
        parts = zip(spreads, [(3, 1), (1, 200), (3, 200)], strict=True)
        differences = sum(generator.normal(0, spread, shape) for spread, shape in parts)
        low, high = paired_interval(differences.mean(1), differences.mean(0))
        held += low <= 0 <= high
    assert held >= 930  # 950, less three standard errors


def test_verdicts_follow_the_metrics_direction():
    assert [verdict(metric, (0.1, 0.2)) for metric in ("accuracy", "rmse")] == ["better", "worse"]
