"""What this processor can do at best, measured with all the threads that a plan would use."""

import time
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from devicerules_gpu.dtypes import SINGLE
from devicerules_gpu.ir.layout import Layout
from devicerules_gpu.ir.loops import Access, Buffer, Expressions, Loop, Sink
from devicerules_gpu.ir.program import Place, Program
from devicerules_gpu.targets.cpu import jit, threads
from devicerules_gpu.targets.cpu.builder import SIGNATURE, Builder, Vectors
from devicerules_gpu.targets.cpu.fitting import Entry
from devicerules_gpu.targets.cpu.plan import Plan
from devicerules_gpu.targets.cpu.workspace import Workspaces

_TURNS, _CHAINS = 1 << 16, 12
_FEWEST_BYTES, _MOST_BYTES = 1 << 20, 1 << 28


def _fastest(call: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 12 or sum(times) < 0.05:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


@lru_cache(maxsize=64)
def bandwidth(size: int) -> float:
    """Bytes a second, for a copy that touches about so many. That depends on which cache they fit in."""
    count = min(max(size, _FEWEST_BYTES), _MOST_BYTES) // 8
    e, source, target = Expressions(), Buffer(SINGLE, count), Buffer(SINGLE, count)
    copy = Loop((count,), [Sink("set", Access(target, 0, (1,)), e.load(Access(source, 0, (1,))))])
    plan = Plan(Program([copy], [source], [Place(target, Layout.dense((count,)))], e), Workspaces()).link()
    x = np.ones(count, SINGLE)
    return 8 * count / _fastest(lambda: plan([x]))


class _Multiplications(NamedTuple):
    """Independent chains of multiplications and additions, all in registers."""

    def source(self, vectors: Vectors) -> str:
        b = Builder()
        totals = [b.variable(b.constant(k, SINGLE, vectors.lanes)) for k in range(_CHAINS)]
        with b.loop(b.constant(0), b.constant(_TURNS)):
            for total in totals:
                total.set(b.intrinsic("fmuladd", total.get(), total.like.like(0.75), total.like.like(1.5)))
        kept = b.allocate(totals[0].like.type)
        b.lines += [f"store volatile {total.get()}, ptr {kept}" for total in totals]
        return b.function(f"@kernel{SIGNATURE}")


@cache
def peak() -> float:
    """Operations on float32 a second."""
    chunks = 4 * threads.count()
    table = np.array([0, 0, Entry(_Multiplications()).address(), chunks, 3, 0], np.int64)
    workspace = [np.zeros(64, np.uint8)]
    seconds = _fastest(lambda: threads.runner()(table.ctypes.data, workspace, threads.pool()))
    return 2 * _TURNS * _CHAINS * jit.host().vectors.lanes * chunks / seconds
