# Generated from rules/src/fourier.jl, do not edit.

from devicerules.core.primitive import Rule, Value, op


def _fft_x(Δ: Value, axis: Value) -> Value:
    return op.conj(op.fft(op.conj(Δ), axis))


fft = Rule("fft", "linear", operands=("x",), statics=("axis",), pullbacks=(_fft_x,))
