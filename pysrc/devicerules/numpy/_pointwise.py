"""Elementwise functions that are compositions of others."""

from math import factorial, inf, log, pi, prod
from typing import Any

import numpy as np

from devicerules.numpy._composing import common, composition, floating, require, traced, xp
from devicerules.numpy._elementwise import UFUNCS, ufunc
from devicerules.numpy._indexing import deliver
from devicerules.numpy._operands import unsupported
from devicerules.primitive import NUMBERS, Value, detached, spec_of
from devicerules.vocabulary import op

__all__ = """allclose angle around array_equal choose divmod fix i0 isclose iscomplex iscomplexobj isneginf
isposinf isreal isrealobj modf nan_to_num select sinc""".split()


def _signbit(x: Value) -> Value:
    if type(x) in NUMBERS:
        return bool(np.signbit(x))
    x = detached(x)
    return (x < 0) | ((x == 0) & (op.arctan2(x, -1.0) < 0))  # the angle of -0.0 is -pi


def _copysign(x: Value, y: Value) -> Value:
    size = op.abs(x) if type(x) not in NUMBERS else op.full(abs(x), spec_of(y).with_shape(()))
    return op.where(_signbit(y), -size, size)


def _heaviside(x: Value, at_zero: Value) -> Value:
    x = op.full(x, spec_of(at_zero)) if type(x) in NUMBERS else x
    return op.where(x == 0, at_zero, op.maximum(op.sign(detached(x)), 0.0))


def _shifted(x: Value, bits: Value, left: bool) -> Value:
    """In two steps, since a power of two as wide as the integer itself would overflow."""
    like = spec_of(bits if type(x) in NUMBERS else x).with_shape(())
    width = 8 * like.dtype.itemsize
    bits = op.minimum(op.full(min(bits, width), like) if type(bits) in NUMBERS else bits, width)
    half = op.floor_divide(bits, 2)
    for part in (half, bits - half):
        x = x * op.power(2, part) if left else op.floor_divide(x, op.power(2, part))
    return x


UFUNCS["bitwise_left_shift"] = ufunc("left_shift", lambda x, bits: _shifted(x, bits, left=True))
UFUNCS["bitwise_right_shift"] = ufunc("right_shift", lambda x, bits: _shifted(x, bits, left=False))
ufunc("signbit", _signbit)
ufunc("copysign", _copysign)
ufunc("heaviside", _heaviside)
ufunc("logaddexp2", lambda x, y: op.logaddexp(x * log(2), y * log(2)) / log(2))


def divmod(x1: Any, x2: Any, /) -> Any:
    return xp.floor_divide(x1, x2), xp.remainder(x1, x2)


@composition
def modf(x: Any, /) -> Any:
    x = floating(x)
    return xp.where(xp.isinf(x), 0, x - xp.trunc(x)), xp.trunc(x)


def around(a: Any, decimals: int = 0, out: Any = None) -> Any:
    return xp.round(a, decimals, out)


def fix(x: Any, out: Any = None) -> Any:
    return xp.trunc(x, out=out)


def horner(coefficients: Any, x: Any) -> Any:
    """The polynomial with these coefficients, the highest first."""
    first, *rest = coefficients
    for coefficient in rest:
        first = first * x + coefficient
    return first


@composition
def sinc(x: Any) -> Any:
    angle = floating(x) * pi
    small = abs(angle) < 0.5  # here the quotient's derivatives would cancel to nothing
    near, far = xp.where(small, angle, 0), xp.where(small, 1, angle)
    series = horner([(-1) ** k / factorial(2 * k + 1) for k in range(8, -1, -1)], near * near)
    return xp.where(small, series, xp.sin(far) / far)


@composition
def i0(x: Any) -> Any:
    x = floating(x)
    require(x.dtype.kind == "f", "complex numbers are not supported.")
    wide = x.astype(np.float32) if x.dtype == np.float16 else x
    small = abs(wide) < 25
    # The midpoint rule for the mean of cosh(x cos t) is exact to rounding up to 25; beyond, Hankel's series.
    nodes = xp.cos((xp.arange(12, dtype=wide.dtype) + 0.5) * (pi / 24))
    near = xp.mean(xp.cosh(xp.where(small, wide, 0)[..., None] * nodes), -1)
    far = xp.where(small, 25, abs(wide))
    terms = [prod((2 * j - 1) ** 2 / (8 * j) for j in range(1, k + 1)) for k in range(17, -1, -1)]
    half = xp.exp(far / 2)
    large = xp.where(xp.isinf(far), far, half / xp.sqrt(2 * pi * far) * horner(terms, 1 / far) * half)
    return xp.where(small, near, large).astype(x.dtype)


@composition
def angle(z: Any, deg: bool = False) -> Any:
    """The gradient at zero is 0."""
    z = floating(z)
    real, imag = (xp.where(z == 0, xp.copysign(0.0, part), part) for part in (xp.real(z), xp.imag(z)))
    return xp.arctan2(imag, real) * (180 / pi if deg else 1)


@composition
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    unsupported("nan_to_num", copy=not copy)
    x = traced(x)
    if x.dtype.kind == "c":
        real, imag = (nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag))
        return real + 1j * imag
    if x.dtype.kind != "f":
        return x
    largest = float(np.finfo(x.dtype).max)
    result = xp.where(x == inf, largest if posinf is None else posinf, x)
    result = xp.where(x == -inf, -largest if neginf is None else neginf, result)
    return xp.where(xp.isnan(x), nan, result).astype(x.dtype)


@composition
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    require(len(condlist) == len(choicelist) > 0, "needs as many choices as conditions, and at least one.")
    result, *choices = common(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices))):
        result = xp.where(condition, choice, result)
    return result


def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    return deliver(_choose("choose", a, choices, mode), out)


@composition
def _choose(name: str, a: Any, choices: Any, mode: str) -> Any:
    choices = choices if isinstance(choices, (list, tuple)) else traced(choices)
    which, *options = xp.broadcast_arrays(traced(a), *common(*choices))
    which = xp.take(xp.arange(len(options)), which, mode=mode)
    return xp.take_along_axis(xp.stack(options), which[None], 0)[0]


@composition
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x, y = map(floating, common(a, b))
    finite = xp.where(xp.isfinite(y), y, 0)
    close = ((abs(x - finite) <= abs(finite) * rtol + atol) & xp.isfinite(y)) | (x == y)
    return close | (xp.isnan(x) & xp.isnan(y)) if equal_nan else close


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    """The answer is a 0-d array, so that it stays on the device."""
    return xp.all(isclose(a, b, rtol, atol, equal_nan))


@composition
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    """The answer is a 0-d array, so that it stays on the device."""
    x, y = common(a1, a2)
    if x.shape != y.shape:
        return xp.zeros((), bool)
    return xp.all((x == y) | (xp.isnan(x) & xp.isnan(y)) if equal_nan else x == y)


def isposinf(x: Any, out: Any = None) -> Any:
    return xp.equal(x, inf, out=out)


def isneginf(x: Any, out: Any = None) -> Any:
    return xp.equal(x, -inf, out=out)


def isreal(x: Any) -> Any:
    return xp.equal(xp.imag(x), 0)


def iscomplex(x: Any) -> Any:
    return xp.not_equal(xp.imag(x), 0)


def iscomplexobj(x: Any) -> bool:
    return traced(x).dtype.kind == "c"


def isrealobj(x: Any) -> bool:
    return not iscomplexobj(x)
