"""`if`, `and`, `or` and `not`. On traced data each side is a loop of one turn or none."""

import dis
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from devicerules.core.bodies import Body, UnrollError, as_count
from devicerules.core.context import context
from devicerules.core.folding import folded
from devicerules.core.graph import Node
from devicerules.core.primitive import Value, detached
from devicerules.core.tracer import Number, Tracer
from devicerules.frontend.control import bodies
from devicerules.frontend.control.joining import Joining
from devicerules.frontend.control.variables import (
    UNSET,
    Place,
    UnsettledError,
    Values,
    Variables,
    assign,
    read,
)
from devicerules.rules.vocabulary import op
from devicerules.transforms.compiling.guards import slots
from devicerules.transforms.control import branches
from devicerules.transforms.control.checks import raise_if
from devicerules.transforms.control.tracing import known
from devicerules_gpu.errors import Error, TracerError, in_library
from devicerules_gpu.sizes.size import as_number

Side = Callable[[], Any]


def truth(test: Any, reads_users: bool = False) -> bool | Value:
    """A bool if it is known."""
    if not isinstance(test := as_number(test), Tracer):
        return bool(test)
    condition = branches.truth("A condition", test)
    if type(condition) is not bool and type(node := detached(condition)) is Node:
        return condition if (data := folded(node, reads_users)) is None else known(data)
    return condition


def negated(test: Any) -> Any:
    condition = truth(test)
    return not condition if type(condition) is bool else Number(op.logical_not(condition))


def itself(x: Any) -> Any:
    """`x`, for a test of its identity. No traced bool is True."""
    return bool(x) if type(x) is Number and x._like.dtype == bool else x


def both(first: Any, second: Side) -> Any:
    return choose(first, second, lambda: False if _is_bool(first) else first)


def either(first: Any, second: Side) -> Any:
    return choose(first, lambda: True if _is_bool(first) else first, second)


def _is_bool(x: Any) -> bool:
    return type(x) is Number and x._like.dtype == bool


def branch(test: Any, first: Side, second: Side, groups: Callable[[], Any]) -> None:
    if type(condition := truth(test)) is bool:
        (first if condition else second)()
    else:
        decide(condition, first, second, Variables(groups))


def choose(test: Any, first: Side, second: Side) -> Any:
    if type(condition := truth(test)) is bool:
        return (first if condition else second)()
    return decide(condition, first, second, Variables())


def decide(condition: Value, first: Side, second: Side, variables: Variables) -> Any:
    """Trace both sides, and give what the one that is taken returns."""
    result = Place(slots.Slot(slots.ATTRIBUTE, SimpleNamespace(), "value", "the result", None, None))
    has_run: list[Values | Exception] = []
    try:
        has_run.append(thens := _side(condition, first, variables, result))
        has_run.append(elses := _side(op.logical_not(condition), second, variables, result))
        if isinstance(thens, Exception) and isinstance(elses, Exception):
            raise_if(condition, thens)
            raise elses
        before, join = read([*_or_nothing(thens), *_or_nothing(elses)]), Joining(condition)
        joined = {
            x: join(x.path, *[_left(side, x, old) for side in (thens, elses)]) for x, old in before.items()
        }
    except UnrollError as error:
        if type(answer := truth(Tracer(condition), reads_users=True)) is not bool:
            raise refusal(error, "This branch") from error.__cause__
        if len(has_run) <= (not answer):
            return (first if answer else second)()
        if isinstance(taken := has_run[not answer], Exception):
            raise taken from None
        joined, thens, elses = taken, {}, {}  # its writes have been made
    for side, is_taken in ((thens, condition), (elses, op.logical_not(condition))):
        if isinstance(side, Exception):
            raise_if(is_taken, side)
    value = joined.pop(result)
    assign(joined)
    variables.unbind_the_dead()
    return value


def _or_nothing(side: Values | Exception) -> Values:
    return {} if isinstance(side, Exception) else side


def _left(side: Values | Exception, place: Place, before: Any) -> Any:
    return UNSET if isinstance(side, Exception) else side.get(place, before)


def refusal(error: UnrollError, what: str) -> UnrollError:
    """The same, for a loop or a branch that cannot be unrolled."""
    problem, fix, line = error._parts
    if not problem.startswith(("This branch", "This loop")):
        problem = f"{what} depends on traced data, so it must be traced once. It cannot be: {problem}"
    refused = type(error)(problem, fix, line).with_traceback(error.__traceback__)
    vars(refused).update(comes_first=getattr(error, "comes_first", False))
    context.program.refusals.append(refused)
    return refused


def _side(condition: Value, side: Side, variables: Variables, result: Place) -> Values | Exception:
    """What it leaves in the places that it changes, or what its `raise` raises."""
    changed: Values = {}
    exports: list[bodies.Exports] = []

    def record(body: Body) -> bool:
        with variables.tried({}, [side]) as after:
            value = side()
        dead = set(variables.bound).difference(variables.leaving)
        changed.clear()
        changed.update({x: new for x, new in after.items() if x not in dead and new is not x.get()})
        changed[result], exports[:] = value, [bodies.Exports(body)]
        for place, tree in changed.items():
            exports[0].add(place.path, tree)
        return True

    try:
        last = bodies.run(as_count(condition), 1, False, record)
    except Exception as error:
        if _is_raised_by_user(error):
            return error
        raise as_refusal(error)  # noqa: B904  (it has the cause)
    return {place: exports[0].outside(tree, last) for place, tree in changed.items()}


def as_refusal(error: Exception) -> Exception:
    """An error while a body is traced may be one that the program alone would never meet."""
    if isinstance(error, TracerError) or (
        isinstance(error, Error) and isinstance(error, NotImplementedError)
    ):
        return error
    refused = UnsettledError(f"Its body raises {type(error).__name__}: {error}")
    refused.__cause__ = error
    return refused


def _is_raised_by_user(error: Exception) -> bool:
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or in_library(last.tb_frame) or isinstance(error, Error):
        return False
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
