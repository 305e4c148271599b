"""The reverse-mode transforms."""

import sys
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from devicerules.autodiff.backward import Backward
from devicerules.autodiff.quick import QuickTape
from devicerules.autodiff.tape import Variable
from devicerules.core import objects, scope, trees
from devicerules.core.context import context
from devicerules.core.primitive import Traced, Value, detached, spec_of
from devicerules.core.tracer import Tracer, is_array, kind_of, read
from devicerules.rules.vocabulary import op
from devicerules.transforms import boundary
from devicerules.transforms.boundary import Result
from devicerules.transforms.entrance import Entrance, differentiated
from devicerules.transforms.modules.finding import add_advice, is_for_mlx, is_module
from devicerules.transforms.transformed import transformed
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.dtypes import is_floating
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, Error


class Recording:
    """One call of a function on a tape."""

    def __init__(self) -> None:
        self.tape = QuickTape()
        self.inputs: list[Spec] = []
        """The floating leaves that are differentiated. They have the first slots."""

    def run(
        self,
        f: Callable[..., Any],
        given: Sequence[Any],
        kwargs: Any,
        chosen: Sequence[int],
        keep: bool = False,
    ) -> tuple[list[Any], trees.Structure]:
        """The result's leaves and structure. With `keep`, the tape stays right when the caller goes on."""
        args: Any = list(given)
        originals = given, kwargs
        self._chosen = tuple([args[k] for k in chosen])
        self.leaves, self.structure = differentiated(self._chosen)
        for k in chosen:
            args[k] = None
        others, rest = trees.flatten((args, kwargs)) if kwargs or len(args) > len(chosen) else ([], None)
        entrance = Entrance(scope.device_of([*self.leaves, *others]), outlives_call=keep)
        try:
            entered, self.floating = [], []
            for leaf in self.leaves:
                before = len(self.inputs)
                entered.append(entrance.enter(leaf, self._activate))
                self.floating.append(len(self.inputs) > before)
            if not self.inputs:
                raise boundary.nothing_floating(self.leaves)
            if rest is not None:
                args, kwargs = rest.unflatten(entrance.laid_out(list(map(entrance.enter, others)), others))
            for k, tree in zip(chosen, self.structure.unflatten(entrance.laid_out(entered, self.leaves))):
                args[k] = tree
            has_objects = objects.is_opened(self.structure)
            return entrance.call(f, (args, kwargs), originals, has_objects, self.tape, self.tape)
        except Error as error:
            add_advice(error, originals)
            if len(chosen) > 1 and any(objects.can_open(type(given[k])) for k in chosen):
                error.add_note("An object's arrays are differentiated too. To leave one out, capture it.")
            raise
        finally:
            self.records = self.tape.close()
            entrance.release()

    def _activate(self, value: Value, like: Spec) -> Variable:
        self.inputs.append(like)
        return self.tape.variable(value, like)

    def is_ours(self, value: Value) -> bool:
        return type(value) is Variable and value.level is self.tape

    def leave(self, leaf: Any) -> Any:
        """A leaf of the result as the caller gets it."""
        if type(leaf) is not Result:
            return leaf
        return boundary.handed_out(leaf.value.value if self.is_ours(leaf.value) else leaf.value)

    def pull(self, seeds: Sequence[tuple[Value, Value]], once: bool) -> list[Value]:
        """From results and their cotangents to the gradients of the inputs."""
        backward = Backward(self.records if once else dict(self.records))
        ours = [(result.slot, seed) for result, seed in seeds if self.is_ours(result)]
        return backward.gradients(ours, len(self.inputs))

    def as_arguments(
        self, values: list[Value], present: Callable[[Value, Any], Any] = boundary.like_input
    ) -> Any:
        """One value for each input, in the structure of the chosen arguments."""
        found = iter(values)
        leaves = [
            present(next(found), x) if wanted else None for x, wanted in zip(self.leaves, self.floating)
        ]
        tree = self.structure.unflatten(leaves)
        return _for_optimisers(tree, self._chosen) if objects.is_opened(self.structure) else tree


def _for_optimisers(gradients: Any, arguments: Any) -> Any:
    """With the gradient of each module of MLX's in the shape of its trainable parameters."""
    leaves, structure = trees.flatten(arguments)
    if not any(map(is_module, leaves)):
        return gradients
    like = sys.modules["mlx.utils"].tree_map
    return structure.unflatten(
        like(lambda _, part: part, x.trainable_parameters(), gradient) if is_module(x) else gradient
        for x, gradient in zip(leaves, structure.flatten_up_to(gradients))
    )


def chosen_arguments(argnums: int | Sequence[int], args: Sequence[Any]) -> list[int]:
    if type(argnums) is int and 0 <= argnums < len(args):
        return [argnums]
    positions = (argnums,) if isinstance(argnums, (int, np.integer)) else argnums
    if not isinstance(positions, Collection) or not all(isinstance(k, (int, np.integer)) for k in positions):
        raise ArgumentTypeError(
            f"argnums={argnums!r} is neither an argument's position nor a sequence of positions.",
            "Count from 0, as in argnums=1 or argnums=(0, 2).",
        )
    chosen = [k % len(args) for k in positions if -len(args) <= k < len(args)]
    if len(set(chosen)) < len(positions):
        raise ArgumentError(
            f"argnums={argnums} does not name distinct arguments among {len(args)} positional ones."
        )
    return chosen


def require_pair(structure: trees.Structure, first: str) -> None:
    if structure.type not in (tuple, list) or structure.num_children != 2:
        raise ArgumentTypeError(f"With has_aux=True the function must return a pair: ({first}, aux).")


def _value_and_gradients(
    f: Callable[..., Any], args: Sequence[Any], kwargs: Any, chosen: Sequence[int], has_aux: bool
) -> tuple[Any, Any]:
    if is_for_mlx(f, (args, kwargs)):
        from devicerules.transforms.modules import derivatives

        return derivatives.value_and_gradients(f, args, kwargs, chosen, partial(_plain_loss, has_aux=has_aux))
    recording = Recording()
    leaves, structure = recording.run(f, args, kwargs, chosen)
    _require_leaf_first(structure, has_aux)
    loss = leaves[0].value if type(leaves[0]) is Result else leaves[0]
    if type(loss) is not Variable or loss.like.shape or not is_floating(loss.like.dtype):
        _require_real_scalar(loss)
    result = structure.unflatten(map(recording.leave, leaves))
    seeds = [(loss, _one(loss.like))] if type(loss) is Variable else []
    return result, recording.as_arguments(recording.pull(seeds, once=True))


def _require_leaf_first(structure: trees.Structure, has_aux: bool) -> None:
    if has_aux:
        require_pair(structure, "loss")
    if not (structure.child(0) if has_aux else structure).is_leaf():
        found: Any = (structure.child(0) if has_aux else structure).type
        raise ArgumentTypeError(
            f"The loss must be a real scalar, but it is a {found.__name__}.",
            "To return more than the loss, return (loss, aux) and pass has_aux=True.",
        )


def _plain_loss(result: Any, has_aux: bool) -> Any:
    leaves, structure = trees.flatten(result)
    _require_leaf_first(structure, has_aux)
    _require_real_scalar(leaves[0])
    return leaves[0]


def _one(like: Spec) -> Value:
    """Arithmetic on NumPy's scalars is many times faster than on its 0-d arrays."""
    return like.dtype.type(1) if like.light and not like.shape and context.graph is None else op.full(1, like)


def _require_real_scalar(loss: Any) -> None:
    if type(loss) in (int, float):
        return
    if not (isinstance(loss, Traced) or is_array(loss)):
        raise ArgumentTypeError(f"The loss must be a real scalar, but it is a {type(loss).__name__}.")
    like = spec_of(loss)
    if like.size != 1:
        raise ArgumentTypeError(
            f"The loss must be a real scalar, but it has shape {like.shape}.",
            "Reduce it with xp.sum or xp.mean, or use dr.vjp.",
        )
    if not is_floating(like.dtype):
        raise ArgumentTypeError(
            f"The loss must be a real scalar, but its dtype is {like.dtype}.",
            "Take xp.real or xp.abs of it." if like.dtype.kind == "c" else "Integers carry no gradient.",
        )


def gradient(f: Callable[..., Any], *args: Any) -> tuple[Any, ...]:
    """The gradient of the scalar `f(*args)`: a tuple with one entry for each argument.

    A gradient has its input's array type, device, shape and dtype, and shares memory with nothing.
    An argument may be a tree of arrays. An integer or boolean leaf gets None.
    """
    return _value_and_gradients(f, args, {}, range(len(args)), has_aux=False)[1]


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns `f`'s value and its gradient for the arguments at `argnums`.

    With `has_aux`, `f` returns `(loss, aux)` and the result is `((loss, aux), gradient)`.
    """
    single = isinstance(argnums, (int, np.integer))

    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        chosen = chosen_arguments(argnums, args)
        value, gradients = _value_and_gradients(f, args, kwargs, chosen, has_aux)
        return value, gradients[0] if single else gradients

    return transformed(value_and_gradient, value_and_grad, f, argnums, has_aux)


def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the gradient of `f` for the arguments at `argnums`.

    With `has_aux`, `f` returns `(loss, aux)` and the result is `(gradient, aux)`.
    """
    single = isinstance(argnums, (int, np.integer))

    def gradient_only(*args: Any, **kwargs: Any) -> Any:
        value, gradients = _value_and_gradients(f, args, kwargs, chosen_arguments(argnums, args), has_aux)
        gradients = gradients[0] if single else gradients
        return (gradients, value[1]) if has_aux else gradients

    return transformed(gradient_only, grad, f, argnums, has_aux)


def vjp(f: Callable[..., Any], *args: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`f(*args)`, and its pullback: a function from the result's cotangent to one gradient per argument.

    The cotangent is a tree like the result, in which None stands for zero. The pullback may be called
    any number of times.
    """
    recording = Recording()
    leaves, structure = recording.run(f, args, {}, range(len(args)), keep=True)

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        given = boundary.matching("The cotangent", cotangent, structure)
        seeds = [
            (leaf.value, boundary.derivative_for("A cotangent", seed, leaf.value.like))
            for leaf, seed in zip(leaves, given)
            if seed is not None and type(leaf) is Result and type(leaf.value) is Variable
        ]
        return recording.as_arguments(recording.pull(seeds, once=False))

    return structure.unflatten(map(recording.leave, leaves)), pullback


def stop_gradient(tree: Any) -> Any:
    """The same values in new arrays, with no gradient flowing through them at any order."""

    def stopped(leaf: Any) -> Any:
        if isinstance(leaf, Tracer):
            return kind_of(leaf)(detached(read(leaf)))
        if scope.is_scalar(leaf) or not is_array(leaf):
            return leaf
        # As a tracer's result does not see later writes, neither may this. `f` alone must agree with it.
        return (
            leaf.copy("K") if isinstance(leaf, np.ndarray) else spec_of(leaf).device.writable(detached(leaf))
        )

    return objects.map_leaves(stopped, tree, is_array)
