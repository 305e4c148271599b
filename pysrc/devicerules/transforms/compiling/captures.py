"""The graph of a compiled function, which reads the user's arrays only when it runs."""

from collections.abc import Callable, Sequence

import numpy as np

from devicerules.compiler.simplifying import Simplifier
from devicerules.core import locks
from devicerules.core.graph import Node
from devicerules.core.primitive import Value
from devicerules_gpu.devices import Device
from devicerules_gpu.errors import TracerError, users_line

_CHECKED_BYTES = 1 << 28


class _Capture:
    """A plain array that the trace has used. It must not change before the graph reads it."""

    def __init__(self, node: Node, array: Value) -> None:
        self.node, self.array, self.line = node, array, users_line()
        self._unchanged, self._uses = locks.comparison(array), 1

    def use(self) -> None:
        """A loop may read a large array row by row, so that is checked at fewer and fewer of its uses."""
        self._uses += 1
        if self._uses * self.array.nbytes <= _CHECKED_BYTES or self._uses.bit_count() == 1:
            self.check()

    def check(self) -> None:
        if not self._unchanged():
            raise TracerError(
                f"A plain array ({self.node.like}) was overwritten after a compiled function had used it. "
                "That write would not be repeated by later calls.",
                "Make it inside the function with xp.zeros(...), or pass it as an argument.",
                self.line,
            )


class CapturingGraph(Simplifier):
    def __init__(
        self, device: Device, on_capture: Callable[[Value], None], on_read: Callable[[Value], None]
    ) -> None:
        super().__init__(device)
        self._on_read = on_read
        self._on_capture, self._checked = on_capture, dict[int, _Capture]()

    def borrow(self, array: Value) -> None:
        self._on_capture(array)

    def depend_on(self, array: Value) -> None:
        self._on_read(array)

    def capture(self, value: Value) -> Node:
        node = super().capture(value)
        if not isinstance(value, np.generic):
            self._on_capture(value)
            if id(value) in self._checked:
                self._checked[id(value)].use()
            else:
                self._checked[id(value)] = _Capture(node, value)
        return node

    def needed_for(self, outputs: Sequence[Node]) -> list[Node]:
        for capture in self._checked.values():
            capture.check()
        return super().needed_for(outputs)

    def close(self) -> None:
        super().close()
        self._on_capture = self._on_read = lambda array: None
        self._checked = {}
