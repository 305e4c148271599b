"""Whole signatures against NumPy, with drawn shapes, axes and dtypes."""

import inspect

import numpy as np
import optree
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import devicerules as dr
import devicerules.numpy as xp
from namespace_cases import public_functions
from support import assert_close, host, moved

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

OVER_AXES = """sum prod mean var std max min ptp median any all count_nonzero nansum nanprod nanmean nanvar
nanstd nanmax nanmin nanmedian average linalg.vector_norm""".split()
ALONG_ONE = """cumsum cumprod nancumsum nancumprod sort argsort argmax argmin diff flip gradient trapezoid
fft.fft fft.irfft add.reduce maximum.accumulate logaddexp.reduce unstack""".split()
PAIRS = """add subtract multiply divide maximum fmin hypot arctan2 copysign heaviside logaddexp2 less equal
remainder floor_divide logical_xor isclose kron append outer""".split()


def function(library, name):
    return eval(f"library.{name}", {"library": library})


@st.composite
def arrays(draw, shapes, dtypes="?bBilefdFD"):
    shape, dtype = tuple(draw(shapes)), np.dtype(draw(st.sampled_from(dtypes)))
    real, imag = np.random.default_rng(draw(st.integers(0, 99))).uniform(-2.5, 2.5, (2, *shape))
    x = {"b": real > 0, "u": abs(real), "c": real + 1j * imag}.get(dtype.kind, real)
    return np.asarray(x).astype(dtype)


def shapes(least_rank=0, shortest=0):
    return st.lists(st.integers(shortest, 4), min_size=least_rank, max_size=3)


def agree(name, device, *operands, **options):
    """Where NumPy has an answer, ours has its shape, dtype and values."""
    try:
        expected = function(np, name)(*operands, **options)
    except (TypeError, ValueError, ZeroDivisionError, IndexError):
        return
    found = host(function(xp, name)(*moved(operands, device), **options))
    for ours, theirs in zip(optree.tree_leaves(found), optree.tree_leaves(expected), strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        tolerance = 50 * np.finfo(theirs.dtype).eps if theirs.dtype.kind in "fc" else 0
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance)


@pytest.mark.parametrize("name", OVER_AXES)
@settings(max_examples=25)
@given(data=st.data(), device=st.sampled_from(["cpu", "strict"]), keepdims=st.booleans())
def test_reductions(name, data, device, keepdims):
    ordered = name.endswith(("max", "min", "ptp", "median"))
    x = data.draw(arrays(shapes(shortest=int("median" in name)), "bBilefd" if ordered else "?bBilefdFD"))
    some = st.lists(st.integers(-x.ndim, x.ndim - 1), unique_by=lambda k: k % x.ndim, min_size=1).map(tuple)
    agree(name, device, x, axis=data.draw(st.none() | some if x.ndim else st.none()), keepdims=keepdims)


@pytest.mark.parametrize("name", ALONG_ONE)
@settings(max_examples=25)
@given(data=st.data(), device=st.sampled_from(["cpu", "strict"]))
def test_along_one_axis(name, data, device):
    x = data.draw(arrays(shapes(1), "fd" if name == "argsort" else "bBilfdFD"))
    agree(name, device, x, axis=data.draw(st.integers(-x.ndim, x.ndim - 1)))


@pytest.mark.parametrize("name", PAIRS)
@settings(max_examples=25)
@given(data=st.data(), device=st.sampled_from(["cpu", "strict"]))
def test_pairs(name, data, device):
    x = data.draw(arrays(shapes()))
    agree(name, device, x, data.draw(arrays(st.sampled_from([x.shape, x.shape[1:], (1,), ()]))))


@pytest.mark.parametrize(
    "name",
    "sum prod mean var std max min median nanmean cumsum cumprod sort fft.fft fft.rfft fft.irfft".split(),
)
@settings(max_examples=4)
@given(data=st.data())
def test_gradients_against_jax(name, data):
    jax = pytest.importorskip("jax", reason="JAX is not installed")
    x = data.draw(arrays(shapes(1, shortest=2), "f"))
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))

    def loss(library, x):
        y = library.ravel(library.real(function(library, name)(x, axis=axis) * (1 + 0.5j)))
        return library.sum(y * library.cos(library.arange(y.size, dtype=np.float32)))

    expected = np.asarray(jax.jit(jax.grad(lambda x: loss(jax.numpy, x)))(x))
    assert_close(dr.grad(lambda x: loss(xp, x))(x), expected, 1e-4, 1e-4)


def test_positional_arguments_are_numpys():
    """So that an argument given by position never lands in another's place."""

    def positional(f):
        kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        return [p for p in inspect.signature(f).parameters.values() if p.kind in kinds]

    differing = []
    for name in (name.removeprefix("xp.") for name in public_functions() if name.startswith("xp.")):
        try:
            theirs = positional(function(np, name))
        except (AttributeError, ValueError, TypeError):  # SciPy's, written in C, or only indexed
            continue
        for ours, wanted in zip(positional(function(xp, name)), theirs):
            if ours.name != wanted.name and wanted.kind is not wanted.POSITIONAL_ONLY:
                differing.append((name, ours.name, wanted.name))
    assert differing == []


@pytest.mark.parametrize(
    "call",
    [
        lambda x: xp.quantile(x, 0.5, weights=x, method="inverted_cdf"),
        lambda x: xp.quantile(x, 0.5, method="closest_observation"),
        lambda x: xp.quantile(x, 1.5),
        lambda x: xp.pad(x, 1, "reflect", reflect_type="odd"),
        lambda x: xp.pad(x, 1, "edge", constant_values=1),
        lambda x: xp.nan_to_num(x, copy=False),
        lambda x: xp.histogram(x, "auto"),
        lambda x: xp.sin(x, signature="d->d"),
        lambda x: np.emath.sqrt(x),
    ],
)
def test_what_is_not_supported_raises(call):
    with pytest.raises(dr.Error):
        dr.grad(lambda x: xp.sum(call(x)))(np.ones(3))


def test_a_size_keeps_counting_on_the_device(device, mode):
    def count(k):
        return xp.bincount(k, size=4), xp.unique(k, return_counts=True, size=4), xp.argwhere(k[None], size=4)

    found = host(mode(count)(moved(np.array([2, 0, 2, 9]), device)))
    expected = [[1, 0, 2, 0], [0, 2, 9, 0], [1, 2, 1, 0], [[0, 0], [0, 2], [0, 3], [0, 0]]]
    assert [x.tolist() for x in optree.tree_leaves(found)] == expected


@pytest.mark.parametrize("f", [lambda x: xp.diff(x, 0), lambda x: xp.pad(x, 0), xp.meshgrid, xp.block])
def test_a_write_to_a_result_leaves_the_argument_alone(f):
    def spoil(x):
        (result,) = optree.tree_leaves(f(x))
        result[0] = 0
        return xp.sum(x)

    assert spoil(np.ones(2)) == 2
    assert dr.grad(spoil)(np.ones(2)).tolist() == [1, 1]


def test_cumprod_is_exact_at_zeros(device):
    hessian = host(dr.hessian(lambda x: xp.sum(xp.cumprod(x)))(moved(np.array([0.0, 0, 3]), device)))
    assert hessian.tolist() == [[0, 4, 0], [4, 0, 0], [0, 0, 0]]


def test_a_mask_meets_any_rule(device):
    """A masked cotangent may stand to the right of an array in a rule's formula."""
    x = np.array([0.0, np.log(3)])
    found = dr.grad(lambda x: xp.sum(xp.where(x > 0.5, dr.special.softmax(x), 0)))(moved(x, device))
    assert_close(found, [-3 / 16, 3 / 16])
