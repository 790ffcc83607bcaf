"""Whether a tokenizer can write a text, and how a SentencePiece one learns to write any."""

import json
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence

from tensorcode.checks import Json
from tensorcode.text.tokenizer import StoredTokenizer

# SentencePiece reads all white space as one gap, so the rest travels as private-use characters.
_BREAK, _TAB, _SPACE = "\ue000", "\ue001", "\ue002"
GAP = "▁"


def lost_characters(tokenizer: StoredTokenizer, texts: Sequence[str]) -> Counter[str]:
    """The characters that do not come back from the texts' tokens, apart from spaces and case."""
    lost: Counter[str] = Counter()
    for text, ids in zip(texts, tokenizer.bare(texts), strict=True):
        if (written := tokenizer.decode(ids)) != text:
            lost += _characters(text) - _characters(written)
    return lost


def _characters(text: str) -> Counter[str]:
    folded = unicodedata.normalize("NFC", text.strip().lower())
    return Counter(c for c in folded if c in "\n\t" or not c.isspace())


def can_gain_characters(tokenizer_json: str) -> bool:
    fields = json.loads(tokenizer_json)
    model, size = fields["model"], len(fields["model"].get("vocab", ()))
    return (
        model["type"] == "Unigram"
        and not model.get("byte_fallback")
        and (fields["decoder"] or {}).get("type") == "Metaspace"
        and all(token["id"] < size for token in fields["added_tokens"])
    )


def with_every_character(tokenizer_json: str, *, normalise: bool, spacing: bool) -> str:
    """With pieces for white space, ASCII and bytes after its own, which keep their ids.

    Nothing in it comes from the data. Unless `normalise`, "…" is no longer read as "...".
    Without `spacing`, white space stays one gap, as the model knows it from its prompts.
    """
    fields = json.loads(tokenizer_json)
    model = fields["model"]
    lowest = min(score for _, score in model["vocab"])
    known = {piece for piece, _ in model["vocab"]}
    new = (GAP + _BREAK, _TAB, _SPACE, *string.punctuation, *string.digits, *string.ascii_letters)
    model["vocab"] += [[piece, lowest] for piece in new if piece not in known]
    # A text that spells "<0x41>" is cheaper to write out than with that piece.
    model["vocab"] += [[f"<0x{byte:02X}>", 10 * lowest] for byte in range(256)]
    model["byte_fallback"] = True
    own = fields["normalizer"] if normalise and fields["normalizer"] else {"type": "NFC"}
    marks = [(r"(?<=\s) ", _SPACE), (r"\t", _TAB), (r"\r?\n", f" {_BREAK} ")] * spacing
    fields["normalizer"] = {"type": "Sequence", "normalizers": [*_replacing(marks), own]}
    restored = [(GAP, " "), (f" ?{_BREAK} ?", "\n"), (r"\A ", ""), (_TAB, "\t"), (_SPACE, " ")]
    steps = [{"type": "ByteFallback"}, {"type": "Fuse"}, *_replacing(restored)]
    fields["decoder"] = {"type": "Sequence", "decoders": steps}
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))


def _replacing(pairs: Sequence[tuple[str, str]]) -> list[Json]:
    return [{"type": "Replace", "pattern": {"Regex": old}, "content": new} for old, new in pairs]
