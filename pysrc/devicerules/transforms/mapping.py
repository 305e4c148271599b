"""`vmap`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from devicerules.autodiff.batching import Batch
from devicerules.core import objects, orders, scope, trees
from devicerules.core.advice import plain_target
from devicerules.core.context import context
from devicerules.core.primitive import Batched, Traced, Value
from devicerules.core.tracer import Tracer, View, is_array, is_written, like_of, read, wrap
from devicerules.rules.vocabulary import op
from devicerules.transforms import boundary
from devicerules.transforms.boundary import Result
from devicerules.transforms.entrance import Entrance
from devicerules.transforms.independence import Surroundings
from devicerules.transforms.modules.finding import is_for_mlx
from devicerules.transforms.transformed import transformed
from devicerules_gpu import shapes
from devicerules_gpu.devices import Device, named
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, AxisError
from devicerules_gpu.indexing import Index

Axis = int | None


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that applies `f` to each example of a batch, and stacks the results. `f` runs once.

    `in_axes` names the axis that holds an argument's examples, or is None if all examples share the argument.
    It is one value for all arguments, or a tuple with an entry for each, which may in turn be a tree like the
    argument. Keyword arguments are mapped over their first axis.
    `out_axes` places the examples in the result, in the same way.
    """

    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = objects.flatten((args, kwargs), is_array)
        axes = _axes_of("in_axes", in_axes, args, is_array) + _axes_of("in_axes", 0, kwargs, is_array)
        axes = list(map(_input_axis, leaves, axes))
        if is_for_mlx(f, (args, kwargs)):
            return _mapped_by_mlx(f, leaves, structure, axes, out_axes)
        device = scope.device_of(leaves)
        batch, entrance, surroundings = Batch(_size(leaves, axes)), Entrance(device), Surroundings(f, leaves)
        try:
            with batch.running():
                entered = [_entered(entrance, batch, leaf, axis) for leaf, axis in zip(leaves, axes)]
                has_objects, call = objects.is_opened(structure), structure.unflatten(entered)
                results, shape = entrance.call(f, call, (args, kwargs), has_objects, batch, context.tape)
                written = _written(batch, entered, leaves, axes)
        finally:
            entrance.release()
        surroundings.check([leaf for leaf, _ in written])
        places = _axes_of("out_axes", out_axes, shape.unflatten(results), lambda x: type(x) is Result)
        result = shape.unflatten([_stacked(batch, x, axis, device) for x, axis in zip(results, places)])
        for leaf, value in written:
            if isinstance(value, Traced) and not isinstance(leaf, Tracer):
                raise plain_target()
            leaf[...] = wrap(value)
        return result

    return transformed(mapped, vmap, f, in_axes, out_axes)


def _mapped_by_mlx(
    f: Callable[..., Any], leaves: list[Any], structure: trees.Structure, axes: list[Axis], out_axes: Any
) -> Any:
    from devicerules.transforms.modules import batches

    batch, surroundings = Batch(_size(leaves, axes)), Surroundings(f, leaves)
    results, shape = batches.mapped(f, leaves, structure, axes)
    surroundings.check([])
    results = [Result(Batched(x, batch)) if is_array(x) and not scope.is_scalar(x) else x for x in results]
    places = _axes_of("out_axes", out_axes, shape.unflatten(results), lambda x: type(x) is Result)
    return shape.unflatten([_stacked(batch, x, axis, named("mlx")) for x, axis in zip(results, places)])


def _axes_of(name: str, axes: Any, tree: Any, is_wanted: objects.Wanted) -> list[Axis]:
    """One for each leaf of the tree. `axes` is one for all of them, or a container like the tree."""
    if axes is None or type(axes) is int or isinstance(axes, np.integer):
        return [None if axes is None else int(axes)] * len(objects.flatten(tree, is_wanted)[0])
    trees.flatten(axes)  # which makes a dataclass known
    given, parts = trees.children(axes), trees.children(tree)
    if not given and not isinstance(axes, (tuple, list, dict)):
        raise ArgumentTypeError(f"vmap: {name} holds {axes!r}, which is neither an integer nor None.")
    if given.keys() != parts.keys():
        raise ArgumentError(
            f"vmap: {name} has the entries {list(given)} where the {type(tree).__name__} has {list(parts)}.",
            "Give one integer or None for each entry, or one for all.",
        )
    return [axis for key, part in parts.items() for axis in _axes_of(name, given[key], part, is_wanted)]


def _input_axis(leaf: Any, axis: Axis) -> Axis:
    """Not negative, and None for what is no number, such as a name."""
    if axis is None or not (is_array(leaf) or scope.is_scalar(leaf)):
        return None
    shape = like_of(leaf).shape if is_array(leaf) else ()
    if not -len(shape) <= axis < len(shape):
        raise AxisError(
            f"vmap: in_axes names axis {axis} of an argument of shape {shape}.",
            "Give None for an argument that all examples share, as in in_axes=(0, None).",
        )
    return axis % len(shape)


def _size(leaves: Sequence[Any], axes: Sequence[Axis]) -> int:
    sizes = [like_of(leaf).shape[axis] for leaf, axis in zip(leaves, axes) if axis is not None]
    if not sizes:
        raise ArgumentError("vmap: there is no array to map over.", "Give at least one an axis in in_axes.")
    if len(set(sizes)) > 1:
        raise ArgumentError(
            f"vmap: the arguments have different numbers of examples: {', '.join(map(str, sizes))}.",
            "Give None for an argument that all examples share, as in in_axes=(0, None).",
        )
    return sizes[0]


def _moved(value: Value, axis: int, back: bool = False) -> Value:
    """With this axis first; or back, with the first axis there."""
    order = (axis, *range(axis), *range(axis + 1, len(value.shape)))
    return op.transpose(value, shapes.inverse(order) if back else order) if axis else value


def _entered(entrance: Entrance, batch: Batch, leaf: Any, axis: Axis) -> Any:
    if axis is None:
        x = entrance.enter(leaf)
        return x if x is leaf else orders.laid_like(x, leaf)
    x = entrance.enter_part(leaf, lambda value: Batched(_moved(value, axis), batch))
    first = (slice(None),) * axis + (0,)
    if (
        type(batch.size) is not int
        or not batch.size
        or not x._like.shape
        or not isinstance(leaf, (np.ndarray, Tracer))
    ):
        return x
    if isinstance(leaf, np.ndarray):
        return orders.laid_like(x, leaf[first])
    return orders.laid_like(x, View(leaf, Index.basic(leaf._like.shape, first), x._like.shape))


def _written(
    batch: Batch, entered: Sequence[Any], leaves: Sequence[Any], axes: Sequence[Axis]
) -> list[tuple[Any, Value]]:
    """The arguments that the function has written to, with their new contents."""
    found = []
    for x, leaf, axis in zip(entered, leaves, axes):
        if x is not leaf and is_written(x):
            if axis is None:
                raise boundary.shared_write("an argument")
            found.append((leaf, _moved(batch.stacked(read(x)), axis, back=True)))
    return found


def _stacked(batch: Batch, leaf: Any, axis: Axis, device: Device) -> Any:
    """A leaf of the result as the caller gets it."""
    if axis is None or not (type(leaf) is Result or is_array(leaf) or scope.is_scalar(leaf)):
        if type(leaf) is Result and batch.holds(leaf.value):
            raise ArgumentError(
                "vmap: out_axes is None for a result that differs between examples.", "Give it an axis."
            )
        return boundary.handed_out(leaf.value) if type(leaf) is Result else leaf
    if scope.is_scalar(leaf):
        value = boundary.scalar(leaf, boundary.scalar_spec(leaf, device))
    else:
        value = leaf.value if type(leaf) is Result else read(leaf)
    if not -(rank := len(value.shape) + 1) <= axis < rank:
        raise AxisError(f"vmap: out_axes names axis {axis} of a result that has {rank}.")
    return boundary.handed_out(_moved(batch.stacked(value), axis % rank, back=True))
