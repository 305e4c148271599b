# Generated from rules/src/systems.jl, do not edit.

from devicerules.core.primitive import Operation as Rule
from devicerules.core.primitive import Value, op
from devicerules_gpu.shapes import batch


def _inv_a(Δ: Value, Ω: Value) -> Value:
    return -op.matmul(op.adjoint(Ω), op.matmul(Δ, op.adjoint(Ω)))


def _inv_a_forward(Δ: Value, Ω: Value) -> Value:
    return -op.matmul(Ω, op.matmul(Δ, Ω))


inv = Rule(
    "inv",
    "general",
    operands=("a",),
    pullbacks=(_inv_a,),
    pushforwards=(_inv_a_forward,),
    kind="matrix",
)


def _solve_a(Δ: Value, Ω: Value, a: Value) -> Value:
    return -op.matmul(op.solve(op.adjoint(a), Δ), op.adjoint(Ω))


def _solve_b(Δ: Value, a: Value) -> Value:
    return op.solve(op.adjoint(a), Δ)


def _solve_a_forward(Δ: Value, Ω: Value, a: Value) -> Value:
    return -op.solve(a, op.matmul(Δ, Ω))


def _solve_b_forward(Δ: Value, a: Value) -> Value:
    return op.solve(a, Δ)


solve = Rule(
    "solve",
    "general",
    operands=("a", "b"),
    pullbacks=(_solve_a, _solve_b),
    pushforwards=(_solve_a_forward, _solve_b_forward),
    kind="matrix",
    shape=lambda a, b: (*batch(a, b), a[-2], b[-1]),
)


def _solve_lower_a(Δ: Value, Ω: Value, a: Value) -> Value:
    inside = op.offsets(a) <= 0
    return op.where(inside, -op.matmul(op.solve_upper(op.adjoint(a), Δ), op.adjoint(Ω)), 0)


def _solve_lower_b(Δ: Value, a: Value) -> Value:
    return op.solve_upper(op.adjoint(a), Δ)


def _solve_lower_a_forward(Δ: Value, Ω: Value, a: Value) -> Value:
    inside = op.offsets(a) <= 0
    return -op.solve_lower(a, op.matmul(op.where(inside, Δ, 0), Ω))


def _solve_lower_b_forward(Δ: Value, a: Value) -> Value:
    return op.solve_lower(a, Δ)


solve_lower = Rule(
    "solve_lower",
    "general",
    operands=("a", "b"),
    pullbacks=(_solve_lower_a, _solve_lower_b),
    pushforwards=(_solve_lower_a_forward, _solve_lower_b_forward),
    kind="matrix",
    shape=lambda a, b: (*batch(a, b), a[-2], b[-1]),
)


def _solve_upper_a(Δ: Value, Ω: Value, a: Value) -> Value:
    inside = op.offsets(a) >= 0
    return op.where(inside, -op.matmul(op.solve_lower(op.adjoint(a), Δ), op.adjoint(Ω)), 0)


def _solve_upper_b(Δ: Value, a: Value) -> Value:
    return op.solve_lower(op.adjoint(a), Δ)


def _solve_upper_a_forward(Δ: Value, Ω: Value, a: Value) -> Value:
    inside = op.offsets(a) >= 0
    return -op.solve_upper(a, op.matmul(op.where(inside, Δ, 0), Ω))


def _solve_upper_b_forward(Δ: Value, a: Value) -> Value:
    return op.solve_upper(a, Δ)


solve_upper = Rule(
    "solve_upper",
    "general",
    operands=("a", "b"),
    pullbacks=(_solve_upper_a, _solve_upper_b),
    pushforwards=(_solve_upper_a_forward, _solve_upper_b_forward),
    kind="matrix",
    shape=lambda a, b: (*batch(a, b), a[-2], b[-1]),
)


def _det_a(Δ: Value, a: Value) -> Value:
    return Δ * op.adjoint(op.adjugate(a))


def _det_a_forward(Δ: Value, a: Value) -> Value:
    return op.entrysum(op.conj(op.adjoint(op.adjugate(a))) * Δ)


det = Rule(
    "det",
    "general",
    operands=("a",),
    pullbacks=(_det_a,),
    pushforwards=(_det_a_forward,),
    kind="matrix",
    shape=lambda a, b: (*a[:-2], 1, 1),
)


def _adjugate_a(Δ: Value, a: Value) -> Value:
    return op.copy(op.adjoint(op.adjugate_slope(a, op.adjoint(Δ))))


def _adjugate_a_forward(Δ: Value, a: Value) -> Value:
    return op.adjugate_slope(a, Δ)


adjugate = Rule(
    "adjugate",
    "general",
    operands=("a",),
    pullbacks=(_adjugate_a,),
    pushforwards=(_adjugate_a_forward,),
    kind="matrix",
)


def _adjugate_slope_a(Δ: Value, a: Value, a_like: Value, e: Value) -> Value:
    n = op.real(op.entrysum(op.cast(op.offsets(a) == 0, a_like.dtype)))
    logscale = op.real(op.lowerblock(op.slogdet(a))) / n
    unit = a / op.exp(logscale)
    inverse = op.inv(unit)
    step = op.matmul(e, inverse)
    return op.copy(op.adjoint((op.adjugate_slope(unit, op.adjoint(Δ)) * op.entrysum(op.conj(op.adjoint(inverse)) * e) - op.matmul(op.adjugate_slope(unit, op.adjoint(Δ)), step) + op.matmul(op.adjugate(unit), op.matmul(step, op.matmul(op.adjoint(Δ), inverse))) - op.adjugate(unit) * op.entrysum(op.conj(op.adjoint(step)) * op.matmul(op.adjoint(Δ), inverse))) * op.exp((n - 3) * logscale)))


def _adjugate_slope_e(Δ: Value, a: Value) -> Value:
    return op.copy(op.adjoint(op.adjugate_slope(a, op.adjoint(Δ))))


def _adjugate_slope_a_forward(Δ: Value, a: Value, a_like: Value, e: Value) -> Value:
    n = op.real(op.entrysum(op.cast(op.offsets(a) == 0, a_like.dtype)))
    logscale = op.real(op.lowerblock(op.slogdet(a))) / n
    unit = a / op.exp(logscale)
    inverse = op.inv(unit)
    step = op.matmul(e, inverse)
    return (op.adjugate_slope(unit, Δ) * op.entrysum(op.conj(op.adjoint(inverse)) * e) - op.matmul(op.adjugate_slope(unit, Δ), step) + op.matmul(op.adjugate(unit), op.matmul(step, op.matmul(Δ, inverse))) - op.adjugate(unit) * op.entrysum(op.conj(op.adjoint(step)) * op.matmul(Δ, inverse))) * op.exp((n - 3) * logscale)


def _adjugate_slope_e_forward(Δ: Value, a: Value) -> Value:
    return op.adjugate_slope(a, Δ)


adjugate_slope = Rule(
    "adjugate_slope",
    "general",
    operands=("a", "e"),
    pullbacks=(_adjugate_slope_a, _adjugate_slope_e),
    pushforwards=(_adjugate_slope_a_forward, _adjugate_slope_e_forward),
    kind="matrix",
)


def _slogdet_a(Δ: Value, Ω: Value, a: Value) -> Value:
    turn = op.conj(op.upperblock(Ω)) * op.upperblock(Δ)
    return (turn - op.real(turn) + op.real(op.lowerblock(Δ))) * op.adjoint(op.inv(a))


def _slogdet_a_forward(Δ: Value, Ω: Value, a: Value, a_like: Value) -> Value:
    change = op.entrysum(op.conj(op.adjoint(op.inv(a))) * Δ)
    growth = op.cast(op.real(change), a_like.dtype)
    return op.stacked(op.upperblock(Ω) * (change - growth), growth)


slogdet = Rule(
    "slogdet",
    "general",
    operands=("a",),
    pullbacks=(_slogdet_a,),
    pushforwards=(_slogdet_a_forward,),
    kind="matrix",
    shape=lambda a, b: (*a[:-2], 2, 1),
)
