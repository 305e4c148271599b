"""MLX's arrays, on its default device. They are values: no slice is a view, and no update is in place."""

import copy
import re
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from math import prod
from typing import Any

import mlx.core as mx
import numpy as np

from devicerules_gpu.devices.base import Spec, spec
from devicerules_gpu.devices.guarded import Guarded, per_row
from devicerules_gpu.devices.mlx_convolutions import MlxConvolutions
from devicerules_gpu.devices.mlx_functions import MlxFunctions
from devicerules_gpu.devices.mlx_recording import is_exported
from devicerules_gpu.devices.mlx_transforms import MlxTransforms
from devicerules_gpu.devices.replacing import Replaced
from devicerules_gpu.dtypes import BFLOAT16, SINGLE, is_floating, is_half, is_inexact
from devicerules_gpu.errors import DeviceError, Error, Line, TracerError
from devicerules_gpu.indexing import Index, Key, Step, as_slices, diagonal_span
from devicerules_gpu.shapes import Array, DType, Shape, inverse
from devicerules_gpu.updates import COMBINERS, POSITION

if tuple(map(int, re.findall(r"\d+", mx.__version__))) < (0, 32, 5):  # 0.32.0 gets some writes wrong
    raise ImportError(f"MLX {mx.__version__} is too old")

_NAMES = """bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64
complex64""".split()
_TO_NUMPY = {getattr(mx, name): np.dtype(name) for name in _NAMES}
_PACKED_BYTES = 1 << 16  # half a million larger arrays would not fit in memory anyway
_TO_MLX = {dtype: own for own, dtype in _TO_NUMPY.items()}
_BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
_OPERATORS = [f"__{form}{name}__" for form in ("", "i") for name in _BINARY]
_OPERATORS += ["__lt__", "__le__", "__gt__", "__ge__", "__eq__", "__ne__"]
_BINDING_ERROR = re.compile(r"(?s)(\w+)\(\): incompatible function arguments.*\barray\b.*|Invalid type .*")


class Mlx(Guarded, MlxFunctions, MlxConvolutions, MlxTransforms):
    name = "mlx"
    lib = mx
    shares_host_memory = True

    def __init__(self) -> None:
        self._on_the_cpu = threading.Lock()
        """Held while a scatter has changed the default device, of which a process has only one."""

    def numpy_dtype(self, dtype: Any) -> DType:
        if dtype not in _TO_NUMPY:
            raise DeviceError(f"devicerules does not support {dtype}.", "Cast it: x.astype(mx.float32).")
        return _TO_NUMPY[dtype]

    def spec(self, x: Array) -> Spec:
        return spec(x.shape, self.numpy_dtype(x.dtype), self)

    def nearest(self, dtype: DType) -> DType:
        if dtype == np.complex128:
            return np.dtype(np.complex64)
        if dtype != np.float64:
            return dtype
        with self._on_the_cpu:
            return dtype if mx.default_device() == mx.cpu else np.dtype(np.float32)

    @contextmanager
    def tracing(self, foreign: tuple[type, ...]) -> Iterator[None]:
        """MLX's operators raise on a type they do not know, so they are wrapped for as long as needed."""
        try:
            with _deferring_to(foreign):
                yield
        except (TypeError, ValueError) as error:
            if refused := _refusal(error, foreign):
                raise refused from error
            raise

    def settle(self, arrays: Sequence[Array]) -> None:
        if self.is_transforming():  # MLX would refuse, or keep the graph all the same
            return
        # Metal allows 499,000 live buffers of whatever size, so small arrays move into shared ones.
        alike: dict[Any, dict[int, Array]] = {}
        for x in arrays:
            if 0 < x.nbytes <= _PACKED_BYTES:
                alike.setdefault((x.shape, x.dtype), {})[id(x)] = x
        for group in alike.values():
            if len(group) > 16:
                for x, part in zip(group.values(), mx.unstack(mx.stack(list(group.values())))):
                    x[...] = part
        mx.eval(arrays)

    # Making and moving

    def upload(self, host: np.ndarray) -> Array:
        if host.dtype == BFLOAT16:  # Python's buffers have no such format
            return mx.array(host.astype(SINGLE, order="C"), dtype=mx.bfloat16)
        return mx.array(np.array(host, order="C"), dtype=_TO_MLX[host.dtype])

    def download(self, x: Array) -> np.ndarray:
        try:
            mx.eval(x)
        except ValueError:
            if not self.is_transforming():
                raise
            raise TracerError(
                f"An array ({self.spec(x)}) has to be read on the host, but under mx.compile or mx.vmap "
                "it has no data.",
                "Use dr.compile, which can call the host. linear_sum_assignment takes a batch by itself.",
            ) from None
        return np.array(x.view(mx.uint16)).view(BFLOAT16) if x.dtype == mx.bfloat16 else np.array(x)

    def empty(self, shape: Shape, dtype: DType) -> Array:
        return mx.zeros(shape, _TO_MLX[dtype])

    def full(self, shape: Shape, dtype: DType, number: complex) -> Array:
        host = np.array(number, dtype)
        if self.misspells(number, dtype) and not is_exported():  # a view is no constant to mx.compile
            scalar = self.upload(host.reshape(1).view(np.uint8)).view(_TO_MLX[dtype]).reshape(())
        else:
            scalar = self.upload(host)
        return mx.full(shape, scalar) if shape else scalar

    def misspells(self, number: complex, dtype: DType) -> bool:
        """It writes -0.0 as the integer -0, and rounds a complex number, or fails if that is not finite."""
        return dtype.kind == "c" or (is_floating(dtype) and number == 0 and str(number)[0] == "-")

    def positions(self, shape: Shape, dtype: DType) -> Array:
        return mx.arange(prod(shape)).astype(_TO_MLX[dtype]).reshape(shape)

    def copy(self, x: Array) -> Array:
        return copy.copy(x) if is_exported() else mx.contiguous(x)

    def writable(self, x: Array) -> Array:
        return self.snapshot(x)

    def snapshot(self, x: Array) -> Array:
        return copy.copy(x)  # a second handle, which costs no operation

    def cast(self, x: Array, dtype: DType) -> Array:
        # MLX's own transforms would pass a gradient through an integer.
        return (x if is_inexact(dtype) else self.stop_gradient(x)).astype(_TO_MLX[dtype])

    def owns(self, x: Array) -> bool:
        return True  # no update can harm another array

    def overlap(self, x: Array, y: Array) -> bool:
        return x is y

    # Views

    def slice(self, x: Array, key: Key) -> Array:
        return x[as_slices(key)] if key else x

    def transpose(self, x: Array, order: tuple[int, ...]) -> Array:
        return mx.transpose(x, order) if order else x

    def diagonal(self, x: Array, offset: int) -> Array:
        return self.view(x, _as_strided(x.shape, offset))  # MLX's own is a gather

    # Reading and writing at an index. When the points outnumber the table, as a graph's edges do its nodes,
    # a spare row for those out of range costs less than a select over all of them.

    def take(self, x: Array, arrays: tuple[Array, ...]) -> Array:
        if not _outnumber(arrays, x):
            return super().take(x, arrays)
        padded, arrays = self._with_spare_row(x, arrays)
        return padded[arrays]

    def put(self, kind: str, x: Array, value: Array, arrays: tuple[Array, ...]) -> Array:
        if kind not in ("add", "mul") or not _outnumber(arrays, x):
            return super().put(kind, x, value, arrays)
        padded, arrays = self._with_spare_row(x, arrays)
        return self.scatter(kind, padded, value, arrays)[:-1]

    def guard(self, shape: Shape, arrays: tuple[Array, ...]) -> tuple[Array, tuple[Array, ...]]:
        # MLX's own transforms raise on an index that depends on what they differentiate.
        return super().guard(shape, tuple(map(self.stop_gradient, arrays)))

    def _set(self, x: Array, value: Array, arrays: tuple[Array, ...], valid: Array) -> Array:
        if not (mx.issubdtype(x.dtype, mx.inexact) and self.is_transforming()):
            return super()._set(x, value, arrays, valid)
        # To MLX's own transforms each of several writes to an element wins, so here the losers add nothing.
        winner, nothing = self.winners(x.shape, arrays, valid), self.full((), self.spec(x).dtype, -0.0)
        won = per_row(winner == self.positions(valid.shape, POSITION), value.ndim)
        written = self.scatter("add", mx.full(x.shape, nothing), mx.where(won, value, nothing), arrays)
        counts = mx.zeros(x.shape[: len(arrays)], mx.int32).at[arrays].add(valid.astype(mx.int32))
        return mx.where(per_row(counts > 0, x.ndim), written, x)

    def _with_spare_row(self, x: Array, arrays: tuple[Array, ...]) -> tuple[Array, tuple[Array, ...]]:
        valid, (rows, *rest) = self.guard(x.shape, arrays)
        spare = self.missing((1, *x.shape[1:]), self.spec(x).dtype)
        return mx.concatenate([x, spare]), (mx.where(valid, rows, x.shape[0]), *rest)

    def scatter(self, kind: str, x: Array, value: Array, arrays: tuple[Array, ...]) -> Array:
        if kind in ("add", "mul") and is_half(self.spec(x).dtype) and any(each.size > 1 for each in arrays):
            return self.accumulating(lambda x, value: _scattered(kind, x, value, arrays), x, value)
        if x.itemsize < 8 or (kind == "add" and x.dtype == mx.complex64):
            return _scattered(kind, x, value, arrays)
        # Metal scatters no other 8-byte values; the CPU stream works on the same memory.
        with self._on_the_cpu, mx.stream(mx.cpu):
            return _scattered(kind, x, value, arrays)

    def update(self, kind: str, x: Array, value: Array, index: Index) -> Array:
        nested, steps = [x], list[Step]()
        for given in index.steps:
            for step in _as_strided(nested[-1].shape, given[1]) if given[0] == "diagonal" else (given,):
                steps.append(step)
                nested.append(self.view(nested[-1], (step,)))
        part, dtype = nested.pop(), self.spec(x).dtype
        if part.size == 0 and not index.arrays:
            return x
        value = value.astype(x.dtype) if isinstance(value, mx.array) else self.full((), dtype, value)
        if index.arrays:
            part = self.put(kind, part, value, index.arrays)
        elif kind == "set":
            part = mx.broadcast_to(value, part.shape)
        elif steps and steps[-1][0] == "slice":  # with the part left unread, MLX can update in place
            part = getattr(nested.pop().at[as_slices(steps.pop()[1])], COMBINERS[kind])(value)
        else:
            part = getattr(mx, COMBINERS[kind])(part, value)
        for step in reversed(steps):
            part = self._write_back(nested.pop(), step, part)
        return part

    def _write_back(self, whole: Array, step: Step, part: Array) -> Array:
        """`whole`, with `part` in the place that `step` views."""
        kind, argument = step
        if kind == "reshape":
            return part.reshape(whole.shape)
        if kind == "transpose":
            return self.transpose(part, inverse(argument))
        spans = [
            range(item, item + 1) if type(item) is int else item for item in argument if item is not None
        ]
        if not spans:
            return part.reshape(whole.shape)
        whole = self.snapshot(whole)
        whole[as_slices(tuple(spans))] = part.reshape(*map(len, spans), *whole.shape[len(spans) :])
        return whole


def _scattered(kind: str, x: Array, value: Array, arrays: tuple[Array, ...]) -> Array:
    if kind != "set":
        return getattr(x.at[arrays], COMBINERS[kind])(value)
    x = copy.copy(x)
    x[arrays] = value
    return x


def _as_strided(shape: Shape, offset: int) -> tuple[Step, Step]:
    """A diagonal, as a slice of the flattened matrices."""
    *batch, rows, columns = shape
    row, column, length = diagonal_span(rows, columns, offset)
    start = row * columns + column
    span = range(start, start + length * (columns + 1) - columns, columns + 1)
    return ("reshape", (*batch, rows * columns)), ("slice", (*map(range, batch), span))


def _outnumber(arrays: tuple[Array, ...], x: Array) -> bool:
    return 0 < 2 * x.size <= prod(Index((), arrays).selected(x.shape)) and not is_exported()


@cache
def _deferring_to(foreign: tuple[type, ...]) -> Replaced:
    return Replaced({(mx.array, name): partial(_deferring, foreign=foreign) for name in _OPERATORS})


def _deferring(method: Any, foreign: tuple[type, ...]) -> Callable[[Any, Any], Any]:
    return lambda self, other: NotImplemented if isinstance(other, foreign) else method(self, other)


def _refusal(error: Exception, foreign: tuple[type, ...]) -> Error | None:
    """Our error for that of MLX's bindings, if they may have met one of the `foreign` types."""
    found = None if isinstance(error, Error) else _BINDING_ERROR.match(str(error))
    if not found or not any(name in found[0] for name in ("types: list", *(x.__module__ for x in foreign))):
        return None
    frame, number = list(traceback.walk_tb(error.__traceback__))[-1]
    return DeviceError(
        f"MLX's {found[1] or 'function'} refused its arguments. It cannot take a traced array.",
        "Use the functions of devicerules.numpy, devicerules.special and devicerules.nn in place of MLX's. "
        "Or give the function an mlx.nn.Module as an argument: then all of MLX's functions work.",
        Line(frame.f_code.co_filename, number),
    )


DEVICE = Mlx()
