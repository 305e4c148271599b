"""Compiled results against NumPy's, on random programs and awkward arrays."""

import os
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import devicerules as dr
import devicerules.numpy as xp
from devicerules.core.context import context
from devicerules_gpu.targets.cpu import jit
from exporting.runtimes import exported

DTYPES = [np.float32, np.float64, np.float32, np.float64, np.int32, np.int64, np.uint8, np.bool_]
LENGTHS = [1, 2, 3, 4, 5, 7, 16, 17, 33, 0]
STEPS = """xp.add({x}, {y}); xp.multiply({x}, {y}); xp.maximum({x}, {y}); xp.minimum({x}, {y}); {x} < {y}
{x} != {y}; {x} * 1 - {y}; {x} / 4; {x} * 0.5 + 3; xp.abs({x}); xp.where({y} > 0, {x}, 2); xp.isnan({x})
xp.isfinite({x}); xp.floor({x} / 2); xp.clip({x}, 0, 1); xp.sign({x} * 1); xp.logical_or({x}, {y})
xp.astype({x}, xp.float64); xp.sum({x}); xp.sum({x}, {axis}); xp.sum({x}, {axis}, keepdims=True)
xp.sum({x}, (0, -1)); xp.max({x}, {axis}); xp.min({x}); xp.any({x}, {axis}); xp.all({x}, {axis})
xp.argmax({x}, {axis}); xp.argmin({x}); xp.prod({x} > 0, {axis}); xp.transpose({x})
xp.swapaxes({x}, 0, {axis}); xp.flip({x}, {axis}); {x}[1:]; {x}[..., ::2]; {x}[..., 1::3]; {x}[-1]
{x}[..., None]; xp.reshape({x}, -1); xp.diagonal({x}, 1); xp.broadcast_to({x}, (3, *xp.shape({x})))
xp.trace({x}); xp.concatenate([{x}, {x} * 2], {axis}); xp.stack([{x}, {y}], {axis})
xp.take({x}, [0, -1, 0, 1, 1], {axis}); xp.take_along_axis({x}, xp.argsort({x}, {axis}), {axis})
put(xp, {x}, {y}); add_at(xp, {x}, {axis})
product(xp, {x}, {axis})""".replace("\n", ";").split(";")


def put(xp, x, y):
    x = xp.copy(x)
    x[..., ::2] = xp.isfinite(y).all()
    x[0] = x[-1]
    return x


def add_at(xp, x, axis):
    out = xp.zeros_like(x)
    xp.add.at(xp.moveaxis(out, axis, 0), xp.arange(x.shape[axis]) // 3, xp.moveaxis(x, axis, 0))
    return out


def product(xp, x, axis):
    x = xp.moveaxis(xp.where(xp.isfinite(x), x, 0), axis, -1).astype(xp.float64)
    return x @ xp.swapaxes(x, -1, -2)


@st.composite
def arrays(draw, shape):
    """Small whole numbers, so that sums are exact in any order, with some NaN and infinity."""
    shape = [draw(st.sampled_from([n, n, n, 1])) for n in shape[draw(st.sampled_from([0, 0, 0, 1, 9])) :]]
    rng, dtype = np.random.default_rng(draw(st.integers(0, 9))), draw(st.sampled_from(DTYPES))
    x = np.array(rng.integers(-2, 4, shape).astype(dtype))
    if x.dtype.kind == "f" and x.size and draw(st.booleans()):
        x.flat[rng.integers(x.size, size=2)] = rng.choice([np.nan, np.inf, -np.inf], 2)
    layout = draw(st.sampled_from(["plain", "fortran", "strided", "read-only"]))
    if layout == "strided" and x.ndim:
        return np.repeat(x, 2, -1)[..., ::-2]
    x = np.array(x, order="F" if layout == "fortran" else "C")
    x.setflags(write=layout != "read-only")
    return x


@st.composite
def programs(draw, first_length=None):
    shape = draw(st.lists(st.sampled_from(LENGTHS), min_size=1, max_size=3))
    inputs = [draw(arrays([first_length, *shape[1:]] if first_length else shape)) for _ in range(3)]
    lines, scope = [], {**globals(), "xp": np, "a": list(inputs)}
    for _ in range(draw(st.integers(4, 14))):
        x, y = (f"a[{-draw(st.integers(1, min(4, len(scope['a']))))}]" for _ in range(2))
        line = draw(st.sampled_from(STEPS)).strip().format(x=x, y=y, axis=draw(st.integers(-2, 1)))
        try:
            if "product" in line and eval(f"{x}.size", scope) > 3000:
                continue
            if (result := eval(line, scope)).size < 2_000_000:
                scope["a"].append(result)
                lines.append(line)
        except (ValueError, IndexError, TypeError, MemoryError):
            pass  # it does not suit these operands
    wanted = draw(st.lists(st.integers(0, len(scope["a"]) - 1), max_size=2))
    return inputs, lines, [*wanted, -1]


def check(inputs, lines, wanted, run):
    def f(xp, *inputs):
        scope = {**globals(), "xp": xp, "a": list(inputs)}
        for line in lines:
            scope["a"].append(eval(line, scope))
        return [scope["a"][k] for k in wanted]

    for found, expected in zip(run(lambda *inputs: f(xp, *inputs))(*inputs), f(np, *inputs)):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, rtol=1e-5)


SCALE = int(os.environ.get("DEVICERULES_TEST_SCALE", 1))


@settings(max_examples=150 * SCALE)
@given(programs())
def test_small_arrays(program):
    check(*program, dr.compile)


@settings(max_examples=40 * SCALE)
@given(programs(first_length=4099))
def test_arrays_large_enough_for_threads(program):
    check(*program, dr.compile)


@settings(max_examples=25 * SCALE)
@given(programs(first_length=8209))
def test_the_kernels_of_eager_mode(program):
    check(*program, lambda f: f)


@settings(max_examples=40 * SCALE)
@given(programs())
def test_other_vector_widths(narrower_host, program):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "host", lambda: narrower_host)
        check(*program, dr.compile)


@settings(max_examples=25 * SCALE)
@given(programs(first_length=4099))
def test_gradients_with_kernels_and_without(program):
    inputs, lines, wanted = program
    inputs = [np.nan_to_num(x.astype(float), posinf=5, neginf=-5) for x in inputs]

    def loss(*inputs):
        scope = {**globals(), "a": list(inputs)}
        for line in lines:
            scope["a"].append(eval(line, scope))
        return sum(xp.sum(xp.sin(scope["a"][k] + xp.zeros(()))) for k in wanted)

    gradient = dr.grad(loss, (0, 1, 2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(context, "fusing", False)
        expected = gradient(*inputs)
    for found in (gradient(*inputs), dr.compile(gradient)(*inputs)):
        for ours, theirs in zip(found, expected):
            np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("format_name", ["onnx", "c"])
@settings(max_examples=20 * SCALE)
@given(program=programs())
def test_exported(format_name, tmp_path_factory, program):
    inputs, lines, wanted = program
    steps = "".join(f"; a.append({line})" for line in lines)
    exec(f"def f(xp, *a): a = list(a){steps}; return [a[k] for k in {wanted}]", scope := dict(globals()))
    inputs = [np.array(x, order="C") for x in inputs]
    try:
        run = exported(format_name, tmp_path_factory.mktemp("exported"), partial(scope["f"], xp), *inputs)
    except dr.Error as error:
        assert (
            format_name == "onnx" and "cannot express" in str(error) and np.uint8 in [x.dtype for x in inputs]
        )
        return
    for found, expected in zip(run(*inputs), scope["f"](np, *inputs)):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, rtol=1e-5)
