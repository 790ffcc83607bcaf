"""Scene's ranking modes: from checked inputs to a batch, and from scores to receipts."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.artifacts.weights import is_loading
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.limits import MAX_CANDIDATES, MAX_IMAGE_SIDE, MAX_TOKENS
from tensorcode.networks.backbones.foundation import build_model
from tensorcode.networks.batches import Batch, Ragged, once_if_shared, to_device
from tensorcode.networks.layers import evaluating
from tensorcode.networks.losses import cross_entropy
from tensorcode.networks.scene.ranker import ClipRanker, PatchRanker, SceneRanker, scene_batch
from tensorcode.text.tokenizer import StoredTokenizer, Tokens
from tensorcode.text.vocabulary import FOUNDATION_VOCABULARY, Vocabulary, refuse_unmatchable
from tensorcode.tools.base import fill_defaults
from tensorcode.tools.ranking_inputs import candidate_index
from tensorcode.tools.scene.inputs import View, per_channel

DEFAULTS = {
    "dimensions": 32,
    "slots": 4,
    "steps": 2,
    "max_tokens": 256,
    "patch_size": 8,
    "in_channels": 3,
    "max_image_size": 256,
    "max_candidates": 64,
    "architecture_version": 1,
}
_CLIP_REQUIRED = ("foundation_config", "tokenizer_sha256", "image_mean", "image_std")
FIELDS = (*DEFAULTS, *_CLIP_REQUIRED, "vocabulary", "mode", "foundation_source", "preprocessing")
TOKENIZER = "tokenizer.json"
CLIP_PREPROCESSING = "bicubic-antialiased-square-resize"
# Bounds one batch of predictions: its pixels, and its pairs of image and candidate.
_BATCH_PIXELS = 2**21
_BATCH_PAIRS = 8192


class RankingMode:
    def __init__(self, config: Json, assets: Mapping[str, bytes]) -> None:
        """Fills and checks `config` in place."""
        checks.fields(config, "Scene ranking configuration", optional=FIELDS)
        self.config, self.assets = config, dict(assets)
        self.tokenizer: Vocabulary | StoredTokenizer
        self.network: SceneRanker
        if "foundation_config" in config:
            self.tokenizer, self.network = _clip_parts(config, assets)
        else:
            self.tokenizer, self.network = _patch_parts(config)

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        if not isinstance(self.network, ClipRanker):
            return self.tokenizer.encode(texts, self.config["max_tokens"])
        settings = self.network.foundation.config.text_config
        limit, end = settings.max_position_embeddings, settings.eos_token_id
        return [
            Tokens(ids if length <= limit else [*ids[: limit - 1], end], length)
            for ids, length, _ in self.tokenizer.encode(texts, MAX_TOKENS)
        ]

    def loss(self, view: View, target: object) -> Tensor:
        index = candidate_index(target, [candidate["id"] for candidate in view.candidates])
        scores = self.network(self._batch([view], self._tokens_of([view]))).scores
        return cross_entropy(scores, torch.tensor([[index]], device=scores.device))[0]

    def receipts(self, views: Sequence[View], ablation: str | None) -> list[Json]:
        tokens = self._tokens_of(views)
        receipts: list[Json] = [{}] * len(views)
        with evaluating(self.network), torch.inference_mode():
            for indices in self._groups(views):
                group = [views[index] for index in indices]
                batch = self._batch(group, tokens)
                scores, attention, relations = self.network.forward(batch, ablation)
                if not scores.isfinite().all():
                    raise InputError("the scores are not finite: the weights are damaged")
                chances = scores.masked_fill(~batch["candidate_mask"], -torch.inf).softmax(1)
                columns = (part.tolist() for part in (scores, chances, attention, relations))
                for index, *results in zip(indices, *columns, strict=True):
                    receipts[index] = self._receipt(views[index], tokens, *results)
        return receipts

    def _tokens_of(self, views: Sequence[View]) -> dict[str, Tokens]:
        texts = dict.fromkeys(view.question for view in views)
        texts |= dict.fromkeys(choice["text"] for view in views for choice in view.candidates)
        return dict(zip(texts, self.tokenize(list(texts)), strict=True))

    def _groups(self, views: Sequence[View]) -> Iterator[list[int]]:
        """Indices of views whose images have one patch grid."""
        by_size = defaultdict(list)
        for index, view in enumerate(views):
            by_size[self.network.input_size(*view.pixels.shape[1:])].append(index)
        for (height, width), indices in by_size.items():
            choices = max(len(views[index].candidates) for index in indices)
            size = max(min(_BATCH_PIXELS // (height * width), _BATCH_PAIRS // choices), 1)
            yield from (indices[start : start + size] for start in range(0, len(indices), size))

    def _batch(self, views: Sequence[View], tokens: Mapping[str, Tokens]) -> Batch:
        questions = once_if_shared([view.question for view in views])
        choices = once_if_shared([[c["text"] for c in view.candidates] for view in views])
        numbers: dict[str, int] = {}
        rows = [[numbers.setdefault(text, len(numbers)) for text in row] for row in choices]
        batch = scene_batch(
            self.network.perceive_images([view.pixels for view in views]),
            self.network.perceive_questions(Ragged.of([tokens[text].ids for text in questions])),
            self.network.perceive_candidates(Ragged.of([tokens[text].ids for text in numbers])),
            Ragged.of(rows),
        )
        return to_device(batch, self.network.modality.device)

    def _receipt(
        self,
        view: View,
        tokens: Mapping[str, Tokens],
        scores: list[float],
        chances: list[float],
        attention: list[list[float]],
        relations: list[list[float]],
    ) -> Json:
        candidates = [
            {**candidate, "predicted_score": score, "probability": chance}
            for candidate, score, chance in zip(view.candidates, scores, chances, strict=False)
        ]
        centres = self.network.patch_centres(*view.pixels.shape[1:])
        question = tokens[view.question]
        source_ids = [view.source_id] * len(centres) + [None] * len(question.ids)
        cut = [choice["id"] for choice in candidates if tokens[choice["text"]].cut]
        return {
            "selected_id": candidates[scores.index(max(scores[: len(candidates)]))]["id"],
            "candidates": candidates,
            "source_id": view.source_id,
            "patch_coordinates": centres,
            "attention": [slot[: len(source_ids)] for slot in attention],
            "attention_source_ids": source_ids,
            "relations": relations,
            "input_truncated": question.cut or bool(cut),
            "truncated": {"question": question.cut, "candidate_ids": cut},
        }


def _checked_sizes(config: Json) -> tuple[int, int, int]:
    fill_defaults(config, DEFAULTS)
    checks.choice(config["architecture_version"], "architecture_version", [1])
    checks.integer(config["max_tokens"], "max_tokens", maximum=MAX_TOKENS)
    checks.integer(config["max_candidates"], "max_candidates", maximum=MAX_CANDIDATES)
    checks.integer(config["in_channels"], "in_channels", maximum=MAX_IMAGE_SIDE)
    patch = checks.integer(config["patch_size"], "patch_size", maximum=MAX_IMAGE_SIDE)
    checks.integer(config["max_image_size"], "max_image_size", patch)
    return config["dimensions"], config["slots"], config["steps"]


def _patch_parts(config: Json) -> tuple[Vocabulary, PatchRanker]:
    words = Vocabulary(checks.fields(config, "the configuration", ["vocabulary"])["vocabulary"])
    if not is_loading():  # the reference saves such entries, and its artifacts must load
        refuse_unmatchable(config["vocabulary"])
    return words, PatchRanker(
        *_checked_sizes(config),
        config["patch_size"],
        channels=config["in_channels"],
        words=len(words),
        max_tokens=config["max_tokens"],
    )


def _clip_parts(config: Json, assets: Mapping[str, bytes]) -> tuple[StoredTokenizer, ClipRanker]:
    checks.fields(config, "a configuration with a foundation", _CLIP_REQUIRED)
    if hashlib.sha256(assets.get(TOKENIZER, b"")).hexdigest() != config["tokenizer_sha256"]:
        raise InputError(f"{TOKENIZER} is missing or does not match tokenizer_sha256")
    described = checks.fields(config["foundation_config"], "foundation_config", ["model_type"])
    checks.choice(described["model_type"], "foundation_config.model_type", ["clip"])
    clip = build_model("AutoModel", described)
    vision = clip.config.vision_config
    fixed = {"patch_size": vision.patch_size, "in_channels": vision.num_channels}
    fill_defaults(config, fixed | {"vocabulary": FOUNDATION_VOCABULARY})
    for name, value in fixed.items():
        checks.choice(config[name], f"{name}, which CLIP fixes,", [value])
    tokenizer = StoredTokenizer(assets[TOKENIZER].decode(errors="replace"))
    if len(tokenizer) > clip.config.text_config.vocab_size:
        raise InputError(f"{TOKENIZER} has more tokens than the foundation")
    return tokenizer, ClipRanker(
        *_checked_sizes(config),
        clip,
        mean=per_channel(config, "image_mean", config["in_channels"], -1e6),
        spread=per_channel(config, "image_std", config["in_channels"], 1e-6),
    )
