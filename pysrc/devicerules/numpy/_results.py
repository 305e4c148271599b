"""The form that NumPy gives each function's result: a scalar or a 0-d array, and its order in memory.

Both decide what a later write does: `+=` rebinds a scalar, and only some orders reshape to a view.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from devicerules.core import orders
from devicerules.core.tracer import Tracer, is_immutable, like_of, read, wrap_array
from devicerules.numpy._operands import axes_of

Finish = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
"""From a result, and the arguments and keywords of its call, to the result in NumPy's form."""

_OWN_FORM = frozenset(
    """array asanyarray asarray asfortranarray assignment astype broadcast_arrays broadcast_to conj
    copy empty empty_like expand_dims flip full full_like imag indexing matrix_transpose meshgrid
    moveaxis ones ones_like permute_dims piecewise real reshape squeeze transpose unstack where
    zeros zeros_like""".split()
)
"""These may give a view or their argument, and see to it themselves."""

_NEVER_SCALAR = frozenset(
    "apply_along_axis block cov fftn i0 ifftn isin pad resize roll select tensordot tile".split()
)


def finisher(name: str) -> Finish | None:
    arrange = _ARRANGEMENTS.get(name.rpartition(".")[2])
    if name in _OWN_FORM and not arrange:
        return None
    zero_dimensional = _as_array if name in _NEVER_SCALAR else None if name in _OWN_FORM else _as_scalar
    follows_first = zero_dimensional is _as_scalar and arrange is not _as_operands

    def finish(result: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if type(result) is Tracer and result._store is None:
            if follows_first and (not arguments or not getattr(arguments[0], "_permuted", bool(arrange))):
                return result  # the commonest case: a new tracer, made from one in C's order
            rank = len(result._value.shape)
        elif isinstance(result, (Tracer, np.ndarray, np.generic)) and not _is_given(
            result, arguments, options
        ):
            rank = len(like_of(result).shape)
        elif issubclass(type(result), tuple):
            parts = [finish(part, arguments, options) for part in result]
            return getattr(result, "_make", tuple)(parts)
        else:
            return result
        if rank > 1:
            return arrange(result, arguments, options) if arrange and arguments else result
        return result if rank or zero_dimensional is None else zero_dimensional(result)

    return finish


def _is_given(result: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> bool:
    return options.get("out") is not None or id(result) in map(id, arguments)


def _as_scalar(x: Any) -> Any:
    if not isinstance(x, Tracer):
        return x[()]
    return x if is_immutable(x) else Tracer(read(x))


def _as_array(x: Any) -> Any:
    return wrap_array(read(x)) if isinstance(x, Tracer) else np.asarray(x)


# Orders. That of a function that is not listed is C's.


def _as_operands(result: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return orders.following(result, arguments) if any(map(orders.may_be_permuted, arguments)) else result


def _as_first(result: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """The first argument's, without the axes that were reduced."""
    if not orders.may_be_permuted(x := arguments[0]):
        return result
    left = orders.order_of(x)
    if len(left) != len(result.shape):
        gone = axes_of("axis", arguments[1] if arguments[1:] else options.get("axis", 0), len(left))
        left = tuple([axis for axis in left if axis not in gone])
    return orders.in_order(result, tuple(map(sorted(left).index, left)))


def _as_parts(result: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    parts = arguments[0] if type(arguments[0]) in (list, tuple) else arguments[:2]
    if not all(orders.may_be_permuted(x) and len(x.shape) == len(result.shape) for x in parts):
        return result
    return orders.in_order(result, orders.order_of(parts[0]))


def _as_rolled(result: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    axis = arguments[2] if arguments[2:] else options.get("axis")
    return result if axis is None else _as_first(result, arguments, options)


_ARRANGEMENTS: dict[str, Finish] = {"roll": _as_rolled}
for _arrange, _names in {
    _as_operands: """angle around clip fix i0 isclose iscomplex isneginf isposinf isreal modf nan_to_num round
        sinc where""",
    _as_first: """accumulate all amax amin any average count_nonzero cumprod cumsum cumulative_prod
        cumulative_sum delete diff fft fftshift gradient hfft ifft ifftshift ihfft insert irfft max mean min
        nancumprod nancumsum nanmax nanmean nanmin nanprod nanstd nansum nanvar pad partition prod ptp reduce
        rfft sort std sum unwrap var""",
    _as_parts: "append column_stack concat concatenate hstack vstack",
}.items():
    _ARRANGEMENTS |= dict.fromkeys(_names.split(), _arrange)
