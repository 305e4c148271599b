"""What a transform returns."""

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

from devicerules_gpu.errors import ArgumentTypeError

Function = Callable[..., Any]


class Transformed(functools.partial[Any]):
    """It calls `body`, and otherwise acts as a function. Unlike a closure, it can be pickled."""

    __name__: str
    __qualname__: str
    recipe: tuple[Function, tuple[Any, ...]]
    """The transform, and its arguments."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        transform, (f, *_) = self.recipe
        return f"{transform.__name__}({getattr(f, '__qualname__', f)})"

    def __reduce__(self) -> Any:
        """As a decorator's result, it has taken its function's name, by which that cannot be found now."""
        name = vars(self).get("__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else self.recipe

    def __deepcopy__(self, memo: Any) -> "Transformed":
        return self

    def __copy__(self) -> "Transformed":
        return self


def transformed(body: Function, transform: Function, f: Function, *options: Any) -> Function:
    """`body`, as the result of `transform(f, *options)`."""
    if not callable(f):
        raise ArgumentTypeError(
            f"{transform.__name__}: expected a function, but got a {type(f).__name__}.",
            f"Pass the function itself, and call the result: {transform.__name__}(f)(x).",
        )
    function = Transformed(body)
    functools.update_wrapper(function, f, updated=())
    function.recipe = transform, (f, *options)
    return function
