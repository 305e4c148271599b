"""Reading and writing at NumPy's indices."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from devicerules.core import orders
from devicerules.core.advice import plain_target
from devicerules.core.context import context
from devicerules.core.orders import Order
from devicerules.core.primitive import NUMBERS, Operation, Traced, Value, is_batched, spec_of, table
from devicerules.core.tracer import (
    Number,
    Tracer,
    View,
    Window,
    borrow,
    is_array,
    is_immutable,
    like_of,
    located,
    peek,
    read,
    select,
    wrap,
    wrap_array,
    write,
)
from devicerules.numpy._calls import checked, explaining
from devicerules.numpy._composing import xp
from devicerules.numpy._keys import (
    Selection,
    all_integers,
    checked_when_run,
    constant_mask,
    may_count,
    selection,
    true_positions,
)
from devicerules.numpy._operands import array_of, conformed, from_nested, is_integer, operands
from devicerules.numpy._padded import Padded
from devicerules.numpy._slices import has_traced_bounds, new_axes, resolved
from devicerules.numpy._varying import chosen_by
from devicerules.numpy._views import shape, view, viewable
from devicerules.rules.vocabulary import aligned, op
from devicerules_gpu import shapes
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError
from devicerules_gpu.indexing import WHOLE, Index, basic
from devicerules_gpu.shapes import Shape
from devicerules_gpu.sizes.size import INTEGERS

__all__ = ["copyto", "nonzero"]


def nonzero(a: Any) -> tuple[Any, ...]:
    return tuple(map(wrap, true_positions(array_of("nonzero", a) != 0, "nonzero")))


def getitem(x: Any, key: Any) -> Any:
    """`x[key]`."""
    x = viewable("indexing", x)
    key = checked_when_run(x.shape, key) if context.enclosing and context.dimensions else key
    if context.enclosing and has_traced_bounds(key):
        return _sliced(borrow(x), key)
    if type(key) is Padded:
        return key.rows_of(x)
    if context.device is not None and (masked := _masked(x, key)) and masked.is_uncountable():
        return masked.selected()
    index, order, scalar = selection(like_of(x), key)
    if not index.arrays and not scalar:
        return view(x, index.steps[0])
    if index.arrays and isinstance(x, Tracer) and x._permuted:
        index, order = _in_memory_order(x, index, order)
    if (
        isinstance(x, Tracer)
        and not scalar
        and all_integers(key)
        and (index.selected(x._like.shape) or _has_ellipsis(key))
    ):
        result = Tracer(None, Window(x, lambda whole: peek(whole, index), lambda new: (new, index)))
        if layout := orders.layout_of(x).follow((*index.steps, ("slice", (0,) * len(index.arrays)))):
            result._shared().layout = None if layout.contiguous else layout
    else:
        value = select(x, index) if isinstance(x, Tracer) else op.getindex(x, index)
        if not isinstance(x, Tracer) and not value.shape:
            value = value[()] if type(x) is np.ndarray else op.copy(value)
        result = wrap_array(value) if index.arrays and _has_ellipsis(key) else wrap(value)
    return result if order is None else view(result, ("transpose", order))


def _sliced(x: Tracer, key: Any) -> Any:
    key, axes = new_axes(x._like.shape, given := key)
    if None in axes:
        return _sliced(x, key)[axes]
    key, lengths, alike = resolved(x._like.shape, key)
    if not all(type(n) in INTEGERS for n in lengths):
        return Padded(lengths, lambda: getitem(x, key), lambda new: setitem(x, key, new), (x, given))
    index = selection(x._like, key).at
    window = Window(x, lambda whole: peek(whole, index), lambda new: (new, index))
    layout = orders.layout_of(x).slice(alike)
    window.layout = None if layout.contiguous else layout
    return Tracer(None, window)


def _set_sliced(x: Tracer, key: Any, value: Any) -> None:
    if type(value) is Padded and value.source[0] is x and value.source[1] is key:  # as `x[key] += y` ends
        return
    rest, axes = new_axes(x._like.shape, key)
    positions, lengths, _ = resolved(x._like.shape, rest)
    if None in axes or not all(type(n) in INTEGERS for n in lengths):
        _sliced(x, key)[...] = value
    else:
        update(x, table.setindex, positions, value)


def _in_memory_order(x: Tracer, index: Index, order: Order | None) -> tuple[Index, Order | None]:
    """The same selection, with the axes that no array indexes in their order in memory, as NumPy has them."""
    layout, indexed, points = orders.layout_of(x).follow(index.steps), len(index.arrays), len(index.points)
    rest = sorted(range(indexed, len(layout.shape)), key=lambda k: -abs(layout.strides[k])) if layout else []
    if rest == sorted(rest):
        return index, order
    back = (*range(points), *(points + k for k in shapes.inverse(rest)))
    steps = (*index.steps, ("transpose", (*range(indexed), *rest)))
    return Index(steps, index.arrays), back if order is None else tuple([back[k] for k in order])


def _has_ellipsis(key: Any) -> bool:
    return type(key) is tuple and any(item is ... for item in key)


def setitem(x: Any, key: Any, value: Any) -> None:
    """`x[key] = value`."""
    key = checked_when_run(shape(x), key) if context.enclosing and context.dimensions else key
    if context.enclosing and has_traced_bounds(key):
        _set_sliced(borrow(x), key, value)
    elif not _set_where(_target(x), key, value):
        update(x, table.setindex, key, value)


_checked_getitem, _checked_setitem = checked(getitem, "indexing"), explaining(setitem, "assignment")


def read_item(x: Tracer, key: Any) -> Any:
    """A tracer's `__getitem__`. A basic key needs none of the general steps."""
    whole = x._value if x._store is None else x._store.value
    lengths = x._shape if type(x) is View else (whole.like if isinstance(whole, Traced) else whole).shape
    if lengths and (found := basic(lengths, key)):
        index, selected, is_scalar = found
        if not is_scalar:
            return View(x, index, selected)
        if context.device is not None:
            return Tracer(select(x, index))
    return _checked_getitem(x, key)


def write_item(x: Tracer, key: Any, value: Any) -> None:
    """A tracer's `__setitem__`. Nor does a basic key with a value that fits as it is."""
    if (like := x._like).shape and (found := basic(like.shape, key)):
        index, selected, _ = found
        if type(value) is float and like.dtype.char in "fd":
            return write(x, table.setindex, value, index)
        if type(value) is View and value._store is x._store and _is_at(value, x, index):
            return _hand_over(value, x)
        if type(value) in (Tracer, View) and type(value._store) is not Window:
            new = value._read() if value._value is None else value._value
            given = new.like if isinstance(new, Traced) else spec_of(new)
            if given.scalar is like.scalar and given.shape in (selected, ()):
                return write(x, table.setindex, new, index)
    _checked_setitem(x, key, value)


def _is_at(view: View, x: Tracer, index: Index) -> bool:
    """Whether to assign the view there is the second half of `x[i] += v`, which the view has done already."""
    base, path = located(x, index) if type(x) is View else (x, index)
    return view._base is base and view._index.steps == path.steps and x._writable


def _target(x: Any) -> Any:
    if is_immutable(x) if isinstance(x, Tracer) else isinstance(x, np.generic) or not is_array(x):
        found = "scalar" if is_array(x) else type(x).__name__
        raise ArgumentTypeError(
            f"assignment: a {found} cannot be written to.", "Make it an array: xp.array(x)."
        )
    return x


class _Masked(NamedTuple):
    """A key with one mask, and otherwise basic."""

    target: Any
    """The view that the rest of the key gives."""
    mask: Any
    before: int
    after: int
    """How many of the view's axes come after the mask's."""
    is_in_place: bool
    """Whether NumPy leaves the selected axis there. An integer apart from the mask moves it to the front."""

    def is_uncountable(self) -> bool:
        if self.is_in_place and shape(self.mask) and 0 not in shape(self.mask):
            value = read(self.mask)
            return (is_batched(value) or not may_count(spec_of(value).device)) and constant_mask(
                value
            ) is None
        return False

    def selected(self) -> Padded:
        outer, inner = self.target.shape[: self.before], self.target.shape[self.target.ndim - self.after :]
        length = chosen_by(self.mask)
        data = xp.array(xp.reshape(self.target, (*outer, length.most, *inner)))
        return Padded((*outer, length, *inner), lambda: data, lambda new: data.__setitem__(..., new))


def _masked(x: Any, key: Any) -> _Masked | None:
    items = list(key if type(key) is tuple else (key,))
    masks = [k for k, item in enumerate(items) if is_array(item) and like_of(item).dtype.kind == "b"]
    integers = [k for k, item in enumerate(items) if k not in masks and _is_position(item)]
    if (
        len(masks) != 1
        or sum(type(item) in (slice, type(...)) for item in items) + len(integers) != len(items) - 1
    ):
        return None
    (place,) = masks
    mask, rank, advanced = items[place], len(shape(items[place])), sorted([place, *integers])
    items[place : place + 1] = [slice(None)] * rank
    ellipsis = [k for k, item in enumerate(items) if item is ...]
    target = getitem(x, tuple(items) if ellipsis else (*items, ...))
    spare = len(shape(x)) - len(items) + 1 if ellipsis and ellipsis[0] < place else 0
    before = sum(type(item) is slice for item in items[:place]) + spare
    if type(target) is Padded or shape(mask) != target.shape[before : before + rank]:
        return None
    is_in_place = not before or advanced[-1] - advanced[0] < len(advanced)
    return _Masked(target, mask, before, len(target.shape) - before - rank, is_in_place)


def _is_position(item: Any) -> bool:
    return type(item) in INTEGERS or (isinstance(item, Tracer) and is_immutable(item) and is_integer(item))


def _set_where(x: Any, key: Any, value: Any) -> bool:
    """`x[mask] = value` as a select, which needs no count."""
    if (found := _masked(x, key)) is None:
        return False
    target, mask, _, after, is_in_place = found
    if type(value) is Padded or len(shape(value)) > after:
        if not (found.is_uncountable() or (type(value) is Padded and is_in_place and shape(mask))):
            return False
        selected = found.selected()
        selected[...] = value if type(value) is Padded else xp.asarray(value)
        value = xp.reshape(selected._look(), target.shape)
    elif shape(value) and not is_in_place:
        return False
    copyto(
        target,
        value,
        casting="unsafe",
        where=view(viewable("", mask), ("reshape", shape(mask) + (1,) * after)),
    )
    _hand_over(target, x)
    return True


def _hand_over(part: Any, whole: Any) -> None:
    """What was written through `part` counts as written to `whole` itself."""
    if isinstance(whole, Tracer) and (writes := whole._shared().writes):
        writes.hand_over(part, whole)


def update(x: Any, operation: Operation, key: Any, value: Any) -> None:
    """Apply one of the update primitives to `x[key]`."""
    like = like_of(_target(x))
    index, order, _ = Selection(WHOLE) if key is ... else selection(like, key)
    is_view = (
        operation is table.setindex and type(value) is View and isinstance(x, Tracer) and not index.arrays
    )
    if is_view and _is_at(value, x, index):
        return _hand_over(value, x)
    selected = index.selected(like.shape)
    seen = selected if order is None else tuple(selected[axis] for axis in order)
    new = fitted(value, like, seen)
    if isinstance(value, Tracer) and type(window := value._store) is Window and window.whole is x:
        _hand_over(value, x)
    if order is not None and type(new) not in NUMBERS and new.shape:
        new = op.transpose(new, shapes.inverse(order))
    store(x, operation, new, index)


def store(x: Any, operation: Operation, new: Value, index: Index) -> None:
    if isinstance(x, Tracer):
        write(x, operation, new, index)
    elif any(isinstance(part, Traced) for part in (new, *index.arrays)) or context.graph is not None:
        raise plain_target()
    elif (result := like_of(x).device.update(operation.combiner, x, new, index)) is not x:
        x[...] = result


def fitted(value: Any, like: Spec, selected: Shape) -> Value:
    """`value` in the dtype of `like`, as a scalar or with the rank of the selection."""
    if type(value) in (list, tuple):  # each number must fit the dtype
        new = from_nested("assignment", value, like.device, like.dtype)
    else:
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
    like = like_of(_target(dst))
    if type(src) in NUMBERS or type(src) is Number:
        dtype = np.result_type(like.dtype, src)
    else:
        dtype = like_of(src := src if is_array(src) else wrap(array_of("copyto", src))).dtype
    if not np.can_cast(dtype, like.dtype, casting):
        raise ArgumentTypeError(
            f"A result of {dtype} cannot be written to an array of {like.dtype}.",
            "Bind the result to a new name, or cast it with astype.",
        )
    if where is not True:
        if is_array(where) and like_of(where).dtype.kind != "b":
            raise ArgumentTypeError(f"where= must be of booleans, not {like_of(where).dtype}.")
        given = operands("assignment", [where, src, dst], like.device)
        src = wrap(op.where(*conformed("assignment", given, [np.dtype(bool), like.dtype, like.dtype])))
    update(dst, table.setindex, ..., src)


def deliver_exactly(result: Any, out: Any) -> Any:
    """Honour `out=`, for a result that NumPy does not broadcast to it."""
    if is_array(target := out[0] if type(out) is tuple else out) and shape(target) != shape(result):
        raise ArgumentError(f"A result of shape {shape(result)} does not fit out= of shape {shape(target)}.")
    return deliver(result, out)


def deliver(result: Any, out: Any, where: Any = True, casting: str = "same_kind") -> Any:
    """Honour `out=`."""
    if out is None:
        return result
    (out,) = out if type(out) is tuple else (out,)
    if not is_array(out) or not shapes.fits(shape(result), shape(out)):
        raise ArgumentError(
            f"A result of shape {shape(result)} does not fit its target of shape {shape(out)}."
        )
    copyto(out, result, casting, where)
    return out
