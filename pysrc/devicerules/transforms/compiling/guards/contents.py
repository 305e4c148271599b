"""State that lies in no slot, such as an array's elements or a random generator's position."""

import array
import atexit
import ctypes
import gc
import io
import mmap
import pickle
import queue
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from devicerules.core import locks
from devicerules.core.libraries import is_standard
from devicerules.core.tracer import Tracer
from devicerules_gpu.devices import device_of_type

_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, np.random.SeedSequence)
_BUFFERS = (
    bytearray,
    memoryview,
    array.array,
    mmap.mmap,
    ctypes.Array.__mro__[1],
)  # the last for all of ctypes
_MOST_BYTES = 1 << 30  # of an array that is kept for comparing
PYTHONS_GENERATOR = "the module random"
WRITING = "writes to {}"


class Contents(NamedTuple):
    unchanged: Callable[[], bool]
    change: str = WRITING
    """What a function does that changes them."""
    guarded: bool = True
    """Whether a function that leaves them as they are may still depend on them."""
    parts: Sequence[Any] = ()


def of(x: Any) -> Contents | None:
    kind = type(x)
    if device_of_type(kind):
        if x.nbytes > _MOST_BYTES:
            return Contents(lambda: False, "computes with {}, which is too large to compare")
        holds_objects = issubclass(kind, np.ndarray) and x.dtype.hasobject
        return Contents(locks.comparison(x), parts=x.ravel().tolist() if holds_objects else ())
    if kind.__module__.startswith("cupy.random"):
        return Contents(lambda: False, "draws from {}")
    if generator := of_generator(x):
        return generator
    if issubclass(kind, io.IOBase):  # one that is only written to has no bearing on a result
        return Contents(lambda: False, "reads from {}") if _is_input(x) else None
    if issubclass(kind, (Iterator, queue.SimpleQueue)) and is_standard(kind.__module__):
        return Contents(lambda: False, "takes items from {}")
    if issubclass(kind, ContextVar):
        value = x.get(None)
        return Contents(lambda: x.get(None) is value, parts=[value])
    if issubclass(kind, Tracer):  # one that an earlier gradient left behind
        return read_by(lambda: x._store.version if x._store else 0)
    if issubclass(kind, _BUFFERS):
        return read_by(partial(bytes, x))
    if issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ())):
        return read_by(lambda: pickle.dumps(x.numpy(force=True)))
    if _is_opaque(x):
        return Contents(lambda: False, "uses {}, whose state lies in compiled code")
    return None


def of_generator(x: Any) -> Contents | None:
    kind = type(x)
    if issubclass(kind, (*_GENERATORS, random.Random)) and not issubclass(kind, random.SystemRandom):
        return _drawn(partial(pickle.dumps, x))
    if kind.__module__.startswith("torch") and kind.__name__ == "Generator":
        return _drawn(lambda: x.get_state().numpy().tobytes())
    return None


def of_global_generators() -> dict[str, Contents]:
    readers: dict[str, Callable[[], Any]] = {
        "np.random": lambda: pickle.dumps(np.random.get_state(legacy=False)),
        PYTHONS_GENERATOR: random.getstate,
    }
    if mx := sys.modules.get("mlx.core"):
        if threading.current_thread() is not threading.main_thread():
            _pause_at_exit()
        key = mx.random.state[0]
        readers["mx.random"] = lambda: mx.random.state[0] is key
    if hasattr(torch := sys.modules.get("torch"), "get_rng_state"):
        readers["torch's generator"] = lambda: torch.get_rng_state().numpy().tobytes()  # type: ignore[union-attr]
    return {name: _drawn(read) for name, read in readers.items()}


def _is_opaque(x: Any) -> bool:
    """Whether it is an object of some extension module's, which is neither a value nor a function."""
    kind: Any = type(x)
    maker = getattr(kind.__new__, "__self__", object)
    if is_standard(maker.__module__) or is_standard(kind.__module__) or gc.is_tracked(x):
        return False  # the collector can list what a tracked one holds
    is_function = callable(x) or "function_record" in kind.__name__  # pybind11's
    return kind.__eq__ is object.__eq__ and not is_function


@cache
def _pause_at_exit() -> None:
    """MLX frees a thread's generator just after `join` returns, and aborts if Python is ending by then."""
    atexit.register(time.sleep, 0.1)


def _is_input(file: io.IOBase) -> bool:
    return not file.closed and file.readable() and file not in (sys.stdout, sys.stderr)


def read_by(read: Callable[[], Any]) -> Contents:
    before = read()
    return Contents(lambda: read() == before)


def _drawn(read: Callable[[], Any]) -> Contents:
    return read_by(read)._replace(change="draws from {}", guarded=False)
