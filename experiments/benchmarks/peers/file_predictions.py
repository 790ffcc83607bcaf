"""What a peer's user would write in place of `tensorcode predict`: load, read, predict, write."""

import base64
import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stopwatch import read_extras, read_rows, read_spec, report

spec = read_spec()
rows = read_rows(spec["records"])
inputs = [{key: value for key, value in row.items() if key != "target"} for row in rows]


def load_tool() -> Any:
    from tensorcode import tools

    return getattr(tools, spec["tool"]).from_pretrained(spec["artifact"], device=spec["device"])


def brief(receipt: dict[str, Any]) -> Any:
    return {key: receipt[key] for key in ("selected_id", "candidates")}


def ranker() -> Iterable[Any]:
    tool, labels = load_tool(), read_extras(spec).get("labels")
    return (brief(tool(one | {"hypotheses": labels} if labels else one)) for one in inputs)


def scene() -> Iterable[Any]:
    from PIL import Image

    tool, extras = load_tool(), read_extras(spec)
    asked = {"source_id": "image", "question": extras["question"], "candidates": extras["labels"]}
    for one in inputs:
        image = Image.open(io.BytesIO(base64.b64decode(one["image"].partition(",")[2])))
        pixels = torch.from_numpy(np.array(image))[None].to(spec["device"]) / 255
        yield brief(tool(asked | {"pixels": pixels}))


def chatbot() -> Iterable[Any]:
    bot = load_tool()
    prompts = sorted((f"user: {one['input']}" for one in inputs), key=len)
    for start in range(0, len(prompts), 8):
        yield from bot.generate_batch(prompts[start : start + 8])


def retrieval() -> Iterable[Any]:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(spec["foundation"], device=spec["device"])
    queries, documents = (model.encode([one[k] for one in inputs]) for k in ("anchor", "positive"))
    return zip(queries.tolist(), (queries * documents).sum(1).tolist(), strict=True)


def judge(pairs: list[tuple[str, str]]) -> Any:
    from sentence_transformers import CrossEncoder

    model = CrossEncoder(spec["foundation"], device=spec["device"], max_length=spec["max_tokens"])
    return model.predict(pairs).tolist()


def verifier() -> Any:
    return judge([(one["premise"], one["hypothesis"]) for one in inputs])


def cross() -> Any:
    return judge([(one["question"], h["text"]) for one in inputs for h in one["hypotheses"]])


PEERS = {peer.__name__: peer for peer in (ranker, scene, chatbot, retrieval, verifier, cross)}
with torch.no_grad(), Path("out.jsonl").open("w", encoding="utf-8") as file:
    file.writelines(json.dumps(prediction) + "\n" for prediction in PEERS[spec["peer"]]())
report()
