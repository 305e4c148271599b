"""`checkpoint`."""

from collections.abc import Callable
from typing import Any

from devicerules.rules.vocabulary import op
from devicerules.transforms.transformed import transformed


def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, but a gradient keeps none of the arrays in between, and computes them again going back.

    `f` itself runs once. Its operations are repeated, with the same constants, such as random masks.
    """

    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        op.checkpoint(True)
        try:
            return f(*args, **kwargs)
        finally:
            op.checkpoint(False)

    return transformed(checkpointed, checkpoint, f)
