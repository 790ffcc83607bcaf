"""Scene's backbone mode: a pretrained vision model that tells the labels it was trained on."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.images import Preprocessing
from tensorcode.limits import MAX_CANDIDATES, MAX_DIMENSIONS, MAX_IMAGE_SIDE
from tensorcode.networks.backbones.foundation import (
    Foundation,
    build_model,
    config_json,
    quiet_transformers,
)
from tensorcode.networks.layers import evaluating
from tensorcode.networks.losses import cross_entropy
from tensorcode.networks.scene.backbone import Backbone, BackboneClassifier, without_text_or_pooler
from tensorcode.tools.base import fill_defaults
from tensorcode.tools.confidence import Confidence, signals_of, similarities
from tensorcode.tools.ranking_inputs import candidate_index
from tensorcode.tools.scene.inputs import View, per_channel

#: The public package accepts only 1.
ARCHITECTURE_VERSION = 2
_DEFAULTS = {
    "freeze_foundation": True,
    "max_image_size": MAX_IMAGE_SIDE,
    "max_candidates": MAX_CANDIDATES,
}
_REQUIRED = (
    *("architecture_version", "backbone_config", "feature_width", "label_count"),
    *("image_mean", "image_std", "image_size", "short_side", "resample"),
)
FIELDS = (*_REQUIRED, *_DEFAULTS, "foundation_source")
IMAGES_AT_ONCE = 8
_RESAMPLING = {2: "bilinear", 3: "bicubic"}


class BackboneMode:
    def __init__(self, config: Json) -> None:
        """Fills and checks `config` in place."""
        checks.fields(config, "Scene backbone configuration", _REQUIRED, FIELDS)
        fill_defaults(config, _DEFAULTS)
        checks.integer(config["max_image_size"], "max_image_size")
        checks.integer(config["max_candidates"], "max_candidates", maximum=MAX_CANDIDATES)
        self.assets: dict[str, bytes] = {}
        self.preprocessing = _preprocessing(config)
        backbone = Backbone(
            build_model("AutoModel", config["backbone_config"], "backbone_config"),
            per_channel(config, "image_mean", 3, -1e6),
            per_channel(config, "image_std", 3, 1e-6),
        )
        backbone.freeze(checks.boolean(config["freeze_foundation"], "freeze_foundation"))
        width = checks.integer(config["feature_width"], "feature_width", maximum=MAX_DIMENSIONS)
        labels = checks.integer(config["label_count"], "label_count", 2, MAX_CANDIDATES)
        self.network = BackboneClassifier(backbone, width, labels)

    def features(self, images: Sequence[Tensor]) -> Tensor:
        """Of images [3, H, W]. One of another size is resized and cropped as a file would be."""
        device, parts = self.network.centres.device, []
        for first in range(0, len(images), IMAGES_AT_ONCE):
            some = [self._fitted(image.to(device)) for image in images[first:][:IMAGES_AT_ONCE]]
            parts.append(self.network.backbone(torch.stack(some)))
        return torch.cat(parts)

    def _fitted(self, image: Tensor) -> Tensor:
        steps = self.preprocessing
        if image.shape[1:] == steps.size:
            return image
        (height, width), (left, top, right, bottom) = steps.framing(*image.shape[1:])
        resized = nn.functional.interpolate(
            image[None].float(), (height, width), mode=steps.resample, antialias=True
        )
        cropped: Tensor = resized[0, :, top:bottom, left:right].clamp(0, 1).to(image.dtype)
        return cropped

    def loss(self, view: View, target: object, extras: Json) -> Tensor:
        index = candidate_index(target, [candidate["id"] for candidate in view.candidates])
        scores = self.network.scores(self.features([view.pixels]))
        own = scores[:, _columns(view, extras)]
        return cross_entropy(own, torch.tensor([[index]], device=scores.device))[0]

    def receipts(self, views: Sequence[View], ablation: str | None, extras: Json) -> list[Json]:
        if ablation:
            raise InputError("a Scene on a vision backbone has no workspace to ablate")
        if not views:
            return []
        network, judge = self.network, Confidence.read(extras)
        with evaluating(network), torch.inference_mode():
            features = self.features([view.pixels for view in views])
            scores = network.scores(features)
        if not scores.isfinite().all():
            raise InputError("the scores are not finite: the weights are damaged")
        receipts = []
        for row, view in enumerate(views):
            columns = _columns(view, extras)
            own = scores[row, None, columns]
            nearness = similarities(features[row, None], network.centres[columns], own)
            confidence = judge(signals_of(own, nearness)).item()
            results = zip(view.candidates, own[0].tolist(), own[0].softmax(0).tolist(), strict=True)
            receipts.append(
                {
                    "selected_id": view.candidates[int(own.argmax())]["id"],
                    "confidence": confidence,
                    "abstained": confidence < judge.threshold,
                    "candidates": [
                        {**candidate, "predicted_score": score, "probability": chance}
                        for candidate, score, chance in results
                    ],
                    "source_id": view.source_id,
                    "input_truncated": False,
                }
            )
        return receipts


def _columns(view: View, extras: Json) -> list[int]:
    """It reads no text, so another question or candidate would be answered without being read."""
    if view.question != extras.get("question", view.question):
        raise InputError(f"this Scene answers only the question {extras['question']!r:.100}")
    if view.candidates == extras["labels"]:
        return list(range(len(view.candidates)))
    known = {label[key]: n for key in ("id", "text") for n, label in enumerate(extras["labels"])}
    if other := [one["text"] for one in view.candidates if one["text"] not in known]:
        raise InputError(
            f"this Scene knows only its own labels, and {other[0]!r:.60} is none of them. "
            "Leave `candidates` out, or rank new descriptions with CLIP"
        )
    return [known[one["text"]] for one in view.candidates]


def _preprocessing(config: Json) -> Preprocessing:
    sides = checks.items(config["image_size"], "image_size", 2, 2)
    height, width = (checks.integer(side, "image_size", maximum=MAX_IMAGE_SIDE) for side in sides)
    if (short := config["short_side"]) is not None:
        checks.integer(short, "short_side", max(height, width), 2 * MAX_IMAGE_SIDE)
    resample = checks.choice(config["resample"], "resample", _RESAMPLING.values())
    return Preprocessing(3, (height, width), short_side=short, resample=resample)


def pretrained_backbone(source: Foundation, size: Sequence[int] | None) -> tuple[Json, Any]:
    """All of a foundation's configuration but `label_count`, and its model."""
    model = without_text_or_pooler(source.load_model("AutoModel"))
    config: Json = _published_preprocessing(source) | {
        "architecture_version": ARCHITECTURE_VERSION,
        "backbone_config": config_json(model),
    }
    if size:  # the same share of each image is cropped away
        short = config["short_side"]
        short = short and round(short * max(size) / max(config["image_size"]))
        config |= {"image_size": list(size), "short_side": short}
    backbone = Backbone(model, config["image_mean"], config["image_std"])
    probe = torch.linspace(0, 1, 3 * config["image_size"][0] * config["image_size"][1])
    with quiet_transformers(f"{source.repository} cannot read such images"), evaluating(backbone):
        once, again = (backbone(probe.view(1, 3, *config["image_size"])) for _ in range(2))
    if not torch.allclose(once, again, atol=1e-4):
        raise InputError(f"{source.repository} masks its images at random, even in evaluation")
    return config | {"feature_width": once.shape[1]}, model


def _published_preprocessing(source: Foundation) -> Json:
    with quiet_transformers(f"{source.repository} has no usable image processor") as library:
        given = library.AutoImageProcessor.from_pretrained(
            source.folder, backend="pil", trust_remote_code=False
        ).to_dict()
        size, crop = given["size"], given.get("do_center_crop") and given.get("crop_size")
        short = size.get("shortest_edge")
        sides = [short] * 2 if short else [size["height"], size["width"]]
        if short and given.get("crop_pct"):  # ConvNeXt's, which ResNet shares
            short = int(short / given["crop_pct"]) if short < 384 else None
        elif crop and [crop["height"], crop["width"]] != sides:
            sides, short = [crop["height"], crop["width"]], short or min(sides)
        # Our pixels are bytes divided by 255.
        unit = 255 * given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 255
        normalises = given.get("do_normalize", True)
        mean, spread = (given["image_mean"], given["image_std"]) if normalises else (0, 1)
        mean, spread = (
            [value / unit for value in (own if isinstance(own, list | tuple) else [own] * 3)]
            for own in (mean, spread)
        )
    resample = _RESAMPLING.get(int(given.get("resample", 3)), "bicubic")
    return {
        "image_size": sides,
        "short_side": short and max(short, *sides),
        "resample": resample,
        "image_mean": mean,
        "image_std": spread,
    }
