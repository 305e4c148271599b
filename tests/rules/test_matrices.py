"""Determinants, least squares and factorisations are as accurate as NumPy's, and have its signs."""

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from support import assert_close, assert_digits, finite_differences, moved, normal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.needs_double
@pytest.mark.parametrize("n", [2, 3, 4])
def test_det_with_a_common_offset(n, device, mode):
    c = 3e8
    value, gradient = mode(dr.value_and_grad(xp.linalg.det))(moved(np.eye(n) + c, device))
    assert_digits(value, 1 + n * c, digits=6)
    assert_digits(gradient, (1 + n * c) * np.eye(n) - c, digits=6)


def test_det_whose_terms_overflow(device, mode):
    a = np.float32(2.0**64 * np.array([[2, 1.875], [2, 2]]))
    assert_digits(mode(xp.linalg.det)(moved(a, device)), 2.0**126)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
@pytest.mark.parametrize("n", [2, 3, 4])
def test_slogdet_beyond_the_range_of_det(n, scale, device, mode):
    a = np.eye(n) + 1
    logarithm = mode(dr.value_and_grad(lambda a: xp.linalg.slogdet(a).logabsdet))
    value, gradient = logarithm(moved(np.float32(scale * a), device))
    assert_digits(value, np.log(n + 1) + n * np.log(scale))
    assert_digits(gradient, (np.eye(n) - 1 / (n + 1)) / scale)


@pytest.mark.parametrize(("n", "rank"), [(2, 0), (2, 1), (3, 1), (3, 2), (4, 2), (4, 3)])
def test_hessian_of_a_singular_det(n, rank, device, mode):
    a, v = normal(n, rank) @ normal(rank, n, seed=1), normal(n, n, seed=2)

    def slope(a):  # exact, since a determinant is linear in each row
        return sum(np.linalg.det(np.where(np.arange(n)[:, None] == k, v, a)) for k in range(n))

    product = mode(lambda a, v: dr.jvp(dr.grad(xp.linalg.det), (a,), (v,))[1])(*moved((a, v), device))
    assert_close(product, finite_differences(slope, a, step=1.0))


def test_lstsq_keeps_the_intercept_of_a_long_line(device, mode):
    t = np.arange(5000, dtype=np.float32)
    a = np.stack([t, np.ones_like(t)], 1)
    solution, _, rank, _ = mode(xp.linalg.lstsq)(*moved((a, t / 2 - 300), device))
    assert_digits(solution, [0.5, -300], digits=3)
    assert_digits(rank, 2)


VECTORS = {
    "U of a wide matrix": ((2, 4), lambda a: np.linalg.svd(a, full_matrices=False).U),
    "Vh of a wide matrix": ((3, 4), lambda a: np.linalg.svd(a, full_matrices=False).Vh),
    "U of a tall matrix": ((4, 2), lambda a: np.linalg.svd(a, full_matrices=False).U),
    "lower eigh": ((3, 3), lambda a: np.linalg.eigh(a).eigenvectors),
    "upper eigh": ((3, 3), lambda a: np.linalg.eigh(a, "U").eigenvectors),
    "complete qr": ((4, 2), lambda a: np.linalg.qr(a, "complete").Q[:, :2]),
}


@pytest.mark.parametrize("name", VECTORS)
def test_vectors_keep_numpys_signs_under_a_gradient(name, mode):
    shape, vectors = VECTORS[name]

    def loss(a):
        return np.sum(np.exp(vectors(a)))

    both = mode(dr.value_and_grad(loss))
    for a in normal(6, *shape):
        value, gradient = both(a)
        assert_close(value, loss(a))
        assert_close(gradient, finite_differences(loss, a), rtol=1e-4, atol=1e-6)
