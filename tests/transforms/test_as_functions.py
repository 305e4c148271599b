"""What a transform returns serves wherever a function does."""

import copy
import inspect
import multiprocessing
import pickle

import numpy as np
import pytest
import scipy.optimize

import devicerules as dr
import devicerules.numpy as xp
from support import assert_close

X = np.array([0.5, -1.0, 2.0])


def cubes(x):
    """The sum of cubes."""
    return xp.sum(x**3)


def doubled_slope(g, result, x):
    return (6 * g * x**2,)


@dr.compile
@dr.grad
def decorated(x):
    return xp.sum(x**3)


@pytest.mark.parametrize(
    "f, expected",
    [
        (dr.grad(cubes), 3 * X**2),
        (dr.compile(dr.grad(dr.checkpoint(cubes), argnums=(0,))), [3 * X**2]),
        (dr.jacobian(cubes), 3 * X**2),
        (dr.hessian(cubes), np.diag(6 * X)),
        (dr.grad(dr.custom_rule(cubes, doubled_slope)), 6 * X**2),
        (decorated, 3 * X**2),
    ],
    ids=str,
)
def test_it_is_pickled_and_copied(f, expected):
    for each in (f, pickle.loads(pickle.dumps(f)), copy.deepcopy(f)):
        assert_close(each(X), expected)


def test_another_process_runs_it():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_close(pool.apply(dr.compile(dr.grad(np.sum)), (X,)), np.ones(3))


def test_it_keeps_its_name_and_binds_as_a_method():
    class Scaled:
        rate = 2.0

        @dr.compile
        def apply(self, x):
            return self.rate * x

    assert_close(Scaled().apply(X), 2 * X)
    gradient = dr.grad(cubes)
    assert (gradient.__name__, gradient.__doc__) == ("cubes", "The sum of cubes.")
    assert inspect.signature(gradient) == inspect.signature(cubes)


@pytest.mark.parametrize("shape", [(1,), (1, 1)])
def test_a_loss_of_one_element(shape, mode):
    value, gradient = mode(dr.value_and_grad(lambda x: cubes(x).reshape(shape)))(X)
    assert_close(value, np.full(shape, np.sum(X**3)))
    assert_close(gradient, 3 * X**2)


def test_scipy_fits_one_parameter():
    fit = scipy.optimize.minimize(dr.value_and_grad(lambda x: xp.cosh(x - 3)), [0.0], jac=True)
    assert_close(fit.x, [3], atol=1e-4)


@pytest.mark.parametrize("transform, expected", [(dr.jacobian, 3 * X**2), (dr.hessian, np.diag(6 * X))])
def test_aux_beside_a_matrix_of_derivatives(transform, expected, mode):
    found, aux = mode(transform(lambda x: (cubes(x), {"next": x + 1}), has_aux=True))(X)
    assert_close(found, expected)
    assert_close(aux["next"], X + 1)


def test_mistakes_in_calling_a_transform():
    with pytest.raises(dr.Error, match="argnums='x'"):
        dr.grad(cubes, argnums="x")(X)
    with pytest.raises(dr.Error, match=r"grad\(f\)\(x\)"):
        dr.grad(cubes(X))
    with pytest.raises(dr.Error, match="hvp"):
        dr.hvp(cubes, X, X)
