"""How much of the data a tokenizer can read, so that no run learns from unknown tokens unawares."""

import re
from collections.abc import Mapping, Sequence

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.networks.batches import TokenRows

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DEFAULT_UNKNOWN_LIMIT = 0.25
_NOTABLE_UNKNOWN_SHARE = 0.15
# Five or more letters in a row of Thai, Lao, Myanmar, Khmer, kana or Han: a phrase, not a word.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{5}")


def checked_unknown_limit(share: object) -> float:
    return checks.number(share, "data.max_unknown_share", 0, 1)


class TokenCounts:
    def __init__(self, unknown_id: int | None) -> None:
        self.unknown_id = unknown_id
        self.texts = self.cut = self.unspaced = self.tokens = self.unknown = 0

    def add(self, texts: Sequence[str], tokens: TokenRows) -> None:
        ids = tokens.ids.values
        self.texts += len(texts)
        self.cut += int(tokens.cut.sum())
        self.unspaced += sum(not text.isascii() and bool(_UNSPACED.search(text)) for text in texts)
        self.tokens += len(ids)
        self.unknown += int((ids == self.unknown_id).sum())

    def facts(self) -> Json:
        return {
            "texts": self.texts,
            "truncated_texts": self.cut,
            "unspaced_texts": self.unspaced,
            "tokens": self.tokens,
            "unknown_tokens": self.unknown,
        }


def unknown_share(facts: Json) -> float:
    return float(facts["unknown_tokens"] / max(facts["tokens"], 1))


def refuse_unreadable(splits: Mapping[str, Json], has_foundation: bool, limit: float) -> None:
    train = splits["train"]
    advice = f"foundation={MULTILINGUAL}, or set data.max_unknown_share=1 to go on regardless."
    if has_foundation and unknown_share(train) > limit:
        raise InputError(
            f"the foundation's tokenizer reads {unknown_share(train):.0%} of the training text "
            f"as unknown tokens: it was probably not made for this language. Use {advice}"
        )
    if not has_foundation and train["unspaced_texts"] / train["texts"] > limit:
        raise InputError(
            "much of the training text is in a script without spaces (such as Chinese, Japanese "
            "or Thai). A word vocabulary would take each phrase for one word, and new text for "
            f"unknown tokens. Put spaces between the words, use {advice}"
        )


def coverage_notes(splits: Mapping[str, Json]) -> list[str]:
    notes = []
    for split, facts in splits.items():
        if unlabelled := facts.get("unlabelled_rows"):
            notes.append(f"{unlabelled:,} {split} rows have no label, only the teacher's scores.")
        if facts["truncated_texts"]:
            notes.append(
                f"{facts['truncated_texts']:,} of {facts['texts']:,} distinct {split} texts were "
                "cut at the token limit."
            )
        if unknown_share(facts) > _NOTABLE_UNKNOWN_SHARE:
            notes.append(f"{unknown_share(facts):.0%} of {split} tokens are unknown to the model.")
    return notes
