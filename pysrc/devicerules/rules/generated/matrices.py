# Generated from rules/src/matrices.jl, do not edit.

from devicerules.core.primitive import Operation as Rule
from devicerules.core.primitive import Value, op
from devicerules_gpu.shapes import batch


def _matmul_a(Δ: Value, b: Value) -> Value:
    return op.matmul(Δ, op.adjoint(b))


def _matmul_b(Δ: Value, a: Value) -> Value:
    return op.matmul(op.adjoint(a), Δ)


def _matmul_a_forward(Δ: Value, b: Value) -> Value:
    return op.matmul(Δ, b)


def _matmul_b_forward(Δ: Value, a: Value) -> Value:
    return op.matmul(a, Δ)


matmul = Rule(
    "matmul",
    "general",
    operands=("a", "b"),
    pullbacks=(_matmul_a, _matmul_b),
    pushforwards=(_matmul_a_forward, _matmul_b_forward),
    kind="matrix",
    shape=lambda a, b: (*batch(a, b), a[-2], b[-1]),
)


def _trace_x(Δ: Value, x_like: Value) -> Value:
    return op.ondiagonal(Δ, 0, x_like)


trace = Rule("trace", "linear", operands=("x",), pullbacks=(_trace_x,), kind="matrix", shape=lambda a, b: ())


def _diagonal_x(Δ: Value, x_like: Value, offset: Value) -> Value:
    return op.ondiagonal(Δ, offset, x_like)


diagonal = Rule(
    "diagonal",
    "linear",
    operands=("x",),
    statics=("offset",),
    pullbacks=(_diagonal_x,),
    kind="view",
)
