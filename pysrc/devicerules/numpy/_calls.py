"""What happens around each call that a user makes of the namespace."""

import functools
import inspect
import reprlib
import threading
import traceback
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import numpy as np

from devicerules import orders, scope
from devicerules.context import context
from devicerules.numpy._operands import axes_of
from devicerules.primitive import Traced, detached
from devicerules.tape import Tape
from devicerules.tracer import Tracer, is_array
from devicerules_gpu import errors
from devicerules_gpu.errors import Error

Function = Callable[..., Any]

_ERRORS: dict[type[Exception], type[Error]] = {
    np.exceptions.AxisError: errors.AxisError,
    np.linalg.LinAlgError: errors.LinAlgError,
    IndexError: errors.BadIndexError,
    OverflowError: errors.RangeError,
    ZeroDivisionError: errors.DivisionError,
    ValueError: errors.ArgumentError,
    KeyError: errors.ArgumentError,
    TypeError: errors.ArgumentTypeError,
    AttributeError: errors.ArgumentTypeError,
}
_BUILT_IN = tuple(_ERRORS)


def checked(function: Function, name: str = "") -> Function:
    """`function` for any thread, with its result in NumPy's order, and errors that explain themselves."""
    name = name or function.__name__
    arrange = _ARRANGEMENTS.get(name)

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if context.device is None and (value := _running([*arguments, *options.values()])) is not None:
            return _in_transform_of(value, call, arguments, options)
        try:
            result = function(*arguments, **options)
        except _BUILT_IN as error:
            if isinstance(error, Error) or _is_users_own(error):
                raise
            raise _explained(error, name, function, arguments, options) from None
        if arrange and len(getattr(result, "shape", ())) > 1 and "out" not in options:
            return arrange(result, arguments, options)
        return result

    return call


def published(module: ModuleType, home: str) -> dict[str, Any]:
    """The module's functions, checked, and named so that `pickle` finds them in the module `home`."""
    found: dict[str, Any] = {name: getattr(module, name) for name in module.__all__}
    for name in [name for name, x in found.items() if inspect.isfunction(x)]:
        found[name] = function = checked(found[name], name)
        function.__module__, function.__name__, function.__qualname__ = home, name, name
    return found


# Errors


def _is_users_own(error: Exception) -> bool:
    """Whether it comes from a function of the user's that we have called."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return not all(errors.in_library(frame) or frame.f_code.co_filename == "<string>" for frame in frames)


def _explained(error: Exception, name: str, function: Function, arguments: Any, options: Any) -> Error:
    kind = next(ours for built_in, ours in _ERRORS.items() if isinstance(error, built_in))
    parameters = inspect.signature(function).parameters.values() if inspect.isfunction(function) else ()
    names = [f"{p.name}=" * (p.kind is p.POSITIONAL_OR_KEYWORD) for p in parameters]
    given = [*zip(names + [""] * len(arguments), arguments), *((f"{k}=", x) for k, x in options.items())]
    problem = str(error).removeprefix(f"{getattr(function, '__qualname__', '')}() ").strip().rstrip(".")
    return kind(f"{name}({', '.join(label + _brief(x) for label, x in given)}): {problem}.")


def _brief(x: Any) -> str:
    if is_array(x) and not isinstance(x, np.generic):
        return f"{x.dtype}{list(x.shape)}"
    if type(x) in (list, tuple) and any(map(is_array, x)):
        return f"[{', '.join(map(_brief, x[:4]))}{', ...' * (len(x) > 4)}]"
    return reprlib.repr(x)


# Threads that a transformed function has started

_one_at_a_time = threading.RLock()


def _running(arguments: Iterable[Any]) -> Traced | None:
    """A value among the arguments whose transform has not ended."""
    for x in arguments:
        if isinstance(x, Tracer):
            value = x._value if x._store is None else x._store.value
            if isinstance(value, Traced) and getattr(value.level, "open", False):
                return value
        elif type(x) in (list, tuple) and (value := _running(x)) is not None:
            return value
    return None


def _in_transform_of(value: Traced, function: Function, arguments: Any, options: Any) -> Any:
    """Call as the transform's own thread would, which secures the plain arrays among the arguments."""
    data, before = detached(value), context.graph
    context.graph = data.level if isinstance(data, Traced) else None
    tape = value.level if isinstance(value.level, Tape) else None
    try:
        with _one_at_a_time:
            return scope.call(function, arguments, options, value.like.device, tape)
    finally:
        context.graph = before


# The order of a result's axes in memory. That of a function that is not listed here is C's.


def _as_operands(result: Any, arguments: Any, options: Any) -> Any:
    if not any(map(orders.may_be_permuted, arguments)) or any(result is x for x in arguments):
        return result
    return orders.following(result, arguments)


def _as_first(result: Any, arguments: Any, options: Any) -> Any:
    return _as_operands(result, arguments[:1], options) if _is_new(result, arguments) else result


def _as_parts(result: Any, arguments: Any, options: Any) -> Any:
    parts = arguments[0] if arguments and type(arguments[0]) in (list, tuple) else ()
    if not parts or not all(map(orders.may_be_permuted, parts)) or not _is_new(result, parts):
        return result
    return orders.in_order(result, orders.order_of(parts[0]))


def _as_what_is_left(result: Any, arguments: Any, options: Any) -> Any:
    if not arguments or not orders.may_be_permuted(x := arguments[0]) or _is_new(result, arguments):
        return _as_first(result, arguments, options)
    gone = axes_of("axis", arguments[1] if arguments[1:] else options.get("axis"), x.ndim)
    left = [axis for axis in orders.order_of(x) if axis not in gone]
    return orders.in_order(result, tuple(map(sorted(left).index, left)))


def _is_new(result: Any, arguments: Any) -> bool:
    """Whether the result is a new array of the first argument's rank."""
    rank = len(getattr(arguments[0], "shape", ())) if arguments else 0
    return rank == len(result.shape) and all(result is not x for x in arguments)


_ARRANGEMENTS: dict[str, Function] = {}
for _arrange, _names in {
    _as_operands: "where clip round around fix sinc i0 angle isclose isposinf isneginf nan_to_num",
    _as_first: "sort partition roll cumsum cumprod nancumsum nancumprod diff pad gradient unwrap",
    _as_parts: "concatenate concat vstack hstack",
    _as_what_is_left: """sum prod mean var std max amax min amin ptp any all count_nonzero
        nansum nanprod nanmean nanvar nanstd nanmax nanmin average""",
}.items():
    _ARRANGEMENTS |= dict.fromkeys(_names.split(), _arrange)
