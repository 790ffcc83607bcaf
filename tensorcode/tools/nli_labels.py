"""The verifier's three labels, and the other names that models and datasets give them."""

import re
from collections.abc import Mapping
from typing import Any

from tensorcode import checks

LABELS = ("support", "contradiction", "unknown")
_OTHER_NAMES = {
    "support": "supports supported entailment entails entail entailed",
    "contradiction": "contradict contradicts contradicted contradictory refute refutes refuted",
    "unknown": "neutral notenoughinfo notenoughinformation nei noinfo",
}
_BY_NAME = {name: label for label in LABELS for name in (label, *_OTHER_NAMES[label].split())}


def label_named(name: object) -> str | None:
    """The label that a name such as ENTAILMENT or "not enough info" stands for."""
    return _BY_NAME.get(re.sub(r"[\s_-]", "", name.casefold())) if isinstance(name, str) else None


def order_from_names(id2label: Mapping[Any, str]) -> dict[str, int] | None:
    """The logit of each label, if a model's own names leave no doubt."""
    order = {label_named(name): int(index) for index, name in id2label.items()}
    if len(id2label) != len(LABELS) or set(order) != set(LABELS):
        return None
    return {label: order[label] for label in LABELS}


def checked_order(value: object) -> dict[str, int]:
    given = checks.fields(value, "verifier_labels", LABELS, optional=())
    order = {name: checks.integer(given[name], f"verifier_labels.{name}", 0, 2) for name in LABELS}
    if len(set(order.values())) < len(LABELS):
        raise checks.refusal("verifier_labels", "one label each for 0, 1 and 2", value)
    return order
