"""What `scan`, `fori_loop` and `while_loop` share: a carry, and turns that Python runs or that are traced."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from devicerules.autodiff.backward import settle
from devicerules.autodiff.forward import Dual
from devicerules.core import scope, trees
from devicerules.core.bodies import UNSETTLED_TURNS, Body, UnrollError
from devicerules.core.context import context
from devicerules.core.graph import Node
from devicerules.core.primitive import Value, Wrapper
from devicerules.core.tracer import Tracer, is_array
from devicerules.transforms.checkpointing import checkpoint
from devicerules.transforms.control import carries
from devicerules.transforms.control.tracing import traced
from devicerules_gpu.devices import Device
from devicerules_gpu.devices.lazy import LazyDevice
from devicerules_gpu.errors import TracerError, library_frames

_FIRST_STRETCH = 8  # turns


class Carry:
    def __init__(self, name: str, init: Any, others: Sequence[Any] = ()) -> None:
        leaves, self._structure = trees.flatten(init)
        self._name, self._leaves, self._turns = name, list(map(carries.own, leaves)), 0
        self._change = f"{name}: the carry has {{}}, but a turn returns {{}}."
        self.device: Device = scope.device_of([*leaves, *others])

    def tree(self) -> Any:
        return self._structure.unflatten(self._leaves)

    def _agreed(self, old: Sequence[Any], tree: Any) -> tuple[list[Any], list[Any]]:
        new = carries.leaves_like(self._change, self._structure, tree)
        return carries.agreed(self._change, old, new, self._structure, self.device)

    def run(self, turns: Iterable[Any]) -> None:
        """Python's own loop. Each item is what a turn has returned, and the next turn is yet to begin.

        Inside a checkpoint, ever longer stretches of turns are checkpoints too. Then both their number and
        their length are about the square root of the number of turns.
        """
        is_checkpointed, turns = getattr(context.tape, "stretch", None) is not None, iter(turns)
        for length in itertools.count(_FIRST_STRETCH):
            done, take = self._turns, checkpoint(self._take) if is_checkpointed else self._take
            take(itertools.islice(turns, length))
            if self._turns < done + length:
                return

    def _take(self, turns: Iterable[Any]) -> None:
        for tree in turns:
            self._advance(tree)

    def _advance(self, tree: Any) -> None:
        """Take what a turn has returned. An array that it was given stays itself, so writes are cheap."""
        given = {id(x): x for x in self._leaves}
        leaves = self._agreed(self._leaves, tree)[1]
        self._leaves = [given.pop(id(x)) if id(x) in given else carries.own(x) for x in leaves]
        self._turns += 1
        if self._turns % UNSETTLED_TURNS == 0 and isinstance(device := scope.device_of(leaves), LazyDevice):
            settle(device, [part for x in leaves if is_array(x) for part in _parts(x)])

    def trace(
        self, functions: Sequence[Any], limit: Value, most: int | None, is_exact: bool,
        turn: Callable[[Body, Any, Callable[[Any], Any]], None],
    ) -> dict[Node, Value]:  # fmt: skip
        """Run the remaining turns as one operation. `turn` passes the next carry to its last argument."""
        starts, nodes = list(self._leaves), dict[int, Node]()

        def record(body: Body) -> bool:
            given, news, promoted = list(starts), list[Any](), dict[int, Any]()
            for k in [k for k, x in enumerate(starts) if carries.is_numeric(x)]:
                nodes[k] = body.carry(body.before(carries.value_of, starts[k], self.device))
                given[k] = carries.standing_for(starts[k], nodes[k])

            def advance(tree: Any) -> Any:
                old, new = self._agreed(given, tree)
                promoted.update({k: x for k, x in enumerate(old) if x is not given[k]})
                news.extend(map(carries.own, new))
                return self._structure.unflatten(news)

            turn(body, self._structure.unflatten(given), advance)
            body.next |= {
                nodes[k]: carries.value_of(x, self.device) for k, x in enumerate(news) if k in nodes
            }
            for k, x in promoted.items():  # as `s = 0` becomes a float in the first turn
                starts[k] = body.before(carries.converted, starts[k], x, self.device)
            return not promoted

        roots = [*functions, *[x for x in starts if not carries.is_numeric(x)]]
        last = traced(self._name, roots, lambda: Body(limit, most, is_exact, context.order), record, {})
        self._leaves = [
            carries.standing_for(x, last[nodes[k]]) if k in nodes else x for k, x in enumerate(starts)
        ]
        return last


def _parts(x: Value) -> Iterator[Value]:
    if isinstance(x, Tracer):  # not through `read`, after which a write would copy the array
        x = x._value if x._store is None else x._store.value
    if type(x) is Dual:
        yield from _parts(x.tangent)
    yield from _parts(x.value) if isinstance(x, Wrapper) else (x,)


def counted(name: str, trace: Callable[[], Any], unroll: Callable[[], Any]) -> Any:
    """A loop of a known length. Under a graph it is traced once, unless it needs the counter's value."""
    if context.graph is None:
        return unroll()
    try:
        return trace()
    except UnrollError as error:
        reason = str(error)
    try:
        result = unroll()
    except TracerError as error:
        error.add_note(f"{name} was being unrolled, because it could not be traced once: {reason}")
        raise
    warnings.warn(
        f"{name} is traced once for each turn, which is slow to compile: {reason}",
        stacklevel=len(library_frames()),
    )
    return result
