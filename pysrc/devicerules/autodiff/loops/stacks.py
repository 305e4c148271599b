"""Going back through a loop whose turns are bounded: each pushes on stacks what its pullbacks need."""

from collections.abc import Sequence

from devicerules.autodiff.loops.turns import Sum, Turn, examples_in, summing, unwound
from devicerules.autodiff.loops.undoing import Logging
from devicerules.core.bodies import Body, count_of, row, versions
from devicerules.core.graph import Node, nesting
from devicerules.core.primitive import Kind, Value, spec_of, table
from devicerules.rules.vocabulary import op
from devicerules_gpu.sizes.size import estimate

_CHEAP = frozenset({Kind.ELEMENTWISE, Kind.VIEW, Kind.COPY, Kind.GATHER, Kind.SOURCE})
_MOST_STEPS = 24  # of a computation that is repeated
_LARGE = 1 << 12  # elements


class Stacks:
    def __init__(self, body: Body, active: Sequence[int], values: Sequence[Value], undone: set[int]) -> None:
        count = len(body.outputs)
        self.body, self.starts = body, values[:count]
        self.forward = forward = Logging(values[0], body, max(map(nesting, values)))
        self._carries = [forward.limit, *map(forward.carry, values[1:count])]
        forward.undone = {self._carries[k] for k in undone}
        with forward.recording():
            inputs = [*self._carries, *map(forward.lifted, values[count:])]
            self._turn = Turn(body, active, forward.counter, inputs)
        self.chains = {k: versions(self._turn.outputs[k]) for k in undone}
        self.constants = dict(forward.constants)
        self.repeatable, reading = _repeatable(forward, [*self.chains.values()])
        self.spread = _spread(forward, self.repeatable - reading, self.repeatable)
        self.stacks: dict[Node, Value] = {}
        self.results: list[Value] = []
        # A trial of the walk back, which never runs, shows what it will ask for.
        trial = _Unwinding(self, [count_of(0, body.device), *values[1:count]], order=0)
        with trial.recording():
            likes = {k: inputs[k].like if k < count else summing(inputs[k].like) for k in active}
            for _, mask in self._turn.back(
                {k: Sum(op.empty(like)) for k, like in likes.items()}, active
            ).values():
                trial.lifted(True if mask is None else mask)
        trial.undo_the_rest()
        self.bytes_a_turn = examples_in(values) * sum(
            x.like.size * x.like.dtype.itemsize for x in self.stacks
        )

    def run(self) -> list[Value]:
        forward = self.forward
        assert forward.most is not None
        likes = {x: x.like.with_shape((forward.most, *x.shape)) for x in self.stacks}
        stacks = {x: forward.carry(op.empty(like)) for x, like in likes.items()}
        with forward.recording():
            forward.next |= zip(self._carries, self._turn.outputs)
            for x, stack in stacks.items():
                forward.next[stack] = op.setindex(stack, x, row(forward.counter))
        last = forward.finish()
        self.stacks, self.results = {x: last[y] for x, y in stacks.items()}, [last[x] for x in self._carries]
        return list(self.results)

    def back(self, sums: dict[int, Sum], given: set[int], seeded: set[int], order: int) -> dict[int, Sum]:
        order = max(order, self.forward.order)
        return unwound(self.body, lambda: (_Unwinding(self, self.results, order), self._turn), sums, given)


class _Unwinding(Body):
    """The body of the backward loop, in which a value of the forward one stands for that of the same turn."""

    def __init__(self, saved: Stacks, results: Sequence[Value], order: int) -> None:
        super().__init__(results[0], saved.body.most, saved.body.turns is not None, order)
        self._saved = saved
        with self.recording():
            self._turn = self.limit - 1 - self.counter
        self._recalled = {saved.forward.counter: self._turn}
        self._arrays = {k: self.carry(results[k]) for k in saved.chains}
        self._restored: dict[Node, Value] = {saved.chains[k][0]: x for k, x in self._arrays.items()}

    def lifted(self, x: Value) -> Value:
        if type(x) is not Node or x.level is not self._saved.forward:
            return super().lifted(x)
        if x not in self._recalled:
            with self.recording():
                self._recalled[x] = self._recall(x)
        return self._recalled[x]

    def _recall(self, x: Node) -> Value:
        saved = self._saved
        if x in saved.constants:
            return self.lifted(saved.constants[x])
        for chain in saved.chains.values() if x in saved.repeatable else ():
            if any(x is version for version in chain):
                return self._undone_to(x, chain)
        is_rearranged = x.kind in (Kind.VIEW, Kind.COPY) and estimate(x.like.size) >= estimate(
            x.operands[0].like.size
        )
        if (
            x in saved.repeatable
            or x in saved.spread
            or (is_rearranged and x.operands[0] not in saved.repeatable)
        ):
            return x.redone(list(map(self.lifted, x.operands)))
        return self._popped(x)

    def _popped(self, x: Node) -> Value:
        if self._saved.forward.open:
            self._saved.stacks[x] = None
            return op.empty(spec_of(x))
        return op.getindex(self.lifted(self._saved.stacks[x]), row(self._turn))

    def _undone_to(self, wanted: Node, chain: Sequence[Node]) -> Value:
        """An inner loop that wrote to the array has been walked by now, and has left its earlier version."""
        for write, before in zip(chain, chain[1:]):
            if wanted in self._restored:
                break
            if before not in self._restored:
                old, indices = self._popped(self._saved.forward.overwritten_by[write]), write.operands[2:]
                self._restored[before] = op.setindex(self._restored[write], old, *indices, *write.statics)
        return self._restored[wanted]

    def undo_the_rest(self) -> None:
        with self.recording():
            for k, chain in self._saved.chains.items():
                self.next[self._arrays[k]] = self._undone_to(chain[-1], chain)

    def finish(self) -> dict[Node, Value]:
        self.undo_the_rest()
        outer, last = self.parent, super().finish()
        if isinstance(outer, _Unwinding):
            outer._restored |= {self._saved.starts[k]: last[x] for k, x in self._arrays.items()}
        return last


def _repeatable(body: Body, chains: Sequence[Sequence[Node]]) -> tuple[set[Node], set[Node]]:
    """What is the same in each turn, or follows cheaply from that, the counter and arrays that are undone.

    A part of an array that an outer loop changes is not among them, or that loop would save the whole.
    Nor is what was read before a write and used after it: it is needed before that write is undone.
    The second set is what depends on the arrays that are undone.
    """
    undone = {x for chain in chains for x in chain}
    outliving = _outliving(body, undone)
    steps = {x: 0 for x in body.constants if x not in body.changing} | {body.counter: 0}
    varying, reading = {body.counter} | undone, set(undone)
    for node in body.nodes:
        if node in undone:
            own = 0
        elif node.operation is table.input or node.results is not None:
            continue
        else:
            own = 1 + max([steps.get(x, _MOST_STEPS) for x in node.parents], default=0)
        for kind in (varying, reading):
            kind.update([node] if not kind.isdisjoint(node.parents) else [])
        is_cheap = node.kind in _CHEAP or node in undone or node not in varying
        if own <= _MOST_STEPS and is_cheap and not (node in reading and node in outliving):
            steps[node] = own
    return set(steps), reading


def _spread(body: Body, at_hand: set[Node], repeatable: set[Node]) -> set[Node]:
    """Large arrays that follow cheaply from what is `at_hand`, and from small ones that are pushed."""
    steps: dict[Node, int] = {}
    for node in body.nodes:
        size = estimate(node.like.size)
        if node in repeatable or node.kind not in (Kind.ELEMENTWISE, Kind.VIEW) or size < _LARGE:
            continue
        others = [x for x in node.parents if x not in at_hand and x not in steps]
        own = 1 + max([steps.get(x, 0) for x in node.parents], default=0)
        if own <= _MOST_STEPS and all(
            x not in repeatable and 8 * estimate(x.like.size) <= size for x in others
        ):
            steps[node] = own
    return set(steps)


def _outliving(body: Body, undone: set[Node]) -> set[Node]:
    """The nodes that a pullback may need after the next write to any of these."""
    found, writes, writes_before = set[Node](), 0, dict[Node, int]()
    for node in body.nodes:
        if not node.place:
            written = {k for k, x in enumerate(node.results or [node]) if x in undone and node.operands}
            unneeded = {0, 1} if written and node.kind is Kind.UPDATE else written
            for k, x in enumerate(node.operands):
                if type(x) is Node and writes_before[x] < writes + bool(written and k not in unneeded):
                    found.add(x)
            writes += bool(written)
        writes_before[node] = writes
    return found
