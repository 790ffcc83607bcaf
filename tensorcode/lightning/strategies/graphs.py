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


class GraphPool:
    """A stream and memory for graphs that never run at the same time and keep no outputs."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device)
        self.memory = torch.cuda.graph_pool_handle()

    @contextmanager
    def on_stream(self) -> Iterator[None]:
        main = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(main)
        with torch.cuda.stream(self.stream):
            yield
        main.wait_stream(self.stream)


class Graphed:
    """Calls `function` eagerly on a new shape, captures it when the shape returns, then replays.

    The function must leave its results in tensors that already exist.
    """

    def __init__(self, function: Callable[[Batch], None], pool: GraphPool) -> None:
        self.function = function
        self.pool = pool
        self.seen: set[Hashable] = set()
        self.graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, _StaticBatch]] = {}
        self.capturable = True
        self.replays = 0

    def __call__(self, batch: Batch) -> None:
        shape = tuple(
            (name, value.shape if isinstance(value, Tensor) else value)
            for name, value in batch.items()
        )
        has_room = self.capturable and len(self.graphs) < MAX_GRAPHS
        if shape not in self.graphs and shape in self.seen and has_room:
            self._capture(shape, batch)
        if shape in self.graphs:
            graph, static = self.graphs[shape]
            static.load(batch)
            graph.replay()
            self.replays += 1
            return
        self.seen.add(shape)
        with self.pool.on_stream():
            self.function(to_device(batch, self.pool.device))

    def _capture(self, shape: Hashable, batch: Batch) -> None:
        static, graph = _StaticBatch(batch, self.pool.device), torch.cuda.CUDAGraph()
        # `torch.cuda.graph` would also empty the allocator's cache, which costs more than this.
        with self.pool.on_stream():
            graph.capture_begin(self.pool.memory, capture_error_mode="thread_local")
            try:
                with _refusing_host_reads():
                    self.function(dict(static.batch))
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                self.capturable = False
                cause = str(error).split("\n")[0]
                warnings.warn(f"training goes on without CUDA graphs: {cause}", stacklevel=1)
            finally:
                graph.capture_end()
        if self.capturable:
            self.graphs[shape] = graph, static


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
