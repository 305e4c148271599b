"""Threefry-2x32 with 20 rounds, from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3"."""

import numpy as np

from devicerules.core.primitive import Value
from devicerules.rules.indivisible import Indivisible
from devicerules.rules.vocabulary import op
from devicerules_gpu.shapes import DType

Words = tuple[Value, Value]
"""The high and the low half of 64 bits."""

WORD, BLOCK = np.dtype(np.uint32), np.dtype(np.uint64)

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def threefry(key: Words, counter: Words) -> Words:
    """Two random words for each counter. All are uint32 values of one rank, which broadcast."""
    return words_of(enciphered(*key, *counter, BLOCK))


def words_of(block: Value) -> Words:
    return op.cast(op.right_shift(block, 32), WORD), op.cast(block, WORD)


@Indivisible
def enciphered(k0: Value, k1: Value, c0: Value, c1: Value, dtype: DType) -> Value:
    """Both words in one block."""
    return _joined(*_rounds((k0, k1), (c0, c1)), dtype)


@Indivisible
def random_bits(k0: Value, k1: Value, c0: Value, c1: Value, dtype: DType) -> Value:
    """A block whose high word is the one that JAX draws for this counter."""
    x, y = _rounds((k0, k1), (c0, c1))
    return _joined(op.bitwise_xor(x, y), y, dtype)


def _joined(high: Value, low: Value, dtype: DType) -> Value:
    return op.bitwise_or(op.left_shift(op.cast(high, dtype), 32), op.cast(low, dtype))


def _rounds(key: Words, counter: Words) -> Words:
    schedule = (*key, op.bitwise_xor(op.bitwise_xor(*key), _PARITY))
    x, y = op.add(counter[0], key[0]), op.add(counter[1], key[1])
    for group in range(1, 6):
        for count in _ROTATIONS[1 - group % 2]:
            x = op.add(x, y)
            y = op.bitwise_xor(x, op.bitwise_or(op.left_shift(y, count), op.right_shift(y, 32 - count)))
        x, y = op.add(x, schedule[group % 3]), op.add(y, op.add(schedule[(group + 1) % 3], group))
    return x, y
