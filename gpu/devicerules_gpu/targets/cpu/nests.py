"""Renders a nest of sequential loops as one kernel.

The small kernels of a turn are inlined, with their arguments as constants, and their small buffers become
variables, which LLVM keeps in registers. The other kernels are called.
"""

from collections.abc import Callable
from math import prod
from typing import Any

from devicerules_gpu.ir.kernel import SHORT, Site
from devicerules_gpu.ir.loops import INT64, Buffer
from devicerules_gpu.ir.program import Repeat, flattened
from devicerules_gpu.targets.cpu.builder import SIGNATURE, Builder, Variable, Vectors
from devicerules_gpu.targets.cpu.fitting import Entry, Native, buffers_of, work_of
from devicerules_gpu.targets.cpu.render import Scheduled

_FEW = 4
_MOST_INLINED = 256  # launches
_WORTH_LEAVING = 1 << 20  # scalar operations; a shorter loop ends even after a bad index or Ctrl-C


class Nest:
    def __init__(self, loop: Repeat, vectors: Vectors, number_of: Callable[[Site], int]) -> None:
        self._b, self._vectors, self._number_of = Builder(), vectors, number_of
        self._definitions: list[str] = []
        self.arguments: list[Any] = []
        launches = list(flattened(loop.steps))
        self._inlined = {id(x) for x in [x for x in launches if is_small(x)][:_MOST_INLINED]}
        shared = {buffer for x in launches if id(x) not in self._inlined for buffer in buffers_of(x)}
        self._pointers = {buffer: self._address(buffer) for buffer in dict.fromkeys(buffers_of(loop))}
        homes = {x: pointer for x, pointer in self._pointers.items() if x.size <= SHORT and x not in shared}
        for buffer, home in homes.items():
            self._pointers[buffer] = self._b.allocate(f"[{_bytes(buffer)} x i8], align 64")
            self._copy(buffer, home, self._pointers[buffer])
        self._status = self._b.raw("load ptr, ptr %buffers")
        # Inlined kernels report here, where LLVM can follow a bad index straight out of the nest.
        self._report = self._b.allocate("[3 x i64]")
        Variable(self._report, self._b.constant(0)).set(self._b.constant(0))
        self._repeat(loop)
        for buffer in loop.state():
            if buffer in homes:
                self._copy(buffer, self._pointers[buffer], homes[buffer])
        self.source = self._b.function(f"@kernel{SIGNATURE}") + "\n".join(self._definitions)

    def _word(self, k: int) -> str:
        return self._b.raw(f"getelementptr i64, ptr %arguments, i64 {k}")

    def _address(self, buffer: Buffer) -> str:
        slot, offset = (self._b.word(len(self.arguments) + k) for k in (0, 1))
        self.arguments += (buffer, 0)
        return self._b.buffer(slot, offset)

    def _copy(self, buffer: Buffer, source: str, target: str) -> None:
        arguments = [("ptr", target), ("ptr", source), ("i64", str(_bytes(buffer))), ("i1", "false")]
        self._b.call("llvm.memcpy.p0.p0.i64", "void", arguments)

    def _repeat(self, loop: Repeat) -> None:
        b = self._b
        counter, limit = (Variable(self._pointers[x], b.constant(0)) for x in loop.state()[:2])
        if loop.most is not None:  # it changes nothing, but lets LLVM drop the checks of indices
            limit.set(b.apply("minimum", limit.get(), b.constant(min(loop.most, 1 << 62))))
        with b.repeating(lambda: counter.get() < limit.get()):
            if work_of(loop) >= _WORTH_LEAVING:
                b.leave_if(~b.emit(f"load volatile i64, ptr {self._status}", INT64).equals(0))
            for step in loop.steps:
                if type(step) is Repeat:
                    self._repeat(step)
                elif id(step) in self._inlined:
                    self._inline(step)
                else:
                    self._call(step)

    def _call(self, launch: Native) -> None:
        function, arguments = (self._word(len(self.arguments) + k) for k in (0, 1))
        self.arguments += (Entry(launch.code), *launch.arguments)
        self._launch(self._b.raw(f"load ptr, ptr {function}"), arguments, "%buffers")

    def _inline(self, launch: Native) -> None:
        assert isinstance(code := launch.code, Scheduled)
        b, name = self._b, f"@step{len(self._definitions)}"
        slots = {buffer: k for k, buffer in enumerate(dict.fromkeys(buffers_of(launch)), start=1)}
        words = [slots[x] if type(x) is Buffer else self._number_of(x) if type(x) is Site else x
                 for x in launch.arguments]  # fmt: skip
        # A vector of a few elements would go through memory whenever they are rearranged.
        # So would a buffer that is loaded with a mask.
        vectors = self._vectors._replace(
            lanes=self._vectors.lanes * (launch.extents[-1] > _FEW), masked=False
        )
        kernel = code._replace(kernel=code.kernel._replace(extents=tuple(launch.extents))).rendered(vectors)
        b.declarations |= kernel.declarations
        listed = ", ".join(f"i64 {x}" for x in words)
        self._definitions.append(
            f"{name}.arguments = private constant [{len(words)} x i64] [{listed}]\n"
            + kernel.definition(f"internal void {name}{SIGNATURE} alwaysinline")
        )
        buffers = b.allocate(f"[{1 + len(slots)} x ptr]")
        for k, pointer in enumerate([self._report, *map(self._pointers.__getitem__, slots)]):
            b.lines.append(f"store ptr {pointer}, ptr {b.raw(f'getelementptr ptr, ptr {buffers}, i64 {k}')}")
        self._launch(name, f"{name}.arguments", buffers)
        with b.leaving_if(~Variable(self._report, b.constant(0)).get().equals(0)):
            self._copy(Buffer(INT64, 3), self._report, self._status)

    def _launch(self, function: str, arguments: str, buffers: str) -> None:
        self._b.lines.append(f"call void {function}(ptr {arguments}, ptr {buffers}, i64 0, i64 1)")


def is_small(launch: Native) -> bool:
    return (
        type(launch.code) is Scheduled and launch.extents[-1] <= SHORT and prod(launch.extents) <= 4 * SHORT
    )


def _bytes(buffer: Buffer) -> int:
    return buffer.size * buffer.dtype.itemsize
