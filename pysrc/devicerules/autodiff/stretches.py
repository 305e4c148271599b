"""A stretch of a tape that saves nothing. It notes its operations, and the walk back records them anew."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from devicerules.autodiff.backward import Backward
from devicerules.autodiff.tape import Tape, Variable
from devicerules.core.context import context
from devicerules.core.primitive import Rule, Value
from devicerules.rules.vocabulary import IN_PLACE
from devicerules_gpu.devices.base import Spec


class _Made(NamedTuple):
    """Stands for an earlier result of the same stretch."""

    slot: int


class _Outside(NamedTuple):
    """A variable from before the stretch, without its tape, which must not be kept alive."""

    value: Value
    slot: int
    like: Spec


class _Note(NamedTuple):
    rule: Rule
    arguments: list[Any]
    inner: tuple[object, ...]
    """The stretches that it lies in, within this one."""


@contextmanager
def forgetting(tape: Tape) -> Iterator[None]:
    outer, was_quick = tape.stretch, tape.quick
    tape.stretch, tape.quick = outer or Stretch(tape.depth), False
    before = tape.stretch.inner
    tape.stretch.inner += (object(),) if outer else ()
    try:
        yield
    finally:
        tape.stretch.inner = before
        tape.stretch, tape.quick = outer, was_quick and not tape.has_lengths


class Stretch:
    def __init__(self, depth: float) -> None:
        self._depth, self._notes = depth, dict[int, _Note]()
        self.inner: tuple[object, ...] = ()

    def forgotten(
        self, tape: Tape, rule: Rule, arguments: Sequence[Any], result: Value, like: Spec
    ) -> Variable | None:
        """The result, or None if the operation needs a record of the usual kind."""
        noted = [
            _Made(x.slot) if type(x) is Variable and x.level is tape and x.slot in self._notes else x
            for x in arguments
        ]
        # An array from outside may be overwritten later. Its reads and writes are linear, and save nothing.
        inside = [type(x) is _Made for x in noted]
        if rule.form == "linear" and not (inside[0] if rule.name in IN_PLACE else any(inside)):
            return None
        if tape.lines is not None or not any(
            type(x) is Variable and x.level is tape and rule.has_derivative(k)
            for k, x in enumerate(arguments)
        ):
            return None
        variable = tape.variable(result, like)
        tape.records[variable.slot] = like, partial(self._pull, variable.slot), ()
        outside = [
            _Outside(x.value, x.slot, x.like) if type(x) is Variable and x.level is tape else x for x in noted
        ]
        self._notes[variable.slot] = _Note(rule, outside, self.inner)
        return variable

    def _pull(self, slot: int, backward: Backward, cotangent: Any) -> None:
        """Put true records in place of the stretch's, up to this one, and have the walk take it again."""
        if context.graph is not None:
            context.graph.forget_duplicates()
        tape, made, stretches = Tape(), dict[int, Variable](), dict[object, Stretch]()
        tape.depth, tape.quick = self._depth, False
        last_use = {
            x.slot: at for at, note in self._notes.items() for x in note.arguments if type(x) is _Made
        }
        for at, (rule, noted, inner) in self._notes.items():
            if at > slot:
                break
            tape.next_slot = iter([at]).__next__
            tape.stretch = stretches.setdefault(inner[0], Stretch(self._depth)) if inner else None
            if tape.stretch:
                tape.stretch.inner = inner[1:]
            arguments = [
                made[x.slot]
                if type(x) is _Made
                else Variable(x.value, tape, x.slot, x.like)
                if type(x) is _Outside
                else x
                for x in noted
            ]
            made[at] = tape.apply(rule, arguments)
            for x in noted:
                if type(x) is _Made and last_use[x.slot] == at:
                    made.pop(x.slot, None)
        backward.records.update(tape.close())
        backward.cotangents[slot] = cotangent
