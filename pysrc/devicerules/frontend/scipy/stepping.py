"""An explicit Runge-Kutta method that takes SciPy's steps, by its tables and its control of the error.

Their lengths are constants to a derivative, which is then that of the numerical solution.
"""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from devicerules.core.graph import has_order
from devicerules.core.tracer import read
from devicerules.numpy._composing import constant, traced, xp
from devicerules.numpy._elementwise import horner
from devicerules.transforms.control.checks import raise_if
from devicerules.transforms.control.loops import while_loop
from devicerules_gpu.errors import ArgumentError

_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.2, 10
_MOST_TRIES = 1_000_000
_LONG_STEP, _NO_MOTION = 0.02, 1e-3  # as shares of the span, and of the tolerance


class State(NamedTuple):
    t: Any
    y: Any
    slope: Any
    length: Any
    """Of the next step."""
    is_retry: Any
    tries: Any
    earlier_t: Any
    earlier_y: Any
    stages: Any
    """The slopes of the step from there."""
    has_idled: Any
    """Whether a long step has been taken at rest. Its error was none, but its derivative's may be any."""


def _combined(weights: np.ndarray, slopes: Sequence[Any]) -> Any:
    return sum(weight * slope for weight, slope in zip(weights.tolist(), slopes) if weight)


def _size(x: Any) -> Any:
    return xp.linalg.norm(x) / x.size**0.5


class Stepper:
    def __init__(
        self, method: Any, function: Callable[..., Any], start: Any, end: Any, rtol: Any, atol: Any,
        max_step: Any = inf,
    ) -> None:  # fmt: skip
        """`method` is SciPy's class, of which only the tables are used."""
        self.method, self._function, self.start, self.end = method, function, start, end
        self._rtol = xp.maximum(constant(traced(rtol)), 100 * float(np.finfo(start.dtype).eps))
        self._atol, self._longest = constant(traced(atol)), max_step
        self.direction = xp.where(end < start, -1, xp.ones_like(constant(start)))

    def _slope(self, t: Any, y: Any) -> Any:
        found = xp.asarray(self._function(t[()], y.copy()), y.dtype)
        return xp.broadcast_to(found, y.shape).copy()

    def first(self, y: Any, length: Any = None) -> State:
        slope = self._slope(self.start, y)
        length = self._first_length(constant(y), constant(slope)) if length is None else length
        length, stages = xp.astype(length, self.start.dtype), [slope] * (self.method.n_stages + 1)
        return State(
            self.start,
            y,
            slope,
            length,
            xp.zeros((), bool),
            xp.zeros((), int),
            self.start,
            y,
            stages,
            xp.zeros((), bool),
        )

    def _first_length(self, y: Any, slope: Any) -> Any:
        scale, span = self._atol + abs(y) * self._rtol, constant(abs(self.end - self.start))
        size, speed = _size(y / scale), _size(slope / scale)
        probe = xp.minimum(xp.where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed), span)
        moved = constant(self._slope(self.start + probe * self.direction, y + probe * self.direction * slope))
        change = xp.fmax(speed, _size((moved - slope) / scale) / probe)
        length = (0.01 / change) ** (1 / (self.method.error_estimator_order + 1))
        length = xp.where(change <= 1e-15, xp.maximum(1e-6, probe * 1e-3), length)
        return constant(xp.minimum(xp.minimum(100 * probe, length), span))

    def _error(self, stages: list[Any], length: Any, scale: Any) -> Any:
        if not hasattr(self.method, "E5"):
            return _size(_combined(self.method.E, stages) * length / scale)
        fine, coarse = (_size(_combined(x, stages) / scale) ** 2 for x in (self.method.E5, self.method.E3))
        return xp.where(fine == 0, 0, length * fine / xp.sqrt(fine + 0.01 * coarse))

    def tried(self, state: State) -> State:
        method, t, y = self.method, state.t, state.y
        later = t + xp.minimum(state.length, self._longest) * self.direction
        later = xp.where((later - self.end) * self.direction >= 0, self.end, later)
        h, stages = later - t, [state.slope]
        for weights, share in zip(method.A[1:], method.C[1:].tolist()):
            stages.append(self._slope(t + share * h, y + _combined(weights, stages) * h))
        new = y + h * _combined(method.B, stages)
        stages.append(self._slope(t + h, new))
        scale = self._atol + constant(xp.maximum(abs(y), abs(new))) * self._rtol
        error = self._error(list(map(constant, stages)), constant(abs(h)), scale)
        factor = _SAFETY * error ** (-1 / (method.error_estimator_order + 1))
        factor = xp.minimum(xp.fmax(factor, _LEAST_FACTOR), xp.where(state.is_retry, 1, _MOST_FACTOR))

        is_long = (abs(h) > abs(self.end - self.start) * _LONG_STEP) & xp.isinf(self._longest)
        is_idle = is_long & (_size(constant(xp.stack(stages) * h) / scale) < _NO_MOTION)

        def taken(after: Any, before: Any) -> Any:
            return xp.where(error < 1, after, before)

        return State(
            taken(later, t), taken(new, y), taken(stages[-1], state.slope),
            constant(abs(h) * factor).astype(t.dtype), ~(error < 1), state.tries + 1,
            taken(t, state.earlier_t), taken(y, state.earlier_y), list(map(taken, stages, state.stages)),
            state.has_idled | is_idle,
        )  # fmt: skip

    def is_short_of(self, state: State, t: Any) -> Any:
        """And can go on. The first step is always taken, so that a point at the start has its slope."""
        is_alive = (state.length > 5 * float(np.finfo(t.dtype).eps) * abs(state.t)) & (
            state.tries < _MOST_TRIES
        )
        return (
            (((t - state.t) * self.direction > 0) | (state.t == self.start))
            & (state.t != self.end)
            & is_alive
        )

    def reaching(self, state: State, t: Any) -> State:
        return while_loop(lambda state: self.is_short_of(state, t), self.tried, state)

    def require_reached(self, state: State, t: Any) -> None:
        error = ArgumentError(
            "The integration stopped early: its steps became too small, or too many.",
            "The solution may blow up, or the equation may be stiff, which an explicit method cannot follow.",
        )
        raise_if(read(~((t - state.t) * self.direction <= 0)), error)
        if has_order(read(state.y), 1):
            error = ArgumentError(
                "The solution is at rest, so its steps grow too long for a derivative.",
                "Bound them, with max_step for solve_ivp or hmax for odeint.",
            )
            raise_if(read(state.has_idled), error)

    def at(self, state: State, t: Any) -> Any:
        """The solution within the last step."""
        h, stages, y = state.t - state.earlier_t, list(state.stages), state.earlier_y
        x = (t - state.earlier_t) / xp.where(h == 0, 1, h)
        if not hasattr(method := self.method, "D"):
            return y + h * x * horner([_combined(column, stages) for column in method.P.T[::-1]], x)
        for weights, share in zip(method.A_EXTRA, method.C_EXTRA.tolist()):
            stages.append(self._slope(state.earlier_t + share * h, y + _combined(weights, stages) * h))
        gap, total = state.y - y, 0
        terms = [gap, h * stages[0] - gap, 2 * gap - h * (state.slope + stages[0])]
        for k, term in enumerate(reversed(terms + [h * _combined(row, stages) for row in method.D])):
            total = (total + term) * (1 - x if k % 2 else x)
        return y + total
