# Generated from rules/src/trigonometric.jl, do not edit.

from devicerules.primitive import Rule, Value, op


def _sin_x(Δ: Value, x: Value) -> Value:
    return Δ * op.cos(x)


sin = Rule("sin", "elementwise", operands=("x",), pullbacks=(_sin_x,))


def _cos_x(Δ: Value, x: Value) -> Value:
    return -(Δ * op.sin(x))


cos = Rule("cos", "elementwise", operands=("x",), pullbacks=(_cos_x,))


def _tan_x(Δ: Value, Ω: Value) -> Value:
    return Δ * (1 + op.square(Ω))


tan = Rule("tan", "elementwise", operands=("x",), pullbacks=(_tan_x,))


def _arcsin_x(Δ: Value, x: Value) -> Value:
    return Δ / op.sqrt((1 - x) * (1 + x))


arcsin = Rule("arcsin", "elementwise", operands=("x",), pullbacks=(_arcsin_x,))


def _arccos_x(Δ: Value, x: Value) -> Value:
    return -Δ / op.sqrt((1 - x) * (1 + x))


arccos = Rule("arccos", "elementwise", operands=("x",), pullbacks=(_arccos_x,))


def _arctan_x(Δ: Value, x: Value) -> Value:
    return Δ / (1 + op.square(x))


arctan = Rule("arctan", "elementwise", operands=("x",), pullbacks=(_arctan_x,))


def _arctan2_y(Δ: Value, y: Value, x: Value) -> Value:
    radius = op.hypot(y, x)
    return Δ * x / radius / radius


def _arctan2_x(Δ: Value, y: Value, x: Value) -> Value:
    radius = op.hypot(y, x)
    return -(Δ * y) / radius / radius


arctan2 = Rule("arctan2", "elementwise", operands=("y", "x"), pullbacks=(_arctan2_y, _arctan2_x))


def _sinh_x(Δ: Value, x: Value) -> Value:
    return Δ * op.cosh(x)


sinh = Rule("sinh", "elementwise", operands=("x",), pullbacks=(_sinh_x,))


def _cosh_x(Δ: Value, x: Value) -> Value:
    return Δ * op.sinh(x)


cosh = Rule("cosh", "elementwise", operands=("x",), pullbacks=(_cosh_x,))


def _tanh_x(Δ: Value, Ω: Value) -> Value:
    return Δ * (1 - op.square(Ω))


tanh = Rule("tanh", "elementwise", operands=("x",), pullbacks=(_tanh_x,))


def _arcsinh_x(Δ: Value, Ω: Value) -> Value:
    return Δ / op.cosh(Ω)


arcsinh = Rule("arcsinh", "elementwise", operands=("x",), pullbacks=(_arcsinh_x,))


def _arccosh_x(Δ: Value, x: Value) -> Value:
    return Δ / (op.sqrt(x - 1) * op.sqrt(x + 1))


arccosh = Rule("arccosh", "elementwise", operands=("x",), pullbacks=(_arccosh_x,))


def _arctanh_x(Δ: Value, x: Value) -> Value:
    return Δ / ((1 - x) * (1 + x))


arctanh = Rule("arctanh", "elementwise", operands=("x",), pullbacks=(_arctanh_x,))
