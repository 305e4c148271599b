"""Reads, writes and views against NumPy's own values, and their gradients against finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import devicerules as dr
import devicerules.numpy as xp
from support import assert_close, check_against_numpy, finite_differences, host, moved, normal

pytestmark = pytest.mark.filterwarnings("ignore:This array has changed through a view")

ROWS, GRID = np.array([2, 0, 2, -1]), np.array([[1, 0], [1, 1]], np.int32)
KEYS = """1; -1, 2, 0; ::-1; 1:, ::2, 3:0:-2; ..., 1; None, 0, ..., None; :, None; 2:1; (); ...
i; :, i; ..., g
i, i; g, :, g; :, g, g; 0, :, i; :, 1, i; i, ..., 0; i[:, None], i; None, i; i[0]; :, i[1], 1:
[0, 2]; :, [[1], [0]], [0, 1]; []; [True, False, True]; :, :, [True, False, False, True]; True; i, None, i
i.astype(xp.uint8)[:3]; i[:0]"""
KEYS = [key.strip() for key in KEYS.replace("\n", ";").split(";")]


def program(body):
    scope = {}
    exec("def f(xp, x, v, i, g):\n    " + body.replace("; ", "\n    "), scope)
    return scope["f"]


def check(body, device, mode):
    arrays = normal(3, 3, 4), normal(4, seed=1), ROWS, GRID
    check_against_numpy(program(body), *arrays, device=device, mode=mode)


@pytest.mark.parametrize("key", KEYS)
def test_reading_writing_and_adding(key, device, mode):
    body = f"y = x * x; y[{key}] = xp.sin(x[{key}]); x[{key}] *= v[0]; z = x * 2; z[{key}] = v[1]"
    check(
        f"{body}; xp.add.at(z, xp_key[{key}], y[{key}]); return x * y + z".replace(
            "xp_key", "__import__('numpy').s_"
        ),
        device,
        mode,
    )


WRITES = """x[0] = v; return x
x[:, 0] = v[None, None]; return x
x[i, 0, 0] = v; return x
x[g, g] = xp.stack([v, v * v, v + 1, v * 3]).reshape(2, 2, 4); return x
x += v; x -= 1; x *= v; x /= 3 + v * v; x **= 2; return x
x @= xp.outer(v, v); return x
x[1:] = x[:-1]; return x
x[1:] += x[:-1]; return x
x[0] = x[0, ::-1]; return x
row = x[0]; row *= v; return x * x
row = x[0]; x[0, 0] = v; return row * row
x.T[1] = v[:3]; return x * x
x.reshape(9, 4)[4] = v; return x
x[1].ravel()[::5] = v[:3]; return x
x.T.reshape(-1)[0] = v[0]; return x
x[:, :2].ravel()[0] = v[0]; return x
x[:, :, ::2].reshape(9, 2)[1] = v[:2]; return x
xp.flip(x, 1)[0, 0] = v; return x
row = x[xp.argmax(v[:3])]; row *= v; x[:, 0] += v; row[1][::2] = v[:2]; return x * row
x[0] = v; k = xp.argmin(v) * 0; y = x[:, k, k] * x[k, k, 1]; x[0] *= 2; x[k] += y[:, None]; return x
r = xp.take(x, 0, axis=0); r *= v; return x
xp.einsum('iij->ji', x)[1] = v[:3]; xp.real(x)[0, 1] = v; x.conj()[2] *= v; return x
x[0, x[1] > 0] = v[0]; x[..., 1, v > 0] = 0; x[1, :, v < 0] = 2; return x * x
y = x.copy(); y[0] = v; return x + y
y = x[i]; y[0] = v; return x
a = x[0, 0, 0]; x[0] = v; a += 1; return x * a
s = x.sum(); t = s; s += v[0]; return s * t
s = xp.zeros(()); t = s; s += v[0]; return s * t
wide = xp.broadcast_to(v, (2, 4)); v[0] = x[0, 0, 0]; return wide * wide
a, b = xp.split(x, 2, axis=2); a += b; return x
y = xp.zeros((3, 3, 4)); xp.multiply(x, v, out=y); xp.exp(y[0], out=y[1]); return y
y = xp.ones((3, 4)); xp.sum(x, axis=0, out=y); return y * y
xp.add(x, v, out=x, where=x > 0); return x * x
x[x > 0] = 0; return x * x
x[x[:, :, 0] > 0] = v; return x * x
x[:, x[0] > 0] = v[0]; return x * x
x[..., v > 0] = 2; return x * x
xp.add.at(x, i, v); return x * x
xp.subtract.at(x[0], (i, i), v); return x * x
xp.multiply.at(x[0, 0], i, v); return x
xp.multiply.at(x, (i, i), v); return x
xp.maximum.at(x[0, 0], i, v); return x
xp.minimum.at(x, (slice(None), 0, i), v); return x
xp.maximum.at(x, 1, v); return x
return xp.take(x, g) + xp.take(x, g, axis=1)[0, ..., 0] + xp.take(v, 1)
return xp.take(v, i * 3, mode="wrap") * xp.take(v, i * 3, mode="clip")
return xp.take_along_axis(x, xp.argsort(x, axis=1), axis=1)
return xp.take_along_axis(x, i, axis=None)
xp.put_along_axis(x, xp.argmax(x, axis=2, keepdims=True), v[:3, None], axis=2); return x
xp.put_along_axis(x, i * 7, v, axis=None); return x
xp.fill_diagonal(x[0], v[0]); xp.fill_diagonal(x[1].T, v[:2]); return x * x
xp.fill_diagonal(x[:, :, :3], 0.5); return x * x
n = xp.zeros(4, dtype=int); n[:] = v * 3; return n * v
return x[xp.argmin(x[:, 0, 0]), xp.argmax(v) % 3] * (v > 0) * (v * 3).astype(int)""".split("\n")


@pytest.mark.parametrize("body", WRITES)
def test_writes(body, device, mode):
    check(body, device, mode)


def test_masks_may_decide_a_shape_on_the_cpu():
    check("x[x > 0] *= v[0]; x[0][:, v > 0] = x[1][:, v > 0]; return x[x[..., 0] < 0]", "cpu", lambda f: f)


def test_a_write_to_an_argument_is_private_to_a_derivative(device, mode):
    def loss(x, other):
        x[0], other[0] = 5.0, 5.0
        return xp.sum(x * other)

    x, other = moved([np.ones(2), np.ones(2)], device)
    assert host(mode(dr.grad(loss))(x, other)).tolist() == [0, 1]
    assert host(x).tolist() == host(other).tolist() == [1, 1]


def test_second_derivatives_pass_through_writes(device, mode):
    def loss(xp, x):
        state = xp.ones(4)
        for t in range(3):
            state[t + 1] = xp.sin(state[t] * x[t])
        state[[0, 0]] = x[:2] ** 2
        xp.multiply.at(state, [1, 1], x[1:])
        return xp.sum(state**2)

    x, v = normal(3), normal(3, seed=1)
    expected = finite_differences(lambda x: (loss(np, x + 1e-4 * v) - loss(np, x - 1e-4 * v)) / 2e-4, x, 1e-4)
    x, v = moved([x, v], device)
    gradient = dr.grad(lambda x: loss(xp, x))
    assert_close(mode(dr.grad(lambda x, v: gradient(x) @ v))(x, v), expected, rtol=1e-5, atol=1e-6)
    assert_close(mode(lambda x, v: dr.jvp(gradient, (x,), (v,))[1])(x, v), expected, rtol=1e-5, atol=1e-6)


def test_a_pullback_through_writes_can_be_called_twice(device):
    def fill(x):
        out = xp.ones(3)
        for t in range(2):
            out[t + 1] = out[t] * x[t]
        return out

    _, pullback = dr.vjp(fill, moved(np.array([2.0, 3.0]), device))
    seed = moved(np.ones(3), device)
    assert [host(pullback(seed)[0]).tolist() for _ in range(2)] == [[4, 2], [4, 2]]
    assert host(seed).tolist() == [1, 1, 1]


@pytest.mark.parametrize("size", [2, 5000])
def test_a_plain_array_overwritten_after_use(size, device):
    scratch, index = moved([np.zeros(size), np.zeros(1, np.int32)], device)

    def loss(x):
        total = 0.0
        for k in (1, 2, 4):
            scratch[:], index[:] = k, k // 4
            total = total + xp.sum(scratch * x) + 10 * xp.sum(x[index]) + xp.sum(xp.flip(scratch) * x)
        return total

    x = moved(np.ones(size), device)
    assert host(dr.grad(loss)(x))[:2].tolist() == [34, 24]
    with pytest.raises(dr.Error, match="overwritten"):
        dr.compile(dr.grad(loss))(x)


def test_an_argument_overwritten_through_another_name():
    def gradient(x):
        def loss(traced):
            total = xp.sum(traced * traced)
            x[:] = 0
            return total

        return dr.grad(loss)(x)

    assert gradient(np.ones(2)).tolist() == [2, 2]
    large = np.ones(100_000)
    with pytest.raises(ValueError, match="read-only"):
        gradient(large)
    assert large.flags.writeable and large.all()


def test_plain_arrays_are_written_in_place_outside_a_transform(device):
    x = moved(np.zeros((2, 2)), device)
    xp.add.at(x, ([0, 0], 1), 2.0)
    xp.fill_diagonal(x, 1.0)
    xp.multiply(x, 3, out=x)
    assert host(x).tolist() == [[3, 12], [0, 3]]


@pytest.mark.parametrize("bad", [3, -4, 2**40])
def test_an_index_out_of_range(bad, device, mode):
    def write(x, i):
        x = x.copy()
        x[i] = xp.array([7.0, 8.0])
        xp.add.at(x, i, 10.0)
        xp.maximum.at(x, i, 20.0)
        xp.multiply.at(x, i, 2.0)
        return x

    args = moved([np.array([1.0, 2.0, 3.0]), np.array([1, bad])], device)
    for body, on_a_gpu in ((lambda x, i: x[i], [2, np.nan]), (write, [1, 40, 3])):

        def f(x, i, body=body):
            return dr.vjp(body, x, i)[0]

        with pytest.raises(IndexError, match=f"index {bad} is out of bounds"), dr.debug():
            mode(f)(*args)
        if device == "cpu":
            with pytest.raises(IndexError, match=f"(?s)index {bad} is out of bounds.*test_indexing.py"):
                mode(f)(*args)
        else:
            assert_close(mode(f)(*args), on_a_gpu)


# Random programs of views, writes and reads


@st.composite
def keys(draw, shape, advanced):
    items = []
    for n in shape[: draw(st.integers(0, len(shape)))]:
        bound = st.none() | st.integers(-n, n)
        choices = [st.builds(slice, bound, bound, st.sampled_from([None, 2, -1, -2])), st.just(slice(None))]
        if n:
            choices.append(st.integers(-n, n - 1))
        if n and advanced:
            choices.append(st.lists(st.integers(-n, n - 1), min_size=3, max_size=3))
        items += [None] * (draw(st.integers(0, 5)) == 0) + [draw(st.one_of(choices))]
    return (*items, ...)


@st.composite
def programs(draw):
    """Lines of Python on a growing list of arrays, `a`. NumPy runs each as it is drawn, for the shapes."""
    lines, scope = [], {"xp": np, "a": [np.ones((3, 4)), np.ones((2, 3, 2))], "reads": []}
    for _ in range(draw(st.integers(3, 10))):
        k, other = (draw(st.integers(0, len(scope["a"]) - 1)) for _ in range(2))
        x, shape = f"a[{k}]", scope["a"][k].shape
        basic, anything = draw(keys(shape, False)), draw(keys(shape, True))
        value = f"xp.sin(xp.sum(a[{other}]) + {x}[{anything}])"
        lines.append(draw(st.sampled_from([
            f"a.append({x}[{basic}])",
            f"a.append({x}.T)",
            f"a.append({x}.reshape({shape[::-1]}))",
            f"a.append(xp.copy(xp.cos({x}[{anything}])).copy())",
            f"{x}[{anything}] = {value}",
            f"{x}[{anything}] *= {value}",
            f"{x}[{basic}] = xp.flip({x}[{basic}])",
            f"{x} += xp.mean(xp.cos(a[0]))",
            f"xp.add.at({x}, {anything}, {value})",
            f"reads.append({x}[{anything}] * xp.cos({x}[{anything}]))",
        ])))  # fmt: skip
        exec(lines[-1], scope)
    return "\n".join(lines)


@settings(max_examples=60)
@given(programs())
def test_random_programs(device, mode, source):
    def f(xp, first, second):
        scope = {"xp": xp, "a": [first, second], "reads": []}
        exec(source, scope)
        return xp.concatenate([xp.ravel(x) for x in scope["a"] + scope["reads"]])

    check_against_numpy(f, normal(3, 4), normal(2, 3, 2, seed=1), device=device, mode=mode)


@st.composite
def chains_of_views(draw):
    x, views = np.empty((6, 5, 7)), ""
    for _ in range(draw(st.integers(2, 5))):
        if draw(st.integers(0, 3)):
            key = [
                draw(st.slices(n) | st.integers(-n, n - 1) if n else st.slices(n))
                for n in x.shape[: draw(st.integers(0, x.ndim))]
            ]
            x, views = x[(*key, ...)], views + f"[{(*key, ...)}]"
        else:
            order = draw(st.permutations(range(x.ndim)))
            x, views = x.transpose(order), views + f".transpose({order})"
    return views


@settings(max_examples=150)
@given(chains_of_views())
def test_a_view_of_a_view_reads_and_writes_the_same_elements_as_in_numpy(views):
    f = program(f"y = x * x; part = y{views}; read = part * 2; part[...] = 3 * x{views}; return read, y")
    x, weights = normal(6, 5, 7), normal(6, 5, 7, seed=1)
    results, pullback = dr.vjp(lambda x: f(xp, x, 0, 0, 0), x)
    for found, expected in zip(results, f(np, x, 0, 0, 0)):
        assert_close(found, expected)
    slope = 2 * x
    eval(f"slope{views}")[...] = 3
    assert_close(pullback((None, weights))[0], slope * weights)


def test_peeling_an_array_in_a_loop_keeps_its_path_short():
    def peeled(x):
        total = 0
        while len(x):
            total, x = total + x[0] * len(x), x[1:]
            assert len(x._index.steps) == 1
        return total

    assert_close(dr.grad(peeled)(np.ones(50)), np.arange(50.0, 0, -1))


def test_taking_from_no_rows_checks_no_index(mode):
    x = np.ones((0, 1))
    assert mode(lambda x: xp.take(x, [0, 5], 1))(x).shape == np.take(x, [0, 5], 1).shape
