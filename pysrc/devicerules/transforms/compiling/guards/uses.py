"""How a finished trace used each thing, and so how little its guard may check."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from types import FunctionType

from devicerules.core.libraries import is_standard
from devicerules.transforms.compiling.guards.bytecode import (
    ANY_ITEM,
    LENGTH,
    NONE_TEST,
    Name,
    Site,
    Use,
    reading,
)
from devicerules.transforms.compiling.guards.state import Thing
from devicerules.transforms.compiling.guards.watch import Watch
from devicerules_gpu.devices import device_of_type

_DESCRIBING = {
    NONE_TEST,
    LENGTH,
    *(("attribute", x) for x in "shape dtype ndim size itemsize nbytes".split()),
}
_VIEWING = {ANY_ITEM, ("attribute", "T"), ("attribute", "mT")}
_APPENDING = {("attribute", "append"), ("attribute", "extend")}


class Uses:
    def __init__(self, watch: Watch) -> None:
        self.watch, self.state = watch, watch.state
        self.loads: dict[Name, list[Use]] = defaultdict(list)
        self.stores: set[Name] = set()
        for each in self.state.readings.values():
            self.stores |= each.stores
            for name, uses in each.uses.items():
                self.loads[name] += uses
        self._of: dict[Thing, list[Use] | None] = {}

    def matters(self, holder: Thing, name: Name | None) -> bool:
        """Whether the function may have used what `holder` has under this name."""
        if name is None or holder.is_open or name in self.loads or name in self.stores:
            return True
        if name[0] == "item":
            return not self.is_keyed(holder)
        if isinstance(holder.value, type) and name[1].startswith("__"):  # Python calls it, unnamed
            method = holder.slots[name[1]].before
            if type(method) is FunctionType and not is_standard(method.__globals__.get("__name__")):
                return method.__code__ in self.state.readings
            return callable(method)
        return False

    def reached(self) -> list[Thing]:
        """The things that the function may have used, each after a holder of it."""
        inside: dict[Thing | None, list[tuple[Thing, Name | None]]] = defaultdict(list)
        for thing in self.state.things.values():
            for holder, name in thing.ways:
                inside[holder].append((thing, name))
        found = [*self.state.scopes.values(), *{thing: None for thing, _ in inside[None]}]
        seen = set(found)
        for holder in found:
            for thing, name in () if self.is_log(holder) else inside[holder]:
                if thing not in seen and self.matters(holder, name):
                    seen.add(thing)
                    found.append(thing)
        return found

    def of(self, thing: Thing) -> list[Use] | None:
        """Every use of the thing, or None if it may have gone where no name follows it."""
        if thing not in self._of:
            self._of[thing] = None  # should it hold itself
            names = set(self.watch.aliases.get(thing, ()))
            for holder, name in thing.ways:
                if name is None or holder is None or holder.is_open:
                    return None
                if name[0] == "item" and not self.is_keyed(holder):
                    return None
                names.add(name)
            self._of[thing] = [use for name in names for use in self.loads.get(name, ())]
        return self._of[thing]

    def is_keyed(self, thing: Thing) -> bool:
        """Whether this is a dict whose items are used only by constant keys."""
        return type(thing.value) is dict and all(kind == "item" for kind, _ in self._first_steps(thing))

    def is_log(self, thing: Thing) -> bool:
        """Whether this is a container that is only appended to."""
        return (
            hasattr(type(thing.value), "append")
            and thing.items is not None
            and _APPENDING.issuperset(self._first_steps(thing))
        )

    def _first_steps(self, thing: Thing) -> Iterator[Name]:
        if (uses := self.of(thing)) is None:
            yield ANY_ITEM
        for use in uses or ():
            if use.steps:
                yield from {use.steps[0]} - {NONE_TEST}
            elif not use.taker or not self._always_took(use.taker, thing):
                yield ANY_ITEM

    def _always_took(self, site: Site, thing: Thing) -> bool:
        """Whether the site passed the thing to a user's function, whose uses of it are then known."""
        return any(thing in taken for taken in self.watch.received.get(site, {}).values()) and self._is_sure(
            site, 1
        )

    def _is_sure(self, site: Site, count: int) -> bool:
        """Whether, each time that it ran, the site gave `count` things to the graph or a user's function."""
        runs = self.watch.received.get(site, {})
        return len(runs) == self.watch.starts[site.code] and all(len(x) >= count for x in runs.values())

    @cached_property
    def live(self) -> set[Thing]:
        """The arrays whose elements only the graph has read. A plan reads them anew, so they may change."""
        arrays = [x for x in self.state.things.values() if device_of_type(type(x.value))]
        taken: dict[Site, set[Site]] = defaultdict(set)
        for use in {use for x in arrays for use in self.of(x) or ()}:
            if use.taker and not _describes(use):
                taken[use.taker].add(use.load)
        received = {x for runs in self.watch.received.values() for things in runs.values() for x in things}

        def is_harmless(use: Use, array: Thing) -> bool:
            if _describes(use):
                return True
            site = use.taker
            if not site or array not in received or not all(map(_views, use.steps)):
                return False
            # In a loop, some turn may have had plain operands alone.
            doubtful = self.watch.has_temporaries and reading(site.code).is_in_loop(site)
            return not doubtful and self._is_sure(site, len(taken[site]))

        known = {x: uses for x in arrays if (uses := self.of(x)) is not None}
        return {x for x, uses in known.items() if all(is_harmless(use, x) for use in uses)}


def _views(step: Name) -> bool:
    return step in _VIEWING or step[0] == "item"


def _describes(use: Use) -> bool:
    """Whether no element is read."""
    return bool(use.steps) and use.steps[0] in _DESCRIBING
