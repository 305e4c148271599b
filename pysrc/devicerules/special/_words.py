"""The functions that are words of the rule set."""

from functools import partial
from math import inf
from typing import Any

import numpy as np

from devicerules.autodiff.quick import remembered
from devicerules.core.primitive import Formula, spec_of
from devicerules.core.tracer import wrap
from devicerules.numpy._composing import common, composition, constant, floating, xp
from devicerules.numpy._hooks import SCIPY_UFUNCS
from devicerules.numpy._indexing import deliver
from devicerules.numpy._operands import array_of, as_array, axes_of, conformed, inexact, operands, promoted
from devicerules.numpy._padded import Padded, elementwise, filled
from devicerules.numpy._reductions import reduced
from devicerules.rules.vocabulary import op
from devicerules_gpu import shapes
from devicerules_gpu.dtypes import is_floating
from devicerules_gpu.errors import ArgumentTypeError


def require_real(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.kind == "c":
        raise ArgumentTypeError(f"{name} is defined here for real numbers only, not {dtype}.")


def _of_reals(name: str, *arguments: Any, out: Any = None) -> Any:
    if Padded in map(type, arguments):
        return deliver(elementwise(name, partial(_of_reals, name), arguments), out)
    given = operands(name, arguments)
    dtype = promoted(given)
    require_real(name, dtype)
    dtype = dtype if is_floating(dtype) else given.device.nearest(np.dtype(float))
    wide = np.promote_types(dtype, np.float32)
    values = [as_array(x, given.device, wide) for x in conformed(name, given, [wide] * len(arguments))]
    with np.errstate(all="ignore"):  # a formula computes the side that it does not select too
        return deliver(wrap(op.cast(getattr(op, name)(*values), dtype)), out)


@remembered
def expit(x: Any, /, out: Any = None) -> Any:
    """The logistic function, `1 / (1 + exp(-x))`."""
    return _of_reals("expit", x, out=out)


@remembered
def logit(x: Any, /, out: Any = None) -> Any:
    """The inverse of `expit`."""
    return _of_reals("logit", x, out=out)


@remembered
def erf(x: Any, /, out: Any = None) -> Any:
    """The error function."""
    return _of_reals("erf", x, out=out)


@remembered
def erfc(x: Any, /, out: Any = None) -> Any:
    """`1 - erf(x)`, accurate where that is tiny."""
    return _of_reals("erfc", x, out=out)


@remembered
def gammaln(x: Any, /, out: Any = None) -> Any:
    """The logarithm of the gamma function's absolute value."""
    return _of_reals("gammaln", x, out=out)


@remembered
def digamma(x: Any, /, out: Any = None) -> Any:
    """The derivative of `gammaln`."""
    return _of_reals("digamma", x, out=out)


@remembered
def xlogy(x: Any, y: Any, /, out: Any = None) -> Any:
    """`x * log(y)`, and 0 where `x` is 0. Where both are 0, so is the gradient."""
    return _of_reals("xlogy", x, y, out=out)


SCIPY_UFUNCS.update(expit=expit, logit=logit, erf=erf, erfc=erfc, gammaln=gammaln, psi=digamma, xlogy=xlogy)


def _real_and_wide(name: str, a: Any) -> tuple[Any, np.dtype[Any]]:
    """`a` in at least single precision, and the dtype of the result."""
    x = inexact(array_of(name, a))
    dtype = spec_of(x).dtype
    require_real(name, dtype)
    return op.cast(x, np.promote_types(dtype, np.float32)), dtype


@remembered
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """`log(sum(b * exp(a)))` without overflow. If all of `a` is -inf, so is this, with a gradient of 0."""
    if type(a) is Padded and b is None and (axis is None or a.ndim == 1):
        a = filled(a, -inf)
    if b is not None or return_sign:
        return _weighted("logsumexp", a, 1 if b is None else b, axis, keepdims, return_sign)
    x, dtype = _real_and_wide("logsumexp", a)
    like = spec_of(x)

    def of_nothing(x: Any, axes: shapes.Axes) -> Any:
        return op.full(-float("inf"), like.with_shape(shapes.reduced(x.shape, axes)))

    return wrap(
        op.cast(reduced("logsumexp", op.logsumexp if like.size else of_nothing, x, axis, keepdims), dtype)
    )


@composition
def _weighted(name: str, a: Any, b: Any, axis: Any, keepdims: bool, return_sign: bool) -> Any:
    x, weights = xp.broadcast_arrays(*map(floating, common(a, b)))
    require_real(name, dtype := x.dtype)
    x = x.astype(np.promote_types(dtype, np.float32))
    with np.errstate(all="ignore"):
        top = xp.max(xp.where(weights == 0, -inf, constant(x)), axis, keepdims=True, initial=-inf)
        top = xp.where(xp.isfinite(top), top, 0)
        is_lost = (weights == 0) & ~xp.isfinite(xp.exp(constant(x) - top))
        total = xp.sum(weights * xp.exp(xp.where(is_lost, -inf, x - top)), axis, keepdims=keepdims)
        size = xp.where(total == 0, 1, abs(total) if return_sign else total)
        result = xp.where(total == 0, -inf, xp.log(size) + top.reshape(total.shape)).astype(dtype)[()]
    return (result, xp.sign(total).astype(dtype)) if return_sign else result


def _normalised(name: str, word: Formula, a: Any, axis: Any) -> Any:
    x, dtype = _real_and_wide(name, a)
    axes = tuple(sorted(axes_of(name, axis, len(x.shape))))
    return wrap(op.cast(word(x, axes if x.shape else None) if spec_of(x).size else op.copy(x), dtype))


@remembered
def softmax(x: Any, axis: Any = None) -> Any:
    """`exp(x) / sum(exp(x))` without overflow. As in SciPy, the default is over all elements."""
    return _normalised("softmax", op.softmax, x, axis)


@remembered
def log_softmax(x: Any, axis: Any = None) -> Any:
    """`log(softmax(x))`, accurate where the softmax underflows."""
    return _normalised("log_softmax", op.log_softmax, x, axis)
