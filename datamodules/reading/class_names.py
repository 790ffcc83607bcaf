"""The names that `datasets` keeps for the numbers in a column of labels."""

from collections.abc import Mapping, Sequence
from typing import Any

from tensorcode.checks import Json

FROM_THE_CARD = "Label numbers are read as the class names in the dataset's card."


def class_names_of(features: Json) -> dict[str, list[str]]:
    """By column, from features in their JSON form. A column may hold one label or a list."""
    found = {}
    for column, feature in features.items():
        feature = feature[0] if isinstance(feature, list) and feature else feature
        feature = feature.get("feature", feature) if isinstance(feature, dict) else None
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            found[column] = list(map(str, feature["names"]))
    return found


def with_class_names(fields: Json, class_names: Mapping[str, Sequence[str]]) -> Json:
    for column in class_names.keys() & fields.keys():
        fields[column] = _named(fields[column], class_names[column])
    return fields


def _named(cell: Any, names: Sequence[str]) -> Any:
    if type(cell) is list:
        return [_named(item, names) for item in cell]
    if type(cell) is str and len(cell) < 10 and cell.removeprefix("-").isdecimal():
        cell = cell if cell in names else int(cell)
    if type(cell) is not int:
        return cell
    return names[cell] if 0 <= cell < len(names) else None  # -1 is "no label"
