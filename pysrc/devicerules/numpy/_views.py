"""Functions that give views: a write to the result reaches the original, as in NumPy."""

import operator
from math import prod
from typing import Any

import numpy as np

from devicerules.core import orders
from devicerules.core.context import context
from devicerules.core.tracer import (
    Number,
    Tracer,
    View,
    borrow,
    is_array,
    is_immutable,
    like_of,
    plain,
    read,
    wrap,
    wrap_array,
)
from devicerules.numpy._operands import array_of, axes_of, axis_of, shape_of
from devicerules.rules.vocabulary import op
from devicerules_gpu import shapes
from devicerules_gpu.errors import ArgumentError
from devicerules_gpu.indexing import Index, Step, resolve, shape_after
from devicerules_gpu.ir.layout import Layout
from devicerules_gpu.sizes.size import Size, divides, is_flexible

__all__ = """atleast_1d atleast_2d atleast_3d broadcast_arrays broadcast_to diagonal expand_dims flip fliplr
flipud matrix_transpose moveaxis ndim permute_dims ravel reshape shape size squeeze swapaxes
transpose""".split()


def viewable(name: str, x: Any) -> Any:
    """`x` as an array that views can refer to."""
    if isinstance(x, Tracer):
        return wrap_array(read(x)) if is_immutable(x) else x
    if is_array(x) and not isinstance(x, np.generic):
        return plain(x) if context.device is None else orders.laid_like(borrow(x), x)
    return wrap_array(array_of(name, x))


def view(x: Any, step: Step) -> Any:
    if not isinstance(x, Tracer):
        return like_of(x).device.view(x, (step,))
    result = View(x, Index((step,)), shape_after(x._like.shape, step))
    if step[0] == "transpose":
        result._permuted = True
    elif step[0] == "broadcast":
        result._writable = False
    return result


def _is_scalar(x: Any) -> bool:
    """Whether it is one of NumPy's. Its own methods give scalars again, where an array's give views."""
    return type(x) is not Number and is_immutable(x) if isinstance(x, Tracer) else isinstance(x, np.generic)


def sliced(x: Any, key: tuple[Any, ...]) -> Any:
    return view(x, ("slice", resolve(x.shape, key)))


def shape(a: Any) -> tuple[int, ...]:
    return tuple(a.shape) if is_array(a) else viewable("shape", a).shape


def ndim(a: Any) -> int:
    return len(shape(a))


def size(a: Any, axis: int | None = None) -> int:
    return prod(shape(a)[k] for k in axes_of("size", axis, ndim(a)))


def is_fortran(name: str, a: Any, order: str | None) -> bool:
    """Whether `order` means Fortran's for this array."""
    if order is not None and order.upper() not in ("C", "F", "A"):
        raise ArgumentError(f'{name}: order must be "C", "F" or "A", not {order!r}.')
    if order in ("A", "a"):
        layout = orders.layout_of(a)
        return not layout.contiguous and layout.transpose(tuple(range(len(a.shape)))[::-1]).contiguous
    return order in ("F", "f")


def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    wanted = shape_of(shape)
    if not wanted and _is_scalar(a):
        return a
    a = viewable("reshape", a)
    if order != "C" and is_fortran("reshape", a, order):
        return transpose(reshape(transpose(a), wanted[::-1], copy=copy))
    count, known = prod(a.shape), prod(n for n in wanted if n != -1)
    if (
        wanted.count(-1) == 1
        and known
        and (divides(known, count) or (type(count), type(known)) == (Size, int))
    ):
        wanted = tuple([count // known if n == -1 else n for n in wanted])
    if prod(wanted) != count or any(n < 0 for n in wanted):
        raise ArgumentError(f"reshape: an array of shape {a.shape} cannot take the shape {wanted}.")
    if copy or not _reshapes_in_place(a, wanted):
        if copy is False:
            raise ArgumentError(f"reshape: shape {wanted} needs a copy of this view, but copy=False.")
        return wrap_array(op.reshape(op.copy(read(a)), wanted))
    return view(a, ("reshape", wanted))


def _reshapes_in_place(a: Any, wanted: shapes.Shape) -> bool:
    if (
        type(a) is View
        and Layout.dense(a._base._like.shape).follow((*a._index.steps, ("reshape", wanted))) is None
    ):
        return False
    has_gaps = (
        a._store is not None and a._store.layout is not None
        if isinstance(a, Tracer)
        else type(a) is np.ndarray
    )
    return not has_gaps or orders.layout_of(a).reshape(wanted) is not None


def ravel(a: Any, order: str = "C") -> Any:
    a = viewable("ravel", a)
    if order in ("K", "k"):
        a = transpose(a, orders.visiting_order(a))
    elif order != "C" and is_fortran("ravel", a, order):
        a = transpose(a)
    return reshape(a, -1, copy=not orders.layout_of(a).contiguous or None)


def transpose(a: Any, axes: Any = None) -> Any:
    if _is_scalar(a) and (axes is None or not shape_of(axes)):
        return a
    a = viewable("transpose", a)
    rank = len(a.shape)
    order = tuple(range(rank))[::-1] if axes is None else axes_of("transpose", shape_of(axes), rank)
    if len(order) != rank:
        raise ArgumentError(f"transpose: axes {axes} do not match an array of shape {a.shape}.")
    return view(a, ("transpose", order))


permute_dims = transpose


def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    order = list(range(ndim(a)))
    first, second = axis_of("swapaxes", axis1, len(order)), axis_of("swapaxes", axis2, len(order))
    order[first], order[second] = second, first
    return transpose(a, order)


def matrix_transpose(x: Any, /) -> Any:
    return swapaxes(x, -1, -2)


def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    rank = ndim(a)
    sources, destinations = axes_of("moveaxis", source, rank), axes_of("moveaxis", destination, rank)
    if len(sources) != len(destinations):
        raise ArgumentError(f"moveaxis: source {source} and destination {destination} differ in length.")
    order = [axis for axis in range(rank) if axis not in sources]
    for to, axis in sorted(zip(destinations, sources)):
        order.insert(to, axis)
    return transpose(a, order)


def expand_dims(a: Any, axis: Any) -> Any:
    lengths, added = iter(shape(a)), len(axis) if isinstance(axis, (tuple, list)) else 1
    axes = axes_of("expand_dims", axis, ndim(a) + added)
    return reshape(a, [1 if k in axes else next(lengths) for k in range(ndim(a) + added)])


def squeeze(a: Any, axis: Any = None) -> Any:
    lengths = shape(a)
    for n in filter(is_flexible, lengths if axis is None else ()):
        raise n.dimensions.refusal(f"squeeze drops an axis of length {n} only when that is 1", "Pass axis=.")
    axes = [k for k in axes_of("squeeze", axis, len(lengths)) if axis is not None or lengths[k] == 1]
    if any(lengths[k] != 1 for k in axes):
        raise ArgumentError(f"squeeze: axis {axis} of shape {lengths} does not have length 1.")
    return reshape(a, [n for k, n in enumerate(lengths) if k not in axes])


def _each(arrays: tuple[Any, ...], new_shape: Any) -> Any:
    results = tuple(reshape(a, new_shape(shape(a))) for a in arrays)
    return results[0] if len(results) == 1 else results


def atleast_1d(*arys: Any) -> Any:
    return _each(arys, lambda s: shapes.padded(s, 1))


def atleast_2d(*arys: Any) -> Any:
    return _each(arys, lambda s: shapes.padded(s, 2))


def atleast_3d(*arys: Any) -> Any:
    return _each(arys, lambda s: s if len(s) > 2 else (*shapes.padded(s, 2), 1))


def broadcast_to(array: Any, shape: Any) -> Any:
    array, wanted = viewable("broadcast_to", array), shape_of(shape)
    if not shapes.fits(array.shape, wanted) or any(n < 0 for n in wanted):
        raise ArgumentError(f"broadcast_to: shape {array.shape} does not broadcast to {wanted}.")
    return view(reshape(array, shapes.padded(array.shape, len(wanted))), ("broadcast", wanted))


def broadcast_arrays(*args: Any) -> tuple[Any, ...]:
    common = shapes.broadcast("broadcast_arrays", [shape(a) for a in args] or [()])
    return tuple(
        viewable("broadcast_arrays", a) if shape(a) == common else broadcast_to(a, common) for a in args
    )


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    if ndim(a) < 2:
        raise ArgumentError(f"diagonal: needs at least two dimensions, but the shape is {shape(a)}.")
    a = viewable("diagonal", a)
    if axes_of("diagonal", (axis1, axis2), len(a.shape)) != (len(a.shape) - 2, len(a.shape) - 1):
        a = moveaxis(a, (axis1, axis2), (-2, -1))
    return view(a, ("diagonal", operator.index(offset)))


def flip(m: Any, axis: Any = None) -> Any:
    m = viewable("flip", m)
    axes = axes_of("flip", axis, len(m.shape))
    if not m.shape:
        return wrap(op.copy(read(m))) if isinstance(m, Tracer) or type(m) is not np.ndarray else m[()]
    return sliced(m, tuple(slice(None, None, -1 if k in axes else 1) for k in range(len(m.shape))))


def fliplr(m: Any) -> Any:
    return flip(m, axis_of("fliplr", 1, ndim(m)))


def flipud(m: Any) -> Any:
    return flip(m, axis_of("flipud", 0, ndim(m)))
