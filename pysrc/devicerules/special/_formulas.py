"""What it takes to write a special function as a formula, with the rest of the namespace."""

import functools
import inspect
from collections.abc import Callable, Sequence
from math import log, pi
from typing import Any

import numpy as np

from devicerules.core.folding import folded
from devicerules.core.graph import Node, has_order
from devicerules.core.primitive import detached
from devicerules.core.tracer import read
from devicerules.numpy._calls import explaining
from devicerules.numpy._composing import common, composition, constant, floating, xp
from devicerules.numpy._hooks import SCIPY_UFUNCS
from devicerules.numpy._indexing import deliver
from devicerules.numpy._padded import elementwise
from devicerules.numpy._searching import is_readable
from devicerules.special._words import require_real

Function = Callable[..., Any]


def ufunc(formula: Function, least: type = np.float32) -> Function:
    """The formula gets real tracers of one dtype. The sides that it does not select must not warn."""
    name, signature = formula.__name__, inspect.signature(formula)
    count = len(signature.parameters)

    @composition
    def evaluate(name: str, *arguments: Any) -> Any:
        given = list(map(floating, common(*arguments)))
        require_real(name, dtype := given[0].dtype)
        wide = np.promote_types(dtype, least)
        with np.errstate(all="ignore"):
            return formula(*[x.astype(wide, copy=False) for x in given]).astype(dtype, copy=False)[()]

    @functools.wraps(formula)
    def function(*arguments: Any, out: Any = None, **named: Any) -> Any:
        if len(arguments) == count + 1 and out is None:
            arguments, out = arguments[:-1], arguments[-1]
        return deliver(
            elementwise(name, functools.partial(evaluate, name), signature.bind(*arguments, **named).args),
            out,
        )

    SCIPY_UFUNCS[name] = public = explaining(function)
    return public


def wide_ufunc(formula: Function) -> Function:
    """For one that loses digits on the way, and so runs in double precision where the device has that."""
    return ufunc(formula, np.float64)


def may_hold(condition: Any) -> bool:
    """False if it is known, at no cost, to hold nowhere."""
    is_node = type(node := detached(read(condition))) is Node and condition.device == "cpu"
    if is_node and (data := folded(node, reads_users=False)) is not None:
        return bool(np.any(data))
    return not is_readable(condition) or bool(condition.any())


def either(condition: Any, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    """`where`, which spares a side that is not needed. The sides must have the result's shape."""
    if not may_hold(condition):
        return second()
    return xp.where(condition, first(), second()) if may_hold(~condition) else first()


def table(numbers: Sequence[float] | np.ndarray, like: Any) -> Any:
    return xp.asarray(np.asarray(numbers, float).tolist(), like.dtype, like=like)


def refined(step: Function, root: Any, *parameters: Any) -> Any:
    """Newton's steps from a root that is a constant. Each doubles how many of its derivatives are right."""
    order = 1
    while order == 1 or any(has_order(read(x), order) for x in parameters):
        root, order = step(root), 2 * order
    return root


def log_complement(x: Any) -> Any:
    """`log(1 - exp(x))`."""
    is_near = x > -log(2)
    near, far = xp.where(is_near, x, -1), xp.where(is_near, -1, x)
    return xp.where(is_near, xp.log(-xp.expm1(near)), xp.log1p(-xp.exp(far)))


def parity(n: Any) -> Any:
    """`(-1) ** n`, for a whole number."""
    return 1 - 2 * (constant(n) % 2)


def sinpi(x: Any) -> Any:
    return parity(n := xp.rint(constant(x))) * xp.sin(pi * (x - n))


def cospi(x: Any) -> Any:
    return sinpi(x + 0.5)


def unsigned(x: Any) -> Any:
    """`abs`, with a slope of 1 at 0."""
    return xp.where(x < 0, -x, x)


def log_of(p: Any, q: Any) -> Any:
    """`log(p)`, where `q` is `1 - p`."""
    return xp.where(p < 0.5, xp.log(p), xp.log1p(-xp.where(p < 0.5, 0, q)))
