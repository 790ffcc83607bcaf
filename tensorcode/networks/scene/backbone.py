"""A pretrained vision model under a linear classifier."""

import inspect
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from tensorcode.networks.layers import Freezable
from tensorcode.networks.scene.ranker import unit_pixels


def without_text_or_pooler(model: Any) -> Any:
    """The vision tower alone. ViT's dense pooler goes, as its checkpoints seldom have one."""
    model = getattr(model, "vision_model", model)
    pooler = getattr(model, "pooler", None)
    if pooler is not None and any(isinstance(part, nn.Linear) for part in pooler.modules()):
        model.pooler = None
    return model


class Backbone(Freezable):
    """From images [B, 3, H, W], as bytes or within [0, 1], to float32 features [B, d]."""

    def __init__(self, model: Any, mean: Sequence[float], spread: Sequence[float]) -> None:
        super().__init__()
        self.model = without_text_or_pooler(model)
        self.mean, self.spread = list(mean), list(spread)
        self._may_resize = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters

    def train(self, mode: bool = True) -> Self:
        """Batch statistics stay as published, so that no image depends on its batch."""
        super().train(mode)
        for part in self.modules():
            if isinstance(part, nn.BatchNorm2d):
                part.eval()
        return self

    def forward(self, images: Tensor) -> Tensor:
        pixels = unit_pixels(images, torch.float32)
        mean, spread = (pixels.new_tensor(v).view(-1, 1, 1) for v in (self.mean, self.spread))
        own_side = getattr(self.model.config, "image_size", None)
        is_other = self._may_resize and images.shape[2:] != (own_side, own_side)
        options = {"interpolate_pos_encoding": True} if is_other else {}
        output = self.model(((pixels - mean) / spread).to(self.model.dtype), **options)
        states, pooled = output.last_hidden_state, output.get("pooler_output")
        if pooled is None:  # a map of features is averaged, and a sequence has its first token
            pooled = states.mean((2, 3)) if states.ndim == 4 else states[:, 0]
        features: Tensor = pooled.flatten(1).float()
        return features


class BackboneClassifier(nn.Module):
    #: For each label, the mean direction of its training images.
    centres: Tensor

    def __init__(self, backbone: Backbone, width: int, labels: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.Linear(width, labels)
        self.register_buffer("centres", torch.zeros(labels, width))

    def features(self, seen: Tensor) -> Tensor:
        """From images, or from their features."""
        features: Tensor = self.backbone(seen) if seen.ndim == 4 else seen
        return features

    def scores(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            scores: Tensor = self.head(features.to(self.centres.dtype))
        return scores.float()

    @torch.no_grad()
    def add_labels(self, count: int) -> None:
        head = self.head
        self.head = nn.Linear(head.in_features, head.out_features + count).to(head.weight)
        self.head.weight.copy_(nn.functional.pad(head.weight, (0, 0, 0, count)))
        self.head.bias.copy_(nn.functional.pad(head.bias, (0, count)))
        self.centres = nn.functional.pad(self.centres, (0, 0, 0, count))
