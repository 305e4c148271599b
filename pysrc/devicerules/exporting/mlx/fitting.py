"""Finds a formula for a number from its values at several sizes. The values far outnumber its constants."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

from devicerules_gpu.sizes.size import Length

_GREATEST_DIVISOR = 64


class Fitter:
    def __init__(self) -> None:
        self._known: dict[tuple[int, ...], Length] = {}
        """The lengths that arrays have had so far, by their values."""

    def learn(self, length: Length, values: tuple[int, ...]) -> None:
        if len(set(values)) > 1:
            self._known.setdefault(values, length)

    def _candidates(self) -> Iterator[tuple[Sequence[int], Callable[[], Length]]]:
        """Those, and their products and sums. Each is made only if it fits."""
        yield from [(values, lambda n=n: n) for values, n in self._known.items()]
        for count, join in ((2, math.prod), (2, sum), (3, math.prod)):
            for parts in itertools.combinations_with_replacement(self._known.items(), count):
                values, lengths = zip(*parts)
                yield list(map(join, zip(*values))), lambda join=join, lengths=lengths: join(lengths)  # type: ignore[misc]

    def whole(self, values: Sequence[int]) -> Length | None:
        """As `(a * n + b) // d`."""
        if len(set(values)) == 1:
            return values[0]
        if (known := self._known.get(tuple(values))) is not None:
            return known
        for divisors in ([1], range(2, _GREATEST_DIVISOR + 1)):
            for given, make in self._candidates():
                if found := next(filter(None, (_line(given, values, d) for d in divisors)), None):
                    return (found[0] * make() + found[1]) // found[2]
        return None

    def real(self, values: Sequence[float], epsilon: float) -> Any:
        """As a traced number: `a * (n + b) ** p`, for a few `b` and `p`."""
        if all(x.is_integer() for x in values) and (found := self.whole(list(map(int, values)))) is not None:
            return found
        for (given, make), shift, power in itertools.product(
            self._candidates(), (0, -1, 1), (-1, 1, -0.5, 0.5)
        ):
            if min(given) + shift > 0:
                scales = [x / (n + shift) ** power for x, n in zip(values, given)]
                scale = sum(scales) / len(scales)
                if all(abs(x - scale) <= 2 * epsilon * abs(scale) for x in scales):
                    return (1.0 if abs(scale - 1) <= epsilon else scale) * (1.0 * (make() + shift)) ** power
        return None


def _line(given: Sequence[int], values: Sequence[int], divisor: int) -> tuple[int, int, int] | None:
    """None also if several lines fit, since they would part at other sizes."""
    (low, first), *_, (high, last) = sorted(zip(given, values))
    if low == high:
        return None
    slope = round(Fraction((last - first) * divisor, high - low))
    offsets = [y * divisor - slope * x for x, y in zip(given, values)]
    return (slope, max(offsets), divisor) if slope and max(offsets) == min(offsets) + divisor - 1 else None
