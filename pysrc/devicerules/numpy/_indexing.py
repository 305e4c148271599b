"""Reading and writing at NumPy's indices."""

from math import prod
from typing import Any

import numpy as np

from devicerules.context import context
from devicerules.numpy._keys import Selection, all_integers, row_index, selection, true_positions
from devicerules.numpy._operands import array_of, conformed, operands
from devicerules.numpy._views import shape, view, viewable
from devicerules.primitive import NUMBERS, Traced, Value
from devicerules.tracer import (
    Tracer,
    View,
    Window,
    is_array,
    like_of,
    plain_target,
    read,
    select,
    wrap,
    write,
)
from devicerules.vocabulary import aligned, op
from devicerules_gpu import shapes
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError
from devicerules_gpu.indexing import WHOLE, Index
from devicerules_gpu.shapes import Shape
from devicerules_gpu.spec import Spec
from devicerules_gpu.updates import UPDATES

__all__ = ["copyto", "nonzero"]


def nonzero(a: Any) -> tuple[Any, ...]:
    return tuple(map(wrap, true_positions(array_of("nonzero", a) != 0, "nonzero")))


def getitem(x: Any, key: Any) -> Any:
    """`x[key]`."""
    if type(key) is int and isinstance(x, Tracer) and len(lengths := x._like.shape) > 1:
        return View(x, row_index(lengths, key), lengths[1:])
    x = viewable("indexing", x)
    index, order, scalar = selection(like_of(x), key)
    if not index.arrays and not scalar:
        return view(x, index.steps[0])
    if isinstance(x, Tracer) and all_integers(key) and index.selected(x._like.shape):
        return Tracer(None, Window(x, index))
    value = select(x, index) if isinstance(x, Tracer) else op.getindex(x, index)
    if not isinstance(x, Tracer) and scalar:
        value = op.copy(value)
    return wrap(value if order is None else op.transpose(value, order))


def setitem(x: Any, key: Any, value: Any) -> None:
    """`x[key] = value`."""
    if type(key) is int and type(x) is type(value) is Tracer and (like := x._like).shape:
        row = value._like
        if row.scalar is like.scalar and row.shape == like.shape[1:]:  # nothing to convert
            return write(x, "setindex", read(value), row_index(like.shape, key))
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
    index, order, _ = Selection(WHOLE) if key is ... else selection(like, key)
    if word == "setindex" and type(value) is View and isinstance(x, Tracer) and not index.arrays:
        base, path = x._path()
        if value._base is base and value._index.steps == path.then(index).steps:
            return  # the second half of `x[i] += v`, which the view has done already
    selected = index.selected(like.shape)
    seen = selected if order is None else tuple(selected[axis] for axis in order)
    new = fitted(value, like, seen)
    if order is not None and type(new) not in NUMBERS and new.shape:
        new = op.transpose(new, shapes.inverse(order))
    store(x, word, new, index)


def store(x: Any, word: str, new: Value, index: Index) -> None:
    if isinstance(x, Tracer):
        write(x, word, new, index)
    elif any(isinstance(part, Traced) for part in (new, *index.arrays)) or context.graph is not None:
        raise plain_target()
    elif (result := like_of(x).device.update(UPDATES[word], x, new, index)) is not x:
        x[...] = result


def fitted(value: Any, like: Spec, selected: Shape) -> Value:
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
