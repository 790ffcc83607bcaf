"""One file on its way to records: a layout looks at its top, and then its rows stream."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tensorcode.errors import InputError

from .cells import is_blank, python_literal
from .columns import KEEP, Columns, name_key
from .everyday import DOUBTS, unclear_weight, why_no_weight
from .paths import dig
from .plan import blank_reason
from .row_judge import RowJudge
from .rows import LeftOut, Row, Unclear
from .schema import FEEDBACK, Schema
from .tables import MISSING
from .verdicts import Verdicts

if TYPE_CHECKING:
    from .source import Source

Made = TypeVar("Made")
_SAMPLE_ROWS = 200
_MOST_REMEMBERED = 1_000
_WEIGHTS_LOOKED_AT = 10_000


class FileReading:
    """`path` is None for a folder of documents, which are the rows of one table."""

    def __init__(
        self, source: "Source", wanted: Columns, path: Path | None, labelled: bool
    ) -> None:
        self.source, self.plan, self.labelled = source, source.plan, labelled
        self._open = partial(source.raw_rows, wanted, path)
        self.sample: list[Row] = []
        stream, head = self._open(), []
        for row in stream:
            head.append(row)
            self.sample += [row] * (row.fault is None)
            if len(self.sample) == _SAMPLE_ROWS or len(head) == 50 * _SAMPLE_ROWS:
                break
        self._rows = chain(head, stream)
        self.schema = Schema(self.sample, wanted, source.options, in_step=source.in_step)
        self.verdicts = Verdicts(
            self.plan, source.options, self.schema.wanted.chosen.get(KEEP), wanted.imitates
        )
        #: Whether `weight` and `group` are known to be ours, as in a tool's own records.
        self.is_ours = False
        self._doubted_weight: str | None = None
        self._weights: set[str] = set()

    @contextmanager
    def deciding(self) -> Iterator[None]:
        """For errors that are about the whole file."""
        try:
            yield
        except InputError as error:
            raise Unclear(f"{self.sample[0].place}: {error}") from None

    def column(self, field: str) -> str | None:
        with self.deciding():
            return self.schema.column(field)

    def cells(self, field: str) -> list[Any]:
        """The sample's cells that are not blank."""
        return [cell for cell in self.schema.cells(self.column(field)) if not is_blank(cell)]

    def all_cells(self, field: str) -> Iterator[Any]:
        """Those of the whole file, in a pass of its own."""
        column, steps = self.column(field), self.schema.paths().get(field)
        rows = self._open() if column else iter(())
        return (dig(row.fields, steps) if steps else row.fields.get(column or "") for row in rows)

    def require(self, *fields: str, advice: str = "") -> None:
        """Refuse a file without these, or without a column that `data.columns` names."""
        if not self.sample:
            return
        schema = self.schema
        if not self.labelled and len(fields) == len(schema.names) == 1 and not schema.held:
            schema.assign(next(iter(schema.names)), fields[0])
        given = (field for field, name in schema.wanted.given.items() if name and field != KEEP)
        needed = [*(f for f in given if self.labelled or f not in FEEDBACK), *fields]
        if self.sample[0].typed and not all(map(self.column, needed)):
            for row in self._open():
                schema.learn(row.fields)
        for field in needed:
            if not self.column(field):
                raise Unclear(f"{self.sample[0].place}: {schema.missing(field, advice)}")
        with self.deciding():
            if not self.sample[0].typed:
                schema.refuse_data_as_header()

    def records(
        self, convert: Callable[[Row], Made], *needs: str, advice: str = ""
    ) -> Iterator[Made]:
        """What `convert` makes of each row in which none of the `needs` is blank."""
        self.require(*needs, advice=advice)
        reject = self.source.rejects.add
        for row in self.rows():
            try:
                for field in needs:
                    if is_blank(cell := row.fields.get(field)):
                        raise self._blank(field, cell)
                made = convert(row)
            except InputError as error:
                reject(row.place, error, row.fields.get("id"))
            else:
                yield made

    def _blank(self, field: str, cell: Any) -> InputError:
        name = self.plan.fields.get(field) or field
        if cell is MISSING:
            return InputError(f"the row has too few cells, and ends before {name!r}")
        return LeftOut(blank_reason(name))

    def rows(self, *, judged: bool = True) -> Iterator[Row]:
        """Under our fields' names, less those that are broken or spoken against."""
        judge = self._settled(judged and not self.source.in_step) if self.sample else None
        schema, reject = self.schema, self.source.rejects.add
        paths, obeyed = schema.paths(), self.verdicts.obeyed
        renamings: dict[tuple[str, ...], list[str]] = {}
        for row in self._rows:
            raw, place, typed, _, fault = row
            if (renaming := renamings.get(names := tuple(raw))) is None:
                if len(renamings) > _MOST_REMEMBERED:
                    renamings.clear()
                renaming = renamings[names] = self._renaming(row, judge)
            fields = dict(zip(renaming, raw.values()))  # noqa: B905 (the keyword is slow)
            fields.pop("", None)
            for field, steps in paths.items():
                fields[field] = dig(raw, steps)
            try:
                if fault:
                    raise fault
                if judge and judge.names:
                    judge(raw)
            except InputError as error:
                reject(place, error, fields.get("id"))
            else:
                if self._doubted_weight:
                    self._weights.add(str(fields.get("weight") or ""))
                for name in obeyed:
                    fields.pop(name, None)
                yield Row(fields, place, typed)
        if self.sample:
            self._finish()

    def _settled(self, judged: bool) -> RowJudge | None:
        with self.deciding():
            self._doubt_everyday_names()
            self.schema.tell(self.plan, (), self.labelled)
        for name in self.schema.held:
            texts = (cell for cell in self.schema.cells(name) if isinstance(cell, str))
            if any(text.startswith(("['", "[{'", "{'")) and python_literal(text) for text in texts):
                self.plan.choose(f"{name!r} has cells that are written as Python's lists are.")
        return (
            RowJudge(self.schema, self.verdicts, self.source.split, self._open) if judged else None
        )

    def _doubt_everyday_names(self) -> None:
        schema, source = self.schema, self.source
        for name, field in list(schema.held.items()):
            if field == "weight" and source.in_step:
                schema.pass_over(name)
            elif field in DOUBTS and name_key(name) == field and field not in schema.wanted.chosen:
                if name not in source.doubts and not self.is_ours:
                    cells = (row.fields.get(name) for row in source.scan(schema.wanted))
                    looked_at = islice(cells, _WEIGHTS_LOOKED_AT if field == "weight" else None)
                    source.doubts[name] = DOUBTS[field](name, looked_at)
                if why := source.doubts.get(name):
                    schema.pass_over(name)
                    self.plan.choose(
                        f"{name!r} is not taken for the records' {field}, as {why}. "
                        f"To use it, set data.columns.{field}={name}."
                    )
                elif field == "weight" and not self.is_ours:
                    self._doubted_weight = name

    def _renaming(self, row: Row, judge: RowJudge | None) -> list[str]:
        """Each new name; "" for a column that would pass for a field that it is not."""
        schema = self.schema
        try:
            before = schema.held
            if not row.fault:
                schema.learn(row.fields)
            if lost := [before[name] for name in before if name not in schema.held]:
                raise schema.wanted.rivalry(lost[0], schema.rivals(lost[0]))
            if schema.held is not before:
                self._doubt_everyday_names()
        except Unclear as error:
            raise Unclear(f"{row.place}: {error}") from None
        if judge:
            judge.watch(row.fields)
        held, taken = schema.held, schema.wanted.fields | {s[0] for s in schema.paths().values()}
        kept = (n if n not in taken and not schema.is_unwanted(n) else "" for n in row.fields)
        return [held.get(name, other) for name, other in zip(row.fields, kept, strict=True)]

    def _finish(self) -> None:
        self.schema.tell(self.plan, sorted(self.verdicts.obeyed), self.labelled)
        if name := self._doubted_weight:  # the rest of the file may belie its start
            with self.deciding():
                if why := why_no_weight(name, self._weights):
                    raise unclear_weight(name, why)
        must_judge = self.source.split == "train" and self.schema.wanted.given.get(KEEP)
        if must_judge and not self.verdicts.met_chosen and not self.source.in_step:
            raise Unclear(f"{self.sample[0].place}: {self.schema.missing(KEEP, '')}")
