"""vmap gives what a Python loop gives, or raises."""

import dataclasses
import functools
import pickle
import random
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import devicerules as dr
import devicerules.numpy as xp
from devicerules_gpu.devices.strict import counting
from support import assert_close, finite_differences, host, moved, normal

X, W = normal(5, 3), normal(3, 3, seed=1)


def loop(f, *batches):
    return np.stack([f(*example) for example in zip(*batches)])


def layer(x, w):
    return xp.tanh(w @ x)


def test_axes_in_and_out(device, mode):
    x, w = moved([X, W], device)
    expected = np.tanh(X @ W.T)
    assert_close(mode(dr.vmap(layer, (0, None)))(x, w), expected)
    assert_close(mode(dr.vmap(layer, (-1, None), out_axes=1))(x.T, w), expected.T)
    assert_close(mode(dr.vmap(lambda x, w: x * w))(x, w=x), X * X)


@dataclasses.dataclass
class Pair:
    x: object
    w: object


def test_trees_of_axes(mode):
    def f(tree, pair, name):
        return {"y": layer(tree["x"], tree["w"]) + pair.x @ pair.w, "shared": tree["w"] * 2, "name": name}

    mapped = dr.vmap(f, ({"w": None, "x": 0}, Pair(1, None), 0), {"name": 0, "shared": None, "y": -1})
    found = mode(mapped)({"x": X, "w": W}, Pair(X.T, W), "a")
    assert_close(found["y"], (np.tanh(X @ W.T) + X @ W).T)
    assert_close(found["shared"], 2 * W)
    assert found["name"] == "a"


def test_an_ensemble_of_objects():
    model = types.SimpleNamespace(w=np.stack([W, 2 * W]), name="m")
    found = dr.vmap(lambda model, x: layer(x, model.w), (0, None))(model, X[0])
    assert_close(found, [np.tanh(W @ X[0]), np.tanh(2 * W @ X[0])])


def test_results_that_do_not_vary_are_repeated_in_arrays_of_their_own(mode):
    found = mode(dr.vmap(lambda x: (1.5, 2, W, xp.ones(2), x, None)))(X)
    assert [np.shape(x) for x in found] == [(5,), (5,), (5, 3, 3), (5, 2), (5, 3), ()]
    assert found[1].dtype == int and found[5] is None
    assert all(x.flags.writeable and not np.shares_memory(x, X) and 0 not in x.strides for x in found[:5])


@pytest.mark.parametrize("size", [0, 1])
def test_small_batches(size, mode):
    def f(x):
        return xp.sum(dr.special.softmax(layer(x, W))[xp.argsort(x)[:2]])

    assert_close(mode(dr.vmap(dr.grad(f)))(X[:size]), loop(dr.grad(f), X)[:size])


def test_nested_with_a_captured_example(device, mode):
    def distances(a, b):
        return dr.vmap(lambda x: dr.vmap(lambda y: xp.linalg.norm(x - y))(b))(a)

    def total(a):
        return np.linalg.norm(a[:, None] - W, axis=2).sum()

    a, b = moved([X, W], device)
    assert_close(mode(distances)(a, b), np.linalg.norm(X[:, None] - W, axis=2))
    assert_close(mode(dr.grad(lambda a, b: xp.sum(distances(a, b))))(a, b), finite_differences(total, X))


def test_the_launches_do_not_grow_with_the_batch():
    def loss(w, x, label):
        out = xp.zeros(3)
        out[label] = xp.linalg.solve(w, x)[0]
        return dr.special.logsumexp(layer(x, w) + out) - x[label]

    def launches(size):
        arguments = moved([W, normal(size, 3), np.arange(size) % 3], "strict")
        with counting() as counts:
            dr.vmap(dr.grad(loss), (None, 0, 0))(*arguments)
        assert not counts.downloads
        return counts.launches

    assert launches(4) == launches(400)


# Writes


def test_writes_at_each_examples_own_places(device, mode):
    def f(x, k):
        out = xp.zeros((3, 3))
        out[k] = x
        out[:, 0] += x[k]
        xp.add.at(out, (k, xp.stack([k, k])), 1.0)
        out[out > 1.5] = 0
        return out * out[1]

    k = np.array([0, 1, 2, -1, 1])
    assert_close(mode(dr.vmap(f))(*moved([X, k], device)), loop(f, X, k))


@pytest.mark.parametrize("ufunc", ["add", "multiply", "maximum"])
def test_a_large_update_of_shared_values_at_each_examples_places(ufunc):
    def f(v, k):
        out = xp.ones(1 << 17)
        getattr(xp, ufunc).at(out, k, v)
        return xp.sum(out)

    v, k = np.array([2.0, 3.0]), np.array([[0, 0], [1, 5]])
    assert_close(dr.vmap(dr.grad(f), (None, 0))(v, k), loop(lambda k: dr.grad(f)(v, k), k))


def test_a_write_to_an_example_reaches_the_caller(mode):
    def double_the_first(x):
        x[0] *= 2
        return x.sum()

    found, expected = X.copy(), X.copy()
    assert_close(mode(dr.vmap(double_the_first, 1))(found), loop(double_the_first, expected.T))
    assert_close(found, expected)


def test_an_example_of_a_vector_is_a_scalar():
    def f(x):
        y = x
        y += 1
        return x

    assert_close(dr.vmap(f)(X[0].copy()), X[0])


def test_an_example_has_its_order_in_memory():
    def f(x):
        y = x * 1
        y.reshape(-1)[0] = 7  # a view only if y is in C's order
        return y

    batch = normal(4, 3, 2).transpose(0, 2, 1)
    assert_close(dr.vmap(f)(batch), loop(f, batch))


STEPS = [
    lambda y, x, k: y.__setitem__(k, xp.sin(x[0])),
    lambda y, x, k: y.__setitem__((slice(None), 1), x * y[k]),
    lambda y, x, k: y.T[1:].__imul__(xp.cos(x)),
    lambda y, x, k: y.__iadd__(xp.outer(x, y[0])),
    lambda y, x, k: xp.maximum.at(y, (xp.stack([k, k - 1]), 2), x[:2]),
    lambda y, x, k: y.reshape(-1)[::2].__isub__(xp.max(y)),
    lambda y, x, k: y.__setitem__(0, dr.checkpoint(dr.special.log_softmax)(y[2] * x)),
    lambda y, x, k: y.__setitem__(..., xp.where(x > 0, y @ y / 3, y.T)),
]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=5), st.tuples(*[st.sampled_from([0, None])] * 2))
def test_random_programs(steps, axes):
    def f(scale, w, x, k):
        y = w.copy()
        for step in steps:
            step(y, x, k)
        return scale * xp.sum(xp.sin(y))

    scales, x, k = (
        np.arange(1.0, 6),
        X if axes[0] == 0 else X[0],
        np.arange(5) % 3 if axes[1] == 0 else np.array(2),
    )

    def looped(w):
        return loop(
            lambda *each: f(each[0], w, *each[1:]), scales, np.broadcast_to(x, (5, 3)), k + np.zeros(5, int)
        )

    def total(w):
        return xp.sum(dr.vmap(f, (0, None, *axes))(scales, w, x, k))

    expected = finite_differences(lambda w: looped(w).sum(), W)
    assert_close(total(W), looped(W).sum())
    assert_close(dr.grad(total)(W), expected, 1e-5, 1e-6)
    assert_close(dr.jvp(total, (W,), (W,))[1], np.sum(expected * W), 1e-5, 1e-5)
    assert_close(dr.vmap(dr.grad(f, 1), (0, None, *axes))(scales, W, x, k).sum(0), expected, 1e-5, 1e-6)


# Rules that are not the formula's own derivative

halved = dr.custom_rule(
    lambda x, w: xp.sin(x) * w, lambda g, y, x, w: (0.5 * g * w * xp.cos(x), g * xp.sin(x))
)


def test_a_custom_rule_holds_inside_and_outside(device, mode):
    def total(x, w):
        return xp.sum(dr.vmap(halved, (0, None))(x, w))

    x, w = moved([X, W[0]], device)
    slopes = 0.5 * W[0] * np.cos(X)
    assert_close(mode(dr.vmap(dr.grad(lambda x, w: xp.sum(halved(x, w))), (0, None)))(x, w), slopes)
    by_x, by_w = mode(dr.grad(total, (0, 1)))(x, w)
    assert_close(by_x, slopes)
    assert_close(by_w, np.sin(X).sum(0))
    assert_close(mode(lambda x, w: dr.jvp(total, (x, w), (x, None))[1])(x, w), np.sum(slopes * X))
    twice = dr.grad(lambda x, w: xp.sum(dr.grad(total)(x, w)))
    assert_close(mode(twice)(x, w), -0.5 * W[0] * np.sin(X))
    nested = dr.grad(lambda x, w: xp.sum(dr.vmap(total, (0, None))(xp.stack([x, x]), w)))
    assert_close(mode(nested)(x, w), 2 * slopes)


def test_a_custom_rule_may_capture_an_example_only_beside_another():
    def f(x, c):
        return dr.custom_rule(lambda x: x * c, lambda g, y, x: (2 * g * c,))(x)

    assert_close(dr.grad(lambda x: xp.sum(dr.vmap(f)(x, X)))(X), 2 * X)
    with pytest.raises(dr.Error, match="not among its arguments"):
        dr.grad(lambda x: xp.sum(dr.vmap(f, (None, 0))(x, X)))(X[0])


@pytest.mark.parametrize("device", ["mlx"], indirect=True)
def test_rules_hold_under_mlxs_own_transforms(device):
    import mlx.core as mx

    x, w = moved([X.astype("f"), W[0].astype("f")], device)
    slopes = 0.5 * W[0] * np.cos(X)
    total = lambda x: dr.vmap(halved, (0, None))(x, w).sum()  # noqa: E731
    assert_close(mx.grad(total)(x), slopes, 1e-5, 1e-6)
    assert_close(mx.jvp(total, [x], [x])[1][0], np.sum(slopes * X), 1e-5, 1e-6)
    for f in (xp.linalg.norm, xp.std):
        assert_close(mx.grad(lambda x, f=f: dr.vmap(f)(x).sum())(mx.zeros((2, 2))), np.zeros((2, 2)))
    captured = mx.grad(lambda w: dr.vmap(lambda x: dr.special.logsumexp(x * w))(x).sum())(w)
    assert_close(captured, np.sum(scipy.special.softmax(X * W[0], 1) * X, 0), 1e-5, 1e-6)


def test_stop_gradient_and_masks_hold_from_outside(mode):
    def f(x):
        return xp.where(x[0] > 0, xp.linalg.norm(xp.sqrt(x[:1])), 0) + xp.sum(x * dr.stop_gradient(x))

    assert_close(mode(dr.grad(lambda x: xp.sum(dr.vmap(f)(x))))(X), loop(dr.grad(f), X))


@pytest.mark.parametrize("f", [lambda x: xp.linalg.norm(x) ** 2, lambda x: xp.sum(abs(x) ** 2)])
def test_a_squared_length_has_its_curvature_at_zero(f):
    zeros = np.zeros((2, 3))
    assert_close(dr.vmap(dr.hessian(f))(zeros), [2 * np.eye(3)] * 2)
    assert_close(dr.hessian(lambda x: xp.sum(dr.vmap(f)(x)))(zeros).reshape(6, 6), 2 * np.eye(6))


def test_a_pullback_outlives_the_batch_and_serves_threads():
    _, pullback = dr.vjp(dr.vmap(dr.special.softmax), X)
    seeds = [normal(5, 3, seed=k) for k in range(16)]
    reference = dr.vjp(lambda x: dr.special.softmax(x, axis=1), X)[1]
    with ThreadPoolExecutor(4) as pool:
        assert_close(np.array(list(pool.map(pullback, seeds))), list(map(reference, seeds)))
    assert_close(dr.vmap(pullback)(np.stack(seeds))[0], [reference(seed)[0] for seed in seeds])


def test_a_checkpoint_inside_forgets():
    def sines(wrap):
        loss = dr.value_and_grad(lambda x: xp.sum(dr.vmap(wrap(lambda x: xp.sin(xp.sin(x))))(x)))
        return str(dr.explain(loss, moved(X, "strict"))).count("sin ->")

    assert (sines(lambda f: f), sines(dr.checkpoint)) == (2, 3)


# The host


def test_the_matcher_and_segments(device, mode):
    costs, index = normal(4, 3, 5), np.array([[0, 1, 1], [2, 2, 0], [1, 1, 1], [0, 1, 2], [2, 0, 2]])
    found = host(mode(dr.vmap(dr.linear_sum_assignment))(moved(costs, device)))
    assert np.stack(found, 1).tolist() == loop(scipy.optimize.linear_sum_assignment, costs).tolist()
    for f in (dr.segment_softmax, dr.scatter, lambda *xs, size: dr.scatter_max(*xs, size=size)[0]):
        each = lambda x, k, f=f: f(x, k, size=3)  # noqa: E731
        assert_close(mode(dr.vmap(each))(*moved([X, index], device)), loop(each, X, index))


def test_a_callback_is_called_for_each_example(mode):
    seen = []

    def rank(x, w):
        seen.append(x)
        return np.argsort(x * w)

    f = dr.vmap(
        dr.vmap(lambda x, w: dr.host_callback(rank, x, w, like=np.zeros(3, int)), (None, 0)), (0, None)
    )
    assert mode(f)(X, W).tolist() == np.argsort(X[:, None] * W).tolist()
    assert sorted(map(list, seen)) == sorted(3 * X.tolist())
    assert_close(dr.vmap(lambda x: dr.host_callback(np.median, x))(X), np.median(X, 1))


def test_debug_names_the_operation():
    with dr.debug(), pytest.raises(dr.Error, match="sqrt gave NaN"):
        dr.vmap(dr.grad(lambda x: xp.sum(xp.sqrt(x))))(X)


def test_it_can_be_pickled_and_an_example_printed():
    assert_close(pickle.loads(pickle.dumps(dr.vmap(layer, (0, None))))(X, W), np.tanh(X @ W.T))
    assert dr.vmap(repr)(X) == "Tracer(float64[3] on cpu)"


# Refusals


def writes_to_the_second(x, w):
    w[0] = 1
    return x


def fills_a_plain_array(x):
    out = np.zeros(3)
    out[:] = x
    return out


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: dr.vmap(layer)(X, W), "different numbers of examples: 5, 3"),
        (lambda: dr.vmap(layer, None)(X, W), "no array to map over"),
        (lambda: dr.vmap(layer, (0,))(X, W), r"entries \[0\] where the tuple has \[0, 1\]"),
        (lambda: dr.vmap(layer, (2, None))(X, W), "axis 2 of an argument of shape"),
        (lambda: dr.vmap(layer)(X, 2.0), r"shape \(\)"),
        (lambda: dr.vmap(layer, "0")(X, W), "neither an integer nor None"),
        (lambda: dr.vmap(xp.sin, 0, None)(X), "differs between examples"),
        (lambda: dr.vmap(xp.sin, 0, 2)(X), "out_axes names axis 2"),
        (lambda: dr.vmap(lambda x: x)(np.array(["a", "b"])), "holds no numbers"),
        (lambda: dr.vmap(lambda x: x if x[0] > 0 else -x)(X), "differs between the examples"),
        (lambda: dr.vmap(lambda x: x[x > 0])(X), "differs between the examples"),
        (lambda: dr.vmap(lambda x: float(x[0]))(X), "differs between the examples"),
        (lambda: dr.vmap(lambda k: W[k])(np.arange(3)), "differs between the examples"),
        (lambda: dr.vmap(fills_a_plain_array)(X), "differs between the examples"),
        (lambda: dr.vmap(lambda x, k: x[k])(X, np.arange(5)), "index 3 is out of bounds"),
        (lambda: dr.vmap(writes_to_the_second, (0, None))(X, W.copy()), "examples share"),
        (lambda: dr.vmap(lambda x: dr.host_callback(np.sin, x))(X[:0]), "empty batch"),
        (lambda: dr.vmap(lambda x: dr.host_callback(lambda x: x[x > 0], x))(X), "differ in shape"),
    ],
)
def test_bad_input_names_the_line(call, message):
    with pytest.raises(dr.Error, match=message) as caught:
        call()
    assert __file__ in str(caught.value)


@pytest.mark.parametrize("term", [lambda w, x: w * x, lambda w, x: w])
@pytest.mark.parametrize("outer", [dr.grad, dr.compile, lambda f: lambda w: dr.vmap(f)(w[None])])
def test_a_write_to_a_captured_tracer(term, outer):
    def loss(w):
        total = w * 0

        def f(x):
            total[...] += term(w, x)
            return x * total

        return dr.vmap(f)(X).sum()

    with pytest.raises(dr.Error, match="from outside"):
        outer(loss)(W[0])


def test_a_write_to_an_argument_that_has_another_name():
    batch = X.copy()
    with pytest.raises(dr.Error, match="another name"):
        dr.vmap(lambda x: x.__imul__(2) + batch[0])(batch)
    assert_close(batch, X)


def test_what_a_function_does_to_an_object():
    def assigns(model, x):
        model.w = 0.9 * model.w + x

    def writes(model, x):
        model.w *= 2
        model.name = "written"

    for f, axis in [(assigns, 0), (assigns, None), (writes, None)]:
        model = types.SimpleNamespace(w=X.copy(), name="")
        with pytest.raises(dr.Error, match="examples share"):
            dr.vmap(f, (axis, 0))(model, X)
        assert model.w.tolist() == X.tolist()
    dr.vmap(writes)(model, X)
    assert (model.w.tolist(), model.name) == ((2 * X).tolist(), "written")


def test_an_example_that_escapes():
    kept = []
    dr.vmap(lambda x: kept.append(x) or x)(X)
    for use in (lambda x: x + 1, np.asarray, dr.grad(xp.sum), dr.compile(xp.sum), dr.vmap(xp.sin)):
        with pytest.raises(dr.Error, match="vmap had ended"):
            use(kept[0])


class Dropout:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __call__(self, x):
        return x * self.mask()

    def mask(self):
        return self.rng.random(3) < 0.5


RNG = np.random.default_rng(0)
SETTINGS = types.ModuleType("settings")
SETTINGS.rng = np.random.default_rng(0)
FROZEN = scipy.stats.norm()
FROZEN.random_state = np.random.default_rng(0)


class Noise:
    source = np.random.default_rng(0)

    @staticmethod
    def draw():
        return Noise.source.normal()

    @property
    def value(self):
        return self.source.normal()


@functools.cache
def cached_generator():
    return np.random.default_rng(0)


cached_generator()


@pytest.mark.parametrize(
    "f",
    [
        Dropout(),
        Dropout().__call__,
        dr.grad(lambda x: xp.sum(x * RNG.random(3))),
        lambda x: x + np.random.rand(3),
        lambda x: x + random.random(),
        lambda x, draw=RNG.normal: x + draw(),
        lambda x: x + SETTINGS.rng.normal(),
        lambda x: x + Noise.draw(),
        lambda x: x + Noise().value,
        lambda x: x + cached_generator().normal(),
        lambda x: x + FROZEN.rvs(),
        lambda x: x + scipy.stats.norm.rvs(),
        functools.partial(lambda rng, x: x + rng.normal(), RNG),
    ],
)
def test_examples_do_not_share_random_numbers(f):
    with pytest.raises(dr.Error, match="draws random numbers"):
        dr.vmap(f)(X)


def test_a_generator_that_is_seeded_inside_gives_each_example_the_same():
    def f(x):
        return x + np.random.default_rng(0).random(3)

    assert_close(dr.vmap(f)(X), loop(f, X))
