"""Python's own functions on traced numbers: the built-in ones, `math` and `cmath`."""

import cmath
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from devicerules import special
from devicerules.core.context import context
from devicerules.core.primitive import Traced, detached
from devicerules.core.tracer import PYTHON_TYPES, Number, Shapeless, Tracer, is_immutable, read
from devicerules.frontend.calls.arrays import constant_of
from devicerules.frontend.control.branches import negated, truth
from devicerules.frontend.control.joining import Joining
from devicerules.numpy._composing import xp
from devicerules.transforms.control.checks import raise_if
from devicerules_gpu.devices import CPU
from devicerules_gpu.errors import ArgumentTypeError
from devicerules_gpu.sizes.size import INTEGERS, Size, as_number, greater, lesser

Function = Callable[..., Any]


def number(x: Any, kind: type) -> Any:
    """`float(x)` and its kin, with the derivative kept."""
    if type(x) is Size:
        return x if kind is int else Number(read(xp.asarray(x, kind)))
    if not isinstance(x, Tracer):
        return kind(x)
    if x._like.shape or (x._like.dtype.kind == "c" and type(x) is Number and kind is not complex):
        raise ArgumentTypeError(f"An array ({x._like}) cannot become a Python {kind.__name__}.", "Index it.")
    is_at_hand = not isinstance(read(x), Traced)
    is_known = kind is int and constant_of(Tracer(detached(read(x))), reads_users=False) is not None
    if is_known or (is_at_hand and x._like.device is CPU):
        return kind(x)
    return Number(read(xp.astype(x, kind)))


def item(x: Any, *position: Any) -> Any:
    if position:
        key = position[0] if len(position) == 1 else position
        x = x[key] if type(key) is tuple else xp.ravel(x)[key]
    kind = PYTHON_TYPES.get(x._like.dtype.kind, int if x._like.dtype.kind == "u" else float)
    return _bool(xp.reshape(x, ())) if kind is bool else number(xp.reshape(x, ()), kind)


def tolist(x: Any) -> Any:
    if (data := constant_of(x, reads_users=False)) is not None:
        return x._like.device.download(data).tolist()
    return list(map(tolist, x)) if x.ndim else item(x)


def _converting(kind: type) -> Function:
    def convert(*arguments: Any, **options: Any) -> Any:
        is_traced = len(arguments) == 1 and not options and isinstance(arguments[0], (Tracer, Size))
        return number(arguments[0], kind) if is_traced else kind(*arguments, **options)

    return convert


def _complex(real: Any = 0, imag: Any = None) -> Any:
    if imag is None:
        return number(real, complex)
    is_traced = isinstance(real, Tracer) or isinstance(imag, Tracer)
    return number(real, complex) + 1j * number(imag, complex) if is_traced else complex(real, imag)


def _bool(x: Any = False) -> Any:
    return negated(negated(x))


def _type(x: Any, /, *rest: Any, **options: Any) -> Any:
    if type(x) is Size:
        return int
    if not isinstance(x, Tracer):
        return np.ndarray if isinstance(x, Shapeless) else type(x, *rest, **options)
    if type(x) is Number:
        return PYTHON_TYPES[x._like.dtype.kind]
    return x._like.dtype.type if is_immutable(x) else np.ndarray


def _len(x: Any) -> Any:
    return x.shape[0] if isinstance(x, Shapeless) else len(x)  # type: ignore[attr-defined]


def _sum(items: Any, /, start: Any = 0) -> Any:
    if isinstance(items, Shapeless) or (isinstance(items, Tracer) and items._like.size and items._like.shape):
        return start + xp.sum(items, axis=0)
    return sum(items, start)


def _extreme(function: Function, is_better: Function) -> Function:
    """As Python's, it gives the first of equal ones, and the derivative goes to that alone."""
    is_greatest = function is max

    def extreme(*arguments: Any, **options: Any) -> Any:
        if options or not (context.graph or context.mapping) or not arguments:
            return function(*arguments, **options)
        if len(arguments) == 1 and _is_vector(x := arguments[0]):
            best, worst = (xp.argmax, -math.inf) if is_greatest else (xp.argmin, math.inf)
            return x[
                xp.where(x[0] != x[0], 0, best(xp.where(x != x, worst, x) if x.dtype.kind == "f" else x))
            ]
        items = list(arguments[0]) if len(arguments) == 1 else arguments
        if Size in (kinds := set(map(type, items))) and kinds <= set(INTEGERS):
            return functools.reduce(greater if is_greatest else lesser, items)
        return functools.reduce(better, map(as_number, items)) if items else function(items)

    def better(x: Any, y: Any) -> Any:
        if type(condition := truth(is_better(y, x))) is bool:
            return y if condition else x
        return Joining(condition)(function.__name__, y, x)

    return extreme


def _is_vector(x: Any) -> bool:
    return isinstance(x, Tracer) and len(x._like.shape) == 1 and x._like.size != 0


def _quantifier(function: Function, reduce: Function) -> Function:
    def quantify(items: Any) -> Any:
        if isinstance(items, Shapeless) or _is_vector(items):
            return _bool(reduce(items))
        conditions = []
        for x in items:
            if type(condition := truth(x)) is not bool:
                conditions.append(Tracer(condition))
            elif condition is (function is any):
                return condition
        return _bool(reduce(xp.stack(conditions))) if conditions else function is all

    return quantify


# math


def _checked(function: Function, formula: Function, kind: type) -> Function:
    """Where Python raises for a domain or a range, so does this, if the data is at hand or a `try` waits."""

    def twin(*arguments: Any, **options: Any) -> Any:
        if not any(isinstance(x, (Tracer, Size)) for x in arguments):
            return function(*arguments, **options)
        given = [number(x, kind) for x in arguments]
        if not any(isinstance(x, Tracer) for x in given):
            return function(*given, **options)
        with np.errstate(all="ignore"):
            result = formula(*given, **options)
        data = [detached(read(x)) if isinstance(x, Tracer) else x for x in given]
        if context.device is CPU and not any(isinstance(x, Traced) for x in data):
            exact = function(*map(kind, data), **options)
            if type(exact) in (int, bool):
                return exact
        elif context.program and context.program.trying and result.dtype.kind in "fc":
            _require_finite(result, given)
        return Number(read(result))

    return twin


def _require_finite(result: Any, given: list[Any]) -> None:
    are_finite = functools.reduce(xp.logical_and, map(xp.isfinite, given))
    raise_if(read(are_finite & ~xp.isfinite(result)), ValueError("math domain error, or math range error"))


def _whole(rounding: Function) -> Function:
    return lambda x: xp.astype(rounding(x), int)


def _of_sequences(function: Function, formula: Function) -> Function:
    def twin(*sequences: Any, **options: Any) -> Any:
        given = [x if isinstance(x, Tracer) else list(x) for x in sequences]
        if not any(isinstance(y, Tracer) for x in given for y in ([x] if isinstance(x, Tracer) else x)):
            return function(*given, **options)
        return Number(read(formula(*[xp.asarray(x, float) for x in given], **options)))

    return twin


def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    is_near = xp.abs(a - b) <= xp.maximum(rel_tol * xp.maximum(xp.abs(a), xp.abs(b)), abs_tol)
    return xp.equal(a, b) | (is_near & xp.isfinite(a) & xp.isfinite(b))


_ALIKE = (
    "sqrt exp sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh log10 isnan isinf isfinite".split()
)
_OF_REALS = "cbrt exp2 expm1 log2 log1p atan2 fabs fmod copysign degrees radians pow".split()
_EITHER: dict[str, Function] = {name: getattr(xp, name) for name in _ALIKE}
_EITHER["log"] = lambda x, base=None: xp.log(x) if base is None else xp.log(x) / xp.log(base)
_MATH = _EITHER | {name: getattr(xp, name) for name in _OF_REALS}
_MATH |= {name: _whole(getattr(xp, name)) for name in ("floor", "ceil", "trunc")}
_MATH |= {
    "erf": special.erf,
    "erfc": special.erfc,
    "lgamma": special.gammaln,
    "gamma": special.gamma,
}
_MATH |= {"hypot": lambda *xs: functools.reduce(xp.hypot, xs[1:], xp.abs(xs[0])), "isclose": _isclose}
_CMATH = _EITHER | {"phase": xp.angle, "rect": lambda r, phi: r * xp.exp(1j * phi)}

TWINS: dict[Any, Function] = {
    getattr(math, k): _checked(getattr(math, k), f, float) for k, f in _MATH.items()
}
TWINS |= {
    getattr(cmath, k): _checked(getattr(cmath, k), f, float if k == "rect" else complex)
    for k, f in _CMATH.items()
}
TWINS |= {
    math.fsum: _of_sequences(math.fsum, xp.sum),
    math.dist: _of_sequences(math.dist, lambda p, q: xp.linalg.norm(p - q)),
    float: _converting(float),
    int: _converting(int),
    complex: _complex,
    bool: _bool,
    type: _type,
    len: _len,
    sum: _sum,
    max: _extreme(max, lambda x, y: x > y),
    min: _extreme(min, lambda x, y: x < y),
    any: _quantifier(any, xp.any),
    all: _quantifier(all, xp.all),
}
