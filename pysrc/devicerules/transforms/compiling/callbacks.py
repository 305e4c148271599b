"""A plan does not keep its function's order of work around a host callback, so one may not write to an array
that the plan has begun to use."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from devicerules.core import locks
from devicerules.core.graph import Node
from devicerules.core.primitive import Value, table
from devicerules_gpu.errors import Error, Line, TracerError


def protect(nodes: Sequence[Node], inputs: Sequence[Node]) -> bool:
    """Have each callback that work follows raise if it writes to an input. Return whether there is one."""
    last = max([x.position for x in nodes if x.operation is not table.callback], default=0)
    early = [x for x in nodes if x.operation is table.callback and x.position < last]
    needed = set(nodes) if early else set()
    for callback in early:
        _protect(callback, [x for x in inputs if x in needed and x.position < callback.position])
    return bool(early)


def _protect(callback: Node, inputs: list[Node]) -> None:
    (function, results), count, line = callback.statics, len(callback.operands), callback.line

    def protected(*arrays: Value) -> Any:
        checks = list(map(_check_of, arrays[count:]))
        try:
            made = function(*arrays[:count])
        except ValueError as error:
            if "read-only" in str(error) and not isinstance(error, Error):
                raise _overwritten(line) from error
            raise
        finally:
            unchanged = [check() for check in checks]
        if not all(unchanged):
            raise _overwritten(line)
        return made

    callback.operands += tuple(inputs)
    callback.statics = protected, results


def _check_of(array: Value) -> Callable[[], bool]:
    if type(array) is not np.ndarray or array.nbytes <= locks.SMALL:
        return locks.comparison(array)
    return locks.Lock(array).release


def changing(path: str) -> TracerError:
    return TracerError(
        f"host_callback: it changes `{path}`, which the compiled function uses.",
        "Change that between calls, or return the new value from the callback.",
    )


def _overwritten(line: Line | None) -> TracerError:
    return TracerError(
        "host_callback: it writes to an array that the compiled function has used, and may use again.",
        "Return the new array from the callback instead, and describe it with like=.",
        line,
    )
