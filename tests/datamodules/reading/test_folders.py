import openpyxl
import pytest

from tensorcode.datamodules.feedback import FeedbackDataModule
from tensorcode.errors import InputError
from tests.tables import loaded, pairs, saved


def folder_of(folder, names):
    for name in names.split():
        saved(folder / name, f"text,label\n{name},x\n")
    return folder


def texts(names, split="train", **settings):
    return " ".join(r.inputs["question"] for r in loaded(names, split=split, **settings)[0])


@pytest.mark.parametrize(
    ("names", "split", "read"),
    [
        ("b.csv a/1.csv .hidden.csv README.txt notes.txt", "train", "a/1.csv b.csv"),
        ("train-0.csv train-1.csv test/0.csv", "train", "train-0.csv train-1.csv"),
        ("train-0.csv train-1.csv test/0.csv", "test", "test/0.csv"),
        ("train.csv extra.csv", "train", "extra.csv train.csv"),
        ("train.csv eval.csv", "train", "train.csv"),
        ("a_train.csv a_trial.csv a_test.csv", "val", "a_trial.csv"),
        ("train_test/train.csv train_test/test.csv", "train", "train_test/train.csv"),
        ("dev-rows.csv hr-rows.csv it-rows.csv", "train", "dev-rows.csv hr-rows.csv it-rows.csv"),
    ],
)
def test_a_folder_gives_the_files_of_one_split_and_counts_the_rest(tmp_path, names, split, read):
    assert texts(folder_of(tmp_path, names), split) == read
    others = [name for name in names.split() if name not in read.split() and name[0] != "."]
    assert loaded(tmp_path, split=split)[1]["ignored_files"] == len(others)


@pytest.mark.parametrize(
    ("names", "split", "message"),
    [
        ("billing.csv dev.csv sales.csv", "train", "dev.csv, named like a split, and also billing"),
        ("rows.csv rows_test.csv", "train", "rows_test.csv, named like a split, and also rows.csv"),
        ("train.csv test.csv march.csv", "train", "and also march.csv"),
        ("test.csv unknown_test.csv train.csv", "test", "test.csv, the whole.*unknown_test.csv"),
        ("train.csv test.csv", "val", "none for val"),
    ],
)
def test_a_folder_with_two_readings_is_put_to_the_user(tmp_path, names, split, message):
    with pytest.raises(InputError, match=message):
        texts(folder_of(tmp_path, names), split)


def test_a_pattern_or_a_list_names_the_files(tmp_path):
    folder = folder_of(tmp_path / "[1]", "billing.csv dev.csv")
    assert texts(f"{folder}/*.csv") == "billing.csv dev.csv"
    other = saved(tmp_path / "b.jsonl", [{"message": "other", "intent": "y"}])
    assert texts([folder / "dev.csv", other]) == "dev.csv other"


def test_copies_and_samples_of_a_file_are_not_read_again(tmp_path):
    rows = [{"text": f"text {n}", "label": "x"} for n in range(3)]
    for name, count in (("train.csv", 3), ("train.jsonl", 3), ("train_1.csv", 1)):
        saved(tmp_path / name, rows[:count])
    saved(tmp_path / "labels.json", '["x"]')
    assert texts(tmp_path) == "text 0 text 1 text 2"


DOCUMENTS = {
    "billing/test_run.txt": "One.\n\nTwo\tmore.",
    "billing/z.md": "Fee",
    "training/7": "A course?",
}


@pytest.mark.parametrize("inside", ["", "train/"])
def test_a_folder_for_each_class_holds_documents(tmp_path, inside):
    for name, text in DOCUMENTS.items():
        saved(tmp_path / f"{inside}{name}", f"{text}\n")
        saved(tmp_path / (f"test/{name}" if inside else "README.md"), "Other.")
    records, _ = loaded(tmp_path)
    assert pairs(records) == [(text, name.split("/")[0]) for name, text in DOCUMENTS.items()]
    assert [record.id for record in records] == [inside + name for name in DOCUMENTS]


def test_text_files_that_are_named_like_splits_are_splits_at_any_depth(tmp_path):
    for split in ("train", "test"):
        saved(tmp_path / "data" / f"{split}.txt", f"x\t{split}\n")
    assert texts(tmp_path, header=["label", "text"]) == "train"


def test_a_file_that_only_shares_its_texts_is_no_copy(tmp_path):
    for name, label in (("train.csv", "x"), ("train_2.csv", "y")):
        saved(tmp_path / name, [{"text": "a long text", "label": label}])
    assert [record.target for record in loaded(tmp_path)[0]] == ["x", "y"]


def test_a_document_that_moves_to_another_class_changes_the_hash(tmp_path):
    def described():
        data = FeedbackDataModule(test=tmp_path)
        data.load_records()
        return data.describe()["test"]["sha256"], [record.target for record in data.records("test")]

    for name in ("a/1.txt", "a/2.txt", "b/3.txt"):
        saved(tmp_path / name, name[2])
    before, _ = described()
    (tmp_path / "a/2.txt").rename(tmp_path / "b/2.txt")
    after, labels = described()
    assert after != before and labels == ["a", "b", "b"]


def workbook(path, *titles):
    book = openpyxl.Workbook()
    book.active.append(["Exported in March"])
    for title in titles:
        sheet = book.create_sheet(title)
        for row in (["text", "label", "id"], [title, "x", 1]):
            sheet.append(row[: 2 + len(book.worksheets) % 2])
    book.save(path)
    return path


def test_of_several_sheets_the_user_chooses_one_or_all(tmp_path):
    path = workbook(tmp_path / "a.xlsx", "2024", "2025")
    with pytest.raises(InputError, match=r"\['2024', '2025'\].*data.sheet=NAME.*data.sheet=all"):
        texts(path)
    with pytest.raises(InputError, match="no '2026' among"):
        texts(path, sheet=2026)
    assert (texts(path, sheet=2024), texts(path, sheet="all")) == ("2024", "2024 2025")


def test_sheets_that_are_named_like_splits_are_splits(tmp_path):
    path = workbook(tmp_path / "a.xlsx", "Train", "Test")
    assert (texts(path), texts(path, "test")) == ("Train", "Test")
