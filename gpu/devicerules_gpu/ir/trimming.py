"""A loop over padding does nothing there. This finds the part of its inner axis that it can keep to."""

from typing import Any, NamedTuple

from devicerules_gpu.ir.loops import BOOL, INT64, Access, Expression, Loop, Sink
from devicerules_gpu.updates import identity


class Span(NamedTuple):
    """The counter need only run from `start` to before `stop`. Neither depends on it."""

    start: Expression | None = None
    stop: Expression | None = None


def span_of(loop: Loop, axis: int) -> Span:
    found = Span()
    for x in loop.expressions:
        if x.name not in ("less", "greater_equal") or not _is_counter(x.operands[0], axis):
            continue
        if not _moves(loop, x.operands[1], axis) and all(_is_idle(loop, sink, x) for sink in loop.sinks):
            found = found._replace(**{"stop" if x.name == "less" else "start": x.operands[1]})
    return found


def _is_counter(x: Expression, axis: int) -> bool:
    if x.name != "position" or x.dtype != INT64:
        return False
    return not x.detail.offset and all(stride == (k == axis) for k, stride in enumerate(x.detail.strides))


def _moves(loop: Loop, x: Expression, axis: int) -> bool:
    if type(x.detail) is Access and x.detail.strides[axis]:
        return True
    return x in loop.forwarded or any(_moves(loop, y, axis) for y in x.operands)


def _is_idle(loop: Loop, sink: Sink, condition: Expression) -> bool:
    """Whether it changes nothing where the condition is false."""
    value = _simplified(loop, sink.value, {condition: False})
    if sink.kind != "set":
        return type(value) is not Expression and value == identity(sink.kind, sink.value.dtype)
    return type(value) is Expression and value.name == "load" and value.detail == sink.access


def _simplified(loop: Loop, x: Expression, known: dict[Expression, Any]) -> Any:
    """A number, or an expression that `x` equals."""
    if x not in known:
        source = loop.forwarded.get(x)
        known[x] = _simplified(loop, source, known) if source else _reduced(loop, x, known)
    return known[x]


def _reduced(loop: Loop, x: Expression, known: dict[Expression, Any]) -> Any:
    if x.name == "number":
        return x.detail
    operands = [] if x.name == "load" else [_simplified(loop, y, known) for y in x.operands]
    if x.name == "select" and type(operands[0]) is not Expression:
        return operands[1 if operands[0] else 2]
    if x.name == "select" and operands[1] == operands[2]:
        return operands[1]
    if x.name == "invert" and x.dtype == BOOL and type(operands[0]) is not Expression:
        return not operands[0]
    if 0 not in operands:
        return x
    if x.name in ("bitwise_and", "cast", "negative"):
        return 0
    if x.name in ("add", "bitwise_or") or (x.name == "maximum" and x.dtype == BOOL):
        return operands[operands[0] == 0]
    return operands[0] if x.name == "subtract" and operands[1] == 0 else x
