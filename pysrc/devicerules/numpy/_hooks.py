"""Answers NumPy's and CuPy's own functions when they are called on a tracer."""

import inspect
import operator
import sys
from functools import cache
from typing import Any

import numpy as np

from devicerules.core import scope, trees
from devicerules.core.advice import plain_target
from devicerules.core.primitive import Traced, carries_gradient
from devicerules.core.tracer import (
    PYTHON_TYPES,
    Number,
    Tracer,
    is_array,
    read,
    unwritable,
    wrap,
)
from devicerules.numpy import _creation
from devicerules.numpy._assembling import sliding_window_view
from devicerules.numpy._calls import BARE_ERRORS, explaining, raise_explained
from devicerules.numpy._methods import NO_RULE_FIX, attach
from devicerules.numpy._operands import unsupported
from devicerules.numpy._ufuncs import UFUNCS, Function
from devicerules.rules.vocabulary import op
from devicerules_gpu.errors import NoRuleError

SCIPY_UFUNCS: dict[str, Function] = {}
"""Our twins of the ufuncs of `scipy.special`, by their names there. `devicerules.special` fills it."""
_twins: dict[np.ufunc, Function] = {}


def _ours(module: str, name: str) -> Any:
    """Our twin of a function of NumPy, or None."""
    # Other modules, such as numpy.emath, give the same names other meanings.
    if (module, name) == ("numpy.lib.stride_tricks", "sliding_window_view"):
        return explaining(sliding_window_view)
    namespace = sys.modules.get(f"devicerules.{module}")
    return getattr(namespace, name) if name in getattr(namespace, "__all__", ()) else None


class _OnTheClassOnly:
    """NumPy finds `__array_ufunc__` on the class. CuPy's operators look on the instance, and defer to ours
    if it is None; otherwise `constant @ x` would reach `cupy.matmul`, which has no hook."""

    def __init__(self, function: Function) -> None:
        self.function = function

    def __get__(self, instance: Tracer | None, owner: type) -> Function | None:
        return self.function if instance is None else None


@attach("__array_ufunc__")
@_OnTheClassOnly
def _on_ufunc(x: Tracer, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if method == "__call__" and (twin := _twins.get(ufunc)):
        return twin(*inputs, **options)
    name = ufunc.__name__
    ours = _ours("numpy", name) if getattr(np, name, None) is ufunc else None
    if getattr(sys.modules.get("scipy.special"), name, None) is ufunc:
        ours = SCIPY_UFUNCS.get(name)
    if ours is not None:
        _twins[ufunc] = ours
    ours = ours if method == "__call__" else getattr(ours, method, None)
    if ours is None:
        return _without_rule(
            name if method == "__call__" else f"{name}.{method}", getattr(ufunc, method), inputs, options
        )
    return ours(*inputs, **options)


@attach("__array_function__")
def _on_function(x: Tracer, function: Any, types: Any, args: Any, options: Any) -> Any:
    name = function.__name__
    if name in _DESCRIBING:
        return function(*trees.map_leaves(_stand_in, args), **options)
    ours, takes_like = _twin_of(function.__module__, name)
    if ours is None:
        return _without_rule(f"{function.__module__}.{name}", function, args, options)
    if takes_like:
        options = {"like": x, **options}  # NumPy has taken it out
    result = ours(*args, **options)
    return Number(read(result)) if name in ("allclose", "array_equal") else result  # Python's bools


@cache
def _twin_of(module: str, name: str) -> tuple[Function | None, bool]:
    """Ours, and whether it has the argument `like`."""
    ours = _ours(module, name)
    return ours, ours is not None and "like" in (inspect.unwrap(ours).__kwdefaults__ or ())


_DESCRIBING = frozenset({"result_type", "can_cast", "iscomplexobj", "isrealobj", "common_type"})


def _stand_in(x: Any) -> Any:
    if type(x) is Number:
        return PYTHON_TYPES[x._like.dtype.kind]()
    return np.empty(0, x._like.dtype) if isinstance(x, Tracer) else x


def _without_rule(name: str, function: Function, args: Any, options: Any) -> Any:
    """Any function may run on tracers that carry no gradient, such as an argument that holds labels."""

    def unwrapped(leaf: Any) -> Any:
        if not isinstance(leaf, Tracer):
            return leaf
        if carries_gradient(read(leaf)):
            raise NoRuleError(f"{name} has no rule, so it cannot be differentiated.", NO_RULE_FIX)
        if isinstance(read(leaf), Traced):
            raise NoRuleError(f"{name} cannot be compiled.", "Call it outside, or through dr.host_callback.")
        return unwritable(read(leaf))

    args, options = trees.map_leaves(unwrapped, (args, options))
    unsupported(name, out=options.get("out") is not None)
    if name.endswith(".at"):  # it would write even to a read-only array
        raise NoRuleError(
            f"{name} is not supported on traced arrays.", "Use add, multiply, maximum or minimum."
        )
    with scope.suspended():
        try:
            result = function(*args, **options)
        except BARE_ERRORS as error:
            raise_explained(error, name, function, args, options)
    return trees.map_leaves(lambda x: wrap(op.copy(x)) if is_array(x) and x.shape else x, result)


@attach("__cupy_override_elementwise_kernel__")
def _on_cupy_kernel(x: Tracer, kernel: Any, *inputs: Any, **options: Any) -> Any:
    # A kernel of the user's own may have any name.
    name = kernel.name if isinstance(kernel, sys.modules["cupy"].ufunc) else ""
    if name == "cupy_copy":  # `plain[key] = x`
        raise plain_target()
    name = name.removeprefix("cupy_").removeprefix("cupyx_scipy_").removeprefix("special_")
    ours = _ours("numpy", name) if name == "where" else UFUNCS.get(name) or SCIPY_UFUNCS.get(name)
    return _without_rule(kernel.name, kernel, inputs, options) if ours is None else ours(*inputs, **options)


def _without_dtype(function: Function) -> Function:
    """`cupy.argmax` passes its method a dtype, which NumPy's has not got."""

    def method(x: Tracer, *args: Any, dtype: Any = None, **options: Any) -> Any:
        result = function(x, *args, **options)
        return result if dtype is None else _creation.astype(result, dtype)

    return method


for _name in ("argmax", "argmin"):
    attach(_name)(_without_dtype(getattr(Tracer, _name)))


def _in_either_direction(function: Function, is_in_place: bool) -> Function:
    """`cupy.sort` and `cupy.argsort` pass their methods `descending`. NaN stays last then too."""

    def method(x: Any, *args: Any, descending: bool = False, **options: Any) -> Any:
        if not descending:
            return function(x, *args, **options)
        reverse: Function = operator.invert if x.dtype.kind in "biu" else operator.neg
        result = function(mirrored := reverse(x), *args, **options)
        if is_in_place:
            x[...] = reverse(mirrored)
        return result

    return method


for _name in ("sort", "argsort"):
    attach(_name)(_in_either_direction(getattr(Tracer, _name), _name == "sort"))


@attach("_scatter_op")
def _on_cupy_at(x: Tracer, key: Any, value: Any, kind: str) -> None:
    name = {"sub": "subtract", "max": "maximum", "min": "minimum"}.get(kind, kind)
    if not hasattr(UFUNCS.get(name), "at"):
        raise NoRuleError(f"{name}.at has no rule.", NO_RULE_FIX)
    vars(UFUNCS[name])["at"](x, key, value)
