"""A key's stream: 64 random bits for each position of an array, in row-major order."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from devicerules.compiler.eager import at_once
from devicerules.core.primitive import Value, spec_of
from devicerules.rules.threefry import BLOCK, WORD, Words, random_bits, words_of
from devicerules.rules.vocabulary import op
from devicerules_gpu import shapes
from devicerules_gpu.devices.base import spec
from devicerules_gpu.indexing import Index
from devicerules_gpu.shapes import Shape


def drawn(formula: Callable[..., Value], key: Value, shape: Shape, *operands: Any) -> Value:
    """`formula(key, shape, *operands)`, as one kernel even in eager mode.

    It sees at least one axis, since NumPy warns when a scalar wraps around.
    """
    return op.reshape(at_once(formula, spec_of(key).device, key, shape or (1,), *operands), shape)


def spread(x: Value, shape: Shape) -> Value:
    """`x` with as many axes as `shape`."""
    return op.reshape(x, shapes.padded(x.shape, len(shape)))


def key_words(key: Value, shape: Shape) -> Words:
    high, low = (op.getindex(key, Index((("slice", (range(k, k + 1),)),))) for k in (0, 1))
    return spread(high, shape), spread(low, shape)


def counters(key: Value, shape: Shape) -> Words:
    like = spec(shape, WORD, spec_of(key).device)
    if type(size := prod(shape)) is int and size <= np.iinfo(WORD).max:
        return op.full(0, like.with_shape((1,) * len(shape))), op.positions(like)
    return words_of(op.positions(like.with_dtype(BLOCK)))


def bits(key: Value, shape: Shape) -> Value:
    return random_bits(*key_words(key, shape), *counters(key, shape), BLOCK)


def more_bits(key: Value, shape: Shape) -> Value:
    """A second stream, from counters that no array is long enough to reach."""
    high, low = counters(key, shape)
    return random_bits(*key_words(key, shape), op.invert(high), low, BLOCK)
