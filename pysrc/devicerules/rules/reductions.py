# Generated from rules/src/reductions.jl, do not edit.

from devicerules.primitive import Rule, Value, op


def _sum_x(Δ: Value, x_like: Value) -> Value:
    return op.fill(Δ, x_like)


sum = Rule("sum", "linear", operands=("x",), statics=("axes",), pullbacks=(_sum_x,))


def _mean_x(Δ: Value, x_like: Value, axes: Value) -> Value:
    return op.fill(Δ / op.count(x_like, axes), x_like)


mean = Rule("mean", "linear", operands=("x",), statics=("axes",), pullbacks=(_mean_x,))


def _cumsum_x(Δ: Value, axis: Value) -> Value:
    return op.flip(op.cumsum(op.flip(Δ, axis), axis), axis)


cumsum = Rule("cumsum", "linear", operands=("x",), statics=("axis",), pullbacks=(_cumsum_x,))


def _max_x(Δ: Value, Ω: Value, x: Value, x_like: Value, axes: Value) -> Value:
    won = (x == Ω) | op.isnan(x)
    ties = op.sum(op.cast(won, x_like.dtype), axes)
    return op.where(won, Δ / ties, 0)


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
)


def _min_x(Δ: Value, Ω: Value, x: Value, x_like: Value, axes: Value) -> Value:
    won = (x == Ω) | op.isnan(x)
    ties = op.sum(op.cast(won, x_like.dtype), axes)
    return op.where(won, Δ / ties, 0)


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
)


def _prod_x(Δ: Value, x: Value, x_like: Value, axes: Value) -> Value:
    iszero = op.cast(x == 0, x_like.dtype)
    nonzero = op.where(x == 0, 1, x)
    zero = op.where(x == 0, x, 0)
    zerocount = op.sum(iszero, axes) - iszero
    zerosum = op.sum(zero, axes) - zero
    zeroproduct = op.where(zerocount == 0, 1, op.where(zerocount == 1, zerosum, 0))
    smallness = 1 / op.abs(nonzero)
    least = 2 * smallness > op.sum(smallness, axes)
    rest = op.prod(op.where(least, 1, nonzero), axes)
    others = op.where(least, rest, op.prod(nonzero, axes) / nonzero) * zeroproduct
    return Δ * op.conj(others)


def _prod_x_forward(Δ: Value, x: Value, x_like: Value, axes: Value) -> Value:
    iszero = op.cast(x == 0, x_like.dtype)
    nonzero = op.where(x == 0, 1, x)
    zero = op.where(x == 0, x, 0)
    zerocount = op.sum(iszero, axes) - iszero
    zerosum = op.sum(zero, axes) - zero
    zeroproduct = op.where(zerocount == 0, 1, op.where(zerocount == 1, zerosum, 0))
    smallness = 1 / op.abs(nonzero)
    least = 2 * smallness > op.sum(smallness, axes)
    rest = op.prod(op.where(least, 1, nonzero), axes)
    others = op.where(least, rest, op.prod(nonzero, axes) / nonzero) * zeroproduct
    return op.sum(Δ * others, axes)


prod = Rule(
    "prod",
    "general",
    operands=("x",),
    statics=("axes",),
    pullbacks=(_prod_x,),
    pushforwards=(_prod_x_forward,),
)
