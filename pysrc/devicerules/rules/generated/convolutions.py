# Generated from rules/src/convolutions.jl, do not edit.

from math import inf

from devicerules.core.primitive import Operation as Rule
from devicerules.core.primitive import Value, op


def _convolve_x(Δ: Value, w: Value, windows: Value) -> Value:
    return op.convolve_back(Δ, op.conj(w), windows)


def _convolve_w(Δ: Value, x: Value, windows: Value) -> Value:
    return op.correlate(op.conj(x), Δ, windows)


def _convolve_x_forward(Δ: Value, w: Value, windows: Value) -> Value:
    return op.convolve(Δ, w, windows)


def _convolve_w_forward(Δ: Value, x: Value, windows: Value) -> Value:
    return op.convolve(x, Δ, windows)


convolve = Rule(
    "convolve",
    "general",
    operands=("x", "w"),
    statics=("windows",),
    pullbacks=(_convolve_x, _convolve_w),
    pushforwards=(_convolve_x_forward, _convolve_w_forward),
    kind="matrix",
    shape=lambda a, b, windows: (*a[: -len(windows) - 1], b[-len(windows) - 2], *[w[5] for w in windows]),
)


def _convolve_back_y(Δ: Value, w: Value, windows: Value) -> Value:
    return op.convolve(Δ, op.conj(w), windows)


def _convolve_back_w(Δ: Value, y: Value, windows: Value) -> Value:
    return op.correlate(Δ, op.conj(y), windows)


def _convolve_back_y_forward(Δ: Value, w: Value, windows: Value) -> Value:
    return op.convolve_back(Δ, w, windows)


def _convolve_back_w_forward(Δ: Value, y: Value, windows: Value) -> Value:
    return op.convolve_back(y, Δ, windows)


convolve_back = Rule(
    "convolve_back",
    "general",
    operands=("y", "w"),
    statics=("windows",),
    pullbacks=(_convolve_back_y, _convolve_back_w),
    pushforwards=(_convolve_back_y_forward, _convolve_back_w_forward),
    kind="matrix",
    shape=lambda a, b, windows: (*a[: -len(windows) - 1], b[-len(windows) - 1], *[w[0] for w in windows]),
)


def _correlate_x(Δ: Value, y: Value, windows: Value) -> Value:
    return op.convolve_back(op.conj(y), Δ, windows)


def _correlate_y(Δ: Value, x: Value, windows: Value) -> Value:
    return op.convolve(op.conj(x), Δ, windows)


def _correlate_x_forward(Δ: Value, y: Value, windows: Value) -> Value:
    return op.correlate(Δ, y, windows)


def _correlate_y_forward(Δ: Value, x: Value, windows: Value) -> Value:
    return op.correlate(x, Δ, windows)


correlate = Rule(
    "correlate",
    "general",
    operands=("x", "y"),
    statics=("windows",),
    pullbacks=(_correlate_x, _correlate_y),
    pushforwards=(_correlate_x_forward, _correlate_y_forward),
    kind="matrix",
    shape=lambda a, b, windows: (*a[: -len(windows) - 2], b[-len(windows) - 1], a[-len(windows) - 1], *[w[1] for w in windows]),
)


def _sumpool(x: Value, windows: Value) -> Value:
    return op.sum(op.unfold(x, 0, windows), op.tapaxes(windows))


def _sumpool_x(Δ: Value, windows: Value) -> Value:
    return op.fold(Δ, windows)


sumpool = Rule(
    "sumpool",
    "linear",
    operands=("x",),
    statics=("windows",),
    value=_sumpool,
    pullbacks=(_sumpool_x,),
    kind="composite",
)


def _maxpool(x: Value, windows: Value) -> Value:
    values = op.unfold(x, -inf, windows)
    return op.max(values, op.tapaxes(windows))


def _maxpool_x(Δ: Value, Ω: Value, x: Value, windows: Value) -> Value:
    values = op.unfold(x, -inf, windows)
    won = op.firsttap((values == Ω) | op.isnan(values), windows)
    return op.fold(op.where(won, Δ, 0), windows)


def _maxpool_x_forward(Δ: Value, Ω: Value, x: Value, windows: Value) -> Value:
    values = op.unfold(x, -inf, windows)
    won = op.firsttap((values == Ω) | op.isnan(values), windows)
    return op.sum(op.where(won, op.unfold(Δ, 0, windows), 0), op.tapaxes(windows))


maxpool = Rule(
    "maxpool",
    "general",
    operands=("x",),
    statics=("windows",),
    value=_maxpool,
    pullbacks=(_maxpool_x,),
    pushforwards=(_maxpool_x_forward,),
    kind="composite",
)
