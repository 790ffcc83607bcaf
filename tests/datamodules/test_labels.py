import pytest

from tensorcode.datamodules.feedback import FeedbackDataModule
from tensorcode.errors import InputError
from tensorcode.tools import Decision
from tests.tables import saved


def attached(folder, train, test):
    paths = [
        saved(folder / name, [{"text": f"t{n}", "label": label} for n, label in enumerate(labels)])
        for name, labels in (("a.csv", train), ("b.csv", test))
    ]
    data, tool = FeedbackDataModule(paths[0], paths[0], paths[1]), Decision({"vocabulary": ["t"]})
    tool.extras["labels"] = [{"id": label, "text": label} for label in data.label_counts]
    data.attach(tool)
    return data


def targets(data):
    return [data.target_of(*pair).indices for pair in data.cases("test")]


def test_a_number_is_one_label_however_each_file_spells_it(tmp_path):
    assert targets(attached(tmp_path, ["0.0", "1.0"], ["1", "0"])) == [[1], [0]]


def test_an_unseen_label_has_no_right_answer_and_is_named_on_the_terminal(tmp_path):
    data = attached(tmp_path, ["billing", "shipping"], ["billing", "shiping"])
    assert targets(data) == [[0], []]
    assert data.reading_summary()[-1].endswith("'shiping' (did you mean 'shipping'?)")


def test_minus_one_marks_no_label_unless_training_has_it(tmp_path):
    data = attached(tmp_path, ["0", "1"], ["1", "-1"])
    assert targets(data) == [[1]]
    assert data.describe()["test"]["reading"]["left_out"] == {"marked as unlabelled": 1}
    assert targets(attached(tmp_path, ["-1", "1"], ["-1"])) == [[0]]


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        (["0", "1"], ["-1", "-1"], "b.csv is unlabelled"),
        (["0", "1"], ["", " "], "b.csv is unlabelled"),
        (["a", "b"], ["0", "1"], "no label of .*b.csv occurs in training"),
        (["a", "b"], ["a", "B"], "'b' and 'B' differ only in letter case"),
        (["a", "b", "a | b"], ["a"], r"data.label_separator='\|'"),
        (["a;b", "b;a"], ["a;b"], "data.label_separator=';'"),
        (["0", "1"], ["0 1", "1"], "data.label_separator=' '"),
    ],
)
def test_labels_that_cannot_be_meant_as_they_stand(tmp_path, train, test, message):
    with pytest.raises(InputError, match=message):
        attached(tmp_path, train, test)


def test_a_label_may_have_a_separator_in_its_name(tmp_path):
    labels = ["card", "card payment", "payment", "Sci/Tech", "R&D"]
    assert sorted(attached(tmp_path, labels, ["card"]).label_counts) == sorted(labels)
