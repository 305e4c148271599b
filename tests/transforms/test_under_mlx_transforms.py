"""Our functions keep their derivatives when `mx.grad` and its kin take them."""

import re

import numpy as np
import optree
import pytest
import scipy.optimize
import scipy.special
from hypothesis import example, given, settings
from hypothesis import strategies as st

import devicerules as dr
import devicerules.numpy as xp
from namespace_cases import CALLS, OURS, case
from support import assert_close, host, moved, run_python

mx = pytest.importorskip("mlx.core")
pytestmark = pytest.mark.parametrize("device", ["mlx"], indirect=True)


def by_vjp(f):
    return lambda x: mx.vjp(lambda x: f(x).sum(), [x], [mx.array(1.0)])[1][0]


def by_jvp(f):
    return lambda x: mx.stack([mx.jvp(lambda x: f(x).sum(), [x], [v])[1][0] for v in mx.eye(x.size)])


def by_grad(f):
    return mx.grad(lambda x: f(x).sum())


def by_a_module(f):
    import mlx.nn

    def gradient(x):
        model = mlx.nn.Module()
        model.weight = x
        return mlx.nn.value_and_grad(model, lambda: f(model.weight).sum())()[1]["weight"]

    return gradient


WAYS = {
    "grad": by_grad,
    "vjp": by_vjp,
    "jvp": by_jvp,
    "module": by_a_module,
    "compiled grad": lambda f: mx.compile(by_grad(f)),
    "grad of compiled": lambda f: by_grad(mx.compile(f)),
    "grad of vmap": lambda f: by_grad(lambda x: mx.vmap(f)(mx.stack([x, x])) / 2),
    "vmap of grad": lambda f: lambda x: mx.vmap(by_grad(f))(mx.stack([x, x]))[1],
    "grad of ours": lambda f: by_grad(lambda x: dr.vjp(f, x)[0]),
    "grad of our compiled": lambda f: by_grad(dr.compile(f)),
    "grad of our checkpoint": lambda f: by_grad(dr.checkpoint(f)),
}

rounded = dr.custom_rule(xp.rint, lambda cotangent, result, x: (cotangent,))
steep = dr.custom_rule(
    lambda pair, scale: {"sum": pair[0] + pair[1], "top": xp.argmax(pair[0])},
    lambda cotangent, result, pair, scale: ([scale * cotangent["sum"], None], None),
)


def overwritten(x):
    def write(x):
        out = xp.zeros(2, x.dtype)
        out[xp.array([0, 0, 1])] = x
        return out

    return dr.vjp(write, x)[0]


SEGMENTS = [1, 0, 1]
CASES = {
    "stop_gradient": (lambda x: x * dr.stop_gradient(x), [1, 2, 3], [1, 2, 3]),
    "stopped tree": (lambda x: x * dr.stop_gradient({"a": [x, 2]})["a"][0], [1, 2, 3], [1, 2, 3]),
    "custom_rule": (lambda x: rounded(x) ** 2, [0.8, 2.6, 0], [2, 6, 0]),
    "rule of trees": (lambda x: steep([x, x], 5)["sum"], [1, 2, 3], [5, 5, 5]),
    "scatter": (lambda x: dr.scatter(x, SEGMENTS, size=2, reduce="min"), [4, 7, 4], [0.5, 1, 0.5]),
    "scatter_max": (lambda x: dr.scatter_max(x, SEGMENTS, size=3)[0], [4, 7, 4], [0.5, 1, 0.5]),
    "repeated writes": (overwritten, [1, 2, 3], [0, 1, 1]),
    "maximum": (lambda x: xp.maximum(x, 1), [0, 1, np.inf], [0, 0.5, 1]),
    "minimum": (lambda x: xp.minimum(1, x), [0, 1, np.inf], [1, 0.5, 0]),
    "max": (xp.max, [4, 1, 4], [0.5, 0, 0.5]),
    "clip": (lambda x: xp.clip(x, 0, 1), [0, 1, 2], [1, 1, 0]),
    "relu": (dr.nn.relu, [-1, 0, 1], [0, 0, 1]),
    "remainder": (lambda x: xp.remainder(x, 2), [2, 3, -4], [1, 1, 1]),
    "norm": (xp.linalg.norm, [0, 0, 0], [0, 0, 0]),
    "hypot": (lambda x: xp.hypot(x, 3), [0, 3, 4], [0, 0.5**0.5, 0.8]),
    "expit": (dr.special.expit, [0, np.inf, -np.inf], [0.25, 0, 0]),
    "index": (lambda x: xp.take(x, xp.argmin(x)), [3, 1, 2], [0, 1, 0]),
    "integer": (lambda x: x * xp.astype(x, np.int32), [1.5, 2.5, 3], [1, 2, 3]),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", CASES)
def test_the_gradient_is_ours(device, name, way):
    f, x, expected = CASES[name]
    if way == "jvp" and name in ("scatter", "scatter_max", "repeated writes"):
        with pytest.raises(RuntimeError, match="JVP not yet implemented"):
            by_jvp(f)(mx.array(x, mx.float32))
        return
    assert_close(WAYS[way](f)(mx.array(x, mx.float32)), np.array(expected), 1e-5)


@pytest.mark.mlx_kernels
@pytest.mark.parametrize("way", ["grad", "compiled grad", "grad of compiled"])
def test_and_so_it_is_when_mlx_does_compile(device, way):
    def f(x):
        return rounded(x) * dr.stop_gradient(x) + xp.maximum(x, 2)

    assert WAYS[way](f)(mx.array([1.25, 2, 3])).tolist() == [1.25, 2.5, 4]


@pytest.mark.parametrize("outer", [by_grad, by_jvp, lambda f: dr.grad(lambda x: xp.sum(f(x)))])
def test_second_derivatives(device, outer):
    x = np.array([0.0, 0.5, -2], np.float32)
    doubled = dr.custom_rule(xp.exp, lambda cotangent, result, x: (2 * cotangent * result,))
    assert_close(outer(lambda x: dr.vjp(doubled, x)[1](xp.ones_like(x))[0])(mx.array(x)), 4 * np.exp(x), 1e-5)
    s = scipy.special.expit(x)
    for inner in (by_grad, by_jvp):
        assert_close(by_grad(inner(doubled))(mx.array(x)), 4 * np.exp(x), 1e-5)
        assert_close(by_jvp(inner(dr.special.expit))(mx.array(x)), s * (1 - s) * (1 - 2 * s), 1e-5)


def test_a_rule_applies_to_a_gradient_that_mlx_has_taken(device):
    assert by_grad(lambda x: rounded(by_grad(mx.square)(x)))(mx.array([0.3, 2])).tolist() == [2, 2]


def test_a_ruled_function_runs_once_and_what_it_captures_gets_mlxs_gradient(device):
    runs = []

    def loss(x, weight):
        f = dr.custom_rule(lambda x: runs.append(x) or weight * x, lambda d, result, x: (d * result,))
        return f(x)

    assert [g.item() for g in mx.grad(loss, (0, 1))(mx.array(2.0), mx.array(3.0))] == [6, 2]
    assert len(runs) == 1


def test_a_ruled_function_may_compute_on_the_host(device):
    f = dr.custom_rule(lambda x: float(np.array(x).sum()), lambda d, result, x: (d * x,))
    assert mx.grad(f)(mx.array([1.0, 2])).tolist() == [1, 2]


def test_a_factorisation_has_our_derivative_where_mlx_has_none(device):
    a = np.array([[2, 1], [0, 4]], np.float32)
    assert_close(mx.grad(lambda a: xp.linalg.slogdet(a)[1])(mx.array(a)), np.linalg.inv(a).T, 1e-5, 1e-6)


@pytest.mark.parametrize("part", range(4))
def test_no_call_has_another_finite_gradient_at_ties_and_zeros(device, part):
    """MLX multiplies what `where` discards by zero, so its gradient may be NaN where ours is not."""
    compared = 0
    for call in [call for call in CALLS if not call.startswith(("written", "x.", "xp.linalg"))][part::4]:
        f, inputs = case(call, OURS)
        inputs = moved([np.asarray(np.round(x * 1.3) if x.dtype.kind in "fc" else x) for x in inputs], device)
        # The last divides by 1e26, which MLX's rule for its own division squares.
        if not mx.issubdtype(inputs[0].dtype, mx.inexact) or re.search(r"linalg|polyfit|/ xp.exp", call):
            continue

        def loss(first, f=f, rest=inputs[1:]):
            def total(first):
                results = [xp.ravel(x) * 1.0 for x in optree.tree_leaves([f([first, *rest]), 0])]
                return sum(xp.sum((xp.real(x) + xp.imag(x) / 2) * xp.cos(xp.arange(x.size))) for x in results)

            return dr.vjp(total, first)[0]

        try:
            ours = host(dr.grad(loss)(inputs[0]))
        except dr.Error:  # it is not defined for a plain array beside a traced one, or for these values
            continue
        found = host(mx.grad(loss)(inputs[0]))
        both = np.isfinite(found) & np.isfinite(ours)
        np.testing.assert_allclose(found[both], ours[both], 1e-3, 1e-4, err_msg=call)
        compared += both.any()
    assert compared > 100


@pytest.mark.parametrize("part", range(2))
def test_no_call_has_another_value_in_a_batch(device, part):
    """One operand at a time is batched. The methods and operators of a plain array are MLX's own."""
    compared = 0
    for call in [call for call in CALLS if not call.startswith(("written", "x.", "("))][part::2]:
        f, inputs = case(call, OURS)
        inputs = moved(list(map(np.asarray, inputs)), device)
        for k, x in enumerate(inputs):

            def flat(x, f=f, before=inputs[:k], after=inputs[k + 1 :]):
                arrays = optree.tree_leaves(f([*before, x, *after]))
                return [each for each in arrays if isinstance(each, mx.array)]

            stack = mx.stack([x, x.flatten()[::-1].reshape(x.shape)])
            try:
                expected, found = host((flat(stack[1]), mx.vmap(flat)(stack)))
            except Exception:  # not defined for these arrays, or MLX has no rule
                continue
            for ours, alone in zip(found, expected, strict=True):
                np.testing.assert_allclose(ours[1], alone, 1e-4, 1e-5, err_msg=f"{call}, operand {k}")
                compared += 1
    assert compared > 300


def test_ties_can_still_be_exported(device, tmp_path):
    code = """
        import mlx.core as mx, devicerules as dr
        mx.export_function("f.mlxfn", lambda x: dr.nn.relu(dr.numpy.clip(x, -1, 2)) * x, mx.zeros(3))
        print(mx.import_function("f.mlxfn")(mx.array([0.0, 1, 3]))[0].tolist())
    """
    assert run_python(code, cwd=tmp_path) == "[0.0, 1.0, 6.0]"


@pytest.mark.parametrize("transform", [mx.vmap, lambda f: mx.compile(mx.vmap(f))])
def test_a_long_gradient_needs_no_evaluation(device, transform):
    def f(x):
        for _ in range(300):
            x = xp.sin(x)
        return x

    x = np.array([0.1, 0.2])
    expected, y = 1, x
    for _ in range(300):
        expected, y = expected * np.cos(y), np.sin(y)
    assert_close(transform(dr.grad(f))(mx.array(x)), expected, 1e-3)


@pytest.mark.mlx_kernels
@pytest.mark.parametrize("transform", [mx.compile, mx.vmap])
@pytest.mark.parametrize("f", [dr.linear_sum_assignment, lambda x: dr.host_callback(np.argsort, x)])
def test_the_host_cannot_be_called_without_data(device, transform, f):
    with pytest.raises(dr.Error, match="(?s)under mx.compile or mx.vmap.*dr.compile"):
        transform(f)(mx.ones((2, 33, 33)))


@settings(max_examples=60)
@example(32, 40, 1000, False, 0)
@given(st.integers(0, 9), st.integers(0, 9), st.sampled_from([2, 1000]), st.booleans(), st.integers(0, 99))
def test_the_matcher_without_data(device, rows, columns, levels, maximize, seed):
    costs = np.random.default_rng(seed).integers(levels, size=(3, rows, columns)).astype("f") - 1
    if min(rows, columns) > 1:
        costs[0, 0, 0] = -np.inf if maximize else np.inf
    found = mx.vmap(lambda cost: dr.linear_sum_assignment(cost, maximize))(mx.array(costs))
    for cost, ours, theirs in zip(costs, *host(found), strict=True):
        assert len(set(theirs)) == min(rows, columns) and list(ours) == sorted(set(ours))
        assert cost[ours, theirs].sum() == cost[scipy.optimize.linear_sum_assignment(cost, maximize)].sum()


@pytest.mark.mlx_kernels
def test_the_matcher_in_mlxs_compiled_step(device):
    cost, expected = np.random.default_rng(0).random((3, 9), "f"), np.zeros((3, 9))
    expected[scipy.optimize.linear_sum_assignment(cost)] = 1
    step = mx.compile(mx.grad(lambda cost: cost[dr.linear_sum_assignment(cost)].sum()))
    assert_close(step(mx.array(cost)), expected)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: mx.sum(x),
        lambda x: mx.exp(x).sum(),
        lambda x: mx.concatenate([x, x]).sum(),
        lambda x: mx.matmul(mx.ones(2), x),
        lambda x: mx.linalg.norm(x),
        lambda x: mx.sum(x[1:]),
        lambda x: mx.array(x).sum(),
        lambda x: mx.array([x[0], x[1]]).sum(),
    ],
)
def test_a_function_of_mlx_is_refused_on_our_tracer(device, mode, f):
    with pytest.raises(dr.Error, match="(?s)test_under_mlx_transforms.py.*devicerules.numpy"):
        mode(dr.grad(f))(mx.ones(2))


def test_a_plan_made_earlier_does_not_hide_a_rule(device):
    f, x = dr.compile(lambda scale, x: scale * rounded(x) * dr.stop_gradient(x)), mx.array([0.75, 2.5])
    for _ in range(2):
        assert f(2.0, x).tolist() == [1.5, 10]
        assert by_grad(lambda x: f(2.0, x))(x).tolist() == [1.5, 5]


def test_a_callback_does_not_lose_a_gradient(device, mode):
    def scaled(x, seen):
        return x * dr.host_callback(lambda x: 2 * x, seen(x), like=x)

    x = mx.array([1.0, 3])
    with pytest.raises(dr.Error, match="(?s)host_callback.*stop_gradient"):
        by_grad(mode(lambda x: scaled(x, lambda x: x)))(x)
    assert by_grad(mode(lambda x: scaled(x, dr.stop_gradient)))(x).tolist() == [2, 6]
    largest = mode(lambda x: xp.take(x, dr.host_callback(np.argmax, x, like=np.int32(0))))
    assert by_grad(largest)(x).tolist() == [0, 1]


def test_a_compiled_function_still_takes_numpys_names_and_acts_on_its_arguments(device):
    @dr.compile
    def step(state, x):
        x[0] = 2 * x[1]
        state["calls"] = state["calls"] + 1
        return np.sum(x.copy() * dr.stop_gradient(x))

    def loss(x):
        written = x * 1
        return step(state, x=written), written

    state = {"calls": mx.array(0)}
    (value, written), gradient = mx.value_and_grad(loss)(mx.array([1.0, 3]))
    assert (value.item(), state["calls"].item(), written.tolist()) == (45, 1, [6, 3])
    assert gradient.tolist() == [0, 15]
