# Generated from rules/src/reductions.jl, do not edit.

from math import inf

from devicerules.core.primitive import Operation as Rule
from devicerules.core.primitive import Value, op


def _sum_x(Δ: Value, x_like: Value) -> Value:
    return op.fill(Δ, x_like)


sum = Rule(
    "sum",
    "linear",
    operands=("x",),
    statics=("axes",),
    pullbacks=(_sum_x,),
    kind="reduction",
    combiner="add",
)


def _mean_x(Δ: Value, x_like: Value, axes: Value) -> Value:
    return op.fill(Δ / op.count(x_like, axes), x_like)


mean = Rule("mean", "linear", operands=("x",), statics=("axes",), pullbacks=(_mean_x,), kind="reduction")


def _cumsum_x(Δ: Value, axis: Value) -> Value:
    return op.flip(op.cumsum(op.flip(Δ, axis), axis), axis)


cumsum = Rule(
    "cumsum",
    "linear",
    operands=("x",),
    statics=("axis",),
    pullbacks=(_cumsum_x,),
    kind="along_axis",
)


def _max_x(Δ: Value, Ω: Value, x: Value, x_like: Value, axes: Value) -> Value:
    won = (x == Ω) | op.isnan(x)
    ties = op.sum(op.cast(won, x_like.dtype), axes)
    return op.masked(Δ / ties, won)


def _max_x_forward(Δ: Value, Ω: Value, x: Value, x_like: Value, axes: Value) -> Value:
    won = (x == Ω) | op.isnan(x)
    ties = op.sum(op.cast(won, x_like.dtype), axes)
    return op.sum(op.where(won, Δ, 0), axes) / ties


max = Rule(
    "max",
    "general",
    operands=("x",),
    statics=("axes",),
    pullbacks=(_max_x,),
    pushforwards=(_max_x_forward,),
    kind="reduction",
    combiner="max",
)


def _min_x(Δ: Value, Ω: Value, x: Value, x_like: Value, axes: Value) -> Value:
    won = (x == Ω) | op.isnan(x)
    ties = op.sum(op.cast(won, x_like.dtype), axes)
    return op.masked(Δ / ties, won)


def _min_x_forward(Δ: Value, Ω: Value, x: Value, x_like: Value, axes: Value) -> Value:
    won = (x == Ω) | op.isnan(x)
    ties = op.sum(op.cast(won, x_like.dtype), axes)
    return op.sum(op.where(won, Δ, 0), axes) / ties


min = Rule(
    "min",
    "general",
    operands=("x",),
    statics=("axes",),
    pullbacks=(_min_x,),
    pushforwards=(_min_x_forward,),
    kind="reduction",
    combiner="min",
)


def _direction(x: Value, axes: Value) -> Value:
    top = op.max(op.abs(x), axes)
    scaled = x / op.where(top == 0, 1, top)
    return scaled / op.where(top == 0, 1, op.sqrt(op.sum(op.abs2(scaled), axes)))


def _direction_x(Δ: Value, Ω: Value, x: Value, axes: Value) -> Value:
    size = op.sum(op.real(op.conj(Ω) * x), axes)
    radius = op.where(size == 0, inf, size)
    major = op.abs(Ω) > 0.9
    ratio = op.where(major, Δ / op.where(major, Ω, 1), 0)
    minor = op.where(major, 0, Δ - Ω * op.sum(op.real(ratio), axes))
    relative = (minor + op.imag(ratio) * Ω * 1j if op.iscomplex(x) else minor)
    turn = (relative - Ω * op.sum(op.real(op.conj(Ω) * minor), axes)) / radius
    return turn


def _direction_x_forward(Δ: Value, Ω: Value, x: Value, axes: Value) -> Value:
    size = op.sum(op.real(op.conj(Ω) * x), axes)
    radius = op.where(size == 0, inf, size)
    major = op.abs(Ω) > 0.9
    ratio = op.where(major, Δ / op.where(major, Ω, 1), 0)
    minor = op.where(major, 0, Δ - Ω * op.sum(op.real(ratio), axes))
    relative = (minor + op.imag(ratio) * Ω * 1j if op.iscomplex(x) else minor)
    turn = (relative - Ω * op.sum(op.real(op.conj(Ω) * minor), axes)) / radius
    return turn


direction = Rule(
    "direction",
    "general",
    operands=("x",),
    statics=("axes",),
    value=_direction,
    pullbacks=(_direction_x,),
    pushforwards=(_direction_x_forward,),
    kind="composite",
)


def _norm(x: Value, axes: Value) -> Value:
    return op.sqrt(op.sum(op.abs2(x), axes))


def _norm_x(Δ: Value, x: Value, axes: Value) -> Value:
    return Δ * op.direction(x, axes)


def _norm_x_forward(Δ: Value, x: Value, axes: Value) -> Value:
    return op.sum(op.real(op.conj(op.direction(x, axes)) * Δ), axes)


norm = Rule(
    "norm",
    "general",
    operands=("x",),
    statics=("axes",),
    value=_norm,
    pullbacks=(_norm_x,),
    pushforwards=(_norm_x_forward,),
    kind="composite",
)
