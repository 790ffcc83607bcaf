import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.text import cues
from tensorcode.text.passages import LONGEST, passages
from tensorcode.text.quotes import agree, occurrences
from tensorcode.text.sentences import LONGEST as LONGEST_SENTENCE

PAGE = """\
Shop
====

Dr. Rao opened the shop in 1998, and it has since grown to four
Yorkshire branches.

It is **closed** on Mondays.

## Setup

Run these:

```sh
# not a heading
```

- See [the form](https://example.com/f)
- Or [ask](ask.md)

## Prices
Tea: 2
cake: 3
"""


def test_paragraphs_keep_their_headings_and_what_leans_on_them():
    assert passages(PAGE, markdown=True) == [
        "Shop.\nDr. Rao opened the shop in 1998, and it has since grown to four Yorkshire branches."
        "\nIt is closed on Mondays.",
        "Shop: Setup.\nRun these:\n# not a heading",
        "Shop: Setup.\n- See the form (https://example.com/f)\n- Or ask",
        "Shop: Prices.\nTea: 2\ncake: 3",
    ]
    assert passages("# 1 **a**", markdown=False) == ["# 1 **a**"]


@given(st.lists(st.tuples(st.integers(1, 150), st.sampled_from([". ", " ", "\n", ".\n\n"]))))
def test_no_word_is_lost_and_no_passage_is_long(runs):
    text = "".join(
        " ".join(f"w{run}x{word}" for word in range(count)) + end
        for run, (count, end) in enumerate(runs)
    )
    found = passages(text, markdown=False)
    assert {word for passage in found for word in passage.split()} >= set(text.split())
    assert all(len(passage) <= LONGEST + 2 * LONGEST_SENTENCE for passage in found)


def test_a_quote_is_found_by_whole_words_and_numbers():
    text = "Version 2.1 of THE Parcel-B costs $21."
    found = [[s.of(text) for s in occurrences(a, text)] for a in ("a parcel b", "21", "2", "ion")]
    assert found == [["Parcel-B"], ["21"], [], []]
    assert agree("Joe", "Joe Marsh") and not agree("7 am", "7 pm") and not agree("plan A", "plan B")


@pytest.mark.parametrize(
    ("cue", "shown", "absent"),
    [
        (cues.asks_yes_or_no, "Is it open or not?", "Is it red or blue?"),
        (cues.asks_about_the_past, "Who closed what is open?", "What speed is allowed?"),
        (cues.follows_up, "When did it open?", "What did Tesla do with his patents?"),
        (cues.tells_of_change, "She retired in May.", "She is a retired teacher."),
        (cues.points_back, "We moved it.", "This limit is low."),
    ],
)
def test_cues(cue, shown, absent):
    assert cue(shown) and not cue(absent)
