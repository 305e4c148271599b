"""From 64 random bits to a number of some distribution, with the same bits on every device.

A library's `log` differs between devices in its last digits. So these use only what IEEE 754 rounds in one
way: arithmetic and the square root. Each reads the bits as a fraction, and inverts a distribution function.
"""

from collections.abc import Sequence
from math import sqrt

import numpy as np

from devicerules.core.primitive import Value
from devicerules.rules.indivisible import Indivisible
from devicerules.rules.threefry import BLOCK, Words, words_of
from devicerules.rules.vocabulary import op
from devicerules_gpu.dtypes import SINGLE
from devicerules_gpu.shapes import DType

DOUBLE = np.dtype(np.float64)

_LOG_2 = 0.6931471805599453
_SERIES_TERMS = {SINGLE: 5, DOUBLE: 11}

# sqrt(2) erfinv(v) / v as a ratio of polynomials in sqrt(16 - log(1 - v**2)) - 4, lowest powers first.
# They are least-squares fits for 1 - v**2 > exp(-45), with relative errors of 2e-8 and 2e-16.
_QUANTILE = {
    SINGLE: (
        (1.2533141494926965, 3.747705694899878, 6.786821325790353, 8.968429366184445, 8.732309551781489,
         6.104720391798706, 3.5624416745756355, 0.4720057454147078),
        (1.0, 0.8958443704730623, 2.4428574246185533, 2.200774531920307, 1.766239679081806,
         1.2538406148514813, 0.3314699627166204),
    ),
    DOUBLE: (
        (1.2533141373155001, 2.497915813224861, 5.909185633873944, 8.57869689774802, 10.679797732644605,
         10.752996387114413, 9.078880291392121, 6.486525507999665, 4.018269081411401, 2.1865073870314276,
         1.0264689261032325, 0.39025634056969055, 0.13984193238128237, 0.04630465589228657,
         0.004212487539262662),
        (1.0, -0.10134664083581926, 3.8312581398295906, 0.07224820536026422, 5.1405163452311164,
         0.6296932460218914, 3.0515796469692322, 0.6556895728076222, 0.9491904091602446,
         0.2689757977208688, 0.17186428993962474, 0.04344108573018768, 0.020891378309954647,
         0.0029780664731577423),
    ),
}  # fmt: skip


def rounded_product(x: Value, y: Value, dtype: DType) -> Value:
    """`x * y`. MLX's compilers may fuse a product with the sum that takes it, but not through a minimum."""
    return op.minimum(x * y, float(np.finfo(dtype).max))


def unit(block: Value, dtype: DType) -> Value:
    """Uniform in [0, 1), with as many digits as a number between 1 and 2 has."""
    digits = np.finfo(dtype).nmant
    leading = op.cast(op.right_shift(block, 64 - digits), np.dtype(f"i{dtype.itemsize}"))
    return op.cast(leading, dtype) * 2.0**-digits


@Indivisible
def gaussian(block: Value, dtype: DType) -> Value:
    words = words_of(block)
    is_negative = op.right_shift(words[0], 31) == 0
    high, low = (op.where(is_negative, word, op.invert(word)) for word in words)
    tails = 2 * _fraction((high, low), dtype)
    inside = rounded_product(tails, 2 - tails, dtype)
    depth = op.sqrt(16 + _minus_log(inside, 1 - inside, dtype)) - 4
    above, below = (_polynomial(coefficients, depth, dtype) for coefficients in _QUANTILE[dtype])
    return rounded_product(op.where(is_negative, tails - 1, 1 - tails), above / below, dtype)


@Indivisible
def gumbel(block: Value, dtype: DType) -> Value:
    fraction, rest = (_fraction(words_of(each), dtype) for each in (block, op.invert(block)))
    scaled = _minus_log(fraction, rest, dtype) * 2.0**-6
    return _minus_log(scaled, 1 - scaled, dtype) - 6 * _LOG_2


@Indivisible
def up_to(leading: Value, trailing: Value, last: Value, dtype: DType) -> Value:
    """An integer from 0 to `last`: the whole part of `last + 1` times a fraction of 128 bits."""
    count = last + 1
    low = leading * count
    carry = op.cast(low + _high_product(trailing, count) < low, BLOCK)
    return op.cast(op.where(count == 0, leading, _high_product(leading, count) + carry), dtype)


@Indivisible
def up_to_a_word(block: Value, last: Value, dtype: DType) -> Value:
    """The same for `last < 2**32`, where a fraction of 64 bits is enough."""
    high, low = _halves(block)
    count = last + 1
    return op.cast(op.right_shift(high * count + op.right_shift(low * count, 32), 32), dtype)


def _halves(x: Value) -> Words:
    high, low = words_of(x)
    return op.cast(high, BLOCK), op.cast(low, BLOCK)


def _high_product(x: Value, y: Value) -> Value:
    """The upper 64 of a product's 128 bits."""
    (a, b), (c, d) = _halves(x), _halves(y)
    carry, middle = _halves(a * d + op.right_shift(b * d, 32))
    return a * c + carry + op.right_shift(b * c + middle, 32)


def _fraction(words: Words, dtype: DType) -> Value:
    """The middle of the 2**-64 that the words stand for, so never 0. These products are exact."""
    high, low = (op.cast(word, dtype) for word in words)
    return (high + (low + 0.5) * 2.0**-32) * 2.0**-32


def _minus_log(x: Value, rest: Value, dtype: DType) -> Value:
    """For `x` in (2**-127, 1]. `rest` is `1 - x`, which may have digits that `x` has lost."""
    scaled, exponent = x, x * 0
    for step in (64, 32, 16, 8, 4, 2, 1):
        is_small = scaled < sqrt(2) / 2**step
        scaled = op.where(is_small, scaled * 2.0**step, scaled)
        exponent = op.where(is_small, exponent + step, exponent)
    rest = op.where(exponent == 0, rest, 1 - scaled)
    ratio = rest / (2 - rest)  # -log(scaled) is 2 artanh(ratio)
    series = _polynomial([2 / (2 * k + 1) for k in range(_SERIES_TERMS[dtype])], ratio * ratio, dtype)
    return rounded_product(exponent, _LOG_2, dtype) + rounded_product(ratio, series, dtype)


def _polynomial(coefficients: Sequence[float], x: Value, dtype: DType) -> Value:
    total: Value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = rounded_product(x, total, dtype) + coefficient
    return total
