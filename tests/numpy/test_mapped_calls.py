"""Under vmap each call gives what a loop gives, and so do its derivatives, from inside and from outside."""

import numpy as np
import optree
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules_gpu.devices import strict
from namespace_cases import CALLS, OURS, case
from support import has_double, host, moved

from .test_calls import direction, inner, loss

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def examples(x):
    """Three arrays that are as good an argument as `x`."""
    if x.dtype.kind in "fc":
        return np.stack([x, x * 0.97, x * 1.02])
    return np.stack([x, np.flip(x), x])


def check(call, device, mapped, mode=lambda f: f):
    """`mapped` picks, from their positions, the inputs that differ between the examples."""
    f, inputs = case(call, OURS)
    inputs = [*inputs, np.array(1.0)]  # so that there is always something to map and to differentiate
    axes = [0 if k in mapped(range(len(inputs) - 1)) else None for k in range(len(inputs) - 1)] + [0]
    arrays = [x if axis is None else examples(x) for x, axis in zip(inputs, axes)]
    directions = [direction(x, k) for k, x in enumerate(arrays)]

    def results(arrays):
        return f([x.copy() if x.shape else x for x in arrays[:-1]])

    def objective(arrays):
        return loss(xp, results(arrays)) * arrays[-1]

    def looped(f, in_axes):
        def loop(arrays):
            each = [f([x if axis is None else x[k] for x, axis in zip(arrays, axes)]) for k in range(3)]
            return optree.tree_map(lambda *xs: xp.stack(xs), *each, namespace="devicerules")

        return loop

    def everything(vmap):
        def total(arrays):
            return xp.sum(vmap(objective, (axes,))(arrays) * xp.arange(1, 4))

        def run(arrays, directions):
            inside = vmap(dr.grad(lambda arrays: (objective(arrays), results(arrays)), has_aux=True), (axes,))
            outside = inner(dr.grad(total)(arrays), directions), dr.jvp(total, (arrays,), (directions,))
            return inside(arrays), outside

        return run

    expected = everything(looped)(arrays, directions)
    uploaded = moved((arrays, directions), device)
    with strict.counting() as counts:
        found = mode(everything(dr.vmap))(*uploaded)
    assert not counts.downloads
    single = device == "mlx" or not has_double(device)
    for x, y in zip(*map(optree.tree_leaves, (host(found), expected)), strict=True):
        assert np.shape(x) == np.shape(y) and (single or np.result_type(x) == np.result_type(y))
        np.testing.assert_allclose(x, y, *((2e-3, 2e-3) if single else (1e-8, 1e-9)))


MAPPED = {"all": lambda ks: ks, "first": lambda ks: ks[:1], "others": lambda ks: ks[1:]}


@pytest.mark.parametrize(
    "call, mapped",
    [(call, name) for call in CALLS for name in MAPPED if name == "all" or len(case(call, OURS)[1]) > 1],
)
def test_on_the_cpu(call, mapped):
    check(call, "cpu", MAPPED[mapped])


@pytest.mark.parametrize("call", CALLS[::4])
@pytest.mark.parametrize("device", ["strict", "mlx", "cuda"], indirect=True)
def test_on_another_device(call, device):
    check(call, device, MAPPED["all"])


@pytest.mark.parametrize("call", CALLS[1::12])
def test_compiled(call):
    check(call, "cpu", MAPPED["all"], dr.compile)
