import json

import pytest

from tensorcode.datamodules.layouts.outcomes import outcome_records
from tensorcode.datamodules.reading import Source
from tensorcode.errors import InputError
from tensorcode.tools.actions import ActionOutcome
from tensorcode.tools.executor import PlanExecutor
from tensorcode.tools.plans import ExecutablePlan, OutcomeExperience, PlanExecutionResult, PlanStep

CASE = {"goal": "Sell", "plans": [{"id": "a", "text": "Advertise"}, {"id": "b", "text": "Wait"}]}
UPWORTHY = """clickability_test_id,headline,lede,impressions,clicks,winner,story_group,logged
t1,First,<p>Cats &amp; <b>dog</b>s</p><p>too</p>,100,1,False,s,0
t2,Other,,50,5,True,s,1
t1,Second,<p>Cats</p>,200,8,True,s,1
"""


@pytest.fixture
def read(tmp_path):
    def read(content, split="train", columns=None, **options):
        path = tmp_path / ("data.csv" if isinstance(content, str) else "data.json")
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return list(outcome_records(Source(path, split), columns or {}, **options))

    return read


def observed(record):
    texts = [plan["text"] for plan in record.inputs["plans"]]
    return record.inputs["goal"], list(zip(texts, record.target, strict=True))


def test_records_keep_their_outcomes_and_those_without_any_are_left_out(read):
    targets = [{"candidate_id": "b", "outcome": 2.5}, [None, 0]]
    records = read([CASE | {"target": target} for target in [*targets, [None, None]]])
    assert [(record.inputs, record.target) for record in records] == [(CASE, t) for t in targets]


def test_rows_that_share_a_goal_form_one_record_with_every_observation(read):
    table = "Goal;Action;Reward\nsell;ads;1,250\nhire;pay;0\nsell ;wait;\nsell;ads;0,5\nsell;x;NA\n"
    assert list(map(observed, read(table))) == [
        ("sell", [("ads", 1.25), ("wait", None), ("ads", 0.5), ("x", None)]),
        ("hire", [("pay", 0)]),
    ]


def test_a_no_break_space_does_not_make_another_goal(read):
    rows = [{"goal": f"sell{space}more", "plan": "ads", "outcome": 1} for space in " \xa0"]
    assert [record.target for record in read(rows)] == [[1, 1]]


def test_training_on_few_goals_gets_short_records_that_hold_every_row(read):
    def table(goals):
        return "goal,plan,outcome\n" + "".join(f"g{i % goals},p,{i}\n" for i in range(200))

    records = read(table(1))
    assert [value for record in records for value in record.target] == list(range(200))
    assert [len(found) for found in (records, read(table(1), "test"), read(table(20)))] == [
        25,
        1,
        20,
    ]


def test_groups_and_evidence_keep_rows_of_one_goal_apart(read):
    records = read("goal,plan,outcome,group,evidence\ng,a,1,x,\ng,b,2,y,\ng,c,3,x,log\ng,d,4,x,\n")
    assert [(r.group, r.target) for r in records] == [("x", [1, 4]), ("y", [2]), ("x", [3])]


def test_an_id_column_names_the_plans_or_their_record(read):
    plans, record = read("id,goal,plan\n1,g,a\n2,g,b\n3,h,a\n3,h,b\n", labelled=False)
    assert [plan["id"] for plan in plans.inputs["plans"]] == ["1", "2"]
    assert (plans.id, record.id, record.target) == (None, "3", None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("goal,plan,outcome\ng,a,1\ng,b,good\n", "line 3: outcome must be a number, not 'good'"),
        ("goal;plan;outcome\ng;a;1,250\n", "line 2: outcome '1,250' could be"),
        ("goal,plan,sales\ng,a,1\n", "data.columns.outcome=COLUMN"),
        ("goal,plan,outcome\ng,a,\n", "holds no observed outcome"),
        ([CASE | {"target": [1]}], "line 1: target has 1 numbers for 2 candidates"),
        ([CASE | {"target": [1, float("nan")]}], r"target\[1\] must be a finite number"),
        ([CASE | {"target": [1, 2], "evidences": []}], "did you mean 'evidence'"),
    ],
)
def test_a_bad_record_is_named_by_line_and_field(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_upworthy_trains_on_the_logged_arm_and_is_judged_on_all(read):
    train, test = read(UPWORTHY)[0], read(UPWORTHY, "test")[0]
    assert observed(train)[1] == [("First", None), ("Second", 0.04)]
    assert observed(test)[1] == [("First", 0.01), ("Second", 0.04)]
    assert train.inputs["evidence"] == [{"source_id": "lede", "text": "Cats & dogs too"}]
    assert (train.id, train.group) == ("t1", "s")


def test_upworthy_inputs_do_not_depend_on_the_outcome(read):
    other = UPWORTHY.replace("100,1,False", "900,90,True")
    assert [r.inputs for r in read(other, "test")] == [r.inputs for r in read(UPWORTHY, "test")]


def executed(path):
    """Each action writes what it found into the state, and drops the plan that it ran."""

    def act(state):
        found = {"source_id": f"found-{len(state['plans'])}", "text": "hindsight"}
        after = state | {"evidence": [*state["evidence"], found], "plans": state["plans"][1:]}
        return ActionOutcome(after, 1.0, done=not after["plans"])

    def plan(state):
        return ExecutablePlan(state["plans"][0]["id"], [PlanStep("act")])

    start = CASE | {"evidence": [{"source_id": "log", "text": "known"}]}
    result = PlanExecutor({"act": act}, lambda asked: plan(asked.state), 5)(start, plan(start))
    result.save(path)
    return result


def test_each_step_of_an_execution_is_learnt_from_the_state_before_it(tmp_path):
    result = executed(tmp_path / "1.json")
    PlanExecutionResult.load(tmp_path / "1.json").save(tmp_path / "copy" / "1.json")
    first, second = outcome_records(Source(tmp_path / "copy"), {})
    assert first.inputs == CASE | {"evidence": [{"source_id": "log", "text": "known"}]}
    sources = [one["source_id"] for one in second.inputs["evidence"]]
    assert sources == ["log", "found-2", result.experiences[0].source_id]
    stored = json.loads((tmp_path / "1.json").read_text())
    assert list(stored) == ["version", "state", "experiences", "stop_reason", "policy_errors"]


def test_a_final_states_evidence_is_used_only_on_the_users_word(tmp_path):
    result = executed(path := tmp_path / "1.json")
    other = OutcomeExperience("a", "act", "action:other", 1.0, "observed")
    PlanExecutionResult(result.state | CASE, (other,), "completed").save(path)
    with pytest.raises(InputError, match=r"hindsight.*data\.columns\.evidence=evidence"):
        list(outcome_records(Source(path), {}))
    for column, count in ((None, 0), ("evidence", 3)):
        (record,) = outcome_records(Source(path), {"evidence": column})
        assert len(record.inputs["evidence"]) == count


@pytest.mark.parametrize(
    ("name", "count"), [("data/upworthy", 618), ("conformance/planner-vocabulary/experiences", 1)]
)
def test_public_data_in_the_publishers_layout(shared, name, count):
    assert len(list(outcome_records(Source(shared / name, "test"), {}))) == count
