"""What the modules of Investigator, Decision and Planner share: building, scoring, predicting."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.base import ToolModule
from tensorcode.lightning.contract import Example, Start
from tensorcode.lightning.fitting.optimization import Optimization
from tensorcode.lightning.predictions import ranker_predictions
from tensorcode.lightning.ranker.distillation import Distillation
from tensorcode.networks.backbones.foundation import Foundation
from tensorcode.networks.batches import Batch
from tensorcode.text.prompts import Prompts
from tensorcode.text.vocabulary import Vocabulary, build_vocabulary
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.ranker import Ranker
from tensorcode.tools.ranker_config import ARCHITECTURES

_VOCABULARY_DIMENSIONS = 128
_VOCABULARY_SIZE = 50_000
# From here on the scorer's products outweigh the casts that bf16 adds.
_MANY_LABELS = 16


class RankerModule(ToolModule[Ranker]):
    def __init__(
        self,
        tool: Ranker,
        *,
        token_dropout: float | None = None,
        distillation: Mapping[str, float] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(tool, **options)
        self.ablations = tool.rank.ablations
        self.distillation = Distillation(**(distillation or {}))
        if token_dropout is None:
            token_dropout = 0.1
        self.token_dropout = checks.number(token_dropout, "loss.token_dropout", 0, 0.9)

    @classmethod
    def build_tool(cls, start: Start, data: Any) -> Ranker:
        checks.choice(start.architecture, "architecture", ARCHITECTURES)
        if not start.init_from:
            return cls._new_tool(start, data)
        earlier: Ranker = cls.tool_class.from_pretrained(start.init_from, prompts=start.prompts)
        if isinstance(earlier, Investigator) and not earlier.has_ranker:
            tool = cls._new_tool(start, data)
            assert isinstance(tool, Investigator)
            tool.take_parts_from(earlier)
            tool.extras, tool.prompts = earlier.extras | tool.extras, earlier.prompts
        else:
            tool = cls._continued_tool(earlier, start, data)
        for part in tool.children():
            if part is not tool.rank:
                part.requires_grad_(False)
        return tool

    @classmethod
    def _new_tool(cls, start: Start, data: Any) -> Ranker:
        settings = dict(start.model)
        warm = checks.boolean(settings.pop("warm_start", True), "model.warm_start")
        size = checks.integer(settings.pop("vocabulary_size", _VOCABULARY_SIZE), "vocabulary_size")
        kind: type[Ranker] = cls.tool_class
        settings["architecture_version"] = ARCHITECTURES[start.architecture].version
        if start.foundation:
            source = Foundation.find(start.foundation, revision=start.revision)
            settings.setdefault("dimensions", source.width)
            if start.freeze_foundation is not None:
                settings["freeze_foundation"] = start.freeze_foundation
            tool = kind.from_foundation(
                start.foundation,
                revision=source.revision,
                architecture=start.architecture,
                **settings,
            )
        else:
            vocabulary = data.vocabulary(cls.own_texts(data), size)
            settings.setdefault("dimensions", _VOCABULARY_DIMENSIONS)
            tool = kind(settings | {"vocabulary": vocabulary})
        tool.prompts = Prompts(start.prompts)
        if warm:
            tool.rank.warm_start(cls.warm_scale(tool))
        return tool

    @classmethod
    def _continued_tool(cls, tool: Ranker, start: Start, data: Any) -> Ranker:
        if start.foundation or start.model:
            raise InputError("init_from brings its own model: leave `foundation` and `model` unset")
        if ARCHITECTURES[start.architecture].version > tool.config["architecture_version"]:
            raise InputError(
                f"init_from is a standard ranker and cannot become {start.architecture}"
            )
        if tool.rank.foundation and start.freeze_foundation is not None:
            tool.config["freeze_foundation"] = start.freeze_foundation
            tool.rank.foundation.freeze(start.freeze_foundation)
        tool.rank.float()
        if tool.rank.foundation is None:
            _add_words(tool, cls.own_texts(data))
        return tool

    @classmethod
    def own_texts(cls, data: Any) -> list[str]:
        """Texts beyond the records whose words a new vocabulary has to hold."""
        return []

    @classmethod
    def warm_scale(cls, tool: Ranker) -> float:
        raise NotImplementedError

    @property
    def tunes_foundation(self) -> bool:
        return bool(self.tool.rank.foundation and not self.tool.rank.foundation.frozen)

    def default_optimization(self) -> Optimization:
        if self.tunes_foundation:
            return Optimization(lr=1e-4, foundation_lr=5e-5, link_lr=self.tool.rank.link_lr)
        if self.tool.rank.foundation:
            return Optimization(lr=3e-4, link_lr=self.tool.rank.link_lr)
        if self.tool.labels:  # the embeddings do the work, and a quick head only overfits
            return Optimization(lr=3e-4, embedding_lr=1e-2)
        return Optimization(lr=1e-3, embedding_lr=1e-2)

    def default_epochs(self, steps_per_epoch: int) -> int:
        """Ten, unless a small file would get too few steps or a large one too many."""
        fewest_steps, epochs = (200, 4) if self.tunes_foundation else (400, 10)
        return max(
            min(epochs, 30_000 // steps_per_epoch + 1), min(fewest_steps // steps_per_epoch, 100)
        )

    def gains_from_bf16(self) -> bool:
        return self.tool.rank.foundation is not None or len(self.tool.labels) >= _MANY_LABELS

    def scores(self, batch: Batch, ablation: str | None) -> Tensor:
        network = self.tool.rank
        if not network.training and network.foundation and "states" not in batch:
            batch["states"] = network.states(batch)  # shared by the ablations of this batch
        if network.training and self.token_dropout:
            mask = batch["context_mask"]
            kept = mask & (
                mask.new_empty(mask.shape, dtype=batch["weight"].dtype).uniform_()
                >= self.token_dropout
            )
            batch = batch | {"context_mask": kept | (mask & ~kept.any(1, keepdim=True))}
        scores: Tensor = network(batch, ablation).scores
        return scores

    @classmethod
    def predict_records(cls, tool: Ranker, records: Sequence[Example]) -> list[Json]:
        return ranker_predictions(tool, records)

    def reproduces(self, prediction: Json, row: Mapping[str, Any]) -> bool:
        scores = [candidate["predicted_score"] for candidate in prediction["candidates"]]
        tolerance = 1e-3 * self.score_spread + 1e-4 * abs(row["top_score"])
        ours = (max(scores), scores[row["choice"]])
        return all(abs(score - row["top_score"]) <= tolerance for score in ours)

    @property
    def score_spread(self) -> float:
        return 1.0

    @classmethod
    def example(cls, tool: Ranker) -> Json:
        inputs: Json = {tool.keys.task: "Your text here"}
        if not tool.labels:
            inputs["evidence"] = [{"source_id": "note-1", "text": "What you observed"}]
            inputs[tool.keys.candidates] = [
                {"id": "a", "text": "The first option"},
                {"id": "b", "text": "The second option"},
            ]
        return inputs

    def usage(self) -> str:
        fields = "".join(
            f"    {key!r}: {value!r},\n" for key, value in self.example(self.tool).items()
        )
        return f"receipt = tool({{\n{fields}}})\nprint(receipt['selected_id'])"

    def notes(self) -> list[str]:
        notes = ["Attention in a receipt shows routing; it does not explain the choice."]
        notes += self.tool.rank.notes
        if self.tool.rank.foundation is None:
            notes.append(
                "The vocabulary in `tensorcode_config.json` holds words from the training data."
            )
        return notes


def _add_words(tool: Ranker, texts: list[str]) -> None:
    """New labels would otherwise all be the unknown word."""
    known = set(tool.config["vocabulary"])
    if new := [word for word in build_vocabulary(texts, _VOCABULARY_SIZE) if word not in known]:
        tool.config["vocabulary"] += new
        tool.tokenizer = Vocabulary(tool.config["vocabulary"])
        tool.rank.add_rows(len(new))
