"""The length of a flexible axis. It acts as an integer, but refuses to become any one of them."""

import math
import operator
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn, TypeGuard

import numpy as np

from devicerules_gpu.errors import TracerError
from devicerules_gpu.sizes.dimensions import Dimensions
from devicerules_gpu.sizes.polynomials import Polynomial

Length = Any
"""An `int` or a `Size`."""

_FIX = (
    "Compute with it as it is, as in x / len(x) or len(x) ** 0.5, and pass it to devicerules.numpy. For a "
    "loop or a branch, use dr.scan and dr.cond, or @dr.differentiable. Or leave that axis out of `dynamic`."
)
_SHORTEST = 16  # to an estimate


class UnhashableError(TracerError):
    """A library may catch it, and do without its cache."""


def _is_users(frame: FrameType) -> bool:
    names = frame.f_globals
    package = names.get("__name__", "").partition(".")[0]
    return package not in ("devicerules", "devicerules_gpu") or "__users_code__" in names


def _polynomial(x: Any) -> Polynomial | None:
    if type(x) is Size:
        return x.polynomial
    return Polynomial.of(int(x)) if issubclass(type(x), (int, np.integer)) else None


def _arithmetic(
    operate: Callable[[Any, Any], Any], exact: Callable[[Polynomial, Polynomial], Polynomial | None]
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """An operator and its reflection. What is no polynomial is computed on a traced number."""

    def result(size: "Size", x: Any, y: Any) -> Any:
        first, second = _polynomial(x), _polynomial(y)
        if first and second and (found := exact(first, second)):
            return sized(found, size.dimensions)
        if isinstance(x, (list, tuple, str)) or isinstance(y, (list, tuple, str)):
            size.refuse("Repeating a sequence")
        if not all(issubclass(type(z), (Size, int, float, complex, np.generic)) for z in (x, y)):
            return NotImplemented
        return operate(as_number(x), as_number(y))

    return lambda x, y: result(x, x, y), lambda y, x: result(y, x, y)


def _quotient(x: Polynomial, y: Polynomial) -> Polynomial | None:
    if y.number is None:
        return x.divided(y)
    return None if not y.number else x.floored(y.number) if y.number > 0 else (-x).floored(-y.number)


def _remainder(x: Polynomial, y: Polynomial) -> Polynomial | None:
    return (quotient := _quotient(x, y)) and x - quotient * y


def _power(x: Polynomial, y: Polynomial) -> Polynomial | None:
    return None if y.number not in range(9) else math.prod([x] * (y.number or 0), start=Polynomial.of(1))


def _ordering(operate: Callable[[Any, Any], Any], sign: int, gap: int) -> Callable[..., Any]:
    """It holds if `sign * (x - y) - gap` is not negative."""

    def compare(x: "Size", y: Any) -> Any:
        dimensions, is_users = x.dimensions, _is_users(frame := sys._getframe(1))
        if type(y) is float and not is_users:
            return (
                operate(0, y) if math.isinf(y) else compare(x, (math.ceil, math.floor)[(sign > 0) == gap](y))
            )
        if (other := _polynomial(y)) is None:
            return operate(as_number(x), y)
        if dimensions.is_estimating or "__estimates_sizes__" in frame.f_globals:
            return operate(estimate(x), estimate(y))
        margin = (x.polynomial - other) * Polynomial.of(sign) - Polynomial.of(gap)
        if not is_users:
            return dimensions.is_at_least_zero(margin)
        return operate(as_number(x), as_number(y)) if (known := dimensions.sign_of(margin)) is None else known

    return compare


class Size:
    __slots__ = ("dimensions", "polynomial")

    def __init__(self, polynomial: Polynomial, dimensions: Dimensions) -> None:
        self.polynomial, self.dimensions = polynomial, dimensions

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(n, int)` takes its usual branch."""
        return int

    def __repr__(self) -> str:
        return str(self.polynomial)

    def __deepcopy__(self, memo: Any) -> "Size":
        return self

    __add__, __radd__ = _arithmetic(operator.add, operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub, operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul, operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, _quotient)
    __mod__, __rmod__ = _arithmetic(operator.mod, _remainder)
    __pow__, __rpow__ = _arithmetic(operator.pow, _power)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv, lambda *_: None)
    __and__, __rand__ = _arithmetic(operator.and_, lambda *_: None)
    __or__, __ror__ = _arithmetic(operator.or_, lambda *_: None)
    __xor__, __rxor__ = _arithmetic(operator.xor, lambda *_: None)
    __lshift__, __rlshift__ = _arithmetic(operator.lshift, lambda *_: None)
    __rshift__, __rrshift__ = _arithmetic(operator.rshift, lambda *_: None)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __neg__(self) -> Length:
        return Size(-self.polynomial, self.dimensions)

    def __abs__(self) -> Length:
        if self.dimensions.is_estimating:
            return self if self >= 0 else -self
        return 2 * greater(self, 0) - self

    def __invert__(self) -> Length:
        return -1 - self

    def __round__(self, digits: int | None = None) -> Length:
        return self if digits is None or digits >= 0 else round(as_number(self), digits)

    def __pos__(self) -> Length:
        return self

    __floor__ = __ceil__ = __trunc__ = __copy__ = __pos__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = {"add": "add", "subtract": "sub", "multiply": "mul"}.get(ufunc.__name__)
        if name and method == "__call__" and not options and all(map(_polynomial, inputs)):
            return getattr(operator, name)(*[x if type(x) is Size else int(x) for x in inputs])
        return getattr(ufunc, method)(*map(as_number, inputs), **options)

    # Comparisons. The user's give a traced boolean, unless all sizes agree.

    __ge__, __gt__ = _ordering(operator.ge, 1, 0), _ordering(operator.gt, 1, 1)
    __le__, __lt__ = _ordering(operator.le, -1, 0), _ordering(operator.lt, -1, 1)

    def _equals(self, other: Any, frame: FrameType) -> Any:
        if type(other) is Size and other.dimensions is not self.dimensions:  # an earlier trace's, in a cache
            return False
        if (given := _polynomial(other)) is None:
            return (
                as_number(self) == other if isinstance(other, float) and _is_users(frame) else NotImplemented
            )
        if (difference := self.polynomial - given).number is not None:
            return difference.number == 0
        if not _is_users(frame):
            return self.dimensions.is_zero(difference, self.polynomial)
        if False in (self.dimensions.sign_of(difference), self.dimensions.sign_of(-difference)):
            return False
        return as_number(self) == as_number(other)

    def __eq__(self, other: object) -> Any:
        return self._equals(other, sys._getframe(1))

    def __ne__(self, other: object) -> Any:
        same = self._equals(other, sys._getframe(1))
        return same if same is NotImplemented else same ^ True

    def __bool__(self) -> bool:
        is_zero = self._equals(0, sys._getframe(1))
        return not is_zero if type(is_zero) is bool else self.refuse("A branch")

    def __hash__(self) -> int:
        if _is_users(sys._getframe(1)):  # it would miss the key that equals it
            raise UnhashableError(f"export: a flexible length ({self}) cannot be a key or in a set.", _FIX)
        return hash(self.polynomial)

    # No one value

    def refuse(self, use: str) -> NoReturn:
        raise self.dimensions.refusal(f"{use} needs the value of a flexible length ({self})", _FIX)

    def __index__(self) -> int:
        self.refuse("A Python integer")

    def __float__(self) -> float:
        self.refuse("A Python float")

    def bit_length(self) -> int:
        self.refuse("bit_length")


INTEGERS = (int, Size)


def sized(polynomial: Polynomial, dimensions: Dimensions) -> Length:
    return Size(polynomial, dimensions) if (number := polynomial.number) is None else number


def is_flexible(x: object) -> TypeGuard[Size]:
    return type(x) is Size


def as_number(x: Any) -> Any:
    """A size as a traced integer, and anything else as it is."""
    return x.dimensions.as_number(x) if type(x) is Size else x


def as_length(x: Any) -> Length:
    """`operator.index`, which leaves a size alone."""
    return x if type(x) is Size else operator.index(x)


def estimate(x: Length) -> int:
    """For a choice that changes no result. A size is never short enough to be unrolled."""
    if type(x) is not Size:
        return x
    guess = x.dimensions.estimate(x.polynomial)
    return guess + _SHORTEST if guess >= 0 else guess - _SHORTEST


def greater(x: Length, y: Length) -> Length:
    """`max`, at all sizes."""
    if type(gap := x - y) is not Size:
        return x if gap > 0 else y
    return y + sized(gap.dimensions.excess(gap.polynomial), gap.dimensions)


def lesser(x: Length, y: Length) -> Length:
    return x + y - greater(x, y)


def divides(x: Length, y: Length) -> bool:
    """Whether `y` is a multiple of `x`, at all sizes."""
    if type(x) is not Size and type(y) is not Size:
        return y % x == 0
    first, second = _polynomial(x), _polynomial(y)
    return bool(first and second and second.divided(first))


def is_within(position: Length, length: Length) -> bool:
    """Whether `0 <= position < length`. What holds for the example becomes a requirement."""
    for margin in (position, length - 1 - position):
        if (margin.polynomial.at(margin.dimensions.example) if type(margin) is Size else margin) < 0:
            return False
        if type(margin) is Size:
            margin.dimensions.require(margin.polynomial)
    return True
