"""Every job at its tiniest, for tests that have to hold for all of them (GPU, ranks, resuming).

Each function writes its files into `folder` and returns the overrides of `tensorcode train`.
"""

import random

from tests import tiny
from tests.running import TOPICS, tickets, write_jsonl

JOBS = {}


def job(function):
    JOBS[function.__name__] = function
    return function


@job
def decision(folder):
    """From a random start, as the linear one would leave the steps nothing to show."""
    return [*table(folder), "model.linear_start=false"]


def table(folder, count=60):
    return ["tool=decision", f"data.train={write_jsonl(folder / 'train.jsonl', tickets(count))}"]


@job
def tuned_decision(folder):
    encoder = tiny.encoder(folder / "encoder")
    return [*table(folder), f"foundation={encoder}", "freeze_foundation=false"]


@job
def frozen_decision(folder):
    return [*decision(folder), f"foundation={tiny.encoder(folder / 'encoder')}"]


@job
def tuned_investigator(folder):
    rows, generator = tickets(60), random.Random(0)
    records = [
        {
            "question": "what is wrong",
            "evidence": [{"source_id": "log", "text": row["text"]}],
            "hypotheses": [
                {"id": str(index), "text": other["text"]}
                for index, other in enumerate([row, *generator.sample(rows, 1 + number % 3)])
            ],
            "target": 0,
        }
        for number, row in enumerate(rows)
    ]
    return [
        "tool=investigator",
        f"data.train={write_jsonl(folder / 'train.jsonl', records)}",
        f"foundation={tiny.encoder(folder / 'encoder')}",
        "freeze_foundation=false",
    ]


@job
def planner(folder):
    rows = [
        {"goal": row["text"], "plan": plan, "outcome": 100.0 + 20 * (plan in row["label"])}
        for row in tickets(40)
        for plan in ("disk", "network")
    ]
    return ["tool=planner", f"data.train={write_jsonl(folder / 'train.jsonl', rows)}"]


@job
def cross_investigator(folder):
    return [*tuned_investigator(folder), "architecture=cross", "model.max_tokens=32"]


@job
def cross_planner(folder):
    encoder = tiny.encoder(folder / "encoder")
    return [*planner(folder), f"foundation={encoder}", "architecture=cross"]


@job
def retrieval(folder):
    rows = [
        {"query": row["text"], "positive": f"{row['label']} {number % 7}"}
        for number, row in enumerate(tickets(60))
    ]
    return [
        "tool=retrieval",
        f"data.train={write_jsonl(folder / 'train.jsonl', rows)}",
        f"foundation={tiny.encoder(folder / 'encoder')}",
        "mining.count=3",
    ]


@job
def retrieval_in_pieces(folder):
    return [*retrieval(folder), "micro_batch_size=3", "loss.kind=triplet"]


@job
def verifier(folder):
    labels = dict(zip(TOPICS, ("support", "contradiction", "unknown"), strict=True))
    rows = [
        {"premise": row["text"], "hypothesis": "the disk is full", "target": labels[row["label"]]}
        for row in tickets(60)
    ]
    return [
        "tool=verifier",
        f"data.train={write_jsonl(folder / 'train.jsonl', rows)}",
        f"foundation={tiny.deberta_nli(folder / 'classifier')}",
    ]


TINY_GPT = ["tool=agent", "model.d_model=16", "model.n_heads=2", "model.n_layers=1"]


@job
def text_agent(folder):
    (folder / "train.txt").write_text("\n".join(row["text"] for row in tickets(60)))
    return [*TINY_GPT, "model.max_seq=24", "model.dropout=0.1", f"data.train={folder}/train.txt"]


@job
def causal_agent(folder):
    rows = [{"input": row["text"], "target": row["label"]} for row in tickets(60)]
    return [
        "tool=agent",
        f"data.train={write_jsonl(folder / 'train.jsonl', rows)}",
        f"foundation={tiny.causal(folder / 'causal')}",
        "model.max_tokens=8",
    ]


@job
def scene(folder):
    from tests import scenes

    rows = scenes.with_candidates(scenes.class_folders(folder / "images", 48))
    records = write_jsonl(folder / "images" / "records.jsonl", rows)
    # Augmentation draws random numbers, as dropout does.
    return ["tool=scene", f"data.train={records}", "augment.noise=0", "augment.shift=0"]


@job
def clip_scene(folder):
    from tests import tiny_vision

    return [*scene(folder), f"foundation={tiny_vision.clip(folder / 'clip')}"]


@job
def language_scene(folder):
    from tests import tiny_vision

    foundation = tiny_vision.idefics3(folder / "idefics3")
    return [*scene(folder), f"foundation={foundation}", "model.max_new_tokens=16"]


def _chat(folder, foundation):
    rows = [{"input": row["text"], "target": row["label"]} for row in tickets(60)]
    return [
        "tool=chatbot",
        f"data.train={write_jsonl(folder / 'train.jsonl', rows)}",
        f"foundation={foundation(folder / 'foundation')}",
        "model.max_new_tokens=4",
    ]


@job
def chatbot(folder):
    return _chat(folder, tiny.flan)


@job
def slots_chatbot_on_bart(folder):
    return [*_chat(folder, tiny.bart), "model.memory_mode=slots"]


def _questions(folder):
    rows = [
        {"question": "what did fail", "evidence": row["text"], "target": row["text"].split()[0]}
        for row in tickets(60)
    ]
    return [
        f"data.train={write_jsonl(folder / 'train.jsonl', rows)}",
        f"foundation={tiny.flan(folder / 'foundation')}",
        "model.max_new_tokens=4",
    ]


@job
def generator(folder):
    return ["tool=generator", *_questions(folder)]


@job
def cognition(folder):
    return [
        "tool=cognition",
        *_questions(folder),
        f"model.encoder={tiny.encoder(folder / 'encoder')}",
        f"model.verifier={tiny.deberta_nli(folder / 'classifier')}",
    ]
