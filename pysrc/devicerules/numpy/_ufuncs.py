"""NumPy's ufuncs, with its rules for dtypes and broadcasting."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from math import inf, log, pi
from typing import Any

import numpy as np

from devicerules.core import orders
from devicerules.core.primitive import ARITHMETIC, COMPARISONS, NUMBERS, Formula, Value, detached, spec_of
from devicerules.core.tracer import Number, wrap
from devicerules.numpy._calls import checked
from devicerules.numpy._indexing import deliver
from devicerules.numpy._operands import (
    BOOL,
    INTP,
    Kind,
    conformed,
    dtype_for,
    operands,
    unsupported,
)
from devicerules.rules.lengths import measured
from devicerules.rules.vocabulary import op
from devicerules_gpu.devices import Device
from devicerules_gpu.dtypes import is_floating
from devicerules_gpu.errors import ArgumentTypeError
from devicerules_gpu.shapes import DType
from devicerules_gpu.updates import identity

Function = Callable[..., Any]

_LENGTHS: dict[str, Formula] = {
    "abs": lambda x: measured(op.abs(x), lambda: op.abs2(x)),
    "hypot": lambda x, y: measured(op.hypot(x, y), lambda: x * x + y * y),
}


@lru_cache(maxsize=4096, typed=True)  # float64 == float, but they promote differently
def _loop(name: str, device: Device, result: DType | None, casting: Any, *kinds: Kind) -> list[DType]:
    """The dtypes that NumPy computes this ufunc in."""
    if all(isinstance(kind, type) for kind in kinds) and result is None:
        kinds = tuple(map(np.dtype, kinds))
    signature = (None,) * len(kinds) + (result,)
    try:
        loop = getattr(np, name).resolve_dtypes((*kinds, None), signature=signature, casting=casting)[:-1]
    except TypeError:
        found = " and ".join(getattr(kind, "__name__", str(kind)) for kind in kinds)
        found += f" with dtype={result}" * (result is not None) + f", by casting={casting!r}" * (
            casting != "same_kind"
        )
        raise ArgumentTypeError(f"{name} is not defined for {found}.", "Cast with astype first.") from None
    return [device.nearest(dtype) for dtype in loop]


def _evaluate(name: str, compute: Formula, arguments: tuple[Any, ...], dtype: Any, casting: str) -> Value:
    given = operands(name, arguments)
    loop = _loop(
        name, given.device, None if dtype is None else dtype_for(dtype, given.device), casting, *given.kinds
    )
    if loop[0].kind in "iu" and name in COMPARISONS.values():
        low, high = identity("max", loop[0]), identity("min", loop[0])
        if any(type(x) is Number for x in arguments) and loop[0].itemsize < 8:  # it may not fit either
            loop = [INTP] * 2
        elif any(type(x) is int and not low <= x <= high for x in given.values):  # beyond all of the array
            values = [(inf if x > 0 else -inf) if type(x) is int else x for x in given.values]
            given, loop = given._replace(values=values), [np.dtype(np.float32)] * 2
        elif loop[0] != loop[1]:  # uint64 against int64: below zero the sign decides
            x, y = conformed(name, given, loop)
            alike = compute(op.cast(x, np.dtype(np.uint64)), op.cast(y, np.dtype(np.uint64)))
            signed, order = (x, (0, 1)) if loop[0].kind == "i" else (y, (1, 0))
            return op.where(signed < 0, compute(*order), alike)
    return compute(*conformed(name, given, loop))


def _ufunc(name: str, compute: Formula | None) -> Function:
    """NumPy's ufunc `name`. Without a formula it is the primitive of that name."""
    count, formula = getattr(np, name).nin, compute or _LENGTHS.get(name) or getattr(op, name)

    def general(
        *arguments: Any, out: Any = None, where: Any = True, dtype: Any = None, **options: Any
    ) -> Any:
        if len(arguments) == count + 1 and out is None:
            arguments, out = arguments[:-1], arguments[-1]
        if len(arguments) != count:
            raise ArgumentTypeError(f"{name} takes {count} arrays, but got {len(arguments)}.")
        casting = options.pop("casting", "same_kind")
        options = {k: x for k, x in options.items() if k != "subok" and (k, x) != ("order", "K")}
        if options or where is not True:
            unsupported(name, where=where is not True and out is None, **dict.fromkeys(options, True))
        result = wrap(_evaluate(name, formula, arguments, dtype, casting))
        if out is not None:
            return deliver(result, out, where, casting)
        return orders.following(result, arguments) if any(map(orders.may_be_permuted, arguments)) else result

    function = checked(general, name, is_arithmetic=name in ARITHMETIC.values())
    if name in _UNARY:
        function.__signature__ = inspect.signature(lambda x, /, *rest, **options: None)  # type: ignore[attr-defined]
    function.__module__ = "devicerules.numpy"
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`numpy.{name}`, on any device."
    return function


def _power(x: Value, y: Value) -> Value:
    return op.square(x) if type(y) in NUMBERS and y == 2 else op.power(x, y)


def _logaddexp2(x: Value, y: Value) -> Value:
    """The larger is taken out first, since scaling two large numbers would round their gap."""
    top = op.maximum(detached(x), detached(y))
    top = op.where(op.isfinite(top), top, 0)
    return top + op.logaddexp((x - top) * log(2), (y - top) * log(2)) / log(2)


def _truth(x: Value) -> Value:
    return op.cast(x, BOOL)


def _whole(word: Formula) -> Formula:
    return lambda x: word(x) if is_floating(spec_of(x).dtype) else op.copy(x)


def _preferring(word: Formula) -> Formula:
    """`word` of two numbers, or the one that is not NaN."""

    def formula(x: Value, y: Value) -> Value:
        like = spec_of(y if type(x) in NUMBERS else x).scalar
        x, y = (op.full(z, like) if type(z) in NUMBERS else z for z in (x, y))
        return op.where(x != x, y, op.where(y != y, x, word(x, y)))

    return formula


def _signbit(x: Value) -> Value:
    if type(x) in NUMBERS:
        return bool(np.signbit(x))
    x = detached(x)
    return (x < 0) | ((x == 0) & (op.arctan2(x, -1.0) < 0))  # the angle of -0.0 is -pi


def _copysign(x: Value, y: Value) -> Value:
    size = op.abs(x) if type(x) not in NUMBERS else op.full(abs(x), spec_of(y).with_shape(()))
    return op.where(_signbit(y), -size, size)


def _heaviside(x: Value, at_zero: Value) -> Value:
    x = op.full(x, spec_of(at_zero)) if type(x) in NUMBERS else x
    return op.where(x == 0, at_zero, op.maximum(op.sign(detached(x)), 0.0))


def _shifted(x: Value, bits: Value, left: bool) -> Value:
    """The primitives take counts below the width. A larger or a negative one shifts everything out."""
    like = spec_of(bits if type(x) in NUMBERS else x).with_shape(())
    last = 8 * like.dtype.itemsize - 1
    x = op.full(x, like) if type(x) in NUMBERS else x
    within = (bits >= 0) & (bits <= last)
    moved = (op.left_shift if left else op.right_shift)(x, op.where(within, bits, last))
    if within is True or (not left and like.dtype.kind == "i"):
        return moved
    return moved * op.cast(within, like.dtype)


_UNARY = """negative square sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan
sinh cosh tanh arcsinh arccosh arctanh abs""".split()
"""Their public signature names the array."""
_NATIVE = """add subtract multiply divide arctan2 hypot sign maximum minimum logaddexp rint remainder fmod
floor_divide less less_equal greater greater_equal equal not_equal isfinite isinf isnan invert bitwise_and
bitwise_or bitwise_xor""".split()
_COMPOSED: dict[str, Formula] = {
    "power": _power,
    "float_power": _power,
    "positive": lambda x: op.copy(x),
    "conjugate": lambda x: op.copy(op.conj(x)),
    "fabs": _LENGTHS["abs"],
    "reciprocal": lambda x: op.cast(1 / x, spec_of(x).dtype),
    "floor": _whole(op.floor),
    "ceil": _whole(op.ceil),
    "trunc": _whole(op.trunc),
    "fmax": _preferring(op.maximum),
    "fmin": _preferring(op.minimum),
    "deg2rad": lambda x: x * (pi / 180),
    "rad2deg": lambda x: x * (180 / pi),
    "logaddexp2": _logaddexp2,
    "signbit": _signbit,
    "copysign": _copysign,
    "heaviside": _heaviside,
    "left_shift": lambda x, bits: _shifted(x, bits, left=True),
    "right_shift": lambda x, bits: _shifted(x, bits, left=False),
    "logical_not": lambda x: op.logical_not(_truth(x)),
    "logical_and": lambda x, y: op.bitwise_and(_truth(x), _truth(y)),
    "logical_or": lambda x, y: op.bitwise_or(_truth(x), _truth(y)),
    "logical_xor": lambda x, y: op.bitwise_xor(_truth(x), _truth(y)),
}
_ALIASES = """absolute=abs conj=conjugate true_divide=divide mod=remainder pow=power radians=deg2rad
degrees=rad2deg asin=arcsin acos=arccos atan=arctan asinh=arcsinh acosh=arccosh atanh=arctanh atan2=arctan2
bitwise_not=invert bitwise_invert=invert bitwise_left_shift=left_shift
bitwise_right_shift=right_shift""".split()

UFUNCS = {name: _ufunc(name, _COMPOSED.get(name)) for name in (*_UNARY, *_NATIVE, *_COMPOSED)}
UFUNCS.update({alias: UFUNCS[name] for alias, name in (pair.split("=") for pair in _ALIASES)})
