"""A user's function as the body of a loop."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from devicerules.core import scope
from devicerules.core.bodies import Body, UnrollError
from devicerules.core.context import context
from devicerules.core.graph import Node
from devicerules.core.primitive import Kind, Traced, Value, detached, spec_of
from devicerules.core.rivals import Spoiled
from devicerules.core.tracer import Store, Tracer, is_array, replace
from devicerules.transforms.compiling.guards.purity import without_effects
from devicerules.transforms.compiling.guards.watch import unwatched
from devicerules.transforms.control import checks
from devicerules_gpu.errors import ArgumentTypeError, Error, in_library


def require_functions(name: str, *functions: Any) -> None:
    for function in functions:
        if not callable(function):
            found = "an array" if is_array(function) else f"a {type(function).__name__}"
            raise ArgumentTypeError(
                f"{name}: expected a function, but got {found}.", "Check the arguments' order."
            )


def traced(
    name: str, roots: Sequence[Any] | None, start: Callable[[], Body], record: Callable[[Body], bool],
    arrays: dict[Store, Tracer],
) -> dict[Node, Value]:  # fmt: skip
    """Run a loop, and give the last value of each carry. Without `roots`, `record` looks for effects itself.

    `record` adds carries to the body and finds their next values. It returns False to be called again.
    The outer `arrays` are carried too. Any other that it writes to joins them, and it is traced again.
    """
    earlier: dict[Store, Tracer] | None = None
    was_settled = False
    while True:
        body, readable = start(), [store for store in arrays if type(store.value) is not Spoiled]
        carries = {store: (arrays[store], body.carry(store.value)) for store in readable}
        with nullcontext() if roots is None else without_effects(name, roots), _heeding_refusals(body):
            is_settled, found = _attempt(body, record, carries)
        # One that a turn makes from an outer value is found too, but never twice.
        outer = {store: x for store, x in found.items() if earlier is None or store in earlier}
        if is_settled and not outer and (was_settled or not found):
            break
        arrays |= outer  # in place, so that `record` sees what is carried
        earlier, was_settled = found, is_settled
    errors = [error for _, error in body.checks]
    failure = checks.carried(body) if errors else None
    with without_effects(name, roots or ()) if _has_users_rules(body) else unwatched():
        last = body.finish()
    for x, carry in carries.values():
        if body.next[carry] is not carry:
            replace(x, last[carry])
    for k, error in enumerate(errors, start=1):
        assert failure is not None
        checks.raise_if(last[failure] == k, error)
    return last


def _has_users_rules(body: Body) -> bool:
    """Whether finishing it may run the user's code, such as the pullback of a custom rule."""
    return any(
        _has_users_rules(x.statics[0]) if x.kind is Kind.LOOP else x.kind is Kind.CONTROL for x in body.nodes
    )


@contextmanager
def _heeding_refusals(body: Body) -> Iterator[None]:
    """The user's code may catch one and go another way, and NumPy may raise its own error instead."""
    try:
        yield
    except TypeError as error:
        if body.refusals and not isinstance(error, Error):
            raise body.refusals[-1] from None
        raise
    for refusal in body.refusals:
        if (caught := refusal.__traceback__) and not in_library(caught.tb_frame):
            raise refusal


def _attempt(
    body: Body, record: Callable[[Body], bool], carries: dict[Store, tuple[Tracer, Node]]
) -> tuple[bool, dict[Store, Tracer]]:
    """One trace, which leaves the arrays from outside as they were. Gives those that it should carry."""
    before, found = context.overwritten, dict[Store, tuple[Tracer, Value, int]]()
    context.overwritten = body.overwritten = found
    try:
        with body.recording():
            for x, carry in carries.values():
                replace(x, carry)
            is_settled = scope.call(record, (body,), {}, body.device)
            for store, (_, carry) in carries.items():
                body.next[carry] = carry if type(store.value) is Spoiled else store.value
    except UnrollError as error:
        getattr(body.parent, "refusals", []).append(error)
        raise
    finally:
        context.overwritten = before
        for x, value, version in found.values():
            replace(x, value, version)
    return is_settled, {store: x for store, (x, _, _) in found.items() if store not in carries}


def known(value: Value) -> Any:
    """A scalar's number, which the host reads; or None if it is traced."""
    value = detached(value)
    return None if isinstance(value, Traced) else spec_of(value).device.download(value).item()
