from concurrent.futures import ThreadPoolExecutor

from tensorcode.datamodules.cache import prepared


def test_ranks_that_arrive_together_prepare_the_data_once(tmp_path):
    calls = []

    def prepare(folder):
        calls.append(folder)
        return {"rows": 5}

    with ThreadPoolExecutor(8) as ranks:
        found = list(ranks.map(lambda _: prepared(tmp_path, "key", prepare), range(8)))
    assert len(calls) == 1 and found == [(calls[0], {"rows": 5})] * 8
