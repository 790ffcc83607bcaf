import errno
import fcntl
import os
import stat
import time
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import pytest

from tensorcode.artifacts.folder import locked
from tensorcode.datamodules import cache
from tensorcode.datamodules.cache import prepared
from tensorcode.datamodules.feedback import FeedbackDataModule
from tensorcode.datamodules.record import Record
from tensorcode.errors import RunError
from tests.running import tickets, write_jsonl


def test_ranks_that_arrive_together_prepare_the_data_once(tmp_path):
    calls = []

    def prepare(folder):
        calls.append(folder)
        return {"rows": 5}

    with ThreadPoolExecutor(8) as ranks:
        found = list(ranks.map(lambda _: prepared(tmp_path, "key", prepare), range(8)))
    assert len(calls) == 1 and found == [(calls[0], {"rows": 5})] * 8


def writing(size, calls):
    def prepare(folder):
        calls.append(folder)
        (folder / "table").write_bytes(bytes(size))
        return {"size": size}

    return prepare


@pytest.mark.parametrize("name", ["table", "facts.json"])
def test_a_truncated_entry_is_made_again(tmp_path, name):
    calls = []
    folder, _ = prepared(tmp_path, "key", writing(100, calls))
    (folder / name).write_bytes(b"{")
    for _ in range(2):
        assert prepared(tmp_path, "key", writing(100, calls)) == (folder, {"size": 100})
    assert len(calls) == 2


def test_a_full_disk_is_named_with_the_cache(tmp_path):
    def fail(folder):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(RunError, match=f"{tmp_path} cannot be used: No space"):
        prepared(tmp_path, "key", fail)


def test_the_entries_used_longest_ago_go_unless_a_process_has_them(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORCODE_CACHE_GB", "250e-9")
    monkeypatch.setattr(cache, "_MOST_IN_USE", 1)
    monkeypatch.setattr(cache, "_in_use", OrderedDict())
    (tmp_path / "mine").mkdir()

    def use(key, when):
        folder, _ = prepared(tmp_path, key, writing(100, []))
        os.utime(folder / "facts.json", (when, when))
        return folder

    held, old = use("held", 1), use("old", 2)
    with locked(cache._lock(held, "using"), shared=True):
        newer, newest = use("newer", 3), use("newest", 4)
    assert [f.exists() for f in (held, old, newer, newest, tmp_path / "mine")] == [1, 0, 1, 1, 1]


def test_jobs_wait_for_the_first_by_a_lock_on_a_file(tmp_path, monkeypatch):
    calls, flock = [], fcntl.flock

    def as_on_nfs(descriptor, kind):
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            flock(descriptor, kind)

    def slowly(folder):
        time.sleep(0.1)
        return writing(1, calls)(folder)

    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: prepared(tmp_path, "key", slowly), range(3)))
    assert len(calls) == 1


CELL = """
class Mine(FeedbackDataModule):
    def read(self, source, *, labelled=True):
        yield Record({"question": WORD}, "a", "line 1")
"""


def test_a_class_that_a_notebook_redefines_reads_anew(tmp_path):
    path, found = write_jsonl(tmp_path / "rows.jsonl", tickets(9)), []
    for word in ("first", "second"):
        cell = {"__name__": "__main__", "FeedbackDataModule": FeedbackDataModule, "Record": Record}
        exec(CELL.replace("WORD", repr(word)), cell)
        (data := cell["Mine"](test=path)).load_records()
        found += [record.inputs["question"] for record in data.records("test")]
    assert found == ["first", "second"]
