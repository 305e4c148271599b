"""Functions that read or write at positions: along an axis, or on the diagonal."""

from typing import Any

from devicerules.core.orders import may_be_permuted
from devicerules.core.primitive import NUMBERS, spec_of, table
from devicerules.core.tracer import Tracer, like_of, wrap, wrap_array
from devicerules.numpy._creation import copy
from devicerules.numpy._indexing import deliver_exactly, fitted, getitem, store, update
from devicerules.numpy._operands import INTP, axis_of, operands, positions_along, unsupported
from devicerules.numpy._views import ravel, shape, viewable
from devicerules.rules.vocabulary import op
from devicerules_gpu.devices.base import spec
from devicerules_gpu.errors import ArgumentError
from devicerules_gpu.indexing import Index

__all__ = ["fill_diagonal", "put_along_axis", "take", "take_along_axis"]


def take(a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise") -> Any:
    a, axis = (ravel(a), 0) if axis is None else (viewable("take", a), axis_of("take", axis, len(shape(a))))
    if mode not in ("raise", "wrap", "clip"):
        raise ArgumentError(f'take: mode must be "raise", "wrap" or "clip", not {mode!r}.')
    if 0 in a.shape[:axis] and a.shape[axis] and 0 not in shape(indices):  # NumPy then checks no index
        mode = "wrap"
    if mode != "raise" or not isinstance(indices, (list, tuple, range)) or bool in map(type, indices):
        (value,), _, device = operands("take", [indices], like_of(a).device)
        value = op.full(value, spec((), INTP, device)) if type(value) in NUMBERS else value
        value = op.cast(value, INTP) if spec_of(value).dtype.kind == "b" else value
        if mode == "wrap":
            value = op.remainder(value, a.shape[axis])
        elif mode == "clip":
            value = op.clip(value, 0, a.shape[axis] - 1)
        indices = wrap_array(value)  # as a scalar it would give a view
    taken = getitem(a, (slice(None),) * axis + (indices,))
    return deliver_exactly(copy(taken, "C") if may_be_permuted(taken) else taken, out)


def _along_axis(name: str, a: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    lengths, device = shape(a), like_of(a).device
    if len(shape(indices)) != len(lengths):
        raise ArgumentError(
            f"{name}: indices of shape {shape(indices)} must have the rank of the array, {lengths}."
        )
    axis = axis_of(name, axis, len(lengths))
    return tuple(
        indices if k == axis else wrap(positions_along(lengths, k, device)) for k in range(len(lengths))
    )


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    arr = ravel(arr) if axis is None else viewable("take_along_axis", arr)
    return getitem(arr, _along_axis("take_along_axis", arr, indices, axis or 0))


def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    if axis is None and len(shape(indices)) != 1:
        raise ArgumentError(
            f"put_along_axis: with axis=None the indices are a vector, not of shape {shape(indices)}."
        )
    key = _flat_key(arr, indices) if axis is None else _along_axis("put_along_axis", arr, indices, axis)
    update(arr, table.setindex, key, values)


def _flat_key(a: Any, flat: Any) -> tuple[Any, ...]:
    """The key for positions in row-major order. One that is out of range stays so, on the first axis."""
    rest, key = operands("indexing", [flat], like_of(a).device).values[0], []
    for n in shape(a)[:0:-1]:
        key.append(wrap(op.remainder(rest, n)))
        rest = op.floor_divide(rest, n)
    return (wrap(rest), *key[::-1])


def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    lengths = shape(a)
    if len(lengths) < 2 or (len(lengths) > 2 and len(set(lengths)) > 1):
        raise ArgumentError(f"fill_diagonal: needs a matrix, or axes of equal length, not shape {lengths}.")
    unsupported("fill_diagonal", wrap=wrap and lengths[0] > lengths[1] + 1)
    count, like = min(lengths), like_of(a)
    if 0 in shape(val):
        return
    if shape(val):  # NumPy repeats the values as often as needed
        val = take(Tracer(operands("fill_diagonal", [val], like.device).values[0]), range(count), mode="wrap")
    index = Index((("diagonal", 0),) * (len(lengths) - 1))
    store(a, table.setindex, fitted(val, like, (count,)), index)
