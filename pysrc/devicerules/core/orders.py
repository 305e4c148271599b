"""How NumPy would lay a traced array out in memory, which decides whether a reshape is a view or a copy.

An array in another order than C's is a transposed view of one in C's.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from devicerules.core.primitive import op
from devicerules.core.tracer import Tracer, View, read
from devicerules_gpu.indexing import Index
from devicerules_gpu.ir.layout import Layout
from devicerules_gpu.shapes import Shape, inverse
from devicerules_gpu.sizes.size import estimate

Order = tuple[int, ...]
"""An array's axes, from the one that moves slowest in memory to the fastest."""


def layout_of(x: Any) -> Layout:
    if not isinstance(x, Tracer):
        return Layout.of(x) if isinstance(x, np.ndarray) else Layout.dense(tuple(x.shape))
    base, path = x._path()
    whole = (base._store and base._store.layout) or Layout.dense(base._like.shape)
    return whole.follow(path.steps) or Layout.dense(x._like.shape)


def may_be_permuted(x: Any) -> bool:
    if type(x) is np.ndarray:
        return x.ndim > 1 and not x.flags.c_contiguous
    return type(x) is View and x._permuted


def order_of(x: Any) -> Order:
    """The order of a copy of `x`."""
    strides = layout_of(x).strides
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(estimate(strides[axis]))))


def in_order(x: Any, order: Order) -> Any:
    """A new array, `x`, as one of this order."""
    long = [k for k, n in enumerate(x.shape) if estimate(n) > 1]
    if len(order) < 2 or [k for k in order if k in long] == long:
        return x
    if not isinstance(x, Tracer):
        is_numpy = isinstance(x, np.ndarray)
        return np.ascontiguousarray(x.transpose(order)).transpose(inverse(order)) if is_numpy else x
    value = read(x)
    view = View(Tracer(op.transpose(value, order)), Index((("transpose", inverse(order)),)), value.shape)
    view._permuted, view._cached, view._version = True, value, 0
    return view


def visiting_order(x: Any) -> Order:
    """The order in which `ravel(x, "K")` goes through the axes."""
    return _common_order(len(x.shape), (layout_of(x)[:2],))


def following(result: Any, operands: Iterable[Any]) -> Any:
    """A new result of an elementwise function, in the order that NumPy gives it for these operands."""
    arrays = [x for x in operands if isinstance(x, (Tracer, np.ndarray))]
    layouts = tuple([layout_of(x)[:2] for x in arrays if len(x.shape) > 1])  # type: ignore[union-attr]
    return in_order(result, _common_order(len(result.shape), layouts))


@lru_cache(maxsize=1 << 10)
def _common_order(rank: int, layouts: tuple[tuple[Shape, tuple[int, ...]], ...]) -> Order:
    """NumPy's own iterator decides, for stand-ins with these strides whose memory it never reads."""
    stand_ins = [
        np.lib.stride_tricks.as_strided(
            np.empty(1, bool), [min(estimate(n), 2) or 1 for n in shape], [*map(estimate, strides)]
        )
        for shape, strides in [*layouts, ((1,) * rank, (0,) * rank)]
    ]
    return order_of(np.nditer([*stand_ins, None]).operands[-1])


def laid_like(x: Tracer, original: Any) -> Tracer:
    """A new tracer, `x`, with the order and the gaps of the array that it stands for."""
    if type(original) is np.ndarray and original.flags.c_contiguous:
        return x
    if not x._like.shape or (layout := layout_of(original)).contiguous:
        return x
    order = order_of(original)
    # A plain array that is only borrowed must not be read yet, and needs no view, as it cannot be written.
    result = x if x._store and x._store.borrowed else in_order(x, order)
    result._shared().layout = layout if result is x else layout.transpose(order)
    return result
