"""Whether arrays share memory, found without comparing every pair."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from devicerules_gpu.devices import device_of_type


def is_any_shared(chosen: Iterable[int], values: Sequence[Any]) -> bool:
    """Whether a write to one of the chosen values could change another of them."""
    chosen = set(chosen)
    names = Counter(map(id, values))
    if any(names[id(values[k])] > 1 for k in chosen):
        return True
    by_owner = defaultdict(list)
    for k, x in enumerate(values):
        if device_of_type(type(x)) and not isinstance(x, np.generic):
            by_owner[_owner(x)].append(k)
    if None in by_owner:  # foreign memory may be anyone's
        by_owner = defaultdict(list, {None: [k for group in by_owner.values() for k in group]})
    return any(len(group) > 1 and _overlap(chosen, group, values) for group in by_owner.values())


def set_apart(results: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """The results, with a copy in place of each that shares memory with another of either."""
    values = [*results, *others]
    arrays = [k for k, x in enumerate(results) if device_of_type(type(x)) and not isinstance(x, np.generic)]
    for k in arrays if is_any_shared(arrays, values) else ():
        if is_any_shared([k], values):
            values[k] = device_of_type(type(values[k])).writable(values[k])  # type: ignore[union-attr]
    return values[: len(results)]


def _owner(x: Any) -> int | None:
    base = getattr(x, "base", None)
    if base is None:
        return id(x) if not isinstance(x, np.ndarray) or x.flags.owndata else None
    return _owner(base) if device_of_type(type(base)) else None


def _overlap(chosen: set[int], group: list[int], values: Sequence[Any]) -> bool:
    """Sweep through memory, and compare each array only with those that have begun and not yet ended."""
    begun: list[tuple[float, int]] = []
    for (start, end), k in sorted([(_bounds(values[k]), k) for k in group]):
        begun = [(stop, other) for stop, other in begun if stop > start]
        device: Any = device_of_type(type(values[k]))
        if any((k in chosen or j in chosen) and device.overlap(values[k], values[j]) for _, j in begun):
            return True
        begun.append((end, k))
    return False


def _bounds(x: Any) -> tuple[float, float]:
    if isinstance(x, np.ndarray):
        return byte_bounds(x)
    if not hasattr(x, "__cuda_array_interface__") or not x.flags.c_contiguous:
        return 0, float("inf")
    return x.data.ptr, x.data.ptr + x.nbytes
