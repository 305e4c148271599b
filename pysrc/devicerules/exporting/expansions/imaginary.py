"""Functions of complex numbers that `compiler/splitting.py` leaves to NumPy."""

from functools import reduce
from typing import Any

from devicerules.compiler.splitting import JOIN
from devicerules.core.graph import Node
from devicerules.core.primitive import NUMBERS, Operation, Value
from devicerules.exporting.expansions import Formulas
from devicerules.exporting.expansions.scalars import as_nodes, is_negative
from devicerules.rules.vocabulary import is_complex, op
from devicerules_gpu import shapes
from devicerules_gpu.indexing import Index
from devicerules_gpu.shapes import Axes


def _joined(real: Value, imaginary: Value) -> Value:
    like = real.like.with_dtype((real * 1j).like.dtype)
    return real.level.new(JOIN, (real, op.broadcast(imaginary, real.shape)), (), like)


def _sqrt(z: Value) -> Value:
    x, y = op.real(z), op.imag(z)
    large = op.sqrt(op.abs(x) / 2 + op.abs(z) / 2)
    small = op.where(large == 0, 0, op.abs(y) / (2 * large))
    size = op.where(x < 0, large, small)
    return _joined(op.where(x < 0, small, large), op.where(is_negative(y), -size, size))


def _power(z: Value, w: Value) -> Value:
    if type(w) in NUMBERS and w in range(1, 9):
        return reduce(op.multiply, [z] * int(w.real))
    z, w = as_nodes((z, w), ((z + w).like.dtype,) * 2)
    return op.where(w == 0, 1, op.where((z == 0) & (op.real(w) > 0), 0, op.exp(w * op.log(z))))


def _tanh(z: Value) -> Value:
    real, imaginary = op.tanh(op.real(z)), op.tan(op.imag(z))
    return _joined(real, imaginary) / _joined(op.full(1, real.like), real * imaginary)


def _product(z: Value, axes: Axes) -> Value:
    shape = shapes.reduced(z.shape, axes)
    for axis in range(len(z.shape)) if axes is None else axes:
        z = op.getindex(op.cumprod(z, axis), Index.basic(z.shape, (*[slice(None)] * axis, slice(-1, None))))
    return op.reshape(z, shape)


_FORMULAS: Formulas = {
    "sqrt": _sqrt,
    "power": _power,
    "log": lambda z: _joined(op.log(op.abs(z)), op.arctan2(op.imag(z), op.real(z))),
    "sinh": lambda z: _joined(op.sinh(x := op.real(z)) * op.cos(y := op.imag(z)), op.cosh(x) * op.sin(y)),
    "cosh": lambda z: _joined(op.cosh(x := op.real(z)) * op.cos(y := op.imag(z)), op.sinh(x) * op.sin(y)),
    "tanh": _tanh,
    "sin": lambda z: op.sinh(z * 1j) * -1j,
    "cos": lambda z: op.cosh(z * 1j),
    "tan": lambda z: op.tanh(z * 1j) * -1j,
    "sign": lambda z: op.where(z == 0, z, z / op.abs(z)),
    "isnan": lambda z: z != z,
    "isinf": lambda z: op.isinf(op.real(z)) | op.isinf(op.imag(z)),
    "isfinite": lambda z: op.isfinite(op.real(z)) & op.isfinite(op.imag(z)),
    "cumsum": lambda z, axis: _joined(op.cumsum(op.real(z), axis), op.cumsum(op.imag(z), axis)),
    "prod": lambda z, axes: _product(z, axes) if type(z.like.size) is int else None,
}


def functions(operation: Operation, *arguments: Any) -> Value:
    formula = _FORMULAS.get(operation.name)
    is_needed = formula and any(is_complex(x) for x in arguments if type(x) in (Node, complex))
    return formula(*arguments) if formula and is_needed else None
