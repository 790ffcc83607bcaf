"""The geometry of the reports' charts. `templates/parts.jinja` draws it as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

WIDTH, HEIGHT = 500, 250
_ROW_HEIGHT = 30
_MOST_POINTS = 300
Chart = dict[str, Any]
Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    """Maps the range from one round value to another onto pixels."""

    ticks: list[float]
    start: float
    end: float

    @classmethod
    def over(cls, values: Sequence[float], start: float, end: float, finest: float = 0) -> "Axis":
        low, high = min(values), max(values)
        rough = max((high - low or abs(high) or 1) / 5, finest, abs(high) * 1e-5)
        unit = 10.0 ** math.floor(math.log10(rough))
        step = unit * next(factor for factor in (1, 2, 5, 10) if unit * factor >= rough * 0.999)
        first, last = math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6)
        return cls([step * i for i in range(first, max(last, first + 1) + 1)], start, end)

    def place(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def labels(self) -> list[tuple[float, str]]:
        return [(self.place(tick), f"{tick:,.8g}") for tick in self.ticks]


class Series(NamedTuple):
    name: str
    points: Sequence[Point]
    style: str = "main"  # a class in report.css
    dots: bool = False


class Mark(NamedTuple):
    name: str
    value: float
    interval: Sequence[float]  # may be empty
    style: str = "main"
    samples: Sequence[float] = ()


def line_chart(series: Sequence[Series], x_label: str, *, whole_x: bool = True) -> Chart | None:
    series = [one._replace(points=_thinned(one.points)) for one in series if one.points]
    if not series:
        return None
    xs, ys = zip(*(point for one in series for point in one.points), strict=True)
    x, y = Axis.over([0, *xs], 58, WIDTH - 22, finest=whole_x), Axis.over(ys, HEIGHT - 42, 10)
    lines = [
        one._replace(points=[(x.place(a), y.place(b)) for a, b in one.points]) for one in series
    ]
    return {"width": WIDTH, "height": HEIGHT, "x": x, "y": y, "x_label": x_label, "lines": lines}


def _thinned(points: Sequence[Point]) -> Sequence[Point]:
    """A long curve as the means of its stretches."""
    if len(points) <= _MOST_POINTS:
        return points
    return [tuple(part.mean(0)) for part in np.array_split(np.array(points), _MOST_POINTS)]


def interval_chart(marks: Sequence[Mark], reference: float | None = None) -> Chart | None:
    """A row for each mark, with a line through all of them at `reference`."""
    if not marks:
        return None
    values = [value for mark in marks for value in (mark.value, *mark.interval, *mark.samples)]
    x = Axis.over(values if reference is None else [reference, *values], 170, WIDTH - 66)
    rows = [(_ROW_HEIGHT * (index + 0.5) + 4, mark) for index, mark in enumerate(marks)]
    height = _ROW_HEIGHT * len(marks) + 30
    return {"width": WIDTH, "height": height, "x": x, "rows": rows, "reference": reference}
