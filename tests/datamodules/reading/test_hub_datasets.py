import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from huggingface_hub import constants

from tensorcode.datamodules.reading import Source
from tensorcode.datamodules.verification import VerificationDataModule
from tensorcode.errors import InputError, NotFoundError

CARD = """---
configs:
- config_name: en
  data_files:
  - {split: train, path: en/train-*}
  - {split: validation, path: en/held-out.csv}
- config_name: fr
  data_dir: fr
---
"""
NLI_CARD = """---
dataset_info:
  features:
  - {name: premise, dtype: string}
  - {name: hypothesis, dtype: string}
  - name: label
    dtype: {class_label: {names: {'0': entailment, '1': neutral, '2': contradiction}}}
---
"""


def class_labels():
    features = {"label": {"_type": "ClassLabel", "names": ["refund", "007"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"label": [1, 0, -1]}, metadata=metadata), file)
    return file.getvalue()


REPOSITORIES = {
    "acme/tickets": {
        "README.md": CARD.encode(),
        "en/train-00000.parquet": class_labels(),
        "en/held-out.csv": b"label\nNA\n",
        "fr/test.csv": b"label\ncarte\n",
    },
    "acme/top": {
        "README.md": b"---\nconfigs:\n- {config_name: default, data_files: '*.csv'}\n---\n",
        "rows.csv": b"label\ntop\n",
        "held-out/rows.csv": b"label\nbelow\n",
    },
    "acme/eval": {"train.csv": b"label\nseen\n", "eval.csv": b"label\nheld\n"},
    "acme/thrice": {
        "train[1].csv": b"label\nunsplit\n",
        "data/train.csv": b"label\na\n",
        "data/train.json": b'[{"label": "a"}]',
        "data/train.jsonl": b'{"label": "a"}',
    },
    "acme/converted": {
        "en/partial-train/0000.csv": b"label\nstart\n",
        "en/test/0000.csv": b"label\nen\n",
        "fr/test/0000.csv": b"label\nfr\n",
    },
    "acme/nli": {
        "README.md": NLI_CARD.encode(),
        "train.csv": b"premise,hypothesis,label\np,h,2\np,h,-1\np,h,0\n",
        "test.jsonl": b'{"premise": "p", "hypothesis": "h", "label": -1}',
    },
    "acme/outside": {
        "README.md": b"---\nconfigs:\n- {config_name: default, data_files: ../*.csv}\n---\n"
    },
    "acme/garbled": {"README.md": b"---\nconfigs: 7\n---\n", "train.csv": b"label\na\n"},
    "acme/plain": {"rows.jsonl": b'{"label": "1"}'},
    "acme/script": {"README.md": b"", "script.py": b"raise SystemExit"},
}


@pytest.fixture
def hub(hub):
    hub.repositories |= REPOSITORIES
    return hub


def labels(name, split="train"):
    return [row.fields.get("label") for row in Source(name, split).rows()]


@pytest.mark.parametrize(
    ("name", "role", "expected"),
    [
        ("acme/tickets/en", "train", ["007", "refund", None]),
        ("acme/tickets/en", "val", ["NA"]),
        ("acme/tickets/en:validation", "test", ["NA"]),
        ("acme/tickets/fr", "test", ["carte"]),
        ("acme/plain", "train", ["1"]),
        ("acme/top", "train", ["top"]),
        ("acme/eval", "train", ["seen"]),
        ("acme/eval", "test", ["held"]),
        ("acme/thrice", "train", ["a"]),
        ("acme/converted/fr", "test", ["fr"]),
        ("acme/converted/en:partial-train", "train", ["start"]),
        ("acme/nli", "train", ["contradiction", None, "entailment"]),
    ],
)
def test_a_role_reads_its_own_split(hub, name, role, expected):
    assert labels(name, role) == expected


def test_only_the_split_is_fetched_at_the_revision_given(hub):
    labels("acme/tickets/en@v1", "val")
    assert any("/revision/v1" in path for path in hub.requests)
    fetched = {path.rsplit("/", 1)[1] for path in hub.requests if "/resolve/" in path}
    assert fetched == {"README.md", "held-out.csv"}


def test_the_start_of_a_split_is_not_taken_for_all_of_it(hub):
    with pytest.raises(InputError, match=r"only a part of its train split.*:partial-train"):
        labels("acme/converted/en")


def test_pairs_without_a_label_are_left_out_and_counted(hub):
    data = VerificationDataModule(val="acme/nli:train")
    data.load_records()
    assert [record.target for record in data.records("val")] == ["contradiction", "support"]
    assert data.describe()["val"]["reading"]["left_out"] == {"with a blank 'label'": 1}
    with pytest.raises(InputError, match="acme/nli is unlabelled"):
        VerificationDataModule(test="acme/nli").load_records()


def test_a_split_that_was_not_fetched_is_not_read_offline(hub, monkeypatch):
    labels("acme/eval")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(NotFoundError, match="Unset HF_HUB_OFFLINE"):
        labels("acme/eval", "test")


def test_a_fetched_dataset_is_read_again_offline(hub, monkeypatch):
    expected = Source("acme/plain").sha256()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert Source("acme/plain").sha256() == expected
    with pytest.raises(NotFoundError, match="Unset HF_HUB_OFFLINE"):
        labels("acme/tickets/en")


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("acme/tickets", InputError, r"configs \['en', 'fr'\]"),
        ("acme/tickets/en", InputError, r"no test split; it has \['train', 'validation'\]"),
        ("acme/plain", InputError, "no test split"),
        ("acme/script", InputError, "loading scripts are never run"),
        ("acme/converted", InputError, r"configs \['en', 'fr'\]"),
        ("acme/outside", InputError, "outside the dataset"),
        ("acme/garbled", InputError, "lists its files wrongly"),
        ("acme/missing", NotFoundError, "cannot be fetched"),
    ],
)
def test_what_cannot_be_read_says_what_to_type(hub, name, error, message):
    with pytest.raises(error, match=message):
        labels(name, "test")
