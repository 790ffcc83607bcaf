"""Small pictures that a few steps can learn: a coloured square somewhere on a dark ground."""

import numpy as np
from PIL import Image

COLOURS = {"red": (230, 20, 20), "green": (20, 230, 20), "blue": (20, 20, 230)}


def square(colour, seed, size=(16, 16)):
    generator = np.random.default_rng(seed)
    pixels = generator.integers(0, 40, (*size, 3), np.uint8)
    top, left = (generator.integers(side // 2 + 1) for side in size)
    pixels[top : top + size[0] // 2, left : left + size[1] // 2] = COLOURS[colour]
    return Image.fromarray(pixels)


def class_folders(folder, count, seed=0):
    """A folder per colour, in mixed sizes and formats. Returns each image's name and colour."""
    rows = []
    for number in range(count):
        colour, kind = list(COLOURS)[number % 3], ("png", "jpg", "webp", "PNG")[number % 4]
        (folder / colour).mkdir(parents=True, exist_ok=True)
        size = (16, 16) if number % 5 else (30, 24)
        square(colour, [seed, number], size).save(folder / colour / f"{number}.{kind}")
        rows.append({"image": f"{colour}/{number}.{kind}", "target": colour})
    return rows


def with_candidates(rows):
    """The same rows with two questions and two or three candidates of their own."""
    return [
        row
        | {
            "question": ("what is the user", "why")[number % 2],
            "candidates": [
                {"id": colour, "text": f"a {colour} disk"}
                for colour in COLOURS
                if number % 4 or colour in (row["target"], "red", "green")
            ],
        }
        for number, row in enumerate(rows)
    ]
