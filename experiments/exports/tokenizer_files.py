"""A tool's tokenizer as the files of `tokenizers` and transformers."""

import re
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any
from unicodedata import category

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from tensorcode.checks import Json
from tensorcode.files import write_json, write_text
from tensorcode.text.tokenizer import StoredTokenizer
from tensorcode.text.vocabulary import UNKNOWN_ID

# It has a space, so that no word is spelt like it.
_UNKNOWN = "<unknown word>"


def write_tokenizer(folder: Path, backend: Tokenizer) -> None:
    write_text(folder / "tokenizer.json", backend.to_str())


def pad_id_of(model: Any) -> int:
    """What the tool pads this model's inputs with."""
    return getattr(model.config, "pad_token_id", None) or 0


def words_of(tokenizer: StoredTokenizer) -> list[str]:
    found = tokenizer.backend.get_vocab(with_added_tokens=False)
    return sorted(word for word in found if word.isascii() and word.isalpha()) or ["a"]


def ready_for_batches(backend: Tokenizer, limit: int, pad_id: int, cuts_left: bool) -> Tokenizer:
    """A copy that cuts as the tool does, and pads."""
    copy = Tokenizer.from_str(backend.to_str())
    copy.enable_truncation(limit, direction="left" if cuts_left else "right")
    copy.enable_padding(pad_id=pad_id, pad_token=copy.id_to_token(pad_id))
    return copy


def write_for_model(folder: Path, tokenizer: StoredTokenizer, limit: int, model: Any) -> None:
    backend = ready_for_batches(tokenizer.backend, limit, pad_id_of(model), tokenizer.cuts_left)
    write_tokenizer(folder, backend)


def write_for_transformers(folder: Path, tokenizer: StoredTokenizer, settings: Json) -> None:
    """Under the class that takes `tokenizer.json` as it is, in transformers 4 too."""
    write_tokenizer(folder, tokenizer.backend)
    usual = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "truncation_side": "left" if tokenizer.cuts_left else "right",
        "clean_up_tokenization_spaces": False,
    }
    write_json(folder / "tokenizer_config.json", usual | settings)


def word_tokenizer(vocabulary: Sequence[str]) -> Tokenizer:
    """It folds case and splits as `tensorcode.text.vocabulary.words` does."""
    ids = {_UNKNOWN: UNKNOWN_ID} | {word: id_ for id_, word in enumerate(vocabulary, 1)}
    backend = Tokenizer(models.WordLevel(ids, unk_token=_UNKNOWN))
    # Letters that are newer than this Python are marks to it, and stay so as a noncharacter.
    newer = [normalizers.Replace(Regex(f"[{found}]"), "\uffff") for found in _newer_capitals()]
    folds = _folds(set("".join(vocabulary)))
    backend.normalizer = normalizers.Sequence([*newer, normalizers.Lowercase(), *folds])
    # The two engines disagree on what \w and \s stand for, so Python's are spelt out.
    word, space = _ranges(r"\w"), _ranges(r"\s")
    pattern = Regex(f"[{word}]+|[^{word}{space}]")
    backend.pre_tokenizer = pre_tokenizers.Split(pattern, "removed", invert=True)
    return backend


@cache
def _every_character() -> str:
    return "".join(map(chr, range(sys.maxunicode + 1)))


def _ranges(kind: str) -> str:
    runs = re.finditer(f"{kind}+", _every_character())
    return "".join(rf"\x{{{run.start():x}}}-\x{{{run.end() - 1:x}}}" for run in runs)


def _newer_capitals() -> list[str]:
    """As one text, or none."""
    unassigned = "".join(c for c in _every_character()[:0x20000] if category(c) == "Cn")
    lowered = normalizers.Lowercase().normalize_str(unassigned)
    found = "".join(c for c, lower in zip(unassigned, lowered, strict=True) if c != lower)
    return [found] if found else []


def _folds(alphabet: set[str]) -> Iterator[Any]:
    """Where folding goes beyond lower case. Each step takes time, so idle ones are left out.

    A step is idle if its word stays in one piece and is unknown either way.
    """
    for character in _beyond_lower_case():
        folded = character.casefold()
        if alphabet.issuperset(folded) or not (folded + character).isalnum():
            yield normalizers.Replace(character, folded)


@cache
def _beyond_lower_case() -> list[str]:
    return [one for one in _every_character() if one.casefold() != one == one.lower()]
