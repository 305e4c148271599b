"""`cond`."""

from collections.abc import Callable, Sequence
from typing import Any

from devicerules.core import scope, trees
from devicerules.core.bodies import Body
from devicerules.core.context import context
from devicerules.core.primitive import Value
from devicerules.core.tracer import Tracer, like_of, read
from devicerules.rules.vocabulary import op
from devicerules.transforms.control import carries
from devicerules.transforms.control.tracing import as_count, known, traced
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError

_DISAGREEMENT = "cond: one branch returns {}, but the other {}."


def cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], *operands: Any) -> Any:
    """`true_fn(*operands)` if the scalar `pred` is true, and otherwise `false_fn(*operands)`.

    Unlike `if`, it works under `compile` and `vmap`, where both must return the same structure, shapes and
    dtypes. The branch that is not taken adds nothing to a derivative. A branch gets copies of the operands.
    """
    condition = truth("cond: pred", pred)
    leaves, structure = trees.flatten(operands)
    leaves = list(map(carries.own, leaves))
    if type(condition) is bool:
        return trees.map_leaves(
            carries.own, (true_fn if condition else false_fn)(*structure.unflatten(leaves))
        )
    branches = _Branches(leaves, structure)
    branches.run(true_fn, condition)
    branches.run(false_fn, op.logical_not(condition))
    return branches.result()


def truth(what: str, pred: Any) -> bool | Value:
    """A bool if it is known."""
    if not carries.is_numeric(pred):
        raise ArgumentTypeError(f"{what} must be a scalar, but it is a {type(pred).__name__}.")
    if not isinstance(pred, Tracer) and scope.is_scalar(pred):
        return bool(pred)
    if like_of(pred).size != 1:
        raise ArgumentError(
            f"{what} must be a scalar, but it has shape {like_of(pred).shape}.",
            "Reduce it with xp.any or xp.all, or select elements with xp.where.",
        )
    condition = op.cast(op.reshape(read(pred), ()), like_of(pred).with_dtype(bool).dtype)
    return condition if (answer := known(condition)) is None else answer


class _Branches:
    """Each is a loop of one turn or none. The second carries the first's results."""

    def __init__(self, operands: Sequence[Any], structure: trees.Structure) -> None:
        self._operands, self._given = operands, structure
        self._results: list[Any] = []
        self._structure: trees.Structure | None = None

    def run(self, function: Callable[..., Any], condition: Value) -> None:
        device, made = condition.like.device, dict[int, Value]()
        results: list[Any] = []

        def record(body: Body) -> bool:
            result = function(*self._given.unflatten(self._operands))
            if self._structure is None:
                results[:], self._found = trees.flatten(result)
                earlier = None
            else:
                results[:] = carries.leaves_like(_DISAGREEMENT, self._structure, result)
                results[:] = carries.agreed(_DISAGREEMENT, self._results, results, self._structure, device)[1]
                earlier = self._results
            made.clear()
            for k, x in enumerate(results):
                # An operand that is returned is carried already, if it is written to.
                is_operand = any(x is y for y in self._operands) and (earlier is None or earlier[k] is x)
                if carries.is_numeric(x) and not is_operand:
                    like = carries.like(x, device)
                    start = (
                        body.before(op.full, 0, like)
                        if earlier is None
                        else body.before(op.cast, starts[k], like.dtype)
                    )
                    made[k] = body.carry(start)
                    body.next[made[k]] = carries.value_of(x, device)
            return True

        starts = [carries.value_of(x, device) if carries.is_numeric(x) else None for x in self._results]
        roots = [function, *[x for x in self._operands if not carries.is_numeric(x)]]
        last = traced(
            "cond", roots, lambda: Body(as_count(condition), 1, order=context.order), record, self._operands
        )
        self._results = [
            carries.standing_for(x, last[made[k]]) if k in made else x for k, x in enumerate(results)
        ]
        self._structure = self._structure or self._found

    def result(self) -> Any:
        assert self._structure is not None
        return self._structure.unflatten(map(carries.own, self._results))
