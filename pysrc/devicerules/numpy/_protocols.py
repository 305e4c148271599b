"""Makes a tracer behave as an array: operators, methods, conversions, and NumPy's and CuPy's hooks."""

import importlib
import sys
from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np

from devicerules import scope, trees
from devicerules.numpy import (
    _creation,
    _elementwise,
    _indexing,
    _joining,
    _pointwise,
    _products,
    _reductions,
    _scans,
    _searching,
    _views,
)
from devicerules.numpy._elementwise import UFUNCS, Function, operator_method
from devicerules.numpy._operands import unsupported
from devicerules.primitive import ARITHMETIC, COMPARISONS, Traced, carries_gradient, detached
from devicerules.tracer import Tracer, concrete, is_array, plain_target, read, unwritable, wrap
from devicerules.vocabulary import op
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, MissingNameError, NoRuleError

NO_RULE_FIX = (
    "Write it with functions of devicerules.numpy, or call it on dr.stop_gradient(x) if it is a constant."
)


def _method(name: str) -> Callable[[Any], Any]:
    def attach(function: Any) -> Any:
        setattr(Tracer, name, function)
        return function

    return attach


# Operators


def _in_place(operate: Function) -> Function:
    def method(x: Tracer, y: Any) -> Any:
        result = operate(x, y)
        return result if result is NotImplemented or _views.is_immutable(x) else _indexing.deliver(result, x)

    return method


_BINARY = ARITHMETIC | {"floordiv": "floor_divide", "mod": "remainder", "pow": "power"}
_BINARY |= {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
_BINARY |= {"lshift": "left_shift", "rshift": "right_shift"}
for _operator, _name in _BINARY.items():
    _method(f"__i{_operator}__")(_in_place(_method(f"__{_operator}__")(operator_method(_name))))
    _method(f"__r{_operator}__")(operator_method(_name, reflected=True))
for _operator, _name in (
    COMPARISONS | {"neg": "negative", "pos": "positive", "abs": "abs", "invert": "invert"}
).items():
    _method(f"__{_operator}__")(operator_method(_name))
_method("__imatmul__")(_in_place(_method("__matmul__")(_products.matmul)))
_method("__rmatmul__")(lambda x, y: _products.matmul(y, x))
_method("__hash__")(None)
_method("__getitem__")(_indexing.getitem)
_method("__setitem__")(_indexing.setitem)


@_method("__len__")
def _length(x: Tracer) -> int:
    if not x._like.shape:
        raise ArgumentTypeError("A 0-d array has no length, and cannot be iterated over.")
    return x._like.shape[0]


@_method("__iter__")
def _rows(x: Tracer) -> Iterator[Any]:
    return (_indexing.getitem(x, k) for k in range(_length(x)))


# Attributes and methods

for _name, _getter in {
    "shape": lambda x: x._like.shape,
    "dtype": lambda x: x._like.dtype,
    "ndim": lambda x: len(x._like.shape),
    "size": lambda x: x._like.size,
    "itemsize": lambda x: x._like.dtype.itemsize,
    "nbytes": lambda x: x._like.size * x._like.dtype.itemsize,
    "device": lambda x: x._like.device.name,
    "T": _views.transpose,
    "mT": _views.matrix_transpose,
    "real": lambda x: _read_only(_elementwise.real(x)) if x._like.dtype.kind == "c" else x,
    "imag": lambda x: _read_only(_elementwise.imag(x)),
}.items():
    _method(_name)(property(_getter))


def _read_only(x: Tracer) -> Any:
    """NumPy has a view here and we have a copy, so a write must not pass unnoticed."""
    return _views.broadcast_to(x, x._like.shape) if x._like.shape else x


for _module, _names in {
    _reductions: "all any argmax argmin argsort cumsum max mean min prod std sum var",
    _views: "diagonal ravel squeeze swapaxes",
    _indexing: "nonzero take",
    _elementwise: "clip round",
    _products: "dot trace",
    _joining: "repeat",
    _creation: "copy",
    _pointwise: "choose",
    _scans: "cumprod",
    _searching: "argpartition searchsorted",
}.items():
    for _name in _names.split():
        _method(_name)(getattr(_module, _name))
_method("conj")(_method("conjugate")(lambda x: UFUNCS["conjugate"](x) if x._like.dtype.kind == "c" else x))
_method("__round__")(lambda x, ndigits=0: _elementwise.round(x, ndigits))
_method("__divmod__")(lambda x, y: (x // y, x % y))
_method("__rdivmod__")(lambda x, y: (y // x, y % x))
_method("flatten")(lambda x, order="C": _creation.copy(_views.ravel(x, order)))
_method("fill")(lambda x, value: _indexing.setitem(x, ..., value))
_method("sort")(lambda x, axis=-1, **options: _indexing.setitem(x, ..., _reductions.sort(x, axis, **options)))
_method("partition")(lambda x, kth, axis=-1: _indexing.setitem(x, ..., _searching.partition(x, kth, axis)))
_method("compress")(
    lambda x, condition, *rest, **options: _searching.compress(condition, x, *rest, **options)
)
_method("reshape")(
    lambda x, *shape, **options: _views.reshape(x, shape[0] if len(shape) == 1 else shape, **options)
)
_method("transpose")(lambda x, *axes: _views.transpose(x, axes[0] if len(axes) == 1 else axes or None))
_method("astype")(lambda x, dtype, copy=True: _creation.astype(x, dtype, copy=copy))
_method("__copy__")(_creation.copy)
_method("__deepcopy__")(lambda x, memo: _creation.copy(x))
_method("__array_namespace__")(lambda x, api_version=None: importlib.import_module("devicerules.numpy"))


# Conversions. None of them can drop a gradient silently.

for _name, _convert in {"int": int, "float": float, "complex": complex}.items():
    _method(f"__{_name}__")(
        lambda x, to=_convert: to(_only(concrete(x, f"{to.__name__}(x), or assigning to a plain array,")))
    )
_method("__index__")(lambda x: concrete(x, "Using x as a Python index").__index__())
_method("item")(lambda x, *position: concrete(x, "x.item()").item(*position))
_method("tolist")(lambda x: concrete(x, "x.tolist()").tolist())
_method("__reduce__")(lambda x: concrete(x, "Pickling").__reduce__())


def _only(value: Any) -> Any:
    if prod(value.shape) != 1:
        raise ArgumentError(
            f"An array of shape {value.shape} is neither one number nor true or false.",
            "Use any(), all() or an index.",
        )
    return value.reshape(()).item()


@_method("__bool__")
def _truth(x: Tracer) -> bool:
    return bool(_only(concrete(Tracer(detached(read(x))), "A branch")))


@_method("__format__")
def _formatted(x: Tracer, format_spec: str) -> str:
    value = detached(read(x))
    return repr(x) if not format_spec or isinstance(value, Traced) else format(_only(value), format_spec)


@_method("__array__")
def _to_numpy(x: Tracer, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    value = unwritable(
        concrete(x, "Converting to NumPy, by np.asarray or by indexing or assigning to a plain array,")
    )
    return np.array(value, dtype, copy=copy or None)


_method("__cupy_get_ndarray__")(lambda x: unwritable(concrete(x, "Converting to a CuPy array")))
_method("__mlx_array__")(
    lambda x: unwritable(concrete(x, "A function of mlx.core, or assigning to a plain array,"))
)


# NumPy's and CuPy's functions


def _reducing(name: str) -> Function:
    def reduce(array: Any, axis: Any = 0, dtype: Any = None, *rest: Any, **options: Any) -> Any:
        if name in ("sum", "prod"):
            return getattr(_reductions, name)(array, axis, dtype, *rest, **options)
        array = array if dtype is None else _creation.astype(array, dtype)
        return getattr(_reductions, name)(array, axis, *rest, **options)

    return reduce


def _updating(word: str, sign: int = 1) -> Function:
    return lambda a, indices, b: _indexing.update(a, word, indices, b if sign > 0 else UFUNCS["negative"](b))


def _outer(function: Function) -> Function:
    def outer(a: Any, b: Any, /, **options: Any) -> Any:
        return function(_views.reshape(a, _views.shape(a) + (1,) * _views.ndim(b)), b, **options)

    return outer


for _name, _reduction, _word in [
    ("add", "sum", "addindex"),
    ("multiply", "prod", "mulindex"),
    ("maximum", "max", "maxindex"),
    ("minimum", "min", "minindex"),
]:
    vars(UFUNCS[_name]).update(reduce=_reducing(_reduction), at=_updating(_word))
vars(UFUNCS["subtract"]).update(at=_updating("addindex", -1))
vars(UFUNCS["logical_and"]).update(reduce=_reducing("all"))
vars(UFUNCS["logical_or"]).update(reduce=_reducing("any"))
vars(UFUNCS["add"]).update(
    accumulate=lambda array, axis=0, *rest, **options: _reductions.cumsum(array, axis, *rest, **options)
)
for _name, _function in UFUNCS.items():
    if getattr(np, _name).nin == 2:
        vars(_function).update(outer=_outer(_function))
        _scans.add_methods(_name)

SCIPY_UFUNCS: dict[str, Function] = {}
"""Our twins of the ufuncs of `scipy.special`, by their names there. `devicerules.special` fills it."""


def _ours(module: str, name: str) -> Any:
    """Our twin of a function of NumPy, or None."""
    # Other modules, such as numpy.emath, give the same names other meanings.
    namespace = sys.modules.get(f"devicerules.{module}")
    return getattr(namespace, name) if name in getattr(namespace, "__all__", ()) else None


class _OnTheClassOnly:
    """NumPy finds `__array_ufunc__` on the class. CuPy's operators look on the instance, and defer to ours
    if it is None; otherwise `constant @ x` would reach `cupy.matmul`, which has no hook."""

    def __init__(self, function: Function) -> None:
        self.function = function

    def __get__(self, instance: Tracer | None, owner: type) -> Function | None:
        return self.function if instance is None else None


@_method("__array_ufunc__")
@_OnTheClassOnly
def _on_ufunc(x: Tracer, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    name = ufunc.__name__
    ours = _ours("numpy", name) if getattr(np, name, None) is ufunc else None
    if getattr(sys.modules.get("scipy.special"), name, None) is ufunc:
        ours = SCIPY_UFUNCS.get(name)
    ours = ours if method == "__call__" else getattr(ours, method, None)
    if ours is None:
        return _without_rule(
            name if method == "__call__" else f"{name}.{method}", getattr(ufunc, method), inputs, options
        )
    return ours(*inputs, **options)


@_method("__array_function__")
def _on_function(x: Tracer, function: Any, types: Any, args: Any, options: Any) -> Any:
    name = function.__name__
    if name in _DESCRIBING:
        return function(*trees.map_leaves(_stand_in, args), **options)
    ours = _ours(function.__module__, name)
    if ours is None:
        return _without_rule(f"{function.__module__}.{name}", function, args, options)
    if "like" in (ours.__kwdefaults__ or ()):
        options = {"like": x, **options}  # NumPy has taken it out
    return ours(*args, **options)


_DESCRIBING = frozenset({"result_type", "can_cast", "iscomplexobj", "isrealobj", "common_type"})


def _stand_in(x: Any) -> Any:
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
        result = function(*args, **options)
    return trees.map_leaves(lambda x: wrap(op.copy(x)) if is_array(x) and x.shape else x, result)


@_method("__cupy_override_elementwise_kernel__")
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
    _method(_name)(_without_dtype(getattr(_reductions, _name)))


@_method("_scatter_op")
def _on_cupy_at(x: Tracer, key: Any, value: Any, kind: str) -> None:
    name = {"sub": "subtract", "max": "maximum", "min": "minimum"}.get(kind, kind)
    if not hasattr(UFUNCS.get(name), "at"):
        raise NoRuleError(f"{name}.at has no rule.", NO_RULE_FIX)
    vars(UFUNCS[name])["at"](x, key, value)


def _missing(name: str) -> property:
    def refuse(x: Tracer) -> None:
        raise MissingNameError(f"A traced array has no {name!r}.", NO_RULE_FIX)

    return property(refuse)


for _name in set(dir(np.ndarray)) - set(dir(Tracer)):
    if not _name.startswith("_"):
        _method(_name)(_missing(_name))
