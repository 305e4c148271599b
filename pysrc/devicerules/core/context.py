"""What the running thread is in the middle of."""

import threading
from typing import Any

from devicerules_gpu.devices import Device


class Context(threading.local):
    device: Device | None = None
    """The inputs' device while any transform runs; new arrays are made there."""
    tape: Any = None
    """The tape that is recording, if reverse mode is the innermost transform."""
    graph: Any = None
    """The graph that is recording, such as that of `compile`."""
    recorder: Any = None
    """Under `julia.live()`: runs and records a tape's operations in its place."""
    debugging = False
    fusing = True
    """Whether eager mode may use the compiler's kernels."""


context = Context()
