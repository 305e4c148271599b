# Generated from rules/src/activations.jl, do not edit.

from devicerules.primitive import Rule, Value, op


def _relu(x: Value) -> Value:
    return op.maximum(x, 0)


def _relu_x(Δ: Value, Ω: Value) -> Value:
    return op.where(Ω == 0, 0, Δ)


relu = Rule("relu", "elementwise", operands=("x",), value=_relu, pullbacks=(_relu_x,))


def _leaky_relu(x: Value, slope: Value) -> Value:
    return op.where(x > 0, x, slope * x)


def _leaky_relu_x(Δ: Value, x: Value, slope: Value) -> Value:
    return op.where(x > 0, Δ, Δ * slope)


def _leaky_relu_slope(Δ: Value, x: Value) -> Value:
    return op.where(x > 0, 0, Δ * x)


leaky_relu = Rule(
    "leaky_relu",
    "elementwise",
    operands=("x", "slope"),
    value=_leaky_relu,
    pullbacks=(_leaky_relu_x, _leaky_relu_slope),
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


elu = Rule("elu", "elementwise", operands=("x", "alpha"), value=_elu, pullbacks=(_elu_x, _elu_alpha))


def _softmax(x: Value, axes: Value) -> Value:
    top = op.max(x, axes)
    weights = op.exp(x - op.where(op.isfinite(top), top, 0))
    total = op.sum(weights, axes)
    return weights / op.where(total == 0, 1, total)


def _softmax_x(Δ: Value, Ω: Value, axes: Value) -> Value:
    change = Ω * (Δ - op.sum(Δ * Ω, axes))
    return change


def _softmax_x_forward(Δ: Value, Ω: Value, axes: Value) -> Value:
    change = Ω * (Δ - op.sum(Δ * Ω, axes))
    return change


softmax = Rule(
    "softmax",
    "general",
    operands=("x",),
    statics=("axes",),
    value=_softmax,
    pullbacks=(_softmax_x,),
    pushforwards=(_softmax_x_forward,),
)


def _log_softmax(x: Value, axes: Value) -> Value:
    top = op.max(x, axes)
    shifted = x - op.where(op.isfinite(top), top, 0)
    total = op.sum(op.exp(shifted), axes)
    return shifted - op.log(op.where(total == 0, 1, total))


def _log_softmax_x(Δ: Value, Ω: Value, axes: Value) -> Value:
    return Δ - op.exp(Ω) * op.sum(Δ, axes)


def _log_softmax_x_forward(Δ: Value, Ω: Value, axes: Value) -> Value:
    return Δ - op.sum(op.exp(Ω) * Δ, axes)


log_softmax = Rule(
    "log_softmax",
    "general",
    operands=("x",),
    statics=("axes",),
    value=_log_softmax,
    pullbacks=(_log_softmax_x,),
    pushforwards=(_log_softmax_x_forward,),
)


def _logsumexp(x: Value, axes: Value) -> Value:
    top = op.max(x, axes)
    shift = op.where(op.isfinite(top), top, 0)
    weights = op.exp(x - shift)
    total = op.sum(weights, axes)
    return op.log(total) + shift


def _logsumexp_x(Δ: Value, x: Value, axes: Value) -> Value:
    top = op.max(x, axes)
    shift = op.where(op.isfinite(top), top, 0)
    weights = op.exp(x - shift)
    total = op.sum(weights, axes)
    divisor = op.where(total == 0, 1, total)
    return weights * (Δ / divisor)


def _logsumexp_x_forward(Δ: Value, x: Value, axes: Value) -> Value:
    top = op.max(x, axes)
    shift = op.where(op.isfinite(top), top, 0)
    weights = op.exp(x - shift)
    total = op.sum(weights, axes)
    divisor = op.where(total == 0, 1, total)
    return op.sum(weights * Δ, axes) / divisor


logsumexp = Rule(
    "logsumexp",
    "general",
    operands=("x",),
    statics=("axes",),
    value=_logsumexp,
    pullbacks=(_logsumexp_x,),
    pushforwards=(_logsumexp_x_forward,),
)
