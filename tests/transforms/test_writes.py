"""A write to a plain array, made after a derivative has used it, never changes that derivative."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from support import assert_close, finite_differences

X = np.array([0.5, -1.0, 2.0])
LARGE = 30_000


def squares_then(write):
    def loss(x):
        total = xp.sum(x * x)
        write()
        return total

    return loss


@pytest.mark.parametrize(
    "view", [lambda a: a, lambda a: a[::-1], lambda a: a.reshape(2, -1).T, lambda a: a[2:]]
)
@pytest.mark.parametrize("through", ["argument", "base", "sibling"])
@pytest.mark.parametrize("size", [6, LARGE])
def test_an_argument_that_is_overwritten_by_another_name(view, through, size):
    base = np.ones(size)
    names = {"base": base, "argument": view(base), "sibling": base[:]}
    gradient = dr.grad(squares_then(lambda: names[through].fill(3)))
    if size == LARGE:
        with pytest.raises((ValueError, dr.Error), match=r"read-only|overwritten"):
            gradient(names["argument"])
    else:
        assert (gradient(names["argument"]) == 2).all()
    assert all(each.flags.writeable for each in names.values())


def test_threads_share_a_large_argument():
    x = np.ones(LARGE)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(dr.grad(lambda x: xp.sum(x * x)), [x, x[:], x[::-1]] * 20))
    assert all((gradient == 2).all() for gradient in found) and x.flags.writeable


def test_a_large_tangent_is_held_too():
    tangent = np.ones(LARGE)
    with pytest.raises(ValueError, match="read-only"):
        dr.jvp(lambda x: tangent.fill(0) or xp.sum(x), (np.ones(LARGE),), (tangent,))


def test_a_write_to_one_of_two_arguments_that_overlap_is_refused():
    def loss(a, b):
        a[1] = 0
        return xp.sum(a) + xp.sum(b)

    x = X.copy()
    with pytest.raises(dr.Error, match="shares memory"):
        dr.gradient(loss, x[:2], x[1:])
    assert_close(dr.gradient(loss, x[:2], x[2:])[0], [1, 0])


def test_a_captured_array_that_another_thread_used():
    w = np.ones(3)

    def loss(x):
        with ThreadPoolExecutor(1) as pool:
            product = pool.submit(lambda: x * w).result()
        w.fill(7)
        return xp.sum(product)

    assert_close(dr.grad(loss)(X), np.ones(3))


@pytest.mark.parametrize(
    "wrap",
    [
        dr.checkpoint,
        lambda f: dr.custom_rule(f, lambda g, result, x, by: (g * by,)),
    ],
    ids=["checkpoint", "custom_rule"],
)
def test_a_buffer_that_is_used_again(wrap):
    scaled, buffer = wrap(lambda x, by: x * by), np.empty(3)

    def loss(x):
        return sum(xp.sum(scaled(x, by=np.multiply(X, k, out=buffer))) for k in (1, 2, 4))

    assert_close(dr.grad(loss)(np.zeros(3)), 7 * X)


@pytest.mark.filterwarnings("ignore:compile")
def test_a_checkpoint_runs_again_with_the_same_noise(mode):
    rng = np.random.default_rng(0)
    dropout = dr.checkpoint(lambda x: x * (rng.random(50) < 0.5))
    outer = dr.checkpoint(lambda x: dropout(x) * rng.random(50))
    step = mode(dr.grad(lambda x: (xp.sum(y := outer(x)), y), has_aux=True))
    (first, y), (second, _) = step(np.ones(50)), step(np.ones(50))
    assert_close(first, y)
    assert 0 < np.count_nonzero(first) < 50 and not np.array_equal(first, second)


@pytest.mark.parametrize("change", [lambda kept, y: kept[0].append(y), lambda kept, y: kept[1].update(y=y)])
def test_a_checkpoint_may_hand_out_values_in_a_container(change):
    def loss(x):
        kept = [], {}
        y = dr.checkpoint(lambda x, kept: change(kept, x * x * 1) or 2 * x)(x, kept)
        return xp.sum(y) + xp.sum(sum([*kept[0], *kept[1].values()]))

    assert_close(dr.grad(loss)(X), 2 + 2 * X)


def write_to_the_argument(block):
    def loss(x):
        x = x * 1
        results = block(x)
        x[0] = 5 * x[1]
        return sum(xp.sum(y * y) for y in results)

    return loss


def write_to_a_result(block):
    def loss(x):
        x = x * 1
        first, second = block(x)
        first *= 3
        return xp.sum(x * x) + xp.sum(first) + xp.sum(second * second)

    return loss


SHARING = {
    "the argument": lambda x: (x, 2 * x),
    "views of the argument": lambda x: (x[:2], x[::-1]),
    "one result twice": lambda x: (y := xp.sin(x), y),
    "views of one result": lambda x: ((y := xp.sin(x))[:2], y[1:]),
}


@pytest.mark.parametrize("block", SHARING.values(), ids=SHARING)
@pytest.mark.parametrize("program", [write_to_the_argument, write_to_a_result])
def test_a_checkpoints_results_share_what_they_do_without_it(block, program, mode):
    value, gradient = mode(dr.value_and_grad(program(dr.checkpoint(block))))(X)
    assert_close(value, program(block)(X))
    assert_close(gradient, finite_differences(program(block), X), atol=1e-6)


@pytest.mark.parametrize("block", SHARING.values(), ids=SHARING)
@pytest.mark.parametrize("program", [write_to_the_argument, write_to_a_result])
@pytest.mark.parametrize(
    "wrap",
    [lambda f: dr.custom_rule(f, lambda *_: (None,)), lambda f: lambda x: dr.stop_gradient(f(x))],
    ids=["custom_rule", "stop_gradient"],
)
def test_results_with_another_derivative_share_nothing(block, program, wrap, mode):
    expected = program(lambda x: [y.copy() for y in block(x)])(X)
    assert_close(program(wrap(block))(X), expected)
    assert_close(mode(dr.value_and_grad(program(wrap(block))))(X)[0], expected)


@pytest.mark.parametrize("change", [lambda x, log: x.fill(0), lambda x, log: log.append(1)])
def test_a_custom_rules_function_may_not_change_its_arguments(change, mode):
    f = dr.custom_rule(lambda x, log: change(x, log) or x + 1, lambda g, *_: (g, []))
    with pytest.raises((ValueError, dr.Error), match=r"read-only|changed one of its arguments"):
        mode(dr.grad(lambda x: xp.sum(f(x * 1, []))))(X)
