"""Times the steps of a plan, also inside native loops, by a launch after each that reads the clock."""

import ctypes
import itertools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from devicerules_gpu.ir.costs import Timing, cost_of, joined
from devicerules_gpu.ir.program import Call, Repeat
from devicerules_gpu.targets.cpu import jit
from devicerules_gpu.targets.cpu.builder import SIGNATURE, Builder, Variable, Vectors
from devicerules_gpu.targets.cpu.fitting import Fitted, Native, is_nest
from devicerules_gpu.targets.cpu.nests import is_small


class _Tick(NamedTuple):
    """It adds the nanoseconds since the last tick to an account, and counts its runs there."""

    def source(self, vectors: Vectors) -> str:
        b = Builder()

        def word(pointer: str, k: int) -> Variable:
            return Variable(b.raw(f"getelementptr i64, ptr {pointer}, i64 {k}"), b.constant(0))

        read, last, account = (b.raw(f"load ptr, ptr {word('%arguments', k).name}") for k in range(3))
        reading = b.allocate("[2 x i64]")
        b.raw(f"call i32 {read}(i32 {time.CLOCK_MONOTONIC}, ptr {reading})")
        now = word(reading, 0).get() * 10**9 + word(reading, 1).get()
        word(account, 0).set(word(account, 0).get() + (now - word(last, 0).get()))
        word(account, 1).set(word(account, 1).get() + 1)
        word(last, 0).set(now)
        return b.function(f"@kernel{SIGNATURE}")


class Stopwatch:
    def __init__(self) -> None:
        self._last, self._unused = np.zeros(1, np.int64), np.zeros(2, np.int64)
        self._accounts: list[tuple[list[Any], np.ndarray]] = []
        self._read = jit.address_of(ctypes.CDLL(None).clock_gettime)

    def timed(self, steps: list[Fitted]) -> list[Fitted]:
        return [self._tick(self._unused), *self._with_ticks(steps, in_nest=False)]

    def _with_ticks(self, steps: list[Fitted], in_nest: bool) -> list[Fitted]:
        """The small kernels of a nest melt into each other, so those that are adjacent share an account."""
        found: list[Fitted] = []
        for melts, group in itertools.groupby(steps, lambda x: in_nest and type(x) is Native and is_small(x)):
            for some in [list(group)] if melts else [[step] for step in group]:
                if isinstance(loop := some[0], Repeat):
                    found.append(loop._replace(steps=self._with_ticks(loop.steps, in_nest or is_nest(loop))))
                else:
                    self._accounts.append((some, account := np.zeros(2, np.int64)))
                    found += [*some, self._tick(account)]
        return found

    def _tick(self, account: np.ndarray) -> Native:
        return Native(_Tick(), [self._read, self._last.ctypes.data, account.ctypes.data])

    def timings(
        self, call: Callable[[], Any], is_enough: Callable[[int], bool], describe: Callable[[Any], str]
    ) -> list[Timing]:
        """The medians over the calls."""
        readings: list[np.ndarray] = []
        while not is_enough(len(readings)):
            call()
            readings.append(np.array([account for _, account in self._accounts]))
        medians = np.median(np.diff(readings, axis=0), axis=0).tolist()
        return [
            Timing(
                describe(some[0]) if len(some) == 1 else f"{len(some)} small kernels in a loop",
                joined([cost_of(x) if type(x) is Call else x.cost() for x in some]),
                int(runs),
                nanoseconds / 1e9,
            )
            for (some, _), (nanoseconds, runs) in zip(self._accounts, medians)
        ]
