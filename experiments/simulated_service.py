"""Act, observe, retrain: a Planner learns to repair a simulated service from its own attempts.

    python -m tensorcode.experiments.simulated_service runs/service

Everything here is a simulation. It shows the loop, and says nothing about real operations.
"""

import argparse
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from tensorcode.checks import Json
from tensorcode.files import write_json
from tensorcode.lightning.metrics import proportion
from tensorcode.tools.actions import ActionOutcome
from tensorcode.tools.executor import PlanExecutor
from tensorcode.tools.planner import ExecutablePlan, PlanExecutionResult, Planner, PlanStep

from .cli import main as tensorcode

# Each repair: how often it is the right one, and what the logs say then.
REPAIRS = {
    "restart": (4, ["workers are stuck", "heap keeps growing", "threads are deadlocked"]),
    "roll_back": (2, ["errors began with the release", "canary crashes", "new build is slow"]),
    "free_disk": (2, ["no space left on device", "quota exceeded", "volume at 100%"]),
    "fail_over": (1, ["primary stopped answering", "zone is unreachable", "replica is ahead"]),
    "renew_certificate": (1, ["TLS handshake rejected", "x509 expired", "chain is distrusted"]),
}
PLANS = [{"id": name, "text": name.replace("_", " ")} for name in REPAIRS]
_NOISE = ["traffic is normal", "backup finished", "cache is warm", "queue is short"]
_SUCCESS = 0.9  # even the right repair fails now and then
_SEEN, _UNSEEN = ("checkout", "search", "billing", "login"), ("upload", "reports", "mail")
_EXPLORATION = 0.3
_MAX_STEPS = 3
# A repair's name shares no word with its symptoms, so starting from similarity does not help.
_RANDOM_START = "model.warm_start=false"

Policy = Callable[[Json], str]  # from a Planner's inputs to the repair to try


def handle_incident(policy: Policy, services: tuple[str, ...], seed: str) -> PlanExecutionResult:
    """The seed settles the incident and its luck, so policies can be compared on equal cases."""
    world = random.Random(seed)
    (needed,) = world.choices(list(REPAIRS), [share for share, _ in REPAIRS.values()])
    logs = world.sample([world.choice(REPAIRS[needed][1]), *world.sample(_NOISE, 2)], 3)
    state: Json = {
        "goal": f"Bring {world.choice(services)} back",
        "evidence": [{"source_id": f"log:{n}", "text": text} for n, text in enumerate(logs)],
        "plans": PLANS,
    }

    def repair(name: str, state: Json) -> ActionOutcome:
        fixed = world.random() < _SUCCESS and name == needed
        return ActionOutcome(state, {"outcome": float(fixed)}, done=fixed)

    def plan(observed: list[Json]) -> ExecutablePlan:
        name = policy(state | {"evidence": state["evidence"] + observed})
        return ExecutablePlan(name, [PlanStep(name)])

    actions = {name: partial(repair, name) for name in REPAIRS}
    return PlanExecutor(actions, lambda asked: plan(asked.evidence), _MAX_STEPS)(state, plan([]))


def planning(planner: Planner | None, exploration: float) -> Policy:
    """A plan that is never tried is never learned about, so some choices are made at random."""
    dice = random.Random(0)

    def choose(inputs: Json) -> str:
        if planner is None or dice.random() < exploration:
            return dice.choice(list(REPAIRS))
        return str(planner(inputs)["selected_id"])

    return choose


def act_and_learn(policy: Policy, incidents: int, folder: Path, *overrides: str) -> Planner:
    for number in range(incidents):
        result = handle_incident(policy, _SEEN, f"{folder.name} {number}")
        result.save(folder / "executions" / f"{number}.json")
    paths = [f"data.train='{folder / 'executions'}'", f"output_dir='{folder / 'run'}'"]
    tensorcode(["train", "tool=planner", *paths, *overrides])
    return Planner.from_pretrained(folder / "run" / "artifact")


def simulate(folder: Path, first: int = 60, later: int = 600, unseen: int = 500) -> Json:
    """For each policy, the share of unseen incidents that it repairs, with a 95% interval."""
    early = act_and_learn(planning(None, 1), first, folder / "first", _RANDOM_START)
    start = f"init_from='{folder / 'first' / 'run' / 'artifact'}'"
    retrained = act_and_learn(planning(early, _EXPLORATION), later, folder / "retrained", start)
    policies: dict[str, Policy] = {
        "always restart": lambda _: "restart",  # the best fixed action
        "first Planner": planning(early, 0),
        "retrained Planner": planning(retrained, 0),
    }
    repaired = {}
    for name, policy in policies.items():
        results = [handle_incident(policy, _UNSEEN, f"unseen {n}") for n in range(unseen)]
        completed = np.array([result.stop_reason == "completed" for result in results])
        repaired[name] = proportion(completed)
    write_json(folder / "simulation.json", {"simulated": True, "repaired": repaired})
    return repaired


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_dir", type=Path)
    folder = parser.parse_args().output_dir
    if folder.exists():
        parser.error(f"{folder} exists; name a new folder")
    repaired = simulate(folder)
    print(f"\nSimulated incidents on unseen services, repaired within {_MAX_STEPS} steps:")
    for name, (share, low, high) in repaired.items():
        print(f"  {name:<18} {share:.1%} [{low:.1%}, {high:.1%}]")
