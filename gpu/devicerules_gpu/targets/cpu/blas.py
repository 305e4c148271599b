"""Matrix products as launches, through the BLAS that SciPy ships.

OpenBLAS's own threads spin after each product, and would take the cores from our kernels. So while a plan
runs it is held to one thread, and our pool shares the product out. Another BLAS keeps its own threads.
"""

import ctypes
import importlib.machinery
import importlib.util
import itertools
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from devicerules_gpu.ir.loops import INT64, Buffer
from devicerules_gpu.ir.program import Place, Product, leading_dimension
from devicerules_gpu.targets.cpu import jit
from devicerules_gpu.targets.cpu.builder import Builder, Value, Vectors

_WORTH_A_THREAD = 1 << 19  # multiplications
_MOST_PIECES, _LEAST_PIECE = 32, 1 << 15  # elements of a result; each piece copies its operands again
_WORDS = 21  # of one run of calls


def _scipys_blas() -> Any:
    """`scipy.linalg.cython_blas` alone: the rest of its package would take 0.2 s and 16 MB."""
    import scipy

    name, folders = "scipy.linalg.cython_blas", [os.path.join(root, "linalg") for root in scipy.__path__]
    found = importlib.machinery.PathFinder.find_spec(name, folders)
    if "scipy.linalg" in sys.modules or found is None or found.loader is None:
        return importlib.import_module(name)
    module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    sys.modules.pop(name, None)  # or a later import would not bind it to its package
    return module


class _Library:
    _users = _before = 0

    def __init__(self) -> None:
        cython_blas = _scipys_blas()
        name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
            ("PyCapsule_GetName", ctypes.pythonapi)
        )
        unpack = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        capsules = {"f": cython_blas.__pyx_capi__["sgemm"], "d": cython_blas.__pyx_capi__["dgemm"]}
        self.gemm = {char: unpack(capsule, name_of(capsule)) for char, capsule in capsules.items()}
        linked = ctypes.CDLL(cython_blas.__file__)
        prefixes = [p for p in ("scipy_openblas", "openblas") if hasattr(linked, f"{p}_set_num_threads")]
        self.controllable = bool(prefixes)
        if prefixes:
            self._get, self._set = (
                getattr(linked, f"{prefixes[0]}_{verb}_num_threads") for verb in ("get", "set")
            )
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        if self._users:
            self._set(self._before)
        self._lock, self._users, self._before = threading.Lock(), 0, 1

    def __enter__(self) -> None:
        with self._lock:
            if self.controllable:
                if not self._users:
                    self._before = self._get()
                    self._set(1)
                self._users += 1

    def __exit__(self, *error: Any) -> None:
        with self._lock:
            if self.controllable:
                self._users -= 1
                if not self._users:
                    self._set(self._before)


_library = cache(_Library)


def library() -> _Library:
    with jit.lock:  # two threads must not load it at once
        return _library()


def on_one_thread(function: Callable[..., int]) -> Callable[..., int]:
    blas = library()

    def held(*arguments: Any) -> int:
        with blas:
            return function(*arguments)

    return held


class Gemm(NamedTuple):
    def source(self, vectors: Vectors) -> str:
        return _source()


def _source() -> str:
    """A kernel whose arguments are a count and that many runs of gemm calls, which its chunks share."""
    b = Builder()

    def slot(words: str, k: Value | int) -> str:
        return b.raw(f"getelementptr i64, ptr {words}, {b.constant(k) if isinstance(k, int) else k}")

    def word(words: str, k: int) -> Value:
        return b.emit(f"load i64, ptr {slot(words, k)}", INT64)

    count, chunk = word("%arguments", 0), Value(b, "%chunk", INT64)
    first, last = (b.emit(f"udiv {count * (chunk + k)}, %chunks", INT64) for k in (0, 1))
    with b.loop(first, last) as k:
        run = slot("%arguments", k * _WORDS + 1)
        gemm = b.raw(f"load ptr, ptr {slot(run, 0)}")
        with b.loop(b.constant(0), word(run, 1)) as repeat:
            # Fortran takes every argument by reference, so most point straight into the run.
            arguments = [slot(run, at) for at in range(2, 8)]
            for at in (9, 13, 17):
                buffer = b.raw(f"load ptr, ptr {slot('%buffers', word(run, at))}")
                matrix = b.raw(
                    f"getelementptr i8, ptr {buffer}, {word(run, at + 1) + repeat * word(run, at + 2)}"
                )
                arguments += [*([slot(run, 8)] if at == 17 else []), matrix, slot(run, at + 3)]
            b.lines.append(f"call void {gemm}({', '.join(f'ptr {x}' for x in arguments)})")
    return b.function("@kernel(ptr %arguments, ptr %buffers, i64 %chunk, i64 %chunks)")


def threads_for(multiplications: int, threads: int) -> int:
    return max(min(threads, multiplications // _WORTH_A_THREAD), 1)


def launch(product: Product) -> tuple[list[int | Buffer], int]:
    """The arguments and the number of chunks."""
    a, b, c = product[:3]
    *batch, rows, columns = c.layout.shape
    depth, dtype = a.layout.shape[-1], c.buffer.dtype
    most = threads_for(prod(batch) * rows * columns * depth, _MOST_PIECES) if library().controllable else 1
    pieces = _pieces(batch[-1] if batch else 1, rows, columns, most)
    layouts = [x.layout.broadcast((*batch, *x.layout.shape[-2:])) for x in product[:3]]
    one = int(np.ones((), dtype).view(f"i{dtype.itemsize}"))
    (a_by_columns, _), (b_by_columns, _) = dimensions = [_leading(a), _leading(b)]
    runs: list[int | Buffer] = []
    for outer in itertools.product(*map(range, batch[:-1])):
        for matrices, some_rows, some_columns in pieces:
            # Row-major C = A B is column-major C' = B' A'.
            runs += [
                library().gemm[dtype.char],
                len(matrices),
                ord("NT"[b_by_columns]),
                ord("NT"[a_by_columns]),
            ]
            runs += [len(some_columns), len(some_rows), depth, one, one * product.accumulates]
            corners = [(0, some_columns.start), (some_rows.start, 0), (some_rows.start, some_columns.start)]
            leading = [dimensions[1][1], dimensions[0][1], columns]
            for place, layout, corner, distance in zip(
                (b, a, c), (layouts[1], layouts[0], layouts[2]), corners, leading
            ):
                at = (*outer, matrices.start, *corner) if batch else corner
                offset = layout.offset + sum(k * stride for k, stride in zip(at, layout.strides))
                step = layout.strides[-3] if batch else 0
                runs += [place.buffer, offset * dtype.itemsize, step * dtype.itemsize, distance]
    return [len(runs) // _WORDS, *runs], min(most, len(runs) // _WORDS)


def _leading(place: Place) -> tuple[bool, int]:
    found = leading_dimension(place.layout)
    assert found is not None
    return found


def _pieces(matrices: int, rows: int, columns: int, most: int) -> list[tuple[range, ...]]:
    """Halve the batch, and then the longer side. BLAS's rounding depends on the cuts, so they are fixed."""
    whole = matrices, rows, columns
    each, count = list(whole), 1
    while 2 * count <= most and (count == 1 or each[0] > 1 or prod(each) >= 2 * _LEAST_PIECE):
        axis = 0 if each[0] > 1 else 1 if each[1] >= each[2] else 2
        unit = 16 if axis else 1
        each[axis], count = -(-each[axis] // (2 * unit)) * unit, 2 * count
    cuts = [
        [range(start, min(start + n, length)) for start in range(0, length, n)]
        for length, n in zip(whole, each)
    ]
    return list(itertools.product(*cuts))
