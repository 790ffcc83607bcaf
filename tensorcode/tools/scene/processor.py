"""An Idefics3 processor kept as the files of an artifact: images to tiles, and text to ids."""

import hashlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from tensorcode import checks
from tensorcode.artifacts.folder import inside_name
from tensorcode.errors import InputError
from tensorcode.limits import MAX_IMAGE_SIDE
from tensorcode.networks.backbones.foundation import quiet_transformers


class Picture(NamedTuple):
    """An image as the language model gets it."""

    ids: list[int]  # its placeholders, and the tokens that frame them
    tiles: Tensor  # [T, 3, S, S], or their features [T, n, h]


def digests(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def _load(folder: Path) -> Any:
    with quiet_transformers("the Idefics3 processor cannot be loaded") as library:
        from tensorcode.tools.scene.tiler import Tiler

        # `from_pretrained` would choose the image processor, and may then demand torchvision.
        settings, _ = library.Idefics3Processor.get_processor_dict(folder)
        images = Tiler.from_pretrained(folder)
        tile = images.max_image_size["longest_edge"]
        checks.integer(tile, "the processor's max_image_size", maximum=MAX_IMAGE_SIDE)
        return library.Idefics3Processor(
            images,
            library.AutoTokenizer.from_pretrained(folder, trust_remote_code=False),
            **{key: settings[key] for key in ("image_seq_len", "chat_template") if key in settings},
        )


def processor_files(foundation: Path, tiles_per_side: int | None) -> dict[str, bytes]:
    """A foundation's processor as it would save itself."""
    processor = _load(foundation)
    if tiles_per_side is not None:
        images = processor.image_processor
        tile = images.max_image_size["longest_edge"]
        count = checks.integer(tiles_per_side, "tiles_per_side", maximum=MAX_IMAGE_SIDE // tile)
        images.size["longest_edge"], images.do_image_splitting = count * tile, count > 1
    with tempfile.TemporaryDirectory() as scratch:
        processor.save_pretrained(scratch)
        paths = sorted(path for path in Path(scratch).rglob("*") if path.is_file())
        return {path.relative_to(scratch).as_posix(): path.read_bytes() for path in paths}


class StoredProcessor:
    """Images and questions are processed apart, so that each is processed once."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in files.items():
                if not inside_name(name).endswith((".json", ".jinja", ".txt")):
                    raise checks.refusal("a processor file", ".json, .jinja or .txt", name)
                (Path(scratch) / name).parent.mkdir(parents=True, exist_ok=True)
                (Path(scratch) / name).write_bytes(content)
            self._processor = _load(Path(scratch))
        self._tokenizer = self._processor.tokenizer
        self.image_id: int = self._processor.image_token_id
        self.tokens_per_tile: int = self._processor.image_seq_len

    def __len__(self) -> int:
        return len(self._tokenizer)

    def picture(self, pixels: NDArray[np.uint8]) -> Picture:
        """From RGB bytes [3, H, W]."""
        processed = self._processor(
            images=[Image.fromarray(pixels.transpose(1, 2, 0))],
            text=self._processor.image_token,
            add_special_tokens=False,
            input_data_format="channels_last",
        )
        tiles = np.asarray(processed["pixel_values"][0], np.float32)
        return Picture(processed["input_ids"][0], torch.from_numpy(tiles))

    def question_ids(self, question: str) -> list[int]:
        """The chat prompt, with one placeholder for the whole image."""
        content = [{"type": "image"}, {"type": "text", "text": question}]
        with quiet_transformers("the processor's chat template fails"):
            prompt = self._processor.apply_chat_template(
                [{"role": "user", "content": content}], add_generation_prompt=True
            )
        ids: list[int] = self._tokenizer(prompt, verbose=False)["input_ids"]
        if ids.count(self.image_id) != 1:
            raise InputError(f"question must not hold the token {self._processor.image_token}")
        return ids

    def prompt(self, question_ids: list[int], picture_ids: list[int]) -> list[int]:
        place = question_ids.index(self.image_id)
        return question_ids[:place] + picture_ids + question_ids[place + 1 :]

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        return ids

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=True)).strip()
