"""Each call has NumPy's values and dtypes, and the first and second derivatives of finite differences."""

import re

import numpy as np
import optree
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules_gpu.devices import strict
from namespace_cases import (
    CALLS,
    NOT_ON_MLX,
    OURS,
    REFERENCE,
    SHAPED_BY_DATA,
    calls_of,
    case,
    public_functions,
)
from support import has_double, host, moved, nearest

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def loss(xp, results):
    """A number that depends on each element, and on its place."""
    total = xp.zeros(())
    for k, result in enumerate(optree.tree_leaves(results)):
        result = xp.ravel(result) * 1.0
        result = xp.where(xp.isfinite(result), result, 0)
        weights = xp.cos(xp.arange(result.size) + k)
        total = total + xp.sum(xp.sin(xp.real(result) + 0.7 * xp.imag(result)) * weights)
    return total


def direction(x, seed):
    if x.dtype.kind not in "fc":
        return None
    parts = np.random.default_rng(seed).uniform(-1, 1, (2, *x.shape))
    return np.asarray(parts[0] + 1j * parts[1] if x.dtype.kind == "c" else parts[0])


def inner(xs, directions):
    return sum(xp.sum(xp.real(x * xp.conj(d))) for x, d in zip(xs, directions) if d is not None)


def check(call, device, mode=lambda f: f, orders=2):
    (reference, inputs), (f, _) = case(call, REFERENCE), case(call, OURS)
    inputs = [*inputs, np.array(1.0)]  # so that there is always something to differentiate
    directions = [direction(x, k) for k, x in enumerate(inputs)]

    def along(step):
        return loss(
            np, reference([x if d is None else x + step * d for x, d in zip(inputs[:-1], directions)])
        )

    def objective(arrays):
        return loss(xp, f(arrays[:-1]))

    def everything(arrays, directions):
        def reverse(arrays):
            return inner(dr.grad(objective)(arrays), directions)

        def forward(arrays):
            return dr.jvp(objective, (arrays,), (directions,))[1]

        if orders == 1:
            return [reverse(arrays)], []
        (first, second), (other, gradient) = (
            dr.jvp(reverse, (arrays,), (directions,)),
            dr.value_and_grad(forward)(arrays),
        )
        return [first, other], [
            second,
            inner(gradient, directions),
            inner(dr.grad(reverse)(arrays), directions),
        ]

    def values(arrays):
        return dr.grad(lambda arrays: (arrays[-1], f(arrays[:-1])), has_aux=True)(arrays)[1]

    def both(arrays, directions):
        return values(arrays), everything(arrays, directions)

    # MLX has only single-precision complex numbers.
    narrowed = device == "mlx" and re.search(r"complex\)|fft|eig\b|eigvals\b|\b[zc]\b", call)
    single = narrowed or not has_double(device)
    uploaded = moved((inputs, directions), device)
    with strict.counting() as counts:
        found = mode(both)(*uploaded)
    assert not counts.downloads
    results, (firsts, seconds) = host(found)
    expected = optree.tree_leaves(reference(inputs[:-1]))
    for result, wanted in zip(optree.tree_leaves(results), expected, strict=True):
        result, wanted = np.asarray(result), np.asarray(wanted)
        assert result.shape == wanted.shape
        assert narrowed or result.dtype == nearest(wanted.dtype, device)
        np.testing.assert_allclose(result, wanted, *((1e-4, 1e-5) if single else (1e-10, 1e-12)))
    slope = (along(1e-6) - along(-1e-6)) / 2e-6
    for first in firsts:
        np.testing.assert_allclose(first, slope, *((1e-3, 1e-3) if single else (1e-5, 1e-7)))
    bend = (16 * (along(1e-4) + along(-1e-4)) - along(2e-4) - along(-2e-4) - 30 * along(0)) / 12e-8
    for second in seconds:
        np.testing.assert_allclose(second, bend, *((1e-2, 1e-2) if single else (1e-4, 2e-5)))


@pytest.mark.parametrize("call", CALLS)
def test_eager(call, device):
    check(
        call, device, orders=2 if device in ("strict", "cuda") or "linalg" in call or "special" in call else 1
    )


@pytest.mark.parametrize("call", CALLS)
def test_traced_by_compile(call):
    check(call, "strict", dr.compile, orders=1)


@pytest.mark.parametrize("call", CALLS)
def test_through_the_cpus_kernels(call):
    check(call, "cpu", dr.compile, orders=1)


@pytest.mark.parametrize("call", CALLS[::16])
@pytest.mark.parametrize("device", ["mlx", "cuda"], indirect=True)
def test_compiled_for_another_device(call, device):
    check(call, device, dr.compile, orders=1)


@pytest.mark.parametrize("call", NOT_ON_MLX + SHAPED_BY_DATA)
def test_where_a_device_cannot(call, device):
    if device in (("mlx",) if call in NOT_ON_MLX else ("mlx", "strict")):
        with pytest.raises(dr.Error, match="MLX has none|depends on data"):
            check(call, device)
    else:
        check(call, device)


@pytest.mark.parametrize("call", [call for call in CALLS if not call.startswith(("written", "x."))])
def test_outside_any_transform(call):
    """The results are plain arrays."""
    (reference, inputs), (f, _) = case(call, REFERENCE), case(call, OURS)
    for found, wanted in zip(*(optree.tree_leaves(g(inputs)) for g in (f, reference)), strict=True):
        assert isinstance(found, (np.ndarray, np.generic, int, float))
        np.testing.assert_allclose(found, wanted, 1e-10, 1e-12)


@pytest.mark.parametrize("call", [call for call in CALLS if call.startswith("xp.")])
def test_single_precision_stays_so(call):
    (reference, inputs), (f, _) = case(call, REFERENCE), case(call, OURS)
    inputs = [x.astype({"f": "f", "c": "F"}.get(x.dtype.kind, x.dtype)) for x in inputs]
    found, wanted = ([np.asarray(x).dtype for x in optree.tree_leaves(g(inputs))] for g in (f, reference))
    assert found == wanted


def test_every_function_has_a_call():
    assert [function for function in public_functions() if not calls_of(function)] == []
