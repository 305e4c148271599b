"""The little that a plan needs from a GPU, and the two settings that change how it runs."""

import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import numpy as np

from devicerules_gpu.devices.base import Array
from devicerules_gpu.kernels.cuda.products import Gemm
from devicerules_gpu.kernels.cuda.source import Source
from devicerules_gpu.spec import DType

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
