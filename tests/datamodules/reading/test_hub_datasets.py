import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from huggingface_hub import constants

from tensorcode.datamodules.reading import Source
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
    ],
)
def test_a_role_reads_its_own_split(hub, name, role, expected):
    assert labels(name, role) == expected


def test_only_the_split_is_fetched_at_the_revision_given(hub):
    labels("acme/tickets/en@v1", "val")
    assert any("/revision/v1" in path for path in hub.requests)
    fetched = {path.rsplit("/", 1)[1] for path in hub.requests if "/resolve/" in path}
    assert fetched == {"README.md", "held-out.csv"}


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
        ("acme/missing", NotFoundError, "cannot be fetched"),
    ],
)
def test_what_cannot_be_read_says_what_to_type(hub, name, error, message):
    with pytest.raises(error, match=message):
        labels(name, "test")
