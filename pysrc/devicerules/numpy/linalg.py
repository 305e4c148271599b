"""`numpy.linalg`, on any device."""

from math import inf
from typing import Any

from devicerules.numpy._operands import array_of, axes_of, inexact
from devicerules.numpy._reductions import reduced, squared_modulus
from devicerules.primitive import Value, spec_of
from devicerules.tracer import wrap
from devicerules.vocabulary import op
from devicerules_gpu.errors import ArgumentError, NoRuleError

__all__ = ["norm"]


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """The gradient at zero is 0."""
    value = inexact(array_of("norm", x))
    axes = axes_of("norm", axis, len(value.shape))
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        return wrap(op.root(reduced("norm", op.sum, squared_modulus(value), axis, keepdims)))
    if len(axes) == 1 and not isinstance(ord, str):
        return wrap(_vector_norm(op.abs(value), ord, axes, keepdims))
    if len(axes) != 2:
        raise ArgumentError(f"norm: ord={ord!r} does not suit axes {axes} of shape {value.shape}.")
    if ord not in (1, -1, inf, -inf):
        raise NoRuleError(f"norm: the matrix norm ord={ord!r} has no rule.", "Use 'fro', 1, -1, inf or -inf.")
    sums = op.sum(op.abs(value), (axes[abs(ord) == inf],))
    return wrap(reduced("norm", op.max if ord > 0 else op.min, sums, axes, keepdims))


def _vector_norm(size: Value, ord: float, axes: tuple[int, ...], keepdims: bool) -> Value:
    if abs(ord) == inf:
        return reduced("norm", op.max if ord > 0 else op.min, size, axes, keepdims)
    if ord in (0, 1):
        return reduced(
            "norm", op.sum, size if ord else op.cast(size != 0, spec_of(size).dtype), axes, keepdims
        )
    total = reduced("norm", op.sum, op.power(size, float(ord)), axes, keepdims)
    return op.where(total == 0, 0, op.power(op.where(total == 0, 1, total), 1 / ord))
