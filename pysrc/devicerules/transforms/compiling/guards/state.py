"""All that a traced function can reach outside itself, as it was before the function could change it."""

import gc
import importlib.util
import io
import logging
import sys
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass
from functools import partial
from operator import attrgetter, methodcaller
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from devicerules.core import objects, trees
from devicerules.core.hooks import ORIGINALS
from devicerules.core.libraries import is_installed, is_ours, is_standard
from devicerules.transforms.compiling.guards import contents, slots
from devicerules.transforms.compiling.guards.bytecode import ANY_ITEM, ARGUMENT, Name, Reading
from devicerules.transforms.compiling.guards.contents import Contents
from devicerules.transforms.compiling.guards.slots import MISSING, Slot
from devicerules.transforms.compiling.keys import is_plain_value
from devicerules.transforms.transformed import Transformed
from devicerules_gpu.devices import device_of_type

CONTAINERS = (dict, list, set, deque)
BOOKKEEPING = frozenset(
    """__builtins__ __loader__ __spec__ __annotations__ __dict__ __weakref__ __dataclass_fields__
    __dataclass_params__ __slotnames__ __warningregistry__ _abc_impl""".split()
)
"""Attributes that Python keeps for itself."""
_SINKS = (logging.Filterer, logging.LoggerAdapter, io.IOBase, np.ufunc, CodeType)


@dataclass(eq=False)
class Thing:
    """One object that the function can reach."""

    value: Any
    path: str
    ways: list[tuple["Thing | None", Name | None]] = field(default_factory=list)
    """Each holder that it was found in, and the name that loads it from there, if one does."""
    slots: dict[Any, Slot] = field(default_factory=dict)
    """Its attributes or variables that are in use."""
    attributes: frozenset[str] | None = None
    """The names of all that it had."""
    items: list[Any] | None = None
    """A container's items; a dict's are its keys, and then its values."""
    contents: Contents | None = None
    is_open: bool = False
    """Whether any of its attributes may be used, named or not."""


class State:
    def __init__(self) -> None:
        self.things: dict[int, Thing] = {}
        self.readings: dict[CodeType, Reading] = {}
        """Of the user's functions that have started."""
        self.scopes: dict[int, Thing] = {}
        """Their modules' variables."""
        self.has_arrays = False
        self.probes = False
        """Whether any of them asks for an attribute that may be absent."""
        self._attributes: set[str] = set()
        self._reflects = False
        self._holders: list[Thing] = []
        self._waiting: dict[CodeType, list[Thing]] = defaultdict(list)
        self._nested: set[CodeType] = set()  # of the functions that the call may have made
        self._imports: set[str] = set()
        self._queue: deque[Thing] = deque()

    def add(self, value: Any, path: str = "") -> None:
        self._meet(value, path, None, None)
        self._follow()

    def add_answer(self, question: Callable[[], Any], path: str) -> None:
        """A library has told the function something that it keeps where no name leads."""
        self.things[id(question)] = Thing(question, path, [(None, None)], contents=contents.read_by(question))

    def start(self, reading: Reading, variables: dict[str, Any]) -> None:
        """Take in what a function names, before it runs."""
        original = ORIGINALS.get(reading.code, reading.code)
        self.readings[reading.code] = self.readings[original] = reading
        names = [*reading.uses, *reading.stores]
        scope = self.scopes.setdefault(id(variables), Thing(variables, ""))
        for kind, name in names:
            if kind == "global":
                self._watch(scope, slots.ITEM, name, name, ("global", name))
        if ("global", "globals") in reading.uses:
            self._meet(variables, "globals()", None, None)
        new = {name for kind, name in names if kind == "attribute"} - self._attributes
        self._attributes |= new
        if not all(_is_library(variables.get(name or "")) for name in reading.reflects_on):
            self._reflect()
        self.probes |= reading.probes
        for holder in self._holders:
            self._watch_attributes(holder, new)
        self._find_hidden_closures(original)
        self._nested.update(x for x in reading.code.co_consts if type(x) is CodeType)
        for function in self._waiting.pop(original, ()):
            self._watch_function(function)
        for name in reading.imports:
            with suppress(ImportError):
                self._imports.add(importlib.util.resolve_name(name, variables.get("__package__")))
        self.add_imports()

    def add_imports(self) -> None:
        for name in self._imports | {name.partition(".")[0] for name in self._imports}:
            if (module := sys.modules.get(name)) and id(module) not in self.things:
                self._meet(module, name, None, None)
        self._follow()

    def open(self, values: Iterable[Any], only_trees: bool) -> None:
        """These go to a library, whose code is not read, so it may use whatever they hold."""
        pending, seen = list(values), set[int]()
        while pending:
            value = pending.pop()
            if id(value) in seen or isinstance(value, (type, ModuleType, FunctionType, MethodType)):
                continue
            seen.add(id(value))
            if isinstance(value, (tuple, *CONTAINERS)):
                pending += value.values() if isinstance(value, dict) else value
            thing = self.things.get(id(value))
            if thing and thing.attributes is not None and (not only_trees or is_dataclass(value)):
                thing.is_open = True
                self._watch_attributes(thing, ())
                self._follow()
                pending += [slot.before for slot in thing.slots.values()]

    def _find_hidden_closures(self, code: CodeType) -> None:
        """A library may keep a function from before the call where no name leads."""
        if code.co_freevars and code not in self._waiting and code not in self._nested:
            for function in gc.get_referrers(code):
                if type(function) is FunctionType:
                    self._meet(function, "", None, None)

    def _reflect(self) -> None:
        """From now on, any attribute of anything may be used."""
        if not self._reflects:
            self._reflects = True
            for holder in self._holders:
                self._watch_attributes(holder, ())

    def _meet(self, value: Any, path: str, holder: Thing | None, name: Name | None) -> None:
        if value is MISSING or is_plain_value(value):
            return
        if id(value) not in self.things:
            self.things[id(value)] = Thing(value, path or _name_of(value))
            self._queue.append(self.things[id(value)])
        self.things[id(value)].ways.append((holder, name))

    def _watch(self, holder: Thing, kind: slots.Kind, key: Any, path: str, name: Name | None) -> None:
        if key not in holder.slots:
            slot = holder.slots[key] = Slot.of(kind, holder.value, key, path, name)
            self._meet(slot.before, path, holder, name)

    def _follow(self) -> None:
        while self._queue:
            thing = self._queue.popleft()
            value, kind = thing.value, type(thing.value)
            if kind is FunctionType:
                self._follow_function(thing)
            elif isinstance(value, (type, ModuleType)):
                if not is_standard(value.__module__ if isinstance(value, type) else value.__name__):
                    self._follow_attributes(thing)
            else:
                thing.contents = contents.of(value)
                self.has_arrays |= device_of_type(kind) is not None
                if kind in (attrgetter, methodcaller) or value is getattr or value is vars:
                    self._reflect()
                if kind is Transformed:
                    for given in value.recipe[1]:
                        self._meet(given, "", thing, None)
                elif is_ours(kind.__module__):
                    self._meet(getattr(value, "__wrapped__", None), thing.path, thing, None)
                elif not issubclass(kind, _SINKS) and kind.__module__ != "typing":
                    for part, path, name in self._parts(thing):
                        self._meet(part, path, thing, name)
                    self._follow_attributes(thing)

    def _parts(self, thing: Thing) -> Iterator[tuple[Any, str, Name | None]]:
        """What an object holds, other than as attributes."""
        value, path = thing.value, thing.path
        if isinstance(value, CONTAINERS):
            thing.items = slots.items_of(value)
        if isinstance(value, dict):
            for key, item in dict.items(value):
                if type(key) is str and key in BOOKKEEPING:
                    continue
                yield key, path, None
                yield item, f"{path}[{key!r}]" if is_plain_value(key) else f"{path}[...]", ("item", key)
        elif isinstance(value, (tuple, frozenset, *CONTAINERS)):
            name = ANY_ITEM if type(value) in (list, tuple) else None
            yield from [(item, f"{path}[{k}]", name) for k, item in enumerate(value)]
        elif isinstance(value, MethodType):
            yield value.__func__, path, None
            yield value.__self__, "", ARGUMENT if _is_users(value.__func__) else None
        elif type(value) is partial and _is_users(value.func):
            yield value.func, path, None
            yield from [(x, path, ARGUMENT) for x in (value.args, value.keywords)]
        elif isinstance(value, weakref.ref):
            yield value(), path, None
        elif thing.contents:
            yield from [(part, path, None) for part in thing.contents.parts]
        elif _is_native(type(value)) and not isinstance(value, threading.local):
            # A partial, a property, a cache or the like.
            own = slots.attributes_of(value)
            yield from [(part, path, None) for part in gc.get_referents(value) if part is not own]

    def _follow_function(self, thing: Thing) -> None:
        function = thing.value
        if _is_users(function):
            self._follow_attributes(thing)
            if function.__code__ in self.readings:
                self._watch_function(thing)
            else:
                self._waiting[function.__code__].append(thing)
            return
        for cell in function.__closure__ or ():  # a wrapper
            with suppress(ValueError):
                if callable(cell.cell_contents):
                    self._meet(cell.cell_contents, thing.path, thing, None)

    def _watch_function(self, thing: Thing) -> None:
        function = thing.value
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            if id(cell) not in self.things:
                self.things[id(cell)] = Thing(cell, name)
            self.things[id(cell)].ways.append((thing, None))
            self._watch(self.things[id(cell)], slots.MEMBER, "cell_contents", name, ("cell", name))
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            if getattr(function, name) is not None:
                self._watch(thing, slots.MEMBER, name, f"{function.__name__}.{name}", ARGUMENT)

    def _follow_attributes(self, thing: Thing) -> None:
        value = thing.value
        for kind in (type(value), *(value.__bases__ if isinstance(value, type) else ())):
            self._meet(kind, kind.__name__, thing, None)
        if type(value).__dictoffset__ or trees.members(type(value)) or isinstance(value, threading.local):
            thing.attributes = frozenset(slots.attributes_of(value))
            thing.is_open |= type(value).__module__.startswith("scipy.")  # a twin of ours may read it
            self._holders.append(thing)
            self._watch_attributes(thing, self._attributes)

    def _watch_attributes(self, thing: Thing, names: Iterable[str]) -> None:
        value, members = thing.value, trees.members(type(thing.value))
        present = slots.attributes_of(value)
        thing.is_open |= self._reflects and not _is_installed(value)
        # Python itself calls some of a class's methods, and compares or prints all of a namespace.
        if thing.is_open or isinstance(value, (type, SimpleNamespace)):
            names = [*names, *members, *[k for k, x in present.items() if type(x) is not ModuleType]]
        kind = slots.CLASS if isinstance(value, type) else slots.ATTRIBUTE
        for name in names:
            if name in members or (name in (thing.attributes or ()) and name not in BOOKKEEPING):
                path = f"{thing.path}.{name}"
                self._watch(thing, slots.MEMBER if name in members else kind, name, path, ("attribute", name))


def _name_of(value: Any) -> str:
    return value.__name__ if type(value) is FunctionType else type(value).__name__


def _is_installed(value: Any) -> bool:
    """Whether it is a package's module, class or function, through which the whole process is in reach."""
    if not isinstance(value, (ModuleType, type, FunctionType)):
        return False
    return is_installed(value.__name__ if isinstance(value, ModuleType) else value.__module__)


def _is_users(function: Any) -> bool:
    return type(function) is FunctionType and not is_standard(function.__globals__.get("__name__"))


def _is_library(value: Any) -> bool:
    return type(value) is ModuleType and is_standard(value.__name__)


def _is_native(kind: type) -> bool:
    """Whether it is written in C, or derives from a type that is."""
    return any(map(objects.is_native, kind.__mro__[:-1]))
