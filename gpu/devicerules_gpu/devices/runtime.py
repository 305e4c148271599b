"""The little that a plan needs from a GPU, and the two settings that change how it runs."""

import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from devicerules_gpu.shapes import Array, DType

THREADS = 256
"""In every block; the prelude has the same number."""

OPTIONS = ("-std=c++17", "--fmad=false")
"""Without contraction, a value that two kernels compute is the same in both, as ties in a maximum need."""


class Source(NamedTuple):
    name: str
    text: str


class Matrices(NamedTuple):
    """All in elements."""

    by_columns: bool
    leading: int
    stride: int
    start: int


class Gemm(NamedTuple):
    a: Matrices
    b: Matrices
    result: Matrices
    rows: int
    columns: int
    terms: int
    batch: int


Launch = tuple[Any, int, np.ndarray]
"""A loaded kernel, a number of blocks, and the arguments as 64-bit words."""


class Runtime(Protocol):
    """Everything happens on the current GPU and the current stream, and nothing waits for either."""

    def load(self, source: Source) -> Any: ...

    def address(self, x: Array) -> int: ...

    def view(self, x: Array, start: int, shape: Sequence[int], strides: Sequence[int], dtype: DType) -> Array:
        """An array in the memory of `x`, which it keeps alive. `start` and `strides` count bytes."""

    def launch(self, launches: Sequence[Launch]) -> None: ...

    def multiply(self, gemm: Gemm, a: Array, b: Array, result: Array) -> None:
        """The matrices count their starts from the first elements of these arrays. The result is by rows."""

    def capture(self, launches: Sequence[Launch]) -> Callable[[], None]:
        """A function that replays these launches as a graph. None of them runs now."""

    def stream(self) -> Hashable | None:
        """Names the current stream; None while the caller is capturing it."""


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "0") not in ("", "0")


def deterministic() -> bool:
    return _is_set("DEVICERULES_DETERMINISTIC")


def replays_graphs() -> bool:
    return _is_set("DEVICERULES_CUDA_GRAPHS")
