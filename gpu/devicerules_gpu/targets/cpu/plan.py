"""A program made ready for the CPU: tables of launches, with Python only where a call needs it."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from devicerules_gpu.errors import ArgumentError, BadIndexError
from devicerules_gpu.ir import memory
from devicerules_gpu.ir.kernel import Kernel, Site
from devicerules_gpu.ir.loops import Buffer, Loop
from devicerules_gpu.ir.merging import merged
from devicerules_gpu.ir.program import Call, Place, Product, Program, Step
from devicerules_gpu.targets.cpu import blas, jit, threads
from devicerules_gpu.targets.cpu.parallel import launches, operations
from devicerules_gpu.targets.cpu.render import render
from devicerules_gpu.targets.cpu.workspace import WORTH_REUSING, Workspaces, results

_STATUS_BYTES = 64
_LONG = 1 << 32  # scalar operations, some tenths of a second's worth: from here on, Ctrl-C must not wait

_addresses: dict[tuple[jit.Jit, Kernel | None], int] = {}


class _Native(NamedTuple):
    kernel: Kernel | None
    """None for a matrix product."""
    arguments: list[Any]
    chunks: int
    own_arguments: int
    extents: Any


class Plan:
    def __init__(self, program: Program, workspaces: Workspaces) -> None:
        self._workspaces = workspaces
        self._long = sum(map(_operations, program.steps)) >= _LONG
        self._steps = self._fitted(program)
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
        uses = [[x for x in _buffers(step) if x not in self._slots] for step in self._steps]
        self._offsets, self.workspace_bytes = memory.arrange(uses, _STATUS_BYTES)
        self.temporaries = list(self._offsets)
        self._parallel = any(type(step) is _Native and step.chunks > 1 for step in self._steps)
        self._multiplies = any(type(step) is _Native and step.kernel is None for step in self._steps)
        self._sites: list[Site] = []
        self._segments: list[tuple[int, Call | None, np.ndarray]] = []

    @staticmethod
    def _fitted(program: Program) -> list[_Native | Call]:
        steps: list[_Native | Call] = []
        count = threads.count()
        for step in merged(program):
            if isinstance(step, Loop):
                for launch, chunks, private in launches(step, program.expressions, count):
                    own = launch.arguments
                    steps.append(_Native(launch.kernel, own + private, chunks, len(own), launch.extents))
            elif isinstance(step, Product):
                extents = (*step.result.layout.shape, step.a.layout.shape[-1])
                steps.append(_Native(None, *blas.launch(step, count), 0, extents))
            else:
                steps.append(step)
        return steps

    # Explaining

    def _names(self) -> dict[Kernel, tuple[str, int]]:
        kernels = {
            step.kernel: step.own_arguments for step in self._steps if type(step) is _Native and step.kernel
        }
        return {kernel: (f"kernel {k}", own) for k, (kernel, own) in enumerate(kernels.items())}

    def sources(self) -> dict[str, str]:
        return {
            name: render(kernel, own, jit.host().vectors) for kernel, (name, own) in self._names().items()
        }

    def describe(self) -> list[str]:
        names, lines = self._names(), []
        for step in self._steps:
            if isinstance(step, Call):
                lines.append(f"{step.name}, unfused")
                continue
            where = " x ".join(map(str, step.extents)) + (
                f" in {step.chunks} chunks" if step.chunks > 1 else ""
            )
            if step.kernel is None:
                lines.append(f"matmul over {where}")
                continue
            work = dict.fromkeys(x.name for x in step.kernel.instructions if x.name not in ("load", "number"))
            sinks = ", ".join(("scatter " if w.address.gathers else "") + w.kind for w in step.kernel.writes)
            lines.append(f"{names[step.kernel][0]} over {where}: {' '.join(work) or 'copy'} -> {sinks}")
        return lines

    # Running

    def link(self) -> "Plan":
        """Compile the kernels that are new, and write the tables."""
        host, table = jit.host(), list[int]()
        for step in (*self._steps, None):
            if not isinstance(step, _Native):
                words = np.array([self._described.ctypes.data, *table, 0], np.int64)
                self._segments.append((words.ctypes.data, step, words))
                table = []
                continue
            address = _addresses.get((host, step.kernel))
            if address is None:
                source = (
                    render(step.kernel, step.own_arguments, host.vectors) if step.kernel else blas.source()
                )
                address = _addresses[host, step.kernel] = host.address(source)
            table += (address, step.chunks, 3 + len(step.arguments))
            table += self._words(step.arguments)
        self._steps, self._run = [], threads.run_interruptibly if self._long else threads.runner()
        if self._multiplies:
            self._run = blas.on_one_thread(self._run)
        return self

    def _words(self, arguments: list[Any]) -> list[int]:
        words = list(arguments)
        for k, argument in enumerate(arguments):
            if type(argument) is Buffer:
                words[k] = self._slots.get(argument, 0)
                words[k + 1] += self._offsets.get(argument, 0)
            elif type(argument) is Site:
                self._sites.append(argument)
                words[k] = len(self._sites)
        return words

    def __call__(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        workspace = self._workspaces.take(self.workspace_bytes)
        outputs = [new(shape, dtype) for new, shape, dtype in self._outputs]
        buffers = [workspace, *inputs, *outputs]
        pool = threads.pool() if self._parallel else 0
        try:
            for table, call, _ in self._segments:
                while status := self._run(table, buffers, pool):
                    if status != threads.UNFIT:
                        raise self._bad_index(workspace)
                    buffers[1:] = map(_fitting, buffers[1:], self._slots)
                if call:
                    self._call(call, buffers)
        finally:
            self._workspaces.give_back(workspace)
        return outputs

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

    def _bad_index(self, workspace: np.ndarray) -> BadIndexError:
        site, index, length = workspace[:24].view(np.int64).tolist()
        return BadIndexError(
            f"indexing: index {index} is out of bounds for an axis with size {length}.",
            f"Indices run from {-length} to {length - 1}.",
            self._sites[site - 1].line,
        )


def _fitting(x: Any, buffer: Buffer) -> np.ndarray:
    """`x` as a kernel can take it: an ndarray, dense and aligned."""
    array = np.asarray(x)
    if (array.dtype.newbyteorder("="), array.size) != (buffer.dtype, buffer.size):
        raise ArgumentError(
            f"compile: an array of {buffer.size} {buffer.dtype} became one of {array.size} {array.dtype}.",
            "Do not resize an array while a compiled function uses it.",
        )
    return np.require(array, buffer.dtype, ["C", "A"]).view(buffer.dtype)


def _operations(step: Step) -> int:
    if isinstance(step, Product):  # BLAS does several in the time that a kernel does one
        return prod(step.result.layout.shape) * step.a.layout.shape[-1] // 4
    return operations(step) if isinstance(step, Loop) else 0


def _buffers(step: _Native | Call) -> list[Buffer]:
    if isinstance(step, Call):
        return [place.buffer for place in (*step.operands, *step.results)]
    return [x for x in step.arguments if type(x) is Buffer]
