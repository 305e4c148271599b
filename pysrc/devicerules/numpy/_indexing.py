"""Reading and writing at NumPy's indices."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from devicerules.context import context
from devicerules.numpy._operands import INTP, array_of, axis_of, conformed, operands, unsupported, upload
from devicerules.numpy._views import is_immutable, ravel, shape, view, viewable
from devicerules.primitive import NUMBERS, Traced, Value, mixed_devices, spec_of
from devicerules.tracer import (
    Tracer,
    View,
    Window,
    concrete,
    is_array,
    like_of,
    plain_target,
    read,
    select,
    wrap,
    wrap_array,
    write,
)
from devicerules.vocabulary import aligned, op
from devicerules_gpu import shapes
from devicerules_gpu.devices import Device
from devicerules_gpu.devices.base import UPDATES
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, BadIndexError, DeviceError
from devicerules_gpu.indexing import WHOLE, Index, Step, out_of_range, resolve, shape_after
from devicerules_gpu.shapes import Shape
from devicerules_gpu.spec import Spec, spec

__all__ = ["copyto", "fill_diagonal", "nonzero", "put_along_axis", "take", "take_along_axis"]

_BASIC = (int, slice, type(None), type(...))


class Selection(NamedTuple):
    at: Index
    order: tuple[int, ...] | None = None
    """An index puts its arrays' axes first. This transposes them to where NumPy has them."""
    scalar: bool = False


def _selection(like: Spec, key: Any) -> Selection:
    if type(key) is int and like.shape:
        return Selection(_row(like.shape, key), scalar=len(like.shape) == 1)
    items = [_item(item, like.device) for item in (key if type(key) is tuple else (key,))]
    if all(type(item) in _BASIC for item in items):
        resolved = resolve(like.shape, tuple(items))
        scalar = len(items) == len(like.shape) and all(type(item) is int for item in items)
        return Selection(Index((_simplest(like.shape, resolved),)), scalar=scalar)
    return _advanced(like, items)


def _item(item: Any, device: Device) -> Any:
    if type(item) in _BASIC:
        return item
    if isinstance(item, np.integer):
        return int(item)
    if is_array(item) and not isinstance(item, np.generic):
        value = read(item)
    elif isinstance(item, (list, tuple, range, bool, np.bool_)):
        if isinstance(item, (list, tuple)) and any(isinstance(x, Tracer) for x in item):
            value = operands("indexing", [item], device).values[0]
        else:
            host = np.asarray(item)
            return _Listed(host if host.size else host.astype(INTP))
    elif hasattr(item, "__index__"):
        return item.__index__()
    else:
        raise BadIndexError(f"indexing: a {type(item).__name__} is not an index.")
    if spec_of(value).device is not device:
        raise mixed_devices("indexing", [device, spec_of(value).device])
    return value


class _Listed(NamedTuple):
    """An index written in Python. It is known on the host, so it is checked there."""

    host: np.ndarray

    @property
    def shape(self) -> Shape:
        return self.host.shape


def _dtype(item: Any) -> np.dtype[Any]:
    return item.host.dtype if type(item) is _Listed else spec_of(item).dtype


def _simplest(lengths: Shape, key: tuple[Any, ...]) -> Step:
    """A key that only adds axes is a reshape, whose gradient needs no buffer."""
    if [item for item in key if item is not None] == list(map(range, lengths[: len(key) - key.count(None)])):
        return ("reshape", shape_after(lengths, ("slice", key)))
    return ("slice", key)


def _advanced(like: Spec, items: list[Any]) -> Selection:
    def width(item: Any) -> int:
        if type(item) in _BASIC:
            return item is not None and item is not ...
        return len(item.shape) if _dtype(item).kind == "b" else 1

    spare = len(like.shape) - sum(map(width, items))
    if spare < 0:
        raise BadIndexError(
            f"indexing: {len(like.shape) - spare} indices are too many for shape {like.shape}."
        )
    basic: list[Any] = []
    arrays: dict[int, Value] = {}  # by their axis in the sliced array
    advanced: list[int] = []  # beside arrays, NumPy counts integers as advanced too
    source = target = first = 0
    for place, item in enumerate(items):
        if type(item) is int or type(item) not in _BASIC:
            first = first if advanced else target
            advanced.append(place)
        if type(item) in _BASIC:
            basic.append(item)
            source += spare if item is ... else width(item)
            target += spare if item is ... else type(item) is not int
            continue
        lengths = like.shape[source : source + width(item)]
        for array in _integer_arrays(item, lengths, source, like.device):
            basic.append(slice(None) if lengths else None)
            arrays[target] = array
            target += 1
        source += len(lengths)
    key = resolve(like.shape, tuple(basic))
    rank = len(shape_after(like.shape, ("slice", key)))
    steps: list[Step] = [] if key == tuple(map(range, like.shape[: len(key)])) else [("slice", key)]
    if list(arrays) != list(range(len(arrays))):
        steps.append(("transpose", (*arrays, *(axis for axis in range(rank) if axis not in arrays))))
    try:
        points = len(shapes.broadcast("indexing", [array.shape for array in arrays.values()]))
    except ArgumentError:
        found = " and ".join(str(array.shape) for array in arrays.values())
        raise BadIndexError(f"indexing: index arrays of shapes {found} do not broadcast together.") from None
    index = Index(tuple(steps), tuple(aligned(array, points) for array in arrays.values()))
    total = points + rank - len(arrays)
    if first == 0 or points == 0 or advanced[-1] - advanced[0] >= len(advanced):
        return Selection(index)
    return Selection(index, (*range(points, points + first), *range(points), *range(points + first, total)))


def _integer_arrays(item: Any, lengths: Shape, axis: int, device: Device) -> list[Value]:
    dtype = _dtype(item)
    if dtype.kind == "b":
        if item.shape != lengths:
            raise BadIndexError(
                f"indexing: a mask of shape {item.shape} does not match axes of shape {lengths}."
            )
        if type(item) is _Listed:
            return [upload(found, device) for found in np.nonzero(np.atleast_1d(item.host))]
        return _true_positions(op.reshape(item, item.shape or (1,)), "indexing with a mask")
    if dtype.kind not in "iu":
        raise BadIndexError(
            f"indexing: an index array must be of integers or booleans, not {dtype}.",
            "Cast it: i.astype(int).",
        )
    if type(item) is not _Listed:
        return [item if dtype.kind == "i" and dtype.itemsize >= 4 else op.cast(item, INTP)]
    if (bad := item.host[(item.host >= lengths[0]) | (item.host < -lengths[0])]).size:
        raise out_of_range(bad[0], axis, lengths[0])
    return [upload(item.host, device)]


def _true_positions(mask: Value, use: str) -> list[Value]:
    device = spec_of(mask).device
    if context.graph is not None or not device.shapes_may_depend_on_data:
        place = "under compile" if context.graph is not None else f"on the {device.name} device"
        raise DeviceError(
            f"{use} gives a shape that depends on data, which is not possible {place}.",
            "Keep the shape and select with xp.where(mask, x, 0) instead.",
        )
    return list(device.lib.nonzero(concrete(wrap(mask), use)))


def nonzero(a: Any) -> tuple[Any, ...]:
    return tuple(map(wrap, _true_positions(array_of("nonzero", a) != 0, "nonzero")))


def _row(lengths: Shape, key: int) -> Index:
    if not -lengths[0] <= key < lengths[0]:
        raise out_of_range(key, 0, lengths[0])
    return Index.of_row(key % lengths[0])


def getitem(x: Any, key: Any) -> Any:
    """`x[key]`."""
    if type(key) is int and isinstance(x, Tracer) and len(lengths := x._like.shape) > 1:
        return View(x, _row(lengths, key), lengths[1:])
    x = viewable("indexing", x)
    index, order, scalar = _selection(like_of(x), key)
    if not index.arrays and not scalar:
        return view(x, index.steps[0])
    if isinstance(x, Tracer) and _all_integers(key) and index.selected(x._like.shape):
        return Tracer(None, Window(x, index))
    value = select(x, index) if isinstance(x, Tracer) else op.getindex(x, index)
    if not isinstance(x, Tracer) and scalar:
        value = op.copy(value)
    return wrap(value if order is None else op.transpose(value, order))


def _all_integers(key: Any) -> bool:
    """Whether each array in the key is one that NumPy would have as a scalar."""
    items = key if type(key) is tuple else (key,)
    arrays = [item for item in items if type(item) not in _BASIC and not isinstance(item, np.integer)]
    return all(isinstance(x, Tracer) and is_immutable(x) and x._like.dtype != bool for x in arrays)


def setitem(x: Any, key: Any, value: Any) -> None:
    """`x[key] = value`."""
    if type(key) is int and type(x) is type(value) is Tracer and (like := x._like).shape:
        row = value._like
        if row.scalar is like.scalar and row.shape == like.shape[1:]:  # nothing to convert
            return write(x, "setindex", read(value), _row(like.shape, key))
    if isinstance(x, Tracer) and viewable("assignment", x) is not x:
        raise ArgumentTypeError(
            "assignment: a scalar cannot be written to.", "Make it an array: xp.array(x)."
        )
    if not _set_where(x, key, value):
        update(x, "setindex", key, value)


def _set_where(x: Any, key: Any, value: Any) -> bool:
    """`x[mask] = value` as a select, if the value is the same for each point. That needs no count."""
    items = list(key if type(key) is tuple else (key,))
    basic = (slice, type(...)) if shape(value) else (slice, type(...), int)
    masks = [k for k, item in enumerate(items) if is_array(item) and like_of(item).dtype.kind == "b"]
    if len(masks) != 1 or sum(type(item) in basic for item in items) != len(items) - 1:
        return False
    (place,) = masks
    mask, rank = items[place], len(shape(items[place]))
    items[place : place + 1] = [slice(None)] * rank
    ellipsis = [k for k, item in enumerate(items) if item is ...]
    target = getitem(x, tuple(items) if ellipsis else (*items, ...))
    spare = len(shape(x)) - len(items) + 1 if ellipsis and ellipsis[0] < place else 0
    before = sum(type(item) is slice for item in items[:place]) + spare
    after = len(target.shape) - before - rank
    if len(shape(value)) > after or shape(mask) != target.shape[before : before + rank]:
        return False
    copyto(
        target,
        value,
        casting="unsafe",
        where=view(viewable("", mask), ("reshape", shape(mask) + (1,) * after)),
    )
    return True


def update(x: Any, word: str, key: Any, value: Any) -> None:
    """Apply one of the update primitives to `x[key]`."""
    like = like_of(x)
    index, order, _ = Selection(WHOLE) if key is ... else _selection(like, key)
    if word == "setindex" and type(value) is View and isinstance(x, Tracer) and not index.arrays:
        base, path = x._path()
        if value._base is base and value._index.steps == path.then(index).steps:
            return  # the second half of `x[i] += v`, which the view has done already
    selected = index.selected(like.shape)
    seen = selected if order is None else tuple(selected[axis] for axis in order)
    new = _fitted(value, like, seen)
    if order is not None and type(new) not in NUMBERS and new.shape:
        new = op.transpose(new, shapes.inverse(order))
    _store(x, word, new, index)


def _store(x: Any, word: str, new: Value, index: Index) -> None:
    if isinstance(x, Tracer):
        write(x, word, new, index)
    elif any(isinstance(part, Traced) for part in (new, *index.arrays)) or context.graph is not None:
        raise plain_target()
    elif (result := like_of(x).device.update(UPDATES[word], x, new, index)) is not x:
        x[...] = result


def _fitted(value: Any, like: Spec, selected: Shape) -> Value:
    """`value` in the dtype of `like`, as a scalar or with the rank of the selection."""
    (new,), _, _ = operands("assignment", [value], like.device)
    new = op.cast(new, like.dtype)
    lengths = () if type(new) in NUMBERS else new.shape
    surplus = max(len(lengths) - len(selected), 0)
    if prod(lengths[:surplus]) != 1 or not shapes.fits(lengths[surplus:], selected):
        raise ArgumentError(
            f"assignment: a value of shape {lengths} does not fit a selection of shape {selected}."
        )
    return aligned(op.reshape(new, lengths[surplus:]) if surplus else new, len(selected))


def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    like = like_of(dst)
    if is_array(src) and not np.can_cast(like_of(src).dtype, like.dtype, casting):
        raise ArgumentTypeError(
            f"A result of {like_of(src).dtype} cannot be written to an array of {like.dtype}.",
            "Bind the result to a new name, or cast it with astype.",
        )
    if where is not True:
        given = operands("assignment", [where, src, dst], like.device)
        src = wrap(op.where(*conformed("assignment", given, [np.dtype(bool), like.dtype, like.dtype])))
    update(dst, "setindex", ..., src)


def deliver(result: Any, out: Any, where: Any = True) -> Any:
    """Honour `out=`."""
    if out is None:
        return result
    (out,) = out if type(out) is tuple else (out,)
    if not is_array(out) or not shapes.fits(shape(result), shape(out)):
        raise ArgumentError(
            f"A result of shape {shape(result)} does not fit its target of shape {shape(out)}."
        )
    copyto(out, result, where=where)
    return out


def positions_along(lengths: Shape, axis: int, device: Device) -> Value:
    """0, 1, 2, ... along one axis, in a shape that broadcasts against `lengths`."""
    return op.positions(spec(tuple(n if k == axis else 1 for k, n in enumerate(lengths)), INTP, device))


def take(a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise") -> Any:
    a, axis = (ravel(a), 0) if axis is None else (viewable("take", a), axis_of("take", axis, len(shape(a))))
    if mode not in ("raise", "wrap", "clip"):
        raise ArgumentError(f'take: mode must be "raise", "wrap" or "clip", not {mode!r}.')
    if mode != "raise" or not isinstance(indices, (list, tuple, range)):
        (value,), _, device = operands("take", [indices], like_of(a).device)
        value = op.full(value, spec((), INTP, device)) if type(value) in NUMBERS else value
        value = op.cast(value, INTP) if spec_of(value).dtype.kind == "b" else value
        if mode == "wrap":
            value = op.remainder(value, a.shape[axis])
        elif mode == "clip":
            value = op.clip(value, 0, a.shape[axis] - 1)
        indices = wrap_array(value)  # as a scalar it would give a view
    return deliver(getitem(a, (slice(None),) * axis + (indices,)), out)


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
    key = _flat_key(arr, indices) if axis is None else _along_axis("put_along_axis", arr, indices, axis)
    update(arr, "setindex", key, values)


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
    if shape(val):  # NumPy repeats the values as often as needed
        val = take(Tracer(operands("fill_diagonal", [val], like.device).values[0]), range(count), mode="wrap")
    index = Index((("diagonal", 0),) * (len(lengths) - 1))
    _store(a, "setindex", _fitted(val, like, (count,)), index)
