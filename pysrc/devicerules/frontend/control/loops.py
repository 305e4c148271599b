"""`for` and `while`. A loop is traced once if it can be; else after its first turns; else turn by turn."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from devicerules.core.bodies import Body, UnrollError, as_count, count_of
from devicerules.core.context import context
from devicerules.core.primitive import Value
from devicerules.core.tracer import Number, Tracer
from devicerules.frontend.control.branches import as_refusal, both, decide, negated, refusal, truth
from devicerules.frontend.control.rolling import PeriodError, Rolling, Turn
from devicerules.frontend.control.rows import Rows, rows_of, value_of
from devicerules.frontend.control.variables import UnsettledError, Variables
from devicerules.rules.vocabulary import op
from devicerules_gpu.errors import Line, TracerError

_MOST_PEELED = 2  # turns
_MOST_FAILURES = 4  # of one loop, inside another that is unrolled
_SHORT_LIST = 16


def _note(body: Any, reason: str) -> None:
    graph: Any = context.graph
    while graph is not None and graph.parent is not None:
        graph = graph.parent
    if graph is not None:
        graph.unrolled[Line(body.__code__.co_filename, body.__code__.co_firstlineno)] = reason


def _reason(error: UnrollError) -> str:
    problem, _, line = error._parts
    return f"{problem.partition(chr(10))[0]} (line {line.number})"


def _obstacle(body: Any) -> str | None:
    """Why a loop that Python can run is better not traced once."""
    if context.graph is None:
        return "No graph is being recorded."
    if context.program.trying:
        return "It runs inside `try`, whose handler must see an error in the turn that raises it."
    if any(isinstance(x, Iterator) for x in _contents(body)):
        return "Its body uses an iterator."
    return None


def _contents(body: Any) -> Iterator[Any]:
    for cell in body.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:
            continue


def _attempt(rolling: Rolling, is_first: bool) -> UnrollError | None:
    """What kept the loop from being traced once, if anything did."""
    try:
        rolling.run(is_first)
    except Exception as error:
        if not isinstance(failure := as_refusal(error), UnrollError) or hasattr(error, "comes_late"):
            raise
        return failure
    return None


# for


def each(items: Any, body: Callable[[Any], None], groups: Callable[[], Any]) -> None:
    variables, rows = Variables(groups), rows_of(items)
    if rows is None or (type(items) in (list, tuple) and len(items) <= _SHORT_LIST):
        _note(body, f"It goes through a {type(items).__name__}.")
        _unrolled(items, iter(items), body, variables)
    elif type(rows.count) is Number:
        _of_traced_length(rows, body, variables)
    elif (done := _rolled(rows, body, variables)) is not None:
        _unrolled(items, itertools.islice(items, done, None), body, variables)


def _unrolled(items: Any, rest: Iterator[Any], body: Callable[[Any], None], variables: Variables) -> None:
    if truth(variables.stop()) is True:
        return
    for item in rest:
        if not _turn(body, item, variables):
            return
        if isinstance(variables.stop(), Tracer) and not _is_finite(items):
            raise refusal(UnrollError("It is not known where its items end."), "This loop")


def _is_finite(items: Any) -> bool:
    return items.count is not math.inf if type(items) is Rows else isinstance(items, (Collection, Tracer))


def _turn(body: Callable[[Any], None], item: Any, variables: Variables) -> bool:
    """Run one, unless the loop has stopped. Whether another may follow."""
    if (stop := truth(variables.stop())) is False:
        body(item)
    elif stop is not True:
        decide(stop, lambda: None, lambda: body(item), variables.of_a_turn())
    return truth(variables.stop()) is not True


def _rolled(rows: Rows, body: Callable[[Any], None], variables: Variables) -> int | None:
    """Gives how many turns have run, unless all have."""
    failures, site = context.program.failures, body.__code__
    if rows.count is not math.inf and (reason := _obstacle(body)):
        _note(body, reason)
        return 0
    done, period = 0, 1
    while rows.count - done > period and failures.get(site, 0) < _MOST_FAILURES:
        count = rows.count if rows.count is math.inf else (rows.count - done) // period
        error = _attempt(_counted(rows, body, variables, done, count, period), is_first=not done)
        if error is None:
            return None if period == 1 else done + int(count) * period
        if isinstance(error, PeriodError) and period == 1:
            period = error.period
        elif isinstance(error, UnsettledError) and done < _MOST_PEELED:
            done += 1
            if not _turn(body, rows.item(done - 1), variables):
                return None
        else:
            failures[site] = failures.get(site, 0) + 1
            _note(body, _reason(error))
            break
    return done


def _counted(
    rows: Rows, body: Callable[[Any], None], variables: Variables, first: int, count: Any, period: int
) -> Rolling:
    def turn(loop: Body) -> Any:
        counter: Any = Number(loop.counter)
        position = counter if period == 1 else counter * period
        for k in range(first, first + period):
            body(rows.item(position + k if k else position))
        return negated(variables.stop())

    device, stop = context.device, truth(variables.stop())
    assert device is not None
    most = None if count is math.inf else count
    limit = count_of(most or np.iinfo(np.int64).max, device)
    if stop is not False:
        limit = op.where(stop, 0, limit)
    may_swap = period == 1 and most is not None and not variables.may_stop
    return Rolling(variables, Turn(turn, [body], limit, most, stop is False, may_swap, is_counted=True))


def _of_traced_length(rows: Rows, body: Callable[[Any], None], variables: Variables) -> None:
    count = value_of(rows.count)

    def turn(loop: Body) -> Any:
        loop.ranges[loop.counter] = 0, count
        body(rows.item(Number(loop.counter)))
        return negated(variables.stop())

    most = None if rows.most == math.inf else int(rows.most)
    if most == 0:
        return
    rolling = Rolling(
        variables, Turn(turn, [body], op.maximum(count, 0), most, False, False, is_counted=True)
    )
    if error := _attempt(rolling, is_first=False):
        try:
            known = rows.count.__index__()
        except TracerError:
            raise refusal(error, "This loop") from error.__cause__
        _note(body, _reason(error))
        _unrolled(rows := Rows(known, rows.item), iter(rows), body, variables)


# while


def repeat(test: Callable[[], Any], body: Callable[[], None], groups: Callable[[], Any]) -> None:
    variables = Variables(groups)

    def goes_on() -> Any:
        return both(negated(variables.stop()), lambda: negated(negated(test())))

    def turn(loop: Body) -> Any:
        body()
        return goes_on()

    device = context.device
    assert device is not None
    reason = _obstacle(body) or _imprecision()
    for done in itertools.count():
        if (condition := truth(goes_on())) is False:
            return
        if condition is not True or not reason:
            limit: Value = count_of(1, device) if condition is True else as_count(condition)
            rolling = Rolling(
                variables, Turn(turn, [test, body], limit, None, condition is True, False, False)
            )
            if (error := _attempt(rolling, is_first=condition is True and not done)) is None:
                return
            if condition is not True and type(condition := truth(Tracer(condition), True)) is not bool:
                raise refusal(error, "This loop") from error.__cause__
            if not (isinstance(error, UnsettledError) and done < _MOST_PEELED):
                reason = _reason(error)
        if reason:
            _note(body, reason)
        if condition is False:
            return
        body()


def _imprecision() -> str | None:
    double = np.dtype(np.float64)
    is_single = context.device is not None and context.device.nearest(double) != double
    return (
        "Its condition is Python's, and the device's floats might count its turns otherwise."
        if is_single
        else None
    )
