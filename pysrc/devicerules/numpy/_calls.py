"""What happens around each call that a user makes of the namespace."""

import functools
import inspect
import reprlib
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, NoReturn, get_args

import numpy as np

from devicerules.autodiff.quick import remembered
from devicerules.autodiff.tape import Tape
from devicerules.core import scope
from devicerules.core.context import context
from devicerules.core.graph import Node
from devicerules.core.primitive import Traced, innermost
from devicerules.core.tracer import Tracer, View, is_array
from devicerules.numpy._padded import Padded
from devicerules.numpy._results import finisher
from devicerules_gpu import errors
from devicerules_gpu.errors import Error
from devicerules_gpu.indexing import Index
from devicerules_gpu.shapes import Shape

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
BARE_ERRORS = tuple(_ERRORS)
_VIEWS = frozenset(
    """broadcast_to diagonal expand_dims flip matrix_transpose moveaxis permute_dims ravel reshape squeeze
    swapaxes transpose""".split()
)
_COUNTS = frozenset({int, tuple, type(None)})
_MOST_VIEWS = 1 << 10  # of one function


def checked(function: Function, name: str = "", is_arithmetic: bool = False) -> Function:
    """`function` as users call it."""
    explained = explaining(function, name)
    return (
        viewing(explained) if (name or function.__name__) in _VIEWS else remembered(explained, is_arithmetic)
    )


def explaining(function: Function, name: str = "") -> Function:
    """`function` for any thread, with its result in NumPy's order, and errors that explain themselves."""
    name = name or function.__name__
    finish, settings = finisher(name), _settings(function)
    first = min([position for position in settings if type(position) is int], default=sys.maxsize)

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if context.device is None and (value := _running([*arguments, *options.values()])) is not None:
            return _in_transform_of(value, call, arguments, options)
        if settings and (options or len(arguments) > first):
            arguments = _settle(name, settings, arguments, options)
        try:
            result = function(*arguments, **options)
        except BARE_ERRORS as error:
            if any(type(x) is Padded for x in arguments):
                getattr(context.graph, "refusals", [])[-1:] = []
                return Padded.answer(name, arguments, options)
            raise_explained(error, name, function, arguments, options)
        return finish(result, arguments, options) if finish else result

    return call


def published(module: ModuleType, home: str) -> dict[str, Any]:
    """The module's functions, checked, and named so that `pickle` finds them in the module `home`."""
    found: dict[str, Any] = {name: getattr(module, name) for name in module.__all__}
    for name in [name for name, x in found.items() if inspect.isfunction(x)]:
        found[name] = function = checked(found[name], name)
        function.__module__, function.__name__, function.__qualname__ = home, name, name
    return found


# Counts and flags


def _settings(function: Function) -> dict[int | str, inspect.Parameter]:
    """The parameters that take a Python integer or bool, or a norm's order, by name and by position."""
    found: dict[int | str, inspect.Parameter] = {}
    for position, parameter in enumerate(_parameters(function)):
        if {int, bool} & {parameter.annotation, *get_args(parameter.annotation)} or parameter.name in (
            "ord",
            "p",
        ):
            found[parameter.name] = parameter
            if parameter.kind is not parameter.KEYWORD_ONLY:
                found[position] = parameter
    return found


def _settle(name: str, settings: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, ...]:
    """Make them Python's own. NumPy's scalars would wrap around, and must not reach a primitive."""

    def settled(x: Any, parameter: inspect.Parameter) -> Any:
        if type(x) is np.ndarray and not x.shape or issubclass(type(x), np.generic):
            x = x.item()
        if type(x) is float and not x.is_integer() and parameter.annotation in (int, int | None):
            raise errors.ArgumentTypeError(f"{name}: {parameter.name} must be an integer, not {x}.")
        return x

    for key, x in options.items():
        if type(x) not in (int, bool) and key in settings:
            options[key] = settled(x, settings[key])
    return tuple([settled(x, settings[k]) if k in settings else x for k, x in enumerate(arguments)])


def _parameters(function: Function) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values()) if inspect.isfunction(function) else []


# Errors


def _is_users_own(error: Exception) -> bool:
    """Whether it comes from a function of the user's that we have called."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return not all(errors.in_library(frame) or frame.f_code.co_filename == "<string>" for frame in frames)


def raise_explained(
    error: Exception, name: str, function: Function, arguments: Any, options: Any
) -> NoReturn:
    """Raise a `dr.Error` of the same built-in type, which shows the whole call."""
    if isinstance(error, Error) or _is_users_own(error):
        raise error
    kind = next(ours for built_in, ours in _ERRORS.items() if isinstance(error, built_in))
    names = [f"{p.name}=" * (p.kind is p.POSITIONAL_OR_KEYWORD) for p in _parameters(function)]
    given = [*zip(names + [""] * len(arguments), arguments), *((f"{k}=", x) for k, x in options.items())]
    problem = str(error).removeprefix(f"{getattr(function, '__qualname__', '')}() ").strip().rstrip(".")
    raise kind(f"{name}({', '.join(label + _brief(x) for label, x in given)}): {problem}.") from None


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
    data, before = innermost(value), context.graph
    context.graph = data.level if isinstance(data, Node) else None
    tape = value.level if isinstance(value.level, Tape) else None
    try:
        with _one_at_a_time:
            return scope.call(function, arguments, options, value.like.device, tape)
    finally:
        context.graph = before


# Functions that give views


def viewing(function: Function) -> Function:
    """A whole, dense array's view follows from its shape and the other arguments, so it is found once."""
    known: dict[Any, tuple[Index, Shape, bool, bool]] = {}

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        x, rest = arguments[0] if arguments else None, arguments[1:]
        if type(x) is not Tracer or options or not _COUNTS.issuperset(map(type, rest)):
            return function(*arguments, **options)
        if not (shape := x._like.shape) or context.dimensions or (x._store and x._store.layout):
            return function(*arguments)
        if found := known.get(key := (shape, repr(rest))):
            view = View(x, *found[:2])
            view._permuted, view._writable = found[2:]
            return view
        result = function(*arguments)
        if type(result) is View and result._base is x:
            if len(known) >= _MOST_VIEWS:
                known.clear()
            known[key] = result._index, result._shape, result._permuted, result._writable
        return result

    return call
