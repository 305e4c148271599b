"""Adam, with weight decay as a part of the gradient or apart from it."""

from math import inf, log1p
from typing import Any

from devicerules.core.primitive import NUMBERS, Value
from devicerules.optim._optimiser import Method, Optimiser, Values
from devicerules.optim._options import checked, is_used
from devicerules.rules.vocabulary import op
from devicerules_gpu.errors import ArgumentTypeError


def adam(
    lr: Any = 1e-3, betas: Any = (0.9, 0.999), eps: Any = 1e-8, weight_decay: Any = 0.0, amsgrad: bool = False
) -> Optimiser:
    """An optimiser that steps as `torch.optim.Adam` does. `lr` may be a function of the step's number."""
    return _optimiser("adam", lr, betas, eps, weight_decay, amsgrad)


def adamw(
    lr: Any = 1e-3, betas: Any = (0.9, 0.999), eps: Any = 1e-8, weight_decay: Any = 1e-2,
    amsgrad: bool = False,
) -> Optimiser:  # fmt: skip
    """The same for `torch.optim.AdamW`: each step takes `lr * weight_decay` of a parameter away."""
    return _optimiser("adamw", lr, betas, eps, weight_decay, amsgrad)


def _optimiser(name: str, lr: Any, betas: Any, eps: Any, weight_decay: Any, amsgrad: bool) -> Optimiser:
    if not isinstance(betas, (tuple, list)) or len(betas) != 2:
        raise ArgumentTypeError(f"{name}: betas must be a pair, not {betas!r}.", "Try betas=(0.9, 0.999).")
    options = {f"beta{k + 1}": checked(name, f"betas[{k}]", x, below=1) for k, x in enumerate(betas)}
    options["eps"] = checked(name, "eps", eps)
    if is_used(weight_decay := checked(name, "weight_decay", weight_decay)):
        options["decoupled_decay" if name == "adamw" else "weight_decay"] = weight_decay
    slots = ("mean", "square", "largest_square") if amsgrad else ("mean", "square")
    return Optimiser(Method(name, _change, slots, _factors), lr, **options)


def _factors(
    count: Value, lr: Value, beta1: Value, beta2: Value, decoupled_decay: Value = None, **others: Value
) -> Values:
    if decoupled_decay is not None:
        others["shrinkage"] = lr * decoupled_decay
    return {
        "mean_share": 1 - beta1,
        "beta2": beta2,
        "square_share": 1 - beta2,
        "rate": -lr / _weight(beta1, count + 1),
        "root_scale": 1 / op.sqrt(_weight(beta2, count + 1)),
        **others,
    }


def _weight(beta: Value, count: Value) -> Value:
    """`1 - beta**count`, which would lose digits on a device with no float64."""
    logarithm = op.log(beta) if type(beta) not in NUMBERS else log1p(beta - 1) if beta - 1 > -1 else -inf
    return -op.expm1(count * logarithm)


def _change(parameter: Value, gradient: Value, slots: Values, factors: Values) -> Value:
    if "weight_decay" in factors:
        gradient = gradient + factors["weight_decay"] * parameter
    mean, square = slots["mean"], slots["square"]
    slots["mean"] = mean = mean + factors["mean_share"] * (gradient - mean)
    slots["square"] = square = factors["beta2"] * square + factors["square_share"] * gradient * gradient
    if "largest_square" in slots:
        slots["largest_square"] = square = op.maximum(slots["largest_square"], square)
    root = op.where(square == 0, 0, op.sqrt(square))  # so a derivative through the step is finite there
    change = factors["rate"] * mean / (root * factors["root_scale"] + factors["eps"])
    return change - factors["shrinkage"] * parameter if "shrinkage" in factors else change
