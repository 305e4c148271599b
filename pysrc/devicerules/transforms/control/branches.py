"""`cond`."""

from collections.abc import Callable, Sequence
from typing import Any

from devicerules.core import scope, trees
from devicerules.core.bodies import Body, as_count
from devicerules.core.context import context
from devicerules.core.primitive import Value, innermost
from devicerules.core.tracer import Store, Tracer, is_immutable, like_of, read
from devicerules.rules.vocabulary import op
from devicerules.transforms.control import carries
from devicerules.transforms.control.tracing import known, require_functions, traced
from devicerules_gpu.devices import Device
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError
from devicerules_gpu.sizes.size import as_number

_DISAGREEMENT = "cond: one branch returns {}, but the other {}."


def cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], *operands: Any) -> Any:
    """`true_fn(*operands)` if the scalar `pred` is true, and otherwise `false_fn(*operands)`.

    Unlike `if`, it works under `compile` and `vmap`, where both must return the same structure, shapes and
    dtypes. The branch that is not taken adds nothing to a derivative. A branch gets copies of the operands.
    """
    require_functions("cond", true_fn, false_fn)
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
    if not carries.is_numeric(pred := as_number(pred)):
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
        device, made, results = condition.like.device, dict[int, Value](), list[Any]()
        starts = [carries.value_of(x, device) if carries.is_numeric(x) else None for x in self._results]
        arrays = {x._shared(): x for x in self._operands if isinstance(x, Tracer) and not is_immutable(x)}

        def record(body: Body) -> bool:
            results[:] = self._leaves_of(function(*self._given.unflatten(self._operands)), device)
            made.clear()
            for k, x in enumerate(results):
                if not carries.is_numeric(x) or (
                    _is_outer(x, arrays, body) and (not starts or self._results[k] is x)
                ):
                    continue
                like = carries.like(x, device)
                start = (
                    body.before(op.cast, starts[k], like.dtype) if starts else body.before(op.full, 0, like)
                )
                made[k] = body.carry(start)
                body.next[made[k]] = carries.value_of(x, device)
            return True

        roots = [function, *[x for x in self._operands if not carries.is_numeric(x)]]
        last = traced(
            "cond", roots, lambda: Body(as_count(condition), 1, order=context.order), record, arrays
        )
        self._results = [
            carries.standing_for(x, last[made[k]]) if k in made else x for k, x in enumerate(results)
        ]
        self._structure = self._found

    def _leaves_of(self, result: Any, device: Device) -> list[Any]:
        leaves, self._found = trees.flatten(result)
        if self._structure is None:
            return leaves
        leaves = carries.leaves_like(_DISAGREEMENT, self._structure, result)
        if self._found != self._structure:
            raise ArgumentTypeError(
                "cond: the branches return a dict's keys in different orders.", "Use one order."
            )
        return carries.agreed(_DISAGREEMENT, self._results, leaves, self._structure, device)[1]

    def result(self) -> Any:
        assert self._structure is not None
        return self._structure.unflatten(map(carries.own, self._results))


def _is_outer(x: Any, carried: dict[Store, Tracer], body: Body) -> bool:
    """An array from outside that both branches return stays where it is, so a write to it copies nothing."""
    if type(x) is not Tracer or is_immutable(x) or type(store := x._shared()) is not Store or store.borrowed:
        return False
    is_written = store in (context.overwritten or ())
    return store in carried if is_written else getattr(innermost(store.value), "level", None) is not body
