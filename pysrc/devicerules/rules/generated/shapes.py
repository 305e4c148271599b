# Generated from rules/src/shapes.jl, do not edit.

from devicerules.core.primitive import Rule, Value, op


def _copy_x(Δ: Value) -> Value:
    return Δ


copy = Rule("copy", "linear", operands=("x",), pullbacks=(_copy_x,))


def _cast_x(Δ: Value) -> Value:
    return Δ


cast = Rule("cast", "linear", operands=("x",), statics=("dtype",), pullbacks=(_cast_x,))


def _broadcast_x(Δ: Value) -> Value:
    return Δ


broadcast = Rule("broadcast", "linear", operands=("x",), statics=("shape",), pullbacks=(_broadcast_x,))


def _reshape_x(Δ: Value, x_like: Value) -> Value:
    return op.reshape(Δ, x_like.shape)


reshape = Rule("reshape", "linear", operands=("x",), statics=("shape",), pullbacks=(_reshape_x,))


def _transpose_x(Δ: Value, order: Value) -> Value:
    return op.transpose(Δ, op.inverse(order))


transpose = Rule("transpose", "linear", operands=("x",), statics=("order",), pullbacks=(_transpose_x,))


def _flip_x(Δ: Value, axis: Value) -> Value:
    return op.flip(Δ, axis)


flip = Rule("flip", "linear", operands=("x",), statics=("axis",), pullbacks=(_flip_x,))


def _concatenate_xs(Δ: Value, places: Value, position: Value) -> Value:
    return op.getindex(Δ, places[position])


concatenate = Rule(
    "concatenate",
    "linear",
    operands=("xs",),
    statics=("axis", "places"),
    pullbacks=(_concatenate_xs,),
    variadic=True,
)
