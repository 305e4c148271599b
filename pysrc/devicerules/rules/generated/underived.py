# Generated from jl/src/language/table.jl, do not edit.

from devicerules.core.primitive import Operation as Rule

logical_not_ = Rule("logical_not", "constant", operands=("x",), statics=(), kind="elementwise")


invert_ = Rule("invert", "constant", operands=("x",), statics=(), kind="elementwise")


isfinite_ = Rule("isfinite", "constant", operands=("x",), statics=(), kind="elementwise")


isinf_ = Rule("isinf", "constant", operands=("x",), statics=(), kind="elementwise")


isnan_ = Rule("isnan", "constant", operands=("x",), statics=(), kind="elementwise")


less_ = Rule("less", "constant", operands=("x", "y"), statics=(), kind="elementwise")


less_equal_ = Rule("less_equal", "constant", operands=("x", "y"), statics=(), kind="elementwise")


greater_ = Rule("greater", "constant", operands=("x", "y"), statics=(), kind="elementwise")


greater_equal_ = Rule("greater_equal", "constant", operands=("x", "y"), statics=(), kind="elementwise")


equal_ = Rule("equal", "constant", operands=("x", "y"), statics=(), kind="elementwise")


not_equal_ = Rule("not_equal", "constant", operands=("x", "y"), statics=(), kind="elementwise")


floor_divide_ = Rule("floor_divide", "constant", operands=("x", "y"), statics=(), kind="elementwise")


bitwise_and_ = Rule("bitwise_and", "constant", operands=("x", "y"), statics=(), kind="elementwise")


bitwise_or_ = Rule("bitwise_or", "constant", operands=("x", "y"), statics=(), kind="elementwise")


bitwise_xor_ = Rule("bitwise_xor", "constant", operands=("x", "y"), statics=(), kind="elementwise")


left_shift_ = Rule("left_shift", "constant", operands=("x", "y"), statics=(), kind="elementwise")


right_shift_ = Rule("right_shift", "constant", operands=("x", "y"), statics=(), kind="elementwise")


stop_gradient_ = Rule("stop_gradient", "constant", operands=("x",), statics=(), kind="copy")


slice_ = Rule("slice", "constant", operands=("x",), statics=("key",), kind="view")


any_ = Rule("any", "constant", operands=("x",), statics=("axes",), kind="reduction", combiner="max")


all_ = Rule("all", "constant", operands=("x",), statics=("axes",), kind="reduction", combiner="min")


argmax_ = Rule(
    "argmax",
    "constant",
    operands=("x",),
    statics=("axis",),
    kind="along_axis",
    shape=lambda a, b, axis: (*a[:axis], 1, *a[axis + 1 :]),
    dtype="index",
)


argmin_ = Rule(
    "argmin",
    "constant",
    operands=("x",),
    statics=("axis",),
    kind="along_axis",
    shape=lambda a, b, axis: (*a[:axis], 1, *a[axis + 1 :]),
    dtype="index",
)


argsort_ = Rule("argsort", "constant", operands=("x",), statics=("axis",), kind="along_axis", dtype="index")


assignment_ = Rule(
    "assignment",
    "constant",
    operands=("a",),
    statics=(),
    kind="matrix",
    shape=lambda a, b: (2, *a[:-2], min(a[-2:])),
    dtype="index",
)


svdbasis_ = Rule(
    "svdbasis",
    "constant",
    operands=("a",),
    statics=("adjoint",),
    kind="matrix",
    shape=lambda a, b, adjoint: (*a[:-1], a[-2]),
)
