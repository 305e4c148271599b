"""A place that holds one object: a variable, an attribute or an item."""

import operator
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from devicerules.transforms.compiling.guards.bytecode import Name

MISSING: Any = object()
"""What an empty slot holds."""


class Kind(NamedTuple):
    """How to reach a slot from its holder and its key, without running any code of the holder's."""

    source: str
    """Reads it, and raises if it is empty. The guard of a plan is made of these."""
    get: Callable[[Any, Any], Any]
    set: Callable[[Any, Any, Any], None]
    delete: Callable[[Any, Any], None]


def attributes_of(holder: Any) -> Mapping[str, Any]:
    kind: Any = type(holder)
    try:
        return vars(holder) if isinstance(holder, type) else kind.__getattribute__(holder, "__dict__")
    except AttributeError:
        return {}


def items_of(container: Any) -> list[Any]:
    if not isinstance(container, dict):
        return [*container]
    base: Any = OrderedDict if isinstance(container, OrderedDict) else dict  # which keeps an order of its own
    return [*base.keys(container), *base.values(container)]


def _member(holder: Any, name: str) -> Any:
    try:
        return object.__getattribute__(holder, name)
    except (AttributeError, ValueError):  # an empty cell gives the latter
        return MISSING


def _attribute(holder: Any, name: str) -> Any:
    return attributes_of(holder).get(name, MISSING)


ITEM = Kind(
    "{holder}[{key}]", lambda holder, key: dict.get(holder, key, MISSING), operator.setitem, operator.delitem
)
MEMBER = Kind("{holder}.{name}", _member, object.__setattr__, object.__delattr__)
CLASS = Kind("{holder}.__dict__[{key}]", _attribute, type.__setattr__, type.__delattr__)
ATTRIBUTE = Kind(
    "{holder}.__dict__[{key}]",
    _attribute,
    lambda holder, name, value: operator.setitem(vars(holder), name, value),
    lambda holder, name: operator.delitem(vars(holder), name),
)


class Slot(NamedTuple):
    kind: Kind
    holder: Any
    key: Any
    path: str
    """What a message calls it."""
    name: Name | None
    """What the function's code calls it."""
    before: Any

    @staticmethod
    def of(kind: Kind, holder: Any, key: Any, path: str, name: Name | None) -> "Slot":
        return Slot(kind, holder, key, path, name, kind.get(holder, key))

    def now(self) -> Any:
        return self.kind.get(self.holder, self.key)

    def assign(self, value: Any) -> None:
        if value is MISSING:
            self.kind.delete(self.holder, self.key)
        else:
            self.kind.set(self.holder, self.key, value)
