import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.text.claims import statement
from tensorcode.text.sentences import sentences


@pytest.mark.parametrize(
    ("question", "answer", "expected"),
    [
        ("Who wrote the report?", "Ann", "Ann wrote the report."),
        ("Which service crashed?", "The mail service", "The mail service crashed."),
        ("Why did it fail?", "the disk was full.", "it fail because the disk was full."),
        ("When did it end?", "at noon", "it end at noon."),
        ("How many cores does it have?", "two", "it have two cores."),
        ("The job runs on what?", "Linux", "The job runs on Linux."),
        ("Is the disk full?", "No", "It is not true that the disk full."),
        ("Where is the meeting?", "The meeting is in Rome.", "The meeting is in Rome."),
        ("¿Quién escribió el informe?", "Ana", "¿Quién escribió el informe? Ana."),
    ],
)
def test_an_answer_takes_the_place_that_the_question_leaves(question, answer, expected):
    assert statement(question, answer) == expected


@given(text=st.text("ab .。\n", max_size=60), longest=st.integers(1, 20))
def test_sentences_are_bounded_and_lose_no_character(text, longest):
    spans = sentences(text, longest)
    covered = {place for span in spans for place in range(*span)}
    assert all(0 < span.end - span.start <= longest for span in spans)
    assert covered >= {place for place, character in enumerate(text) if not character.isspace()}


def test_an_initial_ends_no_sentence():
    text = "J. Doe left. Then 7. 终。 ok"
    assert [span.of(text).strip() for span in sentences(text)] == [
        "J. Doe left.",
        "Then 7.",
        "终。",
        "ok",
    ]
