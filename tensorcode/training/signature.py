"""Which configuration a stored experience or checkpoint belongs to."""

from typing import Any

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.files import fingerprint

_LONGEST_KEPT = 200


def abridged(config: Any) -> Any:
    """A configuration without version stamps, and with tokenizers and vocabularies as digests."""
    if isinstance(config, dict):
        return {key: abridged(v) for key, v in config.items() if key != "transformers_version"}
    if isinstance(config, str | list) and len(config) > _LONGEST_KEPT:
        return f"sha256:{fingerprint(config)}"
    return config


def require_same(stored: Any, current: Any) -> None:
    if changes := checks.differences(abridged(stored), abridged(current)):
        raise InputError(f"it was made with another configuration ({'; '.join(changes[:5])})")
