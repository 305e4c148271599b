"""What loops and branches promise, beyond their values."""

import math
import re
import signal
import subprocess
import sys
import textwrap
import time
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse

import alone
import devicerules as dr
import devicerules.numpy as xp
from devicerules_gpu.devices.strict import counting
from loop_programs import matrix, ours, plain
from support import assert_close, finite_differences, host, moved, normal


def test_each_body_is_traced_once():
    calls = []

    def step(s, x):
        calls.append("scan")
        return dr.cond(x > 0, lambda: calls.append("true") or s * x, lambda: s), None

    gradient = dr.compile(dr.grad(lambda xs: dr.scan(step, xs[0], xs)[0]))(np.full(10_000, 1.0))
    assert calls == ["scan", "true"]
    assert_close(gradient, [2.0] + [1.0] * 9_999)


def test_the_plan_does_not_grow_with_the_turns():
    def loss(xs):
        return dr.scan(lambda s, x: (xp.tanh(s + x), None), xs[0], xs)[0].sum()

    short, long = (dr.explain(dr.grad(loss), np.ones((n, 20))) for n in (100, 100_000))
    assert len(short.steps) == len(long.steps)
    assert "repeat 100000 times:" in long.steps


def test_results_have_the_types_that_python_gives(mode):
    def f(x):
        return dr.fori_loop(
            0, 3, lambda i, s: (s[0] + i, s[1] + x[i], s[2] / 2, not isinstance(i, str)), (0, 0, 1, False)
        )

    found = mode(f)(np.ones(3, np.float32))
    assert found == (3, 3.0, 0.125, True)
    assert list(map(type, found)) == [int, np.float32, float, bool]


def test_a_dataclass_is_carried(mode):
    @dataclass
    class State:
        name: str
        x: np.ndarray

    def step(i, state):
        state.x = state.x * 2
        return state

    assert_close(mode(lambda x: dr.fori_loop(0, 3, step, State("a", x)).x)(np.ones(2)), [8, 8])


def test_carries_are_separate_arrays(mode):
    def step(i, s):
        s[0][i] += 1
        return s[0], s[0] if isinstance(s[1], np.ndarray) else None

    def f(x):
        first, second = dr.fori_loop(0, 2, step, (x, x))
        first[0] = 9
        return x, first, second

    assert_close(mode(f)(np.zeros(2)), [[0, 0], [9, 1], [1, 1]])


def test_no_turns(mode):
    def f(xs):
        last, ys = dr.scan(lambda s, x: (s + x, xp.outer(x, s)), xp.ones(2), xs)
        return dr.fori_loop(3, 1, lambda i, s: s * 2, last), ys

    last, ys = mode(f)(np.ones((0, 2)))
    assert_close(last, [1, 1])
    assert ys.shape == (0, 2, 2)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: dr.cond(x > 0, xp.sqrt, lambda x: 3 * x, x),
        lambda x: dr.cond(x > 0, lambda: xp.log(x), lambda: 3 * x),
        lambda x: (lambda root: dr.cond(x > 0, lambda: root, lambda: 3 * x))(xp.sqrt(x)),
        lambda x: (lambda root: dr.while_loop(lambda s: s > 0, lambda s: s - root, 3 * x))(xp.sqrt(x)),
        lambda x: dr.fori_loop(0, 2, lambda i, s: 3 * x, xp.sqrt(x)),
        lambda x: dr.scan(lambda s, _: (s + x, xp.sqrt(s)), x, length=2)[0],
    ],
)
def test_what_is_not_used_contributes_exactly_zero(f, device, mode):
    assert host(mode(dr.grad(f))(moved(np.array(0.0), device))) == 3
    assert_close(mode(dr.vmap(dr.grad(f)))(moved(np.zeros(2), device)), [3, 3])


def overwritten(x):
    def step(i, y):
        y[i] = x[i] ** 2 + x[0]
        return y

    return dr.fori_loop(0, 2, lambda i, y: dr.fori_loop(i, i + 1, step, y), xp.sqrt(x))[:2].sum()


@pytest.mark.parametrize(
    "f",
    [
        overwritten,
        lambda x: dr.while_loop(
            lambda c: c[0] < 8.5, lambda c: (c[0] + x[1] ** 2, xp.sqrt(c[1])), (x[2], x[0])
        )[0],
    ],
)
def test_an_infinite_slope_that_reaches_no_result(f, mode):
    x = np.array([0.0, 1, 2])
    expected = finite_differences(f, x + [1e-5, 0, 0])
    assert_close(mode(dr.grad(f))(x), expected, 1e-4, 1e-4)
    assert_close(
        mode(dr.grad(lambda xs: dr.vmap(f)(xs).sum()))(np.stack([x, 2 * x]))[0], expected, 1e-4, 1e-4
    )
    assert_close(dr.compile(dr.hessian(f))(x), dr.hessian(f)(x))


def test_a_constant_start_has_no_tangent(mode):
    slope = mode(
        lambda x: dr.jvp(lambda x: dr.fori_loop(0, 2, lambda i, s: xp.sqrt(s) + x, 0.0), (x,), (1.0,))[1]
    )
    assert slope(4.0) == 1.25


def test_an_example_takes_no_part_in_the_other_branch(mode):
    def f(w, i, x):
        return dr.cond(i < 2, lambda: w[i] * xp.sum(xp.log(x) @ w[:, None]), lambda: xp.sum(w))

    def loss(w, i, x):
        return xp.sum(dr.vmap(f, (None, 0, 0))(w, i, x))

    x = np.array([[np.e, 1], [0, 0]])
    assert_close(mode(dr.grad(loss))(np.array([2.0, 3.0]), np.array([1, 7]), x), [4, 3])


def test_a_branch_that_is_not_taken_does_not_raise():
    f = dr.compile(lambda a, i: dr.cond(i < 2, lambda: xp.linalg.inv(a)[i], lambda: a[0]))
    assert_close(f(np.zeros((2, 2)), np.array(5)), [0, 0])
    with pytest.raises(np.linalg.LinAlgError):
        f(np.zeros((2, 2)), np.array(1))


def test_a_bad_index_ends_a_loop_that_would_not():
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        dr.compile(lambda x: dr.while_loop(lambda i: x[i] > 0, lambda i: i + 1, 0))(np.ones(3))


def test_a_window_at_a_computed_place():
    f = dr.compile(lambda x, k: dr.fori_loop(0, 1, lambda _, s: s + x[k : k + 2], xp.zeros(2)))
    assert_close(f(np.arange(5.0), np.array(2)), [2, 3])
    assert_close(f(np.arange(5.0), np.array(-4)), [1, 2])
    for cut_short in (4, -1, -2, -6):
        with pytest.raises(IndexError):
            f(np.arange(5.0), np.array(cut_short))


def test_a_custom_rule_in_a_body(mode):
    doubled = dr.custom_rule(lambda x: x + 1, lambda g, y, x: (2 * g * x,))
    assert mode(dr.grad(lambda x: dr.fori_loop(0, 3, lambda i, x: doubled(x), x)))(1.0) == 8 * 1 * 2 * 3


def test_a_gradient_in_a_body(mode):
    def descended(a):
        step = dr.grad(lambda x: xp.sum(xp.cos(x * a)))
        return xp.sum(dr.fori_loop(0, 3, lambda i, x: x - step(x) / 2, xp.ones(2)))

    def plain(a, x=np.ones(2)):  # noqa: B008
        for _ in range(3):
            x = x + a * np.sin(x * a) / 2
        return x.sum()

    assert_close(mode(dr.grad(descended))(normal(2)), finite_differences(plain, normal(2)))


def test_a_third_derivative_and_a_curvature_at_zero(mode):
    def fourth_power(x):
        return dr.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] ** 2), (0, x))[1]

    assert mode(dr.grad(dr.grad(dr.grad(fourth_power))))(2.0) == pytest.approx(48)
    squares = dr.hessian(lambda x: dr.fori_loop(0, 3, lambda i, s: s + xp.linalg.norm(x) ** 2, 0.0))
    assert_close(mode(squares)(np.zeros(2)), 6 * np.eye(2))


def test_half_precision_is_summed_in_single():
    f = dr.compile(dr.grad(lambda w: dr.scan(lambda s, x: (s, w * x), None, xp.ones(4096, w.dtype))[1].sum()))
    assert f(np.array(0.001, np.float16)) == 4096


@pytest.mark.parametrize("dtype", [xp.float16, xp.bfloat16])
def test_a_write_in_half_precision_does_not_convert_the_whole_array(dtype, mode):
    def f(u):
        def point(i, u):
            u[i] = dr.fori_loop(0, 2, lambda k, total: total + u[i - 1 + 2 * k], u[i]) / 4 + u[i - 1] * u[0]
            return u

        return xp.sum(dr.fori_loop(1, len(u) - 1, point, u)[:40])

    u = (np.arange(777) % 4 / 4).astype(dtype)
    assert_close(
        mode(dr.grad(f))(u).astype(float),
        finite_differences(f, u[:50].astype(float)).tolist() + [0] * 727,
        0.02,
    )
    steps = dr.explain(dr.grad(f), u).steps
    assert not [step for step in steps if step.startswith(" ") and "over 777" in step]


# Memory


def decayed(x, steps):
    return dr.fori_loop(0, steps, lambda i, x: x - 1e-6 * xp.sin(x), x)


@pytest.mark.parametrize(
    "f",
    [
        dr.checkpoint(lambda x: decayed(x, 1_000_000)),
        lambda x: dr.fori_loop(0, 1000, dr.checkpoint(lambda i, x: decayed(x, 1000)), x),
        lambda x: dr.while_loop(lambda s: s[0] < 1_000_000, lambda s: (s[0] + 1, decayed(s[1], 1)), (0, x))[
            1
        ],
    ],
    ids=["around", "inside", "while"],
)
def test_a_million_steps_in_little_memory(f):
    x, gradient = np.array([0.5, 2.0]), dr.grad(lambda x: xp.sum(f(x)))
    assert dr.explain(gradient, x).workspace < 100_000
    # The steps follow x' = -sin x for one unit of time.
    assert_close(dr.compile(gradient)(x), np.sin(2 * np.arctan(np.tan(x / 2) / np.e)) / np.sin(x), 1e-5)


def test_an_eager_loop_inside_a_checkpoint_keeps_few_of_its_carries():
    x, gradient = np.full(10_000, 0.5), dr.grad(dr.checkpoint(lambda x: xp.sum(decayed(x, 1000))))
    gradient(x)
    tracemalloc.start()
    found, peak = gradient(x), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * x.nbytes
    assert_close(found, np.full(10_000, np.exp(-1e-3 * np.cos(0.5))))


def test_a_factorisation_saves_what_it_overwrites_and_not_what_it_reads():
    def cholesky(a):
        def entry(i, j, a):
            rest = a[i, j] - a[i, :j] @ a[j, :j]
            a[i, j] = dr.cond(i == j, lambda: xp.sqrt(rest), lambda: rest / a[j, j])
            return a

        low = dr.fori_loop(0, len(a), lambda i, a: dr.fori_loop(0, i + 1, lambda j, a: entry(i, j, a), a), a)
        return 2 * xp.sum(xp.log(xp.diagonal(low)))

    a = normal(100, 100) @ normal(100, 100).T + np.eye(100)
    assert dr.explain(dr.grad(cholesky), a).workspace < 10 * a.nbytes
    found = dr.compile(dr.grad(cholesky))(a)
    assert_close((found + found.T) / 2, np.linalg.inv(a))


def test_a_write_costs_what_it_writes(mode):
    def step(i, rows):
        rows[i] = xp.sin(rows[i - 1]) * rows[i]
        return rows

    def written(n):
        with counting() as counts:
            mode(dr.grad(lambda x: xp.sum(dr.fori_loop(1, n, step, x))))(moved(np.ones((n, 64)), "strict"))
        return counts.bytes

    assert written(200) < 4.5 * written(50)


def test_a_long_loop_on_any_device(device, mode):
    def f(x):
        return xp.sum(dr.scan(lambda s, y: (s + y, s), x[0], x)[0])

    assert_close(mode(dr.grad(f))(moved(np.ones(3000), device)), [2.0] + [1.0] * 2999)


@pytest.mark.parametrize(
    "step",
    [
        lambda i, a: a[i : i + 3].__imul__(0.9),
        lambda i, a: a[xp.maximum(i - 3, 0) : i].__imul__(0.9),
        lambda i, a: a[i : xp.minimum(i + 3, len(a))].__imul__(0.9),
        lambda i, a: dr.cond(a[i] > 0, lambda: a.__setitem__(i, a[i] ** 2) or a, lambda: a),
    ],
)
def test_no_turn_passes_over_the_whole_array(step):
    def f(a):
        return xp.sum(dr.fori_loop(0, len(a), lambda i, a: (step(i, a), a)[1], a))

    steps = dr.explain(dr.grad(f), np.ones(1234)).steps
    assert not [line for line in steps if line.startswith("  ") and "over 1234" in line]
    assert_close(dr.compile(dr.grad(f))(normal(6)), finite_differences(f, normal(6)))


def _collecting(x):
    return dr.scan(lambda c, r: (xp.sin(c * r + 1), c), 1.0, x)[1].sum()


def _branching(x):
    return dr.fori_loop(0, len(x), lambda i, s: dr.cond(x[i] > 0, lambda: xp.sin(s * x[i]), lambda: s), 1.0)


@pytest.mark.parametrize(
    "f",
    [
        dr.grad(dr.checkpoint(_collecting)),
        dr.grad(lambda x: xp.sum(dr.grad(_collecting)(x) ** 2)),
        lambda x: dr.vmap(_branching)(xp.stack([x, -x])),
    ],
)
def test_nor_does_a_turn_of_a_transformed_loop(f):
    steps = dr.explain(f, np.ones(1234)).steps
    assert not [line for line in steps if line.startswith("  ") and re.search("over .*(1234|2468)", line)]


def test_the_limit_on_what_is_saved_counts_every_example():
    each = dr.grad(lambda x: decayed(x, 100_000).sum())
    assert dr.explain(dr.vmap(each), np.ones((256, 1000))).workspace < 1 << 30


@pytest.mark.parametrize("name", ["newton", "cholesky", "counted_while"])
def test_within_metals_limits(name):
    a = matrix().astype(np.float32)
    found = dr.compile(dr.grad(lambda a: xp.sum(ours(name)(a))))(dr.to_device(a, "strict-metal"))
    assert_close(found, finite_differences(lambda a: plain(name)(a).sum(), matrix()), 1e-3, 1e-4)


# Slices and numbers


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "body",
    alone.lines("""
    n[:i] // 2 + n[:i] % 3 - +n[:i] << 1
    (n[:i] > 1) ^ (x[:i] > 0)
    n[:i] ** n[:i]
    x[:i, None] * x[None, :i]
    x[:i][..., None].clip(0, 1).astype("f")
    x[n[:i]]
    x[i:].argmax() + xp.zeros(1)
    copy.copy(x[:i]).__iadd__(1) * x[:i]
    dr.fori_loop(i + 1, 5, lambda j, s: s + x[i:j].max(), xp.zeros(1))
    xp.full(1000, 100, "f2")[: 999 - i].mean() + xp.zeros(1)
    x[n[i] : n[i] + n[1]] * x[n[i] : n[i] + n[1]]
    """),
)
def test_what_a_varying_slice_takes_part_in(body):
    term = alone.program(body, "i", "x", "n")
    alone.assert_same(
        dr.compile(lambda x, n: dr.fori_loop(0, 4, lambda i, s: s + term(i, x, n).sum(), 0.0) + 0 * x[0])(
            x := normal(5), n := np.array([3, 1, 0, 2, -1])
        ),
        sum(term(i, x, n).sum() for i in range(4)) + 0 * x[0],
    )


def test_a_sparse_product():
    def product(starts, columns, entries, x):
        def row(i, y):
            y[i] = entries[starts[i] : starts[i + 1]] @ x[columns[starts[i] : starts[i + 1]]]
            return y

        return dr.fori_loop(0, len(x), row, xp.zeros_like(x))

    a, x = scipy.sparse.csr_array(np.maximum(normal(6, 6), 0)), normal(6)
    assert_close(dr.compile(product)(a.indptr, a.indices, a.data, x), a @ x)


@pytest.mark.filterwarnings("error")
def test_assigning_to_a_window_is_no_write_through_a_view(device):
    def step(i, a):
        a[i : i + 2] = a[i] * 2
        a[i : i + 2] += 1
        return a

    assert_close(dr.compile(lambda a: dr.fori_loop(0, 2, step, a))(moved(np.ones(3), device)), [3, 7, 7])


def test_a_window_in_a_loop_whose_bound_is_data():
    f = dr.compile(lambda x, n: dr.fori_loop(0, n, lambda i, s: s + x[i : i + 2], xp.zeros(2)))
    assert_close(f(np.arange(4.0), np.array(3)), [3, 6])


def test_a_stop_below_the_start_may_count_from_the_end():
    f = dr.compile(lambda x, k: dr.fori_loop(0, 1, lambda _, s: s + x[k : k - 1].sum(), 0.0))
    assert [f(np.arange(4.0), np.array(k)) for k in (0, 2)] == [3, 0]


def test_a_python_integer_does_not_wrap(mode):
    def factorial(n):
        return dr.fori_loop(1, n + 1, lambda i, s: s * i, 1)

    assert mode(factorial)(20) == math.factorial(20)
    with pytest.raises(OverflowError, match="64 bits"):
        mode(factorial)(25)


def test_a_python_number_among_what_a_scan_collects(mode):
    def rectified(x):
        return dr.scan(lambda s, v: (s, dr.cond(v > 0, lambda: v, lambda: 0)), None, x)[1]

    x = np.array([1.5, 2.5, -1], np.float32)
    alone.assert_same(mode(rectified)(x), np.maximum(x, 0))
    assert_close(mode(dr.grad(lambda x: rectified(x).sum()))(x), [1, 1, 0])


def test_a_condition_that_writes_to_the_carry(mode):
    def goes_on(s):
        s[1][0] += 1
        return s[0] < 3

    assert mode(lambda x: dr.while_loop(goes_on, lambda s: (s[0] + 1, s[1]), (0, x))[1])(np.zeros(1)) == 4


# Bodies that cannot be traced once


def _or_zero(f):
    try:
        return f()
    except Exception:
        return 0.0


@pytest.mark.parametrize(
    "term",
    [
        lambda x, i: x[i] * np.arange(4.0)[i],
        lambda x, i: x[i] * [1, 2, 3, 4][i],
        lambda x, i: x[i] if i % 2 else 0.0,
        lambda x, i: xp.sum(xp.cumsum(x[:i])),
        lambda x, i: len(x[i:]) * x[0],
        lambda x, i: {"w1": 2.0}.get(f"w{i}", 0.0) * x[0],
        lambda x, i: np.ones(i).sum() * x[0],
        lambda x, i: x[0] / (1 << 30 * i),
        lambda x, i: xp.linalg.norm(x[: i + 1], 1),
        lambda x, i: dr.cond(x[i] > 0, lambda v: v.__imul__(2).sum(), xp.sum, x[:i]),
        lambda x, i: dr.vmap(xp.sin)(x[: i + 1]).sum(),
        lambda x, i: _or_zero(lambda: xp.cumsum(x[: i + 1])[-1]),
        lambda x, i: xp.sum(x[:i] * x[:1]) * x[: i + 1][-1],
        lambda x, i: x[i] * dr.host_callback(np.floor, dr.stop_gradient(x[i]), like=x[0]),
    ],
)
def test_a_body_that_needs_its_counter_is_unrolled_with_a_warning(term):
    def f(x):
        total = xp.zeros(1)

        def add(i, _):
            total[0] += 1
            total[0] += term(x, i)

        dr.fori_loop(0, 4, add, None)
        return total[0]

    x = normal(4)
    with pytest.warns(UserWarning, match="fori_loop is traced once for each turn"):
        value, gradient = dr.compile(dr.value_and_grad(f))(x)
    assert_close(value, 4 + sum(term(x, i) for i in range(4)))
    assert_close(gradient, finite_differences(f, x))


def counts_in_python(x):
    t = 0

    def step(i, x):
        nonlocal t
        t += 1
        return x * t

    return dr.fori_loop(0, 3, step, x)


def alternates(x):
    sign = 1

    def step(i, s):
        nonlocal sign
        sign = -sign
        return s + sign * x[i]

    return dr.fori_loop(0, 2, step, 0.0)


def leaks(x):
    seen = []
    dr.fori_loop(0, 3, lambda i, x: seen.append(x) or x * 2, x)
    return seen[-1]


def counts_with_a_list(x):
    seen = []
    return dr.fori_loop(0, 3, lambda i, x: seen.append(1) or x, x) * len(seen)


def draws(x):
    rng = np.random.default_rng(0)
    return dr.scan(lambda x, _: (x + rng.normal(), None), x, length=3)[0]


def writes_a_plain_array(x):
    plain = np.zeros(1)
    return dr.cond(x[0] < 0, lambda: plain.fill(1), lambda: None) or x * plain


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (counts_in_python, "changes `t`"),
        (alternates, "changes `sign`"),
        (lambda x: dr.cond(x[0] > 0, lambda: {"a": 1, "b": 2}, lambda: {"b": 2, "a": 1}), "different orders"),
        (leaks, "leaks out of its function, into `seen`"),
        (counts_with_a_list, "appends to a list that is used afterwards"),
        (draws, "draws from `rng`"),
        (writes_a_plain_array, "writes to `plain`"),
        (lambda x: dr.while_loop(lambda x: x[0] < 5, lambda x: x + 1 if x[0] else x, x), "dr.cond"),
        (lambda x: dr.cond(x[0] > 0, lambda: x, lambda: x[:1]), r"shape \(2,\), but the other shape \(1,\)"),
        (lambda x: dr.cond(x[0] > 0, lambda: x, lambda: x > 0), "dtype float64, but the other dtype bool"),
        (lambda x: dr.cond(x[0] > 0, lambda: (x, x), lambda: x), r"structure \(\*, \*\), but the other"),
    ],
)
def test_what_one_trace_would_get_wrong_is_refused(f, message):
    f(np.ones(2))
    with pytest.raises(dr.Error, match=message) as caught:
        dr.compile(f)(np.ones(2))
    assert __file__ in str(caught.value)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: dr.fori_loop(0, 2, lambda i, s: {"h": s["h"][1:]}, {"h": x}), r"shape \(2,\) at \['h'\]"),
        (
            lambda x: dr.fori_loop(0, 2, lambda i, s: s.astype("f"), x),
            "float64, but a turn returns dtype float32",
        ),
        (lambda x: dr.while_loop(lambda s: True, lambda s: (s, s), x), r"structure \*, but a turn"),
        (lambda x: dr.fori_loop(0, 2, lambda i, s: None, x), "structure"),
        (lambda x: dr.fori_loop(0, 2.0, lambda i, s: s, x), "upper must be an integer"),
        (lambda x: dr.while_loop(lambda s: s > 0, lambda s: s - 1, x), "must be a scalar"),
        (lambda x: dr.cond(True, x, -x), "expected a function"),
        (lambda x: dr.scan(lambda s, y: (s, y), x, length=3.0), "length must be an integer"),
        (lambda x: dr.cond(None, xp.sin, xp.cos, x), "must be a scalar"),
        (lambda x: dr.scan(lambda s, y: s + y, 0.0, x), "must return a pair"),
        (lambda x: dr.scan(lambda s, y: (s, y), 0.0, (x, x[1:])), r"they give \[2, 1\]"),
        (lambda x: dr.scan(lambda s, y: (s, y), x), "pass length="),
        (lambda x: dr.scan(lambda s, y: (s, y), x, [1, 2]), "xs must hold arrays"),
        (lambda x: dr.scan(lambda s, y: (s, "y"), x, x), "cannot be stacked"),
    ],
)
def test_bad_input_names_the_users_line(f, message, mode):
    with pytest.raises(dr.Error, match=message) as caught:
        mode(f)(np.ones(2))
    assert __file__ in str(caught.value)


def test_ctrl_c_stops_a_loop_that_never_ends():
    code = """
        import devicerules as dr
        f = dr.compile(lambda x: dr.while_loop(lambda s: s > 0, lambda s: s + 1, x))
        print(f(-1.0), flush=True)
        try:
            f(1.0)
        except KeyboardInterrupt:
            print(f(-2.0))
    """
    with subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code)], stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            assert child.stdout.readline() == "-1.0\n"
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "-2.0\n"
        finally:
            child.kill()


def test_a_scalar_that_a_long_loop_returns_stays_a_scalar():
    def f(x):
        first = total = x[0]
        dr.fori_loop(0, 40, lambda i, s: first, first)
        total += 1
        return first

    assert dr.vjp(f, np.ones(1))[0] == f(np.ones(1)) == 1
