"""What is known while the outermost `differentiable` function runs under a transform."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from devicerules.core import trees
from devicerules.core.context import context
from devicerules.frontend.source.rewriting import REWRITTEN
from devicerules_gpu.errors import Line, TracerError, in_library, library_frames


class Program:
    def __init__(self) -> None:
        self.trying = 0
        """How many `try` statements with a handler are running."""
        self.refusals: list[Exception] = []
        """Those of loops and branches, which the user's code must not catch and pass over."""
        self.unread: dict[CodeType, str] = {}
        """The user's functions that run as they are, and why."""
        self.failures: dict[Any, int] = {}
        """How often each loop could not be traced once."""
        self.mixed_kinds = 0
        """How often the data has been left to choose between an integer and a float."""
        self._doubles: list[tuple[Any, dict[Any, Any], Line]] = []

    def advice(self) -> str:
        code = library_frames()[0].f_code
        if code in self.unread:
            return (
                f"dr.differentiable cannot rewrite {code.co_name}, because {self.unread[code]}. Otherwise: "
            )
        if code in REWRITTEN:
            return ""
        return (
            f"An operator, a property or a library calls {code.co_name}. Give it @dr.differentiable too. Or: "
        )

    def require_constant(self, tree: Any, line: Line) -> None:
        """For a tree whose containers may be the same as others, as only the data can tell."""
        self._doubles += [(x, items, line) for _, x, items in trees.containers(tree)]

    def check(self) -> None:
        for refusal in self.refusals:
            if (caught := refusal.__traceback__) and not in_library(caught.tb_frame):
                raise refusal
        for container, before, line in self._doubles:
            now = trees.children(container)
            if list(now) != list(before) or any(now[key] is not x for key, x in before.items()):
                raise TracerError(
                    f"A {type(container).__name__} is changed that may be another one too, as only the data "
                    f"can tell, since {line}.",
                    "Make a new one instead.",
                )


@contextmanager
def running() -> Iterator[Program]:
    if context.program is not None:
        yield context.program
        return
    context.program = program = Program()
    try:
        yield program
        program.check()
    finally:
        context.program = None


@contextmanager
def trying() -> Iterator[None]:
    with running() as program:
        program.trying += 1
        try:
            yield
        finally:
            program.trying -= 1
