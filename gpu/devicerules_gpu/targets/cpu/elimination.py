"""Small systems, inverses, determinants and Cholesky factors, in a kernel that a native loop can call.

Like NumPy, it computes in float64 and exchanges rows. Whether LAPACK finds a singular matrix depends on
how it rounds, so here a pivot with no right digit counts as zero.
"""

from contextlib import AbstractContextManager
from math import prod
from typing import Any, NamedTuple

import numpy as np

from devicerules_gpu.ir.kernel import Site
from devicerules_gpu.ir.layout import Layout
from devicerules_gpu.ir.program import Call
from devicerules_gpu.shapes import DType
from devicerules_gpu.targets.cpu.builder import SIGNATURE, Builder, Value, Variable, Vectors
from devicerules_gpu.targets.cpu.parallel import Split

_NAMES = frozenset({"solve", "solve_lower", "solve_upper", "inv", "det", "slogdet", "cholesky"})
_LARGEST, _WIDEST = 16, 48  # the matrix, and it with the right-hand sides
_DOUBLE = np.dtype(np.float64)
_PLACES_AT, _PLACE_WORDS = 5, 5


class Elimination(NamedTuple):
    name: str
    dtype: DType

    def source(self, vectors: Vectors) -> str:
        return _Writer(*self).b.function(f"@kernel{SIGNATURE}")


def launch(call: Call) -> tuple[Elimination, list[Any], int, int] | None:
    """The kernel, its arguments, its chunks and its work; or None if the call is not for it."""
    if call.name not in _NAMES:
        return None
    places, (result,) = [*call.results, *call.operands], call.results
    (*batch, _, columns), n, dtype = result.layout.shape, places[1].layout.shape[-1], result.buffer.dtype
    sides = columns if call.name == "inv" or len(places) > 2 else 0
    is_real = dtype.char in "fd" and all(x.buffer.dtype == dtype for x in places)
    if not is_real or not prod(result.layout.shape) or not 0 < n <= _LARGEST or n + sides > _WIDEST:
        return None
    count, words = prod(batch), []
    for k, (buffer, layout) in enumerate(places):
        sizes = layout.shape[-2:]
        if (flat := layout.broadcast((*batch, *sizes)).reshape((count, *sizes))) is None:
            return None
        flat = _mirrored(flat, is_matrix=k == 1) if call.name == "solve_lower" else flat
        words += [buffer, flat.offset * dtype.itemsize, *flat.strides]

    def fail() -> None:
        call.function(*[np.zeros(x.layout.shape, dtype) for x in call.operands])

    work = 16 * count * n * (n + 2) * (n + sides)
    share = Split(0, count, count).share(work)
    code = Elimination(call.name.replace("lower", "upper"), dtype)
    return code, [count, share, n, sides, Site(None, fail), *words], -(-count // share), work


def _mirrored(layout: Layout, is_matrix: bool) -> Layout:
    """With its equations and its unknowns in reverse, a lower triangle is an upper one."""
    count, rows, columns = map(range, layout.shape)
    return layout.slice((count, rows[::-1], columns[::-1] if is_matrix else columns))


class _Writer:
    def __init__(self, name: str, dtype: DType) -> None:
        b = self.b = Builder()
        count, share, self._n, sides, self._site = map(b.word, range(_PLACES_AT))
        self._dtype, self._width, n = dtype, self._n + sides, self._n
        self._table = b.allocate(f"[{_LARGEST * _WIDEST} x double]")
        first = Value(b, "%chunk", count.dtype) * share
        with b.loop(first, b.apply("minimum", first + share, count)) as self._matrix:
            with self._over(0, n) as i:
                with self._over(0, n) as j:
                    self._at(i, j).set(b.cast(self._element(1, i, j).get(), _DOUBLE))
                with self._over(0, sides) as j:
                    given = self._element(2, i, j).get() if name.startswith("solve") else i.equals(j)
                    self._at(i, n + j).set(b.cast(given, _DOUBLE))
            if name == "cholesky":
                self._factorise()
            elif name in ("det", "slogdet"):
                self._measure(self._eliminate(), is_split=name == "slogdet")
            else:
                if name != "solve_upper":
                    self._eliminate()
                self._substitute()

    def _over(self, start: Value | int, stop: Value) -> AbstractContextManager[Value]:
        return self.b.loop(stop.like(start), stop)

    def _at(self, row: Value, column: Value) -> Variable:
        return Variable(
            self.b.element(self._table, row * _WIDEST + column, _DOUBLE), self.b.constant(0, _DOUBLE)
        )

    def _element(self, place: int, row: Value, column: Value) -> Variable:
        """Of the result, the matrix or the right-hand sides."""
        b = self.b
        slot, start, *strides = (b.word(_PLACES_AT + _PLACE_WORDS * place + k) for k in range(_PLACE_WORDS))
        offset = self._matrix * strides[0] + row * strides[1] + column * strides[2]
        return Variable(b.element(b.buffer(slot, start), offset, self._dtype), b.constant(0, self._dtype))

    def _give(self, row: Value, column: Value, value: Value) -> None:
        self._element(0, row, column).set(self.b.cast(value, self._dtype))

    def _fail_if(self, condition: Value) -> None:
        with self.b.leaving_if(condition):
            Variable(self.b.raw("load ptr, ptr %buffers"), self._site).set(self._site)

    def _unless_noise(self, pivot: Value, cancelled: Value) -> Value:
        """Zero, if the pivot is no more than the rounding of what was subtracted to get it."""
        b = self.b
        noise = cancelled * b.cast(self._n, _DOUBLE) * (4 * float(np.finfo(_DOUBLE).eps))
        return b.select(b.apply("abs", pivot) < noise, 0, pivot)

    def _eliminate(self) -> Value:
        """Leaves an upper triangle. Gives the sign of the exchanges."""
        b, n, at = self.b, self._n, self._at
        sign = b.variable(b.constant(1, _DOUBLE))
        with self._over(0, n) as k:
            best, largest = b.variable(k), b.variable(b.apply("abs", at(k, k).get()))
            with self._over(k + 1, n) as i:
                size = b.apply("abs", at(i, k).get())
                best.set(b.select(size > largest.get(), i, best.get()))
                largest.set(b.select(size > largest.get(), size, largest.get()))
            sign.set(b.select(best.get().equals(k), sign.get(), -sign.get()))
            with self._over(0, self._width) as j:
                upper, lower = at(k, j).get(), at(best.get(), j).get()
                at(best.get(), j).set(upper)
                at(k, j).set(lower)
            cancelled = b.variable(b.constant(0, _DOUBLE))
            with self._over(0, k) as j:
                cancelled.set(cancelled.get() + b.apply("abs", at(k, j).get() * at(j, k).get()))
            at(k, k).set(pivot := self._unless_noise(at(k, k).get(), cancelled.get()))
            with self._over(b.select(pivot.equals(0), n, k + 1), n) as i:
                at(i, k).set(factor := at(i, k).get() / pivot)
                with self._over(k + 1, self._width) as j:
                    at(i, j).set(at(i, j).get() - factor * at(k, j).get())
        return sign.get()

    def _substitute(self) -> None:
        b, n, at = self.b, self._n, self._at
        with self._over(0, n) as turn:
            i = n - 1 - turn
            self._fail_if((pivot := at(i, i).get()).equals(0))
            with self._over(n, self._width) as j:
                rest = b.variable(at(i, j).get())
                with self._over(i + 1, n) as k:
                    rest.set(rest.get() - at(i, k).get() * at(k, j).get())
                at(i, j).set(solution := rest.get() / pivot)
                self._give(i, j - n, solution)

    def _measure(self, exchanges: Value, is_split: bool) -> None:
        b, zero = self.b, self.b.constant(0)
        sign, logarithm = b.variable(exchanges), b.variable(exchanges.like(0))
        with self._over(0, self._n) as k:
            pivot = self._at(k, k).get()
            sign.set(b.select(pivot.equals(0), 0, b.select(pivot < 0, -sign.get(), sign.get())))
            logarithm.set(logarithm.get() + b.library("log", b.apply("abs", pivot)))
        is_singular = sign.get().equals(0)
        found = b.select(is_singular, 0, sign.get()), b.select(is_singular, -np.inf, logarithm.get())
        for row, value in enumerate(found if is_split else [found[0] * b.library("exp", found[1])]):
            self._give(b.constant(row), zero, value)

    def _factorise(self) -> None:
        b, n, at = self.b, self._n, self._at
        with self._over(0, n) as j:
            given = at(j, j).get()
            with self._over(j, n) as i, self._over(0, j) as k:
                at(i, j).set(at(i, j).get() - at(i, k).get() * at(j, k).get())
            square = self._unless_noise(at(j, j).get(), (given - at(j, j).get()) * 0.125)
            self._fail_if(b.apply("less_equal", square, square.like(0)))
            root = b.apply("sqrt", square)
            with self._over(0, n) as i:
                at(i, j).set(b.select(i < j, 0, b.select(i.equals(j), root, at(i, j).get() / root)))
                self._give(i, j, at(i, j).get())
