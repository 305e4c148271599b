"""Memory that is reused from call to call: for a plan's temporaries, and for large results."""

import os
import sys
import threading
import weakref

import numpy as np

from devicerules_gpu.ir.memory import ALIGNMENT
from devicerules_gpu.shapes import DType, Shape

WORTH_REUSING = 1 << 18  # bytes
_MOST_BYTES, _MOST_ARRAYS = 1 << 28, 64


class Workspaces:
    """One for each call that is running, so that threads and nested calls do not collide."""

    def __init__(self) -> None:
        self._idle: list[np.ndarray] = []
        self.give_back = self._idle.append

    def take(self, size: int) -> np.ndarray:
        try:
            workspace = self._idle.pop()
            if len(workspace) >= size:
                return workspace
            del workspace
            size += size // 8  # sizes are changing, so leave room for the next
        except IndexError:
            pass
        memory = np.empty(size + ALIGNMENT, np.uint8)
        return memory[-memory.ctypes.data % ALIGNMENT :]


class Results:
    """Large result arrays, handed out again once nothing refers to them.

    Fresh memory costs a page fault for each page, which takes longer than most kernels take to fill it.
    """

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._arrays: list[np.ndarray] = []  # the one handed out last comes last
        self._lock = threading.Lock()

    def take(self, shape: Shape, dtype: DType) -> np.ndarray:
        with self._lock:
            arrays = self._arrays
            for k in reversed(range(len(arrays))):
                # A view counts too, as it refers to its base.
                if (
                    arrays[k].shape == shape
                    and arrays[k].dtype == dtype
                    and _references(arrays, k) == _UNUSED
                ):
                    array = arrays.pop(k)
                    if array.flags.carray and not weakref.getweakrefcount(array):
                        break
            else:
                array = np.empty(shape, dtype)
            arrays.append(array)
            held = sum([x.nbytes for x in arrays])
            while held > _MOST_BYTES or len(arrays) > _MOST_ARRAYS:
                held -= arrays.pop(0).nbytes
            return array


def _references(arrays: list[np.ndarray], k: int) -> int:
    return sys.getrefcount(arrays[k])


_UNUSED = _references([np.empty(1)], 0)
results = Results()
