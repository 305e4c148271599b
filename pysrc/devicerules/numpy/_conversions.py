"""What Python's own functions make of a tracer. None of them can drop a gradient silently."""

import dis
import functools
import math
import operator
import sys
from types import CodeType
from typing import Any

import numpy as np

from devicerules.core.context import context
from devicerules.core.primitive import Differentiated, Traced, Value, detached
from devicerules.core.tracer import Number, Tracer, concrete, is_immutable, read, unwritable
from devicerules.numpy import _numbers
from devicerules.numpy._composing import xp
from devicerules.numpy._methods import attach
from devicerules.numpy._sparse import is_sparse_product
from devicerules_gpu.devices import CPU
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, DeviceError


def _only(value: Any) -> Any:
    if math.prod(value.shape) != 1:
        raise ArgumentError(
            f"An array of shape {value.shape} is neither one number nor true or false.",
            "Use any(), all() or an index.",
        )
    return value.reshape(()).item()


def _number(x: Tracer, use: str) -> Any:
    """The one number in `x`, for a use that has no derivative anyway."""
    return _only(concrete(Tracer(detached(read(x))), use))


attach("__bool__")(lambda x: bool(_number(x, "A branch")))
attach("__int__")(lambda x: int(_number(x, "int(x)")))
attach("__complex__")(lambda x: complex(_only(concrete(x, "complex(x), or a function of cmath,"))))
attach("item")(lambda x, *position: concrete(x, "x.item()").item(*position))
attach("tolist")(lambda x: concrete(x, "x.tolist()").tolist())
attach("__reduce__")(lambda x: _as_alone(x, concrete(x, "Pickling")).__reduce_ex__(2))


@attach("__float__")
def _to_float(x: Tracer) -> float:
    caller = sys._getframe(1)
    if caller.f_lasti in _formattings(caller.f_code):
        return float(_number(x, "Formatting with %"))
    return float(_only(concrete(x, "float(x), a function of math, or assigning to a plain array,")))


@functools.lru_cache(maxsize=256)
def _formattings(code: CodeType) -> frozenset[int]:
    """Where the code applies `%`. Only text asks its operand for a float there, as in `"%.3f" % loss`."""
    return frozenset(step.offset for step in dis.get_instructions(code) if step.argrepr in ("%", "%="))


@attach("__index__")
def _to_index(x: Tracer) -> int:
    if x._like.dtype.kind not in ("biu" if type(x) is Number else "iu") or x._like.shape:
        raise ArgumentTypeError(
            f"An index, a length or an axis must be one integer, not an array ({x._like}).",
            "Convert a float with int().",
        )
    return int(_number(x, "Using x as a Python index"))


@attach("__hash__")
def _hash(x: Tracer) -> int:
    if not is_immutable(x):
        raise ArgumentTypeError("An array is unhashable, so it cannot be a key or in a set.")
    return hash(_only(concrete(x, "Using x as a key")))


@attach("__array__")
def _to_numpy(x: Tracer, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    if is_sparse_product(sys._getframe(1)):
        return np.empty((), object)
    value = unwritable(
        concrete(x, "Converting to NumPy, by np.asarray or by indexing or assigning to a plain array,")
    )
    return np.array(value, dtype, copy=copy or None)


attach("__cupy_get_ndarray__")(lambda x: unwritable(concrete(x, "Converting to a CuPy array")))
attach("__mlx_array__")(
    lambda x: unwritable(concrete(x, "A function of mlx.core, or assigning to a plain array,"))
)


# Rounding

for _round in (math.floor, math.ceil, math.trunc):
    attach(f"__{_round.__name__}__")(lambda x, f=_round: f(_number(x, f"math.{f.__name__}")))


@attach("__round__")
def _rounded(x: Tracer, ndigits: Any = None) -> Any:
    if ndigits is not None:
        return _numbers.rounded(x, operator.index(ndigits)) if type(x) is Number else xp.round(x, ndigits)
    if x._like.shape:
        return xp.round(x)
    known = _numbers.at_hand(x)
    return Number(read(xp.round(x).astype(int))) if known is None else round(known)


# What a Python float has, and a NumPy array has not

attach("is_integer")(lambda x: Number(read(xp.isfinite(x) & (xp.floor(x) == x))))
for _name in ("as_integer_ratio", "hex", "bit_length"):
    setattr(Number, _name, lambda x, name=_name: getattr(_only(concrete(x, f"x.{name}()")), name)())


# Text


def _as_alone(x: Tracer, value: Value) -> Any:
    """What would stand in the place of `x` without any transform."""
    if type(x) is Number:
        return value.item()
    if x._like.device is CPU:
        return value[()] if is_immutable(x) else np.asarray(value)
    return value


def _shown(x: Tracer) -> Any:
    """What to print for `x`: its numbers, if it has any and may be used, or else a description."""
    value = x._value if x._store is None else x._store.value
    while isinstance(value, Differentiated) and value.level.open:
        value = value.value
    if not isinstance(value, Traced):
        try:
            return _as_alone(x, detached(read(x)))
        except DeviceError:  # it does not let the host read
            pass
    return _Unknown(x)


class _Unknown:
    def __init__(self, x: Tracer) -> None:
        self.like = x._like

    def __repr__(self) -> str:
        return f"Tracer({self.like})"


attach("__repr__")(lambda x: repr(_shown(x)))
attach("__str__")(lambda x: str(_shown(_unless_counter(x))))


def _unless_counter(x: Tracer) -> Tracer:
    """A Python integer's text may well be a key, as in `params[f"w{i}"]`."""
    if context.enclosing and type(x) is Number and x._like.dtype.kind in "bi":
        concrete(x, "Writing an integer as text")
    return x


@attach("__format__")
def _formatted(x: Tracer, format_spec: str) -> str:
    _unless_counter(x)
    if not format_spec:
        return format(_shown(x))
    value = detached(read(x))
    return repr(x) if isinstance(value, Traced) else format(_only(value), format_spec)
