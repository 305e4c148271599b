"""Two ways to be sure that a plain array stays as it is: compare it with a copy, or make it read-only."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from devicerules_gpu.devices import CPU, device_of_type
from devicerules_gpu.dtypes import is_numeric
from devicerules_gpu.targets.cpu.comparing import have_same_bits

SMALL = 1 << 16
"""Up to this many bytes, a copy costs next to nothing."""

_SAMPLES = 1 << 10
_WORTH_A_KERNEL = 1 << 22  # bytes


def comparison(array: Any) -> Callable[[], bool]:
    """A function that tells whether `array` still is as it is now. On a GPU, it reads the host."""
    shape, dtype = array.shape, array.dtype
    device = device_of_type(type(array)) or CPU
    if device is not CPU:
        kept = device.writable(array)

        def has_same_elements() -> bool:
            return bool(device.download(((array == kept) | ((array != array) & (kept != kept))).all()))

    elif array.nbytes <= SMALL or not is_numeric(dtype) or dtype.itemsize > 8:
        kept = np.asarray(array).tobytes()

        def has_same_elements() -> bool:
            return np.asarray(array).tobytes() == kept

    else:
        kept = CPU.snapshot(np.asarray(array))  # all who compare with one array share this copy

        def has_same_elements() -> bool:
            if array.nbytes >= _WORTH_A_KERNEL and array.flags.c_contiguous:
                return have_same_bits(np.asarray(array), kept)
            return CPU.snapshot(np.asarray(array)) is kept

    return lambda: array.shape == shape and array.dtype == dtype and has_same_elements()


_holders: Counter[int] = Counter()
_mutex = threading.Lock()


class Lock:
    """Makes a large NumPy array read-only, and its base too if it views all of that.

    Views that were made earlier stay writable, and cannot be found. A sample of the elements shows a write
    through one of those, unless it is to very few of them.
    """

    def __init__(self, array: np.ndarray) -> None:
        self._array, self._held = array, list[np.ndarray]()
        self._sample = self._sampled()
        owner = array if array.base is None else array.base
        if not isinstance(owner, np.ndarray) or not owner.flags.owndata:
            return  # NumPy would not make it writable again
        with _mutex:  # threads may hold one array at the same time
            if owner.flags.writeable or id(owner) in _holders:
                for each in [array, owner][: 1 + (owner is not array and owner.nbytes == array.nbytes)]:
                    if each.flags.writeable or id(each) in _holders:
                        _holders[id(each)] += 1
                        each.setflags(write=False)
                        self._held.append(each)

    def _sampled(self) -> bytes:
        return self._array.flat[:: self._array.size // _SAMPLES | 1].tobytes()

    def release(self) -> bool:
        """Whether the array is as it was."""
        with _mutex:
            for array in reversed(self._held):
                _holders[id(array)] -= 1
                if not _holders[id(array)]:
                    del _holders[id(array)]
                    _unlock(array)
        return self._sampled() == self._sample


def _unlock(array: np.ndarray) -> None:
    """NumPy lets a view be writable only if its base is, and another thread may still hold that."""
    if isinstance(base := array.base, np.ndarray) and not base.flags.writeable:
        base.setflags(write=True)
        array.setflags(write=True)
        base.setflags(write=False)
    else:
        array.setflags(write=True)


def are_held() -> bool:
    return bool(_holders)
