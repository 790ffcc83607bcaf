import csv
import gzip
import io
import json
import tracemalloc
from contextlib import suppress

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.datamodules.reading import Columns, Source, json_files
from tensorcode.errors import InputError, NotFoundError
from tensorcode.limits import MAX_RECORD_BYTES

WANTED = Columns({"text": (), "label": ("category",)})
TABLE = [
    ["text", "label"],
    ['Two lines,\nand "quotes"; too', "NA"],
    ["où est ma carte", "None"],
    ["卡在哪里 2024-01-02", "007"],
]
RECORDS = [dict(zip(TABLE[0], row, strict=True)) for row in TABLE[1:]]


def delimited(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def workbook(*sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def parquet(records):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), file)
    return file.getvalue()


def saved(folder, name, content):
    data = content.encode() if isinstance(content, str) else content
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return path


def read(path, wanted=WANTED, split="train"):
    return [row.fields for row in Source(path, split).rows(wanted)]


SPELLINGS = {
    "plain.csv": delimited(TABLE),
    "mes données [1].CSV": delimited(TABLE),
    "semicolons.csv": "sep=;\n" + delimited(TABLE, delimiter=";"),
    "mark.csv": delimited(TABLE).encode("utf-8-sig"),
    "excel.txt": delimited(TABLE, delimiter="\t").encode("utf-16"),
    "headers.csv": delimited([[" Text ", "CATEGORY", ""], *TABLE[1:]]),
    "title.csv": delimited([["Tickets, March"], ["Exported", "today"], [], *TABLE]),
    "blank-rows.csv": delimited([[], *TABLE[:2], ["", ""], [], *TABLE[2:], [" "]]),
    "joined.csv": delimited([*TABLE[:2], TABLE[0], *TABLE[2:]]),
    "index.csv": delimited([[i or "", *row] for i, row in enumerate(TABLE)]),
    "lines.jsonl": "\r\n\r\n".join(map(json.dumps, RECORDS)),
    "lines.json": "\n".join(map(json.dumps, RECORDS)).encode("utf-8-sig"),
    "array.json": json.dumps(RECORDS, indent=2, ensure_ascii=False),
    "table.parquet": parquet(RECORDS),
    "sheet.xlsx": workbook([["Notes"], ["none"]], [["Tickets"], [], *TABLE]),
}


@pytest.mark.parametrize("packing", ["", ".gz"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_every_way_of_saving_a_table_gives_the_same_cells(tmp_path, name, packing):
    assert read(saved(tmp_path, name + packing, SPELLINGS[name])) == RECORDS


@pytest.mark.parametrize(
    ("name", "places"),
    [
        ("plain.csv", ["line 2", "line 4", "line 5"]),
        ("title.csv", ["line 5", "line 7", "line 8"]),
        ("lines.jsonl", ["line 1", "line 3", "line 5"]),
        ("array.json", ["line 2", "line 6", "line 10"]),
        ("table.parquet", ["row 1", "row 2", "row 3"]),
        ("sheet.xlsx", [f"sheet 'Sheet2', row {number}" for number in (4, 5, 6)]),
    ],
)
def test_a_row_knows_where_it_starts(tmp_path, name, places):
    path = saved(tmp_path, name, SPELLINGS[name])
    assert [row.place for row in Source(path).rows(WANTED)] == [f"{path}, {p}" for p in places]


CELLS = st.text('ab é,;\t|"\n', min_size=1).filter(str.strip)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1), st.sampled_from(",;\t|"))
def test_any_quoted_table_comes_back_as_written(tmp_path_factory, rows, separator):
    content = delimited([TABLE[0], *rows], delimiter=separator)
    path = saved(tmp_path_factory.mktemp("table"), "table.csv", content)
    assert [tuple(fields.values()) for fields in read(path)] == rows


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(st.dictionaries(st.text(), VALUES, max_size=3), min_size=1), st.integers(1, 9))
def test_json_comes_back_exactly_wherever_a_chunk_ends(tmp_path_factory, records, chunk):
    path = saved(tmp_path_factory.mktemp("json"), "records.json", json.dumps(records, indent=1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_files, "_CHUNK", chunk)
        assert json.dumps(read(path, None)) == json.dumps(records)


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.tsv", 'text\tlabel\n"Hi\ta\nthe 5"\tb\n"so"\tc\n', ['"Hi', 'the 5"', '"so"']),
        ("a.csv", 'text, label\n"one, two", "a, b"\n', ["one, two"]),
        ("a.csv", 'text\none, two\n"three, four"\n', ["one, two", "three, four"]),
        ("a.csv", "no header here\nsecond\n", ["no header here", "second"]),
        ("a.txt", 'hello\n\n"well", I said\n', ["hello", '"well", I said']),
        ("a.json", '["one", "two"]', ["one", "two"]),
    ],
)
def test_loosely_written_texts(tmp_path, name, content, texts):
    assert [fields["text"] for fields in read(saved(tmp_path, name, content))] == texts


def test_a_known_name_in_the_data_is_not_taken_for_the_header(tmp_path):
    path = saved(tmp_path, "a.csv", "was,art\nhello,text\nbye,image\n")
    assert read(path) == [{"was": "hello", "art": "text"}, {"was": "bye", "art": "image"}]


def test_parquet_nulls_are_absent_keys_and_list_items_stay(tmp_path):
    records = [{"a": {"x": 1, "y": None}, "b": [None, 2.0]}, {"a": {"y": 2}, "b": None}]
    path = saved(tmp_path, "a.parquet", parquet(records))
    assert read(path) == [{"a": {"x": 1}, "b": [None, 2.0]}, {"a": {"y": 2}}]


def test_a_spreadsheet_number_keeps_the_zeros_that_it_shows(tmp_path):
    book = openpyxl.load_workbook(io.BytesIO(workbook([TABLE[0], [1.5, 7]])))
    book.worksheets[1]["B2"].number_format = "000"
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx") == [{"text": "1.5", "label": "007"}]


FAULTS = {
    "empty.csv": ("", "holds no rows"),
    "header.csv": ("text,label\n", "holds no rows"),
    "empty.json": ("[]", "holds no rows"),
    "wide.csv": ("text,label\na,b\none, two,c\n", "line 3: 3 cells under a header of 2"),
    "quote.csv": ('text,label\na,b\n"open,c\nd,e\n', "line 3: a quoted cell does not end"),
    "twice.csv": ("text,text\na,b\n", "names 'text' twice"),
    "latin.csv": ("text,label\ncafé noir,b\n".encode("cp1252"), "data.encoding=cp1252"),
    "broken.jsonl": ('{"text": "a"}\n{"text": \n{"text": "c"}\n', "line 2: not valid JSON"),
    "cut.json": ('[{"text": "a"},\n{"text": "b"}', "line 2: not valid JSON"),
    "number.jsonl": ('{"text": "a"}\n7\n', "line 2: a record must be an object"),
    "digits.jsonl": ('{"a": ' + "9" * 5000 + "}", "too many digits"),
    "deep.jsonl": ('{"a": ' + "[" * 70 + "]" * 70 + "}", "nested more than 64"),
    "deeper.jsonl": ('{"a": ' + "[" * 100_000, "nested more than 64"),
    "sheets.xlsx": (
        workbook(TABLE, TABLE),
        r"\['Sheet1', 'Sheet2'\] all hold data.*data.sheet=NAME",
    ),
    "text.xlsx": ("text,label", "not a readable .xlsx"),
    "text.parquet": ("text,label", "not a readable Parquet"),
    "notes.docx": ("text", "not a kind of file that can be read"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_bad_file_is_named_with_its_fault(tmp_path, name):
    content, message = FAULTS[name]
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(saved(tmp_path, name, content))


@pytest.mark.parametrize(("name", "start"), [("a.csv", "text\n"), ("a.jsonl", '\n{"text": "')])
def test_an_oversized_record_is_refused(tmp_path, name, start):
    with pytest.raises(InputError, match="line 2: the record is over the limit of 16 MiB"):
        read(saved(tmp_path, name, start + "a" * (MAX_RECORD_BYTES + 1)))


def test_a_gzip_bomb_is_refused_in_little_memory(tmp_path):
    path = tmp_path / "bomb.jsonl.gz"
    path.write_bytes(gzip.compress(b" " * 2**22) * 1024)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="unpacks to over 500 times its size"):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


@given(st.sampled_from(sorted(SPELLINGS)), st.sampled_from(["", ".gz"]), st.data())
def test_a_damaged_file_raises_only_our_error(tmp_path_factory, name, packing, data):
    path = saved(tmp_path_factory.mktemp("damaged"), name + packing, SPELLINGS[name])
    content = path.read_bytes()
    start = data.draw(st.integers(0, len(content)))
    path.write_bytes(content[:start] + data.draw(st.binary(max_size=8)) + content[start + 4 :])
    with suppress(InputError):
        assert all(isinstance(fields, dict) for fields in read(path))


def test_the_digest_follows_content_and_not_names(tmp_path):
    first, second = (saved(tmp_path, name, "text\na\n") for name in ("x/a.csv", "y/b.csv"))
    assert Source(first).sha256() == Source(second.parent).sha256()
    saved(tmp_path, "y/c.csv", "text\nb\n")
    before = Source(second.parent).sha256()
    second.write_text("text\nc\n")
    assert len({Source(first).sha256(), before, Source(second.parent).sha256()}) == 3


@pytest.mark.parametrize("name", ["tickets", "data/train.csv", "/no/such", "./a/b", "", "a" * 999])
def test_a_missing_path_is_not_looked_up_on_the_hub(name):
    with pytest.raises(NotFoundError, match="no such file or folder"):
        Source(name)
