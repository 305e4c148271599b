"""From what rewritten code names to what it calls."""

import functools
import inspect
import itertools
from collections.abc import Callable
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from devicerules import numpy as xp
from devicerules.core.context import context
from devicerules.core.hooks import Hook
from devicerules.core.libraries import is_ours
from devicerules.core.tracer import Tracer
from devicerules.frontend import program
from devicerules.frontend.calls import arrays, numpy, python
from devicerules.frontend.calls.libraries import deed_of, is_pythons, is_rewritten, module_of
from devicerules.frontend.calls.relays import relayed
from devicerules.frontend.calls.scipy import stand_in_for
from devicerules.frontend.control import branches, loops, rows, subscripts, variables
from devicerules.frontend.source.finding import NoSourceError
from devicerules.frontend.source.rewriting import rewritten
from devicerules.transforms.transformed import Transformed
from devicerules_gpu.devices import device_of_type

__relays_calls__ = True  # see `core/hooks.py`

Function = Callable[..., Any]

_NOT_PLAIN = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_TWINS = {id(function): twin for function, twin in python.TWINS.items()}
_REPLACED = frozenset(map(id, [len, min, max]))
_TAKING_FUNCTIONS = frozenset(
    map(id, [map, filter, sorted, min, max, functools.reduce, itertools.starmap, itertools.accumulate])
) | frozenset(map(id, [np.apply_along_axis, np.apply_over_axes, np.piecewise, np.fromfunction]))
_TRANSFORMS = frozenset(
    """checkpoint compile cond fori_loop grad gradient hessian hvp jacobian jvp scan tree_map
    value_and_grad vjp vmap while_loop""".split()
)


def resolve(function: Any) -> Any:
    if context.device is None:
        return function
    if context.dimensions and id(original := getattr(function, "__wrapped__", None)) in _REPLACED:
        function = original  # see `exporting/builtins.py`
    kind = type(function)
    if id(function) in _TAKING_FUNCTIONS:
        return _following_arguments(_known(function) or function)
    if found := _known(function):
        return found
    if context.enclosing and (deed := deed_of(function)):
        variables.refuse_in_a_body(deed)
    if kind is FunctionType and is_rewritten(function.__globals__.get("__name__", "")):
        return _function(function)
    if kind is MethodType:
        return _method(function)
    if kind is Transformed:
        return within(function, followed)
    if kind is functools.partial:
        return functools.partial(resolve(function.func), *function.args, **function.keywords)
    if kind is BuiltinFunctionType and (found := numpy.of_method(function)):
        return found
    if kind is np.vectorize:
        return numpy.vectorized(function, followed(function.pyfunc))
    if isinstance(function, type):
        return _constructor(function) if is_rewritten(function.__module__) else _of_library(function)
    if type(call := getattr(kind, "__call__", None)) is FunctionType and is_rewritten(call.__module__):  # noqa: B004
        return MethodType(resolve(call), function)
    return _of_library(function)


def _known(function: Any) -> Function | None:
    return _TWINS.get(id(function)) or numpy.stand_ins().get(id(function))


def _of_library(function: Any) -> Any:
    module = module_of(function)
    if is_ours(module):
        is_transform = getattr(function, "__name__", "") in _TRANSFORMS and module == "devicerules"
        return _following_arguments(function) if is_transform else function
    if (
        not callable(function)
        or (is_pythons(module) and type(function) is not np.ufunc)
        or is_rewritten(module)
    ):
        return function
    if module.startswith(("mlx", "cupy")):
        return function
    return stand_in_for(function, module, followed) or relayed(function)


def _method(method: Any) -> Any:
    owner, function = method.__self__, method.__func__
    if isinstance(owner, Tracer):
        twins = {Tracer.item: python.item, Tracer.tolist: python.tolist}  # type: ignore[attr-defined]
        return MethodType(twins[function], owner) if function in twins else method
    is_users = type(function) is Transformed or (
        type(function) is FunctionType and is_rewritten(function.__globals__.get("__name__", ""))
    )
    return MethodType(resolve(function), owner) if is_users else _of_library(method)


def _constructor(kind: Any) -> Any:
    if type(kind).__call__ is not type.__call__ or issubclass(kind, (type, BaseException)):
        return kind

    def construct(*arguments: Any, **options: Any) -> Any:
        if type(kind.__init__) not in (FunctionType, Transformed):
            return kind(*arguments, **options)
        made = (
            object.__new__(kind)
            if kind.__new__ is object.__new__
            else kind.__new__(kind, *arguments, **options)
        )
        if isinstance(made, kind):
            resolve(made.__init__)(*arguments, **options)
            attributes = getattr(made, "__dict__", {})
            for name in [name for name, x in attributes.items() if type(x) is np.ndarray]:
                attributes[name] = arrays.kept_at(attributes, name)  # as `__post_init__` leaves them
        return made

    return construct


# The user's functions


def stages() -> bool:
    """Whether a loop or a branch may have to be traced."""
    return context.graph is not None or context.mapping


@functools.lru_cache(maxsize=4096)
def _code(code: CodeType, path: str, stages: bool, variables: "_Variables") -> CodeType | str:
    """Or why it cannot be had. Equal code may come from two files."""
    if code.co_flags & _NOT_PLAIN:
        return "it is asynchronous"
    try:
        return rewritten(code, variables.names, stages, _OBJECTS)
    except NoSourceError as error:
        return str(error)


class _Variables:
    """A module's, which a loader may need to find its source. They are no part of a key."""

    def __init__(self, names: dict[str, Any]) -> None:
        self.names = names

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return True


def obstacle(function: FunctionType) -> str | None:
    """Why the function cannot be rewritten."""
    code = _code(function.__code__, function.__code__.co_filename, stages(), _Variables(function.__globals__))
    return code if isinstance(code, str) else None


def _function(function: Any) -> Any:
    original = function.__code__
    code = _code(original, original.co_filename, stages(), _Variables(function.__globals__))
    if isinstance(code, str):
        if context.program is not None:
            context.program.unread[original] = code
        return function
    cells = dict(zip(original.co_freevars, function.__closure__ or ()))
    closure = tuple([cells[name] for name in code.co_freevars])
    made = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    made.__kwdefaults__, made.__qualname__ = function.__kwdefaults__, function.__qualname__
    return made


def followed(function: Any) -> Any:
    """A function that a library will call, perhaps under another transform."""
    if not callable(function) or device_of_type(type(function)):
        return function

    def call(*arguments: Any, **options: Any) -> Any:
        if context.device is None:
            return function(*arguments, **options)
        with program.running():
            return resolve(function)(*arguments, **options)

    return functools.update_wrapper(call, function, updated=())


def within(transformed: Transformed, cover: Function) -> Any:
    """The same transform, of its function once that is covered."""
    transform, (function, *options) = transformed.recipe
    if transform.__name__ in ("differentiable", "compile") and cover is followed:
        return resolve(function)
    return transform(cover(function), *options) if transform.__name__ in _TRANSFORMS else transformed


def _following_arguments(function: Function) -> Function:
    def cover(x: Any) -> Any:
        is_function = isinstance(
            x, (FunctionType, MethodType, BuiltinFunctionType, functools.partial, np.ufunc)
        )
        if function is numpy.stand_ins().get(id(np.piecewise)) and type(x) in (list, tuple):
            return list(map(cover, x))
        return followed(x) if is_function or any(x is kind for kind in (float, int, bool)) else x

    def call(*arguments: Any, **options: Any) -> Any:
        return function(*map(cover, arguments), **{name: cover(x) for name, x in options.items()})

    return call


# What rewritten code holds as constants


def _indexed(x: Any) -> Any:
    kind = type(x)
    if kind in (Tracer, dict) or context.device is None:
        return x
    if x is np.r_ or x is np.c_:
        return xp.r_ if x is np.r_ else xp.c_
    if kind is np.ndarray or (kind in (list, tuple) and stages()) or device_of_type(kind):
        return x if isinstance(x, np.generic) else subscripts.Subscripted(x)
    return x


class _Runtime:
    branch, choose, negated, itself = branches.branch, branches.choose, branches.negated, branches.itself
    both, either, each, repeat = branches.both, branches.either, loops.each, loops.repeat
    forget, trying = variables.forget, program.trying

    @staticmethod
    def counted(function: Any) -> Any:
        return rows.counted(function, resolve(function))

    @staticmethod
    def unset() -> Any:
        return variables.UNSET

    @staticmethod
    def nothing() -> Any:
        return variables.NOTHING

    @staticmethod
    def returned(result: Any) -> Any:
        return None if result is variables.NOTHING else result


_HOOKS = {
    "callee": resolve,
    "indexed": _indexed,
    "kept": arrays.kept,
    "updated": subscripts.updated,
}
_OBJECTS = {"runtime": _Runtime} | {name: Hook.of(function) for name, function in _HOOKS.items()}
