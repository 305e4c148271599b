"""A transform rebuilds the containers among its arguments. This finds what the function did to those."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from typing import Any, NamedTuple

from devicerules.core import objects
from devicerules.core.objects import Parts


class Copy(NamedTuple):
    original: Any
    copy: Any
    parts: Parts
    """The copy's, before the function ran."""
    is_in_object: bool
    """Whether it is an object that is no ordinary tree, or lies in one."""

    @property
    def has_changed(self) -> bool:
        now = objects.parts(self.copy)
        return now.keys() != self.parts.keys() or any(now[key] is not x for key, x in self.parts.items())

    def copy_back(self, restored: Callable[[Any], Any]) -> None:
        objects.refill(self.original, {key: restored(x) for key, x in objects.parts(self.copy).items()})


def copies(original: Any, copy: Any, is_in_object: bool = False) -> Iterator[Copy]:
    """Each container or array that was replaced, beside what stands for it."""
    if original is copy:
        return
    kind, parts = type(original), objects.parts(copy)
    is_in_object |= objects.can_open(kind) and not is_dataclass(kind)
    yield Copy(original, copy, parts, is_in_object)
    for part, stand_in in zip(objects.parts(original).values(), parts.values()):
        yield from copies(part, stand_in, is_in_object)


def repeated(found: list[Copy]) -> list[Copy]:
    """Those whose original has another copy too."""
    counts = Counter([id(each.original) for each in found])
    return [each for each in found if counts[id(each.original)] > 1]
