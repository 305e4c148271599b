"""`debug()`: checks each primitive as it runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, wraps

import numpy as np

from devicerules.autodiff.backward import Pull
from devicerules.autodiff.pulls import pull_for
from devicerules.core import primitive
from devicerules.core.context import context
from devicerules.core.primitive import (
    NUMBERS,
    Formula,
    Operation,
    Value,
    detached,
    innermost,
    spec_of,
)
from devicerules.rules.masks import settled
from devicerules.rules.vocabulary import Cleared, Fill, Placed
from devicerules_gpu.devices import Device
from devicerules_gpu.dtypes import is_inexact
from devicerules_gpu.errors import NaNError, users_line
from devicerules_gpu.indexing import Index


@contextmanager
def debug() -> Iterator[None]:
    """Check every step for NaN and for indices out of range, and name the first that has one.

    The error gives the operation and its line in the forward pass, also when the NaN arose going back.
    Every check reads the host, and compiled functions run uncompiled, so this is slow.
    """
    if _checked not in primitive.interceptors:
        primitive.interceptors.append(_checked)
        primitive.forget_routes()
    if context.tape is not None:
        context.tape.quick = False  # a recipe goes past the checks
    with _checking(True), np.errstate(all="ignore"):
        yield


@contextmanager
def _checking(on: bool) -> Iterator[None]:
    before, context.debugging, context.fusing = (context.debugging, context.fusing), on, False
    try:
        yield
    finally:
        context.debugging, context.fusing = before


def _has_nan(x: Value) -> bool:
    if type(x) in NUMBERS:
        return x != x
    if type(x) is tuple:
        return any(map(_has_nan, x))
    like = spec_of(x)
    return is_inexact(like.dtype) and bool(np.isnan(like.device.download(innermost(x))).any())


def _checked(operation: Operation, device: Device, compute: Formula) -> Formula:
    def check(*arguments: Value) -> Value:
        if not context.debugging or operation is primitive.table.stop_gradient:
            return compute(*arguments)
        operands = arguments[: operation.arity(arguments)]
        for index in arguments:
            if type(index) is Index:
                device.check_range(index.viewed(operands[0].shape), index.arrays)
        inherited = any(map(_has_nan, operands))
        with _checking(False):  # a rule's own formula may pass through a NaN that it then discards
            result = compute(*arguments)
        if _has_nan(result):
            shapes = " and ".join(str(getattr(x, "shape", ())) for x in operands)
            raise NaNError(
                f"{primitive.public_name(operation)} gave NaN, on input of shape {shapes}.",
                "Its input held NaN already." if inherited else "Keep its input inside its domain.",
            )
        return result

    return check


def watched_pull(operation: Operation, pullbacks: tuple[Formula, ...], first: int) -> Pull:
    """The pull of a record that is being made now, which checks what its pullbacks let through."""
    line = users_line()

    def watched(pullback: Formula, *arguments: Value) -> Value:
        result = pullback(*arguments)
        if _has_nan(detached(settled(result.value if type(result) in (Fill, Placed, Cleared) else result))):
            raise NaNError(
                f"The gradient of {primitive.public_name(operation)} gave NaN.",
                "Its derivative is infinite or undefined there; xp.where can leave those elements out.",
                line,
            )
        return result

    pull = pull_for.__wrapped__(operation, tuple([partial(watched, each) for each in pullbacks]), first)
    return wraps(pull)(_checking(False)(pull))
