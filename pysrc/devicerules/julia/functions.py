"""`function`: any Julia function that has an `rrule`, as a Python operation."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from devicerules.autodiff.tape import Variable
from devicerules.core import scope
from devicerules.core.context import context
from devicerules.core.primitive import Traced, Value, ended, spec_of
from devicerules.core.tracer import Tracer, concrete, is_array, like_of, plain, read, wrap
from devicerules.julia import files, session
from devicerules.julia.recording import beyond_julia, record
from devicerules.transforms import foreign
from devicerules_gpu.devices import CPU, Device
from devicerules_gpu.dtypes import is_inexact
from devicerules_gpu.errors import ArgumentTypeError, DeviceError


def function(name: str, *, transfer: bool = False) -> Callable[..., Any]:
    """The Julia function `name`, differentiated by its `rrule`: once, in reverse mode, outside `compile`.

    `name` is looked up in the files included so far, then in Julia's `Main`; "Package.name" loads an
    installed package. Positional arrays and numbers are differentiated. Julia runs on the host, so
    arrays of another device are refused unless `transfer` allows copying them there and back.
    """
    known = tuple(files.included.values())
    julia = session.current()
    julia.request(name, "find", julia.require(known), name)

    def on_host(x: Any) -> Any:
        """A constant argument as Julia takes it."""
        if isinstance(x, tuple):
            return tuple(map(on_host, x))
        if isinstance(x, list):
            raise ArgumentTypeError(f"{name}: a list cannot go to Julia.", "Pass an array or a tuple.")
        if not is_array(x) or scope.is_scalar(x):
            return x
        if (device := like_of(x).device) is not CPU and not transfer:
            raise DeviceError(
                f"{name}: Julia runs on the host, and this array ({like_of(x)}) is on {device.name}.",
                f'Allow the copies with dr.julia.function("{name}", transfer=True), or write a rule for '
                "dr.julia.include, which runs on the device.",
            )
        use = f"Passing it to {name} in a tuple or by keyword"
        return device.download(concrete(x, use) if context.device or isinstance(x, Tracer) else plain(x))

    def call(*args: Any, **kwargs: Any) -> Any:
        device, active = scope.device_of(args), _differentiated(name, args)
        arguments = [on_host(active[k].value if k in active else x) for k, x in enumerate(args)]
        keywords = on_host(tuple(kwargs.items()))

        def constant(x: Any) -> Any:
            return wrap(foreign.without_derivative(name, _leaves(args), [_moved(x, device)])[0])

        if not active:
            julia = session.current()
            result = julia.request(name, "call", julia.require(known), name, tuple(arguments), keywords)
            return _rebuilt(result, (constant(x) if is_array(x) else x for x in _leaves(result)))
        result, pullback = session.rrule(known, name, arguments, keywords)
        leaves, inputs, positions = _leaves(result), list(active.values()), list(active)

        def output(k: int, leaf: Any) -> Any:
            def pull(delta: np.ndarray) -> tuple[Any, ...]:
                parts = (delta if j == k else _zero(other) for j, other in enumerate(leaves))
                return pullback(_rebuilt(result, parts), positions)

            if _is_floating(leaf):
                return wrap(record(name, inputs[0].level, _moved(leaf, device), inputs, pull))
            return wrap(_moved(leaf, device)) if is_array(leaf) else leaf

        return _rebuilt(result, (output(k, leaf) for k, leaf in enumerate(leaves)))

    call.__name__ = call.__qualname__ = name
    return call


def _differentiated(name: str, args: tuple[Any, ...]) -> dict[int, Variable]:
    """The arguments that are on a tape, by position."""
    values = {k: read(x) for k, x in enumerate(args) if isinstance(x, Tracer)}
    traced = {k: x for k, x in values.items() if isinstance(x, Traced)}
    active = {k: x for k, x in traced.items() if type(x) is Variable and not isinstance(x.value, Traced)}
    if context.graph is not None or len(active) < len(traced) or len({x.level for x in active.values()}) > 1:
        raise beyond_julia(name)
    if any(not x.level.open for x in active.values()):
        raise ended("a gradient")
    return active


def _moved(x: Any, device: Device) -> Value:
    return x if device is CPU else device.upload(np.asarray(x, device.nearest(x.dtype)))


def _is_floating(x: Any) -> bool:
    return is_array(x) and is_inexact(spec_of(x).dtype)


def _zero(x: Any) -> Any:
    return np.zeros_like(x) if _is_floating(x) else None


def _leaves(x: Any) -> list[Any]:
    return [leaf for item in x for leaf in _leaves(item)] if type(x) is tuple else [x]


def _rebuilt(like: Any, leaves: Iterator[Any]) -> Any:
    return tuple([_rebuilt(item, leaves) for item in like]) if type(like) is tuple else next(leaves)
