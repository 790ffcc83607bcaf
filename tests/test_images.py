import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tensorcode.errors import InputError, NotFoundError
from tensorcode.images import Preprocessing

AS_IT_IS = Preprocessing(3, None)
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)


def saved(image, kind="PNG", **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "BMP", "TIFF"])
def test_lossless_formats_come_back_exactly(kind):
    file = saved(Image.fromarray(PIXELS), kind, lossless=True)
    assert np.array_equal(AS_IT_IS.decode(file), PIXELS.transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (Image.new("L", (4, 4), 77), "JPEG", (77, 77, 77)),
        (Image.new("1", (4, 4), 1), "PNG", (255, 255, 255)),
        (Image.new("I;16", (4, 4), 0x4000), "PNG", (64, 64, 64)),
        (Image.new("CMYK", (4, 4), (255, 0, 255, 0)), "JPEG", (0, 255, 0)),
        (Image.new("RGB", (4, 4), "red").convert("P"), "GIF", (255, 0, 0)),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), "WEBP", (255, 255, 255)),
        (Image.new("LA", (4, 4), (0, 51)), "PNG", (204, 204, 204)),
    ],
)
def test_every_mode_becomes_the_colour_that_a_viewer_shows(image, kind, colour):
    assert tuple(AS_IT_IS.decode(saved(image, kind))[:, 0, 0]) == colour


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF"])
def test_exif_rotation_is_applied(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    file = saved(Image.fromarray(np.rot90(PIXELS)), kind, exif=exif, lossless=True)
    assert np.array_equal(AS_IT_IS.decode(file), PIXELS.transpose(2, 0, 1))


def test_sizes_are_fixed_or_bounded():
    file = saved(Image.new("RGB", (400, 10)), "JPEG")
    assert Preprocessing(1, (8, 12)).decode(file).shape == (1, 8, 12)
    assert Preprocessing(3, None, smallest=4, largest=100).decode(file).shape == (3, 4, 100)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_000, 60_000])
def test_an_oversized_image_is_refused_from_its_header(tmp_path, side):
    small = saved(Image.new("L", (1, 1)))
    header = b"IHDR" + struct.pack(">II", side, side) + small[24:29]
    path = tmp_path / "huge.png"
    path.write_bytes(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])
    with pytest.raises(InputError, match=r"huge\.png is over the limit"):
        AS_IT_IS.decode(path)


def test_missing_and_cut_files_are_named(tmp_path):
    with pytest.raises(NotFoundError, match=r"gone\.png"):
        AS_IT_IS.decode(tmp_path / "gone.png")
    (tmp_path / "cut.png").write_bytes(saved(Image.fromarray(PIXELS))[:90])
    with pytest.raises(InputError, match=r"cut\.png"):
        AS_IT_IS.decode(tmp_path / "cut.png")


@given(st.sampled_from(["PNG", "JPEG", "WEBP"]), st.integers(0, 200), st.binary(max_size=4))
def test_damage_gives_pixels_or_our_own_error(kind, place, noise):
    file = saved(Image.fromarray(PIXELS), kind)
    try:
        pixels = Preprocessing(3, (4, 4)).decode(file[:place] + noise + file[place + 2 :])
    except InputError as error:
        assert "the image" in str(error)
    else:
        assert pixels.shape == (3, 4, 4)
