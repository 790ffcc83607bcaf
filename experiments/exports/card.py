"""An export's card and its lines on the terminal, from its record alone."""

import pprint

import yaml

from tensorcode.checks import Json

from ..reports.card import as_text, markdown_table
from .record import runner_source

_LIBRARIES = {"sentence_transformers": "sentence-transformers"}


def export_card(record: Json, needs: str) -> str:
    export, probe = record["export"], record["probe"]["input"]
    matter = {"library_name": _LIBRARIES.get(export["format"], export["format"])}
    matter |= {"tags": ["tensorcode", record["job"]]}
    example = "photo.jpg" if record["job"] == "scene" else probe
    results = f"{markdown_table(*results_table(record))}\n\n" + " ".join(findings(record))
    limits = "\n".join(f"- {line}" for line in (*record["warnings"], *record["limits"]))
    return f"""---
{yaml.safe_dump(matter, sort_keys=False)}---

# TensorCode {export["title"]} ({_name(record)})

Exported by tensorcode-lightning from the artifact whose weights have the SHA-256
`{record["artifact"]["sha256"]}`. That artifact's card says how it was trained.

## Use

Run this in the model's folder, after `pip install {needs}`.

```python
{runner_source(export["runner"])}

model = Model(".")
print(model({pprint.pformat([example], sort_dicts=False)}))
```

## Results

{results}

## Limits

{limits}
"""


def _name(record: Json) -> str:
    export = record["export"]
    return (
        f"{export['format']}, {'adapter' if export['adapter'] else export['quantize'] or 'float32'}"
    )


def results_table(record: Json) -> tuple[list[str], list[list[str]]]:
    split = record.get("compared_on")
    measured = {}
    if split:
        measured = {"artifact": record["baselines"]["artifact"], "export": record["metrics"][split]}
    names = sorted(measured.get("export", ()), key=lambda name: name != record["main_metric"])
    rows = [
        [
            side,
            *(f"{measured[side][name]:.4g}" for name in names),
            f"{record['size_bytes'][side] / 1e6:.3g}",
            f"{record['latency_ms'][side]:.3g}",
        ]
        for side in ("artifact", "export")
    ]
    return ["", *map(as_text, names), "size (MB)", "latency (ms)"], rows


def findings(record: Json) -> list[str]:
    match, split = record["match"], record.get("compared_on")
    lines = [f"The export ({_name(record)}) was matched with the tool on {match['rows']:,} inputs."]
    if "same_choices" in match:
        lines.append(f"It gave the tool's own answer on {match['same_choices']:,} of them.")
    if split:
        lines.append(f"The metrics are on {record['data'][split]['rows']:,} {split} rows.")
    if (change := record.get("change")) and (change["fixed"] or change["broken"]):
        lines.append(f"{change['fixed']:,} got better and {change['broken']:,} worse.")
    threads = record["latency_ms"]["threads"]
    return [*lines, f"Latency is the median for one input, on a CPU with {threads} thread(s)."]
