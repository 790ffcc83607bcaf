"""Investigators, Decisions and Planners as ONNX graphs that score the candidates of one case."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import blaming, write_json
from tensorcode.lightning.base import Scored
from tensorcode.lightning.contract import Evaluation, Example
from tensorcode.networks.batches import Batch, Ragged
from tensorcode.networks.layers import masked_mean
from tensorcode.tools.confidence import Confidence

from ..target import Runner, Target, made_up_texts, replaced
from ..tokenizer_files import (
    ready_for_batches,
    word_tokenizer,
    words_of,
    write_for_model,
    write_tokenizer,
)
from .graphs import Inputs, confidence_of, text_inputs, thresholds_of, token_states, write_graph


def target(module: Any, settings: object) -> Target:
    from .classifier import Classifier
    from .cross import CrossRanker

    tool = module.tool
    if not tool.rank.reads_texts_alone:
        if "several_labels" in tool.extras:
            raise InputError("a cross ranker with several labels a row has no ONNX graph")
        return CrossRanker(module)
    return Classifier(module) if tool.labels else StandardRanker(module)


class StandardRanker(Target):
    runner, title = "onnx_ranker", "ranker"

    @property
    def outputs(self) -> list[str]:
        judges = {"labels", "confidence"} & self.tool.extras.keys()
        names = ["scores", "probabilities", "confidence"]
        return names[: 2 + bool(judges)] if self.tool.gives_probabilities else names[:1]

    def write(self, folder: Path) -> None:
        self.write_tokenizer(folder)
        write_json(folder / "thresholds.json", thresholds_of(self.tool.extras))
        parts = {"context": [0, 1], "candidates": [2, 1, 0, 2]}
        rows_of: Inputs = {
            name: (torch.tensor(rows), [f"{name}_texts"]) for name, rows in parts.items()
        }
        inputs = {**text_inputs("texts"), **rows_of}
        write_graph(folder, self.tool.rank, self._graph, inputs, self.outputs)

    def write_tokenizer(self, folder: Path) -> None:
        tool = self.tool
        if encoder := tool.rank.foundation:
            write_for_model(folder, tool.tokenizer, tool.token_limit, encoder.model)
        else:
            words = word_tokenizer(tool.config["vocabulary"])
            write_tokenizer(folder, ready_for_batches(words, tool.token_limit, 0, False))

    def states(self, ids: Tensor, mask: Tensor) -> Tensor:
        encoder = self.tool.rank.foundation
        return token_states(encoder.model, ids, mask) if encoder else self.tool.rank.encode(ids)

    def projected(self, states: Tensor) -> Tensor:
        return self.tool.rank.projection(states) if self.tool.rank.foundation else states

    def _graph(self, ids: Tensor, mask: Tensor, context: Tensor, candidates: Tensor) -> Any:
        states, mask = self.states(ids, mask), mask.bool()
        rows = self.projected(states[context].flatten(0, 1)[None])
        means = self.projected(masked_mean(states, mask)[candidates][None])
        return self.results_of(
            self.tool.rank.compare(rows, means, mask[context].view(1, -1), None)[0]
        )

    def results_of(self, scores: Tensor) -> tuple[Tensor, ...]:
        confidence = confidence_of(Confidence.read(self.tool.extras), scores)
        return (scores[0], scores.softmax(1)[0], confidence[0])[: len(self.outputs)]

    def item(self, record: Example) -> Any:
        with blaming(record.place):
            case = self.tool.case_of(record.inputs)
            if not case.candidates:
                raise InputError("it has no candidates, and an export cannot propose any")
            return asdict(self.tool.texts_of(case))

    def expected(self, records: Sequence[Example]) -> list[Json]:
        found = []
        for receipt in self.module.predict_records(self.tool, records):
            own = receipt["candidates"]
            result = {
                name: receipt[name] for name in ("confidence", "abstained") if name in receipt
            }
            result["scores"] = [candidate["predicted_score"] for candidate in own]
            if self.tool.gives_probabilities:
                result["probabilities"] = [candidate["probability"] for candidate in own]
            found.append(result | {"selected": int(np.argmax(result["scores"]))})
        return found

    def texts(self) -> list[str]:
        tool = self.tool
        words = words_of(tool.tokenizer) if tool.rank.foundation else tool.config["vocabulary"]
        return made_up_texts(words, tool.token_limit)

    def made_up(self) -> list[Json]:
        keys, texts = self.tool.keys, self.texts()
        shapes = ((0, 1), (1, 2), (0, 5), (3, 3), (2, 10))
        return [self.module.example(self.tool)] + [
            {
                keys.task: texts[-1 - number],
                "evidence": [{"source_id": f"s{n}", "text": texts[-n]} for n in range(sources)],
                keys.candidates: [{"id": f"c{n}", "text": texts[n - 1]} for n in range(count)],
            }
            for number, (sources, count) in enumerate(shapes)
        ]

    def scores_in(self, results: list[Json]) -> Tensor:
        return Ragged.of([one["scores"] for one in results], np.float32).padded()[0]

    def scored(self, results: list[Json], batch: Batch) -> Scored:
        scores = self.scores_in(results)
        scores = torch.nn.functional.pad(
            scores, (0, batch["candidate_mask"].shape[1] - scores.shape[1])
        )
        with replaced(self.module, scores=lambda *_: scores):
            scored = dict(self.module.score_batch(batch, None))
        if "signals" in scored and "confidence" in results[0]:
            scored["signals"] = signals_in(results)
        return scored

    def evaluate(self, run: Runner, split: str) -> Evaluation:
        with replaced(self.tool, extras=with_plain_confidence(self.tool.extras)):
            return super().evaluate(run, split)

    def notes(self) -> list[str]:
        tool, notes = self.tool, []
        if tool.rank.reads_texts_alone:
            notes.append(f"Only {tool.token_limit} tokens of each text are read.")
        parts = ("verifier", "episodic_encoder", "generator")
        if any(getattr(tool, part, None) for part in parts):
            notes.append("This is the tool's ranker alone, without its other parts.")
        return notes


def signals_in(results: list[Json]) -> Tensor:
    """What gives the runtime's own confidence back under `with_plain_confidence`."""
    odds = torch.tensor([float(one["confidence"]) for one in results], dtype=torch.float64)
    odds = odds.logit(1e-12).float()
    return torch.stack([torch.zeros_like(odds), odds], 1)


def with_plain_confidence(extras: Json) -> Json:
    plain = {"confidence": asdict(Confidence(threshold=Confidence.read(extras).threshold))}
    return extras | plain if "confidence" in extras else extras
