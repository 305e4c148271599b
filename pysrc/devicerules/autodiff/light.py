"""`Tape.apply` written out for the commonest operations on light arrays, where Python's overhead is the cost.

Each records what the general route would, and leaves to that route whatever it is not sure of.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from devicerules.autodiff.tape import Tape, Variable
from devicerules.core.orders import following
from devicerules.core.primitive import ARITHMETIC, Differentiated, Rule, Value
from devicerules.core.tracer import Tracer, View
from devicerules.rules.vocabulary import op
from devicerules_gpu.devices import CPU
from devicerules_gpu.devices.base import Spec

Function = Callable[..., Any]

_new = object.__new__
_OPERATORS = {word: getattr(operator, method) for method, word in ARITHMETIC.items()}


def _viewed(x: Any) -> Any:
    """The value of a view, or None. That of a plain array's view is a copy, so it is not read in vain."""
    return x._read() if type(x) is View and not x._store.borrowed else None


def _recorded(tape: Tape, result: Value, like: Spec, rule: Rule | None, edges: Any) -> Tracer:
    """`Tracer(tape.variable(...))`, without the constructors, which cost as much as a small ufunc."""
    variable, tracer = _new(Variable), _new(Tracer)
    variable.value, variable.level, variable.like = result, tape, like
    variable.slot = slot = tape.next_slot()
    tracer._value, tracer._store = variable, None
    tape.records[slot] = (like, rule, edges)
    return tracer


def unary(name: str, general: Function) -> Function:
    """An elementwise function of one array."""
    rule: Any = op.rules[name]
    compute, (pullback,), (save,) = rule.apply, rule.pullbacks, rule.savers
    native = getattr(np, name)

    def function(x: Any, /, *rest: Any, **options: Any) -> Any:
        a = x._value if type(x) is Tracer else _viewed(x)
        if type(a) is not Variable or rest or options or not (like := a.like).light or not a.level.quick:
            return general(x, *rest, **options)
        if type(value := a.value) is np.ndarray:
            result = native(value)
        elif name == "abs" and isinstance(value, Differentiated):  # a length, which remembers its square
            return general(x)
        else:
            result = compute(value)
        y = _recorded(a.level, result, like, None, ((a.slot, pullback, save((value,), result, 0)),))
        return following(y, (x,)) if x._permuted else y

    return function


def arithmetic(name: str, general: Function, reflected: bool) -> Function:
    """An operator between an array and its like, a scalar or a number."""
    rule: Any = op.rules[name]
    compute, order = _OPERATORS[name], -1 if reflected else 1
    (pull_own, pull_other), (save_own, save_other) = rule.pullbacks[::order], rule.savers[::order]

    def method(x: Tracer, y: Any) -> Any:
        a = x._value if type(x) is Tracer else _viewed(x)
        if type(a) is not Variable or not (like := a.like).light or not (tape := a.level).quick:
            return general(x, y)
        b: Any = y._value if type(y) is Tracer else _viewed(y)
        if type(b) is Variable and b.level is tape and (b.like is like or b.like is like.scalar):
            other = b.value
        elif type(y) is float or type(y) is int:
            b, other = None, float(y)
        else:
            return general(x, y)
        pair = (other, a.value) if reflected else (a.value, other)
        result = compute(*pair)
        own = (a.slot, pull_own, save_own(pair, result, 0))
        edges = (own,) if b is None else (own, (b.slot, pull_other, save_other(pair, result, 0)))
        z = _recorded(tape, result, like, None, edges)
        return following(z, (x, y)) if x._permuted else z

    return method


def total(name: str, *statics: Any) -> Callable[[Any], Tracer | None]:
    """A reduction to a scalar. It gives None for an array that is not light."""
    rule: Any = op.rules[name]
    compute, (pullback,), (save,) = rule.apply, rule.pullbacks, rule.savers
    native = rule.native(CPU)

    def function(x: Any) -> Tracer | None:
        a = x._value if type(x) is Tracer else _viewed(x)
        if type(a) is not Variable or not a.like.light or not (tape := a.level).quick:
            return None
        arguments = (a.value, *statics)
        result = (native if type(a.value) is np.ndarray else compute)(*arguments)
        return _recorded(tape, result, a.like.scalar, rule, ((a.slot, pullback, save(arguments, result, 0)),))

    return function
