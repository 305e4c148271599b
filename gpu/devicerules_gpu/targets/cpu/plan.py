"""A program made ready for the CPU: tables of launches, with Python only where a call needs it."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from devicerules_gpu.errors import ArgumentError, BadIndexError, Error
from devicerules_gpu.indexing import OVERFLOW, overflowed
from devicerules_gpu.ir import memory
from devicerules_gpu.ir.accumulating import accumulated
from devicerules_gpu.ir.costs import Timing
from devicerules_gpu.ir.kernel import Site
from devicerules_gpu.ir.loops import Buffer
from devicerules_gpu.ir.merging import merged
from devicerules_gpu.ir.overwriting import Replaced, overwritable
from devicerules_gpu.ir.program import Call, Place, Program, Repeat, flattened
from devicerules_gpu.targets.cpu import blas, jit, threads
from devicerules_gpu.targets.cpu.fitting import (
    Code,
    Entry,
    Fitted,
    Fitter,
    Native,
    buffers_of,
    is_native,
    is_nest,
    work_of,
)
from devicerules_gpu.targets.cpu.nests import Nest
from devicerules_gpu.targets.cpu.render import Scheduled
from devicerules_gpu.targets.cpu.stopwatch import Stopwatch
from devicerules_gpu.targets.cpu.workspace import WORTH_REUSING, Workspaces, results

_STATUS_BYTES = 64
_LONG = 1 << 32  # scalar operations, some tenths of a second's worth: from here on, Ctrl-C must not wait


class _Table(NamedTuple):
    """Launches that one native call runs."""

    run: Callable[..., int]
    address: int
    words: np.ndarray


class Plan:
    def __init__(
        self, program: Program, workspaces: Workspaces, replaced: Replaced = (), flushes: bool = False
    ) -> None:
        self._workspaces, self._flushes = workspaces, flushes
        steps = merged(accumulated(program))
        self._overwritten = overwritable(program, steps, replaced)
        homes = {program.outputs[k].buffer: program.inputs[j] for k, j in self._overwritten.items()}
        self._steps = list(Fitter(program.expressions, threads.count(), homes).fitted(steps))
        self._outputs = [
            (
                results.take if buffer.size * buffer.dtype.itemsize >= WORTH_REUSING else np.empty,
                layout.shape,
                buffer.dtype,
            )
            for buffer, layout in program.outputs
        ]
        given = [*program.inputs, *(place.buffer for place in program.outputs)]
        self._slots = {buffer: slot for slot, buffer in enumerate(given, start=1)}
        self._described = np.array([threads.described(x.dtype, x.size) for x in given], np.int64)
        uses = [[x for x in buffers_of(step) if x not in self._slots] for step in self._steps]
        self._offsets, self.workspace_bytes = memory.arrange(uses, _STATUS_BYTES)
        self.temporaries = list(self._offsets)
        self._parallel = any(type(step) is Native and step.chunks > 1 for step in flattened(self._steps))
        self._sites: list[Site] = []
        self._segments: list[_Table | Call | Repeat] = []

    # Explaining

    def _names(self) -> dict[Code, str]:
        codes = [
            x.code for step in flattened(self._steps) if type(step) is Native for x in step.stages or [step]
        ]
        kernels = dict.fromkeys(code for code in codes if type(code) is Scheduled)
        return {code: f"kernel {k}" for k, code in enumerate(kernels)}

    def sources(self) -> dict[str, str]:
        return {name: code.source(jit.host().vectors) for code, name in self._names().items()}

    def describe(self) -> list[str]:
        return self._lines(self._steps, self._names())

    def _lines(self, steps: list[Fitted], names: dict[Code, str]) -> list[str]:
        lines = []
        for step in steps:
            if isinstance(step, Repeat):
                lines += step.described(self._lines(step.steps, names))
            elif isinstance(step, Native) and step.stages:
                lines += [f"{'and ' * bool(k)}{_described(x, names)}" for k, x in enumerate(step.stages)]
            else:
                lines.append(_described(step, names))
        return lines

    def timings(self, inputs: list[np.ndarray], is_enough: Callable[[int], bool]) -> list[Timing]:
        """Link it with a clock after each step, and call it until `is_enough` for the number of calls."""
        names, stopwatch = self._names(), Stopwatch()
        self._steps = stopwatch.timed(self._steps)
        self.link()
        return stopwatch.timings(lambda: self(inputs), is_enough, lambda step: _described(step, names))

    # Running

    def link(self) -> "Plan":
        """Compile the kernels that are new, and write the tables."""
        self._segments, self._steps = list(self._linked(self._steps)), []
        return self

    def _linked(self, steps: list[Fitted]) -> Iterator[_Table | Call | Repeat]:
        """A table comes first, even if it is empty, because running one checks the arrays."""
        native: list[Any] = []
        for k, step in enumerate([*steps, None]):
            if step and (type(step) is Native or is_native(step)):
                native.append(step)
                continue
            if native or not k:
                yield self._table(native)
            native = []
            if isinstance(step, Repeat):
                yield step._replace(steps=list(self._linked(step.steps)))
            elif isinstance(step, Call):
                yield step

    def _table(self, steps: list[Native | Repeat]) -> _Table:
        run = threads.run_interruptibly if sum(map(work_of, steps)) >= _LONG else threads.runner()
        multiplies = any(type(step.code) is blas.Gemm for step in flattened(steps))
        words = np.array([self._described.ctypes.data, self._flushes, *self._launches(steps)], np.int64)
        return _Table(blas.on_one_thread(run) if multiplies else run, words.ctypes.data, words)

    def _launches(self, steps: list[Native | Repeat]) -> list[int]:
        """As `launch` in runtime.ll reads them."""
        table: list[int] = []
        for step in steps:
            if isinstance(step, Native):
                address, chunks, arguments = Entry(step.code).address(), step.chunks, step.arguments
            elif is_nest(step):
                nest = Nest(step, jit.host().vectors, self._number_of)
                address, chunks, arguments = jit.host().address(nest.source, inlines=True), 1, nest.arguments
            else:
                counter, limit = step.state()[:2]
                address, chunks, arguments = 1, 0, [counter, 0, limit, 0, *self._launches(step.steps)]
            table += (address, chunks, 3 + len(arguments), *self._words(arguments))
        return [*table, 0]

    def _number_of(self, site: Site) -> int:
        self._sites.append(site)
        return len(self._sites)

    def _words(self, arguments: list[Any]) -> list[int]:
        words = list(arguments)
        for k, argument in enumerate(arguments):
            if type(argument) is Buffer:
                words[k] = self._slots.get(argument, 0)
                words[k + 1] += self._offsets.get(argument, 0)
            elif type(argument) is Site:
                words[k] = self._number_of(argument)
            elif type(argument) is Entry:
                words[k] = argument.address()
        return words

    def __call__(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        workspace = self._workspaces.take(self.workspace_bytes)
        if self._overwritten:
            outputs = self._outputs_over(inputs)
        else:
            outputs = [new(shape, dtype) for new, shape, dtype in self._outputs]
        buffers = [workspace, *inputs, *outputs]
        pool = threads.pool() if self._parallel else 0
        try:
            self._run(self._segments, buffers, pool)
        finally:
            self._workspaces.give_back(workspace)
        return outputs

    def _outputs_over(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        old = {k: inputs[j] for k, j in self._overwritten.items() if inputs[j].flags.carray}
        return [
            old[k] if k in old else new(shape, dtype) for k, (new, shape, dtype) in enumerate(self._outputs)
        ]

    def _run(self, segments: list[_Table | Call | Repeat], buffers: list[np.ndarray], pool: int) -> None:
        for segment in segments:
            if isinstance(segment, _Table):
                while status := segment.run(segment.address, buffers, pool):
                    if status != threads.UNFIT:
                        raise self._bad_index(buffers[0])
                    buffers[1:] = map(_fitting, buffers[1:], self._slots)
            elif isinstance(segment, Call):
                self._call(segment, buffers)
            else:
                for _ in segment.host_turns(functools.partial(self._array, buffers=buffers)):
                    self._run(segment.steps, buffers, pool)

    def _call(self, call: Call, buffers: list[np.ndarray]) -> None:
        with np.errstate(all="ignore"):
            made = call.function(*[self._array(place, buffers) for place in call.operands])
        for place, result in zip(call.results, made):
            np.copyto(self._array(place, buffers), result, casting="unsafe")

    def _array(self, place: Place, buffers: list[np.ndarray]) -> np.ndarray:
        buffer, (shape, strides, offset) = place
        if 0 in shape:
            return np.empty(shape, buffer.dtype)
        size = buffer.dtype.itemsize
        start = self._offsets.get(buffer, 0) + offset * size
        return np.ndarray(
            shape, buffer.dtype, buffers[self._slots.get(buffer, 0)], start, [k * size for k in strides]
        )

    def _bad_index(self, workspace: np.ndarray) -> Error:
        site, index, length = workspace[:24].view(np.int64).tolist()
        if fail := self._sites[site - 1].fail:
            fail()
        if index == OVERFLOW:
            return overflowed(self._sites[site - 1].line)
        return BadIndexError(
            f"indexing: index {index} is out of bounds for an axis with size {length}.",
            f"Indices run from {-length} to {length - 1}.",
            self._sites[site - 1].line,
        )


def _described(step: Native | Call, names: dict[Code, str]) -> str:
    if isinstance(step, Call):
        return f"{step.name}, unfused"
    if step.stages:
        return "; and ".join(_described(x, names) for x in step.stages)
    where = " x ".join(map(str, step.extents)) + (f" in {step.chunks} chunks" if step.chunks > 1 else "")
    if isinstance(step.code, Scheduled):
        return f"{names[step.code]} over {where}: {step.code.kernel.summary()}"
    return f"{step.step.name if isinstance(step.step, Call) else 'matmul'} over {where}"


def _fitting(x: Any, buffer: Buffer) -> np.ndarray:
    """`x` as a kernel can take it: an ndarray, dense and aligned."""
    array = np.asarray(x)
    if (array.dtype.newbyteorder("="), array.size) != (buffer.dtype, buffer.size):
        raise ArgumentError(
            f"compile: an array of {buffer.size} {buffer.dtype} became one of {array.size} {array.dtype}.",
            "Do not resize an array while a compiled function uses it.",
        )
    return np.require(array, buffer.dtype, ["C", "A"]).view(buffer.dtype)
