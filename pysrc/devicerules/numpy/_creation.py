"""New arrays. They go to the device of `like=`; without it, to that of the running transform's inputs."""

import operator
from typing import Any

import numpy as np

from devicerules.core import orders
from devicerules.core.context import context
from devicerules.core.primitive import NUMBERS, Value, mixed_devices, spec_of
from devicerules.core.tracer import Tracer, concrete, is_array, is_immutable, like_of, read, wrap, wrap_array
from devicerules.numpy._operands import (
    INTP,
    array_of,
    as_array,
    dtype_for,
    from_nested,
    home,
    operands,
    shape_of,
    upload,
)
from devicerules.numpy._standard import require_on
from devicerules.numpy._views import diagonal, is_fortran, reshape, transpose, viewable
from devicerules.rules.vocabulary import aligned, op
from devicerules_gpu import devices, shapes
from devicerules_gpu.devices import CPU, Device
from devicerules_gpu.devices.base import Spec, spec
from devicerules_gpu.errors import ArgumentError
from devicerules_gpu.indexing import Index
from devicerules_gpu.sizes.size import Size, as_length, greater, is_flexible

__all__ = """arange array asanyarray asarray asfortranarray astype copy diag empty empty_like eye full
full_like identity ones ones_like tri tril triu zeros zeros_like""".split()


def _device(like: Any, device: str | None = None) -> Device:
    if device is not None:
        return devices.named(device)
    return (context.device or context.home) if like is None else like_of(like).device


def _ordered(name: str, value: Value, order: str | None, model: Any = None) -> Any:
    """A new array in this order. "K" and "A" take theirs from `model`."""
    x, rank = wrap_array(value), len(value.shape)
    has_model = is_array(model) and len(model.shape) == rank
    if order in ("K", "k"):
        return (
            orders.in_order(x, orders.order_of(model)) if has_model and orders.may_be_permuted(model) else x
        )
    if order != "C" and is_fortran(name, model if has_model else x, order):
        return orders.in_order(x, tuple(range(rank))[::-1])
    return x


def _has_order(x: Any, order: str) -> bool:
    if order in ("K", "A", "k", "a"):
        return True
    return orders.layout_of(transpose(x) if is_fortran("array", x, order) else x).contiguous


def _spec(name: str, shape: Any, dtype: Any, device: Device) -> Spec:
    lengths = shape_of(shape)
    if any(n < 0 for n in lengths):
        raise ArgumentError(f"{name}: the shape {lengths} has a negative length.")
    return spec(lengths, dtype_for(dtype, device), device)


def zeros(
    shape: Any, dtype: Any = None, order: str = "C", *, device: str | None = None, like: Any = None
) -> Any:
    return _ordered("zeros", op.full(0, _spec("zeros", shape, dtype, _device(like, device))), order)


def ones(
    shape: Any, dtype: Any = None, order: str = "C", *, device: str | None = None, like: Any = None
) -> Any:
    return _ordered("ones", op.full(1, _spec("ones", shape, dtype, _device(like, device))), order)


empty = zeros  # uninitialised memory could hold a NaN, which would reach a gradient as 0 * NaN


def full(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "C",
    *,
    device: str | None = None,
    like: Any = None,
) -> Any:
    target = home(fill_value) if like is None and device is None else _device(like, device)
    return _ordered("full", _filled(shape, fill_value, dtype, target), order)


def _filled(shape: Any, fill_value: Any, dtype: Any, device: Device) -> Value:
    (value,), (kind,), _ = operands("full", [fill_value], device)
    wanted = _spec("full", shape, kind if dtype is None else dtype, device)
    if type(value) in NUMBERS:
        return op.full(op.cast(value, wanted.dtype), wanted)
    if not shapes.fits(value.shape, wanted.shape):
        raise ArgumentError(f"full: a value of shape {value.shape} does not broadcast to {wanted.shape}.")
    return op.copy(op.broadcast(aligned(op.cast(value, wanted.dtype), len(wanted.shape)), wanted.shape))


def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: str | None = None,
) -> Any:
    like = like_of(a := viewable("full_like", a))
    require_on(a, device)
    value = _filled(
        like.shape if shape is None else shape,
        fill_value,
        like.dtype if dtype is None else dtype,
        like.device,
    )
    return _ordered("full_like", value, order, a)


def zeros_like(
    a: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: str | None = None,
) -> Any:
    return full_like(a, 0, dtype, order, subok, shape, device=device)


def ones_like(
    a: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: str | None = None,
) -> Any:
    return full_like(a, 1, dtype, order, subok, shape, device=device)


empty_like = zeros_like


def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str = "K",
    ndmin: int = 0,
    device: str | None = None,
    like: Any = None,
) -> Any:
    """A new array. Data on the host is uploaded to the device of `like=` or of the running transform."""
    on_host = isinstance(object, (np.ndarray, np.generic))
    target = _device(like, device) if like is not None or device or on_host else home(object)
    wanted = None if dtype is None else dtype_for(dtype, target)
    if not is_array(object):
        value = from_nested("array", object, target, wanted)
    elif isinstance(object, np.generic) or (on_host and target is not CPU):
        value = upload(np.asarray(object, wanted), target)
    elif (found := like_of(object)).device is not target:
        raise mixed_devices("array", [target, found.device])
    elif not copy and (wanted is None or wanted == found.dtype) and _has_order(object, order):
        same = viewable("array", object)
        return same if ndmin <= len(found.shape) else reshape(same, shapes.padded(found.shape, ndmin))
    else:
        value = op.copy(read(object))
    if copy is False:
        raise ArgumentError("array: a copy is needed, but copy=False.")
    value = value if wanted is None else op.cast(value, wanted)
    result = _ordered("array", value, order, object)
    return result if ndmin <= len(value.shape) else reshape(result, shapes.padded(value.shape, ndmin))


def asarray(
    a: Any, dtype: Any = None, order: str | None = None, *, device: str | None = None,
    copy: bool | None = None, like: Any = None,
) -> Any:  # fmt: skip
    return array(a, dtype, copy=copy, order=order or "K", device=device, like=like)


def asanyarray(a: Any, dtype: Any = None, order: str | None = None, *, like: Any = None) -> Any:
    return asarray(a, dtype, order, like=like)


def asfortranarray(a: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1, like=like)


def copy(a: Any, order: str = "K") -> Any:
    return _ordered("copy", op.copy(array_of("copy", a)), order, a)


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: str | None = None) -> Any:
    """A cast to integers or booleans carries no gradient."""
    value = array_of("astype", x)
    require_on(wrap_array(value), device)
    cast = op.cast(value, dtype_for(dtype, spec_of(value).device))
    if cast is value and not copy:
        return x
    if is_immutable(x) if isinstance(x, Tracer) else isinstance(x, np.generic):
        return wrap(cast[()] if type(cast) is np.ndarray else cast)
    return _ordered("astype", op.copy(value) if cast is value else cast, "K", x)


def arange(
    start: Any,
    stop: Any = None,
    step: Any = None,
    dtype: Any = None,
    *,
    device: str | None = None,
    like: Any = None,
) -> Any:
    bounds = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (concrete(x, "arange").item() if isinstance(x, Tracer) else x for x in bounds)
    step, target = 1 if step is None else step, _device(like, device)
    if step == 0:
        raise ArgumentError("arange: the step is zero.")
    if Size in (type(start), type(stop)) and all(
        isinstance(x, (int, np.integer)) for x in (start, stop, step)
    ):
        value = op.positions(spec((greater(-((start - stop) // step), 0),), INTP, target)) * int(step)
        return wrap(op.cast(value + op.cast(start, INTP), dtype_for(dtype or INTP, target)))
    for bound in filter(is_flexible, (start, stop, step)):
        bound.refuse("arange with this step or start")
    exact = np.result_type(start, stop, step, int)
    length = max(int(np.ceil((stop - start) / step)), 0)
    value = op.positions(spec((length,), target.nearest(exact), target))
    if (start, step) != (0, 1):
        value = value * exact.type(step).item() + exact.type(start).item()
    return wrap(value if dtype is None else op.cast(value, dtype_for(dtype, target)))


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = None,
    *,
    device: str | None = None,
    like: Any = None,
) -> Any:
    wanted = _spec("eye", (N, N if M is None else M), dtype, _device(like, device))
    return wrap(op.cast(op.offsets(wanted) == as_length(k), wanted.dtype))


def identity(n: int, dtype: Any = None, *, like: Any = None) -> Any:
    return eye(n, dtype=dtype, like=like)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None, *, like: Any = None) -> Any:
    wanted = _spec("tri", (N, N if M is None else M), dtype, _device(like))
    return wrap(op.cast(op.offsets(wanted) <= int(k), wanted.dtype))


def _triangle(name: str, m: Any, keep: Any) -> Any:
    x = array_of(name, m)
    if not x.shape:
        raise ArgumentError(f"{name}: needs at least one dimension.")
    like = spec_of(x)
    mask = aligned(keep(op.offsets(like.with_shape((x.shape * 2)[-2:]))), len(x.shape))
    return wrap(op.where(mask, aligned(x, 2), as_array(0, like.device, like.dtype)))


def tril(m: Any, k: int = 0) -> Any:
    return _triangle("tril", m, lambda offsets: offsets <= int(k))


def triu(m: Any, k: int = 0) -> Any:
    return _triangle("triu", m, lambda offsets: offsets >= int(k))


def diag(v: Any, k: int = 0) -> Any:
    v = viewable("diag", v)
    if len(v.shape) == 2:
        return diagonal(v, k)
    if len(v.shape) != 1:
        raise ArgumentError(f"diag: needs a vector or a matrix, not shape {v.shape}.")
    square = op.full(0, like_of(v).with_shape((v.shape[0] + abs(k := operator.index(k)),) * 2))
    return wrap(op.set_in_place(square, read(v), Index((("diagonal", k),))))
