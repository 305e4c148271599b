"""Puts a result of Julia's on the tape, with a pullback that stays in Julia."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from devicerules.autodiff.backward import Backward
from devicerules.autodiff.tape import Tape, Variable
from devicerules.core.primitive import Traced, Value, spec_of
from devicerules.julia.wire import JuliaError
from devicerules.rules.masks import settled
from devicerules.rules.vocabulary import op
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.errors import NoRuleError


def beyond_julia(name: str) -> NoRuleError:
    return NoRuleError(
        f"{name}: an rrule that runs in Julia gives first derivatives in reverse mode, outside compile.",
        "For higher orders, forward mode and compile, use a rule from dr.julia.include, outside live().",
    )


def record(
    name: str,
    tape: Tape,
    result: Value,
    inputs: Sequence[Variable],
    pull: Callable[[np.ndarray], Sequence[Any]],
) -> Variable:
    """`pull` maps the result's cotangent to those of the inputs, all on the host. None is zero."""
    like, targets = spec_of(result), [(x.slot, x.like) for x in inputs]
    tape.needs_arrays = True

    def walk(backward: Backward, cotangents: dict[int, Value]) -> None:
        delta = op.broadcast(settled(cotangents[0]), like.shape)
        if isinstance(delta, Traced):
            raise beyond_julia(name)
        for (slot, target), found in zip(targets, pull(like.device.download(op.cast(delta, like.dtype)))):
            if found is not None:
                backward.add(slot, _fitted(name, np.asarray(found), target))

    return tape.several([result], walk)[0]


def _fitted(name: str, found: np.ndarray, target: Spec) -> Value:
    rank = max(found.ndim, len(target.shape))  # Julia ignores trailing axes of length 1
    if (found.shape + (1,) * rank)[:rank] != (target.shape + (1,) * rank)[:rank]:
        raise JuliaError(
            f"{name}: its pullback gave shape {found.shape} for an argument of shape {target.shape}.",
            "Sum it over the axes that were broadcast.",
        )
    found = found if target.dtype.kind == "c" else found.real
    return target.device.upload(found.astype(target.dtype, copy=False).reshape(target.shape))
