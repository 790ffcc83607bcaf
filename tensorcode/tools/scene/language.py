"""Scene's language mode: prompts within their limits, the loss, and interpretation receipts."""

import hashlib
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.limits import MAX_TOKENS
from tensorcode.networks.backbones.foundation import build_model, quiet_transformers
from tensorcode.networks.backbones.seq2seq import set_generation
from tensorcode.networks.batches import Ragged, to_device
from tensorcode.networks.layers import evaluating
from tensorcode.networks.scene.describer import Describer, prompt_batch, target_batch
from tensorcode.tools.base import fill_defaults
from tensorcode.tools.scene.inputs import View
from tensorcode.tools.scene.processor import Picture, StoredProcessor, digests

AUTO_CLASS = "AutoModelForImageTextToText"
PROCESSOR = "processor/"
_LIMITS = {
    "max_new_tokens": 256,
    "max_image_size": 4096,
    "max_question_chars": 4096,
    "max_input_tokens": 4096,
    "max_target_chars": 4096,
}
DEFAULTS = {
    "architecture_version": 1,
    "freeze_foundation": True,
    "workspace_dimensions": 64,
    "workspace_slots": 8,
    "workspace_steps": 2,
    **_LIMITS,
}
_REQUIRED = ("mode", "language_config", "generation_config", "processor_hashes")
FIELDS = (*DEFAULTS, *_REQUIRED, "foundation_source")
_IMAGES_AT_ONCE = 8


class LanguageMode:
    def __init__(self, config: Json, assets: Mapping[str, bytes]) -> None:
        """Fills and checks `config` in place."""
        checks.fields(config, "Scene language configuration", _REQUIRED, FIELDS)
        fill_defaults(config, DEFAULTS)
        checks.choice(config["architecture_version"], "architecture_version", [1])
        for name in _LIMITS:
            checks.integer(config[name], name, maximum=MAX_TOKENS)
        files = {name.removeprefix(PROCESSOR): content for name, content in assets.items()}
        if digests(files) != config["processor_hashes"]:
            raise InputError(f"the files in {PROCESSOR} are missing or differ from their hashes")
        self.config, self.assets = config, dict(assets)
        self.processor = StoredProcessor(files)
        self.network = _describer(config)
        model = self.network.model
        if (self.processor.image_id, self.processor.tokens_per_tile) != (
            model.config.image_token_id,
            model.model.image_seq_len,
        ):
            raise InputError("the processor's image tokens do not fit language_config")
        ends = model.generation_config.eos_token_id
        self.end_ids = [
            checks.integer(end, "generation_config.eos_token_id", 0, model.lm_head.out_features - 1)
            for end in (ends if isinstance(ends, list) and ends else [ends])
        ]

    def question_ids(self, question: str) -> list[int]:
        self._refuse_over("max_question_chars", len(question), "question")
        return self.processor.question_ids(question)

    def target_ids(self, target: object) -> list[int]:
        text = checks.text(target, "target")
        self._refuse_over("max_target_chars", len(text), "target")
        ids = [*self.processor.encode(text), self.end_ids[0]]
        self._refuse_over("max_new_tokens", len(ids), "target")
        return ids

    def prompt(self, question_ids: list[int], picture_ids: list[int], room: int) -> list[int]:
        """The prompt's ids, if `room` more tokens fit after them."""
        ids = self.processor.prompt(question_ids, picture_ids)
        self._refuse_over("max_input_tokens", len(ids), "the prompt")
        positions = self.network.model.config.text_config.max_position_embeddings
        if len(ids) + room > positions:
            raise InputError(
                f"the prompt's {len(ids)} tokens and {room} more "
                f"are over the model's {positions} positions"
            )
        return ids

    def _refuse_over(self, limit: str, size: int, field: str) -> None:
        if size > self.config[limit]:
            unit = "characters" if limit.endswith("chars") else "tokens"
            raise InputError(f"{field} has {size:,} {unit}; {limit} is {self.config[limit]:,}")

    def _prompted(self, view: View, room: int) -> Picture:
        question = self.question_ids(view.question)
        pixels = (view.pixels.detach().cpu().float() * 255).round().byte()
        ids, tiles = self.processor.picture(pixels.numpy())
        return Picture(self.prompt(question, ids, room), tiles)

    def loss(self, view: View, target: object) -> Tensor:
        wanted = self.target_ids(target)
        ids, tiles = self._prompted(view, len(wanted))
        batch = target_batch([tiles], Ragged.of([ids]), Ragged.of([wanted]))
        return self.network.loss(to_device(batch, self.network.gate.device)).mean()

    def receipts(
        self, views: Sequence[View], ablation: str | None, max_new_tokens: int | None = None
    ) -> list[Json]:
        most = self.config["max_new_tokens"]
        limit = most if max_new_tokens is None else max_new_tokens
        limit = checks.integer(limit, "max_new_tokens", maximum=most)
        return [
            receipt
            for start in range(0, len(views), _IMAGES_AT_ONCE)
            for receipt in self._interpret(views[start : start + _IMAGES_AT_ONCE], ablation, limit)
        ]

    def _interpret(self, views: Sequence[View], ablation: str | None, limit: int) -> list[Json]:
        prompts, tiles = zip(*(self._prompted(view, limit) for view in views), strict=True)
        batch = to_device(prompt_batch(tiles, Ragged.of(prompts)), self.network.gate.device)
        with evaluating(self.network), quiet_transformers("generation failed"):
            generated, reading, mask = self.network.generate(batch, limit, ablation)
        receipts = []
        for row, (view, ids) in enumerate(zip(views, generated.tolist(), strict=True)):
            workspace = {
                "active": bool(self.network.gate != 0),
                "visual_tokens": prompts[row].count(self.processor.image_id),
                "attention": reading.attention[row][:, mask[row]].tolist(),
                "relations": reading.relations[row].tolist(),
            }
            receipts.append(self._receipt(view, self.up_to_end(ids), workspace))
        return receipts

    def up_to_end(self, ids: list[int]) -> list[int]:
        """Without the padding that follows a finished row of a batch."""
        return next((ids[: i + 1] for i, id_ in enumerate(ids) if id_ in self.end_ids), ids)

    def _receipt(self, view: View, ids: list[int], workspace: Json) -> Json:
        return {
            "interpretation": self.processor.decode(ids),
            "verification": "unverified",
            "uncertainty": {"status": "uncalibrated", "confidence": None},
            "question": view.question,
            "completion_status": "complete" if ids[-1] in self.end_ids else "token_limit",
            "foundation_source": checks.plain(self.config.get("foundation_source")),
            "workspace": workspace,
            "source": {
                "source_id": view.source_id,
                "kind": "full-image",
                "shape": list(view.pixels.shape),
                "sha256": _sha256(view.pixels),
            },
        }


def _describer(config: Json) -> Describer:
    described = checks.fields(config["language_config"], "language_config", ["model_type"])
    checks.choice(described["model_type"], "language_config.model_type", ["idefics3"])
    model = build_model(AUTO_CLASS, described, "language_config")
    settings = checks.fields(config["generation_config"], "generation_config")
    set_generation(model, {name: value for name, value in settings.items() if value is not None})
    return Describer(
        model,
        *(config[f"workspace_{size}"] for size in ("dimensions", "slots", "steps")),
        frozen=checks.boolean(config["freeze_foundation"], "freeze_foundation"),
    )


def _sha256(pixels: Tensor) -> str:
    raw = pixels.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes()
    return hashlib.sha256(raw + str((tuple(pixels.shape), pixels.dtype)).encode()).hexdigest()
