"""Whole matrices of derivatives, and products with them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from devicerules.boundary import Result
from devicerules.forward import jvp
from devicerules.masks import Masked
from devicerules.primitive import Value, spec_of
from devicerules.reverse import Recording, chosen_arguments, grad
from devicerules.tracer import is_array, like_of, wrap
from devicerules.vocabulary import op
from devicerules_gpu.errors import ArgumentTypeError
from devicerules_gpu.indexing import Index
from devicerules_gpu.spec import Spec


def jacobian(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """A function that returns the derivative of each element of `f`'s result by each of its argument.

    For each leaf of the result it gives a tree like the argument, with shapes `result.shape + input.shape`.
    It takes one backward pass for each element of the result.
    """

    @functools.wraps(f, updated=())
    def jacobian_of(*args: Any, **kwargs: Any) -> Any:
        recording = Recording()
        leaves, structure = recording.run(f, args, kwargs, chosen_arguments(argnums, args))
        blocks = [_block(recording, leaf) for leaf in leaves]
        single = isinstance(argnums, (int, np.integer))
        return structure.unflatten([block[0] if single and block else block for block in blocks])

    return jacobian_of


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


def hessian(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """A function that returns the second derivatives of the scalar `f`: the `jacobian` of its `grad`."""
    return jacobian(grad(f, argnums), argnums)


def hvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """The Hessian of the scalar `f` times a vector, without forming it: the `jvp` of `grad(f)`."""
    return jvp(grad(f), primals, tangents)[1]
