import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.datamodules.reading import decimal_mark, read_number, read_value
from tensorcode.errors import InputError


@pytest.mark.parametrize(
    ("cell", "value"),
    {
        "0,125": 0.125,
        "1.234": 1.234,
        "1.234,5": 1234.5,
        "1,234.5": 1234.5,
        "1 234,5": 1234.5,
        "1,234,567": 1234567,
        " −1,5E-2 ": -0.015,
        "12,5 %": 0.125,
        ".5": 0.5,
    }.items(),
)
def test_numbers_as_people_write_them(cell, value):
    assert read_number(cell, "outcome") == value


@given(st.floats(-1e300, 1e300))
def test_any_float_survives_either_decimal_mark(value):
    assert read_number(repr(value), "outcome") == value
    assert read_number(repr(value).replace(".", ","), "outcome", ",") == value


@pytest.mark.parametrize("cell", ["", "nan", "inf", "1e999", "1_0", "1,2,3", "$5", "-", True])
def test_what_is_no_finite_number_is_refused(cell):
    with pytest.raises(InputError, match="outcome must be"):
        read_number(cell, "outcome")


def test_the_rest_of_a_column_settles_an_ambiguous_number():
    assert read_number("1,234", "outcome", decimal_mark(["1,234", "7", "0,5"])) == 1.234
    assert read_number("1,234", "outcome", decimal_mark(["1,234", "0.5"])) == 1234
    assert read_number("1.234", "outcome", decimal_mark(["1.234", "0,5"])) == 1234
    for column in (["1,234", "7"], ["0,5", "0.5"]):
        with pytest.raises(InputError, match=r"'1,234' could be 1\.234 or 1234"):
            read_number("1,234", "outcome", decimal_mark(column))


@given(st.lists(st.text(), max_size=4))
def test_lists_of_texts_come_back_as_python_and_numpy_print_them(texts):
    array = np.array(texts, object)
    for cell in (str(texts), str(array)):
        assert read_value(cell, "cell") == texts
    assert read_value(str({"text": array}), "cell") == {"text": texts}


@pytest.mark.parametrize(
    "cell",
    ["[open('ran', 'w')]", "[" * 10_000 + "]", "[" + "'\\" * 300_000 + "]", "[a] [b]", "[...]"],
    ids=lambda cell: cell[:9],
)
def test_a_cell_is_never_run(cell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert read_value(cell, "cell") == cell and not list(tmp_path.iterdir())


def test_only_lists_and_objects_are_parsed_out_of_cells():
    cells = ['["a"]', "007", "true", "[urgent] help"]
    assert [read_value(cell, "cell") for cell in cells] == [["a"], *cells[1:]]
