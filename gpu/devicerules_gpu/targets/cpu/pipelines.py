"""Steps that depend on each other only row by row run together, a block of rows at a time.

So each finds in the cache what the last has left: the passes of a softmax, or a product and what follows it.
"""

from collections.abc import Iterable, Sequence
from math import gcd
from typing import NamedTuple

from devicerules_gpu.ir.loops import Buffer
from devicerules_gpu.ir.overwriting import can_fail
from devicerules_gpu.ir.program import Call, Repeat, Step, reads, writes
from devicerules_gpu.targets.cpu.builder import SIGNATURE, Builder, Vectors
from devicerules_gpu.targets.cpu.parallel import MOST_CHUNKS, WORTH_A_CHUNK, Split

_BLOCK_BYTES = 1 << 18
_FEWEST_ROWS, _MOST_STAGES = 8, 12
_WORTH_SHARING = 1 << 15  # bytes

Periods = dict[Buffer, int | None]
"""For each buffer of a step: p, if turn k of n touches only the elements whose place modulo p lies in the
k-th of n equal parts of p. Steps that agree on it can take the same fractions of their turns together."""


class Stage(NamedTuple):
    step: Step
    split: Split
    periods: Periods
    work: int


def period(axes: Iterable[tuple[int, int]], offset: int, extent: int, stride: int) -> int | None:
    """Of an access with this extent and stride along the divided loop, and `axes` along the others."""
    if stride <= 0:
        return None
    whole = extent * stride
    reaches = [(n - 1) * step for n, step in axes if step % whole]
    first, last = (offset % whole + sum(pick(x, 0) for x in reaches) for pick in (min, max))
    return whole if first >= 0 and last < stride else None


def agreed(pairs: Iterable[tuple[Buffer, int | None]]) -> Periods:
    found: Periods = {}
    for buffer, each in pairs:
        found[buffer] = each if found.get(buffer, each) == each else None
    return found


class Pipeline:
    def __init__(self, homes: dict[Buffer, Buffer]) -> None:
        """`homes` has the results that go into an argument's memory, which no error may leave changed."""
        self.stages: list[Stage] = []
        self._homes = homes
        self._periods: Periods = {}
        self._written: set[Buffer] = set()

    def takes(self, stage: Stage) -> bool:
        """Whether the stage can be the next, and gains from that."""
        stages, periods = [*self.stages, stage], self._periods_of(stage)
        if self._overwrites(stage.step) and any(can_fail(x.step) for x in self.stages):
            return False
        if (
            len(stages) > _MOST_STAGES
            or min(_rows(stages), _most_chunks(stages)) < 2
            or _rows(stages) < _FEWEST_ROWS
        ):
            return False
        if _fewest_chunks(stages) > _most_chunks(stages):
            return False
        shared = self._periods.keys() & periods.keys()
        local = {x for x in shared if periods[x] and periods[x] == self._periods[x]}
        conflicts = shared & {*self._written, *map(self._memory, writes(stage.step))}
        return conflicts <= local and bool(conflicts or any(_bytes(x) >= _WORTH_SHARING for x in local))

    def ignores(self, step: Step) -> bool:
        """Whether the step may run first."""
        if isinstance(step, (Call, Repeat)) or self._overwrites(step):
            return False
        is_ready = self._written.isdisjoint(map(self._memory, reads(step)))
        return is_ready and self._periods.keys().isdisjoint(writes(step))

    def add(self, stage: Stage) -> None:
        self.stages.append(stage)
        self._periods = agreed([*self._periods.items(), *self._periods_of(stage).items()])
        self._written.update(map(self._memory, writes(stage.step)))

    def _memory(self, buffer: Buffer) -> Buffer:
        return self._homes.get(buffer, buffer)

    def _periods_of(self, stage: Stage) -> Periods:
        return agreed([(self._memory(x), each) for x, each in stage.periods.items()])

    def _overwrites(self, step: Step) -> bool:
        return not self._homes.keys().isdisjoint(writes(step))

    def shares(self) -> list[int]:
        """The turns that each stage takes in one chunk."""
        stages, rows = self.stages, _rows(self.stages)
        work = sum(x.work for x in stages)
        for_threads = min(work // WORTH_A_CHUNK, MOST_CHUNKS)
        # No operation moves more than a few bytes, however large the buffers are.
        for_cache = min(sum(_bytes(x) for x, each in self._periods.items() if each), 2 * work) // _BLOCK_BYTES
        chunks = max(min(max(for_threads, for_cache), _most_chunks(stages)), 1)
        block = min(-(-rows // (1 << chunks.bit_length() - 1)), rows // _fewest_chunks(stages))
        block -= block % 16 if block > 64 and any(x.split.unit > 1 for x in stages) else 0
        return [block * (x.split.extent // rows) for x in stages]


def _rows(stages: Sequence[Stage]) -> int:
    return gcd(*[x.split.extent for x in stages])


def _most_chunks(stages: Sequence[Stage]) -> int:
    return min(_rows(stages), *[x.split.most_chunks for x in stages])


def _fewest_chunks(stages: Sequence[Stage]) -> int:
    return max(-(-x.split.extent // (x.split.most_turns or x.split.extent)) for x in stages)


def _bytes(buffer: Buffer) -> int:
    return buffer.size * buffer.dtype.itemsize


class InTurn(NamedTuple):
    """It runs one chunk of several launches. They are listed as in a table, but without their chunks."""

    def source(self, vectors: Vectors) -> str:
        b = Builder()
        at = b.variable(b.constant(0))
        status = b.raw("load ptr, ptr %buffers")
        with b.repeating(lambda: ~b.word(at.get()).equals(0)):
            b.leave_if(~b.emit(f"load volatile i64, ptr {status}", at.like.dtype).equals(0))
            kernel = b.raw(f"inttoptr {b.word(at.get())} to ptr")
            arguments = b.element("%arguments", at.get() + 2, at.like.dtype)
            b.lines.append(f"call void {kernel}(ptr {arguments}, ptr %buffers, i64 %chunk, i64 %chunks)")
            at.set(at.get() + b.word(at.get() + 1))
        return b.function(f"@kernel{SIGNATURE}")
