"""The IDX files of MNIST and its kin, as rows of image and label."""

import math
import struct
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from tensorcode import checks
from tensorcode.errors import InputError, NotFoundError
from tensorcode.files import blaming
from tensorcode.images import png
from tensorcode.limits import MAX_IMAGE_SIDE

from ..reading import Row
from ..reading.streams import lines, open_bytes

IDX_IMAGES = "*images?idx3?ubyte*"


def _items(path: Path, dimensions: int) -> Iterator[tuple[list[int], bytes]]:
    """The shape and bytes of each item of an IDX file."""
    with open_bytes(path) as file:
        header = file.read(4 + 4 * dimensions)
        if len(header) < 4 + 4 * dimensions or header[:4] != bytes([0, 0, 8, dimensions]):
            raise InputError(f"{path} is not an IDX file of bytes in {dimensions} dimensions")
        count, *shape = struct.unpack(f">{dimensions}I", header[4:])
        with blaming(path):
            size = math.prod(checks.integer(side, "a side", 1, MAX_IMAGE_SIDE) for side in shape)
        for number in range(count):
            if len(item := file.read(size)) < size:
                raise InputError(f"{path} ends after {number:,} of its {count:,} items")
            yield shape, item


def idx_rows(path: Path, labelled: bool) -> Iterator[Row]:
    labels = _labels(path) if labelled else None
    for number, ((height, width), pixels) in enumerate(_items(path, 3), 1):
        fields = {
            "image": png(Image.frombytes("L", (width, height), pixels)),
            "source_id": f"image-{number}",
            "target": labels and next(labels, None),
        }
        yield Row(fields, f"{path}, image {number}", True)
    if labels and next(labels, None):
        raise InputError(f"{path} has fewer images than its labels file has labels")


def _labels(images: Path) -> Iterator[str]:
    """Named after the lines of `classes.txt`, if there is one."""
    path = images.with_name(images.name.replace("images", "labels").replace("idx3", "idx1"))
    if not path.is_file():
        raise NotFoundError(f"{path}, with the labels of {images.name}, is missing")
    classes = images.with_name("classes.txt")
    names = dict(enumerate(lines(classes))) if classes.is_file() else {}
    for _, (label,) in _items(path, 1):
        yield names.get(label, str(label))
