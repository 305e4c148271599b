"""Running products for parallel devices, where stretches are multiplied out before their turn.

A stretch may overflow although no result does. So the factors are scaled by powers of two, which keep every
stretch near 1, and the powers are put back at the end.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from devicerules_gpu.devices.base import Device
from devicerules_gpu.shapes import Array


class Scan:
    def __init__(self, device: Device, factors: Array, axis: int) -> None:
        self.device, self.lib, self.axis = device, device.lib, axis
        self.exp2: Any = device.native("exp2")
        size = self.lib.abs(factors)
        logarithms = self.lib.log2(self.lib.where((size > 0) & (size < np.inf), size, 1))
        self.powers = self.lib.floor(device.cumsum(logarithms, axis) + 0.5)
        self.bound = float(np.finfo(device.spec(size).dtype).maxexp - 4)
        self.factors = self._scaled(factors, self._delayed(self.powers) - self.powers)

    def products(self, cumprod: Callable[..., Array]) -> Array:
        return self._scaled(cumprod(self.factors, axis=self.axis), self.powers)

    def recurrence(self, terms: Array) -> Array:
        """The rule of that name, by doubling the reach of each sum."""
        stretches, reach = (
            self._cut(self.factors, 1, None),
            1,
        )  # of `reach` factors, ending at `reach` or later
        while reach < terms.shape[self.axis] - 1:
            powers = self._cut(self.powers, reach, None) - self._cut(self.powers, -reach)
            arriving = self._scaled(self._cut(terms, -reach) * stretches, powers)
            terms = self._joined(self._cut(terms, reach), self._cut(terms, reach, None) + arriving)
            stretches, reach = self._cut(stretches, reach, None) * self._cut(stretches, -reach), 2 * reach
        return self._delayed(terms)

    def _scaled(self, x: Array, power: Array) -> Array:
        """`x * 2**power`, in steps that each fit the dtype."""
        power = self.lib.maximum(self.lib.minimum(power, 3 * self.bound), -3 * self.bound)
        third = self.lib.floor(power / 3 + 0.5)
        step = self.exp2(third)
        return x * step * step * self.exp2(power - 2 * third)

    def _delayed(self, x: Array) -> Array:
        first = self.device.spec(self._cut(x, 1))
        return self._joined(self.device.full(first.shape, first.dtype, 0), self._cut(x, -1))

    def _cut(self, x: Array, *span: int | None) -> Array:
        return x[(slice(None),) * self.axis + (slice(*span),)]

    def _joined(self, *parts: Array) -> Array:
        return self.lib.concatenate(list(parts), axis=self.axis)
