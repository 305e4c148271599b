"""A plan's guard: one generated function, which tells whether all that the trace read is still the same."""

from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from devicerules.transforms.compiling.guards import slots
from devicerules.transforms.compiling.guards.effects import Effects, same_items
from devicerules.transforms.compiling.guards.slots import MISSING, Slot
from devicerules.transforms.compiling.guards.state import Thing
from devicerules.transforms.compiling.guards.uses import Uses
from devicerules.transforms.compiling.keys import is_plain_value, same
from devicerules_gpu.devices import device_of_type

Guard = Callable[[], list[Any] | str]
"""It returns the present arrays for the graph's captured inputs, or else the path of what has changed."""


def guard(uses: Uses, effects: Effects, captured: Sequence[Any]) -> Guard:
    writer = _Writer(uses, effects, captured)
    for thing in uses.reached():
        writer.check(thing)
    return writer.function([writer.present(array) for array in captured])


class _Writer:
    """The user's names and objects enter the source only as constants."""

    def __init__(self, uses: Uses, effects: Effects, captured: Sequence[Any]) -> None:
        self.uses = uses
        self.lines: list[tuple[str, str]] = []
        """Each condition, and the path of what has changed if it fails."""
        self.constants: dict[str, Any] = {"same": same, "same_items": same_items, "ndarray": np.ndarray}
        self.followed: dict[int, str] = {}
        """The variable that holds whichever array has taken the place of a live one."""
        self._assigned = {(id(x.slot.holder), x.slot.key) for x in effects.traced if x.slot}
        pinned: set[Thing] = set()
        for array in captured:
            owners = uses.watch.owners(array)
            if len(owners) != 1 or not _can_remake(array, owners[0].value):
                pinned.update(owners)
        self._replaceable = {id(thing.value) for thing in uses.live - pinned}

    def constant(self, value: Any) -> str:
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def check(self, thing: Thing) -> None:
        uses, value, path = self.uses, thing.value, thing.path
        found = list(thing.slots.values())
        if thing.items is not None and uses.is_keyed(thing):
            keys = [name[1] for use in uses.of(thing) or () for name in use.steps[:1] if name[0] == "item"]
            found += [Slot.of(slots.ITEM, value, key, f"{path}[{key!r}]", ("item", key)) for key in set(keys)]
        elif type(value) is list and self._replaceable.intersection(map(id, items := thing.items or [])):
            self.lines.append((f"len({self.constant(value)}) == {len(items)}", path))
            found += [Slot(slots.ITEM, value, k, f"{path}[{k}]", None, x) for k, x in enumerate(items)]
        elif isinstance(value, dict) and self._replaceable.intersection(map(id, items := thing.items or [])):
            keys, parts = items[: len(items) // 2], items[len(items) // 2 :]
            check = "[*{}] == {}" if all(type(key) is str for key in keys) else "same_items([*{}], {})"
            self.lines.append((check.format(self.constant(value), self.constant(keys)), path))
            found += [Slot(slots.ITEM, value, k, f"{path}[{k!r}]", None, x) for k, x in zip(keys, parts)]
        elif thing.items is not None and not uses.is_log(thing):
            container = self.constant(value)
            self.lines.append(
                (
                    f"same_items({container}, {self.constant(thing.items)})"
                    if thing.items
                    else f"not {container}",
                    path,
                )
            )
        absent = [x.key for x in found if x.before is MISSING and x.name == ("global", x.key)]
        if absent:  # they are Python's built-ins, which a new global would hide
            self.lines.append(
                (f"{self.constant(value.keys().isdisjoint)}({self.constant(absent)})", absent[0])
            )
        for slot in found:
            is_read = slot.name is None or slot.name in uses.loads
            only_assigned = (id(slot.holder), slot.key) in self._assigned and not is_read
            if uses.matters(thing, slot.name) and (thing.is_open or not only_assigned):
                self._check_slot(slot)
        if thing.attributes is not None and _may_gain_attributes(thing, uses.state.probes):
            x, kind, count = self.constant(value), self.constant(type(value)), len(slots.attributes_of(value))
            self.lines.append(
                (f"len({x}.__dict__) == {count} and type({x}) is {kind}", f"an attribute of {path}")
            )
        if thing in uses.live:
            if id(value) not in self.followed:
                self.lines.append((self._alike(self.constant(value), value), path))
        elif thing.contents and thing.contents.guarded:
            self.lines.append((f"{self.constant(thing.contents.unchanged)}()", path))

    def _check_slot(self, slot: Slot) -> None:
        holder, before = self.constant(slot.holder), slot.before
        if before is MISSING:
            if slot.name != ("global", slot.key):
                self.lines.append((f"{self.constant(slot.now)}() is {self.constant(MISSING)}", slot.path))
            return
        source = slot.kind.source.format(holder=holder, key=self.constant(slot.key), name=slot.key)
        if id(before) in self.followed:
            condition = f"{source} is {self.followed[id(before)]}"
        elif id(before) in self._replaceable:
            array = self.followed[id(before)] = f"a{len(self.followed)}"
            condition = (
                f"type({array} := {source}) is {self.constant(type(before))} and {self._alike(array, before)}"
            )
        elif is_plain_value(before):
            condition = f"(x := {source}) is {(old := self.constant(before))} or same(x, {old})"
        else:
            condition = f"{source} is {self.constant(before)}"
        self.lines.append((condition, slot.path))

    def _alike(self, source: str, array: Any) -> str:
        names = ["shape", "dtype", "strides"] if isinstance(array, np.ndarray) else ["shape", "dtype"]
        return " and ".join([f"{source}.{name} == {self.constant(getattr(array, name))}" for name in names])

    def present(self, array: Any) -> str:
        """What stands for a captured array at each call."""
        if id(array) in self.followed:
            return self.followed[id(array)]
        is_view = id(array) not in self.uses.state.things and isinstance(array, np.ndarray)
        for owner in self.uses.watch.owners(array) if is_view else ():
            if id(owner.value) in self.followed:
                offset = array.ctypes.data - owner.value.ctypes.data
                like = f"{array.shape}, {self.constant(array.dtype)}"
                return f"ndarray({like}, {self.followed[id(owner.value)]}, {offset}, {array.strides})"
            if array.size:  # a resize that is forced can move the memory from under the view
                overlap = self.constant(partial(np.may_share_memory, array, owner.value))
                self.lines.append((f"{overlap}()", owner.path))
        return self.constant(array)

    def function(self, results: list[str]) -> Guard:
        source = ["def guard():"]
        for condition, path in self.lines:
            changed = f"return {self.constant(path)}"
            source += [" try:", f"  if not ({condition}): {changed}", f" except Exception: {changed}"]
        exec("\n".join([*source, f" return [{', '.join(results)}]"]), self.constants)
        return self.constants.pop("guard")


def _can_remake(view: Any, whole: Any) -> bool:
    """Whether the same view, such as `w.T`, can be taken of an array that replaces `whole`."""
    if view is whole:
        return True
    if type(whole) is not np.ndarray or not whole.flags.forc or not view.size:
        return False
    (start, end), (first, last) = byte_bounds(view), byte_bounds(whole)
    return first <= start and end <= last


def _may_gain_attributes(thing: Thing, is_probed: bool) -> bool:
    """A new one could hide that of a class, or be found where `hasattr` found none."""
    if isinstance(thing.value, (FunctionType, ModuleType)) or device_of_type(type(thing.value)):
        return (thing.is_open or is_probed) and hasattr(thing.value, "__dict__")
    return type(thing.value).__dictoffset__ != 0 or bool(thing.attributes)
