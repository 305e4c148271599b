"""Ties, singular matrices and failures, and agreement with PyTorch."""

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import devicerules as dr
import devicerules.numpy as xp
import gaussian_process
from support import assert_close, finite_differences, host, moved, normal

la = xp.linalg
WEIGHTS = normal(4, 4)


def gradient(f, x, device):
    return host(dr.grad(f)(moved(x, device)))


def weighed(y):
    return xp.sum(y * xp.array(WEIGHTS[: y.shape[0], : y.shape[1]]))


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize("lost", [1, 2])
def test_det_of_a_singular_matrix(size, lost, device):
    x = normal(size, size)
    x[:lost] = 0
    assert_close(gradient(la.det, x, device), finite_differences(np.linalg.det, x))


def test_values_need_no_gap(device):
    x = 2 * np.eye(4)
    assert_close(gradient(lambda x: xp.sum(la.eigh(x).eigenvalues ** 2), x, device), 2 * x)
    assert_close(gradient(lambda x: xp.sum(la.svd(x).S ** 2), x, device), 2 * x)
    assert_close(gradient(lambda x: xp.sum(la.eig(x).eigenvalues.real ** 2), x, device), 2 * x)
    assert_close(gradient(lambda x: la.norm(x, 2), x, device), np.eye(4) / 4)
    assert_close(gradient(lambda x: la.norm(x, "nuc"), 0 * x, device), 0 * x)
    assert_close(gradient(lambda x: weighed(la.pinv(x)), x, device), -WEIGHTS / 4)
    assert_close(gradient(lambda x: weighed(la.expm(x)), 0 * x, device), WEIGHTS)


def test_vectors_at_a_tie_are_never_silently_wrong(device):
    """Treating the tied terms as zero would lose this gradient's off-diagonal elements."""

    def logarithm(x):
        values, vectors = la.eigh(x)
        return weighed(vectors * xp.log(values) @ vectors.T)

    def polar(x):
        u, _, vh = la.svd(x)
        return weighed(u @ vh)

    for f in (logarithm, polar):
        assert not np.isfinite(gradient(f, np.eye(3), device)).all()


@pytest.mark.parametrize(
    "f",
    [la.inv, la.cholesky, lambda a: la.solve(a, a[0, 0]), lambda a: la.solve_triangular(a, a[0, 0])],
    ids=["inv", "cholesky", "solve", "solve_triangular"],
)
def test_failure_raises_on_the_cpu_and_is_not_finite_elsewhere(f, device, mode):
    pair = moved(np.stack([np.diag([1.0, 2, 3]), np.diag([1.0, 0, -1])]), device)
    if device == "cpu":
        with pytest.raises(np.linalg.LinAlgError, match=r"(?s)singular|definite") as caught:
            mode(f)(pair)
        assert isinstance(caught.value, dr.Error)
    else:
        assert [np.isfinite(result).all() for result in host(mode(f)(pair))] == [True, False]


@pytest.mark.parametrize("f", [la.eigvals, la.eigvalsh, la.svdvals, la.pinv, la.expm])
def test_nan_stays_in_its_own_matrix(f, device):
    good, bad = host(f(moved(np.stack([np.eye(3), np.full((3, 3), np.nan)]), device)))
    assert np.isfinite(good).all() and np.isnan(bad).all()


@pytest.mark.needs_double
def test_expm_over_a_range_of_norms(device):
    skew = normal(4, 4) - normal(4, 4).T
    batch = np.stack([skew * scale for scale in (0, 1e-9, 1, 30, 1e4)])
    assert_close(la.expm(moved(batch, device)), scipy.linalg.expm(batch), 1e-9, 1e-10)


def test_a_complete_basis_follows_its_matrix(device):
    x = normal(4, 2)

    def projector(library, x):
        rest = library.linalg.qr(x, "complete")[0][:, 2:]
        return library.sum(rest @ rest.T * library.array(WEIGHTS))

    assert_close(
        gradient(lambda x: projector(xp, x), x, device), finite_differences(lambda x: projector(np, x), x)
    )


@pytest.mark.parametrize("f", [lambda a: la.eigh(a)[1], lambda a: la.eig(a)[1], lambda a: la.svd(a)[0]])
def test_complex_vectors_have_the_derivative_of_their_own_phase(f):
    x = normal(3, 3) + 1j * normal(3, 3, seed=1)

    def loss(x):
        return weighed(f(x).real + 2 * f(x).imag)

    assert_close(dr.grad(loss)(x), finite_differences(loss, x), 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: la.inv(np.ones((2, 3))), r"inv: needs square matrices.*\(2, 3\)"),
        (lambda: la.solve(np.eye(3), np.ones((2, 3))), r"solve: shapes \(3, 3\) and \(2, 3\)"),
        (lambda: la.qr(np.eye(2), "raw"), "qr: mode must be one of"),
        (lambda: la.det(np.eye(2, dtype=np.float16)), "det: float16"),
        (lambda: la.norm(np.eye(2), 3), "ord=3"),
    ],
)
def test_errors(call, message):
    with pytest.raises(dr.Error, match=message) as caught:
        call()
    assert __file__ in str(caught.value)


def _positive(a):
    return a @ a.mT.conj()


TWINS = {
    "inv": lambda la, a, b: la.inv(a),
    "solve": lambda la, a, b: la.solve(a[None], b[None, None]),
    "det": lambda la, a, b: la.det(a),
    "slogdet": lambda la, a, b: la.slogdet(a)[0] + la.slogdet(a)[1],
    "cholesky": lambda la, a, b: la.cholesky(_positive(a)),
    "qr": lambda la, a, b: abs(la.qr(b)[1]),
    "eigh": lambda la, a, b: abs(la.eigh(_positive(a))[1]) * la.eigvalsh(_positive(a))[..., None, :],
    "eigvals": lambda la, a, b: (la.eigvals(a) ** 2).sum(-1),
    "svd": lambda la, a, b: abs(la.svd(b, full_matrices=False)[2]) * la.svdvals(b)[..., None],
    "pinv": lambda la, a, b: la.pinv(b),
    "expm": lambda la, a, b: (la.expm if la is xp.linalg else la.matrix_exp)(a / 4),
}


@pytest.mark.parametrize("name", TWINS)
@settings(max_examples=12)
@given(
    batch=st.lists(st.integers(1, 2), max_size=2), rows=st.integers(1, 5), columns=st.integers(1, 5),
    dtype=st.sampled_from("fdFD"), seed=st.integers(0, 99),
)  # fmt: skip
def test_against_pytorch(name, batch, rows, columns, dtype, seed):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")

    def drawn(*shape):
        x = normal(*shape, seed=seed) + (dtype in "FD") * 1j * normal(*shape, seed=seed + 100)
        x = 0.3 * x + np.eye(*shape[-2:]) * np.arange(2, shape[-1] + 2)
        return (x if dtype in "FD" else x.real).astype(dtype)

    def loss(library, a, b):
        y = TWINS[name](library.linalg, a, b)
        return library.sin(library.real(y * (1 + 0.5j)) / 7).sum() + 0 * abs(a.sum() + b.sum())

    arrays = drawn(*batch, rows, rows), drawn(*batch, rows, columns)
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    expected = torch.autograd.grad(loss(torch, *tensors), tensors)
    for found, x, wanted in zip(dr.gradient(lambda a, b: loss(xp, a, b), *arrays), arrays, expected):
        assert found.dtype == x.dtype
        wanted = wanted.resolve_conj().numpy()
        assert_close(found, wanted, 0, (2e-4 if dtype in "fF" else 1e-11) * (1 + abs(wanted).max()))


def test_the_gaussian_process_example():
    truth = (1.5, 0.7, 0.2)
    x, y = gaussian_process.draw(truth)
    result = gaussian_process.fit(x, y)
    assert result.success
    np.testing.assert_allclose(np.exp(result.x), truth, rtol=0.2)
    density = scipy.stats.multivariate_normal(cov=gaussian_process.covariance(result.x, x))
    assert result.fun == pytest.approx(-density.logpdf(y))
