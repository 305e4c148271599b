"""Calls of SciPy and of the rest of NumPy, decorated: the library's values, and the slopes of its differences."""

# ruff: noqa: E501

import re

import numpy as np
import optree
import pytest
import scipy
import scipy.spatial.distance
from scipy import fft, integrate, linalg, signal, sparse, special, stats

import devicerules as dr
from devicerules.frontend.scipy.stats import continuous, discrete
from devicerules_gpu.devices import strict
from support import defined, host, moved, normal

SPARSE = sparse.random(4, 4, 0.5, "csr", random_state=1)
NAMES = {
    "np": np, "fft": fft, "integrate": integrate, "linalg": linalg, "signal": signal, "special": special,
    "stats": stats, "distance": scipy.spatial.distance, "M": SPARSE, "S": sparse.csc_array(SPARSE),
    "frozen": stats.gamma(2.5, scale=2), "frozen_normal": stats.multivariate_normal([0, 1, 2, 0], np.eye(4) + 0.3),
    "swing": lambda t, y, k: [y[1], -k * np.sin(y[0]) - 0.1 * y[1] + np.cos(t)],
    "stepped": np.vectorize(lambda x, y: x * y if x > 0 else np.exp(x)),
}  # fmt: skip
POINT = NAMES["POINT"] = normal(4, 4, seed=3)
START = "v, w, p, c = a[0], a[1], np.exp(a[2] / 2), a @ a.T + np.eye(4)"
TIGHT = "rtol=1e-10, atol=1e-12"


def calls(text):
    return [call.strip() for call in re.split(r"[;\n]", text) if call.strip()]


ON_ANY_DEVICE = calls("""
    special.logsumexp(a, axis=1, b=p); special.softmax(a, axis=0); special.polygamma(1, p); special.multigammaln(p + 2, 3)
    special.kn(2, p); special.log1p(p); special.psi(p); fft.rfft(a, 6, workers=2); fft.ifft2(a)
    linalg.solve(a, v); linalg.solve(c, a, assume_a='pos'); linalg.solve(a, v, assume_a='sym'); linalg.solve(a, v, transposed=True)
    linalg.solve(a, v, assume_a='upper triangular'); linalg.inv(a); linalg.det(a); linalg.cholesky(c); linalg.cholesky(c, lower=True)
    linalg.cho_solve(linalg.cho_factor(c), v); linalg.cho_solve(linalg.cho_factor(c, lower=True), a); linalg.solve_triangular(c, v, 'T')
    linalg.lu(a); linalg.lu(a[:3], permute_l=True); linalg.lu(a[:, :2], p_indices=True); linalg.lu_factor(a)
    linalg.lu_solve(linalg.lu_factor(a), v); linalg.lu_solve(linalg.lu_factor(a), c, trans=1); linalg.qr(a); linalg.qr(a[:, :2], mode='economic')
    linalg.svd(a); linalg.svdvals(a); linalg.eigvalsh(a, c, lower=False); linalg.eigvals(a); linalg.expm(a); linalg.sqrtm(c + 0.3 * a)
    linalg.solve_sylvester(c, a[:2, :2], a[:, :2]); linalg.solve_continuous_lyapunov(a, c); linalg.solve_discrete_lyapunov(a / 9, c)
    linalg.solve_sylvester(np.kron(np.diag(np.arange(1.0, 10)), c + 0.2 * a), np.kron(np.diag(np.arange(1.0, 9)), c), np.kron(np.ones((9, 8)), a))
    linalg.solve_banded((1, 1), a[:3] + 2, v); linalg.lstsq(a[:, :2], w)[:2]; linalg.pinv(a[:3]); linalg.norm(a, 1)
    linalg.block_diag(a, v, 2.0); linalg.toeplitz(v); linalg.toeplitz(v, w[:3]); linalg.circulant(v); linalg.hankel(v, w)
    signal.convolve(v, w[:3]); signal.convolve(a, c[:2, :3], 'same'); signal.convolve(v[:2], w, 'valid'); signal.convolve(v[:2], w, 'same', 'fft')
    signal.correlate(a, c[:2, :2], 'same'); signal.correlate(v + 1j * w, w[:3] * 1j + 1); signal.correlate(v[:2], w, 'valid')
    signal.fftconvolve(a, c[:3, :2], 'valid'); signal.fftconvolve(a, c[:1], 'same', axes=1); signal.oaconvolve(v, w)
    signal.convolve2d(a, c[:2, :3], 'same', 'wrap'); signal.convolve2d(a, c[:2, :2], fillvalue=1.5); signal.convolve2d(a[:2, :2], c, 'valid')
    signal.correlate2d(a, c[:2, :3], 'same', 'symm'); signal.correlate2d(a[:2, :3], c, 'valid'); signal.correlate2d(a, c[:2, :2])
    distance.pdist(a); distance.squareform(distance.pdist(a, 'cosine')); distance.cdist(a, a); distance.cdist(a, c, 'minkowski', p=3, w=p)
    distance.cdist(a, c, 'seuclidean'); distance.cdist(a[:, :2], c[:, :2], 'mahalanobis'); distance.squareform(c - np.diag(np.diag(c)), checks=False)
    distance.euclidean(v, w); distance.correlation(v, w); distance.mahalanobis(v, w, c); distance.cosine(v, w, p)
    [distance.cdist(a, c[:2], m) for m in ('sqeuclidean', 'cityblock', 'chebyshev', 'canberra', 'braycurtis', 'correlation')]
    M @ v; M * a; S @ a; v @ M; a @ S; M.dot(v); M.T @ v; integrate.cumulative_trapezoid(a, np.cumsum(p), initial=0); integrate.trapezoid(v, w)
    stats.norm(v, p).logpdf(w); stats.norm(loc=v, scale=2).cdf(x=0.3); frozen.logsf(p); stats.norm.logcdf(v - 50); stats.poisson(p).pmf([0, 1, 2, 3])
    stats.multivariate_normal.logpdf(a, v, c); stats.multivariate_normal(v, p).pdf(w); frozen_normal.logpdf(a); stats.multivariate_normal.logpdf(v, w[0], p[0])
    stats.multivariate_t.logpdf(a, v, c, p[0]); stats.dirichlet.logpdf(p / p.sum(), p + 1); stats.dirichlet([1.0, 2, 3]).pdf(p[:2] / p.sum())
    stats.multinomial.logpmf([1, 0, 2, 4], 7, p / p.sum()); stats.dirichlet_multinomial.logpmf([1, 0, 2, 4], p, 7); stats.matrix_normal.logpdf(a, c, c, p)
    stats.wishart.logpdf(c, 5 + p[0], c @ c); stats.invwishart(6, c).logpdf(np.diag(p)); stats.wishart.pdf(p, 3, p[0])
    np.r_[0, v, 1:3, 0:1:3j, w[0]]; np.c_[v, a]; np.r_['0,2', v, w]; np.r_['1,2,0', v, w]; np.fromiter((x * x for x in v), float)
    np.polynomial.polynomial.polyval(v, w); np.polynomial.chebyshev.chebval(v, a); np.polynomial.legendre.legval(0.3, w); np.sum([v[0], 2.0] * w[:2])
    np.lib.stride_tricks.sliding_window_view(a, (2, 3)); a.flat[::5]; np.fromfunction(lambda i, j: v[0] * i + j, (2, 3))
    """)
ON_THE_CPU = calls(f"""
    linalg.eigh(c)[1] ** 2; linalg.eigh(a, c, subset_by_index=(1, 2))
    stats.gamma.logpdf(v[v > 0], p[0]).sum(); special.gammainc(p[0], a[a > 0]).mean(); special.gammaln(a[a > 0]).sum()
    special.logsumexp(a[a > 0]); v[v == v.max()].std() + v[0]; np.sum(np.maximum(a, 0).flat == 0) * np.sum(a.flat)
    stats.gamma.pdf(np.arange(4.0), 3 + p[0], scale=p[1]); stats.beta.pdf([0, 0.5, 1], p[0] + 2, 3); stats.gennorm.cdf(v - POINT[0], 2.5)
    np.piecewise(v, [v < 0, v > 1], [np.sin, lambda x: x * x, 2.0]); stepped(a, v)
    integrate.solve_ivp(swing, (0, 3), v[:2], t_eval=[0, 0.4, 3], args=(p[0],), {TIGHT}).y
    integrate.solve_ivp(swing, (v[2], -2 - p[1]), v[:2], 'DOP853', args=(p[0],), {TIGHT}).y[:, -1]
    integrate.solve_ivp(lambda t, y: a @ y / 4, (0, 1), v, 'DOP853', dense_output=True, {TIGHT}).sol([0.7, 0.2])
    """)
PARAMETERS = {
    "truncnorm": "-p[0], p[1] + 1", "loguniform": "p[0] / 9, p[1] + 3", "genextreme": "v[0] / 9", "genpareto": "v[0] / 9",
    "erlang": "3", "bernoulli": "p[0] / 9", "binom": "7, p[0] / 9", "nbinom": "p[1], p[0] / 9", "geom": "p[0] / 9",
    "betabinom": "7, p[0], p[1]", "hypergeom": "9, 4, 5", "randint": "1, 4",
}  # fmt: skip


def of_family(name, family):
    shapes = PARAMETERS.get(name) or ", ".join(f"p[{k}] + 0.5" for k in range(getattr(stats, name).numargs))
    if name in discrete.FAMILIES:
        given, methods = f"[-1, 0, 1, 2.5, 3, 7, 40], {shapes}", ["logpmf", "pmf"]
    else:
        given, methods = (
            f"[-9, -0.4, 0.3, 0.8, 2, 25], {shapes}{', ' * bool(shapes)}w[0] / 99, p[3]",
            ["logpdf", "pdf"],
        )
    found = [f"stats.{name}.{m}({given})" for m in methods + ["cdf", "sf"] * bool(family.tails)]
    if family.quantile:
        found += [f"stats.{name}.{m}([1e-4, 0.3, 0.8], {shapes})" for m in ("ppf", "isf")]
    return f"[{', '.join(found)}, v]"


FAMILIES = {name: of_family(name, x) for name, x in (continuous.FAMILIES | discrete.FAMILIES).items()}


def check(call, device="cpu", mode=lambda f: f, rtol=1e-9, slope_rtol=1e-5):
    f = defined(f"def f(a):\n    {START}\n    return {call}\n", NAMES)
    covered, along = dr.differentiable(f), normal(4, 4, seed=4)

    def total(results):
        parts = [np.ravel(x) * 1.0 for x in optree.tree_leaves(results)]
        parts = [np.where(np.isfinite(x), x, 0) for x in parts]
        return sum(np.sum(np.arcsinh(x.real + 0.7 * x.imag) * (1 + k % 3)) for k, x in enumerate(parts))

    def loss(a):
        return total(results := covered(a)), results

    point = moved(POINT, device)
    with strict.counting() as counts:
        found = mode(dr.grad(loss, has_aux=True))(point)
    assert not counts.downloads
    gradient, results = host(found)
    for ours, theirs in zip(optree.tree_leaves(results), optree.tree_leaves(f(POINT)), strict=True):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, rtol, 1e-13 * ("stats" not in call))
    slope = (total(f(POINT + 1e-6 * along)) - total(f(POINT - 1e-6 * along))) / 2e-6
    assert np.sum(gradient * along) == pytest.approx(slope, rel=slope_rtol, abs=1e-7)


@pytest.mark.parametrize("call", ON_ANY_DEVICE + ON_THE_CPU)
def test_calls(call, mode):
    check(call, mode=mode)


@pytest.mark.parametrize("call", ON_ANY_DEVICE)
@pytest.mark.parametrize("device", ["strict", "cuda"], indirect=True)
@pytest.mark.needs_double
def test_nothing_leaves_the_device(call, device):
    check(call, device)


@pytest.mark.parametrize("name", FAMILIES)
def test_distributions(name):
    check(FAMILIES[name])


@pytest.mark.parametrize("name", ["norm", "lognorm", "gamma", "t", "binom"])
def test_distributions_compiled(name):
    check(FAMILIES[name].replace(".isf", ".ppf").replace(".sf", ".cdf"), mode=dr.compile)


def test_odeint(mode):
    call = (
        "integrate.odeint(swing, v[:2], np.linspace(0, 2, 5), (p[0],), tfirst=True, rtol=1e-12, atol=1e-12)"
    )
    check(call, mode=mode, slope_rtol=1e-4)


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853"])
def test_the_steps_are_scipys(method):
    def f(y):
        solution = integrate.solve_ivp(NAMES["swing"], (0, 10), y, method, args=(9.0,))
        return solution.t, solution.y

    y = np.array([2.0, 0.5])
    for ours, theirs in zip(dr.jvp(dr.differentiable(f), (y,), (y,))[0], f(y)):
        # An estimate of the error is mostly rounding at first, so the times differ in their ninth digit.
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-6)


def test_eigenvectors_have_scipys_signs(mode):
    f, c = dr.differentiable(lambda c: linalg.eigh(c)[1]), POINT @ POINT.T
    np.testing.assert_allclose(mode(lambda c: dr.jvp(f, (c,), (c,))[0])(c), f(c), atol=1e-12)


def test_a_solution_at_rest_has_a_derivative_once_its_steps_are_bounded():
    def f(a):
        return integrate.solve_ivp(lambda t, y: a - 3 * y, (0, 5), [0.0], max_step=0.1).y[0, -1]

    assert dr.grad(dr.differentiable(f))(0.0) == pytest.approx(-np.expm1(-15) / 3)


def test_a_mass_of_zero_has_its_slope():
    f = dr.differentiable(lambda p: stats.poisson.pmf(1, p) + stats.binom.pmf([1, 2], 5, p).sum())
    assert dr.grad(f)(0.0) == pytest.approx(6)


def test_logarithms_of_tails_outlast_scipys():
    """By their asymptotic series."""
    f = dr.differentiable(lambda x: stats.gamma.logsf(x, 2) + stats.t.logcdf(-x, 1))
    value, slope = dr.value_and_grad(f)(1e4)
    assert value == pytest.approx(np.log1p(1e4) - 1e4 + np.log(np.arctan(1e-4) / np.pi), rel=1e-13)
    assert slope == pytest.approx(1 / 10001 - 1 - 1e-4, rel=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("integrate.solve_ivp(swing, (0, 1), v[:2], 'BDF', args=(1,)).y", "explicit method"),
        ("integrate.solve_ivp(lambda t, y: y * y, (0, 50), p, t_eval=[50]).y", "stopped early"),
        ("integrate.odeint(lambda y, t: (v - POINT[0]) * np.cos(t) - y, np.zeros(4), [0, 9])", "at rest"),
        ("stats.multivariate_normal.logpdf(v[:2], None, [[1, 1], [1, 1 + 1e-13]], True)", "near to singular"),
        ("linalg.sqrtm(c - 3 * np.eye(4))", "zero or negative"),
        ("linalg.eig(a, c)[0]", "cannot be traced so"),
        ("distance.pdist(a, 'hamming')", "has no rule"),
        ("stats.levy.logpdf(p)", "scipy.stats"),
    ],
)
def test_what_has_no_twin_raises(call, message, mode):
    with pytest.raises(dr.Error, match=message):
        check(call, mode=mode)


def test_a_changed_frozen_distribution_is_seen():
    prior = stats.norm(np.zeros(2), 1.0)
    slope = dr.compile(dr.grad(dr.differentiable(lambda x: prior.logpdf(x).sum())))
    assert slope(np.ones(2)).tolist() == [-1, -1]
    prior.args[0][0] = 3
    assert slope(np.ones(2)).tolist() == [2, -1]


def test_a_changed_sparse_matrix_is_seen():
    matrix = sparse.csr_array(np.eye(2))
    slope = dr.compile(dr.grad(lambda x: (matrix @ x).sum()))
    assert slope(np.ones(2)).tolist() == [1, 1]
    matrix.data[0] = 3
    assert slope(np.ones(2)).tolist() == [3, 1]
