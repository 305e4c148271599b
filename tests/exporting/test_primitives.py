"""Every primitive through every exporter, against NumPy and SciPy, and against the manual's table."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import devicerules as dr
import devicerules.numpy as xp
from devicerules.core.primitive import Kind, op
from exporting import samples
from exporting.runtimes import assert_same, exported

each_format = pytest.mark.parametrize("format_name", samples.FORMATS)
PAGE = Path(__file__).parents[2] / "docs/export-support.md"


def documented(format_name, name):
    (row,) = [line for line in PAGE.read_text().splitlines() if f"`{name}`" in line]
    return dict(zip(samples.FORMATS, re.split(r" ?\| ?", row)[2:]))[format_name]


def test_no_primitive_lacks_a_sample():
    others = (Kind.SOURCE, Kind.OPAQUE, Kind.CONTROL, Kind.LOOP)
    wanted = {
        name for name, x in op.rules.items() if x.is_built_in and x.kind not in others and x.original is x
    }
    assert wanted <= {name for name, _ in samples.GROUPS}


@each_format
@pytest.mark.parametrize("name, is_complex", samples.GROUPS)
def test_samples(format_name, name, is_complex, tmp_path):
    run = samples.attempt(format_name, tmp_path, name, is_complex)
    assert (run is not None) == (documented(format_name, name) in ("yes", "real only" * (not is_complex)))
    if run is not None:
        assert_same(run, *samples.case(name, is_complex))


UNARY = """exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh arcsin arccos arctan
arcsinh arccosh arctanh floor ceil trunc rint sign square isfinite erf erfc expit""".split()
BINARY = "arctan2 hypot logaddexp maximum minimum power".split()


@each_format
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_element_keeps_its_digits_at_the_edges(format_name, dtype, tmp_path):
    is_single = dtype == np.float32 or format_name == "coreml"
    sizes = [
        0,
        1e-30,
        1e-10,
        1e-4,
        0.1,
        0.49,
        0.5,
        0.999,
        1,
        1.001,
        1.5,
        2.5,
        8,
        30,
        80,
        1e3,
        1e30,
        np.inf,
        np.nan,
    ]
    x = np.array([*sizes, *-np.array(sizes[1:])], np.float32).astype(dtype)

    def f(x, library=xp, special=dr.special):
        unary = [(getattr(library, name, None) or getattr(special, name))(x) for name in UNARY]
        return unary + [getattr(library, name)(x[:, None], x) for name in BINARY]

    found = exported(format_name, tmp_path, f, x)(x)
    for name, ours, theirs in zip(UNARY + BINARY, found, f(x.astype(float), np, scipy.special)):
        is_fair = np.abs(x) < 100 if name in ("sin", "cos", "tan") else ...
        np.testing.assert_allclose(
            ours[is_fair],
            theirs.astype(ours.dtype)[is_fair],
            rtol=2e-5 if is_single else 1e-12,
            atol=1e-7 if name == "logaddexp" else 1e-36,
            err_msg=name,
        )


@each_format
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "i4", "u4", "i8", "u8", "f2", ml_dtypes.bfloat16])
def test_every_dtype(format_name, dtype, tmp_path):
    def f(x, y, k):
        z = x.copy()
        z[k] = y[::-1]
        xp.add.at(z, k, y)
        moved = [
            z,
            x[k],
            x.T,
            xp.broadcast_to(x[:1], (2, 4)),
            xp.where(x < y, x, y),
            xp.sort(x, 0),
            xp.max(y, 0),
        ]
        computed = [
            x + y,
            x * y,
            x == y,
            xp.maximum(x, y),
            abs(x),
            x.astype(np.float32),
            xp.argmax(x, 1),
            xp.matmul(x, y.T),
        ]
        if x.dtype.kind in "iu":
            computed += [
                x - y,
                -x,
                x // y,
                x % y,
                xp.fmod(x, y),
                x**3,
                x ** abs(y % 5),
                xp.sign(x),
                ~x,
                xp.sum(x),
            ]
        return moved + computed

    given = np.array([[100, -3, 0, 7], [-128, 5, 2, -1], [3, 3, 90, 0]])
    x, y, k = given.astype(dtype), given[::-1, ::-1].astype(dtype), np.array([2, -1, 0])
    if dtype == "f2" or dtype is ml_dtypes.bfloat16:
        x, y = x / 16, y / 16
    if format_name == "onnx" and dtype is ml_dtypes.bfloat16:  # onnxruntime takes no such NumPy array
        inner, x, y = f, x.astype("f"), y.astype("f")
        f = lambda x, y, k: [z.astype("f") for z in inner(x.astype(dtype), y.astype(dtype), k)]  # noqa: E731
    if (format_name, dtype) in [("coreml", "u4"), ("coreml", "u8"), ("onnx", "u8")]:
        with pytest.raises(dr.Error, match="cannot express"):
            exported(format_name, tmp_path, f, x, y, k)
    else:
        assert_same(exported(format_name, tmp_path, f, x, y, k), f, x, y, k, tolerance=2e-2)
