"""`vmap` runs a function once, so its examples would share any random numbers. This refuses that."""

import functools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import CodeType, FunctionType, MethodType
from typing import Any

from devicerules.core import objects
from devicerules.core.libraries import is_installed, is_standard
from devicerules.transforms.compiling.guards import contents
from devicerules.transforms.transformed import Transformed
from devicerules_gpu.errors import TracerError

_MOST_ITEMS = 256  # of one container; a longer one holds data


@contextmanager
def refusing_draws(f: Any, arguments: Sequence[Any]) -> Iterator[None]:
    reached, names = _reached([f, *arguments])
    watched = [found for x in reached if (found := contents.of_generator(x))]
    if "random" in names or threading.active_count() == 1:  # or else another thread may be the one that draws
        watched += contents.of_global_generators().values()
    yield
    if not all(generator.unchanged() for generator in watched):
        raise TracerError(
            "vmap: the function draws random numbers. It runs once, so all examples would get the same.",
            "Draw them beforehand, and pass them as an argument that is mapped.",
        )


def _reached(roots: list[Any]) -> tuple[list[Any], set[str]]:
    """The objects that the user's code can name, starting from these, and the names in that code."""
    seen, names = dict[int, Any](), set[str]()
    while roots:
        if id(x := roots.pop()) in seen:
            continue
        seen[id(x)] = x
        if type(x) is FunctionType:
            if not (is_standard(x.__module__) or is_installed(x.__module__)):
                names |= (own := _names(x.__code__))
                roots += [x.__globals__[name] for name in own if name in x.__globals__]
            roots += objects.bound_to(x)
        elif type(x) is Transformed:
            roots += x.recipe[1]
        elif isinstance(x, functools.partial):
            roots += x.func, x.args, x.keywords
        elif callable(x) and not objects.can_open(type(x)):
            roots += getattr(x, "__self__", None), x.__func__ if type(x) is MethodType else None
        elif not isinstance(x, (list, tuple, dict)) or len(x) <= _MOST_ITEMS:
            roots += objects.parts(x).values()
            if objects.can_open(type(x)):
                roots += [
                    y for kind in type(x).__mro__ for y in vars(kind).values() if type(y) is FunctionType
                ]
    return list(seen.values()), names


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*[_names(x) for x in code.co_consts if type(x) is CodeType])
