"""The primitives on one library's arrays, as far as NumPy's spelling serves them all."""

import importlib
import operator
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from math import prod
from types import FrameType
from typing import Any

import numpy as np

from devicerules_gpu.devices.runtime import Runtime
from devicerules_gpu.dtypes import BFLOAT16, SINGLE, is_half
from devicerules_gpu.errors import ArgumentError
from devicerules_gpu.indexing import Index, Key, Step, as_slices, diagonal_span, out_of_range
from devicerules_gpu.shapes import Array, Axes, DType, Shape
from devicerules_gpu.sizes.size import estimate
from devicerules_gpu.updates import COMBINERS, UPDATES
from devicerules_gpu.windows import Windows

SPECIAL = frozenset({"erf", "erfc", "gammaln", "digamma", "hurwitz"})
"""Elementwise. Their rules also state a value, which serves where a device's library has none."""

NUMERICAL = SPECIAL | frozenset(
    """inv solve solve_lower solve_upper det adjugate slogdet cholesky qr eigvalsh eigh eigh_upper eig
    svdvals svd svd_adjoint svdbasis fft adjugate_slope cumprod recurrence""".split()
)
"""The primitives that `numerics/` takes from a numerical library."""

CONVOLUTIONS = frozenset({"convolve", "convolve_back", "correlate"})

_NOTHING = nullcontext()
_OPERATORS: dict[str, Callable[..., Array]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
}


_SMALL = 1 << 14


class Spec:
    """A shape, a dtype and a device: all that `similar` needs. Make one with `spec`."""

    __slots__ = ("device", "dtype", "light", "scalar", "shape", "size")

    def __init__(self, shape: Shape, dtype: DType, device: "Device") -> None:
        self.shape, self.dtype, self.device = shape, dtype, device
        self.size = prod(shape)
        self.scalar: Spec = spec((), dtype, device) if shape else self
        self.light = dtype.char in "fd" and estimate(self.size) <= _SMALL and device.name == "cpu"
        """Real, on the CPU and so small that allocating costs less than tracking who owns a buffer."""

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}] on {self.device.name}"

    def with_shape(self, shape: Shape) -> "Spec":
        return spec(shape, self.dtype, self.device)

    def with_dtype(self, dtype: Any) -> "Spec":
        return spec(self.shape, np.dtype(dtype), self.device)


# Equal specs are nearly always one object, so hot paths compare them with `is`.
spec = lru_cache(maxsize=1 << 14)(Spec)


class Device:
    """A method is the primitive of its name. Any other primitive is the library's function of that name."""

    name: str
    lib: Any
    shapes_may_depend_on_data = False
    shares_host_memory = False
    fuses_from = sys.maxsize
    """From this many elements on, eager mode uses the compiler's kernels."""
    runtime: Runtime | None = None
    """What launches CUDA kernels on these arrays, if anything does."""

    def __repr__(self) -> str:
        return self.name

    def native(self, name: str) -> Callable[..., Array] | None:
        if name in UPDATES:
            return lambda x, value, index, *_: self.update(UPDATES[name], self.writable(x), value, index)
        if name in CONVOLUTIONS:  # not NumPy's functions of these names
            return None
        if name in NUMERICAL:
            module = self.name if self.name in ("cpu", "cuda", "mlx") else "strict"
            library = importlib.import_module(f"{__package__}.numerics.{module}").library(self)
            return library.special_function(name) if name in SPECIAL else getattr(library, name)
        return getattr(self, name, None) or _OPERATORS.get(name) or getattr(self.lib, name, None)

    def convolution(self, name: str, like: Spec, windows: Windows) -> Callable[[Array, Array], Array] | None:
        """The library's own function for one of the words for convolution, if it takes this case."""
        return None

    def spec(self, x: Array) -> Spec:
        return spec(x.shape, x.dtype, self)

    def nearest(self, dtype: DType) -> DType:
        """The dtype that stands in for `dtype` here."""
        return dtype

    def tracing(self, foreign: tuple[type, ...]) -> AbstractContextManager[None]:
        """While this lasts, the operators of our arrays defer to operands of the `foreign` types."""
        return _NOTHING

    def beside(self, arrays: Sequence[Any]) -> AbstractContextManager[Any]:
        """While this lasts, work goes to the GPU that holds these arrays, if there are several GPUs."""
        return _NOTHING

    def type_shown_to(self, frame: FrameType) -> type | None:
        """The type that a traced array may pose as, to the code that this frame is running."""
        return type(self.empty((0,), np.dtype(bool)))

    def stop_gradient(self, x: Array) -> Array:
        """`x`, with no derivative to the library's own transforms, if it has any."""
        return x

    # Making and moving

    def upload(self, host: np.ndarray) -> Array:
        return self.lib.array(host)

    def download(self, x: Array) -> np.ndarray:
        raise NotImplementedError

    def empty(self, shape: Shape, dtype: DType) -> Array:
        return self.lib.empty(shape, dtype)

    def full(self, shape: Shape, dtype: DType, number: complex) -> Array:
        return self.lib.full(shape, number, dtype)

    def positions(self, shape: Shape, dtype: DType) -> Array:
        """Each element's own position in row-major order."""
        return self.lib.arange(prod(shape), dtype=dtype).reshape(shape)

    def copy(self, x: Array) -> Array:
        return x.copy(order="C")

    def writable(self, x: Array) -> Array:
        """What to give `update`, for `x` to stay as it is."""
        return self.copy(x)

    def snapshot(self, x: Array) -> Array:
        """`x` as it is now, whatever its owner writes to it later.

        Only a host read could tell whether an earlier copy still serves, and a copy for each use in a loop
        would fill the device, so a large array is trusted to stay as it is.
        """
        return self.copy(x) if x.nbytes <= 1 << 20 else x

    def cast(self, x: Array, dtype: DType) -> Array:
        return x.astype(dtype)

    def owns(self, x: Array) -> bool:
        """Whether `x` is a buffer in its own right and no view."""
        return x.base is None

    def overlap(self, x: Array, y: Array) -> bool:
        """Whether a write to `x` could change `y`."""
        return type(x) is type(y) and bool(self.lib.may_share_memory(x, y))

    # Views

    def slice(self, x: Array, key: Key) -> Array:
        return x[(*as_slices(key), ...)]

    def transpose(self, x: Array, order: tuple[int, ...]) -> Array:
        return x.transpose(order)

    def reshape(self, x: Array, shape: Shape) -> Array:
        return x.reshape(shape)

    def broadcast(self, x: Array, shape: Shape) -> Array:
        return self.lib.broadcast_to(x, shape)

    def diagonal(self, x: Array, offset: int) -> Array:
        if diagonal_span(x.shape[-2], x.shape[-1], offset)[2] == 0:
            x, offset = x[..., :0, :0], 0
        return x.diagonal(offset, x.ndim - 2, x.ndim - 1)

    def view(self, x: Array, steps: tuple[Step, ...]) -> Array:
        for kind, argument in steps:
            x = getattr(self, kind)(x, argument)
        return x

    def where(self, condition: Array, x: Any, y: Any) -> Array:
        """CuPy turns bfloat16 into float32 here, and so does NumPy if `x` is a Python float."""
        chosen = self.lib.where(condition, x, y)
        if (
            chosen.dtype is SINGLE
            and getattr(x, "dtype", BFLOAT16) == getattr(y, "dtype", BFLOAT16) == BFLOAT16
        ):
            return self.cast(chosen, BFLOAT16)
        return chosen

    # Reductions

    def reduce(self, name: str, x: Array, axes: Axes) -> Array:
        return getattr(x, name)(axis=axes, keepdims=axes is not None)

    def widened(self, x: Array) -> Array:
        return self.cast(x, SINGLE) if is_half(self.spec(x).dtype) else x

    def accumulating(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """`function(*arrays)`, computed in float32 if they are all of one half precision."""
        dtype, *others = {self.spec(x).dtype for x in arrays}
        if others or not is_half(dtype):
            return function(*arrays)
        return self.cast(function(*map(self.widened, arrays)), dtype)

    def sum(self, x: Array, axes: Axes) -> Array:
        return self.accumulating(lambda x: self.reduce("sum", x, axes), x)

    def mean(self, x: Array, axes: Axes) -> Array:
        return self.accumulating(lambda x: self.reduce("mean", x, axes), x)

    def prod(self, x: Array, axes: Axes) -> Array:
        return self.accumulating(lambda x: self.reduce("prod", x, axes), x)

    def max(self, x: Array, axes: Axes) -> Array:
        return self.reduce("max", x, axes)

    def min(self, x: Array, axes: Axes) -> Array:
        return self.reduce("min", x, axes)

    def any(self, x: Array, axes: Axes) -> Array:
        return self.reduce("any", x, axes)

    def all(self, x: Array, axes: Axes) -> Array:
        return self.reduce("all", x, axes)

    def trace(self, x: Array) -> Array:
        return self.sum(self.diagonal(x, 0), None)

    def argmax(self, x: Array, axis: int) -> Array:
        return x.argmax(axis=axis, keepdims=True)

    def argmin(self, x: Array, axis: int) -> Array:
        return x.argmin(axis=axis, keepdims=True)

    def argsort(self, x: Array, axis: int) -> Array:
        return self.lib.argsort(self.widened(x), axis=axis, kind="stable")  # CuPy sorts no bfloat16

    def cumsum(self, x: Array, axis: int) -> Array:
        return self.accumulating(lambda x: self.lib.cumsum(x, axis=axis), x)

    def flip(self, x: Array, axis: int) -> Array:
        return x[(slice(None),) * axis + (slice(None, None, -1),)]

    def concatenate(self, *arguments: Any) -> Array:
        *parts, axis, _ = arguments
        return self.lib.concatenate(parts, axis=axis)

    def assignment(self, cost: Array) -> Array:
        """For each matrix of the batch, the rows and the columns of its cheapest matching."""
        return self.upload(_assign(self.download(cost)))

    # Reading and writing at an index

    def take(self, x: Array, arrays: tuple[Array, ...]) -> Array:
        raise NotImplementedError

    def put(self, kind: str, x: Array, value: Array, arrays: tuple[Array, ...]) -> Array:
        """Update `x` at integer arrays on its leading axes; in place if the library can."""
        raise NotImplementedError

    def getindex(self, x: Array, index: Index) -> Array:
        x = self.view(x, index.steps)
        return self.take(x, index.arrays) if index.arrays else x

    def getcopy(self, x: Array, index: Index) -> Array:
        return self.copy(self.getindex(x, index))

    def update(self, kind: str, x: Array, value: Array, index: Index) -> Array:
        """`x` with `value` set, added, ... at `index`. It may reuse the memory of `x`."""
        if not x.flags.c_contiguous:  # the reshapes of a path are views of row-major memory
            x = self.copy(x)
        target = self.view(x, index.steps)
        if index.arrays:
            self.put(kind, target, value, index.arrays)
        elif kind == "set":
            target[...] = value
        else:
            getattr(self.lib, COMBINERS[kind])(target, value, out=target)
        return x

    def set_in_place(self, x: Array, value: Array, index: Index) -> Array:
        return self.update("set", x, value, index)

    def add_in_place(self, x: Array, value: Array, index: Index) -> Array:
        return self.update("add", x, value, index)

    def check_range(self, shape: Shape, arrays: tuple[Array, ...]) -> None:
        """Raise if an index is out of range. This reads the host."""
        for axis, (length, array) in enumerate(zip(shape, arrays)):
            host = np.asarray(self.download(array))
            if (bad := host[(host >= length) | (host < -length)]).size:
                raise out_of_range(bad[0], axis, length)


def _assign(cost: np.ndarray) -> np.ndarray:
    from scipy.optimize import linear_sum_assignment

    batch, matrix = cost.shape[:-2], cost.shape[-2:]
    pairs = np.empty((2, prod(batch), min(matrix)), np.int64)
    for k, costs in enumerate(cost.reshape(prod(batch), *matrix)):
        try:
            pairs[0, k], pairs[1, k] = linear_sum_assignment(costs)
        except ValueError as error:
            which = f" {tuple(map(int, np.unravel_index(k, batch)))}" if batch else ""
            raise ArgumentError(
                f"linear_sum_assignment: matrix{which} of shape {matrix}: {error}.",
                "Costs may be infinite to forbid a pair, but not NaN, and some full matching must be finite.",
            ) from None
    return pairs.reshape(2, *batch, min(matrix))
