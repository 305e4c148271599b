"""What a function is likely to use, found before it runs. A trace makes up for anything that this misses."""

from collections.abc import Iterable, Iterator
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from devicerules.core import objects
from devicerules.core.libraries import is_users
from devicerules.transforms.compiling.keys import is_plain_value
from devicerules.transforms.modules.finding import is_module_or_optimiser
from devicerules.transforms.transformed import Transformed

_MOST_ITEMS = 1 << 8  # more are likely a data set, unless they are a model's


def reachable(roots: Iterable[Any]) -> Iterator[Any]:
    pending, seen = [(x, False) for x in roots], dict[int, Any]()
    while pending:
        x, is_in_model = pending.pop()
        if id(x) in seen or is_plain_value(x):
            continue
        seen[id(x)] = x
        yield x
        is_in_model = is_in_model or is_module_or_optimiser(x)
        if is_in_model or not isinstance(x, (list, tuple, dict)) or len(x) <= _MOST_ITEMS:
            pending += [(part, is_in_model) for part in _parts(x)]


def _parts(x: Any) -> list[Any]:
    kind = type(x)
    if kind is Transformed:
        return list(x.recipe[1])
    if kind in (partial, MethodType):
        return [*objects.bound_to(x), x.func if kind is partial else x.__func__]
    if kind is FunctionType:
        names = objects.names_in(x.__code__) if is_users(x.__module__) else ()
        return [*objects.bound_to(x), *[x.__globals__.get(name) for name in names]]
    if isinstance(x, type):
        return [*vars(x).values(), *x.__bases__] if is_users(x.__module__) else []
    return [*objects.parts(x).values(), kind]
