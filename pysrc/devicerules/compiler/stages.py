"""Runs a graph on a lazy device, in stages that the device compiles."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import inf
from typing import Any, NamedTuple

from devicerules.compiler import scalars
from devicerules.compiler.fusion import LARGE, TINY
from devicerules.compiler.replay import function_of, looping, store
from devicerules.compiler.rows import row_of
from devicerules.core import inference
from devicerules.core.graph import Node
from devicerules.core.primitive import Kind, Value, table
from devicerules.rules.convolutions import CONVOLUTIONS
from devicerules_gpu.devices.lazy import LazyDevice
from devicerules_gpu.indexing import Index

_MOST_NODES = 1 << 14  # between evaluations; Metal counts their buffers against its limit
_MOST_DEPTH = 1 << 13  # of one stage; mx.compile recurses, and overflows its stack at some 50,000 operations
_COMPOSITE_DEPTH = 8  # a node that the device spells in several of its library's operations
_TRACEABLE = frozenset({Kind.VIEW, Kind.REDUCTION, Kind.SOURCE, Kind.GATHER, Kind.UPDATE})
_ALSO_TRACEABLE = frozenset({table.concatenate, table.matmul, table.cumsum, table.argsort, *CONVOLUTIONS})

Step = tuple[Node, Callable[..., Value], list[Node]]
"""A node, its function, and the nodes whose arrays that takes."""


class _Stage(NamedTuple):
    """Values are named by their nodes' positions."""

    function: Callable[..., list[Value]]
    takes: list[int]
    gives: list[int]
    frees: list[int]
    settles: list[int]
    """What to evaluate afterwards, if the lazy graph has grown long by then."""


class Stages:
    def __init__(
        self, nodes: list[Node], inputs: list[Node], outputs: list[Node], device: LazyDevice
    ) -> None:
        self.device = device
        self.inputs, self.outputs = _positions(inputs), _positions(outputs)
        groups = list(_grouped(_operations(nodes, outputs, device), device))
        last_use = {x: k for k, group in enumerate(groups) for _, _, parents in group for x in parents}
        last_use |= dict.fromkeys(outputs, len(groups))
        self.stages: list[_Stage] = []
        self._description: list[str] = []
        lazy: list[Node] = []
        for k, group in enumerate(groups):
            made = {
                x: None for node, _, _ in group for x in ([node] if node.results is None else node.results)
            }
            takes = list({x: None for _, _, parents in group for x in parents if x not in made})
            gives = [x for x in made if last_use.get(x, k) > k]
            frees = [x for x in takes if last_use[x] == k]
            lazy += made
            settles = []
            if len(lazy) >= _MOST_NODES:
                lazy, settles = [], [x for x in lazy if last_use.get(x, k) > k]
            if _traceable(first := group[0][0]):
                function = _compiled(group, takes, gives, device)
                self._description.append(f"{len(group)} operations, compiled")
            else:
                function = _function(group, takes, gives)
                self._description.append(f"{first.operation.name}, unfused")
            self.stages.append(_Stage(function, *map(_positions, (takes, gives, frees, settles))))

    def describe(self) -> list[str]:
        return self._description

    def __call__(self, arrays: Sequence[Value]) -> list[Value]:
        values = dict(zip(self.inputs, arrays))
        for function, takes, gives, frees, settles in self.stages:
            values.update(zip(gives, function(*[values[k] for k in takes])))
            for k in frees:
                del values[k]
            if settles:
                self.device.settle([values[k] for k in settles])
        return [self.device.snapshot(values[k]) for k in self.outputs]


def _positions(nodes: list[Node]) -> list[int]:
    return [x.position for x in nodes]


def _traceable(node: Node) -> bool:
    """Anything else may read the host, which the device's compiler does not allow."""
    if node.kind is Kind.ELEMENTWISE:
        return scalars.supports(node)
    return node.kind in _TRACEABLE or node.operation in _ALSO_TRACEABLE


def _grouped(operations: Iterable[Step], device: LazyDevice) -> Iterator[list[Step]]:
    group: list[Step] = []
    depths: dict[Node, int] = {}
    for operation in operations:
        node, _, parents = operation
        own = (
            1
            if node.kind is Kind.ELEMENTWISE and not hasattr(device, node.operation.name)
            else _COMPOSITE_DEPTH
        )
        depth = own + max([depths.get(x, 0) for x in parents], default=0)
        joins = group and _traceable(node) and _traceable(group[0][0])
        if group and not (joins and len(group) < _MOST_NODES and depth <= _MOST_DEPTH):
            yield group
            group, depths, depth = [], {}, own
        group.append(operation)
        depths[node] = depth
    if group:
        yield group


def _compiled(
    group: list[Step], takes: list[Node], gives: list[Node], device: LazyDevice
) -> Callable[..., list[Value]]:
    """The device fuses as it likes. If that gives a kernel too many arrays, it gets less and less to fuse."""
    for most in (inf, 16, 8, 4, 1):
        compiled = device.compiled(_function(list(_cut(group, most, device)), takes, gives))
        if device.fits(compiled, [x.like for x in takes]):
            break
    return compiled


def _cut(group: list[Step], most: float, device: LazyDevice) -> Iterator[Step]:
    """The operations, in expressions that end once they have `most` of them."""
    sizes: dict[Node, float] = {}
    for node, function, parents in group:
        if most < inf and (size := 1 + sum([sizes.get(x, 0) for x in parents])) < most:
            sizes[node] = size
        elif most < inf:
            function = _kept_apart(function, device)
        yield node, function, parents


def _function(group: list[Step], takes: list[Node], gives: list[Node]) -> Callable[..., list[Value]]:
    steps = [(node, function, _positions(parents)) for node, function, parents in group]
    inputs, outputs = _positions(takes), _positions(gives)

    def run(*arrays: Value) -> list[Value]:
        values = dict(zip(inputs, arrays))
        for node, function, parents in steps:
            store(values, node, function(*[values[k] for k in parents]))
        return [values[k] for k in outputs]

    return run


def _operations(nodes: list[Node], outputs: list[Node], device: LazyDevice) -> Iterator[Step]:
    """One for each node, except that writes to consecutive rows become one write.

    A lazy device updates in place only if nothing else refers to the array just then, so each of a
    loop's writes might copy the whole of it.
    """
    uses = Counter([*outputs, *(x for node in nodes for x in node.parents)])
    spread = {x for node in nodes for x in node.parents if _spreads(node, x)}
    runs: dict[Node, list[Node]] = {}  # by their last write
    for node in nodes:
        if (row := _whole_row(node)) is not None:
            base = node.operands[0]
            joins = base in runs and uses[base] == 1 and base.operation is node.operation
            run = runs.pop(base) if joins and _continues(runs[base], row) else []
            run.append(node)
            runs[node] = run
    for node in nodes:
        if len(run := runs.get(node, [])) > 1:
            yield node, _write_rows(run, device), [run[0].operands[0], *(write.operands[1] for write in run)]
        elif node.kind is Kind.LOOP:
            body = node.statics[0]
            yield node, looping(body, Stages(body.nodes, body.inputs, body.outputs, device)), node.parents
        elif node.operation is not table.input and (node in runs or _whole_row(node) is None):
            function = _with_exact_numbers(node, device) or function_of(node, device)
            yield node, _kept_apart(function, device) if node in spread else function, node.parents


def _with_exact_numbers(node: Node, device: LazyDevice) -> Callable[..., Value] | None:
    """The node's function, if it has a number among its operands that the device would compile wrongly."""
    if node.kind is not Kind.ELEMENTWISE or len(node.parents) == len(node.operands):
        return None
    dtypes = map(device.nearest, inference.signature(node.operation, node.operands))
    numbers = {
        k: (x, dtype) for k, (x, dtype) in enumerate(zip(node.operands, dtypes)) if type(x) is not Node
    }
    if not any(device.misspells(*number) for number in numbers.values()):
        return None
    compute = node.operation.native(device)

    def call(*arrays: Value) -> Value:
        operands = list(arrays)
        for k, (number, dtype) in numbers.items():
            operands.insert(k, device.full((), dtype, number))
        return compute(*operands)

    return call


def _spreads(user: Node, x: Node) -> bool:
    """Whether fusing the two would compute each element of `x` many times over."""
    return (
        user.kind is Kind.ELEMENTWISE
        and x.kind is Kind.ELEMENTWISE
        and user.like.size >= max(LARGE, TINY * x.like.size)
    )


def _kept_apart(function: Callable[..., Value], device: LazyDevice) -> Callable[..., Value]:
    """No fusion crosses a copy, and that of a dense array moves no data."""
    return lambda *arrays: device.copy(function(*arrays))


def _whole_row(node: Node) -> Any:
    if node.kind is not Kind.UPDATE or len(node.operands) != 2 or type(node.operands[1]) is not Node:
        return None
    row = row_of(steps := node.statics[0].steps)
    return row if steps == (("slice", (row,)),) else None


def _continues(run: list[Node], row: int) -> bool:
    step = row - _whole_row(run[-1])
    return abs(step) == 1 and (len(run) == 1 or step == _whole_row(run[1]) - _whole_row(run[0]))


def _write_rows(run: list[Node], device: LazyDevice) -> Callable[..., Value]:
    first, last, kind, shape = (
        _whole_row(run[0]),
        _whole_row(run[-1]),
        run[0].operation.combiner,
        run[0].shape[1:],
    )
    index = Index((("slice", (range(min(first, last), max(first, last) + 1),)),))

    def write(x: Value, *rows: Value) -> Value:
        block = device.lib.stack([device.broadcast(row, shape) for row in rows[:: 1 if first < last else -1]])
        return device.update(kind, x, block, index)

    return write
