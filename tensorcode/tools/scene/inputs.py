"""Checks on what a Scene is given."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.tools.ranking_inputs import checked_candidates


@dataclass(slots=True)
class View:
    """One call's checked inputs."""

    pixels: Tensor
    source_id: str
    question: str
    candidates: list[Json]  # empty in language mode


def pixel_bounds(config: Json) -> tuple[int, int, int]:
    """The channels of an image, and its smallest and largest side."""
    return config.get("in_channels", 3), config.get("patch_size", 1), config["max_image_size"]


def per_channel(config: Json, name: str, channels: int, minimum: float) -> list[float]:
    values = checks.items(config[name], name, channels, channels)
    return [checks.number(value, name, minimum) for value in values]


def checked_view(inputs: object, config: Json, defaults: Json) -> View:
    """`defaults` may supply the question and the candidates."""
    ranks = config.get("mode") != "language"
    names = ["pixels", "source_id", "question", *["candidates"] * ranks]
    given = defaults | checks.fields(inputs, "input", optional=names)
    checks.fields(given, "the input", names)
    return View(
        checked_pixels(given["pixels"], *pixel_bounds(config)),
        checks.text(given["source_id"], "source_id"),
        checks.text(given["question"], "question"),
        checked_candidates(given["candidates"], "candidates", config["max_candidates"])
        if ranks
        else [],
    )


def checked_pixels(pixels: object, channels: int, smallest: int, largest: int) -> Tensor:
    if isinstance(pixels, np.ndarray) and pixels.dtype in (np.float16, np.float32, np.float64):
        pixels = torch.from_numpy(pixels.copy())
    if not isinstance(pixels, Tensor) or not pixels.is_floating_point():
        kind = getattr(pixels, "dtype", type(pixels).__name__)
        raise InputError(
            f"pixels must be a float tensor [channels, height, width] within [0, 1], not {kind}. "
            "Scene.read_image makes one from a file"
        )
    if pixels.ndim != 3 or len(pixels) != channels:
        raise checks.refusal("pixels", f"of shape [{channels}, height, width]", list(pixels.shape))
    if not all(smallest <= side <= largest for side in pixels.shape[1:]):
        wanted = f"from {smallest} to {largest} (max_image_size)"
        raise checks.refusal("the sides of pixels", wanted, list(pixels.shape[1:]))
    low, high = (bound.item() for bound in pixels.detach().aminmax())
    if not 0 <= low <= high <= 1:
        raise InputError(f"pixels must be finite and within [0, 1], not from {low:g} to {high:g}")
    return pixels
