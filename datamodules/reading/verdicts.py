"""Columns and keys that may pass judgement on their row or turn: obeyed, or put to the user."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

from tensorcode import checks
from tensorcode.errors import InputError

from .cells import is_blank, read_number
from .columns import name_key
from .options import Options
from .paths import steps_of
from .plan import Plan
from .rows import Unclear


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_KINDS = {
    "rating": _words(
        "rating ratings rated stars star score quality reward rank votes upvotes downvotes likes "
        "dislikes helpfulness correctness csat satisfaction"
    ),
    "against": _words(
        "reject rejected exclude excluded skip skipped ignore ignored drop dropped discard "
        "discarded deleted removed cancelled canceled flagged invalid incorrect wrong bad down "
        "disliked downvoted masked mask unsafe"
    ),
    "for": _words(
        "accept accepted approve approved correct valid verified keep include included good "
        "helpful liked upvoted thumb thumbs up chosen selected preferred desirable usable use ok "
        "passed train training trainable learn loss verdict feedback vote label kto safe"
    ),
}
# On a row that is taught as a good example, these speak of that example too.
_OF_EXAMPLES = {
    "rating": _words("similarity relatedness relevance grade"),
    "against": _words("failed"),
    "for": _words("success successful resolved solved"),
}
_FILLERS = _words("is was has for in on do user human review annotation row flag tag overall")
_DAMNING = _words(
    "reject rejected declined thumbsdown dislike disliked downvote incorrect ignore 👎"
)
_NO = _DAMNING | _words("false f no n 0 0.0 -1 -1.0 bad down negative wrong fail failed")
_YES = _words(
    "true t yes y x 1 1.0 accept accepted approve approved good up thumbsup like liked upvote "
    "positive correct pass passed ok keep 👍"
)
_SCORE = re.compile(r"\s*([-+]?[0-9]+(?:[.,][0-9]+)?)\s*(?:/\s*[0-9]+|stars?)?\s*", re.IGNORECASE)


@lru_cache(maxsize=4096)
def _kind(path: str, imitates: bool) -> str | None:
    """What a name suggests. Beside a label, all of it must, or `order_cancelled` would."""
    last = path.rpartition(".")[2]
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", last)} - _FILLERS
    if not imitates and words.difference(*_KINDS.values()):
        return None
    if {"chosen", "rejected"} & words and words & _KINDS["rating"]:
        return None  # it explains a choice that has been made
    more = _OF_EXAMPLES.items() if imitates else ()
    return next((kind for kind, known in (*_KINDS.items(), *more) if words & known), None)


def _word(value: Any) -> str:
    is_short = type(value) in (bool, int, float) or (type(value) is str and len(value) < 16)
    return name_key(str(value)) if is_short and str(value).strip() != "-1" else str(value)[:16]


def truth(value: Any) -> bool | None:
    """Yes or no, in any of its usual spellings."""
    word = _word(value)
    return True if word in _YES else False if word in _NO else None


def _score(value: Any) -> float | None:
    if type(value) in (int, float):
        return float(value) if abs(value) < 1e308 else None
    match = type(value) is str and len(value) < 40 and _SCORE.fullmatch(value)
    return read_number(match[1].replace(",", "."), "score") if match else None


class Verdicts:
    """Judges by the cells that no field is read from. `chosen` is `data.columns.keep`."""

    def __init__(self, plan: Plan, options: Options, chosen: str | None, imitates: bool) -> None:
        self.plan, self._least, self._imitates = plan, options.min_score, imitates
        self._chosen = chosen and name_key(".".join(s for s in steps_of(chosen) if not s.isdigit()))
        ignored = (*options.ignore_columns, *options.followed["ignored"])
        self._ignored = set(map(name_key, ignored)) - {self._chosen}
        self._seen: dict[str, set[bool | None]] = {}
        #: The columns and keys that have been obeyed.
        self.obeyed: set[str] = set()
        self.met_chosen = False

    def may_judge(self, name: str, sample: Iterable[Any]) -> bool:
        """False for a column that need not be looked at: most are ids, dates or free text."""
        cells = [cell for cell in sample if not is_blank(cell)]
        return (
            name_key(name) == self._chosen
            or bool(_kind(name, self._imitates))
            or any(type(cell) in (dict, list) for cell in cells)
            or len(set(cells)) <= 8
        )

    def against(self, cells: Iterable[tuple[str, Any]], certain: Collection[str]) -> str | None:
        """The name of a cell that speaks against its row. Flags named in `certain` are obeyed."""
        doubtful = {}
        for name, value in cells:
            key = name_key(name)
            if self._ignored and not self._ignored.isdisjoint((key, key.partition(".")[0])):
                continue
            kind = _kind(name, self._imitates)
            self.met_chosen |= key == self._chosen
            is_rated = kind == "rating" and self._least is not None and not self._chosen
            if key == self._chosen or (is_rated and type(value) is not list):
                kept = self._keeps(name, value, kind)
            elif key in certain and truth(value) is not None and not self._is_number(key, value):
                kept = truth(value) is True
            else:
                if self._is_doubtful(name, value, kind):
                    doubtful[name] = value
                continue
            self.obeyed.add(name)
            if not kept:
                self.plan.choose(f"What {name!r} speaks against is not taught.")
                return name
        if doubtful:
            raise self._question(doubtful)
        return None

    @staticmethod
    def _is_number(key: str, value: Any) -> bool:
        """A `label` of 0 or 1 could as well be a class."""
        return key == "label" and _score(value) is not None

    def _keeps(self, name: str, value: Any, kind: str | None) -> bool:
        if is_blank(value):
            return kind == "against"
        if self._least is not None and (score := _score(value)) is not None:
            return score >= self._least
        if (said := truth(value)) is not None:
            return said != (kind == "against")
        if _score(value) is None:
            raise checks.refusal(name, "a verdict, such as true or false, or a score", value)
        raise self._question({name: value})

    def _is_doubtful(self, name: str, value: Any, kind: str | None) -> bool:
        said = truth(value)
        if kind == "against":
            return said is True
        if _word(value) in _DAMNING or (kind and said is False):
            return True
        if kind and _score(value) is not None:
            return kind == "rating" or (said is None and name_key(name) != "label")
        # A tick beside some rows and none beside others, or any flag that tells examples apart.
        is_flag = self._imitates and said is not None and _score(value) is None
        if is_flag or (kind == "for" and (said or is_blank(value))):
            seen = self._seen.setdefault(name, set())
            seen.add(said)
            return len(seen) > 1
        return False

    def _question(self, doubtful: dict[str, Any]) -> InputError:
        name, value = next(iter(doubtful.items()))
        obey = f"data.columns.keep={name}"
        if _score(value) is not None and (truth(value) is None or _kind(name, True) == "rating"):
            obey += " data.min_score=NUMBER, the lowest that is good enough"
        return Unclear(
            f"{name!r} is {value!r:.40}, which may be a verdict on what stands beside it. "
            f"To learn only from what it approves, set {obey}. "
            f"If it is no verdict, set data.ignore_columns=[{','.join(doubtful)}]"
        )
