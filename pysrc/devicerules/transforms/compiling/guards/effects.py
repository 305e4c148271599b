"""What a trace has changed outside its function."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from devicerules.core import objects
from devicerules.core.tracer import Tracer
from devicerules.transforms.compiling.guards import slots
from devicerules.transforms.compiling.guards.contents import WRITING, Contents
from devicerules.transforms.compiling.guards.slots import MISSING, Slot
from devicerules.transforms.compiling.guards.state import BOOKKEEPING, Thing
from devicerules.transforms.compiling.guards.uses import Uses
from devicerules.transforms.compiling.keys import same


class Change(NamedTuple):
    holder: Any
    path: str
    value: Any
    repeat: Callable[[Any], None]
    """Makes the change, with the value that it is given."""
    undo: Callable[[], None]
    slot: Slot | None = None


class Effects:
    """A plan can repeat the changes that store traced arrays. Any other change makes it good for one call."""

    def __init__(self, uses: Uses, is_traced: objects.Wanted = lambda x: isinstance(x, Tracer)) -> None:
        self.traced: list[Change] = []
        self.plain: list[Change] = []
        self.is_reversible = True
        """Whether `undo_all` leaves no mark, so that the function could run again in this call's place."""
        self.obstacle: str | None = uses.watch.outside
        """What the function does that a plan cannot do again."""
        self.recurs = bool(self.obstacle)
        """Whether it is sure to do so at each call, unlike one that fills a cache."""
        self.changed: list[Any] = []
        """The arrays and the containers that plain code has changed."""
        self.logs: list[Any] = []
        """Those that it has only appended plain values to."""
        state, reached = uses.state, set(uses.reached())
        watched: list[tuple[str, Contents, Any]] = [(*pair, None) for pair in uses.watch.generators.items()]
        for thing in (*state.scopes.values(), *state.things.values()):
            if thing.contents and thing in reached and thing not in uses.live:
                watched.append((f"`{thing.path}`", thing.contents, thing.value))
            is_log = uses.is_log(thing)
            for change in _changes(thing, is_log):
                if objects.holds(change.value, is_traced, skip=state.things):
                    self.traced.append(change)
                    continue
                self.plain.append(change)
                (self.logs if is_log else self.changed).append(thing.value)
                if not is_log and not self.recurs:
                    self.obstacle = f"changes `{change.path}`"
                    self.recurs = bool(change.slot and type(change.slot.before) in (int, float))
        for path, contents, value in watched:
            if not contents.unchanged():
                self.changed += [value] if contents.change == WRITING else []
                self.obstacle, self.recurs, self.is_reversible = contents.change.format(path), True, False

    def undo(self) -> None:
        """Leave no traced array behind."""
        for change in self.traced:
            change.undo()

    def undo_all(self) -> None:
        for change in (*self.traced, *self.plain):
            change.undo()


def _changes(thing: Thing, is_log: bool) -> Iterator[Change]:
    value, found = thing.value, list(thing.slots.values())
    if thing.attributes is not None:
        kind = slots.CLASS if isinstance(value, type) else slots.ATTRIBUTE
        for name in slots.attributes_of(value).keys() - thing.attributes - BOOKKEEPING - thing.slots.keys():
            found.append(Slot(kind, value, name, f"{thing.path}.{name}", ("attribute", name), MISSING))
    if thing.items is not None and isinstance(value, dict):
        found += _item_slots(thing, thing.items)
        keys = thing.items[: len(thing.items) // 2]
        if not same_items([*value], keys) and set(value) == set(keys):  # the order alone
            yield Change(value, thing.path, None, lambda _: None, lambda: None)
    elif thing.items is not None and not same_items(value, thing.items):
        items, refill = slots.items_of(value), partial(_refill, value)
        if is_log and same_items(items[: len(thing.items)], thing.items):
            yield Change(
                value, thing.path, items[len(thing.items) :], value.extend, partial(refill, thing.items)
            )
        else:
            yield Change(value, thing.path, items, refill, partial(refill, thing.items))
    for slot in found:
        if not same(now := slot.now(), slot.before):
            yield Change(value, slot.path, now, slot.assign, partial(slot.assign, slot.before), slot)


def _item_slots(thing: Thing, items: list[Any]) -> Iterator[Slot]:
    before = dict(zip(items, items[len(items) // 2 :]))
    for key in before | dict.fromkeys(dict.keys(thing.value)):
        old = before.get(key, MISSING)
        if dict.get(thing.value, key, MISSING) is not old:
            yield Slot(slots.ITEM, thing.value, key, f"{thing.path}[{key!r}]", ("item", key), old)


def same_items(container: Any, before: list[Any]) -> bool:
    items = slots.items_of(container)
    return len(items) == len(before) and (
        all(map(operator.is_, items, before)) or all(map(same, items, before))
    )


def _refill(container: Any, items: list[Any]) -> None:
    container.clear()
    (container.update if isinstance(container, set) else container.extend)(items)
