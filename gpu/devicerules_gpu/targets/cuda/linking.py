"""Runs a plan on a GPU: its launches one by one, or replayed as graphs."""

import itertools
import threading
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from devicerules_gpu.devices.base import Device
from devicerules_gpu.devices.runtime import THREADS, Gemm, Launch, Runtime, replays_graphs
from devicerules_gpu.ir.loops import Buffer
from devicerules_gpu.ir.program import Call, Place, Product, Repeat, flattened
from devicerules_gpu.shapes import Array
from devicerules_gpu.targets.cuda.plan import Plan
from devicerules_gpu.targets.cuda.products import gemms
from devicerules_gpu.targets.cuda.source import Grid, template

_WORTH_A_GRAPH = 4  # launches
_MOST_STREAMS = 4
_BYTE = np.dtype(np.uint8)


class _Run:
    """Consecutive launches, with all their arguments in one array."""

    def __init__(self, grids: list[Grid], plan: Plan, runtime: Runtime) -> None:
        self.kernels: list[tuple[Any, int, slice]] = []
        words: list[Any] = []
        for grid in grids:
            span = slice(len(words), len(words) + len(grid.arguments))
            self.kernels.append((runtime.load(grid.source), grid.blocks, span))
            words += grid.arguments
        pointers = {k: x for k, x in enumerate(words) if type(x) is Buffer}
        for k, buffer in pointers.items():
            words[k : k + 2] = 0, words[k + 1] + plan.offsets.get(buffer, 0)
        self._words = np.array(words, np.int64)
        self._offsets = np.array([k + 1 for k in pointers], np.intp)
        self._slots = np.array([plan.slots.get(buffer, 0) for buffer in pointers.values()], np.intp)

    def launches(self, addresses: np.ndarray, cells: np.ndarray | None = None) -> list[Launch]:
        """Each slot's memory starts at its address, plus what its cell holds if it has one."""
        words = self._words.copy()
        words[self._offsets] += addresses[self._slots]
        if cells is not None:
            words[self._offsets - 1] = cells[self._slots]
        return [(kernel, blocks, words[span]) for kernel, blocks, span in self.kernels]


class _Graphs(NamedTuple):
    """A graph does not keep its memory alive, so this does. It serves one stream, which orders its uses."""

    workspace: Array
    cells: Array
    replays: dict[_Run, Callable[[], None]]


class Linked:
    """A function from a plan's inputs to its outputs. It splits the launches wherever CuPy is called."""

    def __init__(self, plan: Plan, device: Device) -> None:
        assert device.runtime is not None
        self.device, self.runtime = device, device.runtime
        self.slots, self.offsets, self.outputs = plan.slots, plan.offsets, plan.outputs
        self.workspace_bytes, self.overwritten = plan.workspace_bytes, plan.overwritten
        self.steps = self._grouped(plan.steps, plan)
        self._gemms = {step: gemms(step) for step in flattened(self.steps) if isinstance(step, Product)}
        runs = [step for step in flattened(self.steps) if isinstance(step, _Run)] if replays_graphs() else []
        self._long_runs = [run for run in runs if len(run.kernels) >= _WORTH_A_GRAPH]
        self._bind = self.runtime.load(template("bind")) if self._long_runs else None
        self._idle: dict[Hashable, _Graphs] = {}
        self._lock = threading.Lock()

    def _grouped(self, steps: list[Any], plan: Plan) -> list[_Run | Call | Product | Repeat]:
        grouped: list[Any] = []
        for are_grids, group in itertools.groupby(steps, lambda step: isinstance(step, Grid)):
            if are_grids:
                grouped.append(_Run(list(group), plan, self.runtime))
            else:
                grouped += [
                    x._replace(steps=self._grouped(x.steps, plan)) if type(x) is Repeat else x for x in group
                ]
        return grouped

    def __call__(self, inputs: list[Array]) -> list[Array]:
        device = self.device
        with device.beside(inputs):
            given = [x if x.flags.c_contiguous else device.copy(x) for x in inputs]
            outputs = [
                given[self.overwritten[k]] if k in self.overwritten else device.empty(shape, dtype)
                for k, (shape, dtype) in enumerate(self.outputs)
            ]
            given += outputs
            if not self._long_runs or (stream := self.runtime.stream()) is None:
                # CuPy's pool hands freed memory only to later work on the same stream.
                workspace = device.empty((self.workspace_bytes,), _BYTE) if self.workspace_bytes else None
                self._run([workspace, *given], None)
                return outputs
            with self._lock:  # taken out while in use, for a callback or a thread that calls us meanwhile
                graphs = self._idle.pop(stream, None)
            graphs = graphs or self._captured()
            self._run([graphs.workspace, *given], graphs)
            with self._lock:
                self._idle[stream] = graphs
                if len(self._idle) > _MOST_STREAMS:
                    del self._idle[next(iter(self._idle))]
            return outputs

    def _captured(self) -> _Graphs:
        """Graphs know the workspace's address, and read those of the inputs and the outputs from cells."""
        runtime, count = self.runtime, 1 + len(self.slots)
        workspace = self.device.empty((self.workspace_bytes,), _BYTE)
        table = self.device.empty((count,), np.dtype(np.int64))
        addresses, cells = np.zeros(count, np.int64), runtime.address(table) + 8 * np.arange(count)
        addresses[0], cells[0] = runtime.address(workspace), 0
        replays = {run: runtime.capture(run.launches(addresses, cells)) for run in self._long_runs}
        return _Graphs(workspace, table, replays)

    def _run(self, buffers: list[Array], graphs: _Graphs | None) -> None:
        runtime, array = self.runtime, partial(self._array, buffers)
        addresses = np.array([0 if x is None else runtime.address(x) for x in buffers], np.int64)
        if graphs:
            self._fill_cells(runtime.address(graphs.cells), addresses)
        for step in self._unrolled(self.steps, array):
            if isinstance(step, Product):
                self._multiply(self._gemms[step], *map(array, step[:3]))
            elif isinstance(step, Call):
                self._call(step, array)
            elif graphs and step in graphs.replays:
                graphs.replays[step]()
            else:
                runtime.launch(step.launches(addresses))

    def _unrolled(self, steps: list[Any], array: Callable[[Place], Array]) -> Iterator[_Run | Call | Product]:
        for step in steps:
            if isinstance(step, Repeat):
                for _ in step.host_turns(lambda limit: self.device.download(array(limit))):
                    yield from self._unrolled(step.steps, array)
            else:
                yield step

    def _multiply(self, calls: list[Gemm] | None, a: Array, b: Array, result: Array) -> None:
        if calls is None:
            self.device.lib.matmul(a, b, out=result)
        for gemm in calls or ():
            self.runtime.multiply(gemm, a, b, result)

    def _call(self, call: Call, array: Callable[[Place], Array]) -> None:
        operands = {place: array(place) for place in call.operands}
        for place, result in zip(call.results, call.function(*[operands[x] for x in call.operands])):
            if result is not operands.get(place):  # an update may have been made in place
                array(place)[...] = result

    def _fill_cells(self, cells: int, addresses: np.ndarray) -> None:
        for first in range(0, len(addresses), THREADS):
            some, words = addresses[first : first + THREADS], np.zeros(3 + THREADS, np.int64)
            words[1:3], words[3 : 3 + len(some)] = (cells + 8 * first, len(some)), some
            self.runtime.launch([(self._bind, 1, words)])

    def _array(self, buffers: list[Array], place: Place) -> Array:
        buffer, (shape, strides, offset) = place
        if 0 in shape:
            return self.device.empty(shape, buffer.dtype)
        size, base = buffer.dtype.itemsize, buffers[self.slots.get(buffer, 0)]
        start = self.offsets.get(buffer, 0) + offset * size
        return self.runtime.view(base, start, shape, [stride * size for stride in strides], buffer.dtype)
