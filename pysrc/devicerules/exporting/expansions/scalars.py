"""Elementwise functions from a few that every format has, with their limits and their small arguments."""

from collections.abc import Callable, Container
from math import inf, log, nan, pi
from typing import Any

import numpy as np

from devicerules.core import inference
from devicerules.core.graph import Node
from devicerules.core.primitive import NUMBERS, Kind, Operation, Value, table
from devicerules.exporting.expansions import Expansion, Formulas
from devicerules.rules.indivisible import Indivisible
from devicerules.rules.portable import QUOTIENT
from devicerules.rules.vocabulary import op
from devicerules_gpu.devices import CPU
from devicerules_gpu.devices.base import spec
from devicerules_gpu.dtypes import SINGLE, is_half, wide
from devicerules_gpu.shapes import DType


def is_negative(x: Value) -> Value:
    """-0.0 too."""
    return (x < 0) | (1 / x < 0)


def _signed(size: Value, x: Value) -> Value:
    """For an odd function."""
    return op.where(x == 0, x, op.where(x < 0, -size, size))


def _log1p(x: Value) -> Value:
    rounded = 1 + x
    return op.where((rounded == 1) | (x == inf), x, op.log(rounded) * op.where(x == -1, 1, x / (rounded - 1)))


def _expm1(x: Value) -> Value:
    series = 1 + x / 17
    for k in range(16, 1, -1) if x.like.dtype != SINGLE else range(9, 1, -1):
        series = 1 + x / k * series
    return op.where(op.abs(x) < 0.5, x * series, op.exp(x) - 1)


def _sinh(x: Value) -> Value:
    grown, root = op.expm1(op.abs(x)), op.exp(op.abs(x) / 2)
    return _signed(op.where(op.abs(x) < 20, (grown + grown / (grown + 1)) / 2, root / 2 * root), x)


def _cosh(x: Value) -> Value:
    root = op.exp(op.abs(x) / 2)
    return root / 2 * root + 0.5 / (root * root)


def _arcsinh(x: Value) -> Value:
    a = op.abs(x)
    return _signed(op.where(a > 1e9, op.log(a) + log(2), op.log1p(a + a * a / (1 + op.sqrt(1 + a * a)))), x)


def _arccosh(x: Value) -> Value:
    moderate = op.log1p(x - 1 + op.sqrt(x - 1) * op.sqrt(x + 1))
    return op.where(x > 1e9, op.log(x) + log(2), moderate)


def _arctan(x: Value) -> Value:
    """One of Newton's steps doubles the digits of single precision's."""
    near = op.where(op.abs(x) > 1, 1 / x, x)
    guess = op.cast(op.arctan(op.cast(near, SINGLE)), x.like.dtype)
    sine, cosine = op.sin(guess), op.cos(guess)
    angle = guess + (near * cosine - sine) / (cosine + near * sine)
    return op.where(op.abs(x) > 1, op.sign(x) * (pi / 2) - angle, op.where(x == 0, x, angle))


def _arctan2(y: Value, x: Value) -> Value:
    up, across = op.abs(y), op.abs(x)
    angle = op.arctan(op.where(up == across, op.sign(up), up / across))
    angle = op.where(is_negative(x), pi - angle, angle)
    return angle * op.where(is_negative(y), -1, op.full(1, y.like.scalar))


def _hypot(x: Value, y: Value) -> Value:
    high, low = op.maximum(op.abs(x), op.abs(y)), op.minimum(op.abs(x), op.abs(y))
    ratio = low / op.where(high == 0, 1, high)
    return op.where(op.isinf(x) | op.isinf(y), inf, high * op.sqrt(1 + ratio * ratio))


def _cbrt(x: Value) -> Value:
    guess = op.power(op.abs(x), 1 / 3)
    return _signed(op.where(op.isinf(x), inf, guess + (op.abs(x) / (guess * guess) - guess) / 3), x)


def _log2(x: Value) -> Value:
    """Exact at the powers of two."""
    rough = op.log(x) / log(2)
    return op.where(op.exp2(op.rint(rough)) == x, op.rint(rough), rough)


def _log10(x: Value) -> Value:
    rough = op.log(x) / log(10)
    return op.where(op.power(10.0, op.rint(rough)) == x, op.rint(rough), rough)


def _rint(x: Value) -> Value:
    below = op.floor(x)
    is_up = (x - below > 0.5) | ((x - below == 0.5) & (op.floor(below / 2) * 2 != below))
    return op.where(is_up, below + 1, below)


def _fmod(x: Value, y: Value) -> Value:
    """The product is split, so that what rounding takes from it is not lost."""

    def halves(z: Value) -> tuple[Value, Value]:
        head = z * 4097 - (z * 4097 - z)
        return head, z - head

    size, period = op.abs(x), op.abs(y)
    times = op.floor(size / period)
    (a, b), (c, d), product = halves(times), halves(period), times * period
    left = size - product - (a * c - product + a * d + b * c + b * d)
    left = op.where(left < 0, left + period, op.where(left >= period, left - period, left))
    return op.where(size < period, x, _signed(op.where(times < 1 << 24, left, nan), x))


def _needs_step(left: Value, y: Value) -> Value:
    return (left != 0) & ((left < 0) != (y < 0))


def _remainder(x: Value, y: Value) -> Value:
    left = op.fmod(x, y)
    return op.where(_needs_step(left, y), left + y, left)


def _floor_divide(x: Value, y: Value) -> Value:
    left = op.fmod(x, y)
    return op.where(y == 0, x / y, op.rint((x - left) / y) - op.cast(_needs_step(left, y), x.like.dtype))


def _logaddexp(x: Value, y: Value) -> Value:
    return op.maximum(x, y) + op.log1p(op.exp(-op.where(x == y, 0, op.abs(x - y))))


_OF_FLOATS: Formulas = {
    "log1p": _log1p,
    "expm1": _expm1,
    "exp2": lambda x: op.power(2.0, x),
    "log2": _log2,
    "log10": _log10,
    "logaddexp": _logaddexp,
    "tan": lambda x: op.sin(x) / op.cos(x),
    "sinh": _sinh,
    "cosh": _cosh,
    "arcsin": lambda x: op.arctan(x / op.sqrt((1 - x) * (1 + x))),
    "arccos": lambda x: 2 * op.arctan(op.sqrt((1 - x) / (1 + x))),
    "arctan": _arctan,
    "arctan2": _arctan2,
    "arcsinh": _arcsinh,
    "arccosh": _arccosh,
    "arctanh": lambda x: _signed(op.log1p(2 * op.abs(x) / (1 - op.abs(x))) / 2, x),
    "hypot": _hypot,
    "cbrt": _cbrt,
    "trunc": lambda x: op.where(x < 0, op.ceil(x), op.floor(x)),
    "rint": _rint,
    "fmod": _fmod,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "isnan": lambda x: x != x,
    "isinf": lambda x: op.abs(x) == inf,
    "isfinite": lambda x: op.abs(x) < inf,
}


# Integers


def _truncated(x: Value, y: Value) -> Value:
    """As in NumPy, a division by zero gives 0, and one by -1 wraps around."""
    is_odd = (y == 0) | (y == -1) if y.like.dtype.kind == "i" else y == 0
    return op.where(is_odd, x * y, QUOTIENT(x, op.where(is_odd, 1, y)))


def _integer_power(x: Value, y: Value) -> Value:
    known = y.statics[0] if y.operation is table.full else None
    result = op.broadcast(op.full(1, x.like.scalar), (x + y).shape)
    for _ in range(6 if known is None else max(known, 0).bit_length()):
        half = op.floor_divide(y, 2)
        result, x, y = op.where(y != 2 * half, result * x, result), x * x, half
    if known is None:  # beyond 63, only 0 and 1 and -1 do not overflow
        result = op.where(y > 0, result * x, result)
    return result


_OF_INTEGERS: Formulas = {
    "fmod": lambda x, y: op.where(y == 0, 0, x - _truncated(x, y) * y),
    "remainder": _remainder,
    "floor_divide": lambda x, y: _truncated(x, y) - op.cast(_needs_step(op.fmod(x, y), y), x.like.dtype),
    "power": _integer_power,
    "invert": lambda x: (op.full(0, x.like.scalar) - 1) - x,
    **dict.fromkeys(["floor", "ceil", "trunc", "rint"], lambda x: x),
    **dict.fromkeys(["isnan", "isinf"], lambda x: op.full(False, x.like.with_dtype(bool))),
    "isfinite": lambda x: op.full(True, x.like.with_dtype(bool)),
}

_OF_BOOLEANS: Formulas = {
    **dict.fromkeys(["add", "maximum"], lambda x, y: x | y),
    **dict.fromkeys(["multiply", "minimum"], lambda x, y: x & y),
    **dict.fromkeys(["abs", "floor", "ceil", "trunc"], lambda x: x),
    **{name: _OF_INTEGERS[name] for name in ("isnan", "isinf", "isfinite")},
    "invert": lambda x: op.logical_not(x),
    "not_equal": lambda x, y: op.bitwise_xor(x, y),
    "equal": lambda x, y: op.logical_not(op.bitwise_xor(x, y)),
    "less": lambda x, y: op.logical_not(x) & y,
    "less_equal": lambda x, y: op.logical_not(x) | y,
    "greater": lambda x, y: y < x,
    "greater_equal": lambda x, y: y <= x,
}

_OF_ANY: Formulas = {
    "square": lambda x: x * x,
    "sign": lambda x: op.where(x > 0, 1, op.where(x < 0, op.full(0, x.like.scalar) - 1, x)),
    "negative": lambda x: x * (op.full(0, x.like.scalar) - 1),
    "not_equal": lambda x, y: op.logical_not(x == y),
    "logical_not": lambda x: x == 0,
    **dict.fromkeys(["real", "conj"], lambda x: x),
    "imag": lambda x: op.full(0, x.like),
}


def as_nodes(operands: tuple[Value, ...], dtypes: tuple[DType, ...]) -> list[Node]:
    return [
        op.full(op.cast(x, dtype), spec((), dtype, CPU)) if type(x) in NUMBERS else op.cast(x, dtype)
        for x, dtype in zip(operands, dtypes)
    ]


def is_constant(x: Value) -> bool:
    return type(x) in NUMBERS or x.operation is table.full


def functions(native: Callable[[DType], Container[str]]) -> Expansion:
    """`native` gives the names of those that a format has for a dtype."""

    def expansion(operation: Operation, *arguments: Any) -> Value:
        if operation.kind is not Kind.ELEMENTWISE or operation is table.cast:
            return None
        if type(operation) is Indivisible:
            return None if "indivisible" in native(SINGLE) else operation.formula(*arguments)
        *dtypes, result = inference.signature(operation, arguments)
        name, dtype = operation.name, dtypes[-1]
        if name in native(wide(dtype)) or dtype.kind == "c" or all(map(is_constant, arguments)):
            return None
        own = {"b": _OF_BOOLEANS, "i": _OF_INTEGERS, "u": _OF_INTEGERS}.get(dtype.kind, _OF_FLOATS)
        if (formula := own.get(name) or _OF_ANY.get(name) or operation.fallback) is None:
            return None
        given = as_nodes(arguments, tuple(dtypes))
        with np.errstate(all="ignore"):
            found = formula(*[op.cast(x, SINGLE) if is_half(x.like.dtype) else x for x in given])
        return op.broadcast(op.cast(found, result), inference.result_of(operation, given).shape)

    return expansion
