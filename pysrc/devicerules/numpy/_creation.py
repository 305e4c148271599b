"""New arrays. They go to the device of `like=`; without it, to that of the running transform's inputs."""

from typing import Any

import numpy as np

from devicerules.context import context
from devicerules.numpy._operands import (
    array_of,
    as_array,
    dtype_for,
    from_nested,
    home,
    operands,
    shape_of,
    unsupported,
    upload,
)
from devicerules.numpy._views import diagonal, viewable
from devicerules.primitive import NUMBERS, mixed_devices, spec_of
from devicerules.tracer import Tracer, concrete, is_array, like_of, read, wrap, wrap_array
from devicerules.vocabulary import aligned, op
from devicerules_gpu import devices, shapes
from devicerules_gpu.devices import CPU, Device
from devicerules_gpu.errors import ArgumentError
from devicerules_gpu.indexing import Index
from devicerules_gpu.spec import Spec, spec

__all__ = """arange array asarray astype copy diag empty empty_like eye full full_like identity ones ones_like
tri tril triu zeros zeros_like""".split()


def _device(like: Any, device: str | None = None) -> Device:
    if device is not None:
        return devices.named(device)
    return (context.device or CPU) if like is None else like_of(like).device


def _spec(name: str, shape: Any, dtype: Any, order: str | None, device: Device) -> Spec:
    unsupported(name, order=order == "F")
    lengths = shape_of(shape)
    if min(lengths, default=0) < 0:
        raise ArgumentError(f"{name}: the shape {lengths} has a negative length.")
    return spec(lengths, dtype_for(dtype, device), device)


def zeros(
    shape: Any, dtype: Any = None, order: str = "C", *, device: str | None = None, like: Any = None
) -> Any:
    return wrap_array(op.full(0, _spec("zeros", shape, dtype, order, _device(like, device))))


def ones(
    shape: Any, dtype: Any = None, order: str = "C", *, device: str | None = None, like: Any = None
) -> Any:
    return wrap_array(op.full(1, _spec("ones", shape, dtype, order, _device(like, device))))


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
    (value,), (kind,), _ = operands("full", [fill_value], target)
    wanted = _spec("full", shape, kind if dtype is None else dtype, order, target)
    if type(value) in NUMBERS:
        return wrap_array(op.full(op.cast(value, wanted.dtype), wanted))
    if not shapes.fits(value.shape, wanted.shape):
        raise ArgumentError(f"full: a value of shape {value.shape} does not broadcast to {wanted.shape}.")
    return wrap_array(
        op.copy(op.broadcast(aligned(op.cast(value, wanted.dtype), len(wanted.shape)), wanted.shape))
    )


def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Any:
    a = viewable("full_like", a)
    like = like_of(a)
    return full(
        like.shape if shape is None else shape,
        fill_value,
        like.dtype if dtype is None else dtype,
        order,
        like=a,
    )


def zeros_like(a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None) -> Any:
    return full_like(a, 0, dtype, order, subok, shape)


def ones_like(a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None) -> Any:
    return full_like(a, 1, dtype, order, subok, shape)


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
    unsupported("array", order=order == "F")
    on_host = isinstance(object, (np.ndarray, np.generic))
    target = _device(like, device) if like is not None or device or on_host else home(object)
    wanted = None if dtype is None else dtype_for(dtype, target)
    if not is_array(object):
        value = from_nested("array", object, target, wanted)
    elif isinstance(object, np.generic) or (on_host and target is not CPU):
        value = upload(np.asarray(object, wanted), target)
    elif (found := like_of(object)).device is not target:
        raise mixed_devices("array", [target, found.device])
    elif not copy and (wanted is None or wanted == found.dtype) and ndmin <= len(found.shape):
        return viewable("array", object)
    else:
        value = op.copy(read(object))
    if copy is False:
        raise ArgumentError("array: a copy is needed, but copy=False.")
    value = value if wanted is None else op.cast(value, wanted)
    return wrap_array(op.reshape(value, shapes.padded(value.shape, ndmin)))


def asarray(
    a: Any, dtype: Any = None, order: str | None = None, *, device: str | None = None,
    copy: bool | None = None, like: Any = None,
) -> Any:  # fmt: skip
    return array(a, dtype, copy=copy, order=order or "K", device=device, like=like)


def copy(a: Any, order: str = "K") -> Any:
    unsupported("copy", order=order == "F")
    return wrap_array(op.copy(array_of("copy", a)))


def astype(x: Any, dtype: Any, /, *, copy: bool = True) -> Any:
    """A cast to integers or booleans carries no gradient."""
    value = array_of("astype", x)
    cast = op.cast(value, dtype_for(dtype, spec_of(value).device))
    if cast is value and not copy:
        return x
    return wrap(op.copy(value) if cast is value else cast)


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
    wanted = _spec("eye", (N, N if M is None else M), dtype, "C", _device(like, device))
    return wrap(op.cast(op.offsets(wanted) == int(k), wanted.dtype))


def identity(n: int, dtype: Any = None, *, like: Any = None) -> Any:
    return eye(n, dtype=dtype, like=like)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None, *, like: Any = None) -> Any:
    wanted = _spec("tri", (N, N if M is None else M), dtype, "C", _device(like))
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
    square = op.full(0, like_of(v).with_shape((v.shape[0] + abs(k),) * 2))
    return wrap(op.set_in_place(square, read(v), Index((("diagonal", int(k)),))))
