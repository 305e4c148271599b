"""`checkpoint`."""

from collections.abc import Callable
from typing import Any

from devicerules.autodiff.stretches import forgetting
from devicerules.core.context import context
from devicerules.transforms.transformed import transformed


def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, but a gradient keeps none of the arrays in between, and computes them again going back.

    `f` itself runs once. Its operations are repeated, with the same constants, such as random masks.
    """

    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        if context.tape is None:
            return f(*args, **kwargs)
        with forgetting(context.tape):
            return f(*args, **kwargs)

    return transformed(checkpointed, checkpoint, f)
