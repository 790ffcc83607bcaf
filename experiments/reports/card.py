"""The model card, generated from the evaluation record alone."""

import re
from collections.abc import Iterable, Sequence

import yaml

from tensorcode.artifacts.documents import GENERATED_MARK
from tensorcode.checks import Json

from .table import results_table, table_caption


def as_text(value: object) -> str:
    """Markdown that shows the value as it is, on one line."""
    line = " ".join(str(value).split())
    return re.sub(r"[&<>\\`*\[\]|~$#!]|(?<!\w)_|_(?!\w)|:(?=//)", lambda m: f"&#{ord(m[0])};", line)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def model_card(record: Json) -> str:
    module, _, name = record["tool"].rpartition(".")
    loading = f'from {module} import {name}\n\ntool = {name}.from_pretrained(".")'
    limits = [*record["warnings"], *record["limits"]]
    limits.append("The results hold for data like this run's; measure on your own before use.")
    return f"""---
{yaml.safe_dump(_front_matter(record), sort_keys=False)}---
{GENERATED_MARK}

# TensorCode {name}

Trained with tensorcode-lightning (`tool={record["job"]}`). {_origin(record)}{_teacher(record)}

## Use

Run this in the model's folder, or put its path or Hub name in place of `"."`.

```python
{loading}
{record["usage"]}
```

## Results

{markdown_table(*results_table(record))}

{table_caption(record)} The model was chosen on validation rows.
`evaluation.json` holds these figures in full.{_abstention(record)}

## Data

{_data(record)}

## Training

{_training(record)}

## Limits

{_bullets(limits)}
"""


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _front_matter(record: Json) -> Json:
    split, job = record["compared_on"], record["job"]
    result = {
        "task": {"type": job},
        "dataset": {
            "name": f"{split} split",
            "type": "custom",
            "split": split,
            "revision": record["data"][split]["sha256"],
        },
        "metrics": [{"type": name, "value": v} for name, v in record["metrics"][split].items()],
    }
    matter: Json = {"library_name": "tensorcode", "tags": ["tensorcode", job]}
    if "/" in (record["foundation"] or {}).get("repository", ""):
        matter["base_model"] = record["foundation"]["repository"]
    return matter | {"model-index": [{"name": f"tensorcode-{job}", "results": [result]}]}


def _origin(record: Json) -> str:
    if foundation := record["foundation"]:
        commit = f" at commit {as_text(foundation['revision'])}" if foundation["revision"] else ""
        return f"Foundation: {as_text(foundation['repository'])}{commit}."
    return (
        "It goes on from an earlier artifact." if record["init_from"] else "It has no foundation."
    )


def _abstention(record: Json) -> str:
    found = record.get("abstention", {})
    if not (found.get("precision") and found["threshold"]):
        return ""
    return (
        f"\n\nIt abstains below a `confidence` of {found['threshold']:.3g}, which was set on "
        f"held-out rows for a precision of {found['precision']:g}."
    )


def _teacher(record: Json) -> str:
    teacher = record.get("teacher")
    return f" It was distilled from weights with SHA-256 `{teacher['sha256']}`." if teacher else ""


def _data(record: Json) -> str:
    rows = [
        [
            f"{split} (cut from train)" if "cut_from" in facts else split,
            f"{facts['rows']:,}",
            f"`{facts['sha256']}`",
            ", ".join(f"{as_text(who)} ({n:,})" for who, n in facts["feedback_sources"].items()),
        ]
        for split, facts in record["data"].items()
    ]
    header = ["Split", "Rows", "SHA-256 of the file", "Feedback sources"]
    width = len(header) - (not any(row[-1] for row in rows))
    return markdown_table(header[:width], [row[:width] for row in rows])


def _training(record: Json) -> str:
    run = record["training"]
    optimizer = (f"{k} {v}" for k, v in run["optimizer"].items() if v is not None)
    lines = [
        f"{run['steps']:,} steps of {run['batch_size']} records in {run['seconds']:.1f} s on "
        f"{run['ranks']} × {run['device']}, {run['precision']}; the weights are those of step "
        f"{run['best_step']:,}."
        if run["steps"]
        else f"Fitted without optimiser steps in {run['seconds']:.1f} s on {run['device']}.",
        ", ".join([f"Seed {run['seed']}", *(optimizer if run["steps"] else ())]) + ".",
        ", ".join(f"{name} {number}" for name, number in record["versions"].items()) + ".",
    ]
    # Their scores were earned by other weights, and stay in the record.
    if earlier := ", ".join(stage["job"] for stage in record["stages"]):
        lines.append(as_text(f"Earlier stages: {earlier}."))
    return _bullets(lines)
