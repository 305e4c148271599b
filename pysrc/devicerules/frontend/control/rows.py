"""What a `for` goes through, where each item can be had from its position."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from devicerules import numpy as xp
from devicerules.core.bodies import COUNT
from devicerules.core.bounds import linear
from devicerules.core.context import context
from devicerules.core.folding import folded
from devicerules.core.graph import Node
from devicerules.core.primitive import Traced, Value, detached
from devicerules.core.tracer import Number, Tracer, is_array, read
from devicerules.frontend.control.subscripts import item_of
from devicerules.numpy._operands import is_integer
from devicerules.rules.vocabulary import op
from devicerules.transforms.control.tracing import known
from devicerules_gpu.sizes.size import Size, as_number

Integer = Any
"""A Python integer, or a traced one."""


class Rows:
    def __init__(self, count: Integer, item: Callable[[Integer], Any], most: float | None = None) -> None:
        self.count, self.item = count, item
        self.most = count if most is None else most
        """A bound on the count, which may be infinite."""

    def __iter__(self) -> Iterator[Any]:
        return map(self.item, itertools.count() if self.count is math.inf else range(self.count))


def rows_of(items: Any) -> Rows | None:
    if type(items) is Rows:
        return items
    if type(items) is range:
        return _range(items.start, items.stop, items.step)
    if type(items) in (list, tuple):
        return Rows(len(items), lambda k: item_of(items, k))
    if (isinstance(items, Tracer) or type(items) is np.ndarray or is_array(items)) and items.shape:
        count = items.shape[0]
        return Rows(as_number(count), lambda k: item_of(items, k), math.inf if type(count) is Size else None)
    return None


def _integer(x: Any) -> Integer:
    x = as_number(x)
    if not isinstance(x, Tracer) or not is_integer(x):
        return x.__index__()
    data = value = op.cast(read(x), COUNT)
    if type(node := detached(value)) is Node:
        data = folded(node, reads_users=False)
    return Number(value) if data is None or isinstance(data, Traced) else known(data)


def _range(*bounds: Any) -> Rows:
    start, stop, step = map(_integer, (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3])
    step = step.__index__()

    def item(k: Integer) -> Integer:
        moved = k if abs(step) == 1 else k * abs(step)
        found = start - moved if step < 0 else moved if type(start) is int and not start else start + moved
        if type(k) is Number and abs(step) > 1 and is_traced:  # the count, a quotient, bounds nothing
            ends = (start, stop) if step > 0 else (stop + 1, start + 1)
            getattr(context.graph, "ranges", {}).setdefault(read(found), tuple(map(value_of, ends)))
        return found

    if not (is_traced := type(start) is not int or type(stop) is not int):
        return Rows(len(range(start, stop, step)), item)
    width = stop - start if step > 0 else start - stop
    most = linear(read(width)).greatest()
    count = width if abs(step) == 1 else (width + (abs(step) - 1)) // abs(step)
    return Rows(count, item, most if most == math.inf else max(-(-int(most) // abs(step)), 0))


def value_of(x: Integer) -> Value:
    return x if type(x) is int else read(x)


def _enumerate(iterable: Any, start: Any = 0) -> Rows | None:
    rows, first = rows_of(iterable), _integer(start)
    return rows and Rows(rows.count, lambda k: (first + k, rows.item(k)), rows.most)


def _reversed(sequence: Any) -> Rows | None:
    rows = rows_of(sequence)
    return rows and Rows(rows.count, lambda k: rows.item(rows.count - 1 - k), rows.most)


def _all_rows(iterables: Sequence[Any]) -> list[Rows] | None:
    found = list(filter(None, map(rows_of, iterables)))
    return found if found and len(found) == len(iterables) else None


def _zip(*iterables: Any, strict: bool = False) -> Rows | None:
    if (parts := _all_rows(iterables)) is None:
        return None
    counts = [x.count for x in parts if x.count is not math.inf]
    is_known = all(type(n) is int for n in counts)
    if not counts or (strict and not (is_known and len({x.count for x in parts}) == 1)):
        return None
    count = min(counts) if is_known else Number(read(xp.min(xp.asarray(counts))))
    return Rows(count, lambda k: tuple([x.item(k) for x in parts]), min(x.most for x in parts))


def _product(*iterables: Any, repeat: int = 1) -> Rows | None:
    """Python takes all the items first, so only those of ranges are sure to stay the same."""
    parts = _all_rows(iterables * repeat)
    if parts is None or not all(type(x) is range for x in iterables):
        return None
    counts = [x.count for x in parts]

    def item(k: Integer) -> tuple[Any, ...]:
        return tuple([x.item(k // math.prod(counts[j + 1 :]) % counts[j]) for j, x in enumerate(parts)])

    return Rows(math.prod(counts), item)


def _ndindex(*shape: Any) -> Rows | None:
    return _product(*map(range, shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape))


def _count(start: Any = 0, step: Any = 1) -> Rows | None:
    return Rows(math.inf, lambda k: start + step * k) if type(start) is type(step) is int else None


def _plain_range(*bounds: Any) -> Any:
    if not 1 <= len(bounds) <= 3 or not any(isinstance(x, (Tracer, Size)) for x in bounds):
        return range(*bounds)
    return _range(*bounds)


_MAKERS: dict[int, Callable[..., Any]] = {
    id(range): _plain_range,
    id(enumerate): _enumerate,
    id(reversed): _reversed,
    id(zip): _zip,
    id(itertools.product): _product,
    id(itertools.count): _count,
    id(np.ndindex): _ndindex,
}


def counted(function: Any, otherwise: Callable[..., Any]) -> Callable[..., Any]:
    """What stands in for a function that a `for` calls for its items."""
    maker = _MAKERS.get(id(function))

    def call(*arguments: Any, **options: Any) -> Any:
        if maker is not None and (made := maker(*arguments, **options)) is not None:
            return made
        return otherwise(*arguments, **options)

    return call if maker else otherwise
