"""Half precision in LLVM: a value is its 16 bits, and is widened to float32 to be computed with.

LLVM's own `half` and `bfloat` become calls of a library that is not linked, unless the processor has an
instruction for just that conversion. So only float16 to and from float32 is left to LLVM, where it has one.
"""

from typing import Any

import numpy as np

from devicerules_gpu.dtypes import BFLOAT16, FLOAT16, SINGLE, is_half
from devicerules_gpu.ir.loops import BOOL, INT64
from devicerules_gpu.shapes import DType
from devicerules_gpu.targets.cpu.builder import Builder, Value

_SHORT, _WORD = np.dtype(np.uint16), np.dtype(np.uint32)
_REBIAS = (127 - 15) << 23  # from float16's exponent to float32's


class HalfBuilder(Builder):
    def __init__(self, has_avx512: bool, converts_float16: bool) -> None:
        super().__init__(has_avx512)
        self._converts_float16 = converts_float16

    def constant(self, number: Any, dtype: DType = INT64, lanes: int = 0) -> Value:
        if not is_half(dtype):
            return super().constant(number, dtype, lanes)
        bits = super().constant(np.array(number, dtype).view(_SHORT), _SHORT, lanes)
        return Value(self, bits.text, dtype, lanes)

    def apply(self, name: str, *operands: Value) -> Value:
        if name == "select" or not is_half(dtype := operands[0].dtype):
            return super().apply(name, *operands)
        result = super().apply(name, *map(self._widened, operands))
        return result if result.dtype == BOOL else self._narrowed(result, dtype)

    def cast(self, x: Value, dtype: DType) -> Value:
        if x.dtype == dtype:
            return x
        x = self._widened(x) if is_half(x.dtype) else x
        if not is_half(dtype):
            return super().cast(x, dtype)
        return self._narrowed(_rounded_to_odd(x) if x.dtype == np.float64 else self.cast(x, SINGLE), dtype)

    def _widened(self, x: Value) -> Value:
        if x.dtype == FLOAT16 and self._converts_float16:
            half = _half_type(x)
            single = x.type.replace("i16", "float")
            return self.emit(
                f"fpext {half} {self.raw(f'bitcast {x} to {half}')} to {single}", SINGLE, x.lanes
            )
        bits = self.cast(Value(self, x.text, _SHORT, x.lanes), _WORD)
        return self.bitcast(bits << 16 if x.dtype == BFLOAT16 else _from_float16(bits), SINGLE)

    def _narrowed(self, x: Value, dtype: DType) -> Value:
        """To the nearest, and at a tie to the even."""
        if dtype == FLOAT16 and self._converts_float16:
            half = _half_type(x)
            bits = half.replace("half", "i16")
            return self.emit(f"bitcast {half} {self.raw(f'fptrunc {x} to {half}')} to {bits}", dtype, x.lanes)
        word = _to_bfloat16(x) if dtype == BFLOAT16 else _to_float16(x)
        return Value(self, self.cast(word, _SHORT).text, dtype, x.lanes)


def _half_type(x: Value) -> str:
    return f"<{x.lanes} x half>" if x.lanes else "half"


def _rounding(bits: Value, dropped: int) -> Value:
    """`bits`, such that cutting off the last ones rounds it."""
    return bits + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)


def _to_bfloat16(x: Value) -> Value:
    b = x.builder
    return b.select(x.equals(x), _rounding(b.bitcast(x, _WORD), 16), 0x7FC0_0000) >> 16


def _to_float16(x: Value) -> Value:
    b = x.builder
    size = b.apply("abs", x)
    normal = _rounding(b.bitcast(size, _WORD) - _REBIAS, 13) >> 13
    subnormal = b.bitcast(size + 0.5, _WORD) & 0x7FF  # beside 0.5, the last bit counts 2^-24
    finite = b.select(size < 2.0**-14, subnormal, b.apply("minimum", normal, normal.like(0x7C00)))
    return b.select(x.equals(x), finite, 0x7E00) | ((b.bitcast(x, _WORD) >> 16) & 0x8000)


def _from_float16(bits: Value) -> Value:
    b, size = bits.builder, bits & 0x7FFF
    subnormal = b.bitcast(b.cast(size, SINGLE) * 2.0**-24, _WORD)
    normal = (size << 13) + b.select(size < 0x7C00, size.like(_REBIAS), 2 * _REBIAS)
    return b.select(size < 0x400, subnormal, normal) | ((bits & 0x8000) << 16)


def _rounded_to_odd(x: Value) -> Value:
    """A float64 as the float32 that rounds on as it would itself: one that is not exact ends in a 1."""
    b = x.builder
    nearest = b.cast(x, SINGLE)
    back = b.cast(nearest, x.dtype)
    cut = b.bitcast(nearest, _WORD) - b.cast(b.apply("abs", back) > b.apply("abs", x), _WORD)
    return b.bitcast(cut | b.cast(~back.equals(x), _WORD), SINGLE)
