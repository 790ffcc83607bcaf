"""A table's set of labels: spellings that may be one label, and labels that training never saw."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterable

from tensorcode.errors import InputError

from .layouts.labels import label_key
from .reading.plan import USE_PREDICT, listed

#: What GLUE, SNLI and others give a row that has no label.
UNLABELLED = "-1"
_SEPARATORS = ("|", ",", ";", "#", "+", "/", "&", " ")


def refuse_twins(labels: Iterable[str], file: str, *, by_case: bool) -> None:
    spelling: dict[str, str] = {}
    for label in labels:
        key = label_key(label.lower() if by_case else label)
        if (twin := spelling.setdefault(key, label)) == label:
            continue
        both = f"{file}: the labels {twin!r:.60} and {label!r:.60}"
        if label_key(twin) == label_key(label):
            raise InputError(f"{both} are one number. Write it the same way in all files.")
        raise InputError(
            f"{both} differ only in letter case. Set data.label_case=lower if they mean the same, "
            "or data.label_case=keep if not."
        )


def refuse_joined(labels: Collection[str], known: Collection[str], file: str) -> None:
    """`a#b` is two labels if `a` and `b` are labels too, or if there is also `b#a`."""
    for separator in _SEPARATORS:
        orders: dict[frozenset[str], str] = {}
        for label in (label for label in labels if separator in label):
            parts = frozenset(filter(None, map(str.strip, label.split(separator))))
            if len(parts) < 2 or (separator == " " and not re.fullmatch(r"[0-9 ]+", label)):
                continue
            if all(part in known for part in parts) or orders.setdefault(parts, label) != label:
                raise InputError(
                    f"{file}: {label!r:.60} looks like several labels that are joined by "
                    f"{separator!r}, and would be learnt as a class of its own. If they are "
                    f"several, set data.label_separator='{separator}'; if it is one, rename it."
                )


def refuse_unlabelled(labels: Collection[str], known: Collection[str], file: str) -> None:
    if list(map(label_key, labels)) == [UNLABELLED] and UNLABELLED not in map(label_key, known):
        raise InputError(f"{file} is unlabelled: every label is {UNLABELLED}. {USE_PREDICT}.")


def unseen(labels: Counter[str], known: Iterable[str]) -> Counter[str]:
    keys = set(map(label_key, known))
    return Counter({label: rows for label, rows in labels.items() if label_key(label) not in keys})


def with_hints(labels: Counter[str], known: Collection[str]) -> str:
    def hinted(label: str) -> str:
        closest = difflib.get_close_matches(label[:80], known, n=1)
        return f"{label!r:.60}" + (f" (did you mean {closest[0]!r:.60}?)" if closest else "")

    names = [label for label, _ in labels.most_common()]
    return listed([*map(hinted, names[:10]), *names[10:]])
