import pytest

from tensorcode.datamodules.reading import Columns, Row
from tensorcode.errors import InputError

ALIASES = {"question": ("text", "body"), "target": ("label", "class"), "weight": ()}


@pytest.mark.parametrize(
    ("mapping", "names", "renamed"),
    [
        ({}, ["Text", "LABEL", "other"], ["question", "target", "other"]),
        ({}, ["text", "Question"], ["text", "question"]),
        ({}, ["class", "label"], ["class", "target"]),
        ({"question": "Ticket Body"}, ["ticket_body", "question"], ["question", None]),
        ({"text": "ticket"}, ["ticket", "text"], ["question", "text"]),
        ({"ticket": "text"}, ["ticket"], ["question"]),
        ({"body": "question"}, ["text", "body"], ["text", "question"]),
        ({"target": 2024}, ["2024"], ["target"]),
        ({"weight": None}, ["text", "weight"], ["question", None]),
    ],
)
def test_columns_take_the_names_of_our_fields(mapping, names, renamed):
    assert Columns(ALIASES, mapping, preferred=["label"]).renamed(names) == renamed


def test_two_aliases_of_one_field_are_refused():
    with pytest.raises(InputError, match=r"\['text', 'body'\].*data.columns.question=COLUMN"):
        Columns(ALIASES).renamed(["text", "body"])


def test_a_missing_column_is_shown_beside_those_of_the_file():
    row = Row({"question": "a", "team": "b"}, "a.csv, line 2", False, ("Text", "team"))
    with pytest.raises(InputError, match=r"line 2.*\['Text', 'team'\].*data.columns.target="):
        Columns(ALIASES).require(row, "question", "target")


def test_a_mapping_of_an_unknown_field_is_refused():
    with pytest.raises(InputError, match="did you mean 'question'"):
        Columns(ALIASES, {"qestion": "ticket"})
