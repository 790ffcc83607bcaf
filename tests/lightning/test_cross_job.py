import random

import pytest
import torch

from tensorcode.lightning.ranker.distillation import Distillation
from tensorcode.networks.batches import LossTerms
from tensorcode.tools.loading import load_tool
from tests import tiny
from tests.jobs import JOBS
from tests.ranking import scores
from tests.running import TOPICS, failure, read_jsonl, tickets, train, write_jsonl


def two_hops(count, seed):
    """The question names one candidate, which names the other right one."""
    generator = random.Random(seed)
    for _ in range(count):
        words = generator.sample(tiny.WORDS.split(), 11)
        texts = [f"{words[index]} {words[index + 5]}" for index in range(5)]
        texts[0] += f" {words[1]}"
        order = generator.sample(range(5), 5)
        yield {
            "question": f"{words[0]} {words[10]}",
            "hypotheses": [{"id": str(index), "text": texts[index]} for index in order],
            "target": [0.5 * (index < 2) for index in order],
        }


def test_links_find_the_second_hop(tmp_path, tiny_bert):
    record = train(
        tmp_path / "run",
        *("architecture=cross", f"foundation={tiny_bert}", "trainer.max_epochs=1", "batch_size=16"),
        f"data.train={write_jsonl(tmp_path / 'train.jsonl', two_hops(600, 0))}",
    )
    assert record["metrics"]["val"]["all_on_top"] > 0.95
    assert record["ablations"]["no_links"]["all_on_top"] < 0.6
    assert "`architecture_version` 2" in (tmp_path / "run/artifact/README.md").read_text()


def test_a_cross_planner_predicts_in_the_outcomes_units(tmp_path, tiny_bert):
    rows = [
        {"goal": row["text"], "plan": plan, "outcome": 100.0 + 20 * (plan in row["text"])}
        for row in tickets(200)
        for plan in ("disk", "network")
    ]
    record = train(
        tmp_path / "run",
        *("tool=planner", "architecture=cross", f"foundation={tiny_bert}", "batch_size=8"),
        *(f"data.train={write_jsonl(tmp_path / 'train.jsonl', rows)}", "trainer.max_epochs=1"),
    )
    of_the_mean = record["baselines"]["mean"]["rmse"]
    assert record["baselines"]["untrained"]["rmse"] == pytest.approx(of_the_mean)
    assert record["metrics"]["val"]["rmse"] < 0.5 * of_the_mean


def test_a_record_too_long_to_read_is_named(tmp_path, capsys, tiny_bert):
    settings = ["tool=decision", "architecture=cross", f"foundation={tiny_bert}"]
    settings += ["freeze_foundation=true", "trainer.max_steps=1"]
    good = write_jsonl(tmp_path / "good.jsonl", tickets(30))
    bad = write_jsonl(
        tmp_path / "bad.jsonl", [*tickets(2), tickets(1)[0] | {"text": "a " * 99_000}]
    )
    train(tmp_path / "run", *settings, f"data.train={good}")
    artifact = f"artifact={tmp_path / 'run/artifact'}"
    for command in (
        ["predict", artifact, f"input={bad}"],
        ["evaluate", artifact, f"data.test={bad}", f"output_dir={tmp_path / 'evaluation'}"],
    ):
        assert "line 3: reading each candidate" in failure(capsys, *command)


def test_a_cross_ranker_needs_a_foundation(tmp_path, capsys):
    settings = [*JOBS["decision"](tmp_path), "architecture=cross", f"output_dir={tmp_path / 'run'}"]
    assert "needs a foundation" in failure(capsys, "train", *settings)


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    train(folder / "run", *JOBS["decision"](folder), "trainer.max_epochs=20")
    return folder / "run" / "artifact"


def unlabelled(rows):
    return [{"text": row["text"]} for row in rows]


def test_a_student_learns_labels_that_only_the_teacher_knows(tmp_path, teacher):
    record = train(
        tmp_path / "run",
        *("tool=decision", f"teacher={teacher}", "trainer.max_epochs=20"),
        f"data.train={write_jsonl(tmp_path / 'train.jsonl', unlabelled(tickets(90, 1)))}",
        f"data.val={write_jsonl(tmp_path / 'val.jsonl', tickets(30, 2))}",
    )
    assert record["metrics"]["val"]["accuracy"] > 0.8 > record["baselines"]["untrained"]["accuracy"]
    assert record["data"]["train"]["unlabelled_rows"] == 90
    assert {label["id"] for label in load_tool(tmp_path / "run/artifact").labels} == set(TOPICS)
    card = (tmp_path / "run/artifact/README.md").read_text()
    assert record["teacher"]["sha256"] in card and str(teacher) not in card


def test_validation_rows_are_labelled_and_their_twins_are_not_trained_on(tmp_path, teacher):
    rows = tickets(40, 1)
    file = write_jsonl(tmp_path / "train.jsonl", rows + unlabelled(rows))
    settings = [f"data.train={file}", "trainer.max_steps=2", "loss.class_weights=balanced"]
    data = train(tmp_path / "run", "tool=decision", f"teacher={teacher}", *settings)["data"]
    assert "unlabelled_rows" not in data["val"] and data["val"]["rows_also_in_train"] == 0
    assert data["train"]["rows"] == 2 * (40 - data["val"]["rows"])


def test_a_cross_planner_teaches_a_standard_one_with_no_outcomes(tmp_path):
    train(tmp_path / "teacher", *JOBS["cross_planner"](tmp_path), "trainer.max_epochs=2")
    observed = tmp_path / "train.jsonl"
    untried = [{"goal": row["goal"], "plan": row["plan"]} for row in read_jsonl(observed)]
    train(
        tmp_path / "student",
        *("tool=planner", f"teacher={tmp_path / 'teacher/artifact'}", "trainer.max_epochs=20"),
        *(f"data.train={write_jsonl(tmp_path / 'untried.jsonl', untried)}", f"data.val={observed}"),
    )
    plans = [{"id": plan, "text": plan} for plan in ("disk", "network")]
    teacher, student = (load_tool(tmp_path / name / "artifact") for name in ("teacher", "student"))
    inputs = {"goal": untried[0]["goal"], "plans": plans}
    assert student.config["architecture_version"] == 1
    assert scores(student(inputs)) == pytest.approx(scores(teacher(inputs)), abs=5)


def test_what_a_teacher_cannot_do_is_refused(tmp_path, capsys, teacher):
    common = ["train", f"teacher={teacher}", f"output_dir={tmp_path / 'run'}"]
    assert "does not rank plans" in failure(capsys, *common, *JOBS["planner"](tmp_path))
    bare = write_jsonl(tmp_path / "bare.jsonl", unlabelled(tickets(30)))
    assert "data.val=FILE" in failure(capsys, *common, f"data.train={bare}")


def test_the_loss_is_a_blend_that_ignores_padding():
    student, teacher = torch.tensor([[1.0, 0.0, 9.0]]), torch.tensor([[0.0, 4.0, -7.0]])
    mask, weight = torch.tensor([[True, True, False]]), torch.tensor([1.0])
    batch = {"teacher_scores": teacher, "candidate_mask": mask, "weight": weight}
    on_labels = LossTerms(torch.tensor(8.0), torch.tensor(1.0))
    softened = [(part[:, :2] / 2).log_softmax(1) for part in (student, teacher)]
    divergence = torch.nn.functional.kl_div(*softened, reduction="sum", log_target=True)
    blend = Distillation(share=0.25, temperature=2)
    torch.testing.assert_close(blend.of_choices(on_labels, student, batch).mean(), 6 + divergence)
    assert blend.of_outcomes(on_labels, student, batch, 0, 2).mean() == 6 + (1 + 4) / 2 / 4
