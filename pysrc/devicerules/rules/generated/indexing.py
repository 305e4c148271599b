# Generated from rules/src/indexing.jl, do not edit.

from devicerules.core.primitive import Operation as Rule
from devicerules.core.primitive import Value, op


def _getindex_x(Δ: Value, x_like: Value, index: Value) -> Value:
    return op.onindex(Δ, index, x_like)


getindex = Rule(
    "getindex",
    "linear",
    operands=("x",),
    statics=("index",),
    pullbacks=(_getindex_x,),
    kind="gather",
)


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
    kind="update",
    combiner="set",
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
    kind="update",
    combiner="add",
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
    return op.masked(Δ / ties, kept)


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
    return op.masked(op.getindex(Δ / ties, index), won)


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
    kind="update",
    combiner="max",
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
    return op.masked(Δ / ties, kept)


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
    return op.masked(op.getindex(Δ / ties, index), won)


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
    kind="update",
    combiner="min",
)
