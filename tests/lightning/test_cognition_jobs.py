import io

import pytest
import torch

from tensorcode.datamodules.layouts.answers import answer_records
from tensorcode.datamodules.layouts.outcomes import outcome_records
from tensorcode.datamodules.reader_lessons import reader_lesson
from tensorcode.datamodules.reading import Source
from tensorcode.datamodules.record import Record
from tensorcode.datamodules.verifier_lessons import verifier_lessons
from tensorcode.errors import InputError
from tensorcode.experiments.simulated_service import simulate
from tensorcode.files import read_json
from tensorcode.lightning.cognition.thresholds import Question, Selection, chosen, trials
from tensorcode.tools import Chatbot, Investigator, Planner
from tensorcode.tools.cognition.policy import Screening
from tensorcode.tools.planner import OutcomeExperience, PlanExecutionResult
from tests import tiny
from tests.cognition import bootstrap, script
from tests.jobs import JOBS
from tests.running import failure, read_jsonl, run, train, write_jsonl

PLANS = [{"id": "a", "text": "disk"}, {"id": "b", "text": "network"}]


def test_a_planners_generator_learns_and_its_ranker_stays(tmp_path):
    earlier = Planner({"vocabulary": ["disk", "network"]})
    rows = [{"goal": f"why {n}", "plans": PLANS, "target": [0, 1]} for n in range(20)]
    train(
        tmp_path / "run",
        *("tool=generator", f"init_from={earlier.save_pretrained(tmp_path / 'planner')}"),
        f"data.train={write_jsonl(tmp_path / 'rows.jsonl', rows)}",
        f"foundation={tiny.flan(tmp_path / 'writer')}",
        *("model.max_new_tokens=3", "trainer.max_epochs=12", "optimizer.lr=2e-2"),
        "prompts.proposal='to \\${task}'",
    )
    planner = Planner.from_pretrained(tmp_path / "run" / "artifact")
    assert planner.propose({"goal": "why 99"}, count=1)[0]["text"] == "network"
    assert planner.prompts.given["proposal"] == "to ${task}"
    assert all(map(torch.equal, planner.rank.parameters(), earlier.rank.parameters()))


def test_a_cognitive_chatbot_is_exported_with_its_thresholds_and_serves_commands(
    tmp_path, capsys, monkeypatch
):
    record = train(tmp_path / "run", *JOBS["cognition"](tmp_path), "trainer.max_epochs=1")
    artifact, rows = tmp_path / "run" / "artifact", tmp_path / "few.jsonl"
    bot = Chatbot.from_pretrained(artifact)
    assert record["metrics"]["val"]["loss"] < record["baselines"]["untrained"]["loss"]
    assert bot.config["cognition"]["policy"] == record["policy"]
    assert vars(bot.investigator.screening) == record["screening"]

    asked = [{"question": "why", "context": "disk", "answer": "a"}, {"question": "what"}]
    write_jsonl(rows, asked)
    run("predict", f"artifact={artifact}", f"input={rows}", f"output={tmp_path / 'out.jsonl'}")
    assert read_jsonl(tmp_path / "out.jsonl")[1]["text"] == bot.prompts.render("abstention")
    given = f"artifact={artifact}", f"data.test={rows}", f"output_dir={tmp_path / 'evaluation'}"
    write_jsonl(rows, [asked[0], asked[0] | {"answer": [[]]}])
    assert "line 2" in failure(capsys, "evaluate", *given)
    write_jsonl(rows, asked[:1])
    assert "tool=cognition" in failure(capsys, "evaluate", "tool=chatbot", *given)
    write_jsonl(rows, [asked[0], asked[0] | {"context": "slow"}])
    run("evaluate", *given)
    assert '"unrelated_abstention"' in (tmp_path / "evaluation" / "evaluation.json").read_text()

    monkeypatch.setattr("sys.stdin", io.StringIO("/evidence the disk is full\nwhy\n"))
    run("chat", f"artifact={artifact}", f"session={tmp_path / 'chat.json'}")
    (source,) = bot.load_session(tmp_path / "chat.json").cognitive_state.evidence
    assert source.text == "the disk is full" and len(bot.history) == 2


def candidate(likelihood, text, support=0.95):
    scores = {"support": support, "contradiction": 0, "unknown": 1 - support}
    checks = [{"distribution": scores, "input_truncated": False}]
    return [{"likelihood": likelihood, "text": text, "verifications": checks}]


def test_thresholds_answer_as_much_as_the_bounds_allow():
    found = [candidate(0.9, "a"), candidate(0.5, "a", 0.6), candidate(0.3, "b"), []]
    tried = trials([Question(own, ["a"]) for own in found], [candidate(0.9, "b", 0.3)], Screening())
    best = chosen(tried, Selection(0.8, 1))
    assert (best.answered, best.precision, best.policy.min_support) == (0.5, 1, 0.5)
    assert 0.3 < best.screening.min_likelihood <= 0.5


def test_an_abstention_is_right_where_there_is_no_answer(tmp_path, monkeypatch):
    artifact = bootstrap(tmp_path, cognitive_policy=None).save_pretrained(tmp_path / "bot")
    asked = {"who": ["Ann"], "whom": [], "where": [], "when": []}
    qas = [{"question": q, "answers": [{"text": a} for a in own]} for q, own in asked.items()]
    squad = {"data": [{"paragraphs": [{"context": "Ann and Bob left.", "qas": qas}]}]}
    script(monkeypatch, {"who ": "Ann", "whom": "Bob"}, {"=> Bob": "contradiction"})
    data = f"data.test={write_jsonl(tmp_path / 'squad.json', [squad])}"
    run("evaluate", f"artifact={artifact}", data, f"output_dir={tmp_path / 'out'}")
    record = read_json(tmp_path / "out" / "evaluation.json")
    assert record["metrics"]["test"]["exact_match"] == 1
    baselines = {name: own["exact_match"] for name, own in record["baselines"].items()}
    assert baselines == {"bare_writer": 0.75, "always_abstaining": 0.75}
    assert any('proposes "France"' in note for note in record["limits"])


def test_a_reader_is_taught_the_source_that_answers_and_to_decline_without_it(tmp_path):
    tool = bootstrap(tmp_path).investigator
    texts = ["the user did fail", "the network is down. the disk is slow. a disk did fail."]
    sources = [{"source_id": text, "text": text} for text in texts]
    record = Record({"question": "what did fail", "evidence": sources}, ["network"], "")
    lesson = reader_lesson(tool, record)
    taught, declined = (tool.generator.tokenizer.decode(t.ids) for t in lesson[::2])
    assert "network" in taught and "user" not in taught and lesson.reply == "network"
    assert declined.startswith("the user did fail what") and lesson.refusal == "unanswerable"


def test_the_verifier_is_shown_claims_as_a_session_words_them(tmp_path):
    tool = Investigator.without_ranker()
    tool.add_verifier(tiny.deberta_nli(tmp_path))
    facts = {"Ann": ("Who wrote it?", "Ann wrote it."), "noon": ("When is lunch?", "At noon.")}
    records = [
        Record({"question": asked, "evidence": [{"source_id": "s", "text": text}]}, [answer], "")
        for answer, (asked, text) in facts.items()
    ]
    assert verifier_lessons(tool, records, [["ann.", "Bob"], []])[0] == [
        (("Ann wrote it.", "Bob wrote it."), "unknown"),
        (("Ann wrote it.", "Ann wrote it."), "support"),
        (("Bob wrote it.", "Ann wrote it."), "contradiction"),
        (("At noon.", "noon wrote it."), "unknown"),
    ]


def test_a_rankers_record_teaches_the_text_and_not_the_id(tmp_path):
    rows = write_jsonl(
        tmp_path / "a.jsonl", [{"question": "q", "hypotheses": PLANS, "target": "b"}]
    )
    assert [record.target for record in answer_records(Source(str(rows)), {})] == [["network"]]


def test_each_executed_step_is_a_record_that_knows_only_earlier_steps(tmp_path):
    steps = tuple(
        OutcomeExperience(name, "act", f"action:{name}", seen, "observed")
        for name, seen in (("a", {"gain": -2}), ("b", {"gain": 5}))
    )
    PlanExecutionResult({"goal": "fix", "plans": PLANS}, steps, "completed").save(
        tmp_path / "1.json"
    )

    def read(**columns):
        return list(outcome_records(Source(str(tmp_path)), columns))

    first, second = read(outcome="gain")
    assert (first.inputs["evidence"], second.inputs["evidence"]) == ([], [steps[0].as_evidence()])
    assert second.target == {"candidate_id": "b", "outcome": 5} and first.group == second.group
    assert [record.target["outcome"] for record in read(outcome="completed")] == [0, 1]
    with pytest.raises(InputError, match=r"data\.columns\.outcome"):
        read()
    with pytest.raises(InputError, match=r"1\.json.*'aim'"):
        read(goal="aim")


def test_a_planner_retrained_on_its_own_outcomes_does_better(tmp_path):
    repaired = simulate(tmp_path, first=15, later=120, unseen=60)
    best = repaired.pop("retrained Planner")
    assert all(best.value > other.value for other in repaired.values())
