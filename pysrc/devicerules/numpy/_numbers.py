"""Python's own arithmetic, for traced numbers: bools count as integers, and no result is a NumPy scalar."""

import operator
from collections.abc import Callable, Sequence
from math import inf
from typing import Any

import numpy as np

from devicerules.core.bodies import UnrollError
from devicerules.core.bounds import linear
from devicerules.core.context import context
from devicerules.core.graph import note_want_of_data
from devicerules.core.primitive import COMPARISONS, NUMBERS, Traced, detached
from devicerules.core.tracer import Number, Tracer, read
from devicerules.numpy._composing import xp
from devicerules.numpy._operands import INTP
from devicerules.numpy._ufuncs import UFUNCS
from devicerules.rules.vocabulary import op
from devicerules_gpu.devices import CPU
from devicerules_gpu.dtypes import is_floating
from devicerules_gpu.indexing import OVERFLOW
from devicerules_gpu.sizes.size import as_number

_LIMIT = 0.9999 * 2.0**63
_KEEPING_BOOLS = frozenset({*COMPARISONS.values(), "bitwise_and", "bitwise_or", "bitwise_xor"})


def is_number(x: Any) -> bool:
    return type(x) is Number or type(x) in NUMBERS


def operate(name: str, *numbers: Any) -> Number:
    """The operator that stands for the ufunc `name`."""
    numbers = tuple(map(as_number, numbers)) if context.dimensions else numbers
    if name not in _KEEPING_BOOLS:
        numbers = tuple(map(_counted, numbers))
    if name == "power" and _may_be_negative_integer(numbers[1]):
        return operate(name, numbers[0], numbers[1] * 1.0)
    if name == "power" and _is_root_of_negative(*numbers):
        return operate(name, numbers[0] + 0j, numbers[1])
    result = Number(read(UFUNCS[name](*numbers)))
    return _within_range(name, numbers, result) if context.enclosing and name in _GROWING else result


_GROWING: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "subtract": operator.add,
    "multiply": operator.mul,
    "power": operator.pow,
    "left_shift": lambda x, y: x * 2.0**y,
}
"""How large each result can be, from the sizes of its operands."""


def _within_range(name: str, numbers: Sequence[Any], result: Number) -> Number:
    """Python's integers have no limit, and a loop soon takes them past ours."""
    if result._like.dtype.kind != "i":
        return result
    sizes = [np.float64(max(map(abs, linear(x if type(x) is int else read(x)).span()))) for x in numbers]
    with np.errstate(all="ignore"):
        size = _GROWING[name](*sizes)
    if size < _LIMIT or not min(sizes) or (name in ("add", "subtract") and min(sizes) < 1 << 20):
        return result
    if max(sizes) < inf:
        raise UnrollError(f"{name}: a Python integer may outgrow 64 bits.", "Compute with floats.")
    floats = [abs(xp.asarray(x, np.float32)) for x in numbers]
    checked = read(result + xp.zeros(1, INTP)[xp.where(_GROWING[name](*floats) < _LIMIT, 0, OVERFLOW)])
    getattr(context.graph, "unchecked", {})[checked] = read(result)
    return Number(checked)


def _counted(x: Any) -> Any:
    if type(x) is Number:
        return Number(op.cast(read(x), INTP)) if x._like.dtype.kind == "b" else x
    return int(x) if type(x) is bool else x


def _may_be_negative_integer(x: Any) -> bool:
    if type(x) is not Number:
        return type(x) is int and x < 0
    return x._like.dtype.kind == "i" and ((known := at_hand(x)) is None or known < 0)


def _is_root_of_negative(*numbers: Any) -> bool:
    base, exponent = (at_hand(x) if type(x) is Number else x for x in numbers)
    return type(base) in (int, float) and type(exponent) is float and base < 0 < exponent % 1


def at_hand(x: Tracer) -> Any:
    """The Python number that `x` holds; None if that is not known, or is on another device."""
    note_want_of_data()
    value = detached(read(x))
    return None if isinstance(value, Traced) or x._like.device is not CPU else value.item()


def rounded(x: Number, digits: int) -> Number:
    """`round(x, digits)`. Where scaling lands on a half, Python knows on which side the exact number is."""
    if not is_floating(x._like.dtype):
        return Number(read(xp.round(_counted(x), digits)))
    if abs(digits) > (limits := np.finfo(x._like.dtype)).maxexp * 0.3:
        return x if digits > 0 else Number(read(xp.where(xp.isfinite(x), xp.copysign(0.0, x), x)))
    t: Any = Tracer(detached(read(x)))
    scale = 10.0 ** abs(digits)
    with np.errstate(all="ignore"):
        scaled = t * scale if digits >= 0 else t / scale
        excess = _product_error(t, scale) if digits >= 0 else t - scaled * scale
        on_half = (abs(scaled) % 1 == 0.5) & (excess != 0)
        whole = xp.rint(xp.where(on_half, scaled + xp.sign(excess) / 2, scaled))
        result = whole / scale if digits >= 0 else whole * scale
        return Number(read(xp.where(abs(scaled) < 2.0**limits.nmant, result, t)))


def _product_error(x: Any, y: float) -> Any:
    """The exact product less the rounded one, by Dekker's splitting into halves."""
    splitter = 2.0 ** (np.finfo(x.dtype).nmant // 2 + 1) + 1
    high_x, high_y = (part * splitter - (part * splitter - part) for part in (x, xp.full_like(x, y)))
    low_x, low_y = x - high_x, y - high_y
    return high_x * high_y - x * y + high_x * low_y + low_x * high_y + low_x * low_y
