"""`scan`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from devicerules.autodiff.batching import stack
from devicerules.core import trees
from devicerules.core.bodies import Body, count_of, row
from devicerules.core.graph import Node
from devicerules.core.primitive import Value, spec_of
from devicerules.core.tracer import PYTHON_TYPES, is_array, like_of, read, wrap
from devicerules.rules.vocabulary import op
from devicerules.transforms.control import carries
from devicerules.transforms.control.tracing import require_functions
from devicerules.transforms.control.turns import Carry, counted
from devicerules_gpu.dtypes import kind_of_number
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError
from devicerules_gpu.indexing import Index
from devicerules_gpu.sizes.size import as_length

_UNEVEN = "scan: one turn collects {}, but another {}."


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any = None, length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:  # fmt: skip
    """`carry, y = f(carry, x)` for each row `x` of `xs`. Returns the last carry, and the `y`s stacked.

    `xs` and `y` may be trees, or None; without `xs`, give the `length`. The carry is as in `fori_loop`.
    With `reverse` the last row comes first, and each `y` still stands at the place of its `x`.
    """
    require_functions("scan", f)
    loop = _Scan(f, init, xs, length, reverse)
    ys = counted("scan", loop.trace, loop.unroll) if loop.length else loop.nothing()
    return loop.carry.tree(), ys


class _Scan:
    def __init__(self, f: Callable[..., Any], init: Any, xs: Any, length: int | None, reverse: bool) -> None:
        leaves, self._rows = trees.flatten(xs)
        self._f, self._reverse, self.length = f, reverse, _length(leaves, length)
        self.carry, self._xs = Carry("scan", init, leaves), [read(carries.own(x)) for x in leaves]

    def _call(self, tree: Any, rows: Sequence[Value]) -> tuple[Any, Any]:
        result = self._f(
            tree,
            self._rows.unflatten([wrap(x[()] if type(x) is np.ndarray and not x.shape else x) for x in rows]),
        )
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise ArgumentTypeError(
                "scan: f must return a pair: (carry, y).", "To collect nothing, return (carry, None)."
            )
        return result[0], result[1]

    def _value(self, y: Any) -> Value:
        if not carries.is_numeric(y):
            raise ArgumentTypeError(
                f"scan: a {type(y).__name__} cannot be stacked.", "Return numbers and arrays."
            )
        return carries.value_of(y, self.carry.device)

    def unroll(self) -> Any:
        collected: list[list[Any]] = []

        def turn(k: int) -> Any:
            tree, y = self._call(self.carry.tree(), [op.getindex(x, Index.of_row(k)) for x in self._xs])
            if not collected:
                self._collected = trees.flatten(y)[1]
            leaves = carries.leaves_like(_UNEVEN, self._collected, y)
            collected.append(list(map(carries.own, leaves)))
            return tree

        self.carry.run(turn(k) for k in range(self.length)[:: -1 if self._reverse else 1])
        return self._collected.unflatten(map(self._stacked, zip(*collected)))

    def _stacked(self, ys: Sequence[Any]) -> Any:
        values = list(map(self._value, ys))
        if len(shapes := list(dict.fromkeys(y.shape for y in values))) > 1:
            raise ArgumentError(_UNEVEN.format(*[f"shape {x}" for x in shapes]), "Pad them to one shape.")
        dtypes = [spec_of(y).dtype for y in values]
        kinds = [
            PYTHON_TYPES[kind_of_number(dtype)] if carries.is_weak(y) else dtype
            for y, dtype in zip(ys, dtypes)
        ]
        if (
            len(ys) > 1
            and kind_of_number(dtypes[0]) == kind_of_number(dtypes[1])
            and not carries.is_weak(ys[1])
        ):
            del kinds[0]  # it may come from a carry that was still a Python number
        dtype = self.carry.device.nearest(
            np.result_type(*[x() if type(x) is type else x for _, x in {(type(x), x) for x in kinds}])
        )
        return wrap(stack([op.cast(y, dtype) for y in (values[::-1] if self._reverse else values)]))

    def trace(self) -> Any:
        stacks: list[Node] = []

        def turn(body: Body, tree: Any, advance: Callable[[Any], Any]) -> None:
            at = row(self.length - 1 - body.counter if self._reverse else body.counter)
            tree, y = self._call(tree, [op.getindex(body.lifted(x), at) for x in self._xs])
            advance(tree)
            leaves, self._collected = trees.flatten(y)
            stacks.clear()
            for value in map(self._value, leaves):
                stacks.append(
                    body.carry(body.before(op.empty, spec_of(value).with_shape((self.length, *value.shape))))
                )
                body.next[stacks[-1]] = op.setindex(stacks[-1], value, at)

        last = self.carry.trace([self._f], count_of(self.length, self.carry.device), self.length, True, turn)
        return self._collected.unflatten([wrap(last[x]) for x in stacks])

    def nothing(self) -> Any:
        """With no turns, only a trace tells what the stacks are like."""
        device, likes = self.carry.device, list[Any]()

        def turn(body: Body, tree: Any, advance: Callable[[Any], Any]) -> None:
            tree, y = self._call(tree, [op.empty(spec_of(x).with_shape(x.shape[1:])) for x in self._xs])
            leaves, self._collected = trees.flatten(y)
            likes[:] = [spec_of(self._value(x)) for x in leaves]

        Carry("scan", self.carry.tree(), self._xs).trace([self._f], count_of(0, device), 1, False, turn)
        return self._collected.unflatten([wrap(op.empty(x.with_shape((0, *x.shape)))) for x in likes])


def _length(leaves: Sequence[Any], length: Any) -> int:
    if not all(is_array(x) and like_of(x).shape for x in leaves):
        raise ArgumentTypeError(
            "scan: xs must hold arrays, each with a first axis to go along.",
            "Convert a list of numbers with xp.asarray, and let f capture what all turns share.",
        )
    if length is not None and not hasattr(length, "__index__"):
        raise ArgumentTypeError(f"scan: length must be an integer, not {length!r}.")
    lengths = [like_of(x).shape[0] for x in leaves] + ([] if length is None else [as_length(length)])
    if len(set(lengths)) != 1 or lengths[0] < 0:
        raise ArgumentError(
            f"scan: xs and length must give one number of turns, but they give {lengths or 'none'}.",
            "Give all arrays the same number of rows; without xs, pass length=.",
        )
    return lengths[0]
