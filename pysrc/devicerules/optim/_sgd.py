"""Gradient descent, with or without momentum."""

from typing import Any

from devicerules.core.primitive import Value, spec_of
from devicerules.optim._optimiser import Method, Optimiser, Values
from devicerules.optim._options import checked, is_used
from devicerules.rules.vocabulary import op
from devicerules_gpu.errors import ArgumentError


def sgd(
    lr: Any = 1e-3, momentum: Any = 0.0, *, dampening: Any = 0.0, weight_decay: Any = 0.0,
    nesterov: bool = False,
) -> Optimiser:  # fmt: skip
    """An optimiser that steps as `torch.optim.SGD` does. `lr` may be a function of the step's number."""
    given = {"momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
    options = {name: checked("sgd", name, x) for name, x in given.items()}
    options = {name: x for name, x in options.items() if is_used(x)}
    if nesterov and ("momentum" not in options or "dampening" in options):
        raise ArgumentError("sgd: nesterov=True needs a momentum, and no dampening.", "Try momentum=0.9.")
    slots = ("velocity",) if "momentum" in options else ()
    return Optimiser(Method("sgd", _looking_ahead if nesterov else _descent, slots, _factors), lr, **options)


def _factors(count: Value, lr: Value, dampening: Value = None, **others: Value) -> Values:
    if dampening is not None:  # the first gradient is taken whole
        others["share"] = 1 - op.cast(count > 0, spec_of(count).dtype) * dampening
    return {"rate": -lr, **others}


def _descent(parameter: Value, gradient: Value, slots: Values, factors: Values) -> Value:
    gradient = _accumulated(parameter, gradient, slots, factors)
    return factors["rate"] * slots.get("velocity", gradient)


def _looking_ahead(parameter: Value, gradient: Value, slots: Values, factors: Values) -> Value:
    gradient = _accumulated(parameter, gradient, slots, factors)
    return factors["rate"] * (gradient + factors["momentum"] * slots["velocity"])


def _accumulated(parameter: Value, gradient: Value, slots: Values, factors: Values) -> Value:
    """The gradient with its weight decay, once that has joined the velocity."""
    if "weight_decay" in factors:
        gradient = gradient + factors["weight_decay"] * parameter
    if "velocity" in slots:
        push = factors["share"] * gradient if "share" in factors else gradient
        slots["velocity"] = factors["momentum"] * slots["velocity"] + push
    return gradient
