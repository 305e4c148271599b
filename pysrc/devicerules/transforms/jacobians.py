"""Whole matrices of derivatives, and products with them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from devicerules.core.primitive import Value, spec_of
from devicerules.core.tracer import is_array, like_of, wrap
from devicerules.rules.masks import Masked
from devicerules.rules.vocabulary import op
from devicerules.transforms.boundary import Result
from devicerules.transforms.forward import jvp, require_tuples
from devicerules.transforms.reverse import Recording, chosen_arguments, grad, require_pair
from devicerules.transforms.transformed import transformed
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.errors import ArgumentTypeError
from devicerules_gpu.indexing import Index


def jacobian(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the derivative of each element of `f`'s result by each of its argument.

    For each leaf of the result it gives a tree like the argument, with shapes `result.shape + input.shape`.
    It takes one backward pass for each element of the result.
    With `has_aux`, `f` returns `(result, aux)` and the function returns `(jacobian, aux)`.
    """

    def jacobian_of(*args: Any, **kwargs: Any) -> Any:
        recording = Recording()
        leaves, structure = recording.run(f, args, kwargs, chosen_arguments(argnums, args))
        if has_aux:
            require_pair(structure, "result")
            structure, others = structure.children()
            aux = others.unflatten(map(recording.leave, leaves[structure.num_leaves :]))
        blocks = [_block(recording, leaf) for leaf in leaves[: structure.num_leaves]]
        single = isinstance(argnums, (int, np.integer))
        found = structure.unflatten([block[0] if single and block else block for block in blocks])
        return (found, aux) if has_aux else found

    return transformed(jacobian_of, jacobian, f, argnums, has_aux)


def _block(recording: Recording, leaf: Any) -> Any:
    """The derivatives of one leaf of the result, as a tree like the arguments."""
    result = leaf.value if type(leaf) is Result else None
    if result is None and not is_array(leaf) and not isinstance(leaf, float):
        return None
    like = spec_of(result) if result is not None else like_of(np.float64(0) if type(leaf) is float else leaf)
    if like.dtype.kind == "c":
        raise ArgumentTypeError(
            "jacobian: the result is complex.", "Return its real and imaginary parts as two arrays."
        )
    if like.dtype.kind != "f":
        return None
    matrices = [op.full(0, x.with_shape((like.size, *x.shape))) for x in recording.inputs]
    if recording.is_ours(result):
        positions, ones = op.positions(like.with_dtype(np.int64)), op.full(1, like)
        for k in range(like.size):
            # A mask, not zeros: an infinite derivative of another element must not reach this row as NaN.
            rows = recording.pull([(result, Masked(ones, positions == k))], once=False)
            matrices = [op.set_in_place(matrix, row, Index.of_row(k)) for matrix, row in zip(matrices, rows)]
    return recording.as_arguments([_shaped(matrix, like) for matrix in matrices], lambda x, leaf: wrap(x))


def _shaped(matrix: Value, result: Spec) -> Value:
    return op.reshape(matrix, result.shape + matrix.shape[1:])


def hessian(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the second derivatives of the scalar `f`: the `jacobian` of its `grad`."""
    return transformed(jacobian(grad(f, argnums, has_aux), argnums, has_aux), hessian, f, argnums, has_aux)


def hvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """The Hessian of the scalar `f` times a vector, without forming it: the `jvp` of `grad(f)`."""
    require_tuples("hvp", primals, tangents)
    return jvp(grad(f), primals, tangents)[1]
