"""What is a view in NumPy is one here, whatever the order in memory, and what is a copy is a copy."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import devicerules as dr
import devicerules.numpy as xp
from alone import assert_as_alone, lines
from devicerules_gpu.devices import CPU
from devicerules_gpu.indexing import resolve
from devicerules_gpu.ir.layout import Layout
from support import assert_close, check_against_numpy, normal

pytestmark = pytest.mark.filterwarnings("ignore:This array has changed through a view")

LAYOUTS = {
    "C": lambda: normal(2, 3, 4),
    "Fortran": lambda: np.asfortranarray(normal(2, 3, 4)),
    "permuted": lambda: normal(3, 2, 4).transpose(1, 0, 2),
    "with gaps": lambda: normal(2, 3, 6)[:, :, :4],
    "reversed": lambda: normal(2, 3, 4)[::-1],
}

MADE = lines("""
    x; x.T; x * 2; np.exp(x.T); x.T + x.T; x.T + x.T.copy(); x.copy(); np.copy(x); copy.copy(x); x.copy('F')
    x.astype('f'); x.astype('d', 'C', copy=False); xp.array(x); xp.asarray(x, order='F'); xp.ascontiguousarray(x)
    np.zeros_like(x); xp.ones((2, 3), order='F'); np.where(x > 0, x, 0); np.clip(x, 0, 1); np.sum(x, 1); np.sort(x)
    np.cumsum(x, 1); np.concatenate([x, x]); x[:, [0, 1]]; np.take(x, [0, 1], 1); x[:, :, np.argmax(x) % 2]
""")  # noqa: E501


@pytest.mark.parametrize("made", "; ".join(MADE).split("; "))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_flattened_array_is_a_view_where_it_is_in_numpy(made, layout):
    flats = "y.reshape(-1), y.ravel(), y.T.reshape(-1), y.ravel('F'), y.ravel('K'), y.reshape(-1, order='A')"
    body = f"y = {made}; flats = {flats}; y *= 2; y += 1; flats[0][0] = 5; flats[2][1] = 6; x, y, flats"
    assert_as_alone(body, ["reverse"], x=LAYOUTS[layout])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_order_of_an_argument_under_every_transform(layout):
    body = "x.reshape(-1)[0] = 5; x.T.ravel()[1] = 6; x += 1; x[1] *= x[0]; x * 1, x.ravel('K') * 1"
    assert_as_alone(body, x=LAYOUTS[layout])


def test_each_order_has_a_plan_of_its_own():
    flattened = dr.compile(lambda x: x.ravel("K") * 1)
    for make in LAYOUTS.values():
        assert_close(flattened(make()), make().ravel("K"))


def test_gradients_pass_through_other_orders(device, mode):
    def f(xp, x):
        y = xp.sin(x.T)
        y.T.reshape(-1)[1::2] *= x[0]
        y.reshape(-1)[0] = 7
        y += x.T
        return y * y

    check_against_numpy(f, normal(2, 3), device=device, mode=mode)


PARTS = lines("""
    np.real(z)[0] = 5; np.imag(z)[1:] *= x[:2]; z * 1
    part = z.real; z[0] = 5; part * 1
    z.real = x; z.imag += x; z[1:].real[0] = 9; z * 1
    z.imag[:] = [np.inf, -np.inf, np.nan]; z.real[0] = np.inf; z.real * 1, z.imag * 1
    part = z.imag; part.ravel()[0] = 5; part.reshape(3, 1)[1] = 6; z * 1
    x.real[0] = 5; np.real(x)[1] = 6; x.real += 1; x * 1
    a, b = np.broadcast_arrays(x, z[:1]); a[0] = 5; x * 1
    a, b = np.meshgrid(x, z, copy=False); x[0] = 5; a * 1
    xp.array(x, copy=None, ndmin=2)[0, 0] = 5; np.atleast_2d(x)[0, 1] = 6; x * 1
""")


@pytest.mark.parametrize("body", PARTS)
def test_other_views(body):
    assert_as_alone(body, x=normal(3), z=normal(3, seed=1) + 1j * normal(3, seed=2))


def test_gradients_pass_through_writes_to_parts(mode):
    def f(xp, x, y):
        z = x + 1j * y
        z.real[0] = y[1] ** 2
        z.imag *= z.real
        return abs(z * z + 1)

    check_against_numpy(f, normal(3), normal(3, seed=1), mode=mode)


@pytest.mark.parametrize("view", [lambda x: x.imag, lambda x: xp.broadcast_to(x, (2, 3))[0]])
def test_a_view_that_numpy_makes_read_only(view):
    with pytest.raises(ValueError, match="read-only"):
        dr.grad(lambda x: view(x).fill(0))(np.ones(3))


# Long paths


@st.composite
def paths(draw):
    x, steps = np.empty((6, 4, 5)), []
    for _ in range(draw(st.integers(1, 6))):
        key = tuple(draw(st.slices(n) | st.integers(0, n - 1) if n else st.slices(n)) for n in x.shape[:2])
        half = (x.size // 2, 2) if x.size % 2 == 0 else (1, x.size)
        step = draw(st.sampled_from([
            ("slice", resolve(x.shape, key)),
            ("slice", resolve(x.shape, (None, ...))),
            ("transpose", tuple(draw(st.permutations(range(x.ndim))))),
            ("broadcast", tuple(3 if n == 1 else n for n in x.shape)),
            ("reshape", half),
            ("reshape", (x.size,)),
            *[("diagonal", 1)] * (x.ndim > 1),
        ]))  # fmt: skip
        if Layout.dense((6, 4, 5)).follow((*steps, step)):
            x = CPU.view(x, (step,))
            steps.append(step)
    return tuple(steps)


@settings(max_examples=300)
@given(paths())
def test_a_shortened_path_views_the_same_elements(steps):
    x = np.arange(120).reshape(6, 4, 5)
    short = Layout.dense(x.shape).follow(steps).path(x.shape)
    if short is not None:
        np.testing.assert_array_equal(CPU.view(x, short), CPU.view(x, steps), strict=True)
        assert Layout.dense(x.shape).follow(short)
    else:
        assert "diagonal" in dict(steps) or "reshape" in dict(steps)


def test_a_loop_of_views_keeps_its_path_short(device, mode):
    def f(xp, whole):
        a, total = whole, 0.0
        for _ in range(20):
            pairs = a.reshape(-1, 2).T
            pairs[1, 1] *= pairs[0, 0]
            total, a = total + xp.sum(pairs[:, 0]), pairs.T[1:].reshape(-1)
            assert xp is np or len(a._index.steps) < 16
        return whole * total

    check_against_numpy(f, normal(44), device=device, mode=mode)


def test_a_long_chain_of_traced_indices():
    def loss(whole):
        x = whole
        for _ in range(1200):
            x = x[None][xp.argmax(x[:1])]
        whole[0] *= 2
        x[1] *= 3
        return xp.sum(x + whole)

    assert dr.grad(loss)(np.ones(3)).tolist() == [4, 6, 2]


def bytes_touched(monkeypatch, work):
    """The sizes of all the arrays that NumPy is asked to fill with zeros, or has to copy in a reshape."""
    sizes, full, reshape = [], type(CPU).full, type(CPU).reshape
    monkeypatch.setattr(type(CPU), "full", lambda *given: sizes.append((x := full(*given)).nbytes) or x)

    def reshaped(device, x, shape):
        y = reshape(device, x, shape)
        sizes.append(0 if np.may_share_memory(x, y) else y.nbytes)
        return y

    monkeypatch.setattr(type(CPU), "reshape", reshaped)
    work()
    return sum(sizes)


def test_rows_of_a_broadcast_cost_what_they_hold():
    def loss(x):
        return sum(xp.sum(row * row) for row in xp.broadcast_to(x, (10**5, 500))[:: 10**4])

    tracemalloc.start()
    gradient = dr.grad(loss)(np.ones(500))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (gradient == 20).all() and peak < 10**6


@pytest.mark.parametrize(
    "flattened", [lambda a: a.reshape(-1), lambda a: a.T.reshape(-1), lambda a: (a * 2).T.ravel()]
)
@pytest.mark.parametrize("order", "CF")
def test_slices_of_a_flattened_array_cost_what_they_hold(flattened, order, monkeypatch):
    def loss(a):
        flat = flattened(a)
        return sum(xp.sum(flat[k : k + 50]) for k in range(0, flat.size, 50))

    a = np.ones((100, 50), order=order)
    assert bytes_touched(monkeypatch, lambda: dr.grad(loss)(a)) < 10 * a.nbytes


def test_an_argument_in_another_order_leaves_the_next_ones_alone(mode):
    def loss(w, b, rate):
        return xp.sum(w * w) + rate * xp.sum(b * b)

    w, b = np.arange(6.0).reshape(2, 3).T, np.array([1.0, 2])
    found = mode(lambda *args: dr.gradient(loss, *args))(w, b, 3.0)
    assert [np.asarray(x).tolist() for x in found] == [(2 * w).tolist(), [6, 12], 5]
