"""`train`, `evaluate` and `predict` from Python."""

import datasets
import pandas as pd
import pytest

from tensorcode.errors import InputError
from tensorcode.experiments import evaluate, predict, train
from tests.running import TOPICS, tickets, write_jsonl

SHORT = {"tool": "decision", "trainer": {"max_steps": 20, "accelerator": "cpu"}}


def with_class_numbers(rows):
    return datasets.Dataset.from_list(rows).cast_column(
        "label", datasets.ClassLabel(names=list(TOPICS))
    )


@pytest.fixture(scope="module")
def from_a_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("functions")
    files = (write_jsonl(folder / f"{n}.jsonl", tickets(n, seed=n)) for n in (60, 21))
    return train(next(files), test=next(files), output_dir=folder / "run é=(1)", **SHORT)


@pytest.mark.parametrize("form", [list, pd.DataFrame, with_class_numbers])
def test_data_in_memory_gives_the_files_results(from_a_file, tmp_path, form):
    rows = tickets(21, seed=21)
    tool, record = train(form(tickets(60, seed=60)), test=form(rows), output_dir=tmp_path, **SHORT)
    assert record["metrics"] == from_a_file.record["metrics"]
    assert evaluate(tool, form(rows))["metrics"]["test"] == pytest.approx(record["metrics"]["test"])
    chosen = [receipt["selected_id"] for receipt in predict(tmp_path / "artifact", form(rows))]
    assert chosen == [tool(row["text"])["selected_id"] for row in rows]


def test_a_classifier_takes_bare_texts(from_a_file):
    tool, texts = from_a_file.tool, ["disk full", "network slow"]
    for receipts in (
        predict(tool, texts),
        tool.predict_batch(texts),
        map(tool.new_session(), texts),
    ):
        assert [receipt["selected_id"] for receipt in receipts] == ["disk_full", "network_slow"]


def test_a_dataset_dict_brings_its_splits_and_settings_keep_their_text(tmp_path):
    odd = "what, (exactly) ${oc.env:HOME}'s"
    splits = {"train": tickets(30), "validation": tickets(6, 1), "test": tickets(9, 2)}
    data = datasets.DatasetDict({k: datasets.Dataset.from_list(v) for k, v in splits.items()})
    settings = SHORT | {"data": {"columns": {"question": odd}}, "gates": {"loss": {"max": 9}}}
    record = train(data.rename_column("text", odd), output_dir=tmp_path, **settings).record
    assert [facts["rows"] for facts in record["data"].values()] == [30, 6, 9]


def test_mistakes_raise_errors_that_name_the_setting_or_the_row(tmp_path):
    with pytest.raises(InputError, match="did you mean 'seed'"):
        train(tickets(30), output_dir=tmp_path, sead=1, **SHORT)
    with pytest.raises(InputError, match="line 31"):
        train([*tickets(30), {"text": {"a": 1}, "label": "x"}], output_dir=tmp_path, **SHORT)
