# Generated from rules/src/arithmetic.jl, do not edit.

from math import inf

from devicerules.core.primitive import Operation as Rule
from devicerules.core.primitive import Value, op


def _add_x(Δ: Value) -> Value:
    return Δ


def _add_y(Δ: Value) -> Value:
    return Δ


add = Rule("add", "elementwise", operands=("x", "y"), pullbacks=(_add_x, _add_y), kind="elementwise")


def _subtract_x(Δ: Value) -> Value:
    return Δ


def _subtract_y(Δ: Value) -> Value:
    return -Δ


subtract = Rule(
    "subtract",
    "elementwise",
    operands=("x", "y"),
    pullbacks=(_subtract_x, _subtract_y),
    kind="elementwise",
)


def _multiply_x(Δ: Value, y: Value) -> Value:
    return Δ * y


def _multiply_y(Δ: Value, x: Value) -> Value:
    return Δ * x


multiply = Rule(
    "multiply",
    "elementwise",
    operands=("x", "y"),
    pullbacks=(_multiply_x, _multiply_y),
    kind="elementwise",
)


def _divide_x(Δ: Value, y: Value) -> Value:
    return Δ / y


def _divide_y(Δ: Value, Ω: Value, y: Value) -> Value:
    return -(Δ * Ω) / y


divide = Rule(
    "divide",
    "elementwise",
    operands=("x", "y"),
    pullbacks=(_divide_x, _divide_y),
    kind="elementwise",
)


def _negative_x(Δ: Value) -> Value:
    return -Δ


negative = Rule("negative", "elementwise", operands=("x",), pullbacks=(_negative_x,), kind="elementwise")


def _power_x(Δ: Value, x: Value, y: Value) -> Value:
    base = op.where((x == 0) & (y == 0), 1, x)
    return Δ * y * op.power(base, y - 1)


def _power_y(Δ: Value, Ω: Value, x: Value) -> Value:
    return op.masked(Δ * Ω * op.log(x + (x == 0)), op.logical_not(x == 0))


power = Rule("power", "elementwise", operands=("x", "y"), pullbacks=(_power_x, _power_y), kind="elementwise")


def _square_x(Δ: Value, x: Value) -> Value:
    return Δ * 2 * x


square = Rule("square", "elementwise", operands=("x",), pullbacks=(_square_x,), kind="elementwise")


def _sqrt_x(Δ: Value, Ω: Value) -> Value:
    return Δ / (2 * Ω)


sqrt = Rule("sqrt", "elementwise", operands=("x",), pullbacks=(_sqrt_x,), kind="elementwise")


def _root(x: Value) -> Value:
    return op.sqrt(x)


def _root_x(Δ: Value, Ω: Value) -> Value:
    return Δ / op.where(Ω == 0, inf, 2 * Ω)


root = Rule("root", "elementwise", operands=("x",), value=_root, pullbacks=(_root_x,), kind="elementwise")


def _cbrt_x(Δ: Value, Ω: Value) -> Value:
    return Δ / (3 * op.square(Ω))


cbrt = Rule("cbrt", "elementwise", operands=("x",), pullbacks=(_cbrt_x,), kind="elementwise")


def _cosine(x: Value, y: Value) -> Value:
    size = op.hypot(x, y)
    radius = op.where(size == 0, inf, size)
    return x / radius


def _cosine_x(Δ: Value, x: Value, y: Value) -> Value:
    size = op.hypot(x, y)
    radius = op.where(size == 0, inf, size)
    sine = y / radius
    return Δ * sine / radius * sine


def _cosine_y(Δ: Value, Ω: Value, x: Value, y: Value) -> Value:
    size = op.hypot(x, y)
    radius = op.where(size == 0, inf, size)
    sine = y / radius
    return -(Δ * sine / radius * Ω)


cosine = Rule(
    "cosine",
    "elementwise",
    operands=("x", "y"),
    value=_cosine,
    pullbacks=(_cosine_x, _cosine_y),
    kind="elementwise",
)


def _hypot_x(Δ: Value, x: Value, y: Value) -> Value:
    return Δ * op.cosine(x, y)


def _hypot_y(Δ: Value, x: Value, y: Value) -> Value:
    return Δ * op.cosine(y, x)


hypot = Rule("hypot", "elementwise", operands=("x", "y"), pullbacks=(_hypot_x, _hypot_y), kind="elementwise")


def _abs_x(Δ: Value, x: Value) -> Value:
    return Δ * op.conj(op.sign(x))


abs = Rule("abs", "elementwise", operands=("x",), pullbacks=(_abs_x,), kind="elementwise")


def _abs2(x: Value) -> Value:
    if op.iscomplex(x):
        return op.square(op.real(x)) + op.square(op.imag(x))
    return op.square(x)


def _abs2_x(Δ: Value, x: Value) -> Value:
    return Δ * 2 * op.conj(x)


abs2 = Rule("abs2", "elementwise", operands=("x",), value=_abs2, pullbacks=(_abs2_x,), kind="elementwise")


def _real_x(Δ: Value) -> Value:
    return Δ


real = Rule("real", "elementwise", operands=("x",), pullbacks=(_real_x,), kind="elementwise", dtype="real")


def _imag_x(Δ: Value) -> Value:
    return Δ * -1.0j


imag = Rule("imag", "elementwise", operands=("x",), pullbacks=(_imag_x,), kind="elementwise", dtype="real")


def _conj_x(Δ: Value) -> Value:
    return op.conj(Δ)


conj = Rule("conj", "linear", operands=("x",), pullbacks=(_conj_x,), kind="elementwise", dtype="last")


def _sign_x(Δ: Value, Ω: Value, x: Value) -> Value:
    if op.iscomplex(x):
        radius = op.where(x == 0, inf, op.abs(x))
        return op.imag(op.conj(Ω) * Δ) / radius * Ω * 1j
    return 0


def _sign_x_forward(Δ: Value, Ω: Value, x: Value) -> Value:
    if op.iscomplex(x):
        radius = op.where(x == 0, inf, op.abs(x))
        return op.imag(op.conj(Ω) * Δ) / radius * Ω * 1j
    return 0


sign = Rule(
    "sign",
    "general",
    operands=("x",),
    pullbacks=(_sign_x,),
    pushforwards=(_sign_x_forward,),
    kind="elementwise",
)
