"""Going back through a loop whose turns are bounded: each pushes on stacks what its pullbacks need."""

from collections.abc import Sequence

from devicerules.autodiff.loops.turns import Sum, Turn, summing, unwound
from devicerules.core.bodies import Body, count_of, row
from devicerules.core.graph import Node, nesting
from devicerules.core.primitive import Kind, Value, spec_of, table
from devicerules.rules.vocabulary import op

_CHEAP = frozenset({Kind.ELEMENTWISE, Kind.VIEW, Kind.COPY, Kind.GATHER, Kind.SOURCE})
_MOST_STEPS = 24  # of a computation that is repeated


class Stacks:
    def __init__(self, body: Body, active: Sequence[int], values: Sequence[Value]) -> None:
        count = len(body.outputs)
        self._body, self.forward = body, body.derived(values[0], max(map(nesting, values)))
        self._carries = [self.forward.limit, *map(self.forward.carry, values[1:count])]
        with self.forward.recording():
            inputs = [*self._carries, *map(self.forward.lifted, values[count:])]
            self._turn = Turn(body, active, self.forward.counter, inputs)
        self.constants, self.repeatable = dict(self.forward.constants), _repeatable(self.forward)
        self.stacks: dict[Node, Value] = {}
        # A trial of the walk back, which never runs, shows what it will ask for.
        trial = _Unwinding(self, count_of(0, body.device), body, order=0)
        with trial.recording():
            likes = {k: inputs[k].like if k < count else summing(inputs[k].like) for k in active}
            for _, mask in self._turn.back({k: Sum(op.empty(like)) for k, like in likes.items()}).values():
                trial.lifted(True if mask is None else mask)
        self.bytes_a_turn = sum(x.like.size * x.like.dtype.itemsize for x in self.stacks)

    def run(self) -> list[Value]:
        forward = self.forward
        assert forward.most is not None
        stacks = {
            x: forward.carry(op.empty(x.like.with_shape((forward.most, *x.shape)))) for x in self.stacks
        }
        with forward.recording():
            forward.next |= zip(self._carries, self._turn.outputs)
            forward.next |= {
                stack: op.setindex(stack, x, row(forward.counter)) for x, stack in stacks.items()
            }
        last = forward.finish()
        self.stacks, self._count = {x: last[stack] for x, stack in stacks.items()}, last[forward.limit]
        return [last[x] for x in self._carries]

    def back(self, sums: dict[int, Sum], order: int) -> dict[int, Sum]:
        order = max(order, self.forward.order)
        return unwound(
            self._body, lambda: (_Unwinding(self, self._count, self._body, order), self._turn), sums
        )


class _Unwinding(Body):
    """The body of the backward loop, in which a value of the forward one stands for that of the same turn."""

    def __init__(self, saved: Stacks, count: Value, body: Body, order: int) -> None:
        super().__init__(count, body.most, body.turns is not None, order)
        self._saved = saved
        with self.recording():
            self._turn = self.limit - 1 - self.counter
        self._recalled = {saved.forward.counter: self._turn}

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
        is_rearranged = x.kind in (Kind.VIEW, Kind.COPY) and x.like.size >= x.operands[0].like.size
        if x in saved.repeatable or is_rearranged:
            return x.redone(list(map(self.lifted, x.operands)))
        if saved.forward.open:
            saved.stacks[x] = None
            return op.empty(spec_of(x))
        return op.getindex(self.lifted(saved.stacks[x]), row(self._turn))


def _repeatable(body: Body) -> set[Node]:
    """What is the same in each turn, or follows cheaply from the counter and that.

    A part of an array that an outer loop changes is not among them, or that loop would save the whole.
    """
    steps = {x: 0 for x in body.constants if x not in body.changing} | {body.counter: 0}
    varying = {body.counter}
    for node in body.nodes:
        if node.operation is table.input or node.results is not None:
            continue
        own = 1 + max([steps.get(x, _MOST_STEPS) for x in node.parents], default=0)
        varies = not varying.isdisjoint(node.parents)
        if own <= _MOST_STEPS and (node.kind in _CHEAP or not varies):
            steps[node] = own
            varying |= {node} if varies else set()
    return set(steps)
