import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings

from tensorcode.errors import InputError
from tensorcode.record_files import as_json
from tensorcode.tools.actions import ActionOutcome, ActionReceipt, action_loop
from tensorcode.tools.planner import ExecutablePlan, PlanExecutionResult, Planner, PlanStep
from tests.cognition import damaged, fail, injected


def add(state, amount=1):
    state["total"] += amount
    return ActionOutcome(state, state, done=state["total"] >= 3)


def spoil(state):
    state["total"] = -1
    raise OSError("no luck")


ACTIONS = {"add": add, "spoil": spoil, "tuple": lambda _: ActionOutcome((), 1), "none": print}


def plan(*actions, **arguments):
    return ExecutablePlan("p", [PlanStep(action, arguments) for action in actions])


def executor(replan, max_steps=5):
    planner = Planner({"vocabulary": ["a"]})
    return planner.new_executor(actions=ACTIONS, replan=replan, max_steps=max_steps)


def loop(choice, max_steps=5):
    return action_loop(chooser=lambda _, context: choice, actions=ACTIONS, max_steps=max_steps)


def test_the_loop_logs_copies_and_says_why_it_stopped():
    result = loop("add")({"total": 0})
    assert result.receipts == tuple(ActionReceipt(n, "add", {"total": n + 1}) for n in range(3))
    assert result.stop_reason == "completed"
    assert loop(SimpleNamespace(value="add", abstained=False), 1)({"total": 0}).state["total"] == 1
    assert loop(SimpleNamespace(value=None, abstained=True))({}).stop_reason == "abstained"
    assert loop("spoil", 0)({}).stop_reason == "budget_exhausted"


@pytest.mark.parametrize(
    ("choice", "error"),
    [("drop", ValueError), (None, TypeError), ("none", TypeError), ("spoil", OSError)],
)
def test_the_loop_passes_faults_on(choice, error):
    with pytest.raises(error):
        loop(choice)({})


def test_only_the_first_step_runs_before_planning_again():
    requests, state = [], {"total": 0}

    def replan(request):
        requests.append(request)
        request.state["total"] = request.experiences[0].observation["total"] = 99
        return plan("add", amount=2)

    result = executor(replan)(state, plan("add", "spoil"))
    assert (result.state, result.stop_reason, state) == ({"total": 3}, "completed", {"total": 0})
    assert [step.observation["total"] for step in result.experiences] == [1, 3]
    assert [request.step for request in requests] == [1]
    assert json.loads(result.experiences[0].as_evidence()["text"])["status"] == "observed"


@pytest.mark.parametrize("action", ["spoil", "tuple", "none"])
def test_a_failed_action_is_logged_and_changes_no_state(action):
    result = executor(fail, max_steps=1)({"total": 0}, plan(action))
    assert (result.state, result.stop_reason) == ({"total": 0}, "budget_exhausted")
    assert result.experiences[0].status == "error"


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (plan("add", "drop"), ValueError),
        (plan(), ValueError),
        (plan("add", amount=float("nan")), ValueError),
        (plan("add", "spoil", amount=1), TypeError),
        ("add", TypeError),
    ],
)
def test_a_bad_plan_runs_nothing(bad, error):
    with pytest.raises(error):
        executor(fail)({"total": 0}, bad)
    result = executor(lambda _: bad)({"total": 0}, plan("add"))
    assert (result.stop_reason, len(result.experiences)) == ("policy_error", 1)


RESULT = executor(fail)({"total": 0}, plan("add"))


def test_a_result_survives_saving_and_a_failed_save(tmp_path, monkeypatch):
    RESULT.save(tmp_path / "result.json")
    monkeypatch.setattr("os.fsync", fail)
    with injected():
        PlanExecutionResult({}, (), "abstained").save(tmp_path / "result.json")
    assert PlanExecutionResult.load(tmp_path / "result.json") == RESULT
    assert RESULT.policy_errors == ("RuntimeError: injected",)


@settings(max_examples=200)
@given(stored=damaged({"version": 1} | as_json(RESULT)))
def test_a_damaged_result_is_refused_or_whole(stored):
    try:
        result = PlanExecutionResult.restored(stored)
    except InputError:
        return
    assert {"version": 1} | as_json(result) == stored
