"""Elementwise functions that are no ufuncs."""

import operator
from math import factorial, inf, nan, pi, prod
from typing import Any

import numpy as np

from devicerules.core import orders
from devicerules.core.context import context
from devicerules.core.primitive import NUMBERS, Value, spec_of
from devicerules.core.tracer import (
    Number,
    Tracer,
    Window,
    is_array,
    is_immutable,
    kind_of,
    like_of,
    peek,
    plain,
    read,
    wrap,
    wrap_array,
)
from devicerules.numpy._composing import common, composition, constant, floating, require, traced, xp
from devicerules.numpy._indexing import deliver, deliver_exactly, nonzero
from devicerules.numpy._operands import (
    BOOL,
    Operands,
    array_of,
    conformed,
    inexact,
    operands,
    promoted,
    unsupported,
)
from devicerules.numpy._views import broadcast_to, viewable
from devicerules.rules.vocabulary import op
from devicerules_gpu.devices.base import spec
from devicerules_gpu.dtypes import is_floating, is_half
from devicerules_gpu.errors import ArgumentTypeError
from devicerules_gpu.indexing import WHOLE, Index
from devicerules_gpu.ir.layout import Layout
from devicerules_gpu.shapes import DType
from devicerules_gpu.sizes.size import is_flexible
from devicerules_gpu.updates import identity

__all__ = """allclose angle around array_equal choose clip divmod fix frexp i0 imag isclose iscomplex
iscomplexobj isneginf isposinf isreal isrealobj ldexp modf nan_to_num nextafter
real round select sinc where""".split()


def where(condition: Any, *branches: Any) -> Any:
    """An element that is not selected contributes exactly zero to the gradient, even if it is NaN."""
    if not branches:
        return nonzero(condition)
    if len(branches) != 2:
        raise ArgumentTypeError("where takes a condition and two arrays, or the condition alone.")
    given = operands("where", (condition, *branches))
    dtype = promoted(Operands(given.values[1:], given.kinds[1:], given.device))
    values = conformed("where", given, (BOOL, dtype, dtype))
    for k in (0, 2) if type(values[1]) in NUMBERS else (0,):  # so that the result's shape and dtype are right
        if type(values[k]) in NUMBERS:
            values[k] = op.full(values[k], spec((), dtype if k else BOOL, given.device))
    return wrap_array(op.where(*values))


def clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    """On a bound, the gradient goes to `a`."""
    low, high = a_min if min is None else min, a_max if max is None else max
    a = Tracer(array_of("clip", a)) if type(a) in (*NUMBERS, Number) else a  # only the bounds adapt
    given = operands("clip", [a, *(bound for bound in (low, high) if bound is not None)])
    dtype = promoted(given)
    lowest, highest = identity("max", dtype), identity("min", dtype)
    if dtype.kind in "iu":  # a Python bound may lie outside the dtype
        given.values[1:] = [
            sorted([lowest, x, highest])[1] if type(x) is int else x for x in given.values[1:]
        ]
    x, *bounds = conformed("clip", given, [dtype] * len(given.values))
    return deliver(
        wrap(op.clip(x, lowest if low is None else bounds[0], highest if high is None else bounds[-1])), out
    )


def real(val: Any) -> Any:
    return _part("real", val)


def imag(val: Any) -> Any:
    return _part("imag", val)


def _part(name: str, z: Any) -> Any:
    if type(z) in NUMBERS or isinstance(z, (np.ndarray, np.generic)) and context.device is None:
        return getattr(z if type(z) in NUMBERS else plain(z), name)
    scalar = is_immutable(z) if isinstance(z, Tracer) else isinstance(z, np.generic)
    whole = z if scalar and isinstance(z, Tracer) else viewable(name, z)
    like, look = like_of(whole), getattr(op, name)
    if like.dtype.kind != "c":
        if name == "real":
            return z if scalar else whole
        zeros = op.full(0, like)
        return kind_of(z)(zeros) if scalar else broadcast_to(wrap_array(zeros), like.shape)
    if scalar or not isinstance(whole, Tracer):
        return (kind_of(z) if scalar else wrap)(look(read(whole)))

    def put(new: Value) -> tuple[Value, Index]:
        old = peek(whole, WHOLE)
        return _complex(*((new, op.imag(old)) if name == "real" else (op.real(old), new)), like.dtype), WHOLE

    part = Tracer(None, Window(whole, lambda whole: look(peek(whole, WHOLE)), put))
    shape, strides, _ = orders.layout_of(whole)
    part._shared().layout = Layout(shape, tuple([2 * stride for stride in strides]))
    return part


def _complex(x: Value, y: Value, dtype: DType) -> Value:
    """x + iy. A product with i would spread an infinity or a NaN to the real part."""
    result = op.cast(op.where(op.isfinite(y), y, 0.0), dtype) * 1j
    for found, special in ((y == inf, inf), (y == -inf, -inf), (y != y, nan)):
        result = op.where(found, op.full(complex(0, special), spec_of(result).scalar), result)
    return op.cast(x, dtype) + result


def round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    x, scale = array_of("round", a), 10.0 ** abs(decimals := operator.index(decimals))
    if spec_of(x).dtype.kind == "b" and not decimals:
        return xp.rint(a, out=out)
    if spec_of(x).dtype.kind in "biu" and decimals >= 0:
        return deliver(wrap(op.copy(x)), out)
    y = inexact(x)
    rounded = op.rint(y * scale) / scale if decimals >= 0 else op.rint(y / scale) * scale
    return deliver(wrap(op.cast(rounded, spec_of(x).dtype)), out)


def divmod(x1: Any, x2: Any, /) -> Any:
    return xp.floor_divide(x1, x2), xp.remainder(x1, x2)


@composition
def modf(x: Any, /) -> Any:
    x = floating(x)
    return where(xp.isinf(x), 0, x - xp.trunc(x)), xp.trunc(x)


def _least_float(x: Any) -> Any:
    return x.astype(np.promote_types(x.dtype, np.float16)) if x.dtype.kind in "biu" else x


@composition
def ldexp(x1: Any, x2: Any, /) -> Any:
    x, n = _least_float(traced(x1)), traced(x2)
    require(n.dtype.kind in "biu", f"the exponent must be an integer, not {n.dtype}.")
    n = xp.clip(n.astype(int), -(most := 3 * (np.finfo(x.dtype).maxexp - 2)), most)
    for part in (n // 3, (n + 1) // 3, (n + 2) // 3):  # one factor might overflow where the result does not
        x = x * xp.power(2, part.astype(x.dtype))
    return x


@composition
def frexp(x: Any, /) -> Any:
    x = _least_float(traced(x))
    is_plain = xp.isfinite(x) & (x != 0)
    size = where(is_plain, abs(constant(x)), 0.5)
    exponent = xp.floor(xp.log2(size)).astype(np.int32) + 1
    mantissa = ldexp(size, -exponent)  # the logarithm may have rounded to a whole number
    exponent = exponent + (mantissa >= 1).astype(np.int32) - (mantissa < 0.5).astype(np.int32)
    return ldexp(x, -exponent), exponent


@composition
def nextafter(x1: Any, x2: Any, /) -> Any:
    x, y = map(_least_float, common(x1, x2))
    info, is_inward = np.finfo(x.dtype), (x > y) == (x > 0)
    mantissa, exponent = frexp(constant(x))
    gap = ldexp(
        where(is_inward & (abs(mantissa) == 0.5), 0.25, xp.full_like(x, 0.5)) * float(info.eps), exponent
    )
    gap = xp.maximum(where(x == 0, 0, gap), float(info.smallest_subnormal))
    moved = where(xp.isinf(x), xp.sign(x) * float(info.max), x + where(x < y, gap, -gap))
    return where(x == y, where(x == 0, x if is_half(x.dtype) else y, x), where(y != y, nan, moved))


def around(a: Any, decimals: int = 0, out: Any = None) -> Any:
    return round(a, decimals, out)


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
    near, far = where(small, angle, 0), where(small, 1, angle)
    series = horner([(-1) ** k / factorial(2 * k + 1) for k in range(8, -1, -1)], near * near)
    return where(small, series, xp.sin(far) / far)


@composition
def i0(x: Any) -> Any:
    x = floating(x)
    require(is_floating(x.dtype), "complex numbers are not supported.")
    wide = x.astype(np.float32) if is_half(x.dtype) else x
    small = abs(wide) < 25
    # The midpoint rule for the mean of cosh(x cos t) is exact to rounding up to 25; beyond, Hankel's series.
    nodes = xp.cos((xp.arange(12, dtype=wide.dtype) + 0.5) * (pi / 24))
    near = xp.mean(xp.cosh(where(small, wide, 0)[..., None] * nodes), -1)
    far = where(small, 25, abs(wide))
    terms = [prod((2 * j - 1) ** 2 / (8 * j) for j in range(1, k + 1)) for k in range(17, -1, -1)]
    half = xp.exp(far / 2)
    large = where(xp.isinf(far), far, half / xp.sqrt(2 * pi * far) * horner(terms, 1 / far) * half)
    return where(small, near, large).astype(x.dtype)


@composition
def angle(z: Any, deg: bool = False) -> Any:
    """The gradient at zero is 0."""
    z = floating(z)
    x, y = (where(z == 0, xp.copysign(0.0, part), part) for part in (real(z), imag(z)))
    return xp.arctan2(y, x) * (180 / pi if deg else 1)


@composition
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    unsupported("nan_to_num", copy=not copy)
    x = traced(x)
    if x.dtype.kind == "c":
        first, second = (nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag))
        return first + 1j * second
    if not is_floating(x.dtype):
        return x
    largest = float(np.finfo(x.dtype).max)
    result = where(x == inf, largest if posinf is None else posinf, x)
    result = where(x == -inf, -largest if neginf is None else neginf, result)
    return where(xp.isnan(x), nan, result).astype(x.dtype)


@composition
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    require(len(condlist) == len(choicelist) > 0, "needs as many choices as conditions, and at least one.")
    result, *choices = common(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices))):
        if (dtype := traced(condition).dtype) != BOOL:
            raise ArgumentTypeError(f"a condition must be of booleans, not {dtype}.")
        result = where(condition, choice, result)
    return result


def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    return deliver_exactly(_choose("choose", a, choices, mode), out)


@composition
def _choose(name: str, a: Any, choices: Any, mode: str) -> Any:
    choices = choices if isinstance(choices, (list, tuple)) else traced(choices)
    which, *options = xp.broadcast_arrays(traced(a), *common(*choices))
    which = xp.take(xp.arange(len(options)), which, mode=mode)
    return xp.take_along_axis(xp.stack(options), which[None], 0)[0]


@composition
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x, y = map(floating, common(a, b))
    finite = where(xp.isfinite(y), y, 0)
    close = ((abs(x - finite) <= abs(finite) * rtol + atol) & xp.isfinite(y)) | (x == y)
    return close | (xp.isnan(x) & xp.isnan(y)) if equal_nan else close


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    """The answer is a 0-d array, so that it stays on the device."""
    return xp.all(isclose(a, b, rtol, atol, equal_nan))


@composition
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    """The answer is a 0-d array, so that it stays on the device."""
    x, y = common(a1, a2, weak=False)
    if x.shape != y.shape:
        for gap in filter(is_flexible, map(operator.sub, x.shape, y.shape) if x.ndim == y.ndim else ()):
            gap.refuse("Comparing these shapes")
        return xp.zeros((), bool)
    return xp.all((x == y) | (xp.isnan(x) & xp.isnan(y)) if equal_nan else x == y)


def isposinf(x: Any, out: Any = None) -> Any:
    return _is("isposinf", x, inf, out)


def isneginf(x: Any, out: Any = None) -> Any:
    return _is("isneginf", x, -inf, out)


def _is(name: str, x: Any, infinity: float, out: Any) -> Any:
    if iscomplexobj(x):
        raise ArgumentTypeError(f"{name}: a complex infinity has no sign.")
    return xp.equal(x, infinity, out=out)


def isreal(x: Any) -> Any:
    return xp.equal(imag(x), 0)


def iscomplex(x: Any) -> Any:
    return xp.not_equal(imag(x), 0)


def iscomplexobj(x: Any) -> bool:
    return (like_of(x) if is_array(x) else traced(x)).dtype.kind == "c"


def isrealobj(x: Any) -> bool:
    return not iscomplexobj(x)
