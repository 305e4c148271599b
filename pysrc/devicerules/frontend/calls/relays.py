"""A call of a library's function goes to our twin if an argument is traced, and otherwise to the library."""

from collections.abc import Callable
from typing import Any

from devicerules.core.context import context
from devicerules.frontend.calls.arrays import call_plainly, constant_of, kept_at, tracers_in
from devicerules.frontend.control.subscripts import updated
from devicerules_gpu.devices import CPU
from devicerules_gpu.errors import ArgumentTypeError, NoRuleError

__relays_calls__ = True  # see `core/hooks.py`

Function = Callable[..., Any]


def relayed(function: Function, twin: Function | None = None, prefers_library: bool = False) -> Function:
    """One that `prefers_library` gives constants to that, since the twin does not take all of its options."""

    def relay(*arguments: Any, **options: Any) -> Any:
        if not (tracers := tracers_in([arguments, options])):
            updated(options.get("out"))
            return kept_at([function(*arguments, **options)], 0)
        if twin is not None:
            if prefers_library and context.device is CPU and _are_constants(tracers, reads_users=False):
                return call_plainly(function, arguments, options)
            try:
                return twin(*arguments, **options)
            except (NoRuleError, ArgumentTypeError):
                if context.device is not CPU or not _are_constants(tracers):
                    raise
        if _are_constants(tracers):
            return call_plainly(function, arguments, options)
        return function(*arguments, **options)

    return relay


def _are_constants(tracers: list[Any], reads_users: bool = True) -> bool:
    return all(constant_of(x, reads_users) is not None for x in tracers)


def making(function: Function, twin: Function) -> Function:
    """For a function such as `zeros`, whose twin needs no memory on the host."""
    otherwise = relayed(function, twin)

    def make(*arguments: Any, **options: Any) -> Any:
        try:
            return twin(*arguments, **options)
        except ArgumentTypeError:  # such as for an array of strings
            return otherwise(*arguments, **options)

    return make
