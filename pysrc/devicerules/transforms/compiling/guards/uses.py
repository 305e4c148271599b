"""How a finished trace used each thing, and so how little its guard may check."""

from collections import defaultdict
from functools import cached_property
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from devicerules.core.libraries import is_standard
from devicerules.transforms.compiling.guards.bytecode import (
    ANY_ITEM,
    ARGUMENT,
    LENGTH,
    NONE_TEST,
    VIEWING,
    Name,
    Site,
    Use,
)
from devicerules.transforms.compiling.guards.state import Thing
from devicerules.transforms.compiling.guards.watch import Watch
from devicerules_gpu.devices import device_of_type

_DESCRIBING = {
    NONE_TEST,
    LENGTH,
    *(("attribute", x) for x in "shape dtype ndim size itemsize nbytes".split()),
}
_APPENDING = {("attribute", "append"), ("attribute", "extend")}
_MOST_STEPS = 8


class Uses:
    def __init__(self, watch: Watch) -> None:
        self.watch, self.state = watch, watch.state
        self.loads: dict[Name, list[Use]] = defaultdict(list)
        self.stores: set[Name] = set()
        for each in dict.fromkeys(self.state.readings.values()):
            self.stores |= each.stores
            for name, uses in each.uses.items():
                self.loads[name] += uses
        self._of: dict[Thing, list[Use] | None] = {}
        self._steps: dict[Thing, set[Name]] = {}

    def matters(self, holder: Thing, name: Name | None) -> bool:
        """Whether the function may have used what `holder` has under this name."""
        if name in (None, ANY_ITEM, ARGUMENT) or holder.is_open:
            return True
        kind, key = name or ANY_ITEM
        if kind == "attribute" and not isinstance(holder.value, (type, ModuleType, FunctionType)):
            if ANY_ITEM not in (steps := self._first_steps(holder)):
                return name in steps
            if type(holder.value) is SimpleNamespace and any(map(self._is_operand, self.of(holder) or ())):
                return True
        if name in self.loads or name in self.stores:
            return True
        if kind == "item":
            return not self.is_keyed(holder)
        if isinstance(holder.value, type) and key.startswith("__"):  # Python calls it, unnamed
            method = holder.slots[key].before
            if type(method) is FunctionType and not is_standard(method.__globals__.get("__name__")):
                return method.__code__ in self.state.readings
            return callable(method)
        return False

    def _is_operand(self, use: Use) -> bool:
        return not use.steps and use.taker is not None and not self._is_sure(use.taker, 1)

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
            if thing in self.watch.gathered:
                return None
            found = [use for name in self.watch.aliases.get(thing, ()) for use in self.loads.get(name, ())]
            for holder, name in thing.ways:
                if (uses := self._through(holder, name)) is None:
                    return None
                found += uses
            self._of[thing] = self._past_variables(found)
        return self._of[thing]

    def _through(self, holder: Thing | None, name: Name | None) -> list[Use] | None:
        """The uses of what a holder has under a name."""
        if holder is None or name is None or holder.is_open:
            return None
        if name == ARGUMENT or _holds_arguments(holder):
            return []
        if name[0] != "item" and name != ANY_ITEM:
            return self.loads.get(name, [])
        if type(holder.value) not in (dict, list, tuple) or (uses := self.of(holder)) is None:
            return None
        found = []
        for use in uses:
            first = use.steps[0] if use.steps else None
            if first in (name, ANY_ITEM) or (name == ANY_ITEM and first and first[0] == "item"):
                found.append(use._replace(steps=use.steps[1:]))
            elif not (first[0] == "item" or first in _DESCRIBING if first else self._passes(use, holder)):
                return None
        return found

    def _past_variables(self, uses: list[Use]) -> list[Use] | None:
        """A use that ends in a variable goes on with each use of that variable."""
        found, seen = [], set(uses)
        for use in uses:
            if len(use.steps) > _MOST_STEPS:  # as in `w = w[1:]`
                return None
            found += [] if use.into else [use]
            later = [x for name in use.into for x in self.loads.get(name, ())]
            uses += (new := {x._replace(steps=use.steps + x.steps) for x in later} - seen)
            seen |= new
        return found

    def is_keyed(self, thing: Thing) -> bool:
        """Whether this is a dict whose items are used only by constant keys."""
        is_dict = type(thing.value) is dict and not _holds_arguments(thing)
        return is_dict and all(kind == "item" for kind, _ in self._first_steps(thing))

    def is_log(self, thing: Thing) -> bool:
        """Whether this is a container that is only appended to."""
        return (
            hasattr(type(thing.value), "append")
            and thing.items is not None
            and _APPENDING.issuperset(self._first_steps(thing))
        )

    def _first_steps(self, thing: Thing) -> set[Name]:
        """The attributes and the items that are used. ANY_ITEM among them means that anything may be."""
        if thing not in self._steps:
            uses = self.of(thing)
            firsts = [x.steps[0] if x.steps else ANY_ITEM for x in uses or () if not self._passes(x, thing)]
            self._steps[thing] = {ANY_ITEM} if uses is None else set(firsts) - {NONE_TEST}
        return self._steps[thing]

    def _passes(self, use: Use, thing: Thing) -> bool:
        """Whether this only passes the thing to a user's function, whose uses of it are then known."""
        runs = self.watch.received.get(use.taker, {}) if use.taker and not use.steps else {}
        return any(thing in taken for taken in runs.values()) and self._is_sure(use.taker, 1)

    def _is_sure(self, site: Any, count: int) -> bool:
        """Whether, each time that it ran, the site gave `count` things to the graph or a user's function."""
        runs = self.watch.received.get(site, {})
        return len(runs) == self.watch.runs(site) and all(len(x) >= count for x in runs.values())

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
            return self._is_sure(site, len(taken[site]))

        known = {x: uses for x in arrays if x not in self.watch.folded and (uses := self.of(x)) is not None}
        return {x for x, uses in known.items() if all(is_harmless(use, x) for use in uses)}


def _holds_arguments(thing: Thing) -> bool:
    return type(thing.value) in (tuple, dict) and {name for _, name in thing.ways} == {ARGUMENT}


def _views(step: Name) -> bool:
    return step in VIEWING or step[0] == "item"


def _describes(use: Use) -> bool:
    """Whether no element is read."""
    return bool(use.steps) and use.steps[0] in _DESCRIBING
