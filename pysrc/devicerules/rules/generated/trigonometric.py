# Generated from rules/src/trigonometric.jl, do not edit.

from devicerules.core.primitive import Operation as Rule
from devicerules.core.primitive import Value, op


def _sech2(x: Value) -> Value:
    small = op.exp(-2 * (op.where(op.real(x) < 0, -x, x) if op.iscomplex(x) else op.abs(x)))
    return 4 * small / op.square(1 + small)


def _sech2_x(Δ: Value, Ω: Value, x: Value) -> Value:
    return Δ * -2 * Ω * op.tanh(x)


sech2 = Rule("sech2", "elementwise", operands=("x",), value=_sech2, pullbacks=(_sech2_x,), kind="elementwise")


def _asin_slope(x: Value, near: Value) -> Value:
    root = op.sqrt(1 - x) * op.sqrt(1 + x)
    return 1 / (op.where(op.real(op.sign(root) * op.conj(near)) < 0, -root, root) if op.iscomplex(x) else root)


def _asin_slope_x(Δ: Value, Ω: Value, x: Value) -> Value:
    return Δ * x * Ω * Ω * Ω


asin_slope = Rule(
    "asin_slope",
    "elementwise",
    operands=("x", "near"),
    value=_asin_slope,
    pullbacks=(_asin_slope_x, None),
    kind="elementwise",
)


def _atanh_slope(x: Value) -> Value:
    return 1 / (1 - x) / (1 + x)


def _atanh_slope_x(Δ: Value, Ω: Value, x: Value) -> Value:
    return Δ * x * Ω * Ω * 2


atanh_slope = Rule(
    "atanh_slope",
    "elementwise",
    operands=("x",),
    value=_atanh_slope,
    pullbacks=(_atanh_slope_x,),
    kind="elementwise",
)


def _sin_x(Δ: Value, x: Value) -> Value:
    return Δ * op.cos(x)


sin = Rule("sin", "elementwise", operands=("x",), pullbacks=(_sin_x,), kind="elementwise")


def _cos_x(Δ: Value, x: Value) -> Value:
    return -(Δ * op.sin(x))


cos = Rule("cos", "elementwise", operands=("x",), pullbacks=(_cos_x,), kind="elementwise")


def _tan_x(Δ: Value, Ω: Value, x: Value) -> Value:
    if op.iscomplex(x):
        return Δ * op.sech2(1j * x)
    return Δ * (1 + op.square(Ω))


tan = Rule("tan", "elementwise", operands=("x",), pullbacks=(_tan_x,), kind="elementwise")


def _arcsin_x(Δ: Value, Ω: Value, x: Value) -> Value:
    return Δ * op.asin_slope(x, (op.cos(Ω) if op.iscomplex(x) else 1))


arcsin = Rule("arcsin", "elementwise", operands=("x",), pullbacks=(_arcsin_x,), kind="elementwise")


def _arccos_x(Δ: Value, Ω: Value, x: Value) -> Value:
    return -(Δ * op.asin_slope(x, (op.sin(Ω) if op.iscomplex(x) else 1)))


arccos = Rule("arccos", "elementwise", operands=("x",), pullbacks=(_arccos_x,), kind="elementwise")


def _arctan_x(Δ: Value, x: Value) -> Value:
    large = op.abs(x) > 2
    shrink = 1 / op.where(large, x, 1)
    return Δ * shrink * shrink / (1 + op.square(op.where(large, shrink, x)))


arctan = Rule("arctan", "elementwise", operands=("x",), pullbacks=(_arctan_x,), kind="elementwise")


def _arctan2_y(Δ: Value, y: Value, x: Value) -> Value:
    radius = op.hypot(y, x)
    return Δ * x / radius / radius


def _arctan2_x(Δ: Value, y: Value, x: Value) -> Value:
    radius = op.hypot(y, x)
    return -(Δ * y) / radius / radius


arctan2 = Rule(
    "arctan2",
    "elementwise",
    operands=("y", "x"),
    pullbacks=(_arctan2_y, _arctan2_x),
    kind="elementwise",
)


def _sinh_x(Δ: Value, x: Value) -> Value:
    return Δ * op.cosh(x)


sinh = Rule("sinh", "elementwise", operands=("x",), pullbacks=(_sinh_x,), kind="elementwise")


def _cosh_x(Δ: Value, x: Value) -> Value:
    return Δ * op.sinh(x)


cosh = Rule("cosh", "elementwise", operands=("x",), pullbacks=(_cosh_x,), kind="elementwise")


def _tanh_x(Δ: Value, x: Value) -> Value:
    return Δ * op.sech2(x)


tanh = Rule("tanh", "elementwise", operands=("x",), pullbacks=(_tanh_x,), kind="elementwise")


def _arcsinh_x(Δ: Value, Ω: Value, x: Value) -> Value:
    if op.iscomplex(x):
        return Δ * op.asin_slope(1j * x, op.cosh(Ω))
    return Δ / op.hypot(x, 1)


arcsinh = Rule("arcsinh", "elementwise", operands=("x",), pullbacks=(_arcsinh_x,), kind="elementwise")


def _arccosh_x(Δ: Value, Ω: Value, x: Value) -> Value:
    if op.iscomplex(x):
        return Δ * 1j * op.asin_slope(x, 1j * op.sinh(Ω))
    return Δ / (op.sqrt(x - 1) * op.sqrt(x + 1))


arccosh = Rule("arccosh", "elementwise", operands=("x",), pullbacks=(_arccosh_x,), kind="elementwise")


def _arctanh_x(Δ: Value, x: Value) -> Value:
    return Δ * op.atanh_slope(x)


arctanh = Rule("arctanh", "elementwise", operands=("x",), pullbacks=(_arctanh_x,), kind="elementwise")
