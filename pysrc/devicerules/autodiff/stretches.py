"""A stretch of a tape that saves nothing. It notes its operations, and the walk back records them anew."""

from typing import NamedTuple

from devicerules.autodiff.backward import Backward, Cotangent, Record
from devicerules.autodiff.tape import Tape, Variable
from devicerules.core.context import context
from devicerules.core.primitive import Arguments, Operation, Value, spec_of
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.dtypes import is_inexact


class _Made(NamedTuple):
    """Stands for an earlier result of the same stretch."""

    slot: int


class _Given(NamedTuple):
    """A variable from before the stretch, without its tape, which must not be kept alive."""

    value: Value
    slot: int
    like: Spec


class _Note(NamedTuple):
    operation: Operation
    arguments: list[_Made | _Given | Value]
    slots: list[int]
    """Those of its results."""
    inner: tuple[object, ...]
    """The stretches that it lies in, within this one."""


class Stretch:
    def __init__(self, depth: float) -> None:
        self._depth, self._notes, self._slots = depth, list[_Note](), set[int]()
        self.inner: tuple[object, ...] = ()

    def forgotten(self, tape: Tape, operation: Operation, arguments: Arguments, result: Value) -> Value:
        ours = {k: x for k, x in enumerate(arguments) if type(x) is Variable and x.level is tape}
        rules, results = (operation.parts, result) if operation.parts else ((operation,), (result,))
        if not all(any(map(rule.pullback, ours)) for rule in rules):
            return None
        if any(not is_inexact(spec_of(x).dtype) for x in results):
            return None
        made = {k for k, x in ours.items() if x.slot in self._slots}
        # An array from outside may be overwritten later. Its reads and writes are linear, and save nothing.
        is_in_place = operation.is_write and operation.original is not operation
        if operation.form == "linear" and not (0 in made if is_in_place else made):
            return None
        noted = list(arguments)
        for k, x in ours.items():
            noted[k] = _Made(x.slot) if k in made else _Given(x.value, x.slot, x.like)
        variables = tuple([tape.variable(x, spec_of(x)) for x in results])
        for x in variables:
            tape.records[x.slot] = x.like, self._pull, (), (x.slot,)
            self._slots.add(x.slot)
        self._notes.append(_Note(operation, noted, [x.slot for x in variables], self.inner))
        return variables if operation.parts else variables[0]

    def _pull(self, backward: Backward, cotangent: Cotangent, record: Record) -> None:
        """Put true records in place of the stretch's, up to this one, and have the walk take it again."""
        if context.graph is not None:
            context.graph.forget_duplicates()
        (last,), tape, made, stretches = record[3], Tape(), dict[int, Variable](), dict[object, Stretch]()
        if not context.enclosing:  # or else it must lie within the body that goes back
            tape.depth = self._depth
        last_use = {x.slot: note.slots for note in self._notes for x in note.arguments if type(x) is _Made}

        def restored(x: _Made | _Given | Value) -> Value:
            if type(x) is _Given:
                return Variable(x.value, tape, x.slot, x.like)
            return made[x.slot] if type(x) is _Made else x

        for operation, noted, slots, inner in self._notes:
            tape.next_slot, tape.stretch = iter(slots).__next__, None
            if inner:
                tape.stretch = stretch = stretches.setdefault(inner[0], Stretch(self._depth))
                stretch.inner = inner[1:]
            result = tape.apply(operation, list(map(restored, noted)))
            made.update(zip(slots, result if operation.parts else (result,)))
            if last in slots:
                break
            for used in {x.slot for x in noted if type(x) is _Made and last_use[x.slot] is slots}:
                del made[used]
        backward.records.update(tape.close())
        backward.cotangents[last] = cotangent
