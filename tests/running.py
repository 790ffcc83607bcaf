"""Running the commands in this process, on small files."""

import json
import random

import pytest

from tensorcode.experiments.cli import main

TOPICS = {
    "disk_full": "disk full space volume",
    "network_slow": "network slow latency packet",
    "database_down": "database down query replica",
}


def run(*arguments):
    main([str(argument) for argument in arguments])


def train(output_dir, *overrides):
    """Train and return the evaluation record."""
    run("train", f"output_dir={output_dir}", "trainer.accelerator=cpu", *overrides)
    return json.loads((output_dir / "evaluation.json").read_text())


def failure(capsys, *arguments):
    """The one message of a command that has to fail."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as stopped:
        run(*arguments)
    message = capsys.readouterr().err
    assert stopped.value.code == 1
    assert "error: " in message and "Traceback" not in message
    return message


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def tickets(count, seed=0):
    """Rows of text and label that a few steps can learn."""
    generator = random.Random(seed)
    rows = []
    for number in range(count):
        label = list(TOPICS)[number % len(TOPICS)]
        filler = generator.choices(
            ["the", "a", "is", "was", "why", "user"], k=generator.randint(1, 6)
        )
        words = [*generator.sample(TOPICS[label].split(), 2), *filler, f"n{seed}x{number}"]
        rows.append({"text": " ".join(words), "label": label})
    return rows
