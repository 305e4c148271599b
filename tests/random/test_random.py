"""`dr.random`: JAX's keys and bits, SciPy's distributions, and the same bits however it is run."""

import numpy as np
import pytest
import scipy.special
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import devicerules as dr
import devicerules.numpy as xp
from devicerules import random
from support import assert_close, host, moved, normal

KEY, MANY = random.key(7), 100_000
LOGITS = np.array([[0.5, -1, 2, -np.inf], [1e4, 1e4 + 1, 1e4, 1e4 - 1]], "f")
DRAWS = {
    "split": lambda key: random.split(key, (2, 3)),
    "fold_in": lambda key: random.fold_in(key, 2**40 + 5),
    "uniform": lambda key: random.uniform(key, (3, 37)),
    "uniform, between": lambda key: random.uniform(key, (111,), minval=-0.3, maxval=7.1),
    "uniform, float16": lambda key: random.uniform(key, (111,), xp.float16),
    "uniform, scalar": random.uniform,
    "normal": lambda key: random.normal(key, (1001,)),
    "normal, bfloat16": lambda key: random.normal(key, (111,), xp.bfloat16),
    "normal, complex": lambda key: random.normal(key, (11,), xp.complex64),
    "bernoulli": lambda key: random.bernoulli(key, 0.3, (111,)),
    "randint": lambda key: random.randint(key, (111,), -5, 1000),
    "randint, int64": lambda key: random.randint(key, (111,), -(2**62), 2**62 + 12345, xp.int64),
    "categorical": lambda key: random.categorical(key, xp.array(LOGITS, like=key), shape=(50, 2)),
    "permutation": lambda key: random.permutation(key, 50),
}


def assert_same_bits(found, expected):
    found, expected = np.asarray(host(found)), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", DRAWS)
def test_the_same_bits_on_every_device(name, device, mode):
    assert_same_bits(mode(DRAWS[name])(moved(KEY, device)), DRAWS[name](KEY))


@pytest.mark.mlx_kernels
@pytest.mark.parametrize("device", ["mlx"], indirect=True)
def test_the_same_bits_in_mlxs_kernels(device):
    assert_same_bits(
        dr.compile(DRAWS["uniform, between"])(moved(KEY, device)), DRAWS["uniform, between"](KEY)
    )


@pytest.mark.parametrize("name", DRAWS)
def test_a_batch_of_keys(name, device):
    keys = random.split(KEY, 3)
    assert_same_bits(dr.vmap(DRAWS[name])(moved(keys, device)), np.stack(list(map(DRAWS[name], keys))))


def test_a_key_in_a_loop(mode):
    def body(k, total):
        return total + random.normal(random.fold_in(KEY, k), (3,))

    expected = sum(random.normal(key, (3,)) for key in random.split(KEY, 20))
    assert_close(mode(lambda x: dr.fori_loop(0, 20, body, x))(np.zeros(3, "f")), expected, 1e-5, 1e-6)


def test_a_large_draw_begins_like_a_small_one(mode):
    assert_same_bits(mode(lambda key: random.normal(key, (1 << 20,)))(KEY)[:5], random.normal(KEY, (5,)))


@settings(max_examples=10)
@given(st.integers(0, 2**31 - 1))
def test_as_in_jax(seed):
    jax = pytest.importorskip("jax")
    ours, theirs = random.key(seed), jax.random.PRNGKey(seed)
    assert_same_bits(ours, theirs)
    assert_same_bits(random.split(ours, 5), jax.random.split(theirs, 5))
    assert_same_bits(random.fold_in(ours, seed), jax.random.fold_in(theirs, seed))
    assert_same_bits(random.uniform(ours, (3, 4)), jax.random.uniform(theirs, (3, 4), "float32"))
    assert_same_bits(random.permutation(ours, 30), jax.random.permutation(theirs, 30).astype("int32"))
    assert_close(random.normal(ours, (12,)), jax.random.normal(theirs, (12,), "float32"), 1e-4, 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_continuous_distributions(dtype):
    for found, law in [
        (random.uniform(KEY, (MANY,), dtype), scipy.stats.uniform()),
        (random.uniform(KEY, (MANY,), dtype, -2, 3), scipy.stats.uniform(-2, 5)),
        (random.normal(KEY, (MANY,), dtype), scipy.stats.norm()),
    ]:
        assert found.dtype == dtype
        assert scipy.stats.kstest(found, law.cdf).pvalue > 0.01
        assert scipy.stats.pearsonr(found[1:], found[:-1]).pvalue > 0.001


def test_a_normal_number_is_the_quantile_of_a_uniform_one():
    shares = random.uniform(KEY, (MANY,), np.float64)
    assert_close(random.normal(KEY, (MANY,), np.float64), scipy.special.ndtri(shares), 1e-10, 1e-14)


def follows(found, probabilities):
    counts, probabilities = (
        np.bincount(np.ravel(found), minlength=len(probabilities)),
        np.array(probabilities),
    )
    possible = probabilities > 0
    expected = probabilities[possible] / probabilities.sum() * counts.sum()
    return not counts[~possible].any() and scipy.stats.chisquare(counts[possible], expected).pvalue > 0.001


def test_discrete_distributions():
    assert follows(random.bernoulli(KEY, 0.03, (MANY,)), [0.97, 0.03])
    assert follows(random.randint(KEY, (MANY,), -3, 4) + 3, [1] * 7)
    assert follows(random.randint(KEY, (MANY,), 0, 256, np.uint8), [1] * 256)
    assert follows(random.randint(KEY, (MANY,), 0, 3 << 61, np.int64) >> 61, [1] * 3)
    for row, found in zip(LOGITS.astype(float), random.categorical(KEY, LOGITS, shape=(MANY, 2)).T):
        assert follows(found, scipy.special.softmax(row))
    orders = dr.vmap(lambda key: random.permutation(key, 3))(random.split(KEY, MANY))
    assert follows(3 * orders[:, 0] + orders[:, 1], 1 - np.eye(3).ravel())


def test_the_ends_of_a_range():
    assert random.uniform(KEY, (MANY,), xp.bfloat16).max() < 1
    assert random.uniform(KEY, (MANY,), minval=1e6, maxval=1e6 + 1).max() < 1e6 + 1
    assert random.bernoulli(KEY, np.array([0.0, 1.0]), (MANY, 2)).mean(0).tolist() == [0, 1]
    assert random.normal(KEY, (0, 3)).shape == (0, 3)


def test_draws_without_replacement():
    assert sorted(random.categorical(KEY, np.zeros(9), shape=(9,), replace=False)) == list(range(9))
    x = np.arange(60).reshape(3, 20)
    together, apart = (random.permutation(KEY, x, 1, independent) % 20 for independent in (False, True))
    assert (together == together[0]).all() and (apart != apart[0]).any()
    assert (np.sort(apart) == np.arange(20)).all()


def test_gradients(device, mode):
    def f(low, high, x):
        shuffled = random.permutation(KEY, x) * xp.arange(5, dtype="f")
        return xp.sum(random.uniform(KEY, (9,), minval=low, maxval=high)) + xp.sum(shuffled)

    found = mode(dr.grad(f, (0, 1, 2)))(
        *moved([np.array(1, "f"), np.array(3, "f"), normal(5, dtype="f")], device)
    )
    total = random.uniform(KEY, (9,)).sum()
    for x, expected in zip(found, (9 - total, total, np.argsort(random.permutation(KEY, 5)))):
        assert_close(x, expected, 1e-5)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_draw_needs_no_memory_of_its_own(target):
    def noisy(key, x):
        first, second = random.split(key)
        return xp.where(random.bernoulli(first, 0.9, x.shape), x, 0) + random.normal(second, x.shape)

    x = np.zeros(1 << 17, "f")
    plan = dr.explain(noisy, KEY, x, target=target)
    assert sum(buffer.size for buffer in plan.buffers) < 16


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: random.key(1.5), "one integer"),
        (lambda: random.key(2**64), "64 bits"),
        (lambda: random.normal(0, (3,)), "dr.random.key"),
        (lambda: random.normal(random.split(KEY)), "holds several"),
        (lambda: random.normal(KEY, (-1,)), "negative"),
        (lambda: random.uniform(KEY, (3,), int), "floating"),
        (lambda: random.uniform(KEY, (3,), minval=np.zeros(2)), "does not broadcast"),
        (lambda: random.randint(KEY, (3,), 0, 2**40), "out of range"),
        (lambda: random.randint(KEY, (3,), 0, 2.5), "integer"),
        (lambda: random.categorical(KEY, np.zeros(3), shape=(4,), replace=False), "at least 4"),
        (lambda: random.permutation(KEY, 2.5), "integer"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(dr.Error, match=words):
        call()
