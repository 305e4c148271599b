"""`debug()`: checks each primitive as it runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from devicerules.core import primitive
from devicerules.core.context import context
from devicerules.core.primitive import NUMBERS, Formula, Rule, Value, detached, spec_of
from devicerules.rules.masks import settled
from devicerules.rules.vocabulary import Cleared, Fill, Placed
from devicerules_gpu.devices import Device
from devicerules_gpu.errors import Line, NaNError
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
    like = spec_of(x)
    return like.dtype.kind in "fc" and bool(np.isnan(like.device.download(x)).any())


def _checked(rule: Rule, device: Device, compute: Formula) -> Formula:
    def check(*arguments: Any) -> Value:
        if not context.debugging:
            return compute(*arguments)
        operands = arguments[: rule.arity(arguments)]
        for index in arguments:
            if type(index) is Index:
                device.check_range(index.viewed(operands[0].shape), index.arrays)
        inherited = any(map(_has_nan, operands))
        with _checking(False):  # a rule's own formula may pass through a NaN that it then discards
            result = compute(*arguments)
        if _has_nan(result):
            shapes = " and ".join(str(getattr(x, "shape", ())) for x in operands)
            raise NaNError(
                f"{primitive.public_name(rule.name)} gave NaN, on input of shape {shapes}.",
                "Its input held NaN already." if inherited else "Keep its input inside its domain.",
            )
        return result

    return check


@contextmanager
def pulling(name: str, line: Line) -> Iterator[Callable[[Formula], Formula]]:
    """For one record of the backward pass: a wrapper that checks what its pullbacks let through."""

    def watch(pullback: Formula) -> Formula:
        def checked(*arguments: Any) -> Value:
            result = pullback(*arguments)
            if _has_nan(
                detached(settled(result.value if type(result) in (Fill, Placed, Cleared) else result))
            ):
                raise NaNError(
                    f"The gradient of {primitive.public_name(name)} gave NaN.",
                    "Its derivative is infinite or undefined there; xp.where can leave those elements out.",
                    line,
                )
            return result

        return checked

    with _checking(False):
        yield watch
