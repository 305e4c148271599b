"""From what a user passes to what primitives take: one device, NumPy's dtypes, equal ranks, plain axes."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from devicerules.core.context import context
from devicerules.core.primitive import NUMBERS, Value, mixed_devices, spec_of
from devicerules.core.tracer import PYTHON_TYPES, Number, Tracer, View, is_array, like_of, read
from devicerules.numpy._dtypes import plain_dtype
from devicerules.rules.vocabulary import aligned, op
from devicerules_gpu import shapes
from devicerules_gpu.devices import CPU, Device
from devicerules_gpu.devices.base import spec
from devicerules_gpu.dtypes import is_floating, is_inexact, is_numeric
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, AxisError, NoRuleError
from devicerules_gpu.indexing import Index
from devicerules_gpu.shapes import DType, Shape
from devicerules_gpu.sizes.size import Size, as_length, as_number
from devicerules_gpu.sizes.spans import span

BOOL, INTP = np.dtype(bool), np.dtype(np.int64)

Kind = Any
"""A dtype; or `int`, `float` or `complex` for a Python number, which adapts to the arrays that it meets."""


class Operands(NamedTuple):
    values: list[Value]
    kinds: tuple[Kind, ...]
    device: Device


def operands(name: str, arguments: Sequence[Any], device: Device | None = None) -> Operands:
    """Read the arguments. Numbers stay numbers, and lists become arrays beside the others."""
    values: list[Value] = []
    kinds: list[Kind] = []
    kind: Kind
    for x in arguments:
        if type(x) is Size:
            x = as_number(x)
        if type(x) in NUMBERS:
            value, kind = x, BOOL if type(x) is bool else type(x)
        elif not isinstance(x, Tracer) and isinstance(x, np.generic) and is_numeric(x.dtype):
            value, kind = x.item(), x.dtype
        else:
            value = read(x) if is_array(x) else from_nested(name, x, device or home(arguments))
            like = spec_of(value)
            kind = PYTHON_TYPES[like.dtype.kind] if type(x) is Number and like.dtype != BOOL else like.dtype
            if like.device is not device and device is not None:
                raise mixed_devices(name, [device, like.device])
            device = like.device
        values.append(value)
        kinds.append(kind)
    return Operands(values, tuple(kinds), device or context.device or context.home)


def _first_array(x: Any) -> Any:
    if isinstance(x, (Tracer, Size)):
        return as_number(x)
    if isinstance(x, (list, tuple)):
        return next((found for item in x if (found := _first_array(item)) is not None), None)
    return x if type(x) not in NUMBERS and is_array(x) and not isinstance(x, np.generic) else None


def home(x: Any) -> Device:
    """The device of the first array in these nested lists, or else the one that new arrays go to."""
    found = _first_array(x)
    return (context.device or context.home) if found is None else like_of(found).device


def upload(host: np.ndarray, device: Device) -> Value:
    host = host.astype(device.nearest(host.dtype), copy=False)
    value = np.array(host) if device is CPU else device.upload(host)
    return value if context.graph is None else context.graph.constant(value)


def from_nested(name: str, nested: Any, device: Device, dtype: Any = None) -> Value:
    """The array for nested lists of numbers, arrays and tracers."""
    if type(nested) is Size:
        return op.cast(nested, INTP if dtype is None else dtype)
    if _first_array(nested) is not None:
        rows = operands(name, nested, device)
        dtype = promoted(rows, weak=False) if dtype is None else dtype
        parts = [as_array(x, rows.device, dtype) for x in rows.values]
        if len({part.shape for part in parts}) > 1:
            raise ArgumentError(
                f"{name}: a list holds arrays of different shapes: {[x.shape for x in parts]}."
            )
        return joined([op.reshape(part, (1, *part.shape)) for part in parts], 0)
    host = np.asarray(nested, dtype)
    if not is_numeric(host.dtype):
        raise ArgumentTypeError(f"{name}: expected an array or a number, but got a {type(nested).__name__}.")
    return upload(host, device)


def joined(parts: Sequence[Value], axis: int) -> Value:
    lengths = tuple([part.shape[axis] for part in parts])
    return op.concatenate(*parts, axis, _places(parts[0].shape[:axis], lengths))


@functools.lru_cache(maxsize=64)
def _places(before: Shape, lengths: Shape) -> tuple[Index, ...]:
    spans = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return tuple([Index((("slice", (*map(span, before), span(*ends))),)) for ends in spans])


def positions_along(lengths: Shape, axis: int, device: Device) -> Value:
    """0, 1, 2, ... along one axis, in a shape that broadcasts against `lengths`."""
    return op.positions(spec(tuple(n if k == axis else 1 for k, n in enumerate(lengths)), INTP, device))


def promoted(given: Operands, weak: bool = True) -> DType:
    kinds = [kind() if weak and isinstance(kind, type) else kind for kind in given.kinds]
    return given.device.nearest(
        functools.reduce(np.result_type, sorted(kinds, key=lambda kind: type(kind) in NUMBERS), BOOL)
    )


def as_array(value: Value, device: Device, dtype: DType) -> Value:
    return (
        op.full(op.cast(value, dtype), spec((), dtype, device))
        if type(value) in NUMBERS
        else op.cast(value, dtype)
    )


def _alike(arguments: Sequence[Any]) -> bool:
    """Whether all are traced arrays of one dtype and device, which need no converting."""
    kinds = {x._like.scalar if type(x) is Tracer or type(x) is View else None for x in arguments}
    return len(kinds) == 1 and None not in kinds


def arrays(name: str, *arguments: Any, weak: bool = False) -> list[Value]:
    """The arguments as arrays of their common dtype. With `weak`, Python numbers adapt to the arrays."""
    if _alike(arguments):
        return list(map(read, arguments))
    given = operands(name, arguments)
    dtype = promoted(given, weak)
    return [as_array(value, given.device, dtype) for value in given.values]


def arrays_as(name: str, arguments: Sequence[Any], dtype: Any, casting: Any) -> list[Value]:
    """The same, but in `dtype` if there is one. The rule `casting` must allow each cast."""
    if dtype is None and casting in ("same_kind", "safe", "unsafe"):
        return arrays(name, *arguments)
    given = operands(name, arguments)
    wanted = promoted(given, weak=False) if dtype is None else dtype_for(dtype, given.device)
    for kind in given.kinds:
        if not np.can_cast(kind, wanted, casting):
            raise ArgumentTypeError(
                f"{name}: casting={casting!r} does not allow {np.dtype(kind)} to become {wanted}.",
                "Cast with astype first.",
            )
    return [as_array(value, given.device, wanted) for value in given.values]


def array_of(name: str, x: Any) -> Value:
    if isinstance(x, Tracer) or (is_array(x) and not isinstance(x, np.generic)):
        return read(x)
    return arrays(name, x)[0]


def inexact(x: Value) -> Value:
    like = spec_of(x)
    return x if is_inexact(like.dtype) else op.cast(x, like.device.nearest(np.dtype(float)))


def conformed(name: str, given: Operands, dtypes: Sequence[DType]) -> list[Value]:
    """Operands for an elementwise primitive: of these dtypes, of one rank, and not all numbers."""
    present = [value.shape for value in given.values if type(value) not in NUMBERS]
    rank = len(shapes.broadcast(name, present)) if present else 0
    values = [aligned(_converted(value, dtype), rank) for value, dtype in zip(given.values, dtypes)]
    if not present:
        values[-1] = as_array(values[-1], given.device, dtypes[-1])
    return values


def _converted(value: Value, dtype: DType) -> Value:
    if type(value) in NUMBERS and is_floating(dtype):
        return float(value)
    return op.cast(value, dtype)


def dtype_for(dtype: Any, device: Device) -> DType:
    """The dtype that the user means on this device. MLX's own dtypes are understood too."""
    resolved = np.dtype(plain_dtype(dtype))
    if not is_numeric(resolved):
        raise ArgumentTypeError(f"{resolved} is not a numeric dtype.")
    return device.nearest(resolved)


def axis_of(name: str, axis: Any, rank: int) -> int:
    if not -rank <= (axis := operator.index(axis)) < rank:
        raise AxisError(f"{name}: axis {axis} is out of bounds for an array of {rank} dimensions.")
    return axis % rank


def axes_of(name: str, axis: Any, rank: int) -> tuple[int, ...]:
    """Axes in the order given; None means all."""
    if axis is None or (
        rank == 0 and not isinstance(axis, (tuple, list, float)) and axis in (0, -1)
    ):  # NumPy lets a scalar have these axes
        return tuple(range(rank))
    axes = tuple([axis_of(name, k, rank) for k in (axis if isinstance(axis, (tuple, list)) else (axis,))])
    if len(set(axes)) < len(axes):
        raise ArgumentError(f"{name}: axis {axis} names an axis twice.")
    return axes


def shape_of(shape: Any) -> Shape:
    is_sequence = isinstance(shape, (tuple, list, range)) or (is_array(shape) and shape.shape)
    return tuple(map(as_length, shape)) if is_sequence else (as_length(shape),)


def is_integer(x: Any) -> bool:
    """Whether `x` is one integer, in any form."""
    return isinstance(x, int) or (is_array(x) and not x.shape and like_of(x).dtype.kind in "iu")


def unsupported(name: str, **given: bool) -> None:
    """Raise for the first of these arguments that was given. None is ever ignored."""
    for argument, was_given in given.items():
        if was_given:
            raise NoRuleError(f"{name}: the argument {argument}= is not supported.", "Leave it out.")
