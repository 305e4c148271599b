# Generated from rules/src/indexing.jl, do not edit.

from devicerules.primitive import Rule, Value, op


def _getindex_x(Δ: Value, x_like: Value, index: Value) -> Value:
    return op.onindex(Δ, index, x_like)


getindex = Rule("getindex", "linear", operands=("x",), statics=("index",), pullbacks=(_getindex_x,))


def _setindex_x(Δ: Value, index: Value) -> Value:
    return op.cleared(Δ, index)


def _setindex_v(Δ: Value, x_like: Value, index: Value) -> Value:
    return op.masked(op.getindex(Δ, index), op.lastwrites(index, x_like))


setindex = Rule(
    "setindex",
    "linear",
    operands=("x", "v"),
    statics=("index",),
    pullbacks=(_setindex_x, _setindex_v),
)


def _addindex_x(Δ: Value) -> Value:
    return Δ


def _addindex_v(Δ: Value, index: Value) -> Value:
    return op.getindex(Δ, index)


addindex = Rule(
    "addindex",
    "linear",
    operands=("x", "v"),
    statics=("index",),
    pullbacks=(_addindex_x, _addindex_v),
)


def _mulindex_x(Δ: Value, v: Value, index: Value) -> Value:
    return op.mulindex(Δ, op.conj(v), index)


def _mulindex_v(Δ: Value, x: Value, x_like: Value, v: Value, index: Value) -> Value:
    iszero = op.cast(v == 0, x_like.dtype)
    nonzero = op.where(v == 0, 1, v)
    zero = op.where(v == 0, v, 0)
    zerocount = op.getindex(op.addindex(op.full(0, x_like), iszero, index), index) - iszero
    zerosum = op.getindex(op.addindex(op.full(0, x_like), zero, index), index) - zero
    zeroproduct = op.where(zerocount == 0, 1, op.where(zerocount == 1, zerosum, 0))
    smallness = 1 / op.abs(nonzero)
    total = op.addindex(op.full(0, x_like), op.cast(smallness, x_like.dtype), index)
    least = 2 * smallness > op.real(op.getindex(total, index))
    rest = op.getindex(op.mulindex(x, op.where(least, 1, nonzero), index), index)
    others = op.where(least, rest, op.getindex(op.mulindex(x, nonzero, index), index) / nonzero) * zeroproduct
    return op.getindex(Δ, index) * op.conj(others)


def _mulindex_x_forward(Δ: Value, v: Value, index: Value) -> Value:
    return op.mulindex(Δ, v, index)


def _mulindex_v_forward(Δ: Value, x: Value, x_like: Value, v: Value, index: Value) -> Value:
    iszero = op.cast(v == 0, x_like.dtype)
    nonzero = op.where(v == 0, 1, v)
    zero = op.where(v == 0, v, 0)
    zerocount = op.getindex(op.addindex(op.full(0, x_like), iszero, index), index) - iszero
    zerosum = op.getindex(op.addindex(op.full(0, x_like), zero, index), index) - zero
    zeroproduct = op.where(zerocount == 0, 1, op.where(zerocount == 1, zerosum, 0))
    smallness = 1 / op.abs(nonzero)
    total = op.addindex(op.full(0, x_like), op.cast(smallness, x_like.dtype), index)
    least = 2 * smallness > op.real(op.getindex(total, index))
    rest = op.getindex(op.mulindex(x, op.where(least, 1, nonzero), index), index)
    others = op.where(least, rest, op.getindex(op.mulindex(x, nonzero, index), index) / nonzero) * zeroproduct
    return op.addindex(op.full(0, x_like), Δ * others, index)


mulindex = Rule(
    "mulindex",
    "general",
    operands=("x", "v"),
    statics=("index",),
    pullbacks=(_mulindex_x, _mulindex_v),
    pushforwards=(_mulindex_x_forward, _mulindex_v_forward),
)


def _maxindex_x(
    Δ: Value,
    Ω: Value,
    x: Value,
    x_like: Value,
    v: Value,
    index: Value,
    include_self: Value,
) -> Value:
    won = (v == op.getindex(Ω, index)) | op.isnan(v)
    winners = op.addindex(op.full(0, x_like), op.cast(won, x_like.dtype), index)
    kept = ((x == Ω) | op.isnan(x)) & ((winners == 0) | include_self)
    ties = winners + op.cast(kept, x_like.dtype)
    return op.where(kept, Δ / ties, 0)


def _maxindex_v(
    Δ: Value,
    Ω: Value,
    x: Value,
    x_like: Value,
    v: Value,
    index: Value,
    include_self: Value,
) -> Value:
    won = (v == op.getindex(Ω, index)) | op.isnan(v)
    winners = op.addindex(op.full(0, x_like), op.cast(won, x_like.dtype), index)
    kept = ((x == Ω) | op.isnan(x)) & ((winners == 0) | include_self)
    ties = winners + op.cast(kept, x_like.dtype)
    return op.where(won, op.getindex(Δ / ties, index), 0)


def _maxindex_x_forward(
    Δ: Value,
    Ω: Value,
    x: Value,
    x_like: Value,
    v: Value,
    index: Value,
    include_self: Value,
) -> Value:
    won = (v == op.getindex(Ω, index)) | op.isnan(v)
    winners = op.addindex(op.full(0, x_like), op.cast(won, x_like.dtype), index)
    kept = ((x == Ω) | op.isnan(x)) & ((winners == 0) | include_self)
    ties = winners + op.cast(kept, x_like.dtype)
    return op.where(kept, Δ / ties, 0)


def _maxindex_v_forward(
    Δ: Value,
    Ω: Value,
    x: Value,
    x_like: Value,
    v: Value,
    index: Value,
    include_self: Value,
) -> Value:
    won = (v == op.getindex(Ω, index)) | op.isnan(v)
    winners = op.addindex(op.full(0, x_like), op.cast(won, x_like.dtype), index)
    kept = ((x == Ω) | op.isnan(x)) & ((winners == 0) | include_self)
    ties = winners + op.cast(kept, x_like.dtype)
    return op.addindex(op.full(0, x_like), op.where(won, Δ, 0), index) / ties


maxindex = Rule(
    "maxindex",
    "general",
    operands=("x", "v"),
    statics=("index", "include_self"),
    pullbacks=(_maxindex_x, _maxindex_v),
    pushforwards=(_maxindex_x_forward, _maxindex_v_forward),
)


def _minindex_x(
    Δ: Value,
    Ω: Value,
    x: Value,
    x_like: Value,
    v: Value,
    index: Value,
    include_self: Value,
) -> Value:
    won = (v == op.getindex(Ω, index)) | op.isnan(v)
    winners = op.addindex(op.full(0, x_like), op.cast(won, x_like.dtype), index)
    kept = ((x == Ω) | op.isnan(x)) & ((winners == 0) | include_self)
    ties = winners + op.cast(kept, x_like.dtype)
    return op.where(kept, Δ / ties, 0)


def _minindex_v(
    Δ: Value,
    Ω: Value,
    x: Value,
    x_like: Value,
    v: Value,
    index: Value,
    include_self: Value,
) -> Value:
    won = (v == op.getindex(Ω, index)) | op.isnan(v)
    winners = op.addindex(op.full(0, x_like), op.cast(won, x_like.dtype), index)
    kept = ((x == Ω) | op.isnan(x)) & ((winners == 0) | include_self)
    ties = winners + op.cast(kept, x_like.dtype)
    return op.where(won, op.getindex(Δ / ties, index), 0)


def _minindex_x_forward(
    Δ: Value,
    Ω: Value,
    x: Value,
    x_like: Value,
    v: Value,
    index: Value,
    include_self: Value,
) -> Value:
    won = (v == op.getindex(Ω, index)) | op.isnan(v)
    winners = op.addindex(op.full(0, x_like), op.cast(won, x_like.dtype), index)
    kept = ((x == Ω) | op.isnan(x)) & ((winners == 0) | include_self)
    ties = winners + op.cast(kept, x_like.dtype)
    return op.where(kept, Δ / ties, 0)


def _minindex_v_forward(
    Δ: Value,
    Ω: Value,
    x: Value,
    x_like: Value,
    v: Value,
    index: Value,
    include_self: Value,
) -> Value:
    won = (v == op.getindex(Ω, index)) | op.isnan(v)
    winners = op.addindex(op.full(0, x_like), op.cast(won, x_like.dtype), index)
    kept = ((x == Ω) | op.isnan(x)) & ((winners == 0) | include_self)
    ties = winners + op.cast(kept, x_like.dtype)
    return op.addindex(op.full(0, x_like), op.where(won, Δ, 0), index) / ties


minindex = Rule(
    "minindex",
    "general",
    operands=("x", "v"),
    statics=("index", "include_self"),
    pullbacks=(_minindex_x, _minindex_v),
    pushforwards=(_minindex_x_forward, _minindex_v_forward),
)
