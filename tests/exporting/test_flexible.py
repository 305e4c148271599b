"""One export serves every size of a flexible axis, or refuses: at the export, or at the call."""

import functools
import inspect
import math
import os
import random

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
import namespace_cases
from exporting.runtimes import RunError, assert_same, exported, inputs_of
from support import normal

each_format = pytest.mark.parametrize("format_name", ["onnx", "coreml", "c"])
SCALE = int(os.environ.get("DEVICERULES_TEST_SCALE", "1"))
ROWS = ({0: "n"},)
TABLE = normal(40, 3, seed=5)


def sizes_for(format_name, *sizes):
    return [n for n in sizes if n or format_name != "coreml"]


def written(x):
    y = xp.zeros((len(x) + 1, 3))
    y[1:] = x
    y[::2] *= 2
    y[-1, 0] = len(x)
    return y


def recurrent(x):
    return dr.scan(lambda h, row: (xp.tanh(h * row + 1), h), xp.ones(3), x)


def halved(x):
    return dr.while_loop(lambda y: xp.sum(y * y) > 0.1, lambda y: y / 2, x)


@dr.differentiable
def plain(x):
    total, out = 0.0, np.zeros(len(x))
    for i in range(len(x)):
        total += x[i, 0] if x[i, 1] > 0 else math.sin(x[i, 2])
        out[i] = total / math.sqrt(x.shape[0])
    if len(x) > 6:
        out = out * float(len(x))
    for row in x:
        total += row.sum()
    return out, total * max(len(x) / 4, 1.0), (1.0 if len(x) else 2.0) * np.arange(len(x))


@dr.differentiable
def windows(x):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = x[:i].sum() + x[i - 1 : i + 1].sum() + x[-i:, 0].mean()
        y[:i] += x[:i, 1] * y[i]
    return y, x[x > 0].sum()


@dr.differentiable
def guarded(x):
    if len(x) == 0:
        return np.zeros(3)
    return x.max(0) + x[-1] + dr.cond(len(x) > 3, lambda: x[3, ::-1], lambda: x.sum(0))


def gradient_of(f):
    return dr.grad(lambda x: sum(xp.sum(xp.sin(y)) for y in f(x)))


AT_ANY_SIZE = {
    "arithmetic": lambda x: (x * len(x), x / max(x.shape[0], 1) ** 0.5, x.size, len(x) // 2, np.sqrt(len(x))),
    "comparisons": lambda x: (
        xp.where(len(x) > 4, x, 0),
        dr.cond(len(x) % 2, xp.sin, xp.cos, x),
        len(x) >= 0,
    ),
    "slices": lambda x: (
        x[1:] - x[:-1],
        x[:5],
        x[-3:],
        x[::-2],
        x[2:-2:3],
        x[: len(x) // 2],
        x[len(x) // 2 :],
    ),
    "shapes": lambda x: (x.reshape(-1), xp.concatenate([x, x]).T.reshape(2, -1), xp.tile(x, (2, 1)), x[None]),
    "new arrays": lambda x: (
        xp.eye(len(x)),
        xp.arange(1, len(x), 2),
        xp.linspace(0, 1, len(x)),
        xp.tril(x @ x.T),
    ),
    "reductions": lambda x: (
        x.sum(0),
        x.prod(),
        x.max(0, initial=-9),
        (x > 0).all(0),
        xp.cumsum(x, 0),
        x.T @ x,
    ),
    "sorting": lambda x: (xp.sort(x, 0), xp.argsort(xp.round(x), 0), xp.searchsorted(xp.sort(x[:, 0]), x)),
    "systems": lambda x: (xp.linalg.solve(a := x @ x.T + xp.eye(len(x)), x), xp.linalg.cholesky(a)),
    "written": written,
    "vmap": lambda x: dr.vmap(dr.grad(lambda row: xp.sum(row[::-1] * xp.exp(row))))(x),
    "jacobian": dr.jacobian(lambda x: xp.sin(x[:, 0]) * x.sum()),
    "scan": recurrent,
    "scan's gradient": gradient_of(recurrent),
    "fori_loop": lambda x: dr.fori_loop(1, len(x), lambda i, s: s * 0.5 + x[i] * x[i - 1], xp.zeros(3)),
    "while_loop's gradient": gradient_of(lambda x: [halved(x)]),
    "plain": plain,
    "guarded": guarded,
    "builtins": lambda x: (
        max(len(x), 1.0) * 1.0,
        min(len(x) / 2, 2) * 1.0,
        max(n for n in x.shape),
        round(len(x), -1),
    ),
    "padded": lambda x: xp.pad(x, ((0, -len(x) % 4), (0, 0))),
    "einops": lambda x: pytest.importorskip("einops").rearrange(x * 1, "n d -> d n"),
    "windows": windows,
    "plain's gradient": gradient_of(plain),
}


@each_format
@pytest.mark.parametrize("name", AT_ANY_SIZE)
def test_at_any_size(format_name, name, tmp_path):
    f = AT_ANY_SIZE[name]
    run = exported(format_name, tmp_path, f, normal(3, 3), dynamic=ROWS)
    for n in sizes_for(format_name, 0, 1, 2, 3, 4, 7, 37):
        assert_same(run, f, normal(n, 3, seed=n))


@pytest.mark.parametrize("format_name", ["onnx", "c"])  # Core ML has no operations on bits
def test_the_bits_of_a_length(format_name, tmp_path):
    def f(x):
        return x * (len(x) | 1)

    run = exported(format_name, tmp_path, f, normal(3, 3), dynamic=ROWS)
    for n in (2, 3, 4):
        assert_same(run, f, normal(n, 3))


@each_format
@pytest.mark.parametrize(
    "f, example, good, bad",
    [
        (lambda x: (x.mean(0), x.var(0, ddof=1), x[2], x[-1]), 4, [3, 9], [2]),
        (lambda x: x[:3] * TABLE[:3], 4, [3, 9], [2]),
        (lambda x: x + xp.asarray(TABLE)[: len(x)], 4, [1, 40], [41]),
        (lambda x: x[::2] + x[1::2], 4, [2, 10], [5]),
        (lambda x: x.reshape(len(x) // 4, 4, 3).sum(1), 4, [4, 12], [6]),
        (lambda x: xp.fft.rfft(x, axis=0), 1, [1, 2, 45], [0]),
        (lambda x: x.reshape(-1, 2, 3), 6, [2, 4], [3]),
        (lambda x: xp.cov(x) * xp.fft.fftfreq(len(x)), 4, [2, 5], [1]),
        (lambda x: x.max(0), 1, [1, 5], [0]),
    ],
)
def test_a_size_that_the_trace_did_not_allow_for_is_refused(format_name, f, example, good, bad, tmp_path):
    run = exported(format_name, tmp_path, f, normal(example, 3), dynamic=ROWS)
    for n in good:
        assert_same(run, f, normal(n, 3))
    for n in bad:
        with pytest.raises(RunError):
            run(normal(n, 3))


@each_format
def test_what_the_function_raises_fails_the_call(format_name, tmp_path):
    @dr.differentiable
    def f(x):
        if x.min() < 0:
            raise ValueError("negative")
        return np.sqrt(x)

    run = exported(format_name, tmp_path, f, np.ones(2), dynamic=ROWS)
    assert_same(run, f, np.arange(5.0))
    with pytest.raises(RunError):
        run(np.arange(5.0) - 1)


def swallowed(x):
    try:
        return x * float(len(x))
    except TypeError:
        return x


def probing(x):
    try:
        return x[7]
    except IndexError:
        return x[0]


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * 2 if len(x) > 10**9 else x,
        lambda x: x * 2 if x.shape[0] == 7 else x,
        lambda x: x * 2 if x.shape[0] % 2 else x,
        lambda x: x * 2 if x.size else x,
        lambda x: x * 2 if x.shape == (3, 3) else x,
        lambda x: sum(x[k] for k in range(len(x))),
        lambda x: sum(row for row in x),
        lambda x: x / math.sqrt(len(x)),
        lambda x: x + np.zeros(x.shape),
        lambda x: x[:, 0] + np.arange(len(x)),
        lambda x: x * len([0] * len(x)),
        lambda x: x * {3: 2.0}.get(len(x), 1.0),
        lambda x: x + TABLE[:3],
        lambda x: x + x.T,
        lambda x: x[:, :1].squeeze(),
        lambda x: x.reshape(9),
        lambda x: xp.array_equal(x, x.T),
        lambda x: xp.arange(0, len(x), 0.5),
        swallowed,
        probing,
    ],
)
def test_what_cannot_stay_flexible_names_its_line(f, tmp_path):
    line = f.__code__.co_firstlineno + 2 * (f in (swallowed, probing))
    with pytest.raises(dr.Error, match=f"test_flexible.py:{line}:"):
        dr.export(f, normal(3, 3), path=tmp_path / "f.c", dynamic=ROWS)
    assert not list(tmp_path.iterdir())
    assert inspect.isbuiltin(len) and inspect.isbuiltin(max)


def segments(x, edges):
    scores, count = x[edges[0]] * x[edges[1]], len(x)
    reduced = [dr.scatter(scores, edges[1], size=count, reduce=how) for how in ("sum", "mean", "prod", "min")]
    return (
        *reduced,
        dr.segment_softmax(scores, edges[1], size=count),
        *dr.scatter_max(scores, edges[1], size=count),
    )


@each_format
@pytest.mark.parametrize(
    "f", [segments, dr.grad(lambda x, edges: sum(xp.sum(y**2) for y in segments(x, edges)[:-1]))]
)
def test_segments_that_are_empty_and_graphs_without_edges(format_name, f, tmp_path):
    def graph(nodes, edges):
        return normal(nodes, 2), np.random.default_rng(edges).integers(nodes, size=(2, edges))

    run = exported(format_name, tmp_path, f, *graph(2, 2), dynamic=({0: "nodes"}, {1: "edges"}))
    for edges in sizes_for(format_name, 0, 1, 5, 300):
        assert_same(run, f, *graph(9, edges))
    for bad in (9, -10):
        with pytest.raises(RunError):
            run(normal(9, 2), np.array([[0, 1], [1, bad]]))


@each_format
def test_maxima_keep_nan(format_name, tmp_path):
    def f(x, k):
        return dr.scatter(x, k, size=4, reduce="max"), x.reshape(2, -1).max(1), xp.min(x), xp.argmax(x)

    x, k = np.array([-1, np.nan, -3, -2, -np.inf, -5.0]), np.array([0, 0, 0, 1, 2, 1])
    assert_same(exported(format_name, tmp_path, f, x, k), f, x, k)


@each_format
def test_products_of_lengths_do_not_overflow(format_name, tmp_path):
    def f(x):
        return x.sum() / (len(x) * (len(x) - 1)) * 1e9, 1e14 / len(x) ** 3

    assert_same(exported(format_name, tmp_path, f, np.ones(3), dynamic=ROWS), f, np.ones(50_000))


@pytest.mark.parametrize("format_name", ["onnx", "c"])
def test_integers_are_reduced_exactly(format_name, tmp_path):
    def f(k):
        return k.sum(), k.prod(0), k.sum(0, dtype=np.int32), k.max(initial=0)

    k = np.array([[1700000000123456789, 3**20], [1, 3**15], [-3, 7]])
    run = exported(format_name, tmp_path, f, k, dynamic=ROWS)
    for n in (0, 2, 3):
        assert_same(run, f, k[:n])


def test_no_repeated_update_is_lost_on_several_threads(tmp_path):
    f, k = functools.partial(dr.scatter, size=3), np.arange(200_000) % 3
    run = exported("onnx", tmp_path, f, np.ones((4, 8), "f"), k[:4], dynamic=ROWS * 2)
    assert_same(run, f, np.ones((len(k), 8), "f"), k)


@pytest.mark.parametrize("format_name", ["onnx", "coreml"])
def test_axes_of_one_name_must_agree(format_name, tmp_path):
    run = exported(format_name, tmp_path, lambda x, y: x + y, normal(4), normal(4), dynamic=ROWS * 2)
    with pytest.raises(RunError):
        run(normal(1), normal(5))


@each_format
def test_images_of_any_size(format_name, tmp_path):
    first, second = normal(4, 2, 3, 3, dtype="f"), normal(4, 2, 2, 2, dtype="f")

    def f(x):
        x = dr.nn.max_pool2d(dr.nn.relu(dr.nn.conv2d(x, first, stride=2, padding=1)), 2)
        return [dr.nn.avg_pool2d(dr.nn.conv_transpose2d(x, second, stride=2), 3, 2, 1, ceil_mode=True)]

    for g in (f, gradient_of(f)):
        run = exported(
            format_name, tmp_path, g, normal(1, 2, 8, 8, dtype="f"), dynamic=({0: "n", 2: "h", 3: "w"},)
        )
        for shape in [(1, 2, 8, 8), (3, 2, 13, 6)]:
            assert_same(run, g, normal(*shape, dtype="f"))


@each_format
def test_attention_of_any_length(format_name, tmp_path):
    def f(x, labels):
        y = dr.nn.scaled_dot_product_attention(x, x, dr.nn.layer_norm(x, 4), is_causal=True)
        return dr.nn.cross_entropy(y.reshape(-1, 4), labels.reshape(-1))

    def batch(*shape):
        return normal(*shape, 4), np.arange(math.prod(shape)).reshape(shape) % 4

    run = exported(format_name, tmp_path, dr.value_and_grad(f), *batch(1, 4), dynamic=[{0: "n", 1: "t"}] * 2)
    for shape in [(1, 1), (3, 19)]:
        assert_same(run, dr.value_and_grad(f), *batch(*shape))


@pytest.mark.parametrize("format_name", ["onnx", "c"])
def test_random_numbers_have_the_same_bits(format_name, tmp_path):
    def f(x, key):
        return x + dr.random.normal(key, x.shape), dr.random.randint(key, x.shape, 0, 9), dr.random.split(key)

    run = exported(format_name, tmp_path, f, normal(3), dr.random.key(0), dynamic=({0: "n"}, None))
    assert_same(run, f, normal(21), dr.random.key(7), tolerance=1e-5)


# Each function of the namespace, with every axis of 3, 4 or 5 elements flexible

CALLS = namespace_cases.CALLS if SCALE > 1 else random.Random(0).sample(namespace_cases.CALLS, 25)
RESIZINGS = [{3: 6, 4: 9, 5: 20}, {3: 1, 4: 1, 5: 1}, {3: 2, 4: 2, 5: 2}, {3: 0, 4: 3, 5: 0}, {3: 5, 4: 0}]


def resized(x, lengths):
    y = np.resize(x, [lengths.get(n, n) for n in x.shape])
    if lengths and x.dtype.kind in "fc":
        y = y * np.random.default_rng(1).uniform(0.9, 1.1, y.shape)
        y = y + 3 * np.eye(y.shape[-1]) if x.shape[-2:] in ((3, 3), (4, 4)) else y
    return y


@each_format
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.filterwarnings("ignore")
def test_no_function_is_silently_wrong_at_another_size(format_name, call, tmp_path):
    f, arrays = namespace_cases.case(call, namespace_cases.OURS)
    dynamic = [{k: f"n{n}" for k, n in enumerate(x.shape) if n in (3, 4, 5)} for x in arrays]
    try:
        run = exported(format_name, tmp_path, f, arrays, dynamic=[dynamic])
    except dr.Error:
        assert not list(tmp_path.iterdir())
        return
    assert_same(run, f, arrays)
    for lengths in RESIZINGS:
        given = [resized(x, lengths) for x in arrays]
        try:
            f([x.copy() for x in given])
            run(*inputs_of(given))
        except (dr.Error, RunError, ValueError, IndexError):
            continue
        assert_same(run, f, given)
