"""Finite differences that know how far they can be trusted."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from devicerules.testing.comparison import largest

_BETWEEN = (np.pi / 10, -np.log(2))
"""The fractions of a step at which the function is compared with a parabola. They have every digit."""


class Estimate(NamedTuple):
    value: np.ndarray
    doubt: np.ndarray
    """A bound on each element's error. At a kink it spans both slopes, and it is infinite if unknown."""


class _Probe(NamedTuple):
    """What one length of step finds, for each element of the result."""

    value: np.ndarray
    doubt: np.ndarray
    changed: np.ndarray
    rough: np.ndarray
    """Far from a line, and not by rounding: the step may have jumped a pole or a period."""


@dataclass
class Differences:
    """The derivatives of `f`, from a vector to a vector, at `point`, where its value is `centre`."""

    f: Callable[[np.ndarray], np.ndarray]
    point: np.ndarray
    centre: np.ndarray
    eps: float

    def along(self, direction: np.ndarray) -> Estimate:
        """If no one step suits all the elements, those of like size move together, and the slopes add."""
        whole = self._probe(direction, 1)
        if self._is_sharp(whole):
            return Estimate(whole.value, whole.doubt)
        sizes = np.where(np.isfinite(self.point) & (self.point != 0), np.abs(self.point), 1)
        bands = np.round(np.log2(sizes) / 4)
        parts = [direction * (bands == band) for band in np.unique(bands[direction != 0])]
        if len(parts) < 2:
            return self._refined(direction, whole)
        values, doubts = zip(*[self._refined(part, self._probe(part, 1)) for part in parts])
        return Estimate(np.sum(values, axis=0), np.sum(doubts, axis=0))

    @cached_property
    def _unseen(self) -> np.ndarray:
        """The change that a result can hide, if it is a difference of moderate terms like the input."""
        return np.minimum(_grain(self.centre[None]), self.eps * min(largest(self.point), 64))

    def _size(self, direction: np.ndarray) -> float:
        return largest(self.point[direction != 0])

    def _is_sharp(self, probe: _Probe) -> bool:
        return not probe.rough.any() and bool(
            np.all(probe.doubt <= 64 * self.eps**0.67 * largest(probe.value))
        )

    def _refined(self, direction: np.ndarray, usual: _Probe) -> Estimate:
        """The usual estimate, but for the elements where a step in proportion to the input does better."""
        size = self._size(direction)
        if size == 0 or 0.5 < size < 2 or self._is_sharp(usual):
            return Estimate(usual.value, usual.doubt)
        other = self._probe(direction, size)
        agree, sharper = (
            np.abs(other.value - usual.value) <= other.doubt + usual.doubt,
            other.doubt < usual.doubt,
        )
        if size < 1:  # a shorter step sees finer features, unless rounding swallows it
            better = other.changed & (sharper | usual.rough | ~agree)
        else:
            better = sharper & agree & ~other.rough
        return Estimate(
            np.where(better, other.value, usual.value), np.where(better, other.doubt, usual.doubt)
        )

    def _probe(self, direction: np.ndarray, scale: float) -> _Probe:
        """With the step that suits a function whose features are `scale` wide."""
        eps, size = self.eps, self._size(direction)
        # The cube root balances truncation against rounding, and a power of two is added exactly.
        balanced = scale * (eps * max(1, size / scale)) ** (1 / 3)
        step = float(2.0 ** np.round(np.log2(max(balanced, 16 * eps * size))))
        far_up, up, down, far_down, *between = changes = [
            self.f(self.point + t * step * direction) - self.centre for t in (1, 0.5, -0.5, -1, *_BETWEEN)
        ]
        far, near = (far_up - far_down) / (2 * step), (up - down) / step
        kink = np.abs(4 * (up + down) - (far_up + far_down)) / step
        # Cancellation inside `f` makes more noise than its result's size explains, so it is measured too.
        noise = [np.abs(y - t * step * near - 2 * t * t * (up + down)) for t, y in zip(_BETWEEN, between)]
        misfit = 3 * np.abs(far - near) + kink + 4 * np.max(noise, axis=0) / step
        rounding = 4 * eps * (np.abs(self.centre) + size * np.abs(near)) / step
        changed = np.any(changes, axis=0)
        doubt = misfit + rounding + 2 * np.where(changed, _grain(np.array(changes)), self._unseen) / step
        known = np.isfinite(doubt)
        return _Probe(
            value=np.where(known, (4 * near - far) / 3, 0),
            doubt=np.where(known, doubt, np.inf),
            changed=changed,
            rough=misfit > np.maximum(np.abs(near) / 4, 4 * rounding),
        )


def _grain(rows: np.ndarray) -> np.ndarray:
    """The last binary digit in use in each column. A difference of larger terms keeps their spacing."""
    parts = np.concatenate([rows.real, rows.imag])
    fractions, exponents = np.frexp(np.where(np.isfinite(parts), parts, 0))
    digits = (fractions * 2**53).astype(np.int64)
    finest = np.min(np.ldexp(digits & -digits, exponents - 53), axis=0, initial=np.inf, where=digits != 0)
    return np.where(np.isfinite(finest), finest, 0)
