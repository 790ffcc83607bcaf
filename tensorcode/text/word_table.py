"""Splits many texts into words and finds their ids on arrays, without a Python object a word.

A word of up to 16 bytes is two integers, which a hash table of the vocabulary holds too. Longer
words, and those whose slot another word has taken, are looked up one by one.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_UNMET, _SPACE, _LETTER, _MARK, _REST_OF_MARK = range(5)
_KEY_BYTES = 16
_KEY = np.dtype(f"V{_KEY_BYTES}")
_KEPT_BYTES = (np.tri(_KEY_BYTES + 1, _KEY_BYTES, -1, np.uint8) * 255).view(_KEY).ravel()
_MIXERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)
_SLOTS_A_WORD = 32


def _kind(character: str) -> int:
    return _LETTER if re.match(r"\w", character) else _SPACE if character.isspace() else _MARK


_KIND_OF_BYTE = bytes(_kind(chr(byte)) if byte < 128 else _LETTER for byte in range(256))
_kind_of_code = np.zeros(0x110000, np.uint8)  # filled in as characters are met
_ASCII = bytes(range(128))


class WordTable:
    """Ids start at 1, and an unknown word gets 0."""

    def __init__(self, ids: Mapping[str, int]) -> None:
        self._ids = ids
        spellings = [word.encode(errors="surrogatepass") for word in ids]
        self._keys = np.array([b"", *spellings], f"S{_KEY_BYTES}").view(_KEY)
        # Keys are padded with zero bytes, so an entry that ends in one would pass for another.
        fits = [len(s) <= _KEY_BYTES and (s[-1] or len(s) == 1) for s in spellings]
        listed = np.flatnonzero(fits)[::-1] + 1  # the commonest words are written last
        self._bits = (_SLOTS_A_WORD * len(spellings)).bit_length()
        self._slots = np.zeros(1 << self._bits, np.int32)
        self._slots[self._slot_of(_halves(self._keys[listed]))] = listed

    def look_up(self, texts: Sequence[str], limit: int) -> tuple[Array, Array]:
        """The ids of each text's first `limit` words, end to end, and how many words each has."""
        parts = [text.lower().encode() if text.isascii() else _folded(text) for text in texts]
        data = b" ".join([b"", *parts, b" " * _KEY_BYTES])
        starts, ends = _word_spans(data)
        firsts = starts.searchsorted(list(accumulate((len(p) + 1 for p in parts), initial=0)))
        counts = firsts[1:] - firsts[:-1]
        if counts.max() > limit:
            spans = np.empty((len(counts), 2), np.int64)  # of words that are kept, and cut
            spans[:, 1] = counts - np.minimum(counts, limit, out=spans[:, 0])
            kept = (np.arange(spans.size) & 1 == 0).repeat(spans.ravel())
            starts, ends = starts[kept], ends[kept]
        return self._ids_of(data, starts, ends), counts

    def _ids_of(self, data: bytes, starts: Array, ends: Array) -> Array:
        sizes = ends - starts
        from_each_byte = np.ndarray(len(data) - _KEY_BYTES, _KEY, data, strides=1)
        keys = _halves(from_each_byte[starts])
        keys &= _halves(_KEPT_BYTES.take(sizes, mode="clip"))
        ids: Array = self._slots.take(self._slot_of(keys))
        keys ^= _halves(self._keys.take(ids))
        differs = (keys[:, 0] | keys[:, 1]) != 0
        (unsure,) = (differs & (ids != 0) | (sizes > _KEY_BYTES)).nonzero()
        ids[unsure] = [
            self._ids.get(data[start:end].decode(errors="surrogatepass"), 0)
            for start, end in zip(starts[unsure].tolist(), ends[unsure].tolist(), strict=True)
        ]
        return ids

    def _slot_of(self, keys: Array) -> Array:
        mixed: Array = keys[:, 0] * _MIXERS[0] + keys[:, 1] * _MIXERS[1]
        return (mixed >> np.uint64(64 - self._bits)).view(np.int64)


def _folded(text: str) -> bytes:
    """`casefold` is slow beyond ASCII, where few characters need it."""
    encoded = text.encode(errors="surrogatepass")
    wide = encoded.translate(None, _ASCII).decode(errors="surrogatepass")
    if wide == wide.casefold():
        return encoded.lower()
    return text.casefold().encode(errors="surrogatepass")


def _halves(keys: Array) -> Array:
    return keys.view(np.uint64).reshape(-1, 2)


def _word_spans(data: bytes) -> tuple[Array, Array]:
    """Where each word or mark starts and ends, in UTF-8 that has a space at both ends."""
    kinds = np.frombuffer(data.translate(_KIND_OF_BYTE), np.uint8)
    if not data.isascii():
        kinds = _with_wide_characters(kinds.copy(), np.frombuffer(data, np.uint8))
    before, after = kinds[:-1], kinds[1:]
    parted = ((before != _LETTER) | (after != _LETTER)) & (after != _REST_OF_MARK)
    starts, ends = ((parted & (side != _SPACE)).nonzero()[0] + 1 for side in (after, before))
    return starts, ends


def _with_wide_characters(kinds: Array, data: Array) -> Array:
    (places,) = (data >= 0x80).nonzero()
    wide = data[places]
    characters = wide.tobytes().decode(errors="surrogatepass")
    codes = np.frombuffer(characters.encode("utf-32-le", "surrogatepass"), np.uint32)
    for code in set(codes[_kind_of_code[codes] == _UNMET].tolist()):
        _kind_of_code[code] = _kind(chr(code))
    leads = wide >= 0xC0
    of_byte = _kind_of_code[codes][leads.cumsum() - 1]
    kinds[places] = of_byte + ((of_byte == _MARK) & ~leads)
    return kinds
