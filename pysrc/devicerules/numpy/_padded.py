"""An array whose length depends on a loop's counter or on data, as those of `A[i, :j]` and `x[x > 0]` do.

It is computed at its greatest length, and whatever combines its elements leaves the padding out. It is no
tracer, so that a function which knows nothing of padding cannot take it: the loop is then unrolled.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from devicerules.core.bodies import UnrollError
from devicerules.core.primitive import ARITHMETIC, COMPARISONS
from devicerules.core.tracer import Shapeless, is_array, read
from devicerules.numpy._composing import xp
from devicerules.numpy._operands import axes_of
from devicerules.numpy._varying import (
    Length,
    Varying,
    along,
    broadcast,
    common,
    count,
    is_chosen,
    is_shifted,
    mask,
    most,
    realigned,
    shifted,
)
from devicerules.transforms.control.checks import raise_if
from devicerules_gpu.dtypes import is_floating
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, in_library


def unrollable(use: str) -> UnrollError:
    return UnrollError(
        f"{use} cannot take an array whose shape depends on data, by a mask or by a slice whose length "
        "varies from turn to turn.",
        "Keep to elementwise functions, @, outer, sum, mean, var, std, prod, max, min, norm and assignment; "
        "or keep the shape, and select with xp.where(mask, x, 0).",
    )


class Padded(Shapeless):
    """Like a view, it reads its elements when they are used."""

    def __init__(
        self,
        lengths: Sequence[Length],
        look: Callable[[], Any],
        put: Callable[[Any], None] | None = None,
        source: tuple[Any, Any] = (None, None),
    ) -> None:
        self._lengths, self._look, self._put = tuple(lengths), look, put
        self.source = source
        """The array and the key, if it is a view."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        if not in_library(sys._getframe(1)):
            raise unrollable("isinstance")
        return Padded

    def __getattr__(self, name: str) -> Any:
        if (name in _FUNCTIONS or name in _ELEMENTWISE) and hasattr(np.ndarray, name):
            return lambda *arguments, **options: self.answer(name, (self, *arguments), options)
        if name.startswith("_"):
            raise AttributeError(name)
        raise unrollable(name)

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise unrollable("This function")

    __array__ = __bool__ = __len__ = __iter__ = __float__ = __int__ = __index__ = __round__ = (
        __reduce_ex__
    ) = _refuse
    __hash__ = None  # type: ignore[assignment]
    T = property(lambda self: _transpose("T", self))
    shape = property(lambda self: tuple(map(count, self._lengths)))
    size = property(lambda self: math.prod(self.shape))
    ndim = property(lambda self: len(self._lengths))
    dtype = property(lambda self: self._look().dtype)

    def __copy__(self, memo: Any = None) -> "Padded":
        return _copy("copy", self)

    __deepcopy__ = __copy__

    def astype(self, dtype: Any) -> "Padded":
        return _holding(self._look().astype(dtype), self._lengths)

    def rows_of(self, x: Any) -> "Padded":
        """`x[self]`."""
        if self.dtype.kind not in "iu" or not len(x):
            raise unrollable("Indexing")
        return _holding(x[_zeroed(self, self._lengths)], (*self._lengths, *x.shape[1:]))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: Any, **options: Any) -> Any:
        is_scipys = getattr(sys.modules.get("scipy.special"), ufunc.__name__, None) is ufunc
        name = "digamma" if ufunc.__name__ == "psi" else ufunc.__name__
        if is_scipys and method == "__call__" and name in xp.special.__all__:
            return getattr(xp.special, name)(*arguments, **options)
        is_numpys = method == "__call__" and getattr(np, ufunc.__name__, None) is ufunc
        return self.answer(ufunc.__name__, arguments, options) if is_numpys else self._refuse()

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        is_numpys = function.__module__ in ("numpy", "numpy.linalg")
        return self.answer(function.__name__, arguments, options) if is_numpys else self._refuse()

    @staticmethod
    def answer(name: str, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        """The function `name` of the namespace, on arguments among which is one of these."""
        others = options.keys() - ({"ddof"} if name in ("var", "std") else set())
        if name in _FUNCTIONS and others <= {"axis"} and len(arguments) + len(others) <= 2:
            return _FUNCTIONS[name](name, *arguments, **options)
        ufunc = getattr(np, name, None)
        arity = ufunc.nin if isinstance(ufunc, np.ufunc) and not ufunc.signature and ufunc.nout == 1 else None
        if options or len(arguments) != _ELEMENTWISE.get(name, arity):
            raise unrollable(name)
        lengths = broadcast(name, *map(_lengths_of, arguments))
        given = [_data(x, lengths) for x in arguments]
        if name == "power" and type(arguments[1]) is Padded:  # a negative integer would raise
            given[1] = _zeroed(arguments[1], lengths[-arguments[1].ndim :])
        with np.errstate(all="ignore"):
            return _holding(getattr(xp, name)(*given), lengths)

    def __getitem__(self, key: Any) -> "Padded":
        items = key if type(key) is tuple else (key,)
        if items and items[0] is ...:
            items = (slice(None),) * (self.ndim - sum(x is not None for x in items[1:])) + items[1:]
        if not all(x is None or (type(x) is slice and x.start is x.stop is None) for x in items):
            raise unrollable("Indexing")
        steps = [x.step for x in items if x is not None]
        if len(steps) > self.ndim or not all(x is None or (type(x) is int and abs(x) == 1) for x in steps):
            raise unrollable("Indexing")
        x = _flip("flip", self, tuple([k for k, step in enumerate(steps) if step == -1]))
        rest, whole = iter(x._lengths), tuple([item and slice(None) for item in items])
        return Padded(
            [*[1 if item is None else next(rest) for item in items], *rest], lambda: x._look()[whole]
        )

    def __setitem__(self, key: Any, value: Any) -> None:
        is_whole = key is ... or (type(key) is slice and key.start is key.stop is key.step is None)
        if self._put is None or not is_whole:
            raise unrollable("This assignment")
        lengths = broadcast("assignment", self._lengths, _lengths_of(value))
        if len(lengths) == self.ndim:  # they are equal, and the target decides where the elements lie
            lengths = [
                own if is_shifted(own) or is_shifted(n) else n for own, n in zip(self._lengths, lengths)
            ]
        if list(map(_kind, lengths)) != list(map(_kind, self._lengths)):
            raise unrollable("This assignment")
        old = self._look()
        new = xp.empty(old.shape, old.dtype)
        new[...] = _data(value, lengths)
        self._put(xp.where(mask(self._lengths), new, old))


def elementwise(name: str, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """A function that knows nothing of padding. It gets a number there that is in most domains."""
    if Padded not in map(type, arguments):
        return function(*arguments)
    lengths = broadcast(name, *map(_lengths_of, arguments))
    given = [xp.where(mask(lengths), _data(x, lengths), 0.5) if _lengths_of(x) else x for x in arguments]
    return _holding(function(*given), lengths)


def filled(x: Padded, number: float) -> Any:
    """Its elements, with this number in the padding."""
    return xp.where(mask(x._lengths), x._look(), number)


def _holding(data: Any, lengths: Sequence[Length]) -> Any:
    if not any(type(n) is Varying for n in lengths):
        return data
    return Padded(lengths, lambda: data, lambda new: data.__setitem__(..., new))


def _kind(n: Length) -> tuple[type, int]:
    return type(n), most(n)


def _lengths_of(x: Any) -> tuple[Length, ...]:
    if type(x) is Padded:
        return x._lengths
    if type(x) in (list, tuple):
        raise unrollable("A list")
    return tuple(x.shape) if is_array(x) else ()


def _data(x: Any, lengths: Sequence[Length]) -> Any:
    """The elements, with no more padding than these lengths have."""
    owns = _lengths_of(x)
    data, pairs = x._look() if type(x) is Padded else x, list(zip(owns, lengths[len(lengths) - len(owns) :]))
    for axis, (own, n) in enumerate(pairs):
        if type(n) is Varying and n.chosen is not None and (type(own) is Varying or own != 1):
            data = realigned(data, axis, own, n)
        elif type(own) is Varying and type(n) is Varying and (is_shifted(own) or is_shifted(n)):
            data = shifted(data, axis, own, n)
    if type(x) is not Padded:
        return data
    return data[tuple([slice(most(n) if type(own) is Varying else None) for own, n in pairs])]


def _reduce(name: str, x: Padded, axis: Any = None) -> Any:
    axes, data = axes_of(name, axis, x.ndim), x._look()
    reduced = [x._lengths[k] for k in axes]
    neutral: Any = name in ("prod", "all")
    is_empty: Any = False
    if name.endswith(("max", "min")):
        for n in filter(is_chosen, reduced):
            if data.device == "cpu" or name.startswith("arg"):
                raise_if(read(count(n) == 0), ArgumentError(f"{name}: the mask selects nothing."))
            else:  # other devices do not wait to check
                is_empty = is_empty | (count(n) == 0)
        is_sure = all(n if isinstance(n, int) else n.least or is_chosen(n) for n in reduced)
        if not is_floating(data.dtype) or not is_sure:
            raise UnrollError(
                f"{name} takes a slice of varying length only if that is of floats, and never empty."
            )
        neutral = -math.inf if name.endswith("max") else math.inf
    data = xp.where(mask(x._lengths), data, neutral)
    if name == "mean":
        dtype = xp.mean(data).dtype
        total = xp.sum(data, axes, np.result_type(dtype, np.float32))
        result = xp.astype(total / math.prod(map(count, reduced)), dtype)
    elif name.startswith("arg"):
        if len(axes) > 1:
            raise unrollable(name)
        result = getattr(xp, name)(data, axes[0])
        if is_chosen(n := reduced[0]):
            result = xp.maximum(xp.cumsum(n.chosen)[result] - 1, 0)  # type: ignore[union-attr]
        elif type(n) is Varying and is_shifted(n):
            result = xp.maximum(result - n.first, 0)
    else:
        result = getattr(xp, name)(data, axes)
        result = result if is_empty is False else xp.where(is_empty, math.nan, result)[()]
    return _holding(result, [n for k, n in enumerate(x._lengths) if k not in axes])


def _spread(name: str, x: Padded, axis: Any = None, ddof: Any = 0) -> Any:
    axes, mean = axes_of(name, axis, x.ndim), _reduce("mean", x, axis)
    gaps = abs(x - mean[tuple([None if k in axes else slice(None) for k in range(x.ndim)])])
    freedom = math.prod([count(x._lengths[k]) for k in axes]) - ddof
    variance = _reduce("sum", gaps * gaps, axis) / (freedom * (freedom > 0))
    return variance if name == "var" else xp.where(variance == 0, 0, xp.sqrt(variance))


def _zeroed(x: Any, lengths: Sequence[Length]) -> Any:
    data = _data(x, lengths)
    return xp.where(mask(lengths), data, False) if type(x) is Padded or any(map(is_chosen, lengths)) else data


def _norm(name: str, x: Padded, *order: Any, **options: Any) -> Any:
    if order or options:
        raise unrollable(name)
    return xp.linalg.norm(_zeroed(x, x._lengths))


def _product(name: str, a: Any, b: Any) -> Any:
    left, right = list(_lengths_of(a)), list(_lengths_of(b))
    if not {len(left), len(right)} <= {1, 2}:
        raise unrollable(name)
    left[-1] = right[0] = common(name, left[-1], right[0])
    if 1 in (len(left), len(right)):  # this fuses with the reads, and kernels leave its padding out
        terms = (a if len(right) == 1 else (a if type(a) is Padded else xp.asarray(a))[:, None]) * b
        return terms.sum(-len(right)).astype(terms.dtype)
    return _holding(_zeroed(a, left) @ _zeroed(b, right), left[:-1] + right[1:])


def _outer(name: str, a: Any, b: Any) -> Any:
    if len(_lengths_of(a)) != 1 or len(_lengths_of(b)) != 1:
        raise unrollable(name)
    return (a if type(a) is Padded else xp.asarray(a))[:, None] * b


def _flip(name: str, x: Padded, axis: Any = None) -> Padded:
    flipped = axes_of(name, axis, x.ndim)
    if any(is_chosen(x._lengths[k]) for k in flipped):
        raise unrollable(name)

    def look() -> Any:
        data = x._look()
        for k in flipped:
            last = count(n := x._lengths[k]) + (getattr(n, "first", 0) - 1)
            data = xp.take(data, last - along(0, 1, most(n)), k)  # the padding wraps around
        return data

    return Padded(
        [n._replace(first=0) if k in flipped and type(n) is Varying else n for k, n in enumerate(x._lengths)],
        look,
    )


def _transpose(name: str, x: Padded, *order: Any) -> Padded:
    if order:
        raise unrollable(name)
    return Padded(x._lengths[::-1], lambda: x._look().T)


def _copy(name: str, x: Padded, *order: Any) -> Padded:
    return _holding(xp.copy(x._look()), x._lengths)


_FUNCTIONS: dict[str, Callable[..., Any]] = dict.fromkeys(
    "sum prod mean max min argmax argmin any all".split(), _reduce
)
_FUNCTIONS |= {"norm": _norm, "matmul": _product, "dot": _product, "outer": _outer}
_FUNCTIONS |= {"flip": _flip, "transpose": _transpose, "copy": _copy, "var": _spread, "std": _spread}
_ELEMENTWISE = {"where": 3, "clip": 3}


def _operator(method: str, name: str, is_binary: bool = False) -> None:
    def in_place(x: Padded, y: Any) -> Padded:
        result = x.answer(name, (x, y), {})
        if not np.can_cast(result.dtype, x.dtype, "same_kind"):
            raise ArgumentTypeError(f"A result of {result.dtype} cannot be written to an array of {x.dtype}.")
        x[...] = result
        return x

    setattr(Padded, f"__{method}__", lambda *arguments: Padded.answer(name, arguments, {}))
    if is_binary:
        setattr(Padded, f"__r{method}__", lambda x, y: Padded.answer(name, (y, x), {}))
        setattr(Padded, f"__i{method}__", in_place)


_BINARY = ARITHMETIC | {"floordiv": "floor_divide", "mod": "remainder", "pow": "power", "matmul": "matmul"}
_BINARY |= {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
_BINARY |= {"lshift": "left_shift", "rshift": "right_shift"}
_OTHERS = COMPARISONS | {"neg": "negative", "pos": "positive", "abs": "abs", "invert": "invert"}
for _method, _name in (_BINARY | _OTHERS).items():
    _operator(_method, _name, _method in _BINARY)
