"""Image files as pixels: one decoding for training, `predict` and `Scene.read_image`."""

import base64
import io
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from tensorcode.errors import InputError, NotFoundError, TensorCodeError
from tensorcode.files import blaming
from tensorcode.limits import MAX_IMAGE_PIXELS

# A closed list, since some of Pillow's other readers start outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
_LONGEST = 64  # times the short side: a thin strip is squeezed, as scaling it up would fill memory
#: A file, or the content of one.
ImageFile = Path | bytes


def png(image: Image.Image) -> bytes:
    image.save(stream := io.BytesIO(), "PNG", compress_level=1)
    return stream.getvalue()


def embedded(content: bytes) -> str:
    """An image file's content as text, for records that have no file to point to."""
    return f"data:;base64,{base64.b64encode(content).decode()}"


def image_file(reference: str) -> ImageFile:
    """What a record's `image` stands for: a path, or a base64 `data:` URL."""
    if not reference.startswith("data:"):
        return Path(reference)
    try:
        return base64.b64decode(reference.partition(";base64,")[2])
    except ValueError:
        raise InputError("the image's data URL is not valid base64") from None


@contextmanager
def _opened(file: ImageFile) -> Iterator[Image.Image]:
    """An image whose size has been checked. Failures while it is decoded name it too."""
    name = file if isinstance(file, Path) else "the image"
    too_large = f"{name} is over the limit of {MAX_IMAGE_PIXELS:,} pixels. Scale it down"
    try:
        if isinstance(file, Path) and not file.is_file():
            raise NotFoundError(f"{file}: no such image file")
        stream = file if isinstance(file, Path) else io.BytesIO(file)
        with Image.open(stream, formats=FORMATS) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise InputError(too_large)
            yield image
    except (TensorCodeError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise InputError(too_large) from None
    except UnidentifiedImageError:
        raise InputError(f"{name} is damaged, or is none of {', '.join(FORMATS)}") from None
    except Exception as error:  # Pillow's decoders report damage in many ways
        raise InputError(f"{name} cannot be read as an image: {error}") from None


@dataclass(frozen=True)
class Preprocessing:
    """Turn upright, lay over white, convert to grey or RGB, and resize."""

    channels: int
    #: The height and width of every result. With None, an image keeps its shape.
    size: tuple[int, int] | None
    #: Without a `size`, images are scaled only as far as these bounds on a side demand.
    smallest: int = 1
    largest: int = MAX_IMAGE_PIXELS
    #: With it, an image keeps its shape as its shorter side is scaled to this, and the middle is
    #: cropped to `size`.
    short_side: int | None = None
    resample: str = "bicubic"

    def decode(self, file: ImageFile) -> NDArray[np.uint8]:
        """Bytes [C, H, W]."""
        if self.channels not in (1, 3):
            raise InputError(f"an image file has 1 or 3 channels, not the model's {self.channels}")
        with _opened(file) as image:
            detail = 2 * max(self.size or [self.largest])
            image.draft(None, (detail, detail))  # JPEG need not decode what resizing would lose
            plain = _opaque(ImageOps.exif_transpose(image))
            plain = plain.convert("L" if self.channels == 1 else "RGB")
            (height, width), box = self.framing(plain.height, plain.width)
            method = Image.Resampling[self.resample.upper()]
            pixels = np.array(plain.resize((width, height), method).crop(box))
        return np.ascontiguousarray(np.atleast_3d(pixels).transpose(2, 0, 1))

    def framing(self, height: int, width: int) -> tuple[tuple[int, int], tuple[int, int, int, int]]:
        """The size to which an image is scaled, and the left, top, right and bottom of the crop."""
        kept = scaled = self.size or self._within_bounds(height, width)
        if self.short_side:
            longer = min(
                self.short_side * max(height, width) // min(height, width),
                _LONGEST * self.short_side,
            )
            scaled = (longer, self.short_side) if height > width else (self.short_side, longer)
        top, left = ((whole - part) // 2 for whole, part in zip(scaled, kept, strict=True))
        return scaled, (left, top, left + kept[1], top + kept[0])

    def decode_all(
        self, images: Sequence[tuple[str, str]], workers: int = 0
    ) -> list[NDArray[np.uint8]]:
        """From each record's `image` and its place. Pillow lets threads work side by side."""

        def decode(reference: str, place: str) -> NDArray[np.uint8]:
            names_itself = reference.endswith(place)
            with nullcontext() if names_itself else blaming(place):
                return self.decode(image_file(reference))

        with ThreadPoolExecutor(workers or min(os.cpu_count() or 1, 8)) as pool:
            return list(pool.map(decode, *zip(*images, strict=True)))

    def _within_bounds(self, *sides: int) -> tuple[int, int]:
        scale = min(1.0, self.largest / max(sides))
        height, width = (max(round(side * scale), self.smallest) for side in sides)
        return height, width


def _opaque(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):
        # `convert` would clip 16-bit values at 255.
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit values have no fixed range; save it with 8 or 16 bits")
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
