"""The Fourier transform as matrix products: one for each factor of a fixed length, or else one in all."""

from math import pi, prod

import numpy as np

from devicerules.core.primitive import Value
from devicerules.exporting.expansions import by_operation
from devicerules.numpy._operands import positions_along
from devicerules.rules.vocabulary import op
from devicerules_gpu.devices import CPU
from devicerules_gpu.shapes import DType
from devicerules_gpu.sizes.size import Length

_LONGEST = 32  # of a factor


def _roots(rows: Length, columns: Length, period: Length, dtype: DType) -> Value:
    """exp(-2 pi i j k / period), with a first axis of length 1."""
    j, k = (positions_along((1, rows, columns), axis, CPU) for axis in (1, 2))
    angle = op.cast(op.remainder(j * k, period), np.dtype(float)) / period * (-2 * pi)
    return op.cast(op.cos(angle), dtype) + op.cast(op.sin(angle), dtype) * 1j


def _transformed(x: Value) -> Value:
    """Along the middle of three axes."""
    (before, n, after), dtype = x.shape, x.like.dtype
    factors = [k for k in range(2, _LONGEST + 1) if type(n) is int and k < n and n % k == 0]
    if not factors or n <= _LONGEST:
        return op.matmul(_roots(n, n, n, dtype), x)
    first, rest = factors[-1], n // factors[-1]
    x = op.reshape(_transformed(op.reshape(x, (before, first, rest * after))), (before, first, rest, after))
    x = x * op.reshape(_roots(first, rest, n, dtype), (1, first, rest, 1))
    x = _transformed(op.reshape(op.transpose(x, (0, 2, 1, 3)), (before, rest, first * after)))
    return op.reshape(x, (before, n, after))


def _fft(x: Value, axis: int) -> Value:
    shape, dtype = x.shape, np.result_type(x.like.dtype, np.complex64)
    x = op.reshape(op.cast(x, dtype), (prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])))
    return op.reshape(_transformed(x), shape)


fourier = by_operation({"fft": _fft})
