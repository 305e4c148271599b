"""Whole matrices of derivatives, and products with them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from devicerules.autodiff.linearised import Linearised
from devicerules.core.primitive import spec_of
from devicerules.core.tracer import is_array, like_of, wrap
from devicerules.rules.vocabulary import op
from devicerules.transforms.boundary import Result
from devicerules.transforms.forward import jvp, require_tuples
from devicerules.transforms.reverse import Recording, chosen_arguments, grad, require_pair
from devicerules.transforms.transformed import transformed
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.dtypes import is_floating
from devicerules_gpu.errors import ArgumentTypeError


def jacobian(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the derivative of each element of `f`'s result by each of its argument.

    For each leaf of the result it gives a tree like the argument, with shapes `result.shape + input.shape`.
    It runs `f` once, and finds many rows at a time, or many columns if there are far fewer of those.
    With `has_aux`, `f` returns `(result, aux)` and the function returns `(jacobian, aux)`.
    """

    def jacobian_of(*args: Any, **kwargs: Any) -> Any:
        recording = Recording()
        leaves, structure = recording.run(f, args, kwargs, chosen_arguments(argnums, args))
        if has_aux:
            require_pair(structure, "result")
            structure, others = structure.children()
            aux = others.unflatten(map(recording.leave, leaves[structure.num_leaves :]))
        blocks = _blocks(recording, leaves[: structure.num_leaves])
        single = isinstance(argnums, (int, np.integer))
        found = structure.unflatten([block[0] if single and block else block for block in blocks])
        return (found, aux) if has_aux else found

    return transformed(jacobian_of, jacobian, f, argnums, has_aux)


def _like(leaf: Any) -> Spec | None:
    """That of a leaf of the result, if it has derivatives."""
    if type(leaf) is not Result and not is_array(leaf) and not isinstance(leaf, float):
        return None
    like = (
        spec_of(leaf.value)
        if type(leaf) is Result
        else like_of(np.float64(0) if type(leaf) is float else leaf)
    )
    if like.dtype.kind == "c":
        raise ArgumentTypeError(
            "jacobian: the result is complex.", "Return its real and imaginary parts as two arrays."
        )
    return like if is_floating(like.dtype) else None


def _blocks(recording: Recording, leaves: Sequence[Any]) -> list[Any]:
    """For each leaf of the result, its derivatives as a tree like the arguments."""
    likes = list(map(_like, leaves))
    ours = {k: x.value for k, x in enumerate(leaves) if type(x) is Result and recording.is_ours(x.value)}
    linear = Linearised(recording.records, recording.inputs, not recording.tape.needs_arrays)
    found = dict(zip(ours, linear.jacobians(list(ours.values()))))

    def block(k: int, like: Spec) -> Any:
        zeros = (op.full(0, x.with_shape(like.shape + x.shape)) for x in recording.inputs)
        return recording.as_arguments(found[k] if k in found else list(zeros), lambda x, leaf: wrap(x))

    return [like and block(k, like) for k, like in enumerate(likes)]


def hessian(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the second derivatives of the scalar `f`: the `jacobian` of its `grad`."""
    return transformed(jacobian(grad(f, argnums, has_aux), argnums, has_aux), hessian, f, argnums, has_aux)


def hvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """The Hessian of the scalar `f` times a vector, without forming it: the `jvp` of `grad(f)`."""
    require_tuples("hvp", primals, tangents)
    return jvp(grad(f), primals, tangents)[1]
