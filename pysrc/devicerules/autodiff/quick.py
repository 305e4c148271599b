"""Finds the recipe for a call, by what is known of its arguments. A call that has none goes the long way."""

import functools
from collections.abc import Callable
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from devicerules.autodiff.recipes import Array, Box, Operand, UnfitError, recipe
from devicerules.autodiff.stretches import Stretch
from devicerules.autodiff.tape import Tape, Variable
from devicerules.core import orders
from devicerules.core.context import context
from devicerules.core.graph import nesting
from devicerules.core.primitive import (
    ARITHMETIC,
    HOST_TYPES,
    NUMBERS,
    Arguments,
    Kind,
    Operation,
    Traced,
    Value,
    op,
    spec_of,
)
from devicerules.core.tracer import Number, Store, Tracer, View, is_written, kind_of, like_of, read
from devicerules_gpu.devices import CPU
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.dtypes import is_numeric
from devicerules_gpu.errors import Error
from devicerules_gpu.indexing import Index, viewed

Function = Callable[..., Any]
Key = tuple[Any, ...]
Sketch = tuple[Callable[..., tuple[Value, Box]], list[Operand]]

PATIENCE = 8
"""Making a recipe costs dozens of calls. So it waits until one tape has seen a call so often, or two have."""

_HASTY_KEYS = 1 << 8  # with more, shapes or constants keep changing, and two tapes are no sign of a third
_MOST_KEYS = 1 << 12  # for all primitives, or for one function
_MOST_ITEMS = 16  # in a list among the arguments
_OWN_KEYS = frozenset({int, str, NoneType, EllipsisType})
_ARITHMETIC = frozenset(map(op.rules.__getitem__, ARITHMETIC.values()))
_CALLS = (Kind.CONTROL, Kind.LOOP)
_unknown: Any = object()
_absent = object()


class _Recipes(dict[Key, Function | None]):
    """None marks a call that can have none."""

    def __init__(self) -> None:
        self._sightings: dict[Key, tuple[float, int]] = {}

    def missed(self, key: Key, tape: Tape, sketch: Callable[..., Sketch], *call: Any) -> Function | None:
        if len(self._sightings) >= _MOST_KEYS:
            self._sightings.clear()
        first, count = self._sightings.get(key, (tape.depth, 0))
        if count + 1 < PATIENCE and (first == tape.depth or len(self) >= _HASTY_KEYS):
            self._sightings[key] = first, count + 1
            return None
        if len(self) >= _MOST_KEYS:
            self.clear()
        try:
            self[key] = recipe(*sketch(tape, *call))
        except (UnfitError, Error):  # the long way will say what is wrong, if anything is
            self[key] = None
        return self.get(key)


def _key_of_value(x: Value, tape: Tape) -> Key | None:
    """For an array's value, which may be the tape's. None if it is not on the CPU, or is a deeper level's."""
    is_active = type(x) is Variable and x.level is tape
    inner = x.value if is_active else x
    if isinstance(inner, Traced):
        is_outer = inner.like.device is CPU and inner.level.depth < tape.depth
        return (inner.like, is_active, nesting(inner)) if is_outer else None
    return (inner.shape, inner.dtype, is_active) if isinstance(inner, (np.ndarray, np.generic)) else None


def _described(x: Value, like: Spec, tape: Tape, reader: Function | None = None) -> Array:
    is_active = type(x) is Variable and x.level is tape
    inner = x.value if is_active else x
    return Array(like, is_active, nesting(inner) if isinstance(inner, Traced) else None, reader)


# Primitives

_primitives = _Recipes()


class QuickTape(Tape):
    """The tape of a user's function."""

    stretch: Stretch | None

    def __init__(self) -> None:
        super().__init__()
        self.quick = self._may_be_quick = (
            not self.is_debugged and self.recorder is None and not context.dimensions and not self.attributes
        )

    def mark_checkpoint(self, is_start: bool) -> None:
        stretch = self.stretch
        if is_start and stretch:
            stretch.inner += (object(),)
        elif stretch and stretch.inner:
            stretch.inner = stretch.inner[:-1]
        elif self._may_be_quick:
            self.stretch = Stretch(self.depth) if is_start else None
            self.quick = not (is_start or self.has_lengths or context.debugging)

    def apply(self, operation: Operation, arguments: Arguments) -> Value:
        if not self.quick or context.debugging or context.enclosing:
            return Tape.apply(self, operation, arguments)
        if operation.has_index and type(index := arguments[-1]) is Index and index.row is not None:
            x, y = arguments[0], arguments[-2]  # a row's key, written out as in `remembered`
            if type(x) is Variable and type(y) is Variable and x.level is self and y.level is self:
                key = (operation, x.like, y.like, True) if len(arguments) > 2 else (operation, x.like, True)
                if (
                    type(x.value) in HOST_TYPES
                    and type(y.value) in HOST_TYPES
                    and (run := _primitives.get(key))
                ):
                    return run(self, *arguments)
        if not operation.is_built_in or operation.kind in _CALLS or len(arguments) > _MOST_ITEMS:
            return Tape.apply(self, operation, arguments)
        parts: list[Any] = [operation]
        operands = []
        arity = len(arguments) - len(operation.statics)
        for x in arguments[:arity]:
            if type(x) is Variable and x.level is self and type(x.value) in HOST_TYPES:
                parts.append(x.like)
            elif type(x) is float and (operation.form == "linear" or operation in _ARITHMETIC):
                parts.append(float)
            elif type(x) in NUMBERS:
                parts.append(repr(x))
                continue
            elif (part := _key_of_value(x, self)) is not None:
                parts.append(part)
            else:
                return Tape.apply(self, operation, arguments)
            operands.append(x)
        if operation.has_index and (index := arguments[arity]).steps:
            whole = arguments[0].like if isinstance(arguments[0], Traced) else arguments[0]
            parts.append(index.row is not None or viewed(whole.shape, index.steps))
            operands.append(index)
            arity += 1
        if (run := _primitives.get(key := (*parts, *arguments[arity:]), _unknown)) is _unknown:
            run = _primitives.missed(key, self, _of_primitive, operation, arguments, operands)
        return run(self, *operands) if run else Tape.apply(self, operation, arguments)


def _of_primitive(tape: Tape, operation: Operation, arguments: Arguments, operands: list[Any]) -> Sketch:
    def call(*stand_ins: Value) -> tuple[Value, Box]:
        left = list(zip(operands, stand_ins))[::-1]
        return operation.apply(*[left.pop()[1] if left and x is left[-1][0] else x for x in arguments]), None

    def description(x: Any) -> Operand:
        return x if type(x) is Index else float if type(x) is float else _described(x, spec_of(x), tape)

    return call, list(map(description, operands))


# Functions of the namespace


def remembered(function: Function, is_arithmetic: bool = False) -> Function:
    """`function`, by a recipe where there can be one. If it is arithmetic, one recipe serves all numbers."""
    recipes, varying = _Recipes(), frozenset((int, float, np.float32, np.float64) if is_arithmetic else ())

    @functools.wraps(function)
    def call(x: Any = _absent, y: Any = _absent, /, *rest: Any, **options: Any) -> Any:
        tape: QuickTape | None = context.tape  # type: ignore[assignment]  # no other is quick
        # The key of one or two variables, which the loop below takes three times as long to find.
        if (
            type(x) is Tracer
            and type(a := x._value) is Variable
            and a.level is tape
            and not (rest or options)
        ):
            is_usual = tape.quick and type(a.value) in HOST_TYPES and (x._store is None or a.like.shape)
            try:
                if is_usual and y is _absent and (run := recipes.get((None, a.like))):
                    return run(tape, a)
                if is_usual and type(y) is Tracer and type(b := y._value) is Variable and b.level is tape:
                    is_usual = type(b.value) in HOST_TYPES and (y._store is None or b.like.shape)
                    if is_usual and (run := recipes.get((None, a.like, b.like))):
                        return run(tape, a, b)
            except Exception:  # the long way will explain it
                pass
        arguments = (x, y, *rest) if y is not _absent else () if x is _absent else (x,)
        if tape is None or not tape.quick:
            return function(*arguments, **options)
        parts: list[Any] = [(*options,) if options else None]
        operands: list[Any] = []
        for x in (*arguments, *options.values()) if options else arguments:
            if (
                type(x) is Tracer
                and type(v := x._value) is Variable
                and v.level is tape
                and type(v.value) in HOST_TYPES
                and (x._store is None or v.like.shape)
            ):
                parts.append(v.like)
                operands.append(v)
            elif type(x) in varying:
                parts.append(type(x))
                operands.append(x)
            elif type(x) in _OWN_KEYS:
                parts.append(x)
            elif not _add_key(x, tape, parts, operands):
                return function(*arguments, **options)
        if (run := recipes.get(key := tuple(parts), _unknown)) is _unknown:
            run = recipes.missed(key, tape, _of_function, function, arguments, options, operands)
        try:
            if run:
                return run(tape, *operands)
        except Exception:  # the long way will explain it
            pass
        return function(*arguments, **options)

    return call


def _add_key(x: Any, tape: Tape, parts: list[Any], operands: list[Any]) -> bool:
    """For an argument of any other kind. A tracer is not read here, since the function might not read it."""
    kind = type(x)
    if kind is np.ndarray:
        parts.append((x.shape, x.dtype, x.flags.c_contiguous or x.strides))
        operands.append(x)
        return x.dtype.isbuiltin and is_numeric(x.dtype)
    if kind is Tracer or kind is View or kind is Number:
        store = x._store
        # A read of the whole of an array that is being written to would make the next write copy it.
        if store is not None and (type(store) is not Store or (store.private and kind is not View)):
            return False
        v = x._value if store is None else store.value
        is_usual = type(v) is Variable and v.level is tape and type(v.value) in HOST_TYPES
        part = v.like if is_usual else _key_of_value(v, tape)
        if kind is View:
            parts.append((part, x._shape, x._permuted and (x._index.steps, x._store.layout)))
        else:
            parts.append((kind, part, store is None))
        operands.append(x)
        return part is not None
    if kind is tuple or kind is list:
        parts.append((kind, len(x)))
        for item in x[:_MOST_ITEMS]:
            if not _add_key(item, tape, parts, operands):
                return False
        return len(x) <= _MOST_ITEMS
    if kind in _OWN_KEYS or kind is type or isinstance(x, np.dtype):
        parts.append((kind, x))
    elif kind in NUMBERS or isinstance(x, np.number):
        parts.append((kind, repr(x)))
    else:
        return False
    return True


def _of_function(tape: Tape, function: Function, arguments: Any, options: Any, operands: list[Any]) -> Sketch:
    def description(x: Any) -> Operand:
        if type(x) is Variable:
            return Array(x.like, is_active=True)
        if isinstance(x, Tracer):
            return _described(
                x._value if x._store is None else x._store.value,
                like_of(x),
                tape,
                View._read if type(x) is View else read,
            )
        return _described(x, spec_of(x), tape, read) if type(x) is np.ndarray else float

    def call(*values: Value) -> tuple[Value, Box]:
        left, given = list(zip(operands, values))[::-1], list[Tracer]()

        def stand_in(x: Any) -> Any:
            if type(x) in (tuple, list):
                return type(x)(map(stand_in, x))
            if type(x) is np.ndarray or isinstance(x, Tracer):
                given.append(kind_of(x)(left.pop()[1]))
                return orders.laid_like(given[-1], x) if orders.may_be_permuted(x) else given[-1]
            return (float if type(x) is int else type(x))(left.pop()[1]) if left and x is left[-1][0] else x

        stand_ins, named = list(map(stand_in, arguments)), {name: stand_in(x) for name, x in options.items()}
        result = function(*stand_ins, **named)
        if type(result) not in (Tracer, Number) or any(x is result for x in given):
            raise UnfitError
        if (store := result._store) is not None and (
            type(store) is not Store or store.borrowed or store.layout
        ):
            raise UnfitError
        if any(isinstance(x, Tracer) and is_written(x) for x in (*given, *stand_ins, *named.values())):
            raise UnfitError
        value = read(result)
        return value, Tracer if value.shape else kind_of(result)

    descriptions = list(map(description, operands))
    arrays = [x for x in descriptions if type(x) is Array]
    if not any(x.is_active for x in arrays):
        raise UnfitError
    if len(arrays) < len(operands) and not _takes_a_number_as_it_is(arguments, options, arrays[0]):
        raise UnfitError
    return call, descriptions


def _takes_a_number_as_it_is(arguments: Any, options: Any, array: Array) -> bool:
    """Only then is the number's mark known again: a cast would lose it, and a list may hold its like."""
    is_pair = len(arguments) == 2 and not any(type(x) in (tuple, list) for x in arguments)
    return is_pair and not options and array.like.dtype.char in "fd"
