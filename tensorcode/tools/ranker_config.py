"""A ranker's configuration: its defaults, its checks, and the parts that it describes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.limits import MAX_TOKENS
from tensorcode.networks.backbones.encoder import TextEncoder
from tensorcode.networks.backbones.foundation import (
    Foundation,
    build_model,
    ignores_left_padding,
    max_positions,
)
from tensorcode.networks.rankers.standard import RankerNetwork
from tensorcode.text.tokenizer import StoredTokenizer
from tensorcode.text.vocabulary import FOUNDATION_VOCABULARY, Vocabulary
from tensorcode.tools import cross
from tensorcode.tools.base import fill_defaults

DEFAULTS = {
    "dimensions": 32,
    "slots": 4,
    "steps": 2,
    "max_tokens": 256,
    "architecture_version": 1,
    "cache_records": 0,
}
RANKER_FIELDS = (
    *DEFAULTS,
    "vocabulary",
    "foundation",
    "foundation_config",
    "freeze_foundation",
    "tokenizer_json",
    "tokenizer_special_tokens",
)

Parts = tuple[Vocabulary | StoredTokenizer, RankerNetwork]


class Architecture(NamedTuple):
    version: int  # the configuration's `architecture_version`
    pretrained: Callable[[Foundation], Any]
    build: Callable[[Json], Parts]


def build_ranker(config: Json) -> Parts:
    """Fill and check `config` in place, and build what it describes."""
    fill_defaults(config, DEFAULTS)
    builders = {kind.version: kind.build for kind in ARCHITECTURES.values()}
    version = checks.choice(config["architecture_version"], "architecture_version", builders)
    checks.integer(config["max_tokens"], "max_tokens", maximum=MAX_TOKENS)
    checks.integer(config["cache_records"], "cache_records", minimum=0)
    return builders[version](config)


def _standard_parts(config: Json) -> Parts:
    sizes = config["dimensions"], config["slots"], config["steps"]
    if "foundation_config" in config:
        tokenizer, encoder = _foundation_parts(config)
        return tokenizer, RankerNetwork(encoder, *sizes)
    vocabulary = Vocabulary(
        checks.fields(config, "the configuration", ["vocabulary"])["vocabulary"]
    )
    return vocabulary, RankerNetwork(len(vocabulary), *sizes)


def _foundation_parts(config: Json) -> tuple[StoredTokenizer, TextEncoder]:
    fill_defaults(config, {"vocabulary": FOUNDATION_VOCABULARY, "freeze_foundation": True})
    checks.fields(config, "a configuration with a foundation", ["tokenizer_json"])
    tokenizer = StoredTokenizer(config["tokenizer_json"], config.get("tokenizer_special_tokens"))
    model = build_model("AutoModel", config["foundation_config"])
    if tokenizer.pads_left and not ignores_left_padding(model, tokenizer.pad_id):
        raise InputError(
            "tokenizer_json pads on the left, which makes a text's encoding depend on the other "
            'texts of the call; set its "padding" to null'
        )
    frozen = checks.boolean(config["freeze_foundation"], "freeze_foundation")
    return tokenizer, TextEncoder(model, frozen=frozen)


ARCHITECTURES = {
    "standard": Architecture(1, lambda source: source.load_model("AutoModel"), _standard_parts),
    "cross": Architecture(2, cross.pretrained, cross.build),
}


def token_limit(config: Json, network: RankerNetwork) -> int:
    """`max_tokens`, or the encoder's positions if a stored configuration overstates them."""
    positions = network.foundation and max_positions(network.foundation.model)
    return int(min(config["max_tokens"], positions or MAX_TOKENS))
