"""Points all over a dtype's range, and the derivatives there, by differences in as many bits as it takes."""

import functools
import itertools
from dataclasses import dataclass, replace
from typing import Any

import mpmath as mp
import numpy as np

from .references import Reference, each

STEP = mp.ldexp(1, -100)
MOST_BITS = 10_000  # only a value far beyond any dtype needs more
REGIONS = 16
GRID = list(itertools.product((-1, 0, 1), repeat=2))


def _real(rng, dtype, region=None):
    """Tiny, huge, saturating, next to 1 or ordinary, of either sign. Without a region it may be zero."""
    if region is None:
        return _real(rng, dtype, rng.integers(REGIONS)) if rng.random() > 0.03 else 0
    limits = np.finfo(dtype)
    sizes = [
        2.0 ** rng.uniform(limits.minexp, limits.minexp / 2),
        2.0 ** rng.uniform(limits.maxexp / 2, limits.maxexp - 0.01),
        2.0 ** rng.uniform(limits.minexp / 2, limits.maxexp / 2),
        rng.uniform(0, 0.75 * limits.maxexp),
        rng.uniform(0.2, 1) * limits.nmant,
        1 + rng.choice([-1, 1]) * 2.0 ** -rng.uniform(2, limits.nmant),
        rng.uniform(0, 1),
        rng.uniform(1, 8),
    ]
    return sizes[region % REGIONS // 2] * (-1) ** region


def _number(rng, dtype, region=None):
    size = _real(rng, dtype, region)
    if dtype.kind != "c":
        return size
    parts = [size or 1, _real(rng, dtype) or 1]  # off the axes, where the cuts are
    return (
        complex(*rng.permutation(parts)) / 2
        if rng.random() < 0.5
        else size * np.exp(2j * np.pi * rng.random())
    )


def drawn(rng, sample, dtype, kind, region):
    """An operand in place of the sample's."""
    if sample.dtype == bool or (kind == "matrices" and not sample.ndim):
        return sample.astype(bool if sample.dtype == bool else np.finfo(dtype).dtype)
    dtype = dtype if sample.dtype.kind == "c" else np.finfo(dtype).dtype
    if kind == "numbers":
        return np.array(_number(rng, dtype, region), dtype)
    limits = np.finfo(dtype)
    scale = 2.0 ** (rng.uniform(limits.minexp + 12, limits.maxexp - 12) / rng.choice([1, 2, 3]))
    if kind == "matrices" or rng.random() < 0.3:
        return np.asarray(sample * rng.uniform(0.98, 1.02, sample.shape) * scale, dtype)
    return np.array([_number(rng, dtype) for _ in range(sample.size)], dtype).reshape(sample.shape)


def exactly(x):
    return (
        x if x.dtype == bool else np.asarray(each(mp.mpmathify)(x.astype(np.result_type(x, float))), object)
    )


@dataclass(frozen=True)
class Point:
    """Two directions, each in one operand, and a weight on the result. Each is zero but for one element."""

    reference: Reference
    operands: tuple[np.ndarray, ...]
    statics: tuple[Any, ...]
    moved: tuple[int, int]
    directions: tuple[np.ndarray, ...]
    weight: np.ndarray = None
    nudges: tuple[np.ndarray, ...] = ()

    @property
    def limits(self):
        return np.finfo(self.directions[0].dtype)

    def evaluate(self, *steps):
        operands = list(map(exactly, self.operands))
        for k, nudge in enumerate(self.nudges):
            if self.operands[k].dtype != bool:
                operands[k] = np.asarray(operands[k] + exactly(nudge), object)
        for k, direction, step in zip(self.moved, self.directions, steps):
            operands[k] = np.asarray(operands[k] + exactly(direction) * step, object)
        if self.reference.kind == "numbers":
            operands = [x.item() for x in operands]
        return np.asarray(self.reference.value(*operands, *self.statics), object)

    def extent(self, which):
        """The size of what a direction moves."""
        x, direction = self.operands[self.moved[which]], self.directions[which]
        sizes = abs(x if self.reference.kind == "matrices" else x[direction != 0])
        return mp.mpf(float(sizes.max() or self.limits.tiny))

    def _step(self, which):
        if self.reference.kind == "matrices":
            return self.extent(which) * STEP
        moved = self.operands[self.moved[which]][self.directions[which] != 0]
        parts = abs(np.concatenate([moved.real, moved.imag]))
        return STEP * float(min(parts[parts > 0], default=self.limits.tiny).clip(max=1))

    @functools.cached_property
    def value(self):
        with mp.workprec(200 + 2 * self.limits.maxexp * (self.reference.kind != "matrices")):
            return self.evaluate()

    @functools.cached_property
    def derivatives(self):
        """The weighted element's slope and second derivative. Each is None if it is not to be judged:
        at a kink, or if it overflows for some element, or a derivative before it does.
        """
        steps, (at,) = (self._step(0), self._step(1)), np.flatnonzero(self.weight)
        bits = 320 + int(max(mp.log(self.extent(k) / steps[k] * STEP, 2) for k in (0, 1)))
        # mpmath's errors are absolute in complex functions, and in a logarithm of a number near 1.
        unit = self.reference.kind == "arrays" or (self.reference.kind, self.directions[0].dtype.kind) == (
            "numbers",
            "c",
        )
        while True:
            with mp.workprec(bits):
                f = {(a, b): self.evaluate(a * steps[0], b * steps[1]).ravel() for a, b in GRID}
                sides = [(f[1, 0], f[-1, 0]), (f[0, 1], f[0, -1])]
                slope, other = [(up - down) / (2 * step) for (up, down), step in zip(sides, steps)]
                second = (f[1, 1] - f[1, -1] - f[-1, 1] + f[-1, -1]) / (4 * steps[0] * steps[1])
                noise = mp.ldexp(max(*(abs(y[at]) for y in f.values()), unit), 12 - bits)
                bends = [(abs(up + down - 2 * f[0, 0])[at], abs(up - down)[at]) for up, down in sides]
            if any(bend > rise / 2**30 + noise for bend, rise in bends) or bits > MOST_BITS:
                return None, None
            sizes = [(slope[at], self.floor(1), steps[0]), (second[at], self.floor(2), steps[0] * steps[1])]
            tiny, eps = float(self.limits.tiny), float(self.limits.eps)
            if all(noise / step <= max(abs(x), floor, tiny) * eps for x, floor, step in sizes):
                break
            bits *= 2
        if not self._fits(slope):
            return None, None
        return slope[at], second[at] if all(map(self._fits, (f[0, 0], other, second))) else None

    def _fits(self, ys):
        is_real = self.weight.dtype.kind != "c"
        return all(abs(y) < float(self.limits.max) / 4 and not (is_real and mp.im(y)) for y in ys)

    def floor(self, order, at=None):
        """A matrix's small elements are known only as well as the large ones of their row."""
        if self.reference.kind != "matrices":
            return 0
        row = (at or np.argwhere(self.weight)[0].tolist())[:-1]
        return abs(self.value[tuple(row)]).max() / mp.fprod(map(self.extent, range(order)))

    @functools.cached_property
    def neighbours(self):
        """Points a rounding away. How far their answers differ is how well any method can know this one's."""
        rng = np.random.default_rng(0)

        def nudge(x):
            # No whole number of roundings, which a period could happen to divide.
            sizes = rng.uniform(0.5, 1, (2, *x.shape)) * rng.choice([-1, 1], (2, *x.shape))
            along, across = sizes * float(self.limits.eps)
            if x.dtype.kind == "c":
                return np.asarray(x.real * along + 1j * (x.imag * across))
            return np.asarray(np.maximum(abs(x), self.reference.resolution) * along)

        return [replace(self, nudges=tuple(map(nudge, self.operands))) for _ in range(4)]


def one_hot(rng, shape, dtype, among=None):
    x = np.zeros(shape, dtype)
    x.flat[rng.choice(x.size if among is None else among)] = (
        rng.choice([1, 1j, 0.6 + 0.8j]) if dtype.kind == "c" else 1
    )
    return x


def point(rng, reference, samples, statics, dtype, moved, result, region):
    """A point inside the rule's domain. `result` is the dtype of the rule's value.

    An elementwise rule's first moved operand lies in the region, if the domain reaches there.
    """
    for attempt in range(500):
        regions = [region if k == moved[0] and attempt < 4 else None for k in range(len(samples))]
        operands = tuple(drawn(rng, x, dtype, reference.kind, at) for x, at in zip(samples, regions))
        directions = tuple(one_hot(rng, operands[k].shape, operands[k].dtype) for k in moved)
        if moved[0] == moved[1] and rng.random() < 0.4:
            directions = directions[:1] * 2
        found = Point(reference, operands, statics, moved, directions)
        try:
            if not all(mp.isfinite(y) and (result.kind == "c" or mp.im(y) == 0) for y in found.value.flat):
                continue
            with mp.workprec(200):
                change = found.evaluate(found.extent(0) / 1024) != found.evaluate()
            among = np.flatnonzero(change)
            found = replace(
                found, weight=one_hot(rng, found.value.shape, result, among if among.size else None)
            )
            found.derivatives  # noqa: B018  (it may step outside the domain)
            return found
        except (ZeroDivisionError, ValueError, TypeError):  # a pole, or an order among complex numbers
            continue
    raise AssertionError("No point was inside the reference's domain.")
