"""What a function's code does with each name, read from its instructions."""

import dis
import itertools
import string
from bisect import bisect_right
from collections import defaultdict
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from devicerules.core.hooks import Hook

Name = tuple[Any, Any]
"""("global", name), ("cell", name), ("attribute", name), ("item", key), or (code, name) for a local."""

ANY_ITEM: Name = ("any item", None)
LENGTH: Name = ("attribute", "__len__")
NONE_TEST: Name = ("is", None)
ARGUMENT: Name = ("argument", None)
"""How a default, or what `partial` has bound, is reached: it is only passed to a user's function."""
VIEWING = {ANY_ITEM, *(("attribute", x) for x in "T mT reshape ravel transpose swapaxes squeeze".split())}

_SCOPES = {"GLOBAL": "global", "NAME": "global", "DEREF": "cell", "ATTR": "attribute", "METHOD": "attribute"}
_IDLE = frozenset({"NOP", "EXTENDED_ARG", "KW_NAMES", "RESUME"})
_PUSHING = ("LOAD_CONST", "LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_CLOSURE", "PUSH_NULL")
_OPERATIONS = frozenset({"BINARY_OP", "BINARY_SUBSCR", "COMPARE_OP", "CALL", "CALL_KW", "STORE_SUBSCR"})
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_REFLECTION = {
    *(("global", x) for x in "getattr hasattr setattr delattr vars dir eval exec globals locals".split()),
    *(("attribute", x) for x in "__dict__ __getattribute__ __setattr__ format format_map".split()),
    *((scope, x) for scope in ("global", "attribute") for x in ("attrgetter", "methodcaller")),
}
"""With one of these, code can use a name that it does not spell."""
_PROBES = {("global", "getattr"), ("global", "hasattr")}


class Site(NamedTuple):
    """An operator or a call."""

    code: CodeType
    position: int


class Use(NamedTuple):
    """What becomes of a loaded value. For `x @ w.T`, the steps from `w` are `.T`, and `@` takes it."""

    load: Site
    steps: tuple[Name, ...]
    taker: Site | None
    """None if the value goes anywhere else, such as into a list."""
    into: tuple[Name, ...] = ()
    """The variables that it goes into instead."""


class Reading:
    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.uses: dict[Name, list[Use]] = defaultdict(list)
        self.stores: set[Name] = set()
        self.imports: list[str] = []
        """Modules' names, with the dots of a relative import."""
        self.reflects_on: set[str | None] = set()
        """The globals whose attributes it reaches by computed names. None stands for any object."""
        self.probes = False
        """Whether it asks for an attribute that may be absent."""
        self._instructions = [x for x in dis.get_instructions(code) if not _is_idle(x)]
        self._offsets = [x.offset for x in self._instructions]
        loops = [(x.argval, x.offset) for x in self._instructions if _jumps_back(x)]
        self.looped: dict[int, Site] = {
            x.offset: Site(code, k)
            for k, x in enumerate(self._instructions)
            if x.opname in _OPERATIONS and any(start <= x.offset <= end for start, end in loops)
        }
        """The sites that may run more than once in a call, by their offsets."""
        for k, x in enumerate(self._instructions):
            if x.opname == "IMPORT_NAME":
                self.imports.append("." * self._instructions[k - 2].argval + x.argval)
            elif x.opname == "MATCH_CLASS":
                self.reflects_on.add(None)
            loads, stores = self._names(k)
            self.stores.update(stores)
            for later, name in enumerate(reversed(loads)):
                self.uses[name].append(self._followed(k, later))
                if name in _REFLECTION:
                    self._note_reflection(name, k)

    def site_at(self, offset: int) -> Site:
        return Site(self.code, bisect_right(self._offsets, offset) - 1)

    def last_constants(self, site: Site) -> list[Any]:
        """The constants that a call's arguments end with."""
        before = [x for x in self._instructions[: site.position] if x.opname != "PRECALL"]
        return [x.argval for x in itertools.takewhile(lambda x: x.opname == "LOAD_CONST", reversed(before))]

    def _names(self, k: int) -> tuple[list[Name], list[Name]]:
        """Those that an instruction loads, and those that it assigns or deletes."""
        x = self._instructions[k]
        if x.opname in ("BINARY_SUBSCR", "STORE_SUBSCR") and (item := self._constant_item(k)):
            return ([item], []) if x.opname == "BINARY_SUBSCR" else ([], [item])
        if x.opname in ("IMPORT_FROM", "LOAD_SUPER_ATTR"):
            return [("attribute", x.argval)], []
        verb, _, scope = x.opname.partition("_")
        if scope in _SCOPES:
            names = [(_SCOPES[scope], x.argval)]
            return (names, []) if verb == "LOAD" else ([], names)
        if "LOAD_FAST" not in x.opname or "CLEAR" in x.opname:
            return [], []
        variables = x.argval if type(x.argval) is tuple else (x.argval,)  # 3.13 joins two instructions
        return [(self.code, name) for name in variables[verb == "STORE" :]], []

    def _note_reflection(self, name: Name, k: int) -> None:
        """The usual forms, such as `hasattr(x, "shape")` and `getattr(xp, name)`, reach little."""
        before, after = self._instructions[k - 1], self._instructions[k + 1 : k + 4]
        opnames = [x.opname for x in after]
        if (
            name == ("attribute", "format")
            and before.opname == "LOAD_CONST"
            and not _has_fields(before.argval)
        ):
            return
        is_called = name in _PROBES and (self._instructions[k].arg or 0) & 1
        if not is_called or not _is_plain_load(after[0]) or any(x.is_jump_target for x in after):
            self.reflects_on.add(None)
        elif opnames[1] == "LOAD_CONST" and opnames[2].startswith(("LOAD_CONST", "PRECALL", "CALL")):
            self.uses["attribute", after[1].argval].append(Use(Site(self.code, -k), (), None))
            self.probes = True
        else:
            is_global = opnames[0] == "LOAD_GLOBAL" and opnames[1].startswith(("LOAD_FAST", "LOAD_DEREF"))
            self.reflects_on.add(after[0].argval if is_global else None)

    def _constant_item(self, k: int) -> Name | None:
        before = self._instructions[k - 1]
        is_constant = before.opname == "LOAD_CONST" and not self._instructions[k].is_jump_target
        return ("item", before.argval) if is_constant else None

    def _followed(self, start: int, above: int) -> Use:
        """Go on until an instruction takes the value off the stack. `above` counts what lies on it."""
        load, steps, is_method = Site(self.code, start * 2 + above), list[Name](), False
        for k in range(start + 1, len(self._instructions)):
            x, before = self._instructions[k], self._instructions[k - 1]
            name = x.opname
            tests_none = name == "IS_OP" and before.opname == "LOAD_CONST" and before.argval is None
            if (above == 0 and name.endswith("_NONE")) or (above == 1 and tests_none):
                return Use(load, (*steps, NONE_TEST), None)
            if above == 0 and (stored := self._stored(k)):
                return Use(load, (*steps, *stored[0]), None, stored[1])
            if x.opcode in _JUMPS or name in ("COPY", "SWAP") or name.startswith(("STORE_FAST", "RETURN")):
                break
            if name == "PRECALL":  # in 3.11; it is the call after it that takes the arguments
                continue
            effect = -1 - x.argval if before.opname == "PRECALL" else dis.stack_effect(x.opcode, x.arg)
            if above == 0 and name in ("LOAD_ATTR", "LOAD_METHOD"):
                steps.append(("attribute", x.argval))
                if effect and steps[-1] not in VIEWING:  # another method
                    break
                above, is_method = effect, bool(effect)
            elif above == 0 and name == "STORE_ATTR":
                return Use(load, (*steps, ("attribute", x.argval)), None)
            elif is_method and name.startswith("CALL") and above + effect == 0:
                above, is_method = 0, False
            elif (name, above) in (("BINARY_SUBSCR", 1), ("BINARY_SLICE", 2), ("STORE_SUBSCR", 1)):
                steps.append((above == 1 and self._constant_item(k)) or ANY_ITEM)
                above = 0
                if name == "STORE_SUBSCR":
                    break
            elif name.startswith(_PUSHING) or (above and above + effect > 0):
                above += effect
            elif name == "CALL" and x.argval == 1 and self._is_len(start - 1):
                return Use(load, (*steps, LENGTH), None)
            else:
                return Use(load, tuple(steps), Site(self.code, k) if name in _OPERATIONS else None)
        return Use(load, tuple(steps), None)

    def _stored(self, k: int) -> tuple[list[Name], tuple[Name, ...]] | None:
        """The steps and the variables, if the instructions from here store a value or its items."""
        steps, count, rest = [], 1, self._instructions[k : k + 32]
        if [x.opname for x in rest[:2]] == ["GET_ITER", "FOR_ITER"]:
            steps, rest = [ANY_ITEM], rest[2:]
        if rest[0].opname == "UNPACK_SEQUENCE":
            steps, count, rest = [*steps, ANY_ITEM], rest[0].argval, rest[1:]
        names: list[Name] = []
        for x in rest[:count]:
            if len(names) < count and x.opname.startswith("STORE_FAST"):
                variables = x.argval if type(x.argval) is tuple else (x.argval,)
                names += [(self.code, name) for name in variables[: x.opname.count("STORE")]]
            elif len(names) < count and x.opname == "STORE_DEREF":
                names.append(("cell", x.argval))
            elif len(names) < count:
                return None
        return (steps, tuple(names[:count])) if len(names) >= count else None

    def _is_len(self, k: int) -> bool:
        return (self._instructions[k].opname, self._instructions[k].argval) == ("LOAD_GLOBAL", "len")


def _is_idle(x: dis.Instruction) -> bool:
    """A hook and its `@` leave a value as it is. That operator alone has no width in the source."""
    if x.opname == "BINARY_OP" and (place := x.positions) and place.col_offset is not None:
        return (place.lineno, place.col_offset) == (place.end_lineno, place.end_col_offset)
    has_columns = x.positions is not None and x.positions.col_offset is not None
    return x.opname in _IDLE or (isinstance(x.argval, Hook) and has_columns)


def _is_plain_load(x: dis.Instruction) -> bool:
    return x.opname in ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF")


def _has_fields(template: Any) -> bool:
    """Whether a format string looks inside its arguments, as "{0.rate}" does."""
    try:
        return any("." in (field or "") for _, field, _, _ in string.Formatter().parse(template))
    except (TypeError, ValueError):
        return True


def _jumps_back(x: dis.Instruction) -> bool:
    return x.opcode in _JUMPS and x.argval <= x.offset


reading = lru_cache(maxsize=4096)(Reading)
