# Generated from rules/src/products.jl, do not edit.

from devicerules.core.primitive import Operation as Rule
from devicerules.core.primitive import Value, op


def _prod_x(Δ: Value, x: Value, x_like: Value, axes: Value) -> Value:
    iszero = op.cast(x == 0, x_like.dtype)
    nonzero = op.where(x == 0, 1, x)
    zero = op.where(x == 0, x, 0)
    zerocount = op.real(op.sum(iszero, axes) - iszero)
    zeroproduct = op.where(zerocount == 0, 1, op.where(zerocount == 1, op.sum(zero, axes) - zero, 0))
    smallness = 1 / op.abs(nonzero)
    least = 2 * smallness > op.real(op.sum(smallness, axes))
    whole = op.prod(nonzero, axes)
    divided = op.where(least, op.prod(op.where(least, 1, nonzero), axes), whole / nonzero)
    quads = op.rint(op.log(op.abs(nonzero)) / 1.3862943611198906)
    shrink = op.exp2(-quads)
    logs = op.log(op.abs(nonzero * shrink * shrink))
    rest = op.real(op.sum(logs, axes)) - logs
    carry = op.rint(rest / 1.3862943611198906)
    half = op.exp2(op.real(op.sum(quads, axes)) - quads + carry)
    signs = op.prod(op.sign(nonzero), axes) / op.sign(nonzero)
    rebuilt = signs * op.exp(rest - carry * 1.3862943611198906) * half * 1 * half
    lost = op.isfinite(rest) & op.logical_not(op.isfinite(op.abs(whole) + 1 / op.abs(whole)) & op.isfinite(op.abs(divided) + 1 / op.abs(divided)))
    nonzeros = op.where(lost, rebuilt, divided)
    others = op.where(lost & ((zerocount > 0) | False) & op.logical_not(op.isfinite(rebuilt)), 0, nonzeros * zeroproduct)
    return Δ * op.conj(others)


def _prod_x_forward(Δ: Value, x: Value, x_like: Value, axes: Value) -> Value:
    iszero = op.cast(x == 0, x_like.dtype)
    nonzero = op.where(x == 0, 1, x)
    zero = op.where(x == 0, x, 0)
    zerocount = op.real(op.sum(iszero, axes) - iszero)
    zeroproduct = op.where(zerocount == 0, 1, op.where(zerocount == 1, op.sum(zero, axes) - zero, 0))
    smallness = 1 / op.abs(nonzero)
    least = 2 * smallness > op.real(op.sum(smallness, axes))
    whole = op.prod(nonzero, axes)
    divided = op.where(least, op.prod(op.where(least, 1, nonzero), axes), whole / nonzero)
    quads = op.rint(op.log(op.abs(nonzero)) / 1.3862943611198906)
    shrink = op.exp2(-quads)
    logs = op.log(op.abs(nonzero * shrink * shrink))
    rest = op.real(op.sum(logs, axes)) - logs
    carry = op.rint(rest / 1.3862943611198906)
    half = op.exp2(op.real(op.sum(quads, axes)) - quads + carry)
    signs = op.prod(op.sign(nonzero), axes) / op.sign(nonzero)
    rebuilt = signs * op.exp(rest - carry * 1.3862943611198906) * half * 1 * half
    lost = op.isfinite(rest) & op.logical_not(op.isfinite(op.abs(whole) + 1 / op.abs(whole)) & op.isfinite(op.abs(divided) + 1 / op.abs(divided)))
    nonzeros = op.where(lost, rebuilt, divided)
    others = op.where(lost & ((zerocount > 0) | False) & op.logical_not(op.isfinite(rebuilt)), 0, nonzeros * zeroproduct)
    return op.sum(Δ * op.where((Δ == 0) & op.logical_not(op.isfinite(others)), 0, others), axes)


prod = Rule(
    "prod",
    "general",
    operands=("x",),
    statics=("axes",),
    pullbacks=(_prod_x,),
    pushforwards=(_prod_x_forward,),
    kind="reduction",
    combiner="mul",
)


def _mulindex_x(Δ: Value, v: Value, index: Value) -> Value:
    return op.mulindex(Δ, op.conj(v), index)


def _mulindex_v(Δ: Value, x: Value, x_like: Value, v: Value, index: Value) -> Value:
    iszero = op.cast(v == 0, x_like.dtype)
    nonzero = op.where(v == 0, 1, v)
    zero = op.where(v == 0, v, 0)
    zerocount = op.real(op.getindex(op.addindex(op.full(0, x_like), op.cast(iszero, x_like.dtype), index), index) - iszero)
    zeroproduct = op.where(zerocount == 0, 1, op.where(zerocount == 1, op.getindex(op.addindex(op.full(0, x_like), op.cast(zero, x_like.dtype), index), index) - zero, 0))
    smallness = 1 / op.abs(nonzero)
    least = 2 * smallness > op.real(op.getindex(op.addindex(op.full(0, x_like), op.cast(smallness, x_like.dtype), index), index))
    whole = op.getindex(op.mulindex(x, nonzero, index), index)
    divided = op.where(least, op.getindex(op.mulindex(x, op.where(least, 1, nonzero), index), index), whole / nonzero)
    quads = op.rint(op.log(op.abs(nonzero)) / 1.3862943611198906)
    shrink = op.exp2(-quads)
    logs = op.log(op.abs(nonzero * shrink * shrink))
    rest = op.real(op.getindex(op.addindex(op.full(0, x_like), op.cast(logs, x_like.dtype), index), index)) - logs
    carry = op.rint(rest / 1.3862943611198906)
    half = op.exp2(op.real(op.getindex(op.addindex(op.full(0, x_like), op.cast(quads, x_like.dtype), index), index)) - quads + carry)
    signs = op.getindex(op.mulindex(op.full(1, x_like), op.sign(nonzero), index), index) / op.sign(nonzero)
    rebuilt = signs * op.exp(rest - carry * 1.3862943611198906) * half * op.getindex(x, index) * half
    lost = op.isfinite(rest) & op.logical_not(op.isfinite(op.abs(whole) + 1 / op.abs(whole)) & op.isfinite(op.abs(divided) + 1 / op.abs(divided)))
    nonzeros = op.where(lost, rebuilt, divided)
    others = op.where(lost & ((zerocount > 0) | (op.getindex(x, index) == 0)) & op.logical_not(op.isfinite(rebuilt)), 0, nonzeros * zeroproduct)
    return op.getindex(Δ, index) * op.conj(others)


def _mulindex_x_forward(Δ: Value, v: Value, index: Value) -> Value:
    return op.mulindex(Δ, v, index)


def _mulindex_v_forward(Δ: Value, x: Value, x_like: Value, v: Value, index: Value) -> Value:
    iszero = op.cast(v == 0, x_like.dtype)
    nonzero = op.where(v == 0, 1, v)
    zero = op.where(v == 0, v, 0)
    zerocount = op.real(op.getindex(op.addindex(op.full(0, x_like), op.cast(iszero, x_like.dtype), index), index) - iszero)
    zeroproduct = op.where(zerocount == 0, 1, op.where(zerocount == 1, op.getindex(op.addindex(op.full(0, x_like), op.cast(zero, x_like.dtype), index), index) - zero, 0))
    smallness = 1 / op.abs(nonzero)
    least = 2 * smallness > op.real(op.getindex(op.addindex(op.full(0, x_like), op.cast(smallness, x_like.dtype), index), index))
    whole = op.getindex(op.mulindex(x, nonzero, index), index)
    divided = op.where(least, op.getindex(op.mulindex(x, op.where(least, 1, nonzero), index), index), whole / nonzero)
    quads = op.rint(op.log(op.abs(nonzero)) / 1.3862943611198906)
    shrink = op.exp2(-quads)
    logs = op.log(op.abs(nonzero * shrink * shrink))
    rest = op.real(op.getindex(op.addindex(op.full(0, x_like), op.cast(logs, x_like.dtype), index), index)) - logs
    carry = op.rint(rest / 1.3862943611198906)
    half = op.exp2(op.real(op.getindex(op.addindex(op.full(0, x_like), op.cast(quads, x_like.dtype), index), index)) - quads + carry)
    signs = op.getindex(op.mulindex(op.full(1, x_like), op.sign(nonzero), index), index) / op.sign(nonzero)
    rebuilt = signs * op.exp(rest - carry * 1.3862943611198906) * half * op.getindex(x, index) * half
    lost = op.isfinite(rest) & op.logical_not(op.isfinite(op.abs(whole) + 1 / op.abs(whole)) & op.isfinite(op.abs(divided) + 1 / op.abs(divided)))
    nonzeros = op.where(lost, rebuilt, divided)
    others = op.where(lost & ((zerocount > 0) | (op.getindex(x, index) == 0)) & op.logical_not(op.isfinite(rebuilt)), 0, nonzeros * zeroproduct)
    return op.addindex(op.full(0, x_like), Δ * op.where((Δ == 0) & op.logical_not(op.isfinite(others)), 0, others), index)


mulindex = Rule(
    "mulindex",
    "general",
    operands=("x", "v"),
    statics=("index",),
    pullbacks=(_mulindex_x, _mulindex_v),
    pushforwards=(_mulindex_x_forward, _mulindex_v_forward),
    kind="update",
    combiner="mul",
)


def _recurrence_a(Δ: Value, Ω: Value, a: Value, axis: Value) -> Value:
    back = op.flip(op.recurrence(op.flip(op.conj(a), axis), op.flip(Δ, axis), axis), axis)
    return op.conj(Ω) * back


def _recurrence_b(Δ: Value, a: Value, axis: Value) -> Value:
    back = op.flip(op.recurrence(op.flip(op.conj(a), axis), op.flip(Δ, axis), axis), axis)
    return back


def _recurrence_a_forward(Δ: Value, Ω: Value, a: Value, axis: Value) -> Value:
    return op.recurrence(a, Δ * Ω, axis)


def _recurrence_b_forward(Δ: Value, a: Value, axis: Value) -> Value:
    return op.recurrence(a, Δ, axis)


recurrence = Rule(
    "recurrence",
    "general",
    operands=("a", "b"),
    statics=("axis",),
    pullbacks=(_recurrence_a, _recurrence_b),
    pushforwards=(_recurrence_a_forward, _recurrence_b_forward),
    kind="along_axis",
)


def _cumprod_x(Δ: Value, Ω: Value, x: Value, axis: Value) -> Value:
    before = op.previous(Ω, axis)
    after = Δ + op.flip(op.recurrence(op.flip(op.conj(x), axis), op.flip(Δ * op.conj(x), axis), axis), axis)
    direct = op.where((before == 0) & op.isinf(after), 0, op.conj(before) * after)
    divided = op.flip(op.cumsum(op.flip(Δ * op.conj(Ω), axis), axis), axis) / op.conj(x)
    return op.where((x == 0) | op.isfinite(op.abs(after) + 1 / op.abs(after)) | op.logical_not(op.isfinite(divided)), direct, divided)


def _cumprod_x_forward(Δ: Value, Ω: Value, x: Value, axis: Value) -> Value:
    before = op.previous(Ω, axis)
    change = Δ * op.where((Δ == 0) & op.logical_not(op.isfinite(before)), 0, before)
    return change + x * op.recurrence(x, change, axis)


cumprod = Rule(
    "cumprod",
    "general",
    operands=("x",),
    statics=("axis",),
    pullbacks=(_cumprod_x,),
    pushforwards=(_cumprod_x_forward,),
    kind="along_axis",
)
