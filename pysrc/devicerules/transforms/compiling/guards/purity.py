"""The body of a loop or a branch is traced once, however often it will run. So it may change no state."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from devicerules.core.bodies import UnrollError
from devicerules.core.tracer import Tracer
from devicerules.transforms.compiling.guards.effects import Effects
from devicerules.transforms.compiling.guards.uses import Uses
from devicerules.transforms.compiling.guards.watch import Watch, running_watch
from devicerules_gpu.errors import Line, TracerError, users_line


class InnerWatch(Watch):
    """It passes all that it sees on to the watch around it."""

    counts_turns = False

    def _hook(self) -> Callable[[FrameType, str, Any], None]:
        own, outer = super()._hook(), sys.getprofile()
        if outer is None or running_watch() is None:
            return own

        def both(frame: FrameType, event: Any, argument: Any) -> None:
            outer(frame, event, argument)
            own(frame, event, argument)

        return both


@contextmanager
def without_effects(name: str, roots: Iterable[Any]) -> Iterator[None]:
    """Raise if the code that starts from these changes anything but a log of plain values."""
    watch, outer = InnerWatch(roots), running_watch()
    try:
        with watch.running():
            yield
    except UnrollError:  # the function is about to run again
        _check(name, watch, outer)
        raise
    except BaseException:
        _undone(watch)
        raise
    _check(name, watch, outer)


def effects_of(watch: Watch) -> Effects:
    for thing in watch.state.things.values():
        if issubclass(type(thing.value), Tracer):  # a loop carries the writes to these
            thing.contents = None
    return Effects(Uses(watch))


def _undone(watch: Watch) -> Effects:
    (effects := effects_of(watch)).undo()
    return effects


def _check(name: str, watch: Watch, outer: Watch | None) -> None:
    effects = _undone(watch)
    if effects.traced:
        raise TracerError(
            f"{name}: a traced array leaks out of its function, into `{effects.traced[0].path}`.",
            "Return it instead. What the function of a scan returns beside its carry is collected.",
        )
    if effects.obstacle:
        raise _impure(name, effects.obstacle)
    if outer:
        outer.logs += [*watch.logs, *[(log, name, users_line()) for log in effects.logs]]


def require_logs(uses: Uses) -> None:
    """What a body appended to has one item, not one for each turn. So the whole trace must only append."""
    for log, name, line in uses.watch.logs:
        if (thing := uses.state.things.get(id(log))) is None or not uses.is_log(thing):
            raise _impure(name, f"appends to a {type(log).__name__} that is used afterwards", line)


def _impure(name: str, change: str, line: Line | None = None) -> TracerError:
    return TracerError(
        f"{name}: its function {change}. It is traced once, however often it runs, so that would go wrong.",
        "Pass what changes as an argument, and return it. Draw random numbers beforehand.",
        line,
    )
