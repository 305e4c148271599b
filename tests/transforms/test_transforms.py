import collections
import dataclasses
import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from support import assert_close, finite_differences, host, moved, nearest, normal, run_python


def test_the_trace_gradient_has_the_inputs_type(device, mode):
    x = dr.to_device(np.zeros((2, 2), np.float32), device)
    (g,) = mode(lambda x: dr.gradient(lambda x: xp.sum(x * x) - xp.trace(x), x))(x)
    assert type(g) is type(x)
    assert host(g).dtype == np.float32
    assert_close(g, -np.eye(2))


def test_plain_numpy_calls_dispatch(device):
    x = normal(3, 3)

    def loss(x):
        return np.sum(np.exp(x) @ np.transpose(x)) - np.trace(np.where(x > 0, x, 2 * x)) + np.linalg.norm(x)

    assert_close(dr.grad(loss)(moved(x, device)), finite_differences(loss, x), rtol=1e-5)


def test_a_captured_array_works_on_the_left_of_every_operator(device, mode):
    c, x = np.abs(normal(2, 2, seed=1)) + 1, np.abs(normal(2, 2)) + 0.5

    def loss(c, x):
        total = (c + x) * (c - x) + c * x + c / x + c @ x + c**x + c % x + c // x
        return (total * (c < x) + total * (c >= x) * 2 + total * (c == x) + total * (c != x)).sum()

    on_device = moved(c, device)
    found = mode(dr.grad(lambda x: loss(on_device, x)))(moved(x, device))
    assert_close(found, finite_differences(lambda x: loss(c, x), x), rtol=1e-5)


def test_mlx_operators_are_restored():
    mx = pytest.importorskip("mlx.core")
    before = dict(vars(mx.array))
    with pytest.raises(ZeroDivisionError):
        dr.grad(lambda x: 1 / 0)(mx.ones(2))
    assert dict(vars(mx.array)) == before


def test_argnums_aux_and_keywords():
    def f(a, b, c, *, scale):
        return xp.sum(a * b * c) * scale, {"sum": a + b, "note": "text"}

    a, b, c = np.full(2, 2.0), np.full(2, 3.0), np.full(2, 5.0)
    (value, aux), (gc_, ga) = dr.value_and_grad(f, (-1, 0), has_aux=True)(a, b, c, scale=10)
    assert value == 600 and aux["note"] == "text" and type(aux["sum"]) is np.ndarray
    assert ga.tolist() == [150, 150] and gc_.tolist() == [60, 60]
    gb, aux = dr.grad(f, 1, has_aux=True)(a, b, c, scale=1)
    assert gb.tolist() == [10, 10] and aux["sum"].tolist() == [5, 5]


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: np.ndarray
    steps: int
    name: str = "layer"

    def __post_init__(self):
        assert self.steps > 0


def test_trees(mode):
    tree = {
        "z": [Pair(np.ones(2), 3.0)],
        "a": Layer(np.full(2, 2.0), 2),
        "unused": np.ones(3),
        "ids": np.arange(2),
    }

    def loss(tree):
        (pair,), layer = tree["z"], tree["a"]
        return xp.sum(pair.left * pair.right * layer.weight**layer.steps * tree["ids"])

    g = mode(dr.grad(loss))(tree)
    assert list(g) == list(tree) and type(g["z"][0]) is Pair and type(g["a"]) is Layer
    assert g["z"][0].left.tolist() == [0, 12] and g["z"][0].right == 4.0 and type(g["z"][0].right) is float
    assert g["a"].weight.tolist() == [0, 12] and g["a"].steps is None
    assert g["unused"].tolist() == [0, 0, 0] and g["ids"] is None


def test_a_dicts_order_is_kept(mode):
    first = mode(lambda tree: next(iter(tree.values())) * 1)
    assert first({"a": np.ones(1), "b": np.zeros(1)}) == 1
    assert first({"b": np.zeros(1), "a": np.ones(1)}) == 0


@pytest.mark.parametrize("x", [2.0, np.float32(2), np.array(2.0), 2 + 0j], ids=repr)
def test_scalars_keep_their_type(x):
    g = dr.grad(lambda x: xp.real(x**3))(x)
    assert type(g) is type(x) and g == 12


def test_a_traced_float_does_not_widen(device, mode):
    x = dr.to_device(np.ones(2, np.float32), device)
    value, g = mode(dr.value_and_grad(lambda rate, x: xp.sum((1 - rate) * x)))(0.25, x)
    assert host(value).dtype == np.float32 and host(value) == 1.5 and host(g) == -2


def test_gradients_share_memory_with_nothing(device, mode):
    x, y, w = moved([np.ones(3), np.ones(3), np.arange(3.0)], device)
    gx, gy = mode(dr.grad(lambda x, y, w: xp.sum(w * (x + y)), (0, 1)))(x, y, w)
    gx[...] = 7
    assert host(gy).tolist() == host(w).tolist() == [0, 1, 2]
    fill = mode(dr.grad(xp.sum))(x)
    fill[0] = 5
    assert host(fill).tolist() == [5, 1, 1]


def test_half_precision_accumulates_in_single(device, mode):
    x = dr.to_device(np.ones(2, np.float16), device)
    g = mode(dr.grad(lambda x, rows: xp.sum(x[rows])))(x, dr.to_device(np.zeros(3000, np.int32), device))
    assert host(g).dtype == np.float16 and host(g).tolist() == [3000, 0]  # float16 would stall at 2048
    g = dr.grad(lambda x: sum(xp.sum(x).astype(xp.float32) for _ in range(2100)))(x)
    assert host(g).tolist() == [2100, 2100]


def test_nested_gradients(device, mode):
    x = moved(np.array(0.7), device)
    assert_close(mode(dr.grad(dr.grad(dr.grad(xp.sin))))(x), -np.cos(0.7))
    # The inner derivative must not pick up the outer one's perturbation.
    assert_close(mode(dr.grad(lambda x: x * dr.grad(lambda y: x + y)(x)))(x), 1.0)
    assert_close(mode(dr.grad(lambda x: x * dr.grad(lambda y: x * y)(x)))(x), 1.4)


def test_stop_gradient_holds_at_every_order():
    def f(x):
        return x * x * dr.stop_gradient({"x": x})["x"]

    assert dr.grad(f)(3.0) == 18 and dr.grad(dr.grad(f))(3.0) == 6


def test_a_pullback_can_be_called_again_after_its_inputs_change(device):
    x = moved(np.array([1.0, 2.0]), device)
    (y, count), pullback = dr.vjp(lambda x: (xp.exp(x) * x, xp.argmax(x)), x)
    x[...] = 0
    y[...] = 0
    for scale in (1.0, 2.0):
        (g,) = pullback((moved(np.full(2, scale), device), None))
        assert_close(g, scale * np.exp([1, 2]) * [2, 3])
    assert host(count) == 1


def test_branches_and_conversions_work_where_no_gradient_is_lost():
    def loss(x, labels):
        assert labels.tolist() == [0, 1, 1] and np.unique(labels).shape == (2,)
        assert float(dr.stop_gradient(x[0])) == 2 and f"{x[0]:.1f}" == "2.0"
        return x[int(labels[1])] ** 2 if x[0] > 0 else -x[0]

    assert dr.grad(loss)(np.array([2.0, 3.0]), np.array([0, 1, 1])).tolist() == [0, 6]


def test_a_million_operations_differentiate_and_are_freed():
    assert sys.getrecursionlimit() <= 3000
    last = []

    def chain(x):
        for _ in range(500_000):
            x = 1.0 - x * 1.0
        last.append(weakref.ref(x._value.value))
        return xp.sum(x)

    gc.disable()
    try:
        assert dr.grad(chain)(np.ones(2)).tolist() == [1, 1]
        dr.vjp(chain, np.ones(2))  # dropped without going back
        assert [reference() for reference in last] == [None, None]
    finally:
        gc.enable()


def test_threads_have_their_own_tapes():
    def work(k):
        return dr.grad(lambda x: sum(xp.sum(x * k) for _ in range(200)))(np.ones(2)).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [[200 * k] * 2 for k in range(8)]


def test_a_loss_may_use_threads():
    def loss(x):
        with ThreadPoolExecutor(4) as pool:
            return sum(pool.map(lambda k: sum(xp.sum(x * k) for _ in range(200)), range(8)))

    assert dr.grad(loss)(np.ones(2)).tolist() == [5600, 5600]


def test_to_device_keeps_dtypes_and_structure(device):
    tree = {
        "x": np.array([0.1], nearest(float, device)),
        "i": np.array([2**40]),
        "flag": np.array([True]),
        "rate": 0.5,
    }
    back = host(dr.to_device(tree, device))
    assert back == tree and all(np.result_type(back[key]) == np.result_type(tree[key]) for key in tree)


def test_importing_loads_nothing_heavy():
    loaded = run_python("import sys, devicerules; print(*sys.modules)").split()
    assert not {"scipy", "llvmlite", "juliacall", "juliapkg", "cupy", "mlx", "dask"} & set(loaded)


def test_integers_compare_exactly(mode):
    large, small = np.array([2**64 - 1, 3], np.uint64), np.array([-1, 3])

    def comparisons(xp, u, i):
        byte = i.astype(xp.uint8)
        return (
            xp.greater(u, 0),
            xp.less(u, -1),
            xp.equal(u, i),
            xp.less(i, u),
            xp.less(byte, 300),
            xp.clip(byte, 0, 300),
        )

    np.testing.assert_equal(
        mode(lambda u, i: comparisons(xp, u, i))(large, small), comparisons(np, large, small)
    )
