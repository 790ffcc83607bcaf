"""What the graph runner decides, with CUDA replaced. tests/test_gpu.py has the real thing."""

from unittest.mock import MagicMock

import pytest
import torch

from tensorcode.lightning.strategies.graphs import Graphs


@pytest.mark.parametrize("failing", ["function", "capture_end"])
def test_after_a_failed_capture_everything_runs_eagerly(monkeypatch, failing):
    monkeypatch.setattr(torch, "cuda", cuda := MagicMock())
    graph, calls = cuda.CUDAGraph.return_value, []
    graph.capture_end.side_effect = RuntimeError("spoilt") if failing == "capture_end" else None

    def first(_):
        if graph.capture_begin.call_count == graph.capture_end.call_count:
            calls.append("first")
        elif failing == "function":
            raise RuntimeError("a read on the host")

    def second(_):
        calls.append("second")

    graphs = Graphs(torch.device("cpu"))
    with pytest.warns(UserWarning, match="without CUDA graphs"):
        for function in (first, second) * 3:
            graphs.run(function, {})
    assert calls == ["first", "second"] * 3
    assert graph.capture_begin.call_count == 1 and not graph.replay.called
