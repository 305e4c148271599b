"""CuPy's own spellings on traced arrays, and our calls of CuPy as far as they go without a GPU."""

import contextlib
import operator

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules.core import locks
from devicerules_gpu.devices import named
from support import assert_close, normal

from .emulator import only_on_a_gpu

cupy = pytest.importorskip("cupy")

DISPATCHING = """
    lib.sum(x); lib.sum(x, axis=0, keepdims=True); lib.mean(x); lib.prod(x); lib.max(x, 0); lib.min(x)
    lib.var(x); lib.std(x); x * lib.argmax(x); x * lib.argmin(x, 1); lib.trace(x); lib.diagonal(x)
    lib.reshape(x, 9); lib.ravel(x); lib.transpose(x); lib.swapaxes(x, 0, 1); lib.squeeze(x); lib.flip(x, 0)
    lib.repeat(x, 2, 0); lib.clip(x, 0, 1); lib.sort(x); lib.copy(x); lib.outer(x, x)
    x * lib.argsort(x)
    lib.exp(x); lib.tanh(x); lib.abs(x); lib.maximum(c, x); lib.divide(c, x); lib.where(x > 0, x, c)
    lib.dot(x, c); c @ x; x @ c; c - x; c / x; (c * x) ** 2; x * (c < x)
    np.add(c, x); np.dot(c, x); np.concatenate([c, x])
"""
SPELLINGS = [each.strip() for line in DISPATCHING.strip().splitlines() for each in line.split(";")]


def captured(spelling, lib, c):
    return dr.value_and_grad(lambda x: xp.sum(eval(spelling, {"lib": lib, "np": np, "x": x, "c": c}) ** 2))


def storageless(*shape, gpu=0):
    """A real `cupy.ndarray` at an address that is never read."""
    memory = cupy.cuda.UnownedMemory(4096, 4096, None, gpu)
    return cupy.ndarray(shape, np.float64, cupy.cuda.MemoryPointer(memory, 0))


@pytest.fixture
def traced_only(monkeypatch):
    """Tracing selects a GPU, and compares captured arrays with copies. It needs nothing else from one."""
    cuda = type(named("cuda"))
    monkeypatch.setattr(cuda, "beside", lambda self, arrays: contextlib.nullcontext())
    monkeypatch.setattr(locks, "comparison", lambda array: lambda: True)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_cupy_spelling_traces_to_the_kernels_of_ours(traced_only, spelling):
    x, c = storageless(3, 3), storageless(3, 3)
    ours = spelling.replace("np.", "lib.")
    if spelling == "c @ x":
        ours = "lib.matmul(c, x)"
    found, expected = dr.explain(captured(spelling, cupy, c), x), dr.explain(captured(ours, xp, c), x)
    assert found.kernels
    if not any(name in spelling for name in ("outer", "sort")):  # CuPy composes these in its own way
        assert (found.steps, found.kernels) == (expected.steps, expected.kernels)


@only_on_a_gpu
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_cupy_spelling_has_numpys_gradient(device, mode, spelling):
    x, c = normal(3, 3), normal(3, 3, seed=1)
    found = mode(captured(spelling, cupy, cupy.asarray(c)))(cupy.asarray(x))
    for pair in zip(found, captured(spelling, xp, c)(x)):
        assert_close(*pair)


def test_the_user_sees_a_cupy_array_where_cupy_does_not(traced_only):
    c = storageless(3, 3)

    def asking(x):
        for _ in range(100):  # Python specialises a call that is repeated
            assert isinstance(x, cupy.ndarray) and x.__class__ is cupy.ndarray
        match x:
            case cupy.ndarray():
                return (c @ x) * (c < x)

    def silent(x):
        return operator.matmul(c, x) * operator.lt(c, x)

    assert dr.explain(asking, storageless(3, 3)).steps == dr.explain(silent, storageless(3, 3)).steps != []


@pytest.mark.parametrize("x", [np.array([1.0, np.nan, 3, 1]), np.array([1, 0, 3, 1], np.uint8)])
def test_the_methods_sort_downwards_for_cupy(x):
    def f(x):
        y = x.copy()
        y.sort(axis=-1, kind=None, descending=True)
        return y, x.argsort(axis=-1, kind=None, descending=True)

    values, order = dr.compile(f)(x)
    assert order.tolist() == [2, 0, 3, 1]
    np.testing.assert_array_equal(values, x[order])


def test_special_functions_dispatch(traced_only):
    special, x = pytest.importorskip("cupyx.scipy.special"), storageless(3)
    for name in ("erf", "expit", "gammaln"):
        assert dr.explain(getattr(special, name), x).steps == dr.explain(getattr(dr.special, name), x).steps


@pytest.mark.parametrize(
    "spelling",
    [
        *["lib.matmul(c, x)", "lib.dot(c, x)", "np.matmul(c, x)", "lib.tensordot(x, x)", "lib.stack([x, x])"],
        *["lib.einsum('ij->', x)", "lib.asarray(x)", "lib.cumsum(x)", "lib.expand_dims(x, 0)"],
        *["lib.broadcast_to(x, (2, 3, 3))", "c.__iadd__(x)", "c.__setitem__(..., x)"],
        "lib.linalg.norm(x)",
        "lib.ElementwiseKernel('T x', 'T y', 'y = 2 * x', 'cupy_exp')(x)",
    ],
)
def test_what_cannot_dispatch_raises(traced_only, spelling):
    with pytest.raises(TypeError):
        dr.explain(captured(spelling, cupy, storageless(3, 3)), storageless(3, 3))


def test_a_view_of_a_buffer():
    runtime, base = named("cuda").runtime, storageless(64)
    view = runtime.view(base, 40, (2, 3), [-8, 24], np.dtype(np.float32))
    assert (view.shape, view.strides, view.dtype) == ((2, 3), (-8, 24), np.float32)
    assert runtime.address(view) == runtime.address(base) + 40
    assert view.data.mem is base.data.mem


def test_arguments_travel_as_one_struct():
    calls, words = [], np.arange(10)
    named("cuda").runtime.launch([(lambda *arguments: calls.append(arguments), 7, words[2:6])])
    ((grid, block, (struct,)),) = calls
    assert (grid, block, struct.size, struct.tobytes()) == ((7,), (256,), 1, words[2:6].tobytes())


def test_arrays_on_two_gpus_are_refused():
    with pytest.raises(dr.Error, match="different GPUs: 0 and 1"):
        dr.compile(lambda x, y: x + y)(storageless(3), storageless(3, gpu=1))
    assert named("cuda").beside([storageless(3, gpu=1), 2.0]).id == 1
