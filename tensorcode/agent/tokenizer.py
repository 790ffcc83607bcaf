"""The two tokenizers of an agent: characters, or a foundation's own."""

from collections.abc import Iterable
from itertools import repeat

from tensorcode import checks
from tensorcode.agent.chat_tokenizer import ChatTokenizer
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.text.tokenizer import StoredTokenizer

PAD, BOS, EOS, UNK = range(4)
_SPECIAL_TEXT = ("", "", "", "\N{REPLACEMENT CHARACTER}")


class CharTokenizer:
    """One id a character, in order of first appearance, after PAD, BOS, EOS and UNK."""

    start_ids = (BOS,)
    end_id = EOS
    end_ids = (EOS,)
    chat = None
    unknown_id: int | None = UNK

    def __init__(self, text: str = "") -> None:
        self._ids: dict[str, int] = {}
        self._texts = list(_SPECIAL_TEXT)
        self.build_vocab(text)

    @property
    def vocab_size(self) -> int:
        return len(self._texts)

    def build_vocab(self, text: str) -> None:
        """Add the characters that are new. Known ones keep their ids."""
        for character in dict.fromkeys(_string(text)):
            if character not in self._ids:
                self._ids[character] = len(self._texts)
                self._texts.append(character)

    def bare(self, text: str) -> list[int]:
        return list(map(self._ids.get, _string(text), repeat(UNK)))

    def encode(self, text: str) -> list[int]:
        return [BOS, *self.bare(text), EOS]

    def decode(self, ids: Iterable[int]) -> str:
        """PAD, BOS and EOS vanish; UNK, like any id outside the vocabulary, reads as �."""
        size = self.vocab_size
        return "".join([self._texts[id_ if 0 <= id_ < size else UNK] for id_ in ids])

    def frame(self, role: str) -> tuple[list[int], list[int]]:
        """The ids before a turn's text, and those after its end token."""
        return [BOS, *self.bare(role[0])], []

    def configuration(self) -> Json:
        return {"characters": "".join(self._ids)}


class FoundationTokenizer:
    """Turns are laid out by the `chat_template`, or without one as ChatML.

    Text that spells a special token stays ordinary text.
    """

    def __init__(
        self,
        tokenizer_json: str,
        tokenizer_special_tokens: Json,
        chat_template: object = None,
        end_ids: object = (),
    ) -> None:
        self._fields: Json = {
            "tokenizer_json": tokenizer_json,
            "tokenizer_special_tokens": tokenizer_special_tokens,
        }
        self.chat = None
        if chat_template is not None:
            self._fields |= {"chat_template": chat_template, "end_ids": end_ids}
            self.chat = ChatTokenizer(**self._fields)
        self._stored = stored = StoredTokenizer(tokenizer_json, tokenizer_special_tokens)
        end_id, begin_id = stored.role_id("eos_token"), stored.role_id("bos_token")
        if end_id is None:
            raise InputError("the foundation's tokenizer has no eos_token to end a turn with")
        self.end_id = end_id
        self.end_ids = (end_id, *(self.chat.end_ids if self.chat else ()))
        self.start_ids = (end_id if begin_id is None else begin_id,)
        self._turn_id: int = stored.backend.token_to_id("<|im_start|>") or self.start_ids[0]
        self.unknown_id = stored.unknown_id
        self.vocab_size = len(stored)

    def bare(self, text: str) -> list[int]:
        self._stored.backend.encode_special_tokens = True  # a copy or pickle forgets this
        return self._stored.bare([checks.text(text, "text") if _string(text).strip() else text])[0]

    def encode(self, text: str) -> list[int]:
        return [*self.start_ids, *self.bare(text), self.end_id]

    def decode(self, ids: Iterable[int]) -> str:
        return self._stored.decode(list(ids))

    def frame(self, role: str) -> tuple[list[int], list[int]]:
        return [self._turn_id, *self.bare(f"{role}\n")], self.bare("\n")

    def configuration(self) -> Json:
        return dict(self._fields)


AgentTokenizer = CharTokenizer | FoundationTokenizer


def _string(text: object) -> str:
    if not isinstance(text, str):
        raise checks.refusal("text", "a string", text)
    return text
