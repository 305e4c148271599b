"""`live`: the tape calls each rule's Julia original in place of its generated twin."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from devicerules.autodiff.tape import Tape, Variable
from devicerules.core.context import context
from devicerules.core.primitive import NUMBERS, Operation, Traced, Value, spec_of, table
from devicerules.julia import files, session
from devicerules.julia.recording import beyond_julia, record
from devicerules_gpu.devices import CPU
from devicerules_gpu.dtypes import is_inexact
from devicerules_gpu.errors import DeviceError
from devicerules_gpu.indexing import Index


@contextmanager
def live() -> Iterator[None]:
    """Gradients that start inside take each recorded operation's value and pullback from Julia's `rrule`.

    It is for checking rules: NumPy arrays and first derivatives only, and compiled functions run uncompiled.
    """
    before, context.recorder = context.recorder, _record
    try:
        yield
    finally:
        context.recorder = before


def _record(tape: Tape, rule: Operation, values: list[Any], active: dict[int, Variable]) -> Value:
    values, rule = list(rule.with_whole_index(values)), rule.original
    count = rule.arity(values)
    operands, statics = values[:count], dict(zip(rule.statics, values[count:]))
    arrays = [x for x in operands if type(x) not in NUMBERS]
    if any(isinstance(x, Traced) for x in arrays):
        raise beyond_julia(rule.name)
    if away := [like for like in map(spec_of, arrays) if like.device is not CPU]:
        raise DeviceError(
            f"{rule.name}: live() runs Julia on the host, and this array ({away[0]}) is not there.",
            'Move the arguments with dr.to_device(x, "cpu").',
        )
    # The twin refuses what Python refuses, in Python's words, and tells the result's shape and dtype.
    twin = rule.apply(*values)
    if not is_inexact((like := spec_of(twin)).dtype):
        return twin
    floating = np.result_type(*arrays)
    operands = [x if type(x) is bool or type(x) not in NUMBERS else _typed(x, floating) for x in operands]
    name, known = f"op.{rule.name}", []
    if rule in files.origins:
        file, name = files.origins[rule]
        known = [file]

    # Julia flattens by columns and NumPy by rows, so they agree on arrays whose axes are reversed.
    mirrored = not known and (rule is table.reshape or "index" in statics)
    layout: Callable[[Any], Any] = np.transpose if mirrored else np.asarray
    first = np.shape(operands[0])
    arguments = list(map(layout, operands))
    if mirrored and not first and "index" in statics:
        arguments[0] = arguments[0].reshape(1)  # Julia cannot index into a number
    arguments += [_static(static, x, first, mirrored) for static, x in statics.items()]
    result, pullback = session.rrule(known, name, arguments)
    shape, positions = np.shape(result), list(active)

    def pull(delta: np.ndarray) -> list[Any]:
        found = pullback(layout(delta).reshape(shape), positions)
        return [None if x is None else layout(x) for x in found]

    result = layout(result).astype(like.dtype, copy=False)
    result = result if result.shape == like.shape else result.reshape(like.shape)
    return record(name, tape, result if like.shape else result[()], list(active.values()), pull)


def _typed(number: complex, dtype: np.dtype[Any]) -> np.ndarray:
    return np.asarray(number, np.result_type(dtype, number))


def _static(name: str, x: Any, shape: Sequence[int], mirrored: bool) -> Any:
    """A static as Julia spells it. `shape` is that of the first operand."""
    match name:
        case "axis":
            return x + 1
        case "axes" | "order":
            return None if x is None else tuple([axis + 1 for axis in x])
        case "shape" if mirrored:
            return x[::-1]
        case "index":
            # Any path of views comes down to the places that it selects.
            places = np.arange(1, np.prod(shape, dtype=int) + 1).reshape(
                shape, order="C" if mirrored else "F"
            )
            selected = np.asarray(CPU.getindex(places, x))
            return (selected.T if mirrored else selected,)
        case "places":
            return tuple([_block(place, len(shape)) for place in x])
    return x


def _block(place: Index, rank: int) -> tuple[Any, ...]:
    ((_, key),) = place.steps
    spans = [range(span.start + 1, span.stop + 1) for span in key]
    return (*spans, *[slice(None)] * (rank - len(spans)))
