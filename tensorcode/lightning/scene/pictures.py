"""Pictures for the report: what a Scene was shown, and where its slots looked."""

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from tensorcode.checks import Json
from tensorcode.images import png

_BOX = (320, 128)
_GAP = 4


def _thumbnail(pixels: Tensor) -> Image.Image:
    values = (pixels * 255).round().byte().expand(3, -1, -1).permute(1, 2, 0).numpy()
    enlarges = values.shape[0] < _BOX[1]
    method = Image.Resampling.NEAREST if enlarges else Image.Resampling.BICUBIC
    return ImageOps.contain(Image.fromarray(values), _BOX, method)


def plain_picture(pixels: Tensor) -> bytes:
    return png(_thumbnail(pixels))


def attention_picture(pixels: Tensor, receipt: Json) -> bytes:
    """The image, and beside it a copy that is the redder the more the slots read of a patch."""
    centres, image = np.array(receipt["patch_coordinates"]), _thumbnail(pixels)
    shares = np.mean(receipt["attention"], 0)[: len(centres)]
    grid = shares.reshape(len(np.unique(centres[:, 0])), -1) / max(shares.max(), 1e-12)
    # The patches cover the image up to a leftover border, which gets no attention.
    covered = (centres[0] + centres[-1]) / pixels.shape[1:] * (image.height, image.width)
    heat = Image.fromarray((grid * 170).astype(np.uint8)).resize(
        (max(round(covered[1]), 1), max(round(covered[0]), 1)), Image.Resampling.NEAREST
    )
    pair = Image.new("RGB", (2 * image.width + _GAP, image.height), "white")
    pair.paste(image)
    pair.paste(image.convert("L"), (image.width + _GAP, 0))
    pair.paste("red", (image.width + _GAP, 0), heat)
    return png(pair)
