"""Makes a tracer behave as an array: its operators, attributes and methods."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from devicerules.autodiff.quick import remembered
from devicerules.core.primitive import ARITHMETIC, COMPARISONS, NUMBERS, Traced, table
from devicerules.core.tracer import Number, Tracer, is_immutable, write
from devicerules.numpy import (
    _creation,
    _elementwise,
    _flat,
    _indexing,
    _joining,
    _numbers,
    _products,
    _reductions,
    _scans,
    _searching,
    _standard,
    _taking,
    _views,
)
from devicerules.numpy._calls import checked, viewing
from devicerules.numpy._dtypes import MlxDType
from devicerules.numpy._operands import dtype_for
from devicerules.numpy._sparse import is_sparse_matrix, sparse_product
from devicerules.numpy._ufuncs import UFUNCS, Function
from devicerules_gpu.errors import ArgumentTypeError, MissingNameError, in_library
from devicerules_gpu.indexing import WHOLE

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
    """The method for a tracer's operator."""
    function = UFUNCS[name]

    def method(x: Tracer, *others: Any) -> Any:
        if (
            others
            and not isinstance(y := others[0], Tracer)
            and type(y) not in NUMBERS
            and _is_foreign(x, y, name)
        ):
            differs = {"equal": False, "not_equal": True}.get(name)
            if differs is not None and x._like.shape and (y is None or isinstance(y, str)):
                return _creation.full_like(x, differs, bool)
            return NotImplemented
        arguments = (*others, x) if reflected else (x, *others)
        if name == "multiply" and type(y) not in NUMBERS and is_sparse_matrix(y):
            return sparse_product(*arguments)
        if type(x) is Number and all(map(_numbers.is_number, others)):
            return _numbers.operate(name, *arguments)
        return function(*arguments)

    return remembered(method, is_arithmetic=name in ARITHMETIC.values())


def _is_foreign(x: Tracer, y: Any, name: str) -> bool:
    """Whether NumPy would leave this operator to `y`, or to Python."""
    if name == "multiply" and type(y) in (list, tuple):  # an integer repeats it
        return is_immutable(x) and x._like.dtype.kind in ("bi" if type(x) is Number else "iu")
    return y is None or isinstance(y, str) or getattr(type(y), "__array_ufunc__", True) is None


def _in_place(operate: Function, deliver: Function = _indexing.deliver) -> Function:
    def method(x: Tracer, y: Any) -> Any:
        result = operate(x, y)
        new = result._value if type(result) is Tracer else None
        if isinstance(new, Traced) and new.like is x._like and new.like.shape:
            write(x, table.setindex, new, WHOLE)
            return x
        return result if result is NotImplemented or is_immutable(x) else deliver(result, x)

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
_matmul = checked(_products.matmul)
attach("__imatmul__")(_in_place(attach("__matmul__")(_matmul), _indexing.deliver_exactly))
attach("__rmatmul__")(remembered(lambda x, y: _matmul(y, x)))
attach("__divmod__")(lambda x, y: (x // y, x % y))
attach("__rdivmod__")(lambda x, y: (y // x, y % x))
attach("__getitem__")(_indexing.read_item)
attach("__setitem__")(_indexing.write_item)
attach("__contains__")(lambda x, y: bool(_reductions.any(x == y)))


def _length(x: Tracer) -> int:
    if not x._like.shape:
        raise ArgumentTypeError("A 0-d array has no length, and cannot be iterated over.")
    return x._like.shape[0]


class _Length:
    """`__len__`, which a scalar must lack: `hasattr(x, "__len__")` is a common test for one."""

    def __get__(self, x: Tracer | None, owner: type) -> Function:
        if x is not None and is_immutable(x):
            raise MissingNameError("A scalar has no length.")
        return _length if x is None else functools.partial(_length, x)


attach("__len__")(_Length())
Number.__iter__ = None  # type: ignore[attr-defined]  # so that it is no `Iterable`


@attach("__iter__")
def _rows(x: Tracer) -> Iterator[Any]:
    return (_indexing.read_item(x, k) for k in range(_length(x)))


# Attributes and methods


def _fixed(name: str) -> Callable[[Tracer, Any], None]:
    def refuse(x: Tracer, value: Any) -> None:
        raise MissingNameError(f"A traced array's {name} cannot be assigned.", "Make a new array instead.")

    return refuse


def _dtype(x: Tracer) -> Any:
    like = x._like
    return (
        MlxDType(like.dtype) if like.device.name == "mlx" and not in_library(sys._getframe(1)) else like.dtype
    )


for _name, _getter in {
    "shape": lambda x: x._like.shape,
    "dtype": _dtype,
    "ndim": lambda x: len(x._like.shape),
    "size": lambda x: x._like.size,
    "itemsize": lambda x: x._like.dtype.itemsize,
    "nbytes": lambda x: x._like.size * x._like.dtype.itemsize,
    "device": lambda x: x._like.device.name,
    "T": viewing(_views.transpose),
    "mT": viewing(_views.matrix_transpose),
}.items():
    attach(_name)(property(_getter, _fixed(_name)))


def _assignable(part: Function) -> property:
    return property(part, lambda x, value: _indexing.write_item(part(x), ..., value))


attach("real")(_assignable(_elementwise.real))
attach("imag")(_assignable(_elementwise.imag))


def _astype(
    x: Tracer, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
) -> Any:
    wanted = dtype_for(dtype, x._like.device)
    if not np.can_cast(x._like.dtype, wanted, casting):
        raise ArgumentTypeError(
            f"astype: casting={casting!r} does not allow {x._like.dtype} to become {wanted}."
        )
    if is_immutable(x) or order == "K":
        return _creation.astype(x, wanted, copy=copy)
    return _creation.array(x, wanted, copy=copy or None, order=order)


def _copy(x: Tracer, order: str = "C") -> Any:
    return x if is_immutable(x) else _creation.copy(x, order)


def _conjugate(x: Tracer) -> Any:
    if x._like.dtype.kind != "c":
        return x
    return _numbers.operate("conjugate", x) if type(x) is Number else UFUNCS["conjugate"](x)


def _in_its_place(arrange: Function) -> Function:
    def method(x: Tracer, *arguments: Any, **options: Any) -> None:
        _indexing.setitem(x, ..., arrange(x, *arguments, **options))

    return method


_METHODS: dict[str, Function] = {
    "astype": _astype,
    "copy": _copy,
    "conj": _conjugate,
    "flatten": lambda x, order="C": _creation.copy(_views.ravel(x, order)),
    "fill": lambda x, value: _indexing.setitem(
        x, ..., _views.reshape(value, ()) if _views.ndim(value) else value
    ),
    "sort": _in_its_place(_reductions.sort),
    "partition": _in_its_place(_searching.partition),
    "compress": lambda x, condition, *rest, **options: _searching.compress(condition, x, *rest, **options),
    "reshape": lambda x, *shape, **options: _views.reshape(
        x, shape[0] if len(shape) == 1 else shape, **options
    ),
    "transpose": lambda x, *axes: _views.transpose(x, axes[0] if len(axes) == 1 else axes or None),
}
for _module, _names in {
    _reductions: "all any argmax argmin argsort cumsum max mean min prod std sum var",
    _views: "diagonal ravel squeeze swapaxes",
    _indexing: "nonzero",
    _taking: "take",
    _elementwise: "choose clip round",
    _products: "dot trace",
    _joining: "repeat",
    _scans: "cumprod",
    _searching: "argpartition searchsorted",
}.items():
    _METHODS |= {name: getattr(_module, name) for name in _names.split()}
for _name, _method in _METHODS.items():
    attach(_name)(checked(_method, _name))
attach("conjugate")(vars(Tracer)["conj"])
attach("__copy__")(lambda x: _copy(x, "K"))
attach("__deepcopy__")(lambda x, memo: _copy(x, "K"))
attach("__array_namespace__")(_standard.namespace)
attach("to_device")(_standard.to_device)
attach("flat")(property(_flat.Flat, lambda x, values: _flat.Flat(x).__setitem__(..., values)))
attach("put")(checked(_flat.put))


# What else an ndarray has


def _missing(name: str) -> property:
    def refuse(x: Tracer) -> None:
        raise MissingNameError(f"A traced array has no {name!r}.", NO_RULE_FIX)

    return property(refuse)


for _name in set(dir(np.ndarray)) - set(dir(Tracer)):
    if not _name.startswith("_"):
        attach(_name)(_missing(_name))
