"""The memory that a compiled function's plans keep their temporaries in, reused from call to call."""

import numpy as np

from devicerules_gpu.kernels.memory import ALIGNMENT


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
