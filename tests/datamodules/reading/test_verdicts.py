"""Columns that decide what is learnt: verdicts, splits, weights and groups."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.datamodules.agent import AgentDataModule
from tensorcode.datamodules.chat import ChatDataModule
from tensorcode.datamodules.feedback import FeedbackDataModule
from tensorcode.datamodules.outcomes import OutcomeDataModule
from tensorcode.datamodules.questions import QuestionDataModule
from tensorcode.datamodules.reading import file_reading
from tensorcode.datamodules.retrieval import RetrievalDataModule
from tensorcode.datamodules.verification import VerificationDataModule
from tensorcode.errors import InputError
from tests.tables import loaded, saved

ROWS = {
    FeedbackDataModule: {"text": "why", "label": "disk"},
    OutcomeDataModule: {"goal": "why", "plan": "disk", "outcome": 1},
    VerificationDataModule: {"premise": "why", "hypothesis": "disk", "label": "neutral"},
    RetrievalDataModule: {"query": "why", "positive": "disk"},
    ChatDataModule: {"prompt": "why", "completion": "disk"},
    AgentDataModule: {"prompt": "why", "completion": "disk"},
    QuestionDataModule: {"question": "why", "answer": "disk"},
}


def kept(path, kind, column, values, **settings):
    rows = [ROWS[kind] | {"id": str(n), column: value} for n, value in enumerate(values)]
    return [int(record.id) for record in loaded(saved(path, rows), kind, **settings)[0]]


@pytest.mark.parametrize("kind", ROWS)
def test_every_tool_stops_at_a_verdict_and_then_does_as_it_is_told(tmp_path, kind):
    given = tmp_path / "a.csv", kind, "Approved", ["no", "yes"]
    with pytest.raises(InputError, match=r"line 2.*keep=Approved.*ignore_columns=\[Approved\]"):
        kept(*given)
    assert kept(*given, columns={"keep": "Approved"}) == [1]
    _, plan = loaded(given[0], kind, ignore_columns=["Approved"])
    assert plan["left_out"] == {} and plan["ignored_columns"] == ["Approved"]


@pytest.mark.parametrize("kind", [FeedbackDataModule, ChatDataModule])
@pytest.mark.parametrize(
    ("column", "values", "keep"),
    [
        ("is_correct", [True, False], "is_correct"),
        ("wasRejected", [0, 1], "wasRejected"),
        ("status", ["accepted", "Rejected"], "status"),
        ("feedback", ["thumbs_up", "thumbs-down"], "feedback"),
        ("verified", ["x", ""], "verified"),
        ("user_rating", ["5/5", "2/5"], "user_rating"),
        ("meta", [{"stars": 4}, {"stars": 1}], "meta.stars"),
        ("notes", [[{"was_cancelled": v}] for v in (False, True)], "notes.0.was_cancelled"),
    ],
)
def test_a_verdict_is_never_passed_over(tmp_path, kind, column, values, keep):
    given = tmp_path / "a.jsonl", kind, column, [values[0]] * 300 + [values[1]]
    with pytest.raises(InputError, match="may be a verdict"):
        kept(*given)
    least = {"min_score": 3} if "rating" in keep or "stars" in keep else {}
    assert kept(*given, columns={"keep": keep}, **least) == list(range(300))


@pytest.mark.parametrize(
    ("column", "values"),
    [("is_toxic", [False, True]), ("overall_score", [9, 2]), ("label", [1, 0])],
)
def test_beside_a_reply_any_flag_or_score_may_be_one(tmp_path, column, values):
    with pytest.raises(InputError, match=f"'{column}'.*may be a verdict"):
        kept(tmp_path / "a.jsonl", ChatDataModule, column, values)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("order_cancelled", [True, False]),
        ("status", ["open", "closed"]),
        ("approved", [True, True]),
        ("feedback", ["It came late.", "All fine."]),
        ("split", ["test", "test"]),
    ],
)
def test_everyday_columns_go_through(tmp_path, column, values):
    assert kept(tmp_path / "a.csv", FeedbackDataModule, column, values) == [0, 1]


@given(
    st.lists(st.booleans()), st.sampled_from(["label", "train"]), st.sampled_from(["csv", "jsonl"])
)
def test_a_certain_flag_is_obeyed_unasked(tmp_path_factory, flags, column, suffix):
    path, flags = tmp_path_factory.mktemp("flags") / f"a.{suffix}", [*flags, True]
    assert kept(path, ChatDataModule, column, flags) == [n for n, flag in enumerate(flags) if flag]
    assert sum(loaded(path, ChatDataModule)[1]["left_out"].values()) == flags.count(False)


def test_a_threshold_alone_finds_the_rating(tmp_path):
    assert kept(tmp_path / "a.csv", ChatDataModule, "stars", [1, "", 4, "4,5"], min_score=4) == [
        2,
        3,
    ]


def test_a_verdict_column_that_is_not_there_is_refused(tmp_path):
    with pytest.raises(InputError, match="no column 'aproved'"):
        kept(tmp_path / "a.csv", FeedbackDataModule, "other", [1], columns={"keep": "aproved"})


def test_a_column_of_splits_gives_each_role_its_own_rows(tmp_path):
    given = tmp_path / "a.csv", FeedbackDataModule, "Split", ["train"] * 300 + ["test"]
    assert (len(kept(*given)), kept(*given, split="test")) == (300, [300])


def read(folder, column, values, **settings):
    rows = [{"text": f"t{n}", "label": "a", column: value} for n, value in enumerate(values)]
    return loaded(saved(folder / "a.csv", rows), **settings)


@pytest.mark.parametrize(
    ("column", "values", "weights"),
    [
        ("weight", [0.5, 2, 0], [0.5, 2, 0]),
        ("sample_weight", [0.05, 40], [0.05, 40]),
        ("Weight", [0.05, 40], [1, 1]),
        ("weight", ["2 kg", "heavy"], [1, 1]),
    ],
)
def test_a_weight_is_used_or_set_aside_aloud(tmp_path, column, values, weights):
    records, plan = read(tmp_path, column, values)
    assert [record.weight for record in records] == weights
    assert (column in plan["columns"]) == (weights != [1, 1]) == (not plan["notes"])


def test_widely_spread_weights_under_our_own_name_need_the_users_word(tmp_path):
    with pytest.raises(InputError, match=r"data.columns.weight=weight.*data.columns.weight=null"):
        read(tmp_path, "weight", [0.05] * 300 + [40])
    records, _ = read(tmp_path, "weight", [0.05, 40], columns={"weight": "weight"})
    assert [record.weight for record in records] == [0.05, 40]


def test_a_weight_that_spreads_only_late_in_the_file_is_put_to_the_user(tmp_path, monkeypatch):
    monkeypatch.setattr(file_reading, "_WEIGHTS_LOOKED_AT", 2)
    with pytest.raises(InputError, match=r"data\.columns\.weight=Weight"):
        read(tmp_path, "Weight", [1, 2, 400])


def test_the_arms_of_a_test_are_no_groups_but_many_customers_are(tmp_path):
    records, plan = read(tmp_path, "group", "AB" * 6)
    assert {record.group for record in records} == {None} and "group=group" in plan["notes"][0]
    assert read(tmp_path, "group", "AB" * 6, columns={"group": "group"})[0][0].group == "A"
    assert read(tmp_path, "group", "A" * 300 + "BCDE")[0][0].group == "A"
