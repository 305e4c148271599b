# Generated from rules/src/piecewise.jl, do not edit.

from devicerules.core.primitive import Operation as Rule
from devicerules.core.primitive import Value, op


def _where_x(Δ: Value, condition: Value) -> Value:
    return op.masked(Δ, condition)


def _where_y(Δ: Value, condition: Value) -> Value:
    return op.masked(Δ, op.logical_not(condition))


where = Rule(
    "where",
    "linear",
    operands=("condition", "x", "y"),
    pullbacks=(None, _where_x, _where_y),
    kind="elementwise",
    dtype="branches",
)


def _maximum_x(Δ: Value, x: Value, y: Value) -> Value:
    return op.masked(op.where(x == y, Δ * 0.5, Δ), op.logical_not(x < y))


def _maximum_y(Δ: Value, x: Value, y: Value) -> Value:
    return op.masked(op.where(x == y, Δ * 0.5, Δ), op.logical_not(y < x))


maximum = Rule(
    "maximum",
    "elementwise",
    operands=("x", "y"),
    pullbacks=(_maximum_x, _maximum_y),
    kind="elementwise",
)


def _minimum_x(Δ: Value, x: Value, y: Value) -> Value:
    return op.masked(op.where(x == y, Δ * 0.5, Δ), op.logical_not(x > y))


def _minimum_y(Δ: Value, x: Value, y: Value) -> Value:
    return op.masked(op.where(x == y, Δ * 0.5, Δ), op.logical_not(y > x))


minimum = Rule(
    "minimum",
    "elementwise",
    operands=("x", "y"),
    pullbacks=(_minimum_x, _minimum_y),
    kind="elementwise",
)


def _clip(x: Value, low: Value, high: Value) -> Value:
    return op.minimum(op.maximum(x, low), high)


def _clip_x(Δ: Value, x: Value, low: Value, high: Value) -> Value:
    return op.masked(Δ, op.logical_not((x < low) | (x > high)))


def _clip_low(Δ: Value, x: Value, low: Value, high: Value) -> Value:
    return op.masked(Δ, (x < low) & (low <= high))


def _clip_high(Δ: Value, x: Value, low: Value, high: Value) -> Value:
    return op.masked(Δ, (x > high) | (low > high))


clip = Rule(
    "clip",
    "elementwise",
    operands=("x", "low", "high"),
    value=_clip,
    pullbacks=(_clip_x, _clip_low, _clip_high),
    kind="elementwise",
)


floor = Rule("floor", "elementwise", operands=("x",), pullbacks=(None,), kind="elementwise")


ceil = Rule("ceil", "elementwise", operands=("x",), pullbacks=(None,), kind="elementwise")


trunc = Rule("trunc", "elementwise", operands=("x",), pullbacks=(None,), kind="elementwise")


rint = Rule("rint", "elementwise", operands=("x",), pullbacks=(None,), kind="elementwise")


def _remainder_x(Δ: Value) -> Value:
    return Δ


def _remainder_y(Δ: Value, Ω: Value, x: Value, y: Value) -> Value:
    return -(Δ * op.rint((x - Ω) / y))


remainder = Rule(
    "remainder",
    "elementwise",
    operands=("x", "y"),
    pullbacks=(_remainder_x, _remainder_y),
    kind="elementwise",
)


def _fmod_x(Δ: Value) -> Value:
    return Δ


def _fmod_y(Δ: Value, Ω: Value, x: Value, y: Value) -> Value:
    return -(Δ * op.rint((x - Ω) / y))


fmod = Rule("fmod", "elementwise", operands=("x", "y"), pullbacks=(_fmod_x, _fmod_y), kind="elementwise")
