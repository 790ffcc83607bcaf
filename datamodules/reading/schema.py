"""Which column of one file holds which field, decided once for all of its rows."""

import reprlib
from collections.abc import Iterable, Sequence
from typing import Any

from .columns import BOOKKEEPING, KEEP, Columns, is_among, name_key
from .options import Options
from .paths import dig, leaves, steps_of
from .plan import Plan, add_new
from .rows import TEXT, Row, Unclear

#: The fields that a file for prediction need not have, whatever `data.columns` says.
FEEDBACK = ("target", "outcome", "relevance", "source", "group", "weight")
_MOST_IGNORED = 1_000


class Schema:
    """JSON rows differ in their keys. Names that never share a row may stand for one field; of
    those that do, one wins, and a row without it does not fall back on another.
    """

    def __init__(
        self, sample: Sequence[Row], wanted: Columns, options: Options, *, in_step: bool
    ) -> None:
        self.sample, self._in_step = sample, in_step
        self._stored: dict[str, str | None] = options.followed["fields"]
        self.names = {name: None for row in sample for name in row.names or row.fields}
        present = {f: n for f, n in self._stored.items() if n is None or self._finds(n)}
        self.wanted = wanted.following(present)
        named = {name_key(name) for name in self.wanted.chosen.values() if name}
        earlier = options.followed["ignored"] if len(self.names) > 1 else ()
        self._unwanted = set(map(name_key, (*options.ignore_columns, *earlier))) - named
        #: Columns that a layout reads under their own names, each with its field.
        self.also_read: dict[str, str] = {}
        #: One-hot labels, which are no verdicts whatever they are called.
        self.label_columns: list[str] = []
        self._passed_over: set[str] = set()
        self._contested: set[str] = set()
        self._rivals: dict[str, list[str]] = {}
        self._held: dict[str, str] | None = None
        for names in dict.fromkeys(row.names or tuple(row.fields) for row in sample):
            self.learn(names)

    def _finds(self, column: str) -> bool:
        return is_among(column, self.names) or self._path(column) is not None

    def _path(self, column: str) -> list[str] | None:
        """The steps of a dotted path that leads somewhere."""
        steps = steps_of(column)
        if len(steps) < 2 or is_among(column, self.names):
            return None
        return steps if any(dig(row.fields, steps) is not None for row in self.sample) else None

    def learn(self, names: Iterable[str]) -> None:
        """Take in the columns of one more row."""
        here = set()
        for name in names:
            self.names[name] = None
            if (field := self.wanted.field(name)) and name_key(name) not in self._unwanted:
                if field in here and field not in self._contested:
                    self._contested.add(field)
                    self._held = None
                if name not in self._rivals.setdefault(field, []):
                    self._rivals[field].append(name)
                    self._held = None
                here.add(field)

    def rivals(self, field: str) -> list[str]:
        return [name for name in self._rivals.get(field, ()) if name not in self._passed_over]

    def pass_over(self, *names: str) -> None:
        self._passed_over.update(names)
        self._held = None

    def assign(self, name: str, field: str) -> None:
        """Read a column as a field that it has no usual name for."""
        self._rivals[field], self._held = [name], None

    @property
    def held(self) -> dict[str, str]:
        """{their column: our field}."""
        if self._held is None:
            self._held = {name: field for field in self._rivals for name in self._winners(field)}
        return self._held

    def _winners(self, field: str) -> list[str]:
        rivals = self.rivals(field)
        if len(rivals) < 2 or field not in self._contested:
            return rivals
        try:
            return [self.wanted.best(field, rivals, self._same)]
        except Unclear:
            if self._in_step and field in FEEDBACK:
                return []
            raise

    def _same(self, one: str, other: str) -> bool:
        pairs = [(row.fields.get(one), row.fields.get(other)) for row in self.sample]
        return len(pairs) > 1 and all(a == b for a, b in pairs) and pairs[0][0] is not None

    def paths(self) -> dict[str, list[str]]:
        """The fields that lie inside a column, each with its steps."""
        chosen = self.wanted.chosen.items()
        return {f: steps for f, n in chosen if n and f != KEEP and (steps := self._path(n))}

    def column(self, field: str) -> str | None:
        """The user's name for a field that the file has."""
        inside = self.wanted.chosen[field] if field in self.paths() else None
        return next(iter(self._winners(field)), inside)

    def cells(self, column: str | None) -> list[Any]:
        """A column's in the sample."""
        if column is None:
            return []
        steps = self._path(column)
        return [dig(r.fields, steps) if steps else r.fields.get(column) for r in self.sample]

    def is_unwanted(self, name: str) -> bool:
        return name_key(name) in self._unwanted

    def tell(self, plan: Plan, obeyed: Iterable[str], labelled: bool) -> None:
        inside = {str(self.wanted.chosen[field]): field for field in self.paths()}
        used = self.held | inside | dict.fromkeys(obeyed, KEEP)
        own = {f: name for name, f in reversed(used.items()) if f not in (*BOOKKEEPING, KEEP)}
        used |= self.also_read
        plan.columns |= used
        opened = {name_key(steps[0]) for steps in self.paths().values()}
        ignored = [n for n in self.names if n not in used and name_key(n) not in opened]
        add_new(plan.ignored_columns, ignored[: _MOST_IGNORED - len(plan.ignored_columns)])
        plan.ignored_columns = [n for n in plan.ignored_columns if n not in obeyed]
        plan.fields = own | self.wanted.chosen | plan.fields
        # Left to themselves, these would pass for an input of the tool.
        overruled = [n for n in ignored if self._is_overruled(n) or self.is_unwanted(n)]
        add_new(plan.set_aside, overruled)
        for field, name in self._stored.items():
            is_needed = labelled or field not in FEEDBACK
            is_ours = field in self.wanted.fields and field not in (*BOOKKEEPING, KEEP)
            if is_ours and is_needed and field not in self.wanted.chosen:
                instead = f"{own[field]!r} is read instead" if field in own else "nothing holds it"
                plan.note(f"Training read the {field} from {name!r}, which is not here; {instead}.")

    def _is_overruled(self, name: str) -> bool:
        field = self.wanted.usual_field(name)
        is_input = field is not None and field not in (*FEEDBACK, *BOOKKEEPING)
        if name in self._passed_over:
            return is_input and "messages" not in self.held.values()
        return is_input and field in self.wanted.given

    def missing(self, field: str, advice: str) -> str:
        """Why nothing holds a field. `advice` is for a file of bare texts."""
        first, wanted = self.sample[0], self.wanted.given.get(field) or self._stored.get(field)
        if list(self.names) == [TEXT] and advice:
            return f"there are only texts, and no column holds the {field}. {advice}"
        inner = (path for pair in first.fields.items() for path, _ in leaves(*pair))
        shorten = reprlib.Repr()
        shorten.maxlist, shorten.maxstring = 40, 60
        names = shorten.repr(list(dict.fromkeys((*self.names, *inner))))
        choose = f"name the column that holds the {field} with data.columns.{field}=COLUMN"
        if not first.typed and self._may_be_data():
            return (
                f"no column {wanted or field!r} among {names}. If that is a row of data, the "
                "header is missing: name all columns in order with data.header=[NAME,...]. "
                f"If not, {choose}"
            )
        is_wrapper = len(self.sample) == 1 and list in map(type, first.fields.values())
        return (
            f"no column {wanted or field!r} among {names}. N{choose[1:]}, "
            f"{'or the key of a list of rows with data.sheet=KEY, ' * is_wrapper}"
            "or check that `tool` fits this file"
        )

    def _may_be_data(self) -> bool:
        known = [name for name in self.names if self.wanted.usual_field(name)]
        return not known or any(name.count(" ") > 1 for name in self.names)

    def refuse_data_as_header(self) -> None:
        """`data.columns` could name cells of the first row, which would then be lost."""
        for name in self.wanted.given.values():
            if name in self.names and self._may_be_data() and name in self.cells(name):
                raise Unclear(
                    f"{name!r} names a column and is a value in it, so the header is missing. "
                    "Name all columns in order with data.header=[NAME,...]"
                )
