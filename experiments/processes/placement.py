"""Which ranks this process is, or has to start. Every launcher is put in torchrun's terms."""

import os
import socket
from typing import NamedTuple

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.limits import MAX_DEVICES

Environment = dict[str, str]
ALL_DEVICES = ("auto", -1)


class Task(NamedTuple):
    """This process among those that a scheduler started for one job."""

    tasks: int = 1
    nodes: int = 1
    node: int = 0
    on_node: int = 0
    job_id: int = 0


# The fields of a Task by scheduler. SLURM's STEP variables exist only under srun.
_SCHEDULERS = [
    [
        f"SLURM_{name}"
        for name in ("STEP_NUM_TASKS", "STEP_NUM_NODES", "NODEID", "LOCALID", "JOB_ID")
    ],
    [
        f"SUBMITIT_LOCAL_{name}"
        for name in ("NTASKS", "JOB_NUM_NODES", "NODEID", "LOCALID", "JOB_ID")
    ],
]


def scheduled_task(*, wants_one_device: bool = False) -> Task:
    # `srun --pty bash` gives one task a shell, and the others never run this command. An srun
    # inside that shell inherits the variable, but not the terminal.
    if "SLURM_PTY_PORT" in os.environ and (wants_one_device or os.isatty(0) or os.isatty(2)):
        return Task()
    for names in _SCHEDULERS:
        if all(name in os.environ for name in names):
            return Task(*(int(os.environ[name]) for name in names))
    return Task()


def is_rank() -> bool:
    """Whether torchrun or `launch` started this process as one rank."""
    return all(name in os.environ for name in ("RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE"))


def is_leader() -> bool:
    """Whether this process is rank 0, or trains by itself."""
    return not is_rank() or os.environ["RANK"] == "0"


def device_count(trainer: Json) -> int:
    devices = trainer["devices"]
    if isinstance(devices, list):
        return len(checks.items(devices, "trainer.devices", minimum=1))
    if devices in ALL_DEVICES:
        import torch

        return 1 if trainer["accelerator"] == "cpu" else torch.cuda.device_count() or 1
    return checks.integer(devices, "trainer.devices", maximum=MAX_DEVICES)


def layout_of_ranks(trainer: Json) -> Json:
    """The Trainer's `devices` and `num_nodes`, in a process that is a rank."""
    devices = int(os.environ["LOCAL_WORLD_SIZE"])
    nodes = int(os.environ["WORLD_SIZE"]) // devices
    if trainer["devices"] not in ALL_DEVICES:
        _require_match("devices", device_count(trainer), devices)
    _require_match("num_nodes", trainer["num_nodes"], nodes)
    listed = isinstance(trainer["devices"], list)
    return {"devices": trainer["devices"] if listed else devices, "num_nodes": nodes}


def _require_match(name: str, setting: int, started: int) -> None:
    if setting not in (1, started):
        raise InputError(f"trainer.{name} is {setting}, but the job was started with {started}")


def ranks_to_start(trainer: Json) -> list[Environment]:
    """The variables of each rank that this process has to start; none if it trains by itself."""
    if is_rank():
        return []
    devices = device_count(trainer)
    task = scheduled_task(wants_one_device=devices == trainer["num_nodes"] == 1)
    if task.tasks > 1:
        _require_match("num_nodes", trainer["num_nodes"], task.nodes)
        if task.tasks > task.nodes:
            _require_match("devices", devices, task.tasks // task.nodes)
            devices = task.tasks // task.nodes
        meeting = _scheduled_meeting(task)
    elif trainer["num_nodes"] > 1:
        task, meeting = _named_node(trainer["num_nodes"]), {}
    elif devices > 1 or trainer["strategy"] not in ("auto", "fused"):
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    else:
        return []
    return [
        meeting
        | {
            "RANK": str(task.node * devices + on_node),
            "LOCAL_RANK": str(on_node),
            "GROUP_RANK": str(task.node),
            "WORLD_SIZE": str(task.nodes * devices),
            "LOCAL_WORLD_SIZE": str(devices),
        }
        for on_node in ([task.on_node] if task.tasks > task.nodes else range(devices))
    ]


def _scheduled_meeting(task: Task) -> Environment:
    address = "127.0.0.1"
    if task.nodes > 1:
        from lightning.fabric.plugins.environments.slurm import SLURMEnvironment

        address = SLURMEnvironment.resolve_root_node_address(os.environ["SLURM_STEP_NODELIST"])
    # Every task has to arrive at the same port, and jobs that share a node at different ones.
    chosen = {"MASTER_ADDR": address, "MASTER_PORT": str(15_000 + task.job_id % 15_000)}
    return {name: os.environ.get(name, value) for name, value in chosen.items()}


def _named_node(nodes: int) -> Task:
    node = os.environ.get("NODE_RANK", "")
    if node not in map(str, range(nodes)) or {"MASTER_ADDR", "MASTER_PORT"} - os.environ.keys():
        raise InputError(
            f"trainer.num_nodes={nodes} needs torchrun or srun, or else MASTER_ADDR, MASTER_PORT "
            f"and a NODE_RANK from 0 to {nodes - 1} on each node"
        )
    return Task(nodes, nodes, int(node))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])
