import pytest

from tensorcode.text.answer_scores import answer_scores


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
