"""Compares two large arrays on all threads, at the speed of memory."""

from functools import lru_cache

import numpy as np

from devicerules_gpu.ir.layout import Layout
from devicerules_gpu.ir.loops import Access, Buffer, Expressions, Loop, Sink
from devicerules_gpu.ir.program import Place, Program
from devicerules_gpu.shapes import DType
from devicerules_gpu.targets.cpu.plan import Plan
from devicerules_gpu.targets.cpu.workspace import Workspaces

_workspaces = Workspaces()


def have_same_bits(x: np.ndarray, y: np.ndarray) -> bool:
    """They must be alike in shape and dtype, and are not copied if both are in C's order."""
    bits = np.dtype(f"u{x.itemsize}")
    return not _difference(x.size, bits)([x.view(bits), y.view(bits)])[0]


@lru_cache(maxsize=64)
def _difference(size: int, bits: DType) -> Plan:
    e, given, found = Expressions(), [Buffer(bits, size) for _ in range(2)], Buffer(bits, 1)
    changed = e.apply("bitwise_xor", *[e.load(Access(x, 0, (1,))) for x in given])
    loop = Loop((size,), [Sink("max", Access(found, 0, (0,)), changed, fresh=True)])
    return Plan(Program([loop], given, [Place(found, Layout.dense(()))], e), _workspaces).link()
