import contextlib
import json
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorcode.agent import Tool, ToolRegistry, format_call, parse_arguments, parse_call
from tensorcode.errors import InputError

PIECES = ["[TOOL:", "[", "]", "|", "=", '"', "\\", "{", "}", " ", "\n", "1", "book", "city", "days"]
near_calls = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=14).map("".join)
values = st.recursive(
    near_calls | st.integers() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(near_calls, inner, max_size=2),
    max_leaves=4,
)


def book(
    city, days: int = 1, rate: float | None = None, seat: Literal["aisle", "window"] = "aisle"
):
    """Book a trip."""
    return [city, days, rate, seat]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Wait. [TOOL:weather|Paris] [TOOL:other]", ("weather", "Paris")),
        ("[TOOL:clock]", ("clock", "")),
        ('[TOOL:a|x="]|"|y=[1,[2]]] after', ("a", 'x="]|"|y=[1,[2]]')),
        ("[TOOL:a|x=[TOOL:b]", None),
        ('[TOOL:a|x="]', None),
        ("[tool:a]", None),
    ],
)
def test_the_first_whole_call_is_read(text, expected):
    call = parse_call(text)
    assert (call and call[:2]) == expected


@settings(max_examples=100)
@given(st.dictionaries(st.text("ab_é", min_size=1), values, max_size=3))
def test_any_arguments_survive_writing_and_reading(arguments):
    read = parse_arguments(parse_call(f"So {format_call('book', arguments)}]").args)
    assert list(read) == list(arguments)
    for key, value in arguments.items():
        assert (read[key] if isinstance(value, str) else json.loads(read[key])) == value


@settings(max_examples=300)
@given(near_calls)
def test_mangled_calls_raise_only_our_error_and_become_observations(text):
    with contextlib.suppress(InputError):
        assert all(type(value) is str for value in parse_arguments(text).values())
    whole = f"[TOOL:book|{text}]"
    if call := parse_call(whole):
        assert parse_call(whole[: call.end]) == call
        assert parse_call(whole[: call.end - 1]) is None
        observation = ToolRegistry([book]).call(call.name, call.args)
        assert observation.ok != observation.text.startswith("Error: ")


@pytest.mark.parametrize("piece", ['"\\', "[", "[TOOL:"])
def test_long_unclosed_calls_are_read_in_one_pass(piece):
    assert parse_call("[TOOL:a|" + piece * 200_000) is None


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("city=007|days=3|rate=2|seat=window", '["007", 3, 2.0, "window"]'),
        ('city="a|b"|rate=null', '["a|b", 1, null, "aisle"]'),
        ("Paris", "key=value"),
        ("days=2", "lacks the field 'city'"),
        ("city=a|dais=2", "did you mean 'days'"),
        ("city=a|city=b", "twice"),
        ("city=a|days=true", "type int"),
        ("city=a|rate=NaN", "valid JSON"),
        ("city=a|seat=roof", "one of 'aisle', 'window'"),
        pytest.param("city=a|days=" + "[" * 100_000, "valid JSON", id="deep"),
    ],
)
def test_arguments_are_checked_against_the_signature(args, expected):
    text, ok = ToolRegistry([book]).call("book", args)
    assert expected in text
    assert ok == expected.startswith("[")


def test_the_registry_describes_its_tools_and_refuses_clashes():
    registry = ToolRegistry([Tool("weather", "Get the weather", str), book])
    assert registry.describe() == (
        "Available tools:\n  - weather: Get the weather\n"
        "  - book(city, days, rate, seat): Book a trip."
    )
    with pytest.raises(InputError, match="already"):
        registry.register(book)
    with pytest.raises(InputError, match="name"):
        Tool("a|b", "", str)


async def awaited(city):
    return city


def open_ended(**anything):
    return anything


@pytest.mark.parametrize("function", [awaited, open_ended, "book"])
def test_functions_that_could_never_be_called_are_refused(function):
    with pytest.raises(InputError, match="a tool"):
        ToolRegistry([function])
