import os

import pytest

from tensorcode.errors import InputError
from tensorcode.experiments.processes.placement import layout_of_ranks, ranks_to_start
from tests.jobs import JOBS
from tests.running import failure, train


def trainer(devices=1, num_nodes=1):
    return {"devices": devices, "num_nodes": num_nodes, "strategy": "auto", "accelerator": "cpu"}


@pytest.fixture
def variables(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    return lambda **values: os.environ.update({name: str(v) for name, v in values.items()})


def under_srun(tasks, on_node):
    names = {"STEP_NUM_TASKS": tasks, "STEP_NUM_NODES": 2, "NODEID": 1, "LOCALID": on_node}
    names |= {"JOB_ID": 15_007, "STEP_NODELIST": "gpu[07-08]"}
    return {f"SLURM_{name}": value for name, value in names.items()}


@pytest.mark.parametrize(
    ("tasks", "on_node", "devices", "ranks"),
    [(2, 0, 4, ["4", "5", "6", "7"]), (8, 2, 4, ["6"]), (8, 2, 1, ["6"])],
)
def test_slurm_may_start_a_task_a_node_or_a_task_a_device(
    variables, tasks, on_node, devices, ranks
):
    variables(**under_srun(tasks, on_node))
    started = ranks_to_start(trainer(devices))
    assert [rank["RANK"] for rank in started] == ranks
    shared = {(rank["WORLD_SIZE"], rank["MASTER_ADDR"], rank["MASTER_PORT"]) for rank in started}
    assert shared == {("8", "gpu07", "15007")}
    variables(**started[0])
    assert ranks_to_start(trainer(devices)) == []
    assert layout_of_ranks(trainer(devices)) == {"devices": 4, "num_nodes": 2}


def test_settings_that_contradict_the_launcher_are_refused(variables):
    variables(**under_srun(8, 0))
    with pytest.raises(InputError, match=r"trainer\.devices is 2, but the job was started with 4"):
        ranks_to_start(trainer(devices=2))
    with pytest.raises(InputError, match=r"trainer\.num_nodes is 3"):
        ranks_to_start(trainer(num_nodes=3))


def test_an_interactive_shell_of_srun_waits_for_no_other_task(variables, monkeypatch):
    variables(**under_srun(4, 0), SLURM_PTY_PORT=1234)
    monkeypatch.setattr(os, "isatty", lambda _: False)
    assert ranks_to_start(trainer()) == []
    assert len(ranks_to_start(trainer(devices=2))) == 1  # an srun inside that shell
    monkeypatch.setattr(os, "isatty", lambda _: True)
    assert [rank["WORLD_SIZE"] for rank in ranks_to_start(trainer(devices=2))] == ["2", "2"]


def test_one_process_in_a_slurm_allocation_trains_by_itself(tmp_path, monkeypatch):
    for name, value in {"NTASKS": 4, "PROCID": 0, "LOCALID": 0, "NODEID": 0, "JOB_ID": 1}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    record = train(tmp_path / "run", *JOBS["decision"](tmp_path), "trainer.max_steps=1")
    assert record["training"]["ranks"] == 1


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("trainer.num_nodes=2", "needs torchrun or srun"),
        ("trainer.devices=0", "trainer.devices must be"),
        ("trainer.devices=100000", "trainer.devices must be"),
        ("trainer.strategy=deepspeed", "trainer.strategy must be one of"),
        ("trainer.val_check_interval=0", "trainer.val_check_interval must be"),
    ],
)
def test_impossible_settings_are_refused_before_anything_starts(
    tmp_path, capsys, override, expected
):
    assert expected in failure(capsys, "train", f"output_dir={tmp_path / 'run'}", override)
    assert not (tmp_path / "run").exists()
