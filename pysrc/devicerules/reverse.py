"""The reverse-mode transforms."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from devicerules import scope, trees
from devicerules.backward import Backward
from devicerules.context import context
from devicerules.primitive import Traced, Value, mixed_devices, spec_of
from devicerules.tape import Tape, Variable, carries_gradient, detached
from devicerules.tracer import Number, Store, Tracer, is_array, like_of, plain, read, wrap, wrap_array
from devicerules.vocabulary import op
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError
from devicerules_gpu.spec import spec

_COPIED_BYTES = 1 << 16


class Recording:
    """One call of `f` on a tape, differentiating the arguments in `chosen`."""

    def __init__(self, outlives_call: bool = False) -> None:
        self.tape, self.outlives_call = Tape(), outlives_call
        self._frozen: list[np.ndarray] = []

    def run(self, f: Callable[..., Any], given: Sequence[Any], kwargs: Any, chosen: Sequence[int]) -> Any:
        """The result of `f`, with values in place of tracers, as leaves and a structure."""
        args: Any = list(given)
        self.leaves, self.structure = trees.flatten(tuple([args[k] for k in chosen]))
        for k in chosen:
            args[k] = None
        others, other_structure = (
            trees.flatten((args, kwargs)) if kwargs or len(args) > len(chosen) else ([], None)
        )
        self.device = scope.device_of([*self.leaves, *others])
        try:
            inputs = [self._enter(leaf, differentiate=True) for leaf in self.leaves]
            self.floating = [isinstance(x, Tracer) and self._is_ours(read(x)) for x in inputs]
            self.inputs = len(self.tape.records)
            if not self.inputs:
                raise _nothing_floating(self.leaves)
            if other_structure is not None:
                args, kwargs = other_structure.unflatten([self._enter(leaf) for leaf in others])
            for k, tree in zip(chosen, self.structure.unflatten(inputs)):
                args[k] = tree
            return scope.call(_flattened, (f, args, kwargs), {}, self.device, self.tape)
        finally:
            self.records = self.tape.close()
            for array in self._frozen:
                array.setflags(write=True)

    def _is_ours(self, value: Any) -> bool:
        return type(value) is Variable and value.level is self.tape

    def _enter(self, leaf: Any, differentiate: bool = False) -> Any:
        if scope.is_scalar(leaf):
            if not differentiate or not isinstance(leaf, (float, complex, np.inexact)):
                return leaf
            like = spec((), self.device.nearest(np.result_type(leaf)), self.device)
            variable = self.tape.variable(
                op.full(leaf.item() if isinstance(leaf, np.generic) else leaf, like), like
            )
            return Number(variable) if type(leaf) is float else Tracer(variable)
        if not is_array(leaf):
            if differentiate and isinstance(leaf, (list, tuple, dict)):
                raise ArgumentTypeError(
                    f"A {type(leaf).__name__} is not a tree, so the arrays in it would get no gradient.",
                    "Convert it to a plain dict, list or tuple.",
                )
            return leaf
        value = read(leaf) if isinstance(leaf, Tracer) or context.device else self._held(plain(leaf))
        carries_gradient(value)  # raises if it has escaped from an earlier call
        like = spec_of(value)
        if differentiate and like.dtype.kind in "fc":
            value = self.tape.variable(value, like)
        return Number(value) if type(leaf) is Number else Tracer(value, None if like.shape else Store(value))

    def _held(self, array: Value) -> Value:
        """An argument, safe from writes through any other name that it has."""
        if type(array) is not np.ndarray:
            device = spec_of(array).device
            return device.copy(array) if self.outlives_call or device.shares_host_memory else array
        if self.outlives_call or array.nbytes <= _COPIED_BYTES:
            return array.copy()
        if array.base is None and array.flags.writeable:
            array.setflags(write=False)
            self._frozen.append(array)
        return array

    def leave(self, leaf: Any) -> Any:
        """A leaf of the result as the caller gets it."""
        if type(leaf) is not _Result:
            return leaf
        value = leaf.value.value if self._is_ours(leaf.value) else leaf.value
        carries_gradient(value)
        if isinstance(value, Traced):
            return Tracer(value)
        # The caller may write to it, while the tape or another result may refer to it too.
        return wrap(value if isinstance(value, np.generic) else op.copy(value))

    def gradients(self, seeds: Sequence[tuple[Value, Value]], once: bool) -> Any:
        """Pull cotangents back from results to the differentiated arguments."""
        backward = Backward(self.records if once else dict(self.records), self.tape.lines)
        ours = [(result.slot, seed) for result, seed in seeds if self._is_ours(result)]
        found = iter(backward.gradients(ours, self.inputs))
        leaves = [
            _like_input(next(found), x) if wanted else None for x, wanted in zip(self.leaves, self.floating)
        ]
        return self.structure.unflatten(leaves)


class _Result:
    """An array among the results of `f`, read while the tape was still open."""

    def __init__(self, value: Value) -> None:
        self.value = value


def _flattened(f: Callable[..., Any], args: Any, kwargs: Any) -> tuple[list[Any], trees.Structure]:
    leaves, structure = trees.flatten(f(*args, **kwargs))
    return [_Result(read(x)) if isinstance(x, Tracer) else x for x in leaves], structure


def _like_input(gradient: Value, leaf: Any) -> Any:
    if context.device is None and scope.is_scalar(leaf) and isinstance(gradient, (np.ndarray, np.generic)):
        return type(leaf)(gradient)
    return Number(gradient) if type(leaf) is Number else wrap_array(gradient)


def _nothing_floating(leaves: Sequence[Any]) -> ArgumentTypeError:
    found = dict.fromkeys(str(like_of(x).dtype) if is_array(x) else type(x).__name__ for x in leaves)
    return ArgumentTypeError(
        f"There is nothing floating to differentiate: the arguments hold {', '.join(found) or 'no arrays'}.",
        "Cast to a float first: write 3.0 for 3, or x.astype(xp.float32). "
        "Arrays may be nested in tuples, lists, dicts, named tuples and dataclasses.",
    )


def _value_and_gradients(
    f: Callable[..., Any], args: Sequence[Any], kwargs: Any, chosen: Sequence[int], has_aux: bool
) -> tuple[Any, Any]:
    recording = Recording()
    leaves, structure = recording.run(f, args, kwargs, chosen)
    paired = structure.type in (tuple, list) and structure.num_children == 2
    if has_aux and not paired:
        raise ArgumentTypeError("With has_aux=True the function must return a pair: (loss, aux).")
    if not (structure.child(0) if has_aux else structure).is_leaf():
        found = (structure.child(0) if has_aux else structure).type
        raise ArgumentTypeError(
            f"The loss must be a real scalar, but it is a {found.__name__}.",
            "To return more than the loss, return (loss, aux) and pass has_aux=True.",
        )
    loss = leaves[0].value if type(leaves[0]) is _Result else leaves[0]
    _require_real_scalar(loss)
    result = structure.unflatten(map(recording.leave, leaves))
    seeds = [(loss, op.full(1, loss.like))] if type(loss) is Variable else []
    return result, recording.gradients(seeds, once=True)


def _require_real_scalar(loss: Any) -> None:
    if type(loss) in (int, float):
        return
    if not (isinstance(loss, Traced) or is_array(loss)):
        raise ArgumentTypeError(f"The loss must be a real scalar, but it is a {type(loss).__name__}.")
    like = spec_of(loss)
    if like.shape:
        raise ArgumentTypeError(
            f"The loss must be a real scalar, but it has shape {like.shape}.",
            "Reduce it with xp.sum or xp.mean, or use dr.vjp.",
        )
    if like.dtype.kind != "f":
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
    positions: tuple[int, ...] = (argnums,) if single else tuple(argnums)  # type: ignore[assignment, arg-type]

    @functools.wraps(f, updated=())
    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        chosen = [k % len(args) for k in positions if -len(args) <= k < len(args)]
        if len(set(chosen)) < len(positions):
            raise ArgumentError(
                f"argnums={argnums} does not name distinct arguments among {len(args)} positional ones."
            )
        value, gradients = _value_and_gradients(f, args, kwargs, chosen, has_aux)
        return value, gradients[0] if single else gradients

    return value_and_gradient


def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the gradient of `f` for the arguments at `argnums`.

    With `has_aux`, `f` returns `(loss, aux)` and the result is `(gradient, aux)`.
    """
    both = value_and_grad(f, argnums, has_aux)

    @functools.wraps(f, updated=())
    def gradient_only(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient_only


def vjp(f: Callable[..., Any], *args: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`f(*args)`, and its pullback: a function from the result's cotangent to one gradient per argument.

    The cotangent is a tree like the result, in which None stands for zero. The pullback may be called
    any number of times.
    """
    recording = Recording(outlives_call=True)
    leaves, structure = recording.run(f, args, {}, range(len(args)))

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        try:
            given = structure.flatten_up_to(cotangent)
        except ValueError:
            raise ArgumentError(f"The cotangent must be a tree like the result: {structure}.") from None
        seeds = [
            (leaf.value, _seed(seed, leaf.value))
            for leaf, seed in zip(leaves, given)
            if seed is not None and type(leaf) is _Result and type(leaf.value) is Variable
        ]
        return recording.gradients(seeds, once=False)

    return structure.unflatten(map(recording.leave, leaves)), pullback


def _seed(given: Any, result: Variable) -> Value:
    like = result.like
    if scope.is_scalar(given) and not like.shape:
        return op.full(given.item() if isinstance(given, np.generic) else given, like)
    if not is_array(given) or like_of(given).shape != like.shape:
        found = f"shape {like_of(given).shape}" if is_array(given) else f"a {type(given).__name__}"
        raise ArgumentError(
            f"A result of shape {like.shape} needs a cotangent array of that shape, not {found}."
        )
    if like_of(given).device is not like.device:
        raise mixed_devices("pullback", [like.device, like_of(given).device])
    return op.cast(read(given), like.dtype)


def stop_gradient(tree: Any) -> Any:
    """The same values, with no gradient flowing through them at any order."""

    def stopped(leaf: Any) -> Any:
        if not isinstance(leaf, Tracer):
            return leaf
        return (Number if type(leaf) is Number else Tracer)(detached(read(leaf)))

    return trees.map_leaves(stopped, tree)
