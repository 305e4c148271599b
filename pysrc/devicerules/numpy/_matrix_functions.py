"""Powers, exponentials and chains of matrices."""

import functools
import operator
from math import comb, nan, perm, prod
from typing import Any

from devicerules.numpy._composing import common, composition, constant, require, traced, xp
from devicerules.numpy._indexing import deliver
from devicerules.numpy._matrices import inv, matrices, solve
from devicerules.numpy._searching import is_readable
from devicerules_gpu.errors import LinAlgError
from devicerules_gpu.sizes.size import estimate

_PADE = [comb(13, k) / perm(26, k) for k in range(14)]
_MOST_SQUARINGS = 24


@composition
def expm(A: Any) -> Any:
    """`scipy.linalg.expm`, on any device.

    Under `compile` and off the CPU it always spends 24 squarings, and a 1-norm above 9e7 gives NaN.
    """
    x = matrices(A, square=True)
    if not x.size:
        return x
    # Higham's scaling and squaring: below this norm, the Padé approximant of degree 13 is exact to rounding.
    size = xp.linalg.matrix_norm(constant(x), ord=1, keepdims=True) / 5.37
    finite = xp.isfinite(size)
    squarings = xp.ceil(xp.log2(xp.where(finite & (size > 1), size, 1)))
    x = xp.where(finite, x, 0) * xp.exp2(-squarings)
    square = x @ x
    powers = [xp.eye(x.shape[-1], dtype=x.dtype), square, (fourth := square @ square), fourth @ square]

    def polynomial(coefficients: list[float]) -> Any:
        low, high = (
            sum(map(operator.mul, *part)) for part in ((powers, coefficients), (powers[1:], coefficients[4:]))
        )
        return low + powers[3] @ high

    even, odd = polynomial(_PADE[::2]), x @ polynomial(_PADE[1::2])
    result = solve(even - odd, even + odd)
    most = int(squarings.max()) if is_readable(x) else _MOST_SQUARINGS
    for k in range(most):
        active = xp.where(squarings > k, result, 0)  # a square that is not wanted must not overflow
        result = xp.where(squarings > k, active @ active, result)
    return result * xp.where(finite & (squarings <= most), xp.ones_like(size), nan)


@composition
def matrix_power(a: Any, n: int) -> Any:
    x, n = traced(a), operator.index(n)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise LinAlgError(f"needs square matrices on the last two axes, not shape {x.shape}.")
    if n <= 0:
        return matrix_power(inv(x), -n) if n else xp.broadcast_to(xp.eye(x.shape[-1], dtype=x.dtype), x.shape)
    result = x
    for bit in f"{n:b}"[1:]:
        result = result @ result @ x if bit == "1" else result @ result
    return result


def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    """In the order that takes the fewest multiplications."""
    return deliver(_chain("multi_dot", list(arrays)), out)


@composition
def _chain(name: str, arrays: list[Any]) -> Any:
    require(len(arrays) > 1, "needs at least two arrays.")
    factors = common(*arrays)
    if len(factors) == 2:
        return xp.dot(*factors)
    require(all(x.ndim == 2 for x in factors[1:-1]), "needs matrices between its two ends.")
    given = [prod(factors[0].shape[:-1]), *(len(x) for x in factors[1:]), prod(factors[-1].shape[1:])]
    lengths = list(map(estimate, given))

    @functools.cache
    def best(first: int, stop: int) -> tuple[int, int]:
        """The cost of this part of the chain, and where to split it."""
        splits = (
            (best(first, k)[0] + best(k, stop)[0] + lengths[first] * lengths[k] * lengths[stop], k)
            for k in range(first + 1, stop)
        )
        return min(splits, default=(0, 0))

    def product(first: int, stop: int) -> Any:
        split = best(first, stop)[1]
        return product(first, split) @ product(split, stop) if split else factors[first]

    return product(0, len(factors))


@composition
def tensorinv(a: Any, ind: int = 2) -> Any:
    require(ind > 0, f"ind must be positive, not {ind}.")
    x = traced(a)
    return inv(x.reshape(prod(x.shape[:ind]), prod(x.shape[ind:]))).reshape(x.shape[ind:] + x.shape[:ind])


@composition
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    x, y = traced(a), traced(b)
    x = x if axes is None else xp.moveaxis(x, tuple(axes), tuple(range(-len(axes), 0)))
    return solve(x.reshape(y.size, -1), y.ravel()).reshape(x.shape[y.ndim :])
