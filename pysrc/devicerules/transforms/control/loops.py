"""`fori_loop` and `while_loop`."""

from collections.abc import Callable, Iterator
from math import inf
from typing import Any

import numpy as np

from devicerules.core.bodies import COUNT, Body, as_count, count_of
from devicerules.core.bounds import linear
from devicerules.core.context import context
from devicerules.core.primitive import Value
from devicerules.core.tracer import Number, Tracer, is_array, like_of, read
from devicerules.rules.vocabulary import op
from devicerules.transforms.control.branches import truth
from devicerules.transforms.control.tracing import known, require_functions
from devicerules.transforms.control.turns import Carry, counted
from devicerules_gpu.errors import ArgumentTypeError
from devicerules_gpu.sizes.size import INTEGERS, Size, as_length, estimate, greater


def fori_loop(lower: Any, upper: Any, body: Callable[[Any, Any], Any], init: Any) -> Any:
    """`carry = body(i, carry)` for each `i` in `range(lower, upper)`, starting from a copy of `init`.

    The carry is a tree of numbers and arrays, which keep their shapes and dtypes. `body` may assign to their
    elements. Under `compile` it is traced once, and the bounds may be traced too.
    """
    require_functions("fori_loop", body)
    carry, first, stop = (
        Carry("fori_loop", init, (lower, upper)),
        _bound("lower", lower),
        _bound("upper", upper),
    )
    count = stop - first

    def turn(loop: Body, tree: Any, advance: Callable[[Any], Any]) -> None:
        counter = first + loop.counter
        loop.ranges[counter] = first, stop
        advance(body(Number(counter), tree))

    def unroll() -> None:
        carry.run(body(i, carry.tree()) for i in range(first, stop))

    if type(count) is Size:
        count = greater(count, 0)
    if type(count) not in INTEGERS:
        most = None if (greatest := linear(count).greatest()) == inf else int(greatest)
        if most is None or most > 0:
            carry.trace([body], op.maximum(count, 0), most, False, turn)
    elif estimate(count) > 0:
        counted(
            "fori_loop", lambda: carry.trace([body], count_of(count, carry.device), count, True, turn), unroll
        )
    return carry.tree()


def _bound(name: str, bound: Any) -> int | Value:
    if not isinstance(bound, Tracer) and isinstance(bound, (int, np.integer)):
        return as_length(bound)
    if not is_array(bound) or like_of(bound).shape or like_of(bound).dtype.kind not in "iu":
        found = f"an array ({like_of(bound)})" if is_array(bound) else f"a {type(bound).__name__}"
        raise ArgumentTypeError(
            f"fori_loop: {name} must be an integer, but it is {found}.", "Divide with //, or cast it."
        )
    value = op.cast(read(bound), COUNT)
    return value if (number := known(value)) is None else number


def while_loop(cond_fn: Callable[[Any], Any], body_fn: Callable[[Any], Any], init: Any) -> Any:
    """`carry = body_fn(carry)` as long as `cond_fn(carry)` is true, starting from a copy of `init`.

    The carry is as in `fori_loop`. Both modes of differentiation work, and need no bound on the turns.
    """
    require_functions("while_loop", cond_fn, body_fn)
    carry = Carry("while_loop", init)
    condition: bool | Value = False

    def goes_on(tree: Any) -> bool | Value:
        return truth("while_loop: what cond_fn returns", cond_fn(tree))

    def turn(loop: Body, tree: Any, advance: Callable[[Any], Any]) -> None:
        again = goes_on(advance(body_fn(tree)))
        loop.next[loop.limit] = loop.limit + (int(again) if type(again) is bool else as_count(again))

    def known_turns() -> Iterator[Any]:
        nonlocal condition
        while (condition := goes_on(carry.tree())) is True and context.graph is None:
            yield body_fn(carry.tree())

    carry.run(known_turns())
    if condition is not False:
        limit = count_of(1, carry.device) if condition is True else as_count(condition)
        carry.trace([cond_fn, body_fn], limit, None, False, turn)
    return carry.tree()
