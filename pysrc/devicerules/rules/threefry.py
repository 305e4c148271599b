"""Threefry-2x32 with 20 rounds, from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3"."""

from devicerules.core.primitive import Value
from devicerules.rules.vocabulary import op

Words = tuple[Value, Value]

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def threefry(key: Words, counter: Words) -> Words:
    """Two random words for each counter. All are uint32 values of one rank, which broadcast."""
    schedule = (*key, op.bitwise_xor(op.bitwise_xor(*key), _PARITY))
    x, y = op.add(counter[0], key[0]), op.add(counter[1], key[1])
    for group in range(1, 6):
        for count in _ROTATIONS[1 - group % 2]:
            x = op.add(x, y)
            y = op.bitwise_xor(x, op.bitwise_or(op.left_shift(y, count), op.right_shift(y, 32 - count)))
        x, y = op.add(x, schedule[group % 3]), op.add(y, op.add(schedule[(group + 1) % 3], group))
    return x, y
