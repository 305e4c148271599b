"""The forward-mode transform."""

from collections.abc import Callable, Sequence
from typing import Any

from devicerules.autodiff.forward import Dual, Forward
from devicerules.core import objects, scope
from devicerules.core.primitive import Value
from devicerules.core.tracer import is_array, like_of, wrap
from devicerules.rules.vocabulary import op
from devicerules.transforms import boundary
from devicerules.transforms.boundary import Result
from devicerules.transforms.entrance import Entrance, differentiated
from devicerules.transforms.modules.finding import is_for_mlx
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.dtypes import is_inexact
from devicerules_gpu.errors import ArgumentTypeError


def require_tuples(name: str, primals: Any, tangents: Any) -> None:
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise ArgumentTypeError(
            f"{name}: primals and tangents must be tuples, with one entry for each argument.",
            f"For one argument, write {name}(f, (x,), (v,)).",
        )


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative in the direction `tangents`.

    The tangents are trees like the primals, in which None stands for zero. An integer result's is None.
    """
    require_tuples("jvp", primals, tangents)
    if is_for_mlx(f, primals):
        from devicerules.transforms.modules import derivatives

        return derivatives.jvp(f, primals, tangents)
    leaves, structure = differentiated(tuple(primals))
    directions = boundary.matching("The tangents", tuple(tangents), structure)
    level, entrance, floating = Forward(), Entrance(scope.device_of(leaves)), []

    def entered(leaf: Any, direction: Any) -> Any:
        def activate(value: Value, like: Spec) -> Value:
            floating.append(like)
            if direction is None:
                return value
            tangent = boundary.derivative_for("A tangent", direction, like)
            return Dual(value, entrance.held(tangent) if is_array(tangent) else tangent, level)

        return entrance.enter(leaf, activate)

    try:
        args = structure.unflatten(entrance.laid_out(list(map(entered, leaves, directions)), leaves))
        if not floating:
            raise boundary.nothing_floating(leaves)
        results, shape = entrance.call(f, (args, {}), (primals, {}), objects.is_opened(structure), level)
    finally:
        level.open = False
        entrance.release()
    pairs = [_separated(x, level) for x in results]
    return shape.unflatten([value for value, _ in pairs]), shape.unflatten([slope for _, slope in pairs])


def _separated(leaf: Any, level: Forward) -> tuple[Any, Any]:
    if type(leaf) is Result:
        if type(x := leaf.value) is Dual and x.level is level:
            return boundary.handed_out(x.value), boundary.handed_out(x.tangent)
        leaf = boundary.handed_out(x)
    if is_array(leaf) and is_inexact(like_of(leaf).dtype):
        return leaf, wrap(op.full(0, like_of(leaf)))
    return leaf, 0.0 if isinstance(leaf, (float, complex)) else None
