"""Small files, and what a DataModule makes of them."""

import csv
import json

from tensorcode.datamodules.feedback import FeedbackDataModule


def saved(path, content):
    """A text as it is, or rows of dictionaries in the format that the suffix names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        if isinstance(content, str):
            file.write(content)
        elif path.suffix == ".csv":
            csv.writer(file).writerows([content[0], *(row.values() for row in content)])
        else:
            file.writelines(json.dumps(row) + "\n" for row in content)
    return path


def loaded(names, kind=FeedbackDataModule, split="train", **settings):
    """The records of one split, before any cut, and its published plan."""
    data = kind(**{split: names}, **settings)
    data.cut_validation = lambda whole: (whole, whole)
    data.load_records()
    return list(data.record_sets[split]), data.describe()[split]["reading"]


def pairs(records):
    return [(record.inputs["question"], record.target) for record in records]
