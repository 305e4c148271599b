"""What a checkpointed function takes from outside the tape: plain arrays, and Python's numbers."""

from collections.abc import Callable, Iterator
from typing import Any

from devicerules.core.primitive import Value


class Outside:
    """The second run gets the first one's arrays, so random noise and reused buffers do no harm.

    Numbers may have steered Python's own control flow, so they can only be compared.
    """

    def __init__(self, enclosing: "Outside | None") -> None:
        self._enclosing = enclosing
        self._arrays: list[tuple[Any, Value]] = []
        self._again: Iterator[tuple[Any, Value]] | None = None
        self._numbers = self._first_numbers = 0
        self._has_strayed = False

    def array(self, given: Any, take: Callable[[Any], Value]) -> Value:
        """`take(given)`, as it was in the first run."""
        kind = given.shape, given.dtype
        if self._again is None:
            value = self._enclosing.array(given, take) if self._enclosing else take(given)
            self._arrays.append((kind, value))
            return value
        first_kind, value = next(self._again, (None, None))
        self._has_strayed |= first_kind != kind
        return take(given) if self._has_strayed else value

    def number(self, number: complex) -> None:
        self._numbers = hash((self._numbers, repr(number)))
        if self._enclosing and self._again is None:
            self._enclosing.number(number)

    def rewind(self) -> None:
        if self._again is None:
            self._first_numbers = self._numbers
        self._again, self._numbers, self._has_strayed = iter(self._arrays), 0, False

    def was_repeated(self) -> bool:
        is_used_up = self._again is not None and next(self._again, None) is None
        return is_used_up and not self._has_strayed and self._numbers == self._first_numbers
