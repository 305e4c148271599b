"""What the running thread is in the middle of, and what lower folders may ask of the levels there."""

import threading
from collections.abc import Sequence
from typing import Any, Protocol

from devicerules.core.primitive import Arguments, Formula, Level, Operation, Statics, Value
from devicerules_gpu.devices import CPU, Device
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.errors import Line
from devicerules_gpu.sizes.dimensions import Dimensions


class RunningTape(Level, Protocol):
    """See `autodiff/tape.py`."""

    quick: bool

    def mark_checkpoint(self, is_start: bool) -> None: ...


class RunningGraph(Level, Protocol):
    """See `core/graph.py`."""

    inlines: bool
    wanted_data: bool

    def constant(self, value: Value) -> Value: ...
    def capture(self, value: Value) -> Value: ...
    def borrow(self, array: Value) -> None: ...
    def lifted(self, x: Value) -> Value: ...
    def source(self, operation: Operation, like: Spec, *statics: object) -> Value: ...
    def forget_duplicates(self) -> None: ...
    def effect(
        self, operation: Operation, operands: Sequence[Value], statics: Statics, likes: Sequence[Spec]
    ) -> Sequence[Value]: ...


class Context(threading.local):
    device: Device | None = None
    """The inputs' device while any transform runs; new arrays are made there."""
    home: Device = CPU
    """Where they are made otherwise. A transform of a module runs on plain arrays, and sets only this."""
    tape: RunningTape | None = None
    """The tape that is recording, if reverse mode is the innermost transform."""
    graph: RunningGraph | None = None
    """The graph that is recording, such as that of `compile`."""
    enclosing: float = 0
    """The depth of the innermost body that is recording. The levels outside it leave their work to it."""
    overwritten: dict[Any, Any] | None = None
    """While a user's body is traced: the stores that it writes to, and what they held before."""
    order = 0
    """How many derivatives are being taken."""
    mapping = False
    """Whether a `vmap` is running."""
    program: Any = None
    """While a `differentiable` function runs: see `frontend/program.py`."""
    recorder: Formula | None = None
    """Under `julia.live()`: runs and records a tape's operations in its place."""
    dimensions: Dimensions | None = None
    """While a function is exported."""
    attributing = False
    origin: Line | None = None
    """See `core/origins.py`."""
    debugging = False
    fusing = True
    """Whether eager mode may use the compiler's kernels."""


context = Context()


def enclosed(operation: Operation, arguments: Arguments) -> Value:
    """For a level outside `context.enclosing`."""
    assert context.graph is not None
    return context.graph.apply(operation, arguments)
