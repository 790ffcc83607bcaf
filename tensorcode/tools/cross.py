"""The parts of a ranker with `architecture="cross"`, from a foundation or a configuration."""

from collections.abc import Sequence
from typing import Any

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.networks.backbones.classifier import KNOWN_HEADS
from tensorcode.networks.backbones.encoder import TextEncoder
from tensorcode.networks.backbones.foundation import Foundation, build_model, max_positions
from tensorcode.networks.rankers.cross import CrossNetwork
from tensorcode.networks.rankers.pairs import Pairing
from tensorcode.text.tokenizer import StoredTokenizer, Tokens
from tensorcode.text.vocabulary import FOUNDATION_VOCABULARY

_AUTO_CLASS = "AutoModelForSequenceClassification"
_LEAST_ROOM = 8


class PairTokenizer(StoredTokenizer):
    """Leaves texts whole and unframed: `Pairing` puts them together, in pieces if need be."""

    def encode(self, texts: Sequence[str], limit: int) -> list[Tokens]:
        between = self._pair.specials[1]
        return [Tokens(ids + between, len(ids) + len(between)) for ids in self.bare(texts)]

    def pairing(self, limit: int, segments: int) -> Pairing:
        """For a window of `limit` tokens, and a model that tells so many segments apart."""
        (before, between, after), room = self._pair.specials, limit - self._pair.size
        if not before or not between:
            raise InputError("the foundation's tokenizer has no special tokens for a pair of texts")
        if room < _LEAST_ROOM:
            raise InputError(f"max_tokens of {limit} leaves too little room for a pair of texts")
        first, second = (min(side, segments - 1) for side in self._pair.text_segments)
        return Pairing(before, between, after, (first, second), room)


def pretrained(source: Foundation) -> Any:
    """With the foundation's head if it gives one score, and otherwise with a new one."""
    return source.load_model(_AUTO_CLASS, num_labels=1, ignore_mismatched_sizes=True)


def build(config: Json) -> tuple[PairTokenizer, CrossNetwork]:
    if "foundation_config" not in config:
        raise InputError(
            "the cross architecture needs a foundation: set one, such as "
            "foundation=cross-encoder/ms-marco-MiniLM-L6-v2"
        )
    config.setdefault("vocabulary", list(FOUNDATION_VOCABULARY))
    frozen = checks.boolean(config.setdefault("freeze_foundation", False), "freeze_foundation")
    checks.fields(config, "a configuration with a foundation", ["tokenizer_json"])
    model = build_model(_AUTO_CLASS, config["foundation_config"])
    checks.choice(model.config.model_type, "a cross ranker's model_type", KNOWN_HEADS)
    checks.choice(model.config.num_labels, "a cross ranker's number of labels", [1])
    tokenizer = PairTokenizer(config["tokenizer_json"], config.get("tokenizer_special_tokens"))
    window = min(config["max_tokens"], max_positions(model) or config["max_tokens"])
    pairing = tokenizer.pairing(window, getattr(model.config, "type_vocab_size", 1) or 1)
    sizes = config["dimensions"], config["slots"], config["steps"]
    return tokenizer, CrossNetwork(TextEncoder(model, frozen=frozen), pairing, *sizes)
