"""On the strict device, which raises at any host read and counts launches and bytes."""

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules_gpu.devices.strict import counting
from support import assert_close, host, moved, normal

TRACES = {
    "trace(x @ x)": (lambda x: xp.trace(x @ x), lambda x: 2 * x.T),
    "trace(exp(x))": (lambda x: xp.trace(xp.exp(x)), lambda x: np.diag(np.exp(np.diag(x)))),
    "trace(x) + max(x)": (lambda x: xp.trace(x) + xp.max(x), lambda x: np.eye(len(x)) + (x == x.max())),
    "trace(x) + sum(x.T)": (lambda x: xp.trace(x) + xp.sum(x.T), lambda x: np.eye(len(x)) + 1),
}


def counted(f, *args):
    args = dr.to_device(args, "strict")
    with counting() as counts:
        result = f(*args)
    assert counts.uploads == counts.downloads == 0
    return result, counts


@pytest.mark.parametrize("name", TRACES)
def test_launches_do_not_grow_with_size(name):
    loss, derived = TRACES[name]
    launches = []
    for n in (4, 400):
        g, counts = counted(dr.grad(loss), normal(n, n))
        assert_close(g, derived(normal(n, n)))
        launches.append(counts.launches)
    assert 0 < launches[0] == launches[1]


def test_the_strict_device_refuses_the_host():
    x = dr.to_device(np.ones(3), "strict")
    for offence in (np.asarray, bool, lambda x: x.tolist(), lambda x: x + np.ones(3), lambda x: x[x > 0]):
        with pytest.raises(dr.Error):
            offence(x)


def test_cheap_cotangents_fill_one_buffer():
    x = normal(100, 100)
    g, counts = counted(dr.grad(lambda x: xp.trace(x) + xp.sum(x) + xp.mean(x) + xp.sum(x[3]) + x[0, 1]), x)
    expected = np.eye(100) + 1.0001
    expected[3] += 1
    expected[0, 1] += 1
    assert_close(g, expected)
    assert counts.bytes < 1.1 * x.nbytes


def read_rows(x):
    return sum(xp.sum(x[i] ** 2) for i in range(len(x)))


def read_columns_of_a_view(x):
    return sum(xp.sum(x.T[:, i][::2] ** 2) for i in range(len(x)))


def gather_rows(x):
    order = xp.argsort(x[:, 0])
    return sum(xp.sum(x[order[i]] ** 2) for i in range(len(x)))


def write_rows(x):
    out = xp.zeros_like(x)
    for i in range(len(x)):
        out[i] = xp.sin(x[i])
    return xp.sum(xp.where(out > 0, out * out, 0))


def update_rows(x):
    out, order = x * 2, xp.argsort(x[:, 0])
    for i in range(len(x) - 1):
        out[i] += x[i + 1]
        out[order[i : i + 2]] = x[i]
        xp.add.at(out, order[i : i + 2], x[i])
    return xp.sum(out * out)


def recurrence(x):
    state = xp.ones_like(x)
    for t in range(len(x) - 1):
        state[t + 1] = xp.tanh(state[t] * x[t])
    return xp.sum(xp.where(state > 0, state, 0))


LOOPS = [read_rows, read_columns_of_a_view, gather_rows, write_rows, update_rows, recurrence]
ORDERS = {
    "first": dr.grad,
    "compiled": lambda f: dr.compile(dr.grad(f)),
    "second": lambda f: dr.grad(lambda x: xp.sum(dr.grad(f)(x) ** 2)),
    "forward": lambda f: lambda x: dr.hvp(f, (x,), (x,)),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_over_rows_costs_what_the_rows_cost(loop, order):
    small, large = (counted(ORDERS[order](loop), normal(n, 32))[1] for n in (12, 120))
    assert large.bytes < 12 * small.bytes
    assert large.launches < 12 * small.launches


UNSELECTED = {
    "elementwise": lambda x: xp.where(x > 0, x * xp.log(x), 0),
    "transposed": lambda x: xp.where(x.T > 0, (x * xp.log(x)).T, 0),
    "reshaped": lambda x: xp.where(x.ravel() > 0, (x * xp.log(x)).ravel(), 0),
    "rows": lambda x: xp.stack([xp.where(x[i] > 0, row, 0) for i, row in enumerate(x * xp.log(x))]),
    "reduced": lambda x: xp.where(x > 0, xp.sum((x * xp.log(x))[..., None] * xp.ones(5), axis=2) / 5, 0),
    "joined": lambda x: (lambda y: xp.where(x > 1.5, y, 0) + xp.where((x > 0) & (x <= 1.5), y, 0))(
        x * xp.log(x)
    ),
    "nested": lambda x: xp.where(x != 0, xp.where(x < 0, 0, x * xp.log(x)), 0),
    "concatenated": lambda x: xp.where(x > 0, xp.concatenate(xp.split(x * xp.log(x), 2)), 0),
}


@pytest.mark.parametrize("name", UNSELECTED)
def test_what_where_leaves_out_contributes_exactly_zero(name, device, mode):
    x = np.array([[-1.0, 0.0], [1.0, 2.0]])
    first = dr.grad(lambda x: xp.sum(UNSELECTED[name](x)))
    second = dr.grad(lambda x: xp.sum(first(x)))
    assert_close(mode(first)(moved(x, device)), [[0, 0], [1, 1 + np.log(2)]])
    assert_close(mode(second)(moved(x, device)), [[0, 0], [1, 0.5]])


def test_masks_pass_through_row_writes(device, mode):
    def loss(x):
        out = xp.zeros_like(x)
        for i in range(2):
            out[i] = xp.sqrt(x[i])
        return xp.sum(xp.where(x > 0, out, 0))

    assert host(mode(dr.grad(loss))(moved(np.array([[0.0, 4], [-1, 1]]), device))).tolist() == [
        [0, 0.25],
        [0, 0.5],
    ]


def test_what_a_write_replaces_contributes_exactly_zero(device, mode):
    def masked(x):
        y = xp.log(x)
        y[x <= 0] = 0
        return xp.sum(y)

    def distances(x):
        d = xp.sqrt((x[:, None] - x) ** 2)
        d[0, 0] = d[[1], [1]] = d[2, 2] = 1
        return xp.sum(d)

    x = moved(np.array([0.0, 1, 2]), device)
    assert host(mode(dr.grad(masked))(x)).tolist() == [0, 1, 0.5]
    assert host(mode(dr.grad(distances))(x)).tolist() == [-4, 0, 4]
    assert host(mode(dr.hessian(distances))(x)).tolist() == [[0] * 3] * 3


def test_half_precision_counts_in_single(device, mode):
    x = dr.to_device(np.ones(70_000, np.float16), device)
    for reduction in (xp.mean, xp.max):
        assert_close(mode(dr.grad(lambda x, f=reduction: 1024 * f(x)))(x)[:1], [1024 / 70_000], rtol=2e-3)
    assert host(mode(dr.grad(lambda x: xp.sum(xp.cumsum(x[:5000] * 0 + x[:5000]))))(x))[0] == 5000


@pytest.mark.parametrize("name", ["multiply", "divide", "subtract", "power", "maximum", "hypot", "logaddexp"])
@pytest.mark.parametrize("finish", [lambda y: y, lambda y: y * y, lambda y: xp.where(y > 1.5, y, 0)])
def test_a_large_array_that_is_both_operands(name, finish, mode):
    x = np.linspace(0.5, 2.1, 1 << 17)

    def f(x):
        return finish(getattr(xp, name)(x, x))

    smooth = np.abs(f(x + 1e-6) - f(x - 1e-6)) < 1e-3
    found = mode(dr.grad(lambda x: xp.sum(f(x))))(x)
    assert_close(found[smooth], ((f(x + 1e-6) - f(x - 1e-6)) / 2e-6)[smooth], atol=1e-6)


def test_a_large_array_that_gets_only_a_zero():
    x = np.ones(1 << 18)
    assert not dr.grad(lambda x: xp.sum(xp.sin(xp.sign(x * 2))))(x).any()
