"""A recipe gives what the tape gives without it, in few of Python's calls."""

import numpy as np
import optree
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules.autodiff import quick
from namespace_cases import CALLS, OURS, case
from support import assert_close, calls_made, normal

C, M, MASK = np.linspace(0.1, 0.9, 4), 0.5 * np.eye(4), np.arange(4) < 2

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def calls_for(statement):
    """Python's calls for each time that the statement runs, forward and back."""
    scope = {"np": np, "xp": xp, "dr": dr, "c": C, "C": M, "mask": MASK, "one": np.int64(1)}
    exec(
        f"def f(x, w, M, n):\n x, M = +x, +M\n for k in range(n): {statement}\n return x.sum() + M.sum()",
        scope,
    )

    def total(n):
        def run():
            return dr.grad(scope["f"], (0, 1, 2))(C, C, M, n)

        run(), run()
        return calls_made(run, built_in=False)

    return (total(24) - total(12)) / 12


EXPRESSIONS = """x * w; x ** 2; x ** 0.5; 2 - x; x * (1 + k / 99); -x; xp.multiply(x, w); np.multiply(x, w);
x * c; c * x; M @ x; x @ M; C @ x; xp.dot(M, x); M.dot(x); xp.einsum("ij,j", M, x);
np.tanh(x); abs(x); x.copy(); xp.maximum(x, w); dr.nn.relu(x); xp.clip(x, 0, 1); xp.where(mask, x, 0);
x + M.sum(0); x + M.mean(); x + M.max(axis=1); x + xp.trace(M); xp.cumsum(x);
dr.special.softmax(x); x / xp.linalg.norm(x); x + np.sum(M, axis=0); x.reshape(4) * w"""


@pytest.mark.parametrize("expression", [x.strip() for x in EXPRESSIONS.split(";")])
def test_an_operation_takes_few_calls_however_it_is_spelled(expression):
    assert calls_for(f"x = {expression}") <= 15


@pytest.mark.parametrize("view", ["M[k % 4]", "M[:, 1]", "M[..., one]", "w[::-1]"])
def test_a_view_takes_few_calls(view):
    assert calls_for(f"x = x + {view}") - calls_for("x = x + w") <= 15


@pytest.mark.parametrize(
    "statement", ["x[1] = x[0]", "M[1] = M[0]", "M[k % 4] = w", "x[k % 4] = k / 2", "M[one] = M[one - 1]"]
)
def test_a_write_takes_few_calls(statement):
    assert calls_for(statement) <= 30


def test_arithmetic_in_place_takes_few_calls():
    assert calls_for("x += w") <= 15


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(quick, "PATIENCE", 1)


@pytest.mark.parametrize("call", CALLS)
def test_each_call_of_the_namespace(call, impatient, monkeypatch):
    """Its result's cotangent comes dense, masked, as a fill and in parts."""
    f, inputs = case(call, OURS)

    def loss(arrays, form):
        results = [x * 1.0 for x in optree.tree_leaves(f(arrays[:-1]))]
        parts = [xp.real(form(xp.atleast_1d(x))) for x in results]
        return arrays[-1] + sum(map(xp.sum, parts)), results

    forms = [xp.sin, lambda x: xp.where(xp.real(x) > 0.6, x, 0), lambda x: x, lambda x: x[::2]]
    gradient, arrays = dr.grad(loss, has_aux=True), [*inputs, np.array(1.0)]
    found = [gradient(arrays, form) for form in forms]
    monkeypatch.setattr("devicerules.transforms.reverse.QuickTape", quick.Tape)
    expected = [gradient(arrays, form) for form in forms]
    for x, y in zip(optree.tree_leaves(found), optree.tree_leaves(expected), strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-13, atol=1e-15, strict=True)


@pytest.mark.parametrize("number", [2, -0.0, 1e300, np.inf, np.float64(0.1), np.float32(3), True])
@pytest.mark.parametrize("dtype", ["f", "d", "D"])
def test_one_recipe_serves_any_number(number, dtype, impatient):
    def f(x, k):
        return (k - x) * k + k / x - x / k

    x = normal(3).astype(dtype)
    for k in (type(number)(1), number):
        found = dr.vjp(lambda x, k=k: f(x, k), x)[0]
        np.testing.assert_allclose(found, f(x, k), rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, k: np.multiply(x, k, dtype=complex).real,
        lambda x, k: x * np.multiply(x, k - 2, dtype=bool, casting="unsafe"),
        lambda x, k: xp.multiply([x[0], 2], k),
        lambda x, k: xp.nansum(xp.multiply([x[0], np.nan], k)),
    ],
)
def test_a_number_that_is_cast_or_has_a_twin_keeps_its_value(f, impatient):
    for k in (2, 2, 3, 3.0):
        np.testing.assert_array_equal(dr.vjp(lambda x, k=k: f(x, k), C)[0], f(C, k))


def test_debug_inside_the_function_checks_every_call(impatient):
    def f(x):
        with dr.debug():
            return xp.sum(xp.log(x))

    dr.grad(lambda x: xp.sum(xp.log(x)))(C)
    with pytest.raises(dr.Error, match="log gave NaN"):
        dr.grad(f)(-C)


def test_an_error_names_the_call_that_has_a_recipe(impatient):
    gradient = dr.grad(lambda x, k: xp.sum(xp.choose(k, [x, -x])))
    gradient(C, np.ones(4, int))
    with pytest.raises(IndexError, match="choose"):
        gradient(C, np.full(4, 2))


def test_a_singular_matrix_is_explained_with_a_recipe_too(impatient):
    gradient = dr.grad(lambda a: xp.sum(xp.linalg.cholesky(a)))
    gradient(M)
    with pytest.raises(dr.Error, match="cholesky"):
        gradient(-M)


def test_an_integer_beyond_all_floats_is_named(impatient):
    with pytest.raises(dr.Error, match="multiply"):
        dr.grad(lambda x: xp.sum(x * 2 * 10**400))(C)


def test_indices_vary_within_a_recipe(mode, impatient):
    def loss(x):
        x = x * 1
        for k in range(6):
            x[k : k + 2] = x[k + 1 : k + 3] * x[7 - k]
        return xp.sum(x**2)

    x = normal(8)
    expected = [(loss(x + step) - loss(x - step)) / 2e-6 for step in 1e-6 * np.eye(8)]
    assert_close(mode(dr.grad(loss))(x), expected, atol=1e-6)


def test_constants_that_keep_changing_soon_get_no_recipe(monkeypatch):
    made = []
    monkeypatch.setattr(quick, "_HASTY_KEYS", 4)
    monkeypatch.setattr(quick, "recipe", lambda *sketch, real=quick.recipe: made.append(1) or real(*sketch))
    for k in np.repeat(np.linspace(1.1, 1.9, 50), 2).tolist():
        dr.grad(lambda x, k=k: xp.hypot(x, k)[0])(C)
    assert len(made) <= 10


def test_a_growing_list_leaves_no_keys_behind():
    def f(x):
        return sum(xp.concatenate([x * 2] * n).sum() for n in range(1, 100))

    dr.grad(f)(C)
    assert max(map(len, [*quick._primitives._sightings, ()])) <= quick._MOST_ITEMS + 1


def test_shapes_that_never_come_again_get_no_recipe(monkeypatch):
    made = []
    monkeypatch.setattr(quick, "recipe", lambda *sketch, real=quick.recipe: made.append(1) or real(*sketch))
    for n in range(1001, 1021):
        dr.grad(lambda x: xp.tanh(x * x).sum())(np.ones(n))
    assert not made
