"""Joining, splitting and repeating arrays."""

import itertools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from devicerules.core.primitive import spec_of
from devicerules.core.tracer import is_array, wrap
from devicerules.numpy import _operands
from devicerules.numpy._creation import copy
from devicerules.numpy._indexing import deliver_exactly, getitem
from devicerules.numpy._operands import axis_of, joined, shape_of
from devicerules.numpy._taking import take
from devicerules.numpy._views import (
    atleast_1d,
    atleast_2d,
    broadcast_to,
    expand_dims,
    ndim,
    ravel,
    reshape,
    shape,
)
from devicerules.rules.vocabulary import op
from devicerules_gpu import shapes
from devicerules_gpu.errors import ArgumentError
from devicerules_gpu.sizes.size import as_length

__all__ = """array_split concat concatenate hstack repeat split stack tile unstack vstack""".split()


def concatenate(
    arrays: Any, /, axis: int | None = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Any:
    if not (arrays := list(arrays)):
        raise ArgumentError("concatenate: there is no array to join.")
    if axis is None and dtype is None:  # only here do Python numbers adapt to the arrays
        parts = _operands.arrays("concatenate", *arrays, weak=True)
    else:
        parts = _operands.arrays_as("concatenate", arrays, dtype, casting)
    if axis is None:
        parts, axis = [op.reshape(part, (spec_of(part).size,)) for part in parts], 0
    if not parts[0].shape:
        raise ArgumentError("concatenate: 0-d arrays have no axis to join along.", "Use stack.")
    axis = axis_of("concatenate", axis, len(parts[0].shape))
    if len({(len(x.shape), x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) > 1:
        found = " and ".join(dict.fromkeys(str(part.shape) for part in parts))
        raise ArgumentError(f"concatenate: shapes {found} must agree on every axis but {axis}.")
    return deliver_exactly(wrap(joined(parts, axis)), out)


concat = concatenate


def stack(
    arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Any:
    parts = _together("stack", arrays, dtype, casting)
    if len(found := dict.fromkeys(part.shape for part in parts)) > 1:
        raise ArgumentError(f"stack: the arrays must have one shape, not {' and '.join(map(str, found))}.")
    return concatenate([expand_dims(part, axis) for part in parts], axis, out)


def _together(name: str, arrays: Any, dtype: Any, casting: str) -> list[Any]:
    """Lists and numbers among the arrays join their device."""
    return [wrap(part) for part in _operands.arrays_as(name, list(arrays), dtype, casting)]


def vstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    return concatenate([atleast_2d(a) for a in _together("vstack", tup, dtype, casting)], 0)


def hstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    parts = [atleast_1d(a) for a in _together("hstack", tup, dtype, casting)]
    return concatenate(parts, 1 if parts and ndim(parts[0]) > 1 else 0)


def array_split(ary: Any, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Any]:
    axis, given = axis_of("split", axis, ndim(ary)), cast(Any, indices_or_sections)
    if _is_count(given):
        if (count := int(given)) <= 0:
            raise ArgumentError(f"split: cannot make {count} sections.")
        each, extra = divmod(shape(ary)[axis], count)
        given = [k * each + min(k, extra) for k in range(1, count)]
    spans = itertools.pairwise([0, *given, None])
    return [getitem(ary, (slice(None),) * axis + (slice(*span),)) for span in spans]


def _is_count(x: Any) -> bool:
    return not shape(x) if is_array(x) else isinstance(x, (int, float))


def split(ary: Any, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Any]:
    parts = array_split(ary, indices_or_sections, axis)
    if _is_count(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ArgumentError(
            f"split: axis {axis} of shape {shape(ary)} has no {indices_or_sections} equal parts.",
            "Use array_split.",
        )
    return parts


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Any, ...]:
    axis = axis_of("unstack", axis, ndim(x))
    return tuple(getitem(x, (slice(None),) * axis + (k,)) for k in range(shape(x)[axis]))


def tile(A: Any, reps: Any) -> Any:
    rank = max(ndim(A), len(shape_of(reps)))
    pairs = list(zip(shapes.padded(shape_of(reps), rank), shapes.padded(shape(A), rank)))
    spread = broadcast_to(
        reshape(A, [k for _, n in pairs for k in (1, n)]), [k for pair in pairs for k in pair]
    )
    return reshape(copy(spread, "C"), [times * n for times, n in pairs])


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    """The counts decide the result's shape, so they must be known on the host."""
    a, axis = (ravel(a), 0) if axis is None else (atleast_1d(a), axis_of("repeat", axis, ndim(a) or 1))
    before, length, after = shape(a)[:axis], shape(a)[axis], shape(a)[axis + 1 :]
    if not isinstance(repeats, (int, np.integer)):
        return take(a, np.repeat(np.arange(length), np.asarray(repeats)).tolist(), axis)
    repeats = as_length(repeats)
    spread = broadcast_to(expand_dims(a, axis + 1), (*before, length, repeats, *after))
    return reshape(copy(spread, "C"), (*before, length * repeats, *after))
