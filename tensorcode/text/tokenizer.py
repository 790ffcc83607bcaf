"""A serialised fast tokenizer, used without transformers and safe to share between threads."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from tokenizers import Encoding, Tokenizer

from tensorcode import checks
from tensorcode.errors import InputError


class Tokens(NamedTuple):
    ids: list[int]
    full_length: int  # before cutting, special tokens included
    segments: list[int] | None = None  # of a pair

    @property
    def cut(self) -> bool:
        return self.full_length > len(self.ids)


class _Frame(NamedTuple):
    """The special tokens before, between and after texts, with the segment id of each piece."""

    specials: list[list[int]]
    special_segments: list[list[int]]
    text_segments: list[int]

    @property
    def size(self) -> int:
        return sum(map(len, self.specials))


class StoredTokenizer:
    """Cutting happens here and not in the backend, whose limit would be shared, mutable state."""

    def __init__(self, tokenizer_json: object, special_tokens: object = None) -> None:
        serialised = checks.identifier(tokenizer_json, "tokenizer_json")
        try:
            self.backend = Tokenizer.from_str(serialised)
        except Exception as error:  # tokenizers raises the bare class
            raise InputError(f"tokenizer_json is not a serialised tokenizer: {error}") from None
        padding, truncation = self.backend.padding or {}, self.backend.truncation or {}
        self.pads_left = padding.get("direction") == "left"
        self.cuts_left = truncation.get("direction") == "left"
        self.backend.no_padding()
        self.backend.no_truncation()
        self._roles = checks.fields(special_tokens or {}, "tokenizer_special_tokens")
        if padding:
            self._roles.setdefault("pad_token", padding["pad_token"])
        added = {token.content for token in self.backend.get_added_tokens_decoder().values()}
        self.backend.add_special_tokens([t for t in _role_tokens(self._roles) if t not in added])
        self.unknown_id = self.role_id("unk_token")

    def __len__(self) -> int:
        return int(self.backend.get_vocab_size())

    def role_id(self, role: str) -> int | None:
        token = self._roles.get(role)
        return self.backend.token_to_id(token) if isinstance(token, str) else None

    @property
    def pad_id(self) -> int:
        pad_id = self.role_id("pad_token")
        if pad_id is None:
            raise InputError("the tokenizer needs a pad_token among its special tokens")
        return pad_id

    def bare(self, texts: Sequence[str]) -> list[list[int]]:
        """Ids without special tokens or a limit."""
        encodings = self.backend.encode_batch_fast(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def encode(self, texts: Sequence[str], limit: int) -> list[Tokens]:
        (before, after), size = self._single.specials, self._single.size
        room = self._room(limit, size)
        return [
            Tokens(before + self._cut(ids, room) + after, len(ids) + size)
            for ids in self.bare(texts)
        ]

    def encode_pairs(self, pairs: Sequence[tuple[str, str]], limit: int) -> list[Tokens]:
        distinct = list(dict.fromkeys(text for pair in pairs for text in pair))
        ids = dict(zip(distinct, self.bare(distinct), strict=True))
        return [self.join(ids[first], ids[second], limit) for first, second in pairs]

    def pair_room(self, limit: int) -> int:
        """How many ordinary tokens fit in a pair."""
        return self._room(limit, self._pair.size)

    def join(self, first: list[int], second: list[int], limit: int) -> Tokens:
        """Frame two runs of bare ids as a pair, cutting the longer one first."""
        frame, room = self._pair, self.pair_room(limit)
        full_length = len(first) + len(second) + frame.size
        if full_length > limit:
            short = min(len(first), len(second), room // 2)
            kept = (room - short, short) if len(first) > len(second) else (short, room - short)
            first, second = self._cut(first, kept[0]), self._cut(second, kept[1])
        ids, segments = list(frame.specials[0]), list(frame.special_segments[0])
        for index, part in enumerate((first, second)):
            ids += part + frame.specials[index + 1]
            segments += [frame.text_segments[index]] * len(part) + frame.special_segments[index + 1]
        return Tokens(ids, full_length, segments)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.backend.decode(list(ids), skip_special_tokens=True))

    def _cut(self, ids: list[int], room: int) -> list[int]:
        return ids[max(len(ids) - room, 0) :] if self.cuts_left else ids[:room]

    @staticmethod
    def _room(limit: int, specials: int) -> int:
        if limit <= specials:
            raise InputError(f"a limit of {limit} tokens leaves no room beside the special tokens")
        return limit - specials

    @cached_property
    def _single(self) -> _Frame:
        return self._frame(1)

    @cached_property
    def _pair(self) -> _Frame:
        return self._frame(2)

    def _frame(self, texts: int) -> _Frame:
        marker = 2**31 - 1  # stands for a whole text
        probes = [Encoding() for _ in range(texts)]
        for index, probe in enumerate(probes):
            probe.pad(1, pad_id=marker, pad_type_id=index)
        framed = self.backend.post_process(probes[0], probes[1] if texts == 2 else None)
        frame = _Frame([[]], [[]], [])
        for id_, segment in zip(framed.ids, framed.type_ids, strict=True):
            if id_ == marker:
                frame.text_segments.append(segment)
                frame.specials.append([])
                frame.special_segments.append([])
            else:
                frame.specials[-1].append(id_)
                frame.special_segments[-1].append(segment)
        return frame


def _role_tokens(roles: Mapping[str, object]) -> list[str]:
    return [
        checks.identifier(token, f"tokenizer_special_tokens.{role}")
        for role, value in roles.items()
        if value is not None
        for token in (value if isinstance(value, list) else [value])
    ]
