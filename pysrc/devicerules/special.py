"""Special functions, with the names and arguments that `scipy.special` gives them."""

from typing import Any

from devicerules.numpy._operands import array_of, axes_of, inexact
from devicerules.numpy._reductions import reduced
from devicerules.primitive import Formula, spec_of
from devicerules.tracer import wrap
from devicerules.vocabulary import op
from devicerules_gpu import shapes

__all__ = ["log_softmax", "logsumexp", "softmax"]


def logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """`log(sum(exp(a)))` without overflow. If all of `a` is -inf, so is the result, and its gradient is 0."""
    x = inexact(array_of("logsumexp", a))
    like = spec_of(x)

    def of_nothing(x: Any, axes: shapes.Axes) -> Any:
        return op.full(-float("inf"), like.with_shape(shapes.reduced(x.shape, axes)))

    return wrap(reduced("logsumexp", op.logsumexp if like.size else of_nothing, x, axis, keepdims))


def _normalised(name: str, word: Formula, a: Any, axis: Any) -> Any:
    x = inexact(array_of(name, a))
    axes = tuple(sorted(axes_of(name, axis, len(x.shape))))
    return wrap(word(x, axes if x.shape else None) if spec_of(x).size else op.copy(x))


def softmax(x: Any, axis: Any = None) -> Any:
    """`exp(x) / sum(exp(x))` without overflow. As in SciPy, the default is over all elements."""
    return _normalised("softmax", op.softmax, x, axis)


def log_softmax(x: Any, axis: Any = None) -> Any:
    """`log(softmax(x))`, accurate where the softmax underflows."""
    return _normalised("log_softmax", op.log_softmax, x, axis)
