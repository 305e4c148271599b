"""Which of the user's lines each node stands for. Only `profile` pays to find that out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from devicerules.core.context import context
from devicerules_gpu.errors import Line, users_line


@contextmanager
def attributing(line: Line | None = None) -> Iterator[None]:
    """What is recorded meanwhile comes from this line, or else from the one that is running."""
    before, context.attributing, context.origin = (context.attributing, context.origin), True, line
    try:
        yield
    finally:
        context.attributing, context.origin = before


def origin() -> Line:
    return context.origin or users_line()


def remembering(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, whose nodes come from the present line whenever it runs."""
    line = origin()

    @wraps(function)
    def attributed(*arguments: Any) -> Any:
        with attributing(line):
            return function(*arguments)

    return attributed
