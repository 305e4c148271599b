"""Runs a saved ML Program in NumPy, by the documented meaning of each operation. Core ML needs macOS."""

import coremltools as ct
import numpy as np
import scipy.special
from coremltools.converters.mil.frontend.milproto.load import load
from coremltools.converters.mil.mil import types


def _checked(indices, length, validate_indices):
    if ((indices < 0) | (indices >= length)).any():
        assert validate_indices, "an index that is out of range is undefined"
        raise RuntimeError("index out of bounds")
    return indices


def _scatter(data, indices, updates, axis, mode, validate_indices):
    assert axis == 0 and indices.ndim == 1 and updates.shape == (len(indices), *data.shape[1:])
    result, indices = data.copy(), _checked(indices, len(data), validate_indices)
    if mode == "update":  # the order of repeated ones is left open, so this takes the unusual one
        result[indices[::-1]] = updates[::-1]
    else:
        {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[mode].at(
            result, indices, updates
        )
    return result


def _slice_by_index(x, begin, end, stride, end_mask, begin_mask=None, squeeze_mask=None):
    assert not np.any(begin_mask) and not np.any(squeeze_mask)
    return x[
        tuple(slice(b, None if is_open else e, s) for b, e, s, is_open in zip(begin, end, stride, end_mask))
    ]


def _select(cond, a, b):
    result = np.where(cond, a, b)
    assert result.shape == np.broadcast_shapes(a.shape, b.shape), "the choices decide the shape"
    return result


def _conv(x, weight, strides, pad_type, pad, dilations, groups, bias=None):
    assert pad_type == "custom" and groups == 1 and bias is None
    along = tuple(range(2, x.ndim))
    x = np.pad(x, [(0, 0), (0, 0), *pad.reshape(-1, 2)])
    windows = np.lib.stride_tricks.sliding_window_view(
        x, (np.array(weight.shape[2:]) - 1) * dilations + 1, along
    )
    windows = windows[(..., *[slice(None, None, step) for step in (*strides, *dilations)])]
    return np.moveaxis(np.tensordot(windows, weight, ([1, *range(x.ndim, windows.ndim)], [1, *along])), -1, 1)


def _reshape(x, shape):
    assert 0 not in shape or not x.size, "a zero would copy a length"
    return x.reshape(shape)


def _cumsum(x, axis, exclusive, reverse):
    assert not exclusive and not reverse
    return np.cumsum(x, axis)


def _concat(values, axis, interleave):
    assert not interleave
    return np.concatenate(values, axis)


def _tile(x, reps):
    assert len(reps) == x.ndim
    return np.tile(x, reps)


def _of(function):
    def apply(x, y=None):
        assert y is None or x.dtype == y.dtype, "nothing is promoted"
        return function(x) if y is None else function(x, y)

    return apply


def _reduction(function):
    return lambda x, axes, keep_dims: function(x, axis=tuple(axes), keepdims=bool(keep_dims))


_ALIKE = """add abs maximum minimum equal not_equal less less_equal greater greater_equal sqrt exp exp2 sin
cos tan sinh cosh tanh floor ceil sign logical_and logical_or logical_xor logical_not asin acos atan
pow""".split()
_RENAMED = {"sub": np.subtract, "mul": np.multiply, "real_div": np.divide, "floor_div": np.floor_divide}
OPERATIONS = {
    **{name: _of(getattr(np, name)) for name in _ALIKE},
    **{name: _of(function) for name, function in _RENAMED.items()},
    **{f"reduce_{name}": _reduction(getattr(np, name)) for name in ("sum", "prod", "max", "min")},
    "erf": _of(scipy.special.erf),
    "log": lambda x, epsilon: np.log(x + epsilon),
    "identity": lambda x: x,
    "cast": lambda x, dtype: x,  # each result is cast to its declared type
    "shape": lambda x: np.array(x.shape),
    "range_1d": lambda start, end, step: np.arange(start, end, step),
    "squeeze": lambda x, axes: np.squeeze(x, tuple(axes)),
    "expand_dims": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "transpose": lambda x, perm: x.transpose(perm),
    "reverse": lambda x, axes: np.flip(x, tuple(axes)),
    "slice_by_size": lambda x, begin, size: x[tuple(slice(b, b + n) for b, n in zip(begin, size))],
    "gather": lambda x, indices, axis, batch_dims, validate_indices: np.take(
        x, _checked(indices, x.shape[axis], validate_indices), axis
    ),
    "matmul": lambda x, y, transpose_x, transpose_y: (
        (x.mT if transpose_x else x) @ (y.mT if transpose_y else y)
    ),
    "linear": lambda x, weight, bias: x @ weight.T + bias,
    **{
        f.__name__[1:]: f
        for f in (_scatter, _slice_by_index, _select, _conv, _reshape, _cumsum, _concat, _tile)
    },
}


def _run(block, values):
    for operation in block.operations:
        if operation.op_type == "const":
            results = [operation.outputs[0].val]
        elif operation.op_type == "while_loop":
            results = _repeated(*operation.blocks, [values[x] for x in operation.loop_vars], values)
        else:
            given = {
                name: [values[y] for y in x] if isinstance(x, (list, tuple)) else values[x]
                for name, x in operation.inputs.items()
            }
            results = [OPERATIONS[operation.op_type](**given)]
        for x, result in zip(operation.outputs, results):
            is_text = x.dtype is types.str
            values[x] = result = (
                result if is_text else np.asarray(result).astype(types.nptype_from_builtin(x.dtype))
            )
            assert is_text or (result.ndim == len(x.shape) <= 5), operation
            assert is_text or all(m == n for m, n in zip(x.shape, result.shape) if isinstance(m, int)), (
                operation
            )
    return [values[x] for x in block.outputs]


def _repeated(condition, body, carries, values):
    def run(block):
        return _run(block, values | dict(zip(block.inputs, carries)))

    while run(condition)[0]:
        carries = run(body)
    return carries


class Interpreted:
    """Like a loaded `MLModel`."""

    def __init__(self, path):
        model = ct.models.MLModel(str(path), skip_model_load=True)
        self._spec = model.get_spec()
        self._main = load(self._spec, self._spec.specificationVersion, model.weights_dir).functions["main"]

    def get_spec(self):
        return self._spec

    def predict(self, inputs):
        for described in self._spec.description.input:
            array, shape = described.type.multiArrayType, inputs[described.name].shape
            ranges = [(x.lowerBound, x.upperBound) for x in array.shapeRange.sizeRanges] or [
                (n, n) for n in array.shape
            ]
            if len(ranges) != len(shape) or not all(
                low <= n <= high for n, (low, high) in zip(shape, ranges)
            ):
                raise RuntimeError(f"{described.name}: shape {shape} is not within {ranges}")
        with np.errstate(all="ignore"):
            return dict(
                zip(
                    [x.name for x in self._spec.description.output],
                    _run(self._main, {x: inputs[name] for name, x in self._main.inputs.items()}),
                )
            )
