"""Replay a function as CUDA graphs, one for each shape of batch.

Small models are bound by kernel launches, and a graph launches all of a step's kernels at once.
"""

import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from tensorcode.networks.batches import Batch, to_device

MAX_GRAPHS = 200
_ALIGNMENT = 256


class _StaticBatch:
    """A batch at fixed device addresses. Host tensors reach it in a single copy."""

    def __init__(self, example: Batch, device: torch.device) -> None:
        self.spans: dict[str, slice] = {}
        self.size = 0
        for name, value in example.items():
            if isinstance(value, Tensor):
                self.spans[name] = slice(self.size, self.size + value.nbytes)
                self.size += -(-value.nbytes // _ALIGNMENT) * _ALIGNMENT
        self.memory = torch.empty(self.size, dtype=torch.uint8, device=device)
        self.batch = example | {
            name: self.memory[span].view(example[name].dtype).view(example[name].shape)
            for name, span in self.spans.items()
        }

    def load(self, batch: Batch) -> None:
        if not self.spans:
            return
        # A fresh pinned block each time: the last one may still be on its way to the device.
        staging = torch.empty(self.size, dtype=torch.uint8, pin_memory=True)
        host, others = staging.numpy(), []
        for name, span in self.spans.items():
            value = batch[name]
            if value.is_cpu and value.dtype != torch.bfloat16:
                host[span] = value.numpy().reshape(-1).view(np.uint8)
            else:
                others.append(name)
        self.memory.copy_(staging, non_blocking=True)
        for name in others:
            self.batch[name].copy_(batch[name], non_blocking=True)


class Graphs:
    """Calls a function eagerly on a new shape, captures it when the shape returns, then replays.

    A function must leave its results in tensors that already exist. The graphs then never run at
    the same time and keep no outputs, so they share a stream and their memory.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device)
        self._memory = torch.cuda.graph_pool_handle()
        self._seen: set[Hashable] = set()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, _StaticBatch]] = {}
        # A failed capture gives the shared memory up, and the next one would fail an assertion.
        self._may_capture = True

    def run(self, function: Callable[[Batch], None], batch: Batch) -> None:
        shapes = ((k, v.shape if isinstance(v, Tensor) else v) for k, v in batch.items())
        key = function, *shapes
        has_room = self._may_capture and len(self._graphs) < MAX_GRAPHS
        if key not in self._graphs and key in self._seen and has_room:
            self._capture(key, function, batch)
        if key in self._graphs:
            graph, static = self._graphs[key]
            static.load(batch)
            graph.replay()
            return
        self._seen.add(key)
        with self._on_stream():
            function(to_device(batch, self.device))

    @contextmanager
    def _on_stream(self) -> Iterator[None]:
        main = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(main)
        with torch.cuda.stream(self._stream):
            yield
        main.wait_stream(self._stream)

    def _capture(self, key: Hashable, function: Callable[[Batch], None], batch: Batch) -> None:
        static, graph = _StaticBatch(batch, self.device), torch.cuda.CUDAGraph()
        # `torch.cuda.graph` would also empty the allocator's cache, which costs more than this.
        with self._on_stream():
            try:
                graph.capture_begin(self._memory, capture_error_mode="thread_local")
                try:
                    with _refusing_host_reads():
                        function(dict(static.batch))
                finally:
                    graph.capture_end()
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                self._may_capture = False
                cause = str(error.__context__ or error).split("\n")[0]
                warnings.warn(f"training goes on without CUDA graphs: {cause}", stacklevel=1)
            else:
                self._graphs[key] = graph, static


@contextmanager
def _refusing_host_reads() -> Iterator[None]:
    """Raise before a synchronising call reaches CUDA, where it would spoil the whole capture."""
    previous = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous)
