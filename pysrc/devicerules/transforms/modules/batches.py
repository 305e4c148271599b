"""`vmap`, by MLX."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx

from devicerules.core import objects, trees
from devicerules.core.primitive import mixed_devices
from devicerules.core.tracer import is_array, like_of
from devicerules.transforms import boundary
from devicerules.transforms.modules.derivatives import explained
from devicerules.transforms.modules.finding import is_module
from devicerules.transforms.modules.scope import on_mlx
from devicerules_gpu.devices import mlx_batching
from devicerules_gpu.devices.mlx import DEVICE
from devicerules_gpu.devices.mlx_recording import is_same
from devicerules_gpu.devices.replacing import Replaced
from devicerules_gpu.errors import TracerError

_mended = Replaced(mlx_batching.wrappers())


def mapped(
    f: Callable[..., Any], leaves: list[Any], structure: trees.Structure, axes: Sequence[int | None]
) -> tuple[list[Any], trees.Structure]:
    """The leaves of the result, with the examples first in each array, and its structure.

    `structure` rebuilds the arguments and the keyword arguments, with a copy of each module.
    """
    places, made = [k for k, axis in enumerate(axes) if axis is not None], []
    for k in places:
        if like_of(leaves[k]).device is not DEVICE:
            raise mixed_devices("vmap", [DEVICE, like_of(leaves[k]).device])

    def flat(*examples: mx.array) -> list[mx.array]:
        given = dict(zip(places, examples))
        kept = [given.get(k, x) for k, x in enumerate(leaves)]
        entered = [copy.copy(x) if isinstance(x, mx.array) else x for x in kept]
        arguments = structure.unflatten(entered)
        owner = getattr(f, "__self__", f)
        watched = arguments, owner if is_module(owner) else None
        before = _state(watched)
        try:
            with on_mlx(), _mended:
                made.append(objects.flatten(f(*arguments[0], **arguments[1]), is_array))
        finally:
            changed = [(module, old) for module, old in before if not _is_as_it_was(module, old)]
            for module, old in changed:
                dict.update(module, old)
        if changed:
            raise boundary.shared_write(f"the state of a {type(changed[0][0]).__name__}")
        if not all(is_same(x, old) for x, old in zip(entered, kept) if isinstance(x, mx.array)):
            raise TracerError(
                "vmap: beside a module, the function may not write to an argument.", "Return it."
            )
        return [x for x in made[0][0] if isinstance(x, mx.array)]

    with explained(lambda: bool(made)):
        stacked = iter(mx.vmap(flat, tuple([axes[k] for k in places]))(*[leaves[k] for k in places]))
    results, shape = made[0]
    return [next(stacked) if isinstance(x, mx.array) else x for x in results], shape


def _state(tree: Any) -> list[tuple[Any, dict[str, Any]]]:
    """Each module, and its items."""
    roots = filter(is_module, objects.flatten(tree, is_module)[0])
    return [(module, dict(module)) for root in roots for module in root.modules()]


def _is_as_it_was(module: Any, old: dict[str, Any]) -> bool:
    """A gradient gives a module new arrays for its trainable parameters, with the same values."""
    return module.keys() == old.keys() and all(
        x is old[key] or module.trainable_parameter_filter(module, key, x) for key, x in module.items()
    )
