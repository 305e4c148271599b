"""`vmap` runs a function once, so nothing can pass from one example to the next. This finds what would."""

import functools
import gc
import threading
from collections import deque
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any

from devicerules.core import objects, sharing
from devicerules.core.libraries import is_ours, is_users
from devicerules.core.tracer import Tracer, is_array
from devicerules.transforms.boundary import shared_write
from devicerules.transforms.compiling.guards import contents
from devicerules.transforms.transformed import Transformed
from devicerules_gpu.errors import TracerError

_MOST_ITEMS = 256  # of one container; a longer one holds data
_CONTAINERS = (list, tuple, dict, set, frozenset, deque)
_DRAWING = frozenset({"random", "rvs"})


class Surroundings:
    """The random generators and the arrays that a function's code can name, as they are before it runs."""

    def __init__(self, f: Any, arguments: Sequence[Any]) -> None:
        reached, names = _reached([f, *[x for x in arguments if not is_array(x)]])
        self._generators = [found for x in reached if (found := contents.of_generator(x))]
        if names & _DRAWING or threading.active_count() == 1:  # or else another thread may be the one to draw
            self._generators += contents.of_global_generators().values()
        self._arrays = list(filter(is_array, reached))
        self._versions = self._written()

    def _written(self) -> list[int]:
        return [x._store.version if x._store else 0 for x in self._arrays if isinstance(x, Tracer)]

    def check(self, written: Sequence[Any]) -> None:
        """`written` are the arguments that the function wrote to."""
        if not all(generator.unchanged() for generator in self._generators):
            raise TracerError(
                "vmap: the function draws random numbers. It runs once, so all examples would get the same.",
                "Draw them beforehand, and pass them as an argument that is mapped.",
            )
        if self._written() != self._versions:
            raise shared_write("an array from outside")
        if written and sharing.is_any_shared(range(len(written)), [*written, *self._arrays]):
            raise shared_write("an argument that it also reaches by another name")


def _reached(pending: list[Any]) -> tuple[list[Any], set[str]]:
    """The objects that the user's code can name, starting from these, and the names in that code."""
    seen, names, scopes = dict[int, Any](), set[str](), list[Any]()
    while pending:
        if id(x := pending.pop()) not in seen:
            seen[id(x)] = x
            if type(x) is FunctionType and is_users(x.__module__):
                names.update(own := objects.names_in(x.__code__))
                pending += [x.__globals__[name] for name in own if name in x.__globals__]
            if issubclass(type(x), ModuleType):
                scopes += [vars(x)] * is_users(x.__name__)
            elif issubclass(type(x), type):
                scopes += [vars(kind) for kind in x.__mro__ if is_users(kind.__module__)]
            else:
                pending += _parts(x)
        if not pending:
            wanted = (*names, "__call__")
            pending = [
                scope[k] for scope in scopes for k in wanted if k in scope and id(scope[k]) not in seen
            ]
    return list(seen.values()), names


def _parts(x: Any) -> list[Any]:
    kind = type(x)
    if kind is FunctionType:
        return objects.bound_to(x)
    if kind is Transformed:
        return [*x.recipe[1]]
    if is_array(x) or is_ours(kind.__module__) or (isinstance(x, _CONTAINERS) and len(x) > _MOST_ITEMS):
        return []
    if objects.is_native(kind) and (callable(x) or kind in (property, classmethod)):
        return [*gc.get_referents(x), getattr(x, "__self__", None)]  # a method, a partial, a cache
    if kind is functools.cached_property or kind.__module__.startswith("scipy.stats"):
        return [*getattr(x, "__dict__", {}).values()]
    return [kind, *objects.parts(x).values()]
