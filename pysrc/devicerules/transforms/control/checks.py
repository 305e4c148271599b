"""Errors that only the data can decide on. A body carries them out, and the host raises them."""

import copy
from typing import Any

from devicerules.core.bodies import Body, count_of
from devicerules.core.context import context
from devicerules.core.graph import Node
from devicerules.core.primitive import Traced, Value, innermost, spec_of
from devicerules.core.tracer import Tracer
from devicerules.rules.vocabulary import op
from devicerules.transforms.transfer import host_callback


def raise_if(condition: Value, error: Exception) -> None:
    """Raise when the program runs, if any of `condition` is true."""

    def check(failed: Any) -> None:
        if failed.any():
            raise copy.copy(error).with_traceback(error.__traceback__)

    if isinstance(context.graph, Body):
        context.graph.checks.append((op.max(condition, None) if condition.shape else condition, error))
    elif (exported := getattr(context.graph, "conditions", None)) is not None:
        exported.append(context.graph.lifted(innermost(condition)))  # type: ignore[union-attr]
    elif isinstance(condition, Traced):
        host_callback(check, Tracer(condition))
    else:
        check(spec_of(condition).device.download(condition))


def carried(body: Body) -> Node:
    """A carry that tells which of the body's checks has failed, from 1. That turn is the last."""
    failure = body.carry(body.before(count_of, 0, body.device))
    with body.recording():
        number: Value = count_of(0, body.device)
        for k, (condition, _) in reversed(list(enumerate(body.checks, start=1))):
            number = op.where(condition, k, number)
        body.next[failure] = number
        if body.most != 1:
            limit = body.next.get(body.limit, body.limit)
            body.next[body.limit], body.turns = op.where(number > 0, body.counter + 1, limit), None
    return failure
