# Generated from rules/src/shapes.jl, do not edit.

from devicerules.core.primitive import Operation as Rule
from devicerules.core.primitive import Value, op


def _copy_x(Δ: Value) -> Value:
    return Δ


copy = Rule("copy", "linear", operands=("x",), pullbacks=(_copy_x,), kind="copy")


def _cast_x(Δ: Value) -> Value:
    return Δ


cast = Rule(
    "cast",
    "linear",
    operands=("x",),
    statics=("dtype",),
    pullbacks=(_cast_x,),
    kind="elementwise",
    dtype="static",
)


def _broadcast_x(Δ: Value) -> Value:
    return Δ


broadcast = Rule(
    "broadcast",
    "linear",
    operands=("x",),
    statics=("shape",),
    pullbacks=(_broadcast_x,),
    kind="view",
)


def _reshape_x(Δ: Value, x_like: Value) -> Value:
    return op.reshape(Δ, x_like.shape)


reshape = Rule("reshape", "linear", operands=("x",), statics=("shape",), pullbacks=(_reshape_x,), kind="view")


def _transpose_x(Δ: Value, order: Value) -> Value:
    return op.transpose(Δ, op.inverse(order))


transpose = Rule(
    "transpose",
    "linear",
    operands=("x",),
    statics=("order",),
    pullbacks=(_transpose_x,),
    kind="view",
)


def _flip_x(Δ: Value, axis: Value) -> Value:
    return op.flip(Δ, axis)


flip = Rule(
    "flip",
    "linear",
    operands=("x",),
    statics=("axis",),
    pullbacks=(_flip_x,),
    kind="view",
    shape=lambda a, b, axis: a,
)


def _concatenate_xs(Δ: Value, places: Value, position: Value) -> Value:
    return op.getindex(Δ, places[position])


concatenate = Rule(
    "concatenate",
    "linear",
    operands=("xs",),
    statics=("axis", "places"),
    pullbacks=(_concatenate_xs,),
    variadic=True,
    kind="along_axis",
    shape=lambda a, b, axis, places: (*a[:axis], places[-1].steps[0][1][axis].stop, *a[axis + 1 :]),
)
