"""A synthetic incident-triage set, generated offline. Only the evidence decides the answer."""

import json
import random
from pathlib import Path
from typing import Any

from tensorcode.checks import Json
from tensorcode.files import PathLike, write_text

from .feedback import FeedbackDataModule

# For each cause: its hypothesis, then what the logs say when it holds and when it does not.
CAUSES = {
    "disk": (
        "The disk is full",
        ["no space left on device", "volume usage reached 100%", "write failed: quota exceeded"],
        ["volume usage is steady", "disk checks passed"],
    ),
    "database": (
        "The database is unreachable",
        [
            "connection to postgres refused",
            "replica stopped answering",
            "pool has no free sessions",
        ],
        ["postgres answers promptly", "database checks passed"],
    ),
    "memory": (
        "The service ran out of memory",
        [
            "worker killed by the OOM reaper",
            "heap grew past its limit",
            "allocation failed in worker",
        ],
        ["heap size is flat", "memory checks passed"],
    ),
    "certificate": (
        "A certificate has expired",
        ["TLS handshake rejected", "x509 validity period is over", "clients distrust the chain"],
        ["TLS handshake succeeded", "certificate checks passed"],
    ),
    "release": (
        "The latest release is faulty",
        [
            "errors began with the rollout",
            "only the canary build crashes",
            "rollback stopped the errors",
        ],
        ["no rollout for a week", "release checks passed"],
    ),
    "dns": (
        "Name resolution is failing",
        ["lookup returned NXDOMAIN", "resolver timed out", "hostname could not be found"],
        ["resolver answers promptly", "DNS checks passed"],
    ),
}
SERVICES = ["checkout", "search", "billing", "login", "upload", "reports", "mail", "inventory"]
QUESTIONS = ["Why is {} failing?", "What broke {}?", "What caused the {} outage?"]
SIZES = {"train": 1500, "test": 300}


def incident(generator: random.Random) -> Json:
    cause, *others = generator.sample(list(CAUSES), 4)
    service = generator.choice(SERVICES)
    findings = [generator.choice(CAUSES[cause][1])]
    findings += [generator.choice(CAUSES[other][2]) for other in others[: generator.randint(1, 3)]]
    generator.shuffle(findings)
    return {
        "question": generator.choice(QUESTIONS).format(service),
        "evidence": [
            {
                "source_id": f"log:{number}",
                "text": f"{service}-{generator.randint(1, 9)}: {finding}",
            }
            for number, finding in enumerate(findings, 1)
        ],
        "hypotheses": [{"id": name, "text": CAUSES[name][0]} for name in sorted([cause, *others])],
        "target": cause,
        "source": "synthetic",
    }


class QuickstartDataModule(FeedbackDataModule):
    """Writes `train.jsonl` and `test.jsonl` into `folder` unless they are there."""

    def __init__(self, folder: PathLike, **options: Any) -> None:
        super().__init__(**options)
        for split, size in SIZES.items():
            generator, path = random.Random(split), Path(folder).expanduser() / f"{split}.jsonl"
            if not path.exists():
                write_text(
                    path, "".join(f"{json.dumps(incident(generator))}\n" for _ in range(size))
                )

    def notes(self) -> list[str]:
        return ["The data is synthetic: it shows the workflow, not real triage.", *super().notes()]
