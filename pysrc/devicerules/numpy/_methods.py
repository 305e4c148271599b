"""Makes a tracer behave as an array: its operators, attributes, methods and conversions."""

import importlib
from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np

from devicerules import light
from devicerules.numpy import (
    _creation,
    _elementwise,
    _indexing,
    _joining,
    _products,
    _reductions,
    _scans,
    _searching,
    _taking,
    _views,
)
from devicerules.numpy._ufuncs import UFUNCS, Function
from devicerules.primitive import ARITHMETIC, COMPARISONS, NUMBERS, Traced, detached
from devicerules.tracer import Number, Tracer, concrete, read, unwritable
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, MissingNameError

NO_RULE_FIX = (
    "Write it with functions of devicerules.numpy, or call it on dr.stop_gradient(x) if it is a constant."
)


def attach(name: str) -> Callable[[Any], Any]:
    """A decorator that makes a function the tracers' attribute of this name."""

    def attached(function: Any) -> Any:
        setattr(Tracer, name, function)
        return function

    return attached


# Operators


def _operator_method(name: str, reflected: bool = False) -> Function:
    """The method for a tracer's operator. As in Python, arithmetic among floats alone gives a float."""
    function = UFUNCS[name]

    def method(x: Tracer, *others: Any) -> Any:
        if others and (others[0] is None or isinstance(others[0], str)):
            return NotImplemented
        result = function(*others, x) if reflected else function(x, *others)
        weak = type(x) is Number and all(type(y) is Number or type(y) in NUMBERS for y in others)
        return Number(result._value) if weak and result._like.dtype.kind == "f" else result

    return light.arithmetic(name, method, reflected) if name in ARITHMETIC.values() else method


def _in_place(operate: Function) -> Function:
    def method(x: Tracer, y: Any) -> Any:
        result = operate(x, y)
        return result if result is NotImplemented or _views.is_immutable(x) else _indexing.deliver(result, x)

    return method


_BINARY = ARITHMETIC | {"floordiv": "floor_divide", "mod": "remainder", "pow": "power"}
_BINARY |= {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
_BINARY |= {"lshift": "left_shift", "rshift": "right_shift"}
for _operator, _name in _BINARY.items():
    attach(f"__i{_operator}__")(_in_place(attach(f"__{_operator}__")(_operator_method(_name))))
    attach(f"__r{_operator}__")(_operator_method(_name, reflected=True))
for _operator, _name in (
    COMPARISONS | {"neg": "negative", "pos": "positive", "abs": "abs", "invert": "invert"}
).items():
    attach(f"__{_operator}__")(_operator_method(_name))
attach("__imatmul__")(_in_place(attach("__matmul__")(_products.matmul)))
attach("__rmatmul__")(lambda x, y: _products.matmul(y, x))
attach("__hash__")(None)
attach("__getitem__")(_indexing.getitem)
attach("__setitem__")(_indexing.setitem)


@attach("__len__")
def _length(x: Tracer) -> int:
    if not x._like.shape:
        raise ArgumentTypeError("A 0-d array has no length, and cannot be iterated over.")
    return x._like.shape[0]


@attach("__iter__")
def _rows(x: Tracer) -> Iterator[Any]:
    return (_indexing.getitem(x, k) for k in range(_length(x)))


# Attributes and methods


def _fixed(name: str) -> Callable[[Tracer, Any], None]:
    def refuse(x: Tracer, value: Any) -> None:
        raise MissingNameError(f"A traced array's {name} cannot be assigned.", "Make a new array instead.")

    return refuse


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
    attach(_name)(property(_getter, _fixed(_name)))


def _read_only(x: Tracer) -> Any:
    """NumPy has a view here and we have a copy, so a write must not pass unnoticed."""
    return _views.broadcast_to(x, x._like.shape) if x._like.shape else x


for _module, _names in {
    _reductions: "all any argmax argmin argsort cumsum max mean min prod std sum var",
    _views: "diagonal ravel squeeze swapaxes",
    _indexing: "nonzero",
    _taking: "take",
    _elementwise: "choose clip round",
    _products: "dot trace",
    _joining: "repeat",
    _creation: "copy",
    _scans: "cumprod",
    _searching: "argpartition searchsorted",
}.items():
    for _name in _names.split():
        attach(_name)(getattr(_module, _name))
attach("conj")(attach("conjugate")(lambda x: UFUNCS["conjugate"](x) if x._like.dtype.kind == "c" else x))
attach("__round__")(lambda x, ndigits=0: _elementwise.round(x, ndigits))
attach("__divmod__")(lambda x, y: (x // y, x % y))
attach("__rdivmod__")(lambda x, y: (y // x, y % x))
attach("flatten")(lambda x, order="C": _creation.copy(_views.ravel(x, order)))
attach("fill")(lambda x, value: _indexing.setitem(x, ..., value))
attach("sort")(lambda x, axis=-1, **options: _indexing.setitem(x, ..., _reductions.sort(x, axis, **options)))
attach("partition")(lambda x, kth, axis=-1: _indexing.setitem(x, ..., _searching.partition(x, kth, axis)))
attach("compress")(lambda x, condition, *rest, **options: _searching.compress(condition, x, *rest, **options))
attach("reshape")(
    lambda x, *shape, **options: _views.reshape(x, shape[0] if len(shape) == 1 else shape, **options)
)
attach("transpose")(lambda x, *axes: _views.transpose(x, axes[0] if len(axes) == 1 else axes or None))
attach("astype")(lambda x, dtype, copy=True: _creation.astype(x, dtype, copy=copy))
attach("__copy__")(_creation.copy)
attach("__deepcopy__")(lambda x, memo: _creation.copy(x))
attach("__array_namespace__")(lambda x, api_version=None: importlib.import_module("devicerules.numpy"))


# Conversions. None of them can drop a gradient silently.

for _name, _convert in {"int": int, "float": float, "complex": complex}.items():
    attach(f"__{_name}__")(
        lambda x, to=_convert: to(_only(concrete(x, f"{to.__name__}(x), or assigning to a plain array,")))
    )
attach("__index__")(lambda x: concrete(x, "Using x as a Python index").__index__())
attach("item")(lambda x, *position: concrete(x, "x.item()").item(*position))
attach("tolist")(lambda x: concrete(x, "x.tolist()").tolist())
attach("__reduce__")(lambda x: concrete(x, "Pickling").__reduce__())


def _only(value: Any) -> Any:
    if prod(value.shape) != 1:
        raise ArgumentError(
            f"An array of shape {value.shape} is neither one number nor true or false.",
            "Use any(), all() or an index.",
        )
    return value.reshape(()).item()


@attach("__bool__")
def _truth(x: Tracer) -> bool:
    return bool(_only(concrete(Tracer(detached(read(x))), "A branch")))


@attach("__format__")
def _formatted(x: Tracer, format_spec: str) -> str:
    value = detached(read(x))
    return repr(x) if not format_spec or isinstance(value, Traced) else format(_only(value), format_spec)


@attach("__array__")
def _to_numpy(x: Tracer, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    value = unwritable(
        concrete(x, "Converting to NumPy, by np.asarray or by indexing or assigning to a plain array,")
    )
    return np.array(value, dtype, copy=copy or None)


attach("__cupy_get_ndarray__")(lambda x: unwritable(concrete(x, "Converting to a CuPy array")))
attach("__mlx_array__")(
    lambda x: unwritable(concrete(x, "A function of mlx.core, or assigning to a plain array,"))
)


# What else an ndarray has


def _missing(name: str) -> property:
    def refuse(x: Tracer) -> None:
        raise MissingNameError(f"A traced array has no {name!r}.", NO_RULE_FIX)

    return property(refuse)


for _name in set(dir(np.ndarray)) - set(dir(Tracer)):
    if not _name.startswith("_"):
        attach(_name)(_missing(_name))
