# Generated from rules/src/exponential.jl, do not edit.

from devicerules.core.primitive import Operation as Rule
from devicerules.core.primitive import Value, op


def _exp_x(Δ: Value, Ω: Value) -> Value:
    return Δ * Ω


exp = Rule("exp", "elementwise", operands=("x",), pullbacks=(_exp_x,), kind="elementwise")


def _exp2_x(Δ: Value, Ω: Value) -> Value:
    return Δ * Ω * 0.6931471805599453


exp2 = Rule("exp2", "elementwise", operands=("x",), pullbacks=(_exp2_x,), kind="elementwise")


def _expm1_x(Δ: Value, x: Value) -> Value:
    return Δ * op.exp(x)


expm1 = Rule("expm1", "elementwise", operands=("x",), pullbacks=(_expm1_x,), kind="elementwise")


def _log_x(Δ: Value, x: Value) -> Value:
    return Δ / x


log = Rule("log", "elementwise", operands=("x",), pullbacks=(_log_x,), kind="elementwise")


def _log2_x(Δ: Value, x: Value) -> Value:
    return Δ * 1.4426950408889634 / x


log2 = Rule("log2", "elementwise", operands=("x",), pullbacks=(_log2_x,), kind="elementwise")


def _log10_x(Δ: Value, x: Value) -> Value:
    return Δ * 0.43429448190325176 / x


log10 = Rule("log10", "elementwise", operands=("x",), pullbacks=(_log10_x,), kind="elementwise")


def _log1p_x(Δ: Value, x: Value) -> Value:
    return Δ / (1 + x)


log1p = Rule("log1p", "elementwise", operands=("x",), pullbacks=(_log1p_x,), kind="elementwise")


def _logaddexp_x(Δ: Value, x: Value, y: Value) -> Value:
    gap = op.where((x == y) & op.isinf(x), 0, x - y)
    return Δ * op.exp(-op.logaddexp(-gap, 0))


def _logaddexp_y(Δ: Value, x: Value, y: Value) -> Value:
    gap = op.where((x == y) & op.isinf(x), 0, x - y)
    return Δ * op.exp(-op.logaddexp(gap, 0))


logaddexp = Rule(
    "logaddexp",
    "elementwise",
    operands=("x", "y"),
    pullbacks=(_logaddexp_x, _logaddexp_y),
    kind="elementwise",
)
