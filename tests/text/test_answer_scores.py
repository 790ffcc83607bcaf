import pytest

from tensorcode.text.answer_scores import answer_scores, written_scores


@pytest.mark.parametrize(
    ("reply", "accepted", "scores"),
    [
        ("The Disk.", ["disk"], (1, 1)),
        ("full disk", ["network", "disk is full now"], (0, 2 / 3)),
        ("disk disk", ["disk"], (0, 2 / 3)),
        ("", ["disk"], (0, 0)),
        ("", ["A"], (0, 0)),
        ("a", ["A"], (1, 1)),
        ("!", ["?"], (0, 0)),
        ("磁盘满了。", ["磁盘"], (0, 2 / 3)),
    ],
)
def test_scores(reply, accepted, scores):
    assert answer_scores(reply, accepted) == pytest.approx(scores)


@pytest.mark.parametrize(
    ("reply", "accepted", "scores"),
    [
        (' {"a": 1}\n', ['{"a": 1}'], (1, 1)),
        ('"a": 1', ['{"a": 1}'], (0, 5 / 6)),
        ("35", ["3.5"], (0, 0)),
        ("5", ["-5", "+5"], (0, 0)),
        ("paris", ["Paris"], (0, 1)),
        ("a b", ["a\nb"], (0, 1)),
        ("e\u0301", ["\u00e9"], (1, 1)),
        ("磁盘满了", ["磁盘"], (0, 2 / 3)),
    ],
)
def test_a_text_as_written_keeps_its_braces_signs_and_points(reply, accepted, scores):
    assert written_scores(reply, accepted) == pytest.approx(scores)
