import math
from html.parser import HTMLParser

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.experiments.reports.charts import Axis, Series, line_chart
from tensorcode.experiments.reports.page import write_report
from tensorcode.lightning.contract import Details
from tests.running import tickets, train, write_jsonl

MARKUP = '"><script>alert(1)</script>{{ 7 * 7 }}<img src=x>'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def named(self, wanted):
        return [attributes for tag, attributes in self.tags if tag == wanted]


def test_the_report_has_its_charts_and_keeps_users_text_as_text(tmp_path):
    rows = [row | {"label": MARKUP + row["label"]} for row in tickets(60)]
    wrong = [{"text": f"disk full {MARKUP}", "label": rows[1]["label"]}]
    data = [
        f"data.{name}={write_jsonl(tmp_path / f'{name}.jsonl', of)}"
        for name, of in (("train", rows), ("test", rows[:9] + wrong))
    ]
    record = train(tmp_path / "run", "tool=decision", *data, "trainer.max_epochs=3")
    page = Page(tmp_path / "run" / "report.html")
    assert f"disk full {MARKUP}" in page.text
    assert f"{record['baselines']['chance']['accuracy']:.4g}" in page.text
    assert len(page.named("svg")) == 6 and {"class": "confusion"} in page.named("table")
    assert not page.named("script")
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.tags)

    labels = [f"class {number % 40}" for number in range(400)]
    details = Details([], (labels, np.roll(labels, 1)), None, [(b"png", MARKUP)])
    write_report(tmp_path / "other.html", record, details, [])
    page = Page(tmp_path / "other.html")
    assert "10 most confused of 40" in page.text and MARKUP in page.text
    assert [image["src"] for image in page.named("img")] == ["data:image/png;base64,cG5n"]


@given(st.lists(st.floats(-1e30, 1e30), min_size=1))
def test_an_axis_holds_its_values_with_a_few_distinct_ticks(values):
    axis = Axis.over(values, 0, 100)
    assert 2 <= len({label for _, label in axis.labels}) == len(axis.ticks) <= 8
    assert all(0 <= axis.place(value) <= 100 for value in values)


def test_a_long_curve_is_thinned():
    chart = line_chart([Series("loss", [(step, math.sin(step)) for step in range(50_000)])], "step")
    assert len(chart["lines"][0].points) == 300
