"""Idefics3's image processor without torchvision. Importing it imports transformers."""

from typing import Any

import torch
from numpy.typing import NDArray
from PIL.Image import Resampling
from transformers.image_processing_backends import PilBackend
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil


class _TorchResizing(PilBackend):
    """torchvision resizes with PyTorch, whose Lanczos filter rounds unlike Pillow's."""

    def resize(
        self, image: NDArray[Any], size: Any, resample: Any = None, *rest: Any, **options: Any
    ) -> Any:
        if resample != Resampling.LANCZOS or torch.__version__ < "2.12":
            return super().resize(image, size, resample, *rest, **options)
        return torch.nn.functional.interpolate(
            torch.tensor(image)[None], (size.height, size.width), mode="lanczos", antialias=True
        )[0].numpy()


class Tiler(Idefics3ImageProcessorPil, _TorchResizing):
    """Gives the tiles of transformers' default, torchvision-based processor."""


# Saved settings name their class, and other readers know only the standard one.
Tiler.__name__ = Idefics3ImageProcessorPil.__name__
