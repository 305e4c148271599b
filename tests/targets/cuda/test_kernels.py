"""The CUDA kernels against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import devicerules as dr
import devicerules.numpy as xp
from devicerules_gpu.targets.cuda import schedule
from support import assert_close, host, normal

from ...compiler import grid_programs
from ...compiler import test_random_programs as random_programs
from .emulator import KernelFault


def compiled(device, f, *args):
    return host(dr.compile(lambda *args: f(xp, *args))(*dr.to_device(args, device)))


def check(device, f, *args, rtol=0.0, atol=0.0):
    """`f(xp, *args)` gives a list of arrays, with NumPy's dtypes and values."""
    for k, (found, expected) in enumerate(zip(compiled(device, f, *args), f(np, *args), strict=True)):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), k
        if rtol or atol:
            np.testing.assert_allclose(found, expected, rtol=rtol, atol=atol, err_msg=f"result {k}")
        else:
            np.testing.assert_array_equal(found, expected, err_msg=f"result {k}")


def integers(*shape, dtype=np.float32, seed=0):
    """Sums of these are exact in any order."""
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(dtype)


@pytest.mark.parametrize(
    "shape",
    [(5,), (70_001,), (3, 20_000), (20_000, 5), (300, 257), (33, 7), (9, 40, 70), (600, 9, 2), (5, 6, 7, 9)],
    ids=str,
)
def test_reductions_over_any_axes(device, shape):
    choices = dict.fromkeys([None, *range(len(shape)), tuple(range(0, len(shape), 2))])

    def f(xp, x):
        return [reduce(x, axis=axes) for axes in choices for reduce in (xp.sum, xp.max)] + [xp.sum(x.T, 0)]

    check(device, f, integers(*shape) - 20)


def test_reductions_of_random_shapes_and_layouts(device):
    @settings(max_examples=20)
    @given(st.lists(st.sampled_from([1, 2, 5, 17, 40]), min_size=1, max_size=3), st.data())
    def holds(shape, data):
        order = data.draw(st.permutations(range(len(shape))))
        axes = tuple(data.draw(st.sets(st.sampled_from(order), min_size=1)))
        step = data.draw(st.sampled_from([1, -1, 2]))

        def f(xp, x):
            y = xp.transpose(x, order)[::step] * 2
            return [y, xp.sum(y, axis=axes), xp.min(y, axis=0)]

        check(device, f, integers(*shape))

    holds()


@pytest.mark.parametrize("first_length", [None, 300])
def test_random_programs(device, first_length):
    def on_device(f):
        return lambda *inputs: host(dr.compile(f)(*dr.to_device(inputs, device)))

    @settings(max_examples=15 * random_programs.SCALE)
    @given(random_programs.programs(first_length))
    def holds(program):
        random_programs.check(*program, on_device)

    holds()


def test_arrays_in_parts(device):
    @settings(max_examples=5 * random_programs.SCALE)
    @given(grid_programs.programs([(37, 31), (400, 3), (12, 13, 14)]))
    def holds(program):
        program.check_value(np.float32, device)
        program.check_gradient(len(program.lines) % 2 + 1, device)

    holds()


def test_a_profile_has_each_launch(device):
    def f(x):
        return dr.fori_loop(0, 3, lambda _, x: xp.sin(x @ x), x)

    kernels = dr.profile(f, dr.to_device(normal(8, 8), device)).kernels
    (product,), (sine,) = ([x for x in kernels if word in x.name] for word in ("matmul", "sin"))
    assert (product.runs, product.operations, sine.runs, sine.bytes) == (3, 3 * 2 * 8**3, 3, 3 * 2 * 8 * 64)
    assert sine.lines == product.lines != []


def test_a_long_reduction_takes_two_stages_and_stays_accurate(device):
    x = np.full(400_000, 0.1, np.float32)
    assert len(dr.explain(xp.sum, x, target="cuda").steps) == 2
    assert_close(compiled(device, lambda xp, x: xp.sum(x), x), x.sum(dtype=np.float64), rtol=1e-6)


def test_a_large_elementwise_kernel_ends_at_the_right_place(device):
    check(device, lambda xp, x, y: [x * y + 1], integers(523, 511), integers(511))


def test_nan_infinity_and_ties_in_reductions(device):
    x = integers(4, 700)
    x[0, 333], x[1], x[2, 5] = np.nan, -np.inf, np.inf
    reductions = ["max", "min", "sum", "argmax", "argmin", "any", "all"]
    check(device, lambda xp, x: [getattr(xp, name)(x, axis=1) for name in reductions], x)


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
def test_integers_wrap_around_as_in_numpy(device, dtype):
    limits = np.iinfo(dtype)
    x = np.array([limits.min, limits.max, 0, 1, 7, limits.max - 3], dtype)

    def f(xp, x, y):
        arithmetic = [x + y, x - y, x * y, -x, abs(x), ~x, x & y, x | y, x ^ y, xp.maximum(x, y), xp.sign(x)]
        return [*arithmetic, x < y, x.astype("f8"), x.astype("i1"), x.astype(bool), xp.sum(x), xp.min(x)]

    check(device, f, x, x[::-1].copy())


def test_booleans_and_mixed_signs(device):
    def f(xp, a, b, signed, unsigned):
        return [a + b, a * b, ~a, a ^ b, a > b, xp.sum(a), signed < unsigned, unsigned == signed]

    a, b = np.array([0, 0, 1, 1, 1], bool), np.array([0, 1, 0, 1, 1], bool)
    check(device, f, a, b, np.array([-1, 0, 5, -7, 3]), np.array([2**64 - 1, 0, 3, 1, 4], np.uint64))


def test_float16_rounds_at_each_step_and_sums_in_float32(device):
    def f(xp, x, y, wide):
        return [x * y + x, x / y - 0.1, xp.sqrt(abs(x)), xp.where(x > y, x, 3), xp.max(x), wide.astype("f2")]

    x, y = normal(2, 300, dtype=np.float16)
    check(device, f, x, y, np.array([1 + 2.0**-11 + 2.0**-30, 7e4, 1e-6]))
    assert not any(
        "unfused" in step for step in dr.explain(lambda *a: f(xp, *a), x, y, x, target="cuda").steps
    )

    def sums(xp, ones, few):
        return xp.sum(ones), xp.mean(ones * 100), xp.sum(few)

    found = compiled(device, sums, np.ones(5000, np.float16), np.array([2048, 1, 1], np.float16))
    assert [(x.dtype, x) for x in found] == [(np.float16, 5000), (np.float16, 100), (np.float16, 2050)]


def test_a_recomputed_value_still_equals_its_maximum(device):
    x, y, z = normal(3, 300, 300, dtype=np.float32)
    gradient = compiled(
        device, lambda xp, z, x, y: dr.grad(lambda z: xp.sum(xp.max(x * y + z, 1)))(z), z, x, y
    )
    np.testing.assert_array_equal(gradient, np.eye(300)[np.argmax(x * y + z, 1)])


def test_wide_offsets_give_the_same_results(device, monkeypatch):
    monkeypatch.setattr(schedule, "_WIDE_FROM", 0)
    index = np.array([3, -1, 3, 0])
    check(device, lambda xp, x, i: [x[i] + 1, xp.sum(x, 0), xp.sum(x), x[::-1].T], integers(900, 40), index)


def test_offsets_beyond_32_bits(device):
    length = 2**32 + 8
    x = dr.to_device(np.zeros(1, np.int8), device)
    try:  # few of its pages are ever touched
        x = type(x)(np.empty(length, np.int8)) if device == "strict" else type(x)((length,), np.int8)
    except MemoryError:
        pytest.skip("there is no room for an array of 4 GiB")
    for k in range(5):
        x[k * 2**30 : k * 2**30 + 1] = k + 1
    index = dr.to_device(np.array([2**32, 2**31, -8]), device)
    spaced, picked = host(dr.compile(lambda x, i: (x[:: 2**30] * 2, x[i]))(x, index))
    assert spaced.tolist() == [2, 4, 6, 8, 10]
    assert picked.tolist() == [5, 3, 5]


@pytest.mark.parametrize(
    ("right", "wrong", "symptom"),
    [
        ("term / (Count)", "term % (Count)", "Mismatched|outside"),
        ("lane == 0 && row < rows", "lane == 0", "Mismatched|outside"),
        ("(part + 1) * span) : 0", "(part + 1) * span) + 1 : 0", "outside"),
        ("totals[threadIdx.x] = value;\n    __syncthreads();", "totals[threadIdx.x] = value;", "Mismatched"),
        ("distance *= 2", "distance *= 4", "Mismatched"),
        ("  __syncthreads();  //", "  if (threadIdx.x) __syncthreads();  //", "diverged"),
    ],
    ids=["counter", "row guard", "off by one", "missing barrier", "shuffle", "divergent barrier"],
)
def test_the_emulator_catches_a_planted_bug(emulator, right, wrong, symptom):
    for f in (lambda xp, x, y: [x * y], lambda xp, x, y: [xp.sum(x, 0), xp.sum(x)]):
        check("strict", f, integers(70, 45), integers(45))
    emulator.tamper = lambda text: text.replace(right, wrong)
    with pytest.raises((KernelFault, AssertionError), match=symptom):
        for f in (lambda xp, x, y: [x * y], lambda xp, x, y: [xp.sum(x, 0), xp.sum(x)]):
            check("strict", f, integers(70, 45), integers(45))
