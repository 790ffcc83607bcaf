import gzip
import os
import shutil
import struct

import datasets
import numpy as np
import pytest

from tensorcode.datamodules.layouts.scenes import SceneSource
from tensorcode.datamodules.scene import SceneDataModule
from tensorcode.errors import InputError
from tensorcode.images import Preprocessing, image_file, png
from tensorcode.tools import Scene
from tests import scenes
from tests.running import write_jsonl


def read(name, split="train", labelled=True, **columns):
    return list(SceneSource(name, split, columns).records(labelled))


def content(records):
    """Each record's pixels and target, in any order."""
    decode = Preprocessing(3, None).decode
    return sorted((decode(image_file(r.inputs["image"])).tobytes(), r.target) for r in records)


def parquet(folder, rows):
    features = {"img": datasets.Image(), "label": datasets.ClassLabel(names=list(scenes.COLOURS))}
    columns = {
        "img": [{"bytes": (folder / row["image"]).read_bytes(), "path": None} for row in rows],
        "label": [row["target"] for row in rows],
    }
    path = folder.parent / "embedded.parquet"
    datasets.Dataset.from_dict(columns, datasets.Features(features)).to_parquet(path)
    return path


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "images"


@pytest.fixture
def rows(folder):
    return scenes.class_folders(folder, 6)


def test_a_folder_per_class_passes_over_what_is_not_an_image(folder, rows):
    for litter in ("red/._0.png", "red/Thumbs.db", "notes.txt", "__MACOSX/red/0.png"):
        (folder / litter).parent.mkdir(parents=True, exist_ok=True)
        (folder / litter).write_text("litter")
    (folder / "classes.json").write_text('{"red": 0}')
    (folder / "red" / "loop").symlink_to(folder)
    found = {record.inputs["source_id"]: record.target for record in read(folder)}
    assert found == {row["image"]: row["target"] for row in rows}


def test_every_layout_gives_the_same_records(folder, rows, tmp_path):
    expected = content(read(folder))
    table = "File Name;Class\n" + "".join(f"images/{r['image']};{r['target']}\n" for r in rows)
    (tmp_path / "table.csv").write_text(table)
    assert content(read(tmp_path / "table.csv")) == content(read(parquet(folder, rows))) == expected

    write_jsonl(folder / "metadata.jsonl", [{"file_name": r["image"], "text": "NA"} for r in rows])
    assert content(read(folder)) == [(pixels, "NA") for pixels, _ in expected]


def test_each_role_reads_its_own_subfolder(tmp_path):
    for name, count in (("train", 6), ("valid", 3)):
        scenes.class_folders(tmp_path / name, count)
    assert [len(read(tmp_path, split)) for split in ("train", "val")] == [6, 3]
    with pytest.raises(InputError, match="none for test"):
        read(tmp_path, "test")


def test_loose_images_can_be_predicted_on_but_not_learned_from(folder, rows):
    assert len(read(folder / "red", labelled=False)) == 2
    assert read(folder / "red" / "0.png", labelled=False)[0].inputs["source_id"] == "0.png"
    with pytest.raises(InputError, match=r"0\.png has no label"):
        read(folder / "red")
    (folder / "empty").mkdir()
    with pytest.raises(InputError, match="holds no images"):
        read(folder / "empty")


def test_a_target_is_an_id_or_an_index_and_candidates_may_be_bare_texts(folder, rows):
    row = {"image": rows[0]["image"], "question": "Which?", "choices": ["a cup", "a plate"]}
    records = read(write_jsonl(folder / "r.jsonl", [row | {"target": t} for t in (1, "a plate")]))
    assert [record.target for record in records] == ["a plate"] * 2
    assert records[0].inputs["candidates"][0] == {"id": "a cup", "text": "a cup"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": "gone.png"}, "'gone.png' is no file"),
        ({"image": "x" * 5000}, "is no file"),
        ({"image": "https://example.invalid/a.png"}, "is a URL"),
        ({"image": 3}, "image must be text"),
        ({"target": ["a", "b"]}, "must have one label"),
        ({"candidates": ["a", "b"]}, "not among the candidate ids"),
        ({"candidates": ["a", "b"], "target": [0.5, 0.5]}, "an id or an index"),
        ({"candidate": ["red"]}, "did you mean 'candidates'"),
    ],
)
def test_a_bad_record_is_named(folder, rows, change, message):
    with pytest.raises(InputError, match=f"r.jsonl, line 2: .*{message}"):
        read(write_jsonl(folder / "r.jsonl", [rows[0], rows[0] | change]))


def write_idx(path, values):
    header = bytes([0, 0, 8, values.ndim]) + struct.pack(f">{values.ndim}I", *values.shape)
    path.write_bytes(gzip.compress(header + values.astype(np.uint8).tobytes()))


def test_idx_files_are_paired_and_their_labels_named(tmp_path):
    pixels = np.arange(3 * 4 * 5, dtype=np.uint8).reshape(3, 4, 5)
    for name, count in (("train", 3), ("t10k", 2)):
        write_idx(tmp_path / f"{name}-images-idx3-ubyte.gz", pixels[:count])
        write_idx(tmp_path / f"{name}-labels-idx1-ubyte.gz", np.array([1, 0, 1][:count]))
    assert [record.target for record in read(tmp_path, "test")] == ["1", "0"]
    (tmp_path / "classes.txt").write_text("Coat\nAnkle boot\n")
    last = read(tmp_path)[-1]
    assert last.target == "Ankle boot"
    assert (Preprocessing(1, None).decode(image_file(last.inputs["image"])) == pixels[2]).all()
    for count, message in ((2, "image 3"), (4, "fewer images")):
        write_idx(tmp_path / "train-labels-idx1-ubyte.gz", np.zeros(count))
        with pytest.raises(InputError, match=message):
            read(tmp_path)


def test_nlvr_gives_its_sentence_and_never_its_structure(tmp_path):
    (tmp_path / "images" / "2").mkdir(parents=True)
    for order in (0, 3):
        scenes.square("red", order).save(tmp_path / "images" / "2" / f"dev-15-1-{order}.png")
    row = {"sentence": "One box", "label": "true", "identifier": "15-1", "directory": "2"}
    first, second = read(write_jsonl(tmp_path / "dev.json", [row | {"structured_rep": []}]))
    assert (first.inputs["question"], first.target, first.group) == ("One box", "true", "15")
    assert second.inputs.keys() == {"image", "source_id", "question"}


def test_the_hash_follows_the_images_and_not_their_place(folder, rows, tmp_path):
    def loaded(path):
        data = SceneDataModule(test=path / "r.jsonl")
        data.load_records()
        return data.describe()["test"]["sha256"], next(data.records("test")).inputs["image"]

    write_jsonl(folder / "r.jsonl", rows)
    before, _ = loaded(folder)
    moved = shutil.move(folder, tmp_path / "moved")
    edited = moved / rows[0]["image"]
    assert loaded(moved) == (before, str(edited))
    times = edited.stat()
    edited.write_bytes(png(scenes.square("blue", 9)))
    os.utime(edited, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert loaded(moved)[0] != before


def test_an_image_that_is_replaced_before_it_is_decoded_is_not_cached(folder, rows):
    data = SceneDataModule(write_jsonl(folder / "r.jsonl", rows), folder / "r.jsonl")
    data.load_records()
    (folder / rows[0]["image"]).write_bytes(png(scenes.square("blue", 9)))
    tool = Scene({"vocabulary": ["red"]})
    tool.extras["labels"] = [{"id": colour, "text": colour} for colour in scenes.COLOURS]
    with pytest.raises(InputError, match="changed while it was being read"):
        data.attach(tool)


def test_no_image_is_on_both_sides_of_the_validation_cut(folder, rows):
    asked = [row | {"question": f"question {n}"} for row in rows for n in range(5)]
    data = SceneDataModule(write_jsonl(folder / "r.jsonl", asked), val_fraction=0.3)
    data.load_records()
    train, val = ({r.inputs["image"] for r in data.records(s)} for s in ("train", "val"))
    assert val and not train & val


@pytest.mark.parametrize("layout", ["classes", "metadata", "parquet"])
def test_hub_datasets_bring_their_images(hub, folder, rows, layout):
    files = {f"train/{row['image']}": (folder / row["image"]).read_bytes() for row in rows}
    if layout == "metadata":
        listed = [{"file_name": row["image"], "label": row["target"]} for row in rows]
        files["train/metadata.jsonl"] = write_jsonl(folder.parent / "m", listed).read_bytes()
    elif layout == "parquet":
        files = {"data/train-0.parquet": parquet(folder, rows).read_bytes()}
    hub.repositories[f"shop/{layout}"] = files | {"README.md": b"Squares"}
    assert content(read(f"shop/{layout}")) == content(read(folder))
