"""NumPy's ufuncs, with its rules for dtypes and broadcasting."""

import operator
from collections.abc import Callable
from functools import lru_cache
from math import inf, pi
from typing import Any

import numpy as np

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
from devicerules.primitive import COMPARISONS, NUMBERS, Formula, Value, spec_of
from devicerules.tape import Variable
from devicerules.tracer import Number, Tracer, View, wrap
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
    function = UFUNCS[name] = _quick_unary(rule, general) if quick else general
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`numpy.{name}`, on any device."
    return function


def _viewed(x: Any) -> Value:
    """The value of a view, or None. That of a plain array's view is a copy, so it is not read in vain."""
    return x._read() if type(x) is View and not x._shared().borrowed else None


# The three functions below are `Tape.apply` written out for light arrays, where overhead is the cost.


def quick_total(rule: Any, x: Any) -> Tracer | None:
    """A reduction of a light array to a scalar, or None if `x` is not one."""
    a = x._value if type(x) is Tracer else _viewed(x)
    if type(a) is not Variable or not a.like.light or not (tape := a.level).quick:
        return None
    arguments = (a.value, None) if rule.statics else (a.value,)
    result, slot, like = rule.apply(*arguments), tape.next_slot(), a.like.scalar
    tape.records[slot] = (like, rule, ((a.slot, rule.pullbacks[0], rule.savers[0](arguments, result, 0)),))
    return Tracer(Variable(result, tape, slot, like))


def _quick_unary(rule: Any, general: Function) -> Function:
    compute, (pullback,), (save,) = rule.apply, rule.pullbacks, rule.savers
    native = getattr(np, rule.name)

    def function(x: Any, /, *rest: Any, **options: Any) -> Any:
        a = x._value if type(x) is Tracer else _viewed(x)
        if type(a) is Variable and not rest and not options:
            like, tape = a.like, a.level
            if like.light and tape.quick:
                value, slot = a.value, tape.next_slot()
                result = native(value) if type(value) is np.ndarray else compute(value)
                tape.records[slot] = (like, None, ((a.slot, pullback, save((value,), result, 0)),))
                return Tracer(Variable(result, tape, slot, like))
        return general(x, *rest, **options)

    return function


def binary_operator(name: str, reflected: bool = False) -> Function:
    """The method for an arithmetic operator of tracers."""
    general = plain_operator(name, reflected)
    rule, compute = op.rules[name], getattr(operator, _OPERATORS[name])
    own, other = (1, 0) if reflected else (0, 1)
    pull_own, save_own, pull_other, save_other = (
        rule.pullbacks[own], rule.savers[own], rule.pullbacks[other], rule.savers[other]
    )  # fmt: skip

    def method(x: Tracer, y: Any) -> Any:
        a = x._value if type(x) is Tracer else _viewed(x)
        if type(a) is not Variable or not (like := a.like).light or not (tape := a.level).quick:
            return general(x, y)
        edges: Any
        kind = None
        if type(y) is float or type(y) is int:
            pair = (float(y), a.value) if reflected else (a.value, float(y))
            result = compute(*pair)
            edges = ((a.slot, pull_own, save_own(pair, result, 0)),)
        elif type(y) is Tracer and type(b := y._value) is Variable and b.level is tape:
            if b.like is not like:
                if b.like is not like.scalar:
                    return general(x, y)
                kind = rule  # its cotangent needs summing
            pair = (b.value, a.value) if reflected else (a.value, b.value)
            result = compute(*pair)
            edges = (
                (a.slot, pull_own, save_own(pair, result, 0)),
                (b.slot, pull_other, save_other(pair, result, 0)),
            )
        else:
            return general(x, y)
        slot = tape.next_slot()
        tape.records[slot] = (like, kind, edges)
        return Tracer(Variable(result, tape, slot, like))

    return method


_OPERATORS = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv"}


def plain_operator(name: str, reflected: bool = False) -> Function:
    """The method for any operator. As in Python, arithmetic among floats alone gives a float."""
    function = UFUNCS[name]

    def method(x: Tracer, *others: Any) -> Any:
        if others and (others[0] is None or isinstance(others[0], str)):
            return NotImplemented
        result = function(*others, x) if reflected else function(x, *others)
        weak = type(x) is Number and all(type(y) is Number or type(y) in NUMBERS for y in others)
        return Number(result._value) if weak and result._like.dtype.kind == "f" else result

    return method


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
