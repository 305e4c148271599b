# Generated from rules/src/fourier.jl, do not edit.

from devicerules.core.primitive import Operation as Rule
from devicerules.core.primitive import Value, op


def _fft_x(Δ: Value, axis: Value) -> Value:
    return op.conj(op.fft(op.conj(Δ), axis))


fft = Rule(
    "fft",
    "linear",
    operands=("x",),
    statics=("axis",),
    pullbacks=(_fft_x,),
    kind="along_axis",
    dtype="complex",
)
