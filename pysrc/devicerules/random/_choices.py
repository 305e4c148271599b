"""Random booleans, integers, categories and orders. None has a derivative, but what is permuted does."""

from math import ceil, inf, log, prod
from typing import Any

import numpy as np

from devicerules.core.primitive import NUMBERS, Value, detached, spec_of
from devicerules.core.tracer import Tracer, concrete, wrap
from devicerules.numpy._calls import explaining
from devicerules.numpy._composing import one_of
from devicerules.numpy._operands import INTP, as_array, axis_of, positions_along
from devicerules.random._arguments import dtype_of_kind, keyed, require_kind, shape_for
from devicerules.random._keys import split_value
from devicerules.random._streams import bits, drawn, more_bits, spread
from devicerules.random._variates import gumbel, up_to, up_to_a_word
from devicerules.rules.threefry import BLOCK, WORD
from devicerules.rules.vocabulary import op
from devicerules_gpu import shapes
from devicerules_gpu.devices import Device
from devicerules_gpu.dtypes import SINGLE, is_floating, wide
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, RangeError
from devicerules_gpu.indexing import Index
from devicerules_gpu.shapes import DType, Shape

_INDEX = np.dtype(np.int32)


@explaining
def bernoulli(key: Any, p: Any = 0.5, shape: Any = None, mode: str = "low") -> Any:
    """True with probability `p`, rounded to float32. The shape is that of `p` by default.

    Every `mode` resolves probabilities down to 2**-62.
    """
    one_of("bernoulli: mode", mode, "low", "high")
    key, (p,), device = keyed("bernoulli", key, p)
    require_kind("bernoulli", "p", p, "biuf")
    p = as_array(detached(p), device, SINGLE)
    lengths = shape_for("bernoulli", p.shape if shape is None else shape, p=p.shape)
    return wrap(drawn(_bernoulli, key, lengths, p))


def _bernoulli(key: Value, shape: Shape, p: Value) -> Value:
    threshold = op.cast(op.where(p > 0, op.minimum(p, 1), 0) * 2.0**62, INTP)
    return op.cast(op.right_shift(bits(key, shape), 2), INTP) < spread(threshold, shape)


@explaining
def randint(key: Any, shape: Any, minval: Any, maxval: Any, dtype: Any = None) -> Any:
    """Uniform in `[minval, maxval)`, and int32 by default. Where that range is empty, it gives `minval`."""
    key, (minval, maxval), device = keyed("randint", key, minval, maxval)
    dtype = dtype_of_kind("randint", dtype, np.int32, "iu", device)
    first, last = _bound("minval", minval, 0, dtype, device), _bound("maxval", maxval, 1, dtype, device)
    lengths = shape_for("randint", shape, minval=first.shape, maxval=last.shape)
    return wrap(drawn(_randint, key, lengths, first, last))


def _bound(name: str, x: Value, less: int, dtype: DType, device: Device) -> Value:
    """`x - less` in `dtype`. A number must fit, and an array is clipped."""
    require_kind("randint", name, x, "iu")
    wanted = np.iinfo(dtype)
    if type(x) in NUMBERS:
        if not wanted.min <= x <= wanted.max + less:
            raise RangeError(f"randint: {name}={x} is out of range for {dtype}.", "Pass a wider dtype=.")
        return as_array(max(x - less, wanted.min), device, dtype)
    own = np.iinfo(spec_of(x).dtype)
    within = op.minimum(op.maximum(x, max(own.min, wanted.min) + less), min(own.max, wanted.max + less))
    return op.cast(op.subtract(within, less), dtype)


def _randint(key: Value, shape: Shape, *bounds: Value) -> Value:
    first, last = (spread(x, shape) for x in bounds)
    dtype = spec_of(first).dtype
    reach = op.cast(op.maximum(first, last), BLOCK) - op.cast(first, BLOCK)
    if dtype.itemsize < BLOCK.itemsize:
        return first + up_to_a_word(bits(key, shape), reach, dtype)
    return first + up_to(bits(key, shape), more_bits(key, shape), reach, dtype)


@explaining
def categorical(
    key: Any, logits: Any, axis: int = -1, shape: Any = None, replace: bool = True, mode: str | None = None
) -> Any:
    """Positions along `axis`, as int32, with the probabilities `softmax(logits, axis)`.

    `shape` ends with the other axes of `logits`. Without `replace`, the draws along its leading axes are
    distinct. Every `mode` uses 64 bits for each category.
    """
    one_of("categorical: mode", mode, None, "low", "high", "highest")
    key, (logits,), _ = keyed("categorical", key, logits)
    require_kind("categorical", "logits", logits, "biuf")
    given = np.shape(logits) if type(logits) in NUMBERS else logits.shape
    axis = axis_of("categorical", axis, len(given))
    batch, count = (*given[:axis], *given[axis + 1 :]), given[axis]
    lengths = shape_for("categorical", batch if shape is None else shape, **{"the batch of logits": batch})
    leading = lengths[: len(lengths) - len(batch)]
    if count < (needed := 1 if replace else max(prod(leading), 1)):
        raise ArgumentError(
            f"categorical: needs at least {needed} categories, but logits of shape {given} have {count}."
        )
    rows = lengths[len(leading) :]
    whole = (*(leading if replace else ()), *rows[:axis], count, *rows[axis:])
    scores = drawn(_perturbed, key, whole, _centred(detached(logits), axis))
    if replace:
        return wrap(op.cast(op.reshape(op.argmax(scores, len(leading) + axis), lengths), _INDEX))
    ranked = op.transpose(op.argsort(-scores, axis), (axis, *range(axis), *range(axis + 1, len(given))))
    best = op.getindex(ranked, Index((("slice", (range(prod(leading)),)),)))
    return wrap(op.cast(op.reshape(best, lengths), _INDEX))


def _centred(logits: Value, axis: int) -> Value:
    """In float32, with 0 for the largest. Beside large logits the noise would be rounded away."""
    dtype = spec_of(logits).dtype
    logits = op.cast(logits, wide(dtype) if is_floating(dtype) else SINGLE)
    largest = op.max(logits, (axis,))
    return op.cast(logits - op.where(op.abs(largest) < inf, largest, 0), SINGLE)


def _perturbed(key: Value, shape: Shape, logits: Value) -> Value:
    return spread(logits, shape) + gumbel(bits(key, shape), SINGLE)


@explaining
def permutation(key: Any, x: Any, axis: int = 0, independent: bool = False) -> Any:
    """A shuffled copy of `x`, or of `arange(x)` as int32 if `x` is an integer.

    With `independent`, each line along `axis` gets an order of its own.
    """
    is_length = np.ndim(x) == 0 if not hasattr(x, "shape") else not x.shape
    key, values, _ = keyed("permutation", key, *(() if is_length else (x,)))
    if is_length:
        axis_of("permutation", axis, 1)
        return wrap(op.cast(_order(key, (_length(x),), 0), _INDEX))
    lengths = values[0].shape
    axis = axis_of("permutation", axis, len(lengths))
    if independent:
        return wrap(_along(values[0], _order(key, lengths, axis), axis))
    first = (axis, *range(axis), *range(axis + 1, len(lengths)))
    rows = op.getindex(op.transpose(values[0], first), Index((), (_order(key, (lengths[axis],), 0),)))
    return wrap(op.transpose(rows, shapes.inverse(first)))


def _length(x: Any) -> int:
    number = concrete(x, "permutation").item() if isinstance(x, Tracer) else x
    number = number.item() if hasattr(number, "item") else number
    if type(number) is not int:
        raise ArgumentTypeError(f"permutation: x must be an integer or have an axis, but it is {number!r}.")
    if not 0 <= number <= np.iinfo(_INDEX).max:
        raise ArgumentError(f"permutation: x={number} is no length that int32 can count to.")
    return number


def _order(key: Value, shape: Shape, axis: int) -> Value:
    """Stable sorts by random words, until a tie through all of them is unlikely. That is JAX's order."""
    order = None
    for _ in range(max(ceil(3 * log(max(prod(shape), 1)) / log(2**32 - 1)), 1)):
        keys = split_value(key, (2,))
        key, used = (op.getindex(keys, Index.of_row(k)) for k in (0, 1))
        ranks = op.argsort(drawn(_words, used, shape), axis)
        order = ranks if order is None else _along(order, ranks, axis)
    return order


def _words(key: Value, shape: Shape) -> Value:
    return op.cast(op.right_shift(bits(key, shape), 32), WORD)


def _along(x: Value, order: Value, axis: int) -> Value:
    device = spec_of(x).device
    at = [order if k == axis else positions_along(x.shape, k, device) for k in range(len(x.shape))]
    return op.getindex(x, Index((), tuple(at)))
