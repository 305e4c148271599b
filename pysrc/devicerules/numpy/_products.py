"""Matrix products and contractions. All come down to `matmul`."""

import collections
import functools
import string
from collections.abc import Sequence
from math import prod
from typing import Any

import opt_einsum

from devicerules.core.primitive import Value, spec_of
from devicerules.core.tracer import wrap
from devicerules.numpy._indexing import deliver, deliver_exactly
from devicerules.numpy._operands import array_of, arrays, arrays_as, axes_of, is_integer
from devicerules.numpy._reductions import sum as total
from devicerules.numpy._sparse import is_sparse, sparse_product
from devicerules.numpy._views import diagonal, ndim, shape, transpose
from devicerules.rules.vocabulary import aligned, op
from devicerules_gpu import shapes
from devicerules_gpu.dtypes import is_inexact
from devicerules_gpu.errors import ArgumentError

__all__ = ["dot", "einsum", "inner", "matmul", "outer", "tensordot", "trace", "vdot"]


def matmul(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    if is_sparse(x1) or is_sparse(x2):
        return deliver_exactly(sparse_product(x1, x2), out)
    a, b = arrays_as("matmul", (x1, x2), dtype, casting)
    if len(a.shape) == len(b.shape) == 2 and a.shape[1] == b.shape[0]:
        return deliver_exactly(wrap(op.matmul(a, b)), out)
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-min(2, len(b.shape))]:
        raise ArgumentError(
            f"matmul: shapes {a.shape} and {b.shape} do not fit.",
            "The first's last axis must match the second's rows; transpose one, or use * for scalars.",
        )
    batch = shapes.broadcast("matmul's batch axes", [a.shape[:-2], b.shape[:-2]])
    shape = batch + a.shape[-2:-1] + (b.shape[-1:] if len(b.shape) > 1 else ())
    if len(b.shape) == 1:
        b = op.reshape(b, (*b.shape, 1))
    if len(b.shape) == 2:  # one large product is faster than a batch, and its gradient needs no sum
        a = op.reshape(a, (prod(a.shape[:-1]), a.shape[-1]))
    rank = max(len(a.shape), len(b.shape))
    return deliver_exactly(wrap(op.reshape(op.matmul(aligned(a, rank), aligned(b, rank)), shape)), out)


def _permuted(x: Value, order: list[int]) -> Value:
    return x if order == sorted(order) else op.transpose(x, tuple(order))


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    x, y = arrays("tensordot", a, b)
    if is_integer(axes):
        axes = (list(range(-int(axes), 0)), list(range(axes)))
    left, right = axes_of("tensordot", axes[0], len(x.shape)), axes_of("tensordot", axes[1], len(y.shape))
    if [x.shape[k] for k in left] != [y.shape[k] for k in right]:
        raise ArgumentError(
            f"tensordot: axes {left} of shape {x.shape} do not match axes {right} of {y.shape}."
        )
    rows = [k for k in range(len(x.shape)) if k not in left]
    columns = [k for k in range(len(y.shape)) if k not in right]
    height, width, depth = (
        [x.shape[k] for k in rows],
        [y.shape[k] for k in columns],
        prod(x.shape[k] for k in left),
    )
    x = op.reshape(_permuted(x, [*rows, *left]), (prod(height), depth))
    y = op.reshape(_permuted(y, [*right, *columns]), (depth, prod(width)))
    return wrap(op.reshape(op.matmul(x, y), (*height, *width)))


def dot(a: Any, b: Any, out: Any = None) -> Any:
    return deliver_exactly(tensordot(a, b, (-1, -min(2, ndim(b))) if ndim(a) and ndim(b) else 0), out)


def inner(a: Any, b: Any, /) -> Any:
    return tensordot(a, b, (-1, -1) if ndim(a) and ndim(b) else 0)


def _flat(x: Value) -> Any:
    return wrap(op.reshape(x, (prod(x.shape),)))


def vdot(a: Any, b: Any, /) -> Any:
    x, y = arrays("vdot", a, b)
    return matmul(_flat(op.conj(x)), _flat(y))


def outer(a: Any, b: Any, out: Any = None) -> Any:
    x, y = arrays("outer", a, b)
    return deliver(wrap(op.reshape(x, (prod(x.shape), 1)) * op.reshape(y, (1, prod(y.shape)))), out)


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None) -> Any:
    bare = (offset, axis1, axis2) == (0, 0, 1) and dtype is out is None
    x = array_of("trace", a)
    if bare and len(x.shape) == 2 and is_inexact(spec_of(x).dtype):
        return wrap(op.trace(x))
    return total(diagonal(wrap(x), offset, axis1, axis2), -1, dtype, out)


def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    optimize: Any = True,
    casting: str = "safe",
) -> Any:
    """The operands are contracted in pairs, in the order that opt_einsum finds, whatever `optimize` says."""
    if not isinstance(subscripts, str):
        subscripts, operands = _from_sublists(subscripts, *operands)
    values = arrays_as("einsum", operands, dtype, casting)
    inputs, output = _labels(subscripts, [x.shape for x in values])
    lengths: dict[str, int] = {}
    for labels, x in zip(inputs, values):
        for label, n in zip(labels, x.shape):
            if lengths.get(label, 1) == 1:
                lengths[label] = n
            elif n not in (1, lengths[label]):
                raise ArgumentError(
                    f"einsum: {label!r} has the lengths {lengths[label]} and {n} in {subscripts!r}."
                )
    if len(inputs) == 1 and set(inputs[0]) == set(output) and dtype is None:
        return deliver_exactly(_viewed(operands[0], inputs[0], output, lengths), out)
    terms = [_distinct(labels, x, lengths) for labels, x in zip(inputs, values)]

    for step in _order(tuple([labels for labels, _ in terms]), output, tuple(lengths.items())):
        taken = [terms.pop(k) for k in sorted(step, reverse=True)]
        while taken[1:]:
            first, second = taken.pop(), taken.pop()
            taken.append(_contracted(first, second, set(output).union(*(x[0] for x in (*terms, *taken)))))
        terms += taken
    labels, x = _summed(terms[0], set(output))
    return deliver_exactly(wrap(op.copy(_permuted(x, [labels.index(label) for label in output]))), out)


@functools.lru_cache(maxsize=256)
def _order(
    inputs: tuple[str, ...], output: str, lengths: tuple[tuple[str, int], ...]
) -> Sequence[Sequence[int]]:
    """Each step takes these terms out of the list, and appends their contraction."""
    if len(inputs) < 3:
        return [range(len(inputs))]
    return opt_einsum.paths.auto(list(map(frozenset, inputs)), frozenset(output), dict(lengths))


def _viewed(a: Any, labels: str, output: str, lengths: dict[str, int]) -> Any:
    """With nothing to sum, the result is a view."""
    if shape(a) != tuple(lengths[label] for label in labels):
        raise ArgumentError(f"einsum: {labels!r} has no diagonal in shape {shape(a)}.")
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        first, last = labels.index(repeated), labels.rindex(repeated)
        a = diagonal(a, 0, first, last)
        labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + repeated
    return transpose(a, [labels.index(label) for label in output])


Term = tuple[str, Value]


def _from_sublists(*arguments: Any) -> tuple[str, tuple[Any, ...]]:
    """From `a, [0, 1], b, [1, 2], [0, 2]` to subscripts and operands."""

    def spelled(labels: Any) -> str:
        if any(k is not ... and not 0 <= k < len(string.ascii_letters) for k in labels):
            raise ArgumentError(f"einsum: the subscripts {labels} must lie between 0 and 51.")
        return "".join("..." if k is ... else sorted(string.ascii_letters)[k] for k in labels)

    output = f"->{spelled(arguments[-1])}" if len(arguments) % 2 else ""
    return ",".join(map(spelled, arguments[1::2])) + output, arguments[:-1:2]


def _labels(subscripts: str, operand_shapes: list[shapes.Shape]) -> tuple[list[str], str]:
    """A label for each axis of each operand and of the result, with every ellipsis spelled out."""
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    inputs = left.split(",")
    hidden = [len(shape) - len(labels.replace("...", "")) for labels, shape in zip(inputs, operand_shapes)]
    spare = "".join(chr(0x3B1 + k) for k in range(max(hidden, default=0)))
    if not arrow:
        counts = collections.Counter(left.replace(",", "").replace(".", ""))
        output = "..." + "".join(sorted(label for label, n in counts.items() if n == 1))
    inputs = [labels.replace("...", spare[len(spare) - n :], 1) for labels, n in zip(inputs, hidden)]
    output, known = output.replace("...", spare, 1), set("".join(inputs))
    if (
        left.count(",") + 1 != len(operand_shapes)
        or list(map(len, inputs)) != list(map(len, operand_shapes))
        or not set(spare) <= set(output) <= known <= set(string.ascii_letters + spare)
        or len(set(output)) < len(output)
    ):
        raise ArgumentError(f"einsum: {subscripts!r} does not describe operands of shapes {operand_shapes}.")
    return inputs, output


def _distinct(labels: str, x: Value, lengths: dict[str, int]) -> Term:
    """Take the diagonal wherever a label is repeated."""
    x = op.broadcast(x, tuple(lengths[label] for label in labels))
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        pair = [labels.index(repeated), labels.rindex(repeated)]
        others = [k for k in range(len(labels)) if k not in pair]
        x, labels = op.diagonal(_permuted(x, others + pair), 0), "".join(labels[k] for k in others) + repeated
    return labels, x


def _summed(term: Term, keep: set[str]) -> Term:
    labels, x = term
    if axes := tuple(k for k, label in enumerate(labels) if label not in keep):
        x = op.cast(array_of("einsum", total(wrap(x), axes)), spec_of(x).dtype)
    return "".join(label for label in labels if label in keep), x


def _contracted(first: Term, second: Term, keep: set[str]) -> Term:
    (left, a), (right, b) = _summed(first, keep | set(second[0])), _summed(second, keep | set(first[0]))
    lengths = dict(zip(left + right, a.shape + b.shape))
    batch = [label for label in left if label in right and label in keep]
    depth = [label for label in left if label in right and label not in keep]
    rows, columns = [k for k in left if k not in right], [k for k in right if k not in left]

    def grouped(labels: str, x: Value, *groups: list[str]) -> Value:
        x = _permuted(x, [labels.index(label) for group in groups for label in group])
        return op.reshape(x, tuple(prod(lengths[label] for label in group) for group in groups))

    a, b = grouped(left, a, batch, rows, depth), grouped(right, b, batch, depth, columns)
    labels = "".join(batch + rows + columns)
    return labels, op.reshape(op.matmul(a, b) if depth else a * b, tuple(lengths[label] for label in labels))
