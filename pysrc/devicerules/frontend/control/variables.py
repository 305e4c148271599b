"""The places that a body assigns to: variables, and the attributes and items that it is seen to change."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from devicerules.core.bodies import UnrollError
from devicerules.core.context import context
from devicerules.transforms.compiling.guards import slots
from devicerules.transforms.compiling.guards.effects import Change, Effects
from devicerules.transforms.compiling.guards.purity import InnerWatch, effects_of
from devicerules.transforms.compiling.guards.slots import MISSING, Slot
from devicerules_gpu.errors import TracerError

UNSET: Any = type("Unset", (), {})()
"""What a variable holds that nothing will read on this path."""

NOTHING: Any = type("Nothing", (), {})()
"""What a function returns that reaches its end."""


class UnsettledError(UnrollError):
    """The first turn differs from the others, which might be traced once."""


class Place:
    def __init__(self, slot: Slot) -> None:
        self.path, self._slot, self.holder = slot.path, slot, slot.holder

    def __eq__(self, other: Any) -> bool:
        return self.holder is other.holder and self._slot.key == other._slot.key

    def __hash__(self) -> int:
        return hash((id(self.holder), self._slot.key))

    def get(self) -> Any:
        is_list = type(self.holder) is list
        return self.holder[self._slot.key] if is_list else self._slot.now()

    def set(self, value: Any) -> None:
        if value is not self.get():
            self._slot.assign(value)


Values = dict[Place, Any]


def places_of(closure: Any) -> list[Place]:
    names = [name.replace("<result>", "the result") for name in closure.__code__.co_freevars]
    pairs = zip(names, closure.__closure__ or ())
    return [Place(Slot(slots.MEMBER, cell, "cell_contents", name, None, None)) for name, cell in pairs]


def read(places: Iterable[Place]) -> Values:
    return {place: place.get() for place in places}


def assign(values: Values) -> None:
    for place, value in values.items():
        place.set(value)


def forget(closure: Any) -> None:
    if context.enclosing:
        assign(dict.fromkeys(places_of(closure), UNSET))


class Variables:
    """Those that a loop or a branch binds."""

    def __init__(self, groups: Callable[[], Any] | None = None) -> None:
        self._groups = groups

    @cached_property
    def _places(self) -> list[list[Place]]:
        return list(map(places_of, self._groups())) if self._groups else [[], [], [], []]

    bound = property(lambda self: self._places[0])
    entering = property(lambda self: self._places[1], doc="A turn may read what they held before it.")
    leaving = property(lambda self: self._places[2], doc="What follows may read them.")

    def stop(self) -> Any:
        """Whether a jump has ended the loop."""
        return self._places[3][0].get() if self._places[3] else False

    may_stop = property(lambda self: bool(self._places[3]))

    def of_a_turn(self) -> "Variables":
        """The same for one turn of a loop, after which the next may read them."""
        turn = Variables()
        turn._places = [self.bound, [], list(dict.fromkeys([*self.entering, *self.leaving])), []]
        return turn

    def unbind_the_dead(self) -> None:
        assign(dict.fromkeys(set(self.bound).difference(self.entering, self.leaving), MISSING))

    @contextmanager
    def tried(self, given: Values, roots: Iterable[Any]) -> Iterator[Values]:
        """Run code that starts from `roots`, and undo it. It gives what each place held at the end."""
        before, after = read([*self.bound, *given]), dict[Place, Any]()
        assign(given)
        watch = InnerWatch(roots)
        try:
            with watch.running():
                yield after
        except BaseException as error:
            self._undo(watch, before, after, getattr(error, "comes_first", False))
            raise
        if obstacle := self._undo(watch, before, after):
            raise UnrollError(f"Its body {obstacle}.")

    def _undo(
        self, watch: InnerWatch, before: Values, after: Values, is_unharmed: bool = False
    ) -> str | None:
        """What it did that cannot be carried, if anything."""
        after |= read(before)
        effects = effects_of(watch)
        obstacle = watch.outside
        for change in (*effects.traced, *effects.plain):
            if (changed := _changed(change, watch)) is None:
                obstacle = f"changes `{change.path}`"
            after |= changed or {}
        effects.undo_all()
        assign(before)
        if not (effects.is_reversible or is_unharmed):
            raise _irreversible(effects)
        return obstacle


def _changed(change: Change, watch: InnerWatch) -> Values | None:
    if change.slot is not None:
        return {Place(change.slot): change.value}
    before = watch.state.things[id(change.holder)].items or []
    if type(change.holder) is not list or len(change.holder) != len(before):
        return None
    return {
        Place(Slot(slots.ITEM, change.holder, k, f"{change.path}[{k}]", None, old)): new
        for k, (old, new) in enumerate(zip(before, change.holder))
        if new is not old
    }


def _irreversible(effects: Effects) -> TracerError:
    return TracerError(
        f"The body of a loop or a branch {effects.obstacle}. That was found only once it had been traced.",
        "Do that before the loop, and keep what it gives in an array.",
    )


def refuse_in_a_body(deed: str) -> None:
    """Call this before doing what could not be undone."""
    if context.enclosing and getattr(context.graph, "is_pythons", False):
        error = UnrollError(f"Its body {deed}.")
        error.comes_first = True  # type: ignore[attr-defined]
        raise error
