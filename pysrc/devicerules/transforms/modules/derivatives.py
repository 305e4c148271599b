"""Both modes of differentiation, by MLX."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import mlx.core as mx

from devicerules.core import trees
from devicerules.core.tracer import like_of
from devicerules.transforms import boundary
from devicerules.transforms.modules.arguments import Arguments
from devicerules_gpu.devices.mlx_indexing import is_floating
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, Error, NoRuleError

Function = Callable[..., Any]

_NO_RULE = re.compile(r"(?i)\b(vjp|jvp|vmap|gradient)\b")


def value_and_gradients(
    f: Function, args: Sequence[Any], kwargs: Any, chosen: Sequence[int], loss_in: Function
) -> tuple[Any, Any]:
    """`loss_in` finds the loss in `f`'s result."""
    arguments, results = _differentiated(args, kwargs, chosen), []

    def loss(primals: list[mx.array]) -> mx.array:
        results.append(arguments.call(f, primals))
        value = loss_in(results[0])
        return value.reshape(()) if isinstance(value, mx.array) else mx.array(float(value))

    with explained(lambda: bool(results)):
        gradients = mx.grad(loss)(arguments.primals)
    return results[0], arguments.derivatives(gradients)


def jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    arguments, results = _differentiated(primals, {}, range(len(primals))), []
    try:
        given = arguments.tangents(tuple(tangents))
    except ValueError:
        raise ArgumentError(
            "The tangents must be trees like the primals.", "A module's is like its trainable_parameters()."
        ) from None

    def flat(*arrays: mx.array) -> list[mx.array]:
        results.append(trees.flatten(arguments.call(f, arrays)))
        return list(filter(is_floating, results[0][0]))

    directions = [_derivative("A tangent", x, like) for x, like in zip(given, arguments.primals)]
    with explained(lambda: bool(results)):
        slopes = iter(mx.jvp(flat, arguments.primals, directions)[1])
    leaves, structure = results[0]
    found = [next(slopes) if is_floating(x) else 0.0 if isinstance(x, float) else None for x in leaves]
    return structure.unflatten(leaves), structure.unflatten(found)


def _differentiated(args: Sequence[Any], kwargs: Any, chosen: Sequence[int]) -> Arguments:
    if not (arguments := Arguments(args, kwargs, chosen)).primals:
        raise ArgumentTypeError(
            "There is nothing to differentiate: the arguments hold no floating array that is trainable.",
            "Unfreeze some parameters, or name another argument with argnums.",
        )
    return arguments


def _derivative(what: str, given: Any, like: mx.array) -> mx.array:
    if given is None:
        return mx.zeros_like(like)
    return boundary.derivative_for(what, given, like_of(like))


@contextmanager
def explained(has_run: Callable[[], bool]) -> Iterator[None]:
    """Once the user's function has run, an error of MLX's own is about a rule that it lacks."""
    try:
        yield
    except (ValueError, RuntimeError) as error:
        if isinstance(error, Error) or not has_run() or not _NO_RULE.search(str(error)):
            raise
        raise NoRuleError(
            f"MLX has no rule for one of its own functions here: {error}",
            "Use its twin in devicerules.numpy, give it a dr.custom_rule, or freeze what it depends on.",
        ) from error
