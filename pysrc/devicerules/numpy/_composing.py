"""Lets a function of the namespace be written as a user would write it, with the rest of the namespace."""

import functools
import sys
from collections.abc import Callable
from math import prod
from typing import Any, TypeVar, cast

import numpy as np

from devicerules.core import trees
from devicerules.core.context import context
from devicerules.core.graph import note_want_of_data
from devicerules.core.primitive import Traced, detached, spec_of
from devicerules.core.tracer import Tracer, concrete, read
from devicerules.numpy._operands import array_of, arrays, axes_of, home, inexact
from devicerules_gpu.errors import ArgumentError, Error

xp: Any = sys.modules["devicerules.numpy"]
"""The namespace, which is still being filled when this is imported."""

F = TypeVar("F", bound=Callable[..., Any])


def composition(function: F) -> F:
    """The body runs as if in a transform on its arguments' device, so its arrays are NumPy's on any device.

    Its results are never views. Its errors gain its name, or its first argument if that is called `name`.
    """
    is_named = function.__code__.co_varnames[0] == "name"

    @functools.wraps(function)
    def composed(*arguments: Any, **options: Any) -> Any:
        given, outer = (*arguments, *options.values()), context.device
        context.device = home(given)
        try:
            return _released(function(*arguments, **options), given, plain=outer is None)
        except Error as error:
            name = arguments[0] if is_named else function.__name__
            problem, fix, line = error._parts
            if problem.startswith(f"{name}:"):
                raise
            raise type(error)(f"{name}: {problem.removeprefix(': ')}", fix, line) from None
        finally:
            context.device = outer

    return cast(F, composed)


def _released(result: Any, given: tuple[Any, ...], plain: bool) -> Any:
    if not isinstance(result, Tracer) and isinstance(result, (tuple, list)):
        parts = [_released(part, given, plain) for part in result]
        return getattr(result, "_make", type(result))(parts)
    if not isinstance(result, Tracer):
        return result
    value = read(result)
    if not plain or isinstance(value, Traced):
        return Tracer(value)
    device = spec_of(value).device
    is_new = isinstance(value, np.generic) or (device.owns(value) and all(value is not x for x in given))
    return value if is_new else device.copy(value)


def traced(x: Any) -> Any:
    """The present value of an array, a list or a number, as a tracer."""
    return Tracer(array_of("", x))


def floating(x: Any) -> Any:
    return Tracer(inexact(array_of("", x)))


def common(*arguments: Any, weak: bool = True) -> list[Any]:
    """Tracers of one dtype. With `weak`, Python numbers adapt to the arrays."""
    return [Tracer(value) for value in arrays("", *arguments, weak=weak)]


def constant(x: Any) -> Any:
    return Tracer(detached(read(x)))


def on_host(x: Any, use: str) -> np.ndarray:
    """An argument that decides a shape."""
    return np.asarray(concrete(x, use) if isinstance(x, Tracer) else x)


def known_on_host(x: Any) -> np.ndarray | None:
    """The data of an argument that needs checking; None if looking at it would cost a wait, or cannot be."""
    note_want_of_data()
    leaves, structure = trees.flatten(x)
    values = [detached(read(leaf)) if isinstance(leaf, Tracer) else leaf for leaf in leaves]
    known = all(isinstance(value, (int, float, complex, range, np.ndarray, np.generic)) for value in values)
    return np.asarray(structure.unflatten(values)) if known else None


def cut(x: Any, axis: int, *span: int | None) -> Any:
    """`x` sliced along one non-negative axis."""
    return x[(slice(None),) * axis + (slice(*span),)]


def as_last_axis(x: Any, axis: Any) -> tuple[Any, tuple[int, ...]]:
    """`x` with these axes merged into a last one, and the shape that `keepdims` gives a reduction of them."""
    axes = axes_of("axis", axis, x.ndim)
    others = [k for k in range(x.ndim) if k not in axes]
    merged = (*(x.shape[k] for k in others), prod(x.shape[k] for k in axes))
    kept = tuple(1 if k in axes else n for k, n in enumerate(x.shape))
    return x.transpose([*others, *axes]).reshape(merged), kept


def require(condition: Any, problem: str, fix: str = "") -> None:
    if not condition:
        raise ArgumentError(problem, fix)


def one_of(argument: str, value: Any, *choices: Any) -> None:
    require(value in choices, f"{argument} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
