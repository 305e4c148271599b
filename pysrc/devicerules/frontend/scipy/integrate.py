"""`solve_ivp` and `odeint` with an explicit method, and the trapezoidal rule."""

from collections.abc import Callable
from math import inf
from typing import Any, NoReturn

import numpy as np
import scipy.integrate
from scipy.optimize import OptimizeResult

from devicerules.core.context import context
from devicerules.core.tracer import read
from devicerules.frontend.scipy.stepping import State, Stepper
from devicerules.numpy._composing import composition, constant, cut, require, traced, xp
from devicerules.numpy._operands import axis_of
from devicerules.transforms.control.checks import raise_if
from devicerules.transforms.control.scans import scan
from devicerules_gpu.errors import ArgumentError, NoRuleError, TracerError

__all__ = ["cumulative_trapezoid", "odeint", "solve_ivp", "trapezoid"]
CALLING_BACK = ("odeint", "solve_ivp")

Function = Callable[..., Any]
_EXPLICIT = ("RK45", "RK23", "DOP853")
_ODEINTS_TOLERANCE = 1.49012e-8

trapezoid = xp.trapezoid


@composition
def cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Any:
    require(initial in (None, 0), f"initial must be None or 0, not {initial}.")
    y = traced(y)
    k = axis_of("axis", axis, y.ndim)
    if x is not None:
        dx = xp.diff(x).reshape(-1, *[1] * (y.ndim - 1 - k)) if xp.ndim(x) == 1 else xp.diff(x, axis=k)
    sums = xp.cumsum(dx * (cut(y, k, 1, None) + cut(y, k, -1)) / 2.0, k)
    return sums if initial is None else xp.pad(sums, {k: (1, 0)})


def _doubles(x: Any) -> Any:
    x = traced(xp.asarray(x))
    return x.astype(np.result_type(x, np.float64))


def _sampled(stepper: Stepper, first: State, times: Any) -> Any:
    """The solution at times that are in order, a row for each."""

    def advance(state: State, t: Any) -> Any:
        return (state := stepper.reaching(state, t)), stepper.at(state, t)

    gaps = xp.diff(constant(xp.concatenate([stepper.start[None], times, stepper.end[None]])))
    error = ArgumentError("The times must be in order, and within the span of the integration.")
    raise_if(read(gaps * stepper.direction < 0), error)
    last, rows = scan(advance, first, times)
    stepper.require_reached(last, times[-1] if len(times) else stepper.start)
    return rows


class _End:
    """An array with a column for each step, of which a trace knows only the last."""

    def __init__(self, last: Any, axis: int) -> None:
        self._last, self._axis = last, axis

    def __getitem__(self, key: Any) -> Any:
        items = list(key) if type(key) is tuple else [key]
        if items[0] is ...:
            items[:1] = [slice(None)] * (self._last.ndim + 2 - len(items))
        if len(items) <= self._axis:
            return _End(part := self._last[key], part.ndim)
        if type(step := items.pop(self._axis)) is not int or step != -1:
            self._refuse()
        return self._last[tuple(items)]

    def __getattr__(self, name: str) -> Any:
        return _End(self._last, self._last.ndim - self._axis) if name == "T" else self._refuse()

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TracerError(
            "solve_ivp: the number of steps depends on data, so only the last can be read, as sol.y[:, -1].",
            "Pass t_eval.",
        )

    __array__ = __len__ = __iter__ = __eq__ = __ne__ = __bool__ = _refuse


def _every_step(stepper: Stepper, state: State) -> tuple[Any, Any]:
    if context.graph is not None or context.mapping:
        stepper.require_reached(state := stepper.reaching(state, stepper.end), stepper.end)
        return _End(state.t, 0), _End(state.y, 1)
    states = [state]
    while stepper.is_short_of(state, stepper.end):
        state = stepper.tried(state)
        states += [] if state.is_retry else [state]
    stepper.require_reached(state, stepper.end)
    states += [state] * (len(states) == 1)
    return xp.stack([x.t for x in states]), xp.stack([x.y for x in states], 1)


def solve_ivp(
    followed: Function, fun: Function, t_span: Any, y0: Any, method: Any = "RK45", t_eval: Any = None,
    dense_output: bool = False, events: Any = None, vectorized: bool = False, args: Any = None, *,
    rtol: Any = 1e-3, atol: Any = 1e-6, max_step: Any = inf, first_step: Any = None,
) -> Any:  # fmt: skip
    kinds = {name: getattr(scipy.integrate, name) for name in _EXPLICIT}
    if (kind := kinds.get(method, method)) not in kinds.values() or events is not None:
        raise NoRuleError(
            "solve_ivp is traced with an explicit method only, and without events.",
            f"Use one of {', '.join(_EXPLICIT)}, or solve it outside the transform if it is a constant.",
        )
    function, y, (start, end) = followed(fun), _doubles(y0), map(_doubles, t_span)
    require(y.ndim == 1, f"solve_ivp: y0 must be a vector, not of shape {y.shape}.")

    def slope(t: Any, y: Any) -> Any:
        found = function(t, y[:, None] if vectorized else y, *(() if args is None else args))
        return xp.ravel(found) if vectorized else found

    def dense(t: Any) -> Any:
        order = xp.argsort(constant(times := _doubles(t).ravel()) * stepper.direction)
        rows = _sampled(stepper, first, times[order])[xp.argsort(order)]
        return rows.T if xp.ndim(t) else rows[0]

    with np.errstate(divide="ignore", invalid="ignore"):
        stepper = Stepper(kind, slope, start, end, rtol, atol, max_step)
        first = stepper.first(y, first_step)
        if t_eval is None:
            times, columns = _every_step(stepper, first)
        else:
            columns = _sampled(stepper, first, times := _doubles(t_eval)).T
    sol = np.errstate(divide="ignore", invalid="ignore")(dense) if dense_output else None
    return OptimizeResult(
        t=times, y=columns, sol=sol, t_events=None, y_events=None, status=0, success=True,
        message="The end of the span was reached.",
    )  # fmt: skip


def odeint(
    followed: Function, func: Function, y0: Any, t: Any, args: Any = (), Dfun: Any = None, *,
    rtol: Any = None, atol: Any = None, hmax: float = 0.0, mxstep: int = 0, tfirst: bool = False,
) -> Any:  # fmt: skip
    """By DOP853, at a hundredth of the tolerances, so it differs from SciPy's by that one's error."""
    function, times = followed(func), _doubles(t)
    require(times.ndim == 1 and times.size, f"odeint: t must be a vector, not of shape {times.shape}.")

    def slope(t: Any, y: Any) -> Any:
        return xp.ravel(xp.asarray(function(*((t, y) if tfirst else (y, t)), *args)))

    rtol, atol = [_doubles(_ODEINTS_TOLERANCE if x is None else x) / 100 for x in (rtol, atol)]
    with np.errstate(divide="ignore", invalid="ignore"):
        stepper = Stepper(scipy.integrate.DOP853, slope, times[0], times[-1], rtol, atol, hmax or inf)
        return _sampled(stepper, stepper.first(xp.atleast_1d(_doubles(y0))), times)
