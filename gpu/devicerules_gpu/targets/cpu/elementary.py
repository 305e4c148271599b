"""Elementary functions as polynomials, which run on whole vectors; calls of C's library would not.

The coefficients are mostly Taylor's, with enough terms that truncation is below one unit in the last place.
"""

import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from devicerules_gpu.targets.cpu.builder import Value

_LN2 = Decimal("0.6931471805599453094172321214581765680755")
_HALF_PI = Decimal("1.5707963267948966192313216916397514420986")


class _Format(NamedTuple):
    integer: np.dtype[np.integer]
    mantissa: int
    bias: int
    exp_degree: int
    log_terms: int


_FORMATS = {"f": _Format(np.dtype("i4"), 23, 127, 7, 4), "d": _Format(np.dtype("i8"), 52, 1023, 13, 10)}


def _split(constant: Decimal, bits: int) -> tuple[float, float]:
    """A head so short that its multiples are exact, and the rest."""
    head = math.floor(constant * 2**bits) / 2**bits
    return head, float(constant - Decimal(head))


def _fma(a: Value, b: Value | float, c: Value | float) -> Value:
    return a.builder.intrinsic("fmuladd", a, a.like(b), a.like(c))


def _horner(x: Value, coefficients: list[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = _fma(result, x, coefficient)
    return result


def _clamp(x: Value, low: float, high: float) -> Value:
    """NaN stays NaN."""
    x = x.builder.select(x < low, low, x)
    return x.builder.select(x > high, high, x)


class _Whole(NamedTuple):
    """A whole number in both forms. LLVM drops the one that is not used."""

    integer: Value
    number: Value


def _reduce(x: Value, period: Decimal, head_bits: int) -> tuple[_Whole, Value]:
    """An integer k and a remainder r with x = k * period + r."""
    form, b = _FORMATS[x.dtype.char], x.builder
    magic = x.like(1.5 * 2**form.mantissa)  # adding it rounds to an integer, which the low bits then hold
    shifted = _fma(x, float(1 / period), magic)
    k, (head, rest) = shifted - magic, _split(period, head_bits)
    integer = b.bitcast(shifted, form.integer) - b.bitcast(magic, form.integer)
    return _Whole(integer, k), _fma(k, -rest, _fma(k, -head, x))


def _near_expm1(r: Value) -> Value:
    """For |r| up to half of log(2)."""
    degree = _FORMATS[r.dtype.char].exp_degree
    return _fma(r * r, _horner(r, [1 / math.factorial(n) for n in range(2, degree + 1)]), r)


def _exp_parts(x: Value) -> tuple[_Whole, Value]:
    """k and p with exp(x) = 2^k (1 + p)."""
    k, r = _reduce(x, _LN2, _FORMATS[x.dtype.char].mantissa - 11)
    return k, _near_expm1(r)


def _two_to(k: Value, like: Value) -> Value:
    form = _FORMATS[like.dtype.char]
    return k.builder.bitcast((k + form.bias) << form.mantissa, like.dtype)


def _scaled(x: Value, k: _Whole) -> Value:
    """x 2^k, which overflows and becomes subnormal as it should. That takes two steps, or one instruction."""
    b = x.builder
    if b.has_avx512 and x.lanes:
        return _by_registers(x, k.number)
    half = k.integer >> 1
    return x * _two_to(half, x) * _two_to(k.integer - half, x)


def _by_registers(x: Value, k: Value) -> Value:
    """AVX-512's instruction for x 2^k. A vector of float64 may take two registers."""
    b, width = x.builder, 64 // x.dtype.itemsize
    name = f"llvm.x86.avx512.mask.scalef.p{'s' if x.dtype.char == 'f' else 'd'}.512"
    every_lane, usual_rounding, result = (f"i{width}", "-1"), ("i32", "4"), x
    for first in range(0, x.lanes, width):
        number, power = (b.shuffle(y, [min(first + j, x.lanes) for j in range(width)]) for y in (x, k))
        scaled = b.call(name, number.type, [number, power, number, every_lane, usual_rounding])
        spread = b.shuffle(Value(b, scaled, x.dtype, width), [j % width for j in range(x.lanes)])
        result = b.shuffle(result, [j + x.lanes * (j >= first) for j in range(x.lanes)], spread)
    return result


def _exp_range(x: Value) -> tuple[float, float]:
    form = _FORMATS[x.dtype.char]
    return -(form.bias + form.mantissa + 2) * math.log(2), (form.bias + 2) * math.log(2)


def exp(x: Value) -> Value:
    """An underflow is slow on some processors, and a masked softmax is full of -inf."""
    (low, high), b = _exp_range(x), x.builder
    k, p = _exp_parts(b.select(x < low, 0, b.select(x > high, high, x)))
    return b.select(x < low, 0, _scaled(p + 1, k))


def exp2(x: Value) -> Value:
    """Exact for whole numbers."""
    form = _FORMATS[x.dtype.char]
    k, r = _reduce(_clamp(x, -form.bias - form.mantissa - 2, form.bias + 2), Decimal(1), 0)
    return _scaled(_near_expm1(r * math.log(2)) + 1, k)


def _moderate_expm1(k: _Whole, p: Value) -> Value:
    scale = _two_to(k.integer, p)
    return _fma(scale, p, scale - 1)


def expm1(x: Value) -> Value:
    k, p = _exp_parts(_clamp(x, -50, _exp_range(x)[1]))
    return x.builder.select(
        x > 50, _scaled(p + 1, k), x.builder.select(x.equals(0), x, _moderate_expm1(k, p))
    )


def tanh(x: Value) -> Value:
    b = x.builder
    size = b.apply("abs", x)
    grown = _moderate_expm1(*_exp_parts(b.select(size > 20, 20, size) * 2))
    return b.intrinsic("copysign", grown / (grown + 2), x)


def _normal_log(x: Value, halvings: Value | int = 0) -> Value:
    """The logarithm of x / 2^halvings, for a positive x that is neither subnormal nor infinite."""
    form, b = _FORMATS[x.dtype.char], x.builder
    bits = b.bitcast(x, form.integer)
    # x = 2^k (1 + f), with 1 + f between the square roots of a half and of two
    k = (bits - b.bitcast(x.like(math.sqrt(0.5)), form.integer)) >> form.mantissa
    f = b.bitcast(bits - (k << form.mantissa), x.dtype) - 1
    k = b.cast(b.cast(k - halvings, np.dtype("i4")), x.dtype)
    # log(1 + f) = 2 atanh(s), arranged so that the large terms are exact
    s, half_square = f / (f + 2), f * f * 0.5
    series = s * s * _horner(s * s, [2 / (2 * n + 3) for n in range(form.log_terms)])
    head, rest = _split(_LN2, form.mantissa - 11)
    return _fma(k, head, f - (half_square - _fma(s, half_square + series, k * rest)))


def log(x: Value) -> Value:
    form, b = _FORMATS[x.dtype.char], x.builder
    result, small = b.variable(_normal_log(x)), x < float(np.finfo(x.dtype).tiny)
    with b.rarely(b.any(small | ~(x < math.inf))):
        halvings = b.select(small, b.constant(form.mantissa, form.integer, x.lanes), 0)
        finite = _normal_log(b.select(small, x * 2.0**form.mantissa, x), halvings)
        edge = b.select(x.equals(0), -math.inf, b.select(x < 0, math.nan, x))
        result.set(b.select((x > 0) & (x < math.inf), finite, edge))
    return result.get()


def log1p(x: Value) -> Value:
    b, rounded = x.builder, x + 1
    lost = b.select((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0)
    return b.select(x.equals(0), x, log(rounded) + lost)


# (1 + 2 z) exp(z^2) erfc(z) in powers of (z - 2) / (z + 2), interpolated at Chebyshev's points of [0, 10.1]
_ERFC = [
    1.27697838, -0.0927639562, -0.166030427, 0.16405506, -0.0542140764, -0.00806145042, 0.00866313716,
    0.00132829174, -0.0012623772, -0.000423322257,
]  # fmt: skip


def _tail(z: Value) -> Value:
    """erfc of a float32 that is not negative."""
    b, within = z.builder, z.builder.select(z > 10.1, 0, z)
    head = b.bitcast(b.bitcast(within, np.dtype("i4")) & -4096, z.dtype)  # its square is exact
    k, r = _reduce(-(head * head), _LN2, 12)
    gaussian = _near_expm1(r - (within - head) * (within + head)) + 1
    ratio = _horner((within - 2) / (within + 2), _ERFC) / _fma(within, 2, 1)
    return b.select(z > 10.1, 0, _scaled(gaussian * ratio, k))


def erfc(x: Value) -> Value:
    b = x.builder
    if x.dtype.char == "d":
        return b.library("erfc", x)
    tail = _tail(b.apply("abs", x))
    return b.select(x < 0, x.like(2) - tail, b.select(x.equals(0), 1, tail))


def erf(x: Value) -> Value:
    b = x.builder
    if x.dtype.char == "d":
        return b.library("erf", x)
    terms = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(10)]
    size = b.apply("abs", x)
    return b.select(size < 1, x * _horner(x * x, terms), b.intrinsic("copysign", x.like(1) - _tail(size), x))


def _remainder(x: Value, quarter_turns: Value) -> Value:
    """For a double, which needs more digits of pi. Each part but the last has exact multiples."""
    rest = Fraction(_HALF_PI)
    for bits in (32, 65, 160):
        part = Fraction(math.floor(rest * 2**bits), 2**bits)
        x, rest = _fma(quarter_turns, -float(part), x), rest - part
    return x


def _quarter_turns(x: Value) -> tuple[Value, Value, float]:
    """Their number, what is left, and the largest `x` for which that keeps its digits."""
    b = x.builder
    if x.dtype.char == "f" and b.has_avx512:  # whose multiplications and additions are sure to be fused
        turns, count = _reduce(x, _HALF_PI, 0)[0]
        rest = _HALF_PI
        for _ in range(3):
            part = float(np.float32(rest))
            x, rest = _fma(count, -part, x), rest - Decimal(part)
        return turns, x, 1e5
    (turns, count), r = _reduce(b.cast(x, np.dtype("f8")), _HALF_PI, 32)
    return (
        b.cast(turns, np.dtype("i4")),
        _remainder(x, count) if x.dtype.char == "d" else b.cast(r, x.dtype),
        1e6,
    )


def _sinusoid(name: str, quarter_turns: int) -> Callable[[Value], Value]:
    def function(x: Value) -> Value:
        b = x.builder
        (turns, r, largest), terms = _quarter_turns(x), 9 if x.dtype.char == "d" else 5
        turns, square = turns + quarter_turns, r * r
        sine = _fma(
            r * square, _horner(square, [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, terms)]), r
        )
        cosine = _horner(square, [(-1) ** n / math.factorial(2 * n) for n in range(terms + 1)])
        value = b.select((turns & 1).equals(0), sine, cosine)
        value = b.select((turns & 2).equals(0), value, -value)
        value = value if quarter_turns else b.select(x.equals(0), x, value)
        return _or_library(name, value, ~(b.apply("abs", x) > largest), x)

    return function


def _or_library(name: str, value: Value, is_usual: Value, *operands: Value) -> Value:
    b, result = value.builder, value.builder.variable(value)
    with b.rarely(b.any(~is_usual)):
        result.set(b.select(is_usual, value, b.library(name, *operands)))
    return result.get()


def power(x: Value, y: Value) -> Value:
    """A float64 has the digits to spare for a float32."""
    b, double = x.builder, np.dtype("f8")
    if x.dtype == double:
        return b.library("pow", x, y)
    is_usual = (x > 0) & (x < math.inf) & (b.apply("abs", y) < math.inf)
    value = exp(b.cast(y, double) * _normal_log(b.cast(b.select(is_usual, x, 1), double)))
    return _or_library("pow", b.cast(value, x.dtype), is_usual, x, y)


def hypot(x: Value, y: Value) -> Value:
    square, info = _fma(x, x, y * y), np.finfo(x.dtype)
    is_usual = ((square > float(info.tiny / info.eps)) & (square < math.inf)) | (x.equals(0) & y.equals(0))
    return _or_library("hypot", x.builder.apply("sqrt", square), is_usual, x, y)


def arctan2(y: Value, x: Value) -> Value:
    b = x.builder
    up, across = b.apply("abs", y), b.apply("abs", x)
    low, high = b.select(up > across, across, up), b.select(up > across, up, across)
    is_diagonal = low > high * (math.sqrt(2) - 1)
    t = b.select(is_diagonal, low - high, low) / b.select(
        is_diagonal, low + high, b.select(high > 0, high, 1)
    )
    terms = [(-1) ** n / (2 * n + 1) for n in range(1, 21 if x.dtype.char == "d" else 9)]
    angle = _fma(t * t * t, _horner(t * t, terms), t) + b.select(is_diagonal, x.like(math.pi / 4), 0)
    angle = b.select(up > across, x.like(math.pi / 2) - angle, angle)
    angle = b.select(b.intrinsic("copysign", x.like(1), x) < 0, x.like(math.pi) - angle, angle)
    return _or_library("atan2", b.intrinsic("copysign", angle, y), up + across < math.inf, y, x)


POLYNOMIALS: dict[str, Callable[..., Value]] = {
    "power": power,
    "hypot": hypot,
    "arctan2": arctan2,
    "exp": exp,
    "exp2": exp2,
    "expm1": expm1,
    "tanh": tanh,
    "log": log,
    "log1p": log1p,
    "erf": erf,
    "erfc": erfc,
    "sin": _sinusoid("sin", 0),
    "cos": _sinusoid("cos", 1),
}
