"""A user's function as the body of a loop."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from devicerules.core import scope
from devicerules.core.bodies import COUNT, Body
from devicerules.core.context import context
from devicerules.core.graph import Node
from devicerules.core.primitive import Traced, Value, detached, spec_of
from devicerules.core.tracer import Store, Tracer, is_immutable, replace
from devicerules.rules.vocabulary import op
from devicerules.transforms.compiling.guards.purity import without_effects


def traced(
    name: str, roots: Iterable[Any], start: Callable[[], Body], record: Callable[[Body], bool],
    arrays: Sequence[Any] = (),
) -> dict[Node, Value]:  # fmt: skip
    """Run a loop, and give the last value of each carry.

    `record` adds carries to the body and finds their next values. It returns False to be called again.
    An array from outside that it writes to is carried too. That takes a second trace, but for `arrays`.
    """
    outer = {x._shared(): x for x in arrays if isinstance(x, Tracer) and not is_immutable(x)}
    is_first = True
    with without_effects(name, roots):
        while True:
            body = start()
            carries = {store: (x, body.carry(store.value)) for store, x in outer.items()}
            is_settled, found = _attempt(body, record, carries)
            if is_settled and not (is_first and found):
                break
            outer, is_first = outer | found if is_first else outer, False
        last = body.finish()
    for x, carry in carries.values():
        if body.next[carry] is not carry:
            replace(x, last[carry])
    return last


def _attempt(
    body: Body, record: Callable[[Body], bool], carries: dict[Store, tuple[Tracer, Node]]
) -> tuple[bool, dict[Store, Tracer]]:
    """One trace, which leaves the arrays from outside as they were. Gives those that it should carry."""
    before, found = context.overwritten, dict[Store, tuple[Tracer, Value, int]]()
    context.overwritten = found
    try:
        with body.recording():
            for x, carry in carries.values():
                replace(x, carry)
            is_settled = scope.call(record, (body,), {}, body.device)
            body.next |= {carry: store.value for store, (_, carry) in carries.items()}
    finally:
        context.overwritten = before
        for x, value, version in found.values():
            replace(x, value, version)
    return is_settled, {store: x for store, (x, _, _) in found.items() if store not in carries}


def known(value: Value) -> Any:
    """A scalar's number, which the host reads; or None if it is traced."""
    value = detached(value)
    return None if isinstance(value, Traced) else spec_of(value).device.download(value).item()


def as_count(condition: Value) -> Value:
    return op.cast(condition, COUNT)
