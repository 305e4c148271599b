# Generated from rules/src/activations.jl, do not edit.

from math import inf

from devicerules.core.primitive import Operation as Rule
from devicerules.core.primitive import Value, op


def _relu(x: Value) -> Value:
    return op.maximum(x, 0)


def _relu_x(Δ: Value, Ω: Value) -> Value:
    return op.masked(Δ, Ω != 0)


relu = Rule("relu", "elementwise", operands=("x",), value=_relu, pullbacks=(_relu_x,), kind="elementwise")


def _leaky_relu(x: Value, slope: Value) -> Value:
    return op.where(x > 0, x, slope * x)


def _leaky_relu_x(Δ: Value, x: Value, slope: Value) -> Value:
    return op.where(x > 0, Δ, Δ * slope)


def _leaky_relu_slope(Δ: Value, x: Value) -> Value:
    return op.masked(Δ * x, op.logical_not(x > 0))


leaky_relu = Rule(
    "leaky_relu",
    "elementwise",
    operands=("x", "slope"),
    value=_leaky_relu,
    pullbacks=(_leaky_relu_x, _leaky_relu_slope),
    kind="elementwise",
)


def _elu(x: Value, alpha: Value) -> Value:
    below = op.where(x > 0, 0, x)
    return op.where(x > 0, x, alpha * op.expm1(below))


def _elu_x(Δ: Value, x: Value, alpha: Value) -> Value:
    below = op.where(x > 0, 0, x)
    return op.where(x > 0, Δ, Δ * alpha * op.exp(below))


def _elu_alpha(Δ: Value, x: Value) -> Value:
    below = op.where(x > 0, 0, x)
    return Δ * op.expm1(below)


elu = Rule(
    "elu",
    "elementwise",
    operands=("x", "alpha"),
    value=_elu,
    pullbacks=(_elu_x, _elu_alpha),
    kind="elementwise",
)


def _softmax(x: Value, axes: Value) -> Value:
    top = op.max(x, axes)
    shifted = op.where(x == inf, 0, x - op.where(top == -inf, 0, top))
    weights = op.exp(shifted)
    total = op.sum(weights, axes)
    return weights * (1 / op.where(total == 0, 1, total))


def _softmax_x(Δ: Value, Ω: Value, axes: Value) -> Value:
    major = Ω > 0.75
    relative = op.where(major, 0, Δ - op.sum(op.where(major, Δ, 0), axes))
    change = Ω * (relative - op.sum(relative * Ω, axes))
    return change


def _softmax_x_forward(Δ: Value, Ω: Value, axes: Value) -> Value:
    major = Ω > 0.75
    relative = op.where(major, 0, Δ - op.sum(op.where(major, Δ, 0), axes))
    change = Ω * (relative - op.sum(relative * Ω, axes))
    return change


softmax = Rule(
    "softmax",
    "general",
    operands=("x",),
    statics=("axes",),
    value=_softmax,
    pullbacks=(_softmax_x,),
    pushforwards=(_softmax_x_forward,),
    kind="composite",
)


def _log_softmax(x: Value, axes: Value) -> Value:
    top = op.max(x, axes)
    shifted = op.where(x == inf, 0, x - op.where(top == -inf, 0, top))
    weights = op.exp(shifted)
    total = op.sum(weights, axes)
    logtotal = op.where(total < 2, op.log1p(op.sum(op.where(shifted == 0, 0, weights), axes)), op.log(total))
    return shifted - logtotal


def _log_softmax_x(Δ: Value, Ω: Value, axes: Value) -> Value:
    shares = op.exp(Ω)
    major = shares > 0.75
    complement = op.sum(op.where(major, 0, shares), axes)
    rest = op.sum(op.where(major, 0, Δ), axes)
    return op.where(major, Δ * complement - shares * rest, Δ - shares * op.sum(Δ, axes))


def _log_softmax_x_forward(Δ: Value, Ω: Value, axes: Value) -> Value:
    shares = op.exp(Ω)
    major = shares > 0.75
    relative = op.where(major, 0, Δ - op.sum(op.where(major, Δ, 0), axes))
    return relative - op.sum(shares * relative, axes)


log_softmax = Rule(
    "log_softmax",
    "general",
    operands=("x",),
    statics=("axes",),
    value=_log_softmax,
    pullbacks=(_log_softmax_x,),
    pushforwards=(_log_softmax_x_forward,),
    kind="composite",
)


def _logsumexp(x: Value, axes: Value) -> Value:
    top = op.max(x, axes)
    shifted = op.where(x == inf, 0, x - op.where(top == -inf, 0, top))
    weights = op.exp(shifted)
    total = op.sum(weights, axes)
    logtotal = op.where(total < 2, op.log1p(op.sum(op.where(shifted == 0, 0, weights), axes)), op.log(total))
    return top + logtotal


def _logsumexp_x(Δ: Value, x: Value, axes: Value) -> Value:
    return op.softmax(x, axes) * Δ


def _logsumexp_x_forward(Δ: Value, x: Value, axes: Value) -> Value:
    return op.sum(op.softmax(x, axes) * Δ, axes)


logsumexp = Rule(
    "logsumexp",
    "general",
    operands=("x",),
    statics=("axes",),
    value=_logsumexp,
    pullbacks=(_logsumexp_x,),
    pushforwards=(_logsumexp_x_forward,),
    kind="composite",
)
