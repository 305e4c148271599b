"""Whether a call has to do with `mlx.nn`, which this does not import."""

import sys
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from devicerules.core import objects, trees
from devicerules.core.context import context
from devicerules.core.tracer import is_array, like_of
from devicerules.transforms.transformed import Transformed
from devicerules_gpu.errors import DeviceError


def is_module(x: Any) -> bool:
    return issubclass(type(x), getattr(sys.modules.get("mlx.nn"), "Module", ()))


def is_optimiser(x: Any) -> bool:
    return issubclass(type(x), getattr(sys.modules.get("mlx.optimizers"), "Optimizer", ()))


def is_module_or_optimiser(x: Any) -> bool:
    return is_module(x) or is_optimiser(x)


def is_among(leaves: Iterable[Any], wanted: objects.Wanted = is_module) -> bool:
    """Whether one of these is wanted, or is an object that holds one."""
    return "mlx.nn" in sys.modules and any(
        objects.can_open(type(x)) and objects.holds(x, wanted) for x in leaves
    )


def is_for_mlx(f: Any, arguments: Any) -> bool:
    """Whether MLX is to transform this call. Inside a transform of ours, the arrays are tracers already."""
    if "mlx.nn" not in sys.modules or (context.device is not None and not _is_first_trace()):
        return False
    while type(f) is Transformed:
        f = f.recipe[1][0]
    leaves = trees.flatten(arguments)[0]
    is_found = is_module(getattr(f, "__self__", f)) or is_among(leaves) or _updates_a_module(f, leaves)
    if is_found and context.device is not None:
        raise ModuleInTraceError
    return is_found


def _updates_a_module(f: Any, leaves: list[Any]) -> bool:
    """MLX's functional style, in which `f` begins with `model.update(parameters)`."""
    if type(f) is not FunctionType or "update" not in f.__code__.co_names:
        return False
    named = [*objects.bound_to(f), *map(f.__globals__.get, f.__code__.co_names)]
    return any(map(is_module, named)) and any(is_array(x) and like_of(x).device.name == "mlx" for x in leaves)


def add_advice(error: Exception, arguments: Any) -> None:
    """For an error of a transform that has put our own tracers into a module."""
    if isinstance(error, DeviceError) and is_among(trees.flatten(arguments)[0]):
        error.add_note(
            "An mlx.nn.Module that calls MLX's functions works under grad, value_and_grad, gradient, jvp, "
            "hvp, vmap and compile, if the outermost of them is given it. vjp, jacobian and hessian cannot."
        )


def _is_first_trace() -> bool:
    """Whether `compile` is the only transform that runs, and so can still start again in MLX's way."""
    return context.graph is not None and context.graph.depth == 0 and not context.order


class ModuleInTraceError(BaseException):
    """A function that `compile` is tracing has turned out to need MLX's own arrays."""
