"""What every transform does around the user's function."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from devicerules.core import locks
from devicerules.core.context import RunningTape, context
from devicerules.core.tracer import TRACED_TYPES, is_array, like_of
from devicerules_gpu.devices import CPU, Device
from devicerules_gpu.errors import Error


def is_scalar(leaf: Any) -> bool:
    """Python's and NumPy's scalars belong to no device; they join that of the arrays around them."""
    return isinstance(leaf, (int, float, complex, np.generic))


def device_of(leaves: Iterable[Any]) -> Device:
    """The first array's device; without one, that of the enclosing transform."""
    for leaf in leaves:
        if type(leaf) is np.ndarray:
            return CPU
        if is_array(leaf) and not is_scalar(leaf):
            return like_of(leaf).device
    return context.device or context.home


def call(
    f: Callable[..., Any],
    args: Iterable[Any],
    kwargs: Mapping[str, Any],
    device: Device,
    tape: RunningTape | None = None,
) -> Any:
    before = context.device, context.tape
    context.device, context.tape = device, tape
    try:
        if device is CPU:
            return f(*args, **kwargs)
        with device.tracing(TRACED_TYPES):
            return f(*args, **kwargs)
    except ValueError as error:
        # NumPy hides what went wrong in `plain[i] = tracer` behind a message about sequences.
        if isinstance(error.__cause__, Error) and not isinstance(error, Error):
            raise error.__cause__.with_traceback(error.__traceback__) from None
        if "read-only" in str(error) and not isinstance(error, Error) and locks.are_held():
            error.add_note("A large argument is read-only while its gradient is taken; write to a copy.")
        raise
    finally:
        context.device, context.tape = before


@contextmanager
def suspended() -> Iterator[None]:
    """Step outside every running transform."""
    before = context.device, context.tape, context.graph, context.enclosing, context.home
    context.device, context.tape, context.graph, context.enclosing, context.home = None, None, None, 0, CPU
    try:
        yield
    finally:
        context.device, context.tape, context.graph, context.enclosing, context.home = before
