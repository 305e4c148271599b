"""A recipe is what a tape does for one call, written out as Python: a function forward, and one back.

On small arrays Python's overhead is the cost, and all of it follows from the operands' specs. So the call is
made once on a tape of its own, over a graph. The graph's operations become lines of source, and the tape's
records become one record. A recipe knows no derivative that the tape does not.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from devicerules.autodiff.backward import Backward, Cotangent, Pull, Record
from devicerules.autodiff.tape import Tape, Variable
from devicerules.autodiff.writing import Mark, Source, mark
from devicerules.core import scope
from devicerules.core.graph import Graph, Node
from devicerules.core.primitive import Arguments, Kind, Operation, Traced, Value, spec_of
from devicerules.core.tracer import Tracer
from devicerules_gpu.devices import CPU
from devicerules_gpu.devices.accumulator import Accumulator
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.indexing import Index
from devicerules_gpu.shapes import Shape

_MOST_NODES = 200
_MOVING = (Kind.VIEW, Kind.GATHER, Kind.UPDATE, Kind.SOURCE)
"""These compute nothing, and their results may share memory."""


class Array(NamedTuple):
    """What a recipe knows of an operand that is one."""

    like: Spec
    is_active: bool
    """Whether it is a variable of the tape."""
    order: int | None = None
    """If its value belongs to a level too: how many derivatives that will take."""
    reader: Callable[[Any], Value] | None = None
    """What gives its value, if it comes as a tracer or a plain array."""


Operand = Array | Index | type[float]
"""An index and a number may be other ones at each use of the recipe."""

Box = Callable[[Value], Any] | None
"""What makes the caller's result from a value."""


class UnfitError(Exception):
    """The call does something that no recipe can repeat."""


class _Sketch(Graph):
    is_quiet = False
    """Whether NumPy's warnings were turned off for any operation."""

    def apply(self, operation: Operation, arguments: Arguments) -> Value:
        if operation.kind is Kind.CONTROL or len(self.nodes) > _MOST_NODES:
            raise UnfitError
        self.is_quiet |= "ignore" in np.geterr().values()
        return super().apply(operation, arguments)


def recipe(function: Callable[..., tuple[Value, Box]], operands: Sequence[Operand]) -> Callable[..., Any]:
    """A function of a tape and the operands. `function` takes stand-ins, and returns a value and its box."""
    orders = [x.order for x in operands if type(x) is Array and x.order is not None]
    active = [k for k, x in enumerate(operands) if type(x) is Array and x.is_active]
    with scope.suspended(), np.errstate(all="warn"):
        graph, tape = _Sketch(CPU, inlines=not orders), Tape()
        graph.order, tape.is_debugged, tape.recorder = max(orders, default=0), False, None
        inputs = [graph.input(x.like) if isinstance(x, Array) else mark(x) for x in operands]
        stand_ins = [tape.variable(x, spec_of(x)) if k in active else x for k, x in enumerate(inputs)]
        with graph.recording():
            result, box = scope.call(function, stand_ins, {}, CPU, tape)
    slot, value = (result.slot, result.value) if type(result) is Variable else (None, result)
    if type(value) is not Node or slot in range(len(active)) or any(map(_is_large, graph.nodes)):
        raise UnfitError
    if graph.captured or graph.effects or graph.wanted_data or tape.has_lengths:
        raise UnfitError
    if graph.inexact_from <= graph.order:
        raise UnfitError

    back = None if slot is None else _Back(tape.close(), slot, len(active), inputs, not orders)
    parents = [active[k] for k in back.parents] if back else []
    source, nodes = Source(inputs, not orders), graph.needed_for([value, *(back.saved if back else ())])
    for k, (operand, x) in enumerate(zip(operands, inputs)):
        if operand is float:
            source.add(f"a{k} = float(a{k})")
        elif type(operand) is Array and (k in parents or any(x is node for node in nodes)):
            if operand.reader:
                source.add(f"a{k} = {source.name(operand.reader)}(a{k})")
            source.add(f"{source.name(x)} = a{k}{'.value' * operand.is_active}")
    source.compute(nodes, graph.is_quiet)
    source.add(f"result = {source.name(value)}")
    if back:  # without the constructors, each of which costs as much as a small ufunc
        like, slots = source.name(value.like), "".join(f"a{k}.slot, " for k in parents)
        source.add("value, result = result, new(Variable)")
        source.add(f"result.value, result.level, result.like = value, tape, {like}")
        source.add("result.slot = slot = tape.next_slot()")
        saved = source.names([*back.saved, *back.marks])
        source.add(f"tape.records[slot] = {like}, {source.name(back.pull())}, ({slots}), {saved}")
    if box is Tracer:
        source.add("tracer = new(Tracer)")
        source.add("tracer._value, tracer._store = result, None")
    source.add(f"return {'tracer' if box is Tracer else f'{source.name(box)}(result)' if box else 'result'}")
    return source.function("tape", *(f"a{k}" for k in range(len(operands))))


def _is_large(node: Node) -> bool:
    """Whether eager mode has more to gain from kernels than from a recipe."""
    sizes = [x.like.size for x in (node, *node.parents)]
    return node.operation.kind not in _MOVING and max(sizes) >= CPU.fuses_from


class _Back:
    """The way back through a recipe's records, from the slot `result` to the first `count`."""

    def __init__(
        self,
        records: dict[int, Record],
        result: int,
        count: int,
        inputs: Sequence[Node | Mark],
        is_plain: bool,
    ) -> None:
        self._records, self._result, self._count = records, result, count
        self._inputs, self._is_plain = inputs, is_plain
        own = list(records.values())[count:]
        self.parents = sorted({slot for record in own for slot in record[2] if slot < count})
        self.saved = list({id(x): x for record in own for x in _nodes_in(record[3:])}.values())
        self.marks = [x for x in inputs if type(x) is not Node]
        self._is_write = len(own) == 1 and own[0][1].is_write

    def pull(self) -> Pull:
        """A light array's cotangent is mostly dense. Each other form gets a function when it first comes."""
        forms: dict[tuple[Shape, Shape | None, bool, bool], Callable[..., None]] = {}
        like, is_write = self._records[self._result][0], self._is_write

        def of_any_form(backward: Backward, delta: Cotangent, record: Record) -> None:
            holes: list[Index] = []
            value: Value = delta
            mask, owned = None, False
            if type(delta) is Accumulator:
                value, mask, owned = delta.total()
                holes = delta.holes if is_write else holes
            is_plain = self._is_plain and not isinstance(value, Traced) and not isinstance(mask, Traced)
            form = value.shape, None if mask is None else mask.shape, owned and is_write, is_plain
            (forms.get(form) or forms.setdefault(form, self._function(*form)))(
                backward, value, record, mask, holes
            )

        pull: Any = (
            self._function(like.shape, None, False, self._is_plain, of_any_form)
            if like.light
            else of_any_form
        )
        pull.is_write = is_write
        return pull

    def _function(
        self,
        shape: Shape,
        mask_shape: Shape | None,
        owned: bool,
        is_plain: bool,
        otherwise: Pull | None = None,
    ) -> Callable[..., None]:
        """With `otherwise`, it is for a dense cotangent, and checks that it has one."""
        like = self._records[self._result][0]
        with scope.suspended(), (graph := Graph(CPU, inlines=is_plain)).recording():
            delta, mask = (
                graph.input(like.with_shape(shape)),
                graph.input(like.with_shape(mask_shape or ()).with_dtype(bool)),
            )
            saved = {id(x): graph.input(x.like) for x in self.saved}
            walk = _Walk(
                {k: (*x[:3], *_replaced(x[3:], saved)) for k, x in self._records.items()}, self._count
            )
            if otherwise:
                walk.cotangents[self._result] = delta
            else:
                walk.accumulator(self._result).add(delta, None if mask_shape is None else mask, owned)
            walk.run(until=self._count)

        source, passed = Source(self._inputs, is_plain), _nodes_in(walk.calls)
        if otherwise:
            test = "type(v0) not in HOST_TYPES" if is_plain else "type(v0) is Accumulator"
            source.add(f"if {test}: return {source.name(otherwise)}(backward, v0, record)")
            source.add("holes = []" if any(way == "hand_back" for way, *_ in walk.calls) else "pass")
        slots = "".join(f"p{slot}, " for slot in self.parents)
        source.add(f"_, _, ({slots}), {source.names([*saved.values(), *self.marks])} = record")
        source.compute(nodes := graph.needed_for(passed))
        uses = Counter(
            map(id, [*passed, *(x for node in nodes if node.operation.kind in _MOVING for x in node.parents)])
        )
        for way, slot, value, mask, *rest in walk.calls:
            is_new = is_plain and uses[id(value)] == 1 and value.operation.kind not in _MOVING
            _pass_on(source, way, f"p{slot}", self._records[slot][0], value, mask, rest, is_new)
        return source.function("backward", "v0", "record", *(() if otherwise else ("v1", "holes")))


def _pass_on(
    source: Source, way: str, slot: str, target: Spec, value: Node, mask: Value, rest: list[Any], is_new: bool
) -> None:
    """Write a call of `Backward`'s method `way`, with its commonest case in line."""
    name, masked, last = map(source.name, (value, mask, rest[0]))
    if way == "hand_back":
        source.add(f"holes += {source.names(rest[1])}")
        source.add(f"backward.hand_back({slot}, {name}, {masked}, {last}, holes)")
        return
    is_whole = way == "add" and value.shape == target.shape
    if is_whole and is_new and value.shape and not target.light:  # the sum may reuse its buffer
        last = f"{name}.base is None"
    source.add(f"so_far = backward.cotangents.get({slot})")
    source.add(f"if type(so_far) is Accumulator: so_far.{way}({name}, {masked}, {last})")
    if is_whole and mask is None and target.light:
        source.add(f"else: backward.cotangents[{slot}] = {name} if so_far is None else so_far + {name}")
    else:
        if way == "add" and mask is None and target.light:
            source.add(f"elif so_far is not None: backward.cotangents[{slot}] = so_far + {name}")
        source.add(f"else: backward.{way}({slot}, {name}, {masked}, {last})")


def _nodes_in(x: Any) -> list[Node]:
    if isinstance(x, (tuple, list)):
        return [node for item in x for node in _nodes_in(item)]
    return [x] if type(x) is Node else []


def _replaced(x: Any, nodes: dict[int, Node]) -> Any:
    if type(x) is Index:
        return x._replace(arrays=_replaced(x.arrays, nodes))
    return tuple([_replaced(item, nodes) for item in x]) if type(x) is tuple else nodes.get(id(x), x)


class _Walk(Backward):
    """It lists what reaches the first slots, which stand for the real tape's."""

    def __init__(self, records: dict[int, Record], count: int) -> None:
        super().__init__(records)
        self._count, self.calls = count, list[tuple[Any, ...]]()

    def add(self, slot: int, value: Value, mask: Value = None, owned: bool = False) -> None:
        self._pass_on("add", slot, value, mask, owned)

    def place(self, slot: int, value: Value, mask: Value, index: Index) -> None:
        self._pass_on("place", slot, value, mask, index)

    def hand_back(self, slot: int, value: Value, mask: Value, owned: bool, holes: list[Index]) -> None:
        self._pass_on("hand_back", slot, value, mask, owned, holes)

    def _pass_on(self, way: str, slot: int, *arguments: Any) -> None:
        if slot < self._count:
            self.calls.append((way, slot, *arguments))
        else:
            getattr(Backward, way)(self, slot, *arguments)
