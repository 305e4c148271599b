"""NumPy's ufuncs, with its rules for dtypes and broadcasting."""

from collections.abc import Callable
from functools import lru_cache
from math import inf, pi
from typing import Any

import numpy as np

from devicerules import light
from devicerules.numpy._indexing import deliver, nonzero
from devicerules.numpy._operands import (
    BOOL,
    Kind,
    Operands,
    array_of,
    conformed,
    dtype_for,
    inexact,
    operands,
    promoted,
    unsupported,
)
from devicerules.primitive import ARITHMETIC, COMPARISONS, NUMBERS, Formula, Value, spec_of
from devicerules.tracer import Number, Tracer, wrap
from devicerules.vocabulary import op
from devicerules_gpu.devices import Device
from devicerules_gpu.devices.guarded import identity
from devicerules_gpu.errors import ArgumentTypeError
from devicerules_gpu.spec import DType, spec

Function = Callable[..., Any]

UFUNCS: dict[str, Function] = {}


@lru_cache(maxsize=4096, typed=True)  # float64 == float, but they promote differently
def _loop(name: str, device: Device, *kinds: Kind) -> list[DType]:
    """The dtypes that NumPy computes this ufunc in."""
    if all(isinstance(kind, type) for kind in kinds):
        kinds = tuple(map(np.dtype, kinds))
    try:
        loop = getattr(np, name).resolve_dtypes((*kinds, None))[:-1]
    except TypeError:
        found = " and ".join(getattr(kind, "__name__", str(kind)) for kind in kinds)
        raise ArgumentTypeError(f"{name} is not defined for {found}.", "Cast with astype first.") from None
    return [device.nearest(dtype) for dtype in loop]


def evaluate(name: str, compute: Formula, arguments: tuple[Any, ...], dtype: Any = None) -> Value:
    given = operands(name, arguments)
    kinds = given.kinds if dtype is None else (dtype_for(dtype, given.device),) * len(arguments)
    loop = _loop(name, given.device, *kinds)
    if loop[0].kind in "iu" and name in COMPARISONS.values():
        low, high = identity("max", loop[0]), identity("min", loop[0])
        if any(type(x) is int and not low <= x <= high for x in given.values):  # beyond all of the array
            values = [(inf if x > 0 else -inf) if type(x) is int else x for x in given.values]
            given, loop = given._replace(values=values), [np.dtype(np.float32)] * 2
        elif loop[0] != loop[1]:  # uint64 against int64: below zero the sign decides
            x, y = conformed(name, given, loop)
            alike = compute(op.cast(x, np.dtype(np.uint64)), op.cast(y, np.dtype(np.uint64)))
            signed, order = (x, (0, 1)) if loop[0].kind == "i" else (y, (1, 0))
            return op.where(signed < 0, compute(*order), alike)
    return compute(*conformed(name, given, loop))


def ufunc(name: str, compute: Formula | None = None) -> Function:
    """NumPy's ufunc `name`. By default it is the primitive of that name."""
    count, formula = getattr(np, name).nin, compute or getattr(op, name)

    def general(
        *arguments: Any, out: Any = None, where: Any = True, dtype: Any = None, **options: Any
    ) -> Any:
        if len(arguments) == count + 1 and out is None:
            arguments, out = arguments[:-1], arguments[-1]
        if len(arguments) != count:
            raise ArgumentTypeError(f"{name} takes {count} arrays, but got {len(arguments)}.")
        if options or where is not True:
            unsupported(name, where=where is not True and out is None, **dict.fromkeys(options, True))
        result = wrap(evaluate(name, formula, arguments, dtype))
        return result if out is None else deliver(result, out, where)

    rule = op.rules.get(name)
    quick = compute is None and count == 1 and rule is not None and rule.differentiable and rule.elementwise
    function = UFUNCS[name] = light.unary(name, general) if quick else general
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`numpy.{name}`, on any device."
    return function


def operator_method(name: str, reflected: bool = False) -> Function:
    """The method for a tracer's operator. As in Python, arithmetic among floats alone gives a float."""
    function = UFUNCS[name]

    def method(x: Tracer, *others: Any) -> Any:
        if others and (others[0] is None or isinstance(others[0], str)):
            return NotImplemented
        result = function(*others, x) if reflected else function(x, *others)
        weak = type(x) is Number and all(type(y) is Number or type(y) in NUMBERS for y in others)
        return Number(result._value) if weak and result._like.dtype.kind == "f" else result

    return light.arithmetic(name, method, reflected) if name in ARITHMETIC.values() else method


def _power(x: Value, y: Value) -> Value:
    return op.square(x) if type(y) in NUMBERS and y == 2 else op.power(x, y)


def _truth(x: Value) -> Value:
    return op.cast(x, BOOL)


def _whole(word: Formula) -> Formula:
    return lambda x: word(x) if spec_of(x).dtype.kind == "f" else op.copy(x)


def _preferring(word: Formula) -> Formula:
    """`word` of two numbers, or the one that is not NaN."""
    return lambda x, y: op.where(x != x, y, op.where(y != y, x, word(x, y)))


_NATIVE = """add subtract multiply divide negative square sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin
cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh arctan2 hypot abs sign maximum minimum
logaddexp rint remainder fmod floor_divide less less_equal greater greater_equal equal not_equal isfinite
isinf isnan invert bitwise_and bitwise_or bitwise_xor""".split()
_COMPOSED: dict[str, Formula] = {
    "power": _power,
    "float_power": _power,
    "positive": lambda x: op.copy(x),
    "conjugate": lambda x: op.copy(op.conj(x)),
    "fabs": op.abs,
    "reciprocal": lambda x: op.cast(1 / x, spec_of(x).dtype),
    "floor": _whole(op.floor),
    "ceil": _whole(op.ceil),
    "trunc": _whole(op.trunc),
    "fmax": _preferring(op.maximum),
    "fmin": _preferring(op.minimum),
    "deg2rad": lambda x: x * (pi / 180),
    "rad2deg": lambda x: x * (180 / pi),
    "logical_not": lambda x: op.logical_not(_truth(x)),
    "logical_and": lambda x, y: op.bitwise_and(_truth(x), _truth(y)),
    "logical_or": lambda x, y: op.bitwise_or(_truth(x), _truth(y)),
    "logical_xor": lambda x, y: op.bitwise_xor(_truth(x), _truth(y)),
}
_ALIASES = """absolute=abs conj=conjugate true_divide=divide mod=remainder pow=power radians=deg2rad
degrees=rad2deg asin=arcsin acos=arccos atan=arctan asinh=arcsinh acosh=arccosh atanh=arctanh atan2=arctan2
bitwise_not=invert bitwise_invert=invert""".split()

for _name in _NATIVE:
    ufunc(_name)
for _name, _formula in _COMPOSED.items():
    ufunc(_name, _formula)
UFUNCS.update({alias: UFUNCS[name] for alias, name in (pair.split("=") for pair in _ALIASES)})

__all__ = ["clip", "imag", "real", "round", "where"]


def where(condition: Any, *branches: Any) -> Any:
    """An element that is not selected contributes exactly zero to the gradient, even if it is NaN."""
    if not branches:
        return nonzero(condition)
    if len(branches) != 2:
        raise ArgumentTypeError("where takes a condition and two arrays, or the condition alone.")
    given = operands("where", (condition, *branches))
    dtype = promoted(Operands(given.values[1:], given.kinds[1:], given.device))
    values = conformed("where", given, (BOOL, dtype, dtype))
    for k in (0, 2) if type(values[1]) in NUMBERS else (0,):  # so that the result's shape and dtype are right
        if type(values[k]) in NUMBERS:
            values[k] = op.full(values[k], spec((), dtype if k else BOOL, given.device))
    return wrap(op.where(*values))


def clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    """On a bound, the gradient goes to `a`."""
    low, high = a_min if min is None else min, a_max if max is None else max
    given = operands("clip", [a, *(bound for bound in (low, high) if bound is not None)])
    dtype = promoted(given)
    lowest, highest = identity("max", dtype), identity("min", dtype)
    if dtype.kind in "iu":  # a Python bound may lie outside the dtype
        given.values[1:] = [
            sorted([lowest, x, highest])[1] if type(x) is int else x for x in given.values[1:]
        ]
    x, *bounds = conformed("clip", given, [dtype] * len(given.values))
    return deliver(
        wrap(op.clip(x, lowest if low is None else bounds[0], highest if high is None else bounds[-1])), out
    )


def real(val: Any) -> Any:
    if isinstance(val, Tracer) and val._like.dtype.kind != "c":
        return val
    return wrap(op.real(array_of("real", val)))


def imag(val: Any) -> Any:
    x = array_of("imag", val)
    return wrap(op.imag(x) if spec_of(x).dtype.kind == "c" else op.full(0, spec_of(x)))


def round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    x, scale = array_of("round", a), 10.0 ** abs(decimals)
    if spec_of(x).dtype.kind in "biu" and decimals >= 0:
        return deliver(wrap(op.copy(x)), out)
    y = inexact(x)
    rounded = op.rint(y * scale) / scale if decimals >= 0 else op.rint(y / scale) * scale
    return deliver(wrap(op.cast(rounded, spec_of(x).dtype)), out)
