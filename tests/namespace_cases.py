"""Calls of every function of the namespace. The tests check them, and docs/functions.md is made from them."""

# ruff: noqa: E501

import re
from types import SimpleNamespace

import numpy as np
import scipy.linalg
import scipy.signal
import scipy.special

import devicerules as dr

_rng = np.random.default_rng(7)


def _drawn(*shape):
    return _rng.uniform(0.2, 0.9, shape) * _rng.choice([-1, 1, 1], shape)


INPUTS = {
    "x": _drawn(3, 4),
    "y": _drawn(3, 4),
    "p": np.abs(_drawn(3, 4)),
    "t": _drawn(2, 3, 4),
    "v": _drawn(5),
    "u": _drawn(4),
    "s": np.array(0.37),
    "e": np.zeros((0, 3)),
    "a": _drawn(3, 3) + np.diag([1.0, 2.0, -1.5]),
    "b": _drawn(2, 4, 4) + np.diag([1.0, 2.5, -1.5, -3.0]),
    "z": _drawn(3, 4) + 1j * _drawn(3, 4),
    "c": _drawn(4, 4) + 1j * _drawn(4, 4) + np.diag([1.0, 2.5, -1.5, -3.0]),
    "n": np.where([[1, 0, 0, 0], [0, 0, 1, 1], [0, 0, 0, 0]], np.nan, _drawn(3, 4)),
    "i": np.array([[3, 0, 2, 2], [1, 5, 1, 0], [4, 4, 2, 7]]),
    "k": np.array([2, 0, 2, 1, 3]),
    "m": np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 1]], bool),
}


def _calls(text):
    return [call.strip() for call in re.split(r"[;\n]", text) if call.strip()]


def _each(names, *arguments):
    return [f"xp.{name}({given})" for name in names.split() for given in arguments]


CALLS = [
    *_each("abs absolute negative positive square reciprocal sign conj conjugate real imag angle", "x", "z"),
    *_each("exp expm1 sqrt log log1p sin cos tan sinh cosh tanh", "p", "z"),
    *_each("exp2 log2 log10 cbrt fabs arcsin arccos arctan arcsinh arctanh asin acos atan asinh atanh", "p"),
    *_each("arccosh acosh", "p + 1"),
    *_each("arcsin arccos arctan arcsinh arccosh arctanh argmax argmin", "z"),
    *_each("deg2rad rad2deg radians degrees modf", "x"),
    *_each("sinc i0", "x", "x * 0", "s"),
    *_each("floor ceil trunc fix rint round around signbit", "x * 5", "i"),
    *_each("isfinite isinf isnan isposinf isneginf nan_to_num logical_not", "n", "i"),
    *_each("isreal iscomplex isrealobj iscomplexobj", "z", "x"),
    *_each("add subtract multiply divide true_divide", "x, u", "z, s", "i, 2"),
    *_each("maximum minimum hypot arctan2 atan2 logaddexp logaddexp2 copysign heaviside", "x, u", "0.5, x", "x, -0.4"),
    *_each("remainder mod fmod floor_divide divmod", "x * 4, y", "i - 3, 3"),
    *_each("power pow float_power", "p, y", "x, 3", "2, x", "i, 2"),
    *_each("fmax fmin", "n, y"),
    *_each("less less_equal greater greater_equal equal not_equal isclose allclose array_equal", "x, y", "i, 2"),
    *_each("logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor", "i, m"),
    *_each("left_shift right_shift", "i - 3, -1", "-37, i - 3"),
    *_each("left_shift right_shift bitwise_left_shift bitwise_right_shift", "i - 3, 2", "-37, i", "i - 3, 63"),
    *_each("bartlett blackman hamming hanning", "1", "6"),
    *_each("invert bitwise_not bitwise_invert", "i", "m"),
    *_each("sum prod mean var std", "x", "t, (0, -1), keepdims=True", "z, 1", "i, 0", "x, 1, where=m", "s"),
    *_each("max min amax amin ptp median any all count_nonzero", "x", "t, axis=(2, 0), keepdims=True", "i, axis=-1"),
    *_each("nansum nanprod nanmean nanvar nanstd nanmax nanmin nanmedian", "n", "n, 1, keepdims=True", "i, 0"),
    *_each("argmax argmin nanargmax nanargmin", "n", "n, 1, keepdims=True", "i, -1"),
    *_each("cumsum cumprod nancumsum nancumprod", "x", "t, -1", "z, 0", "i, 1", "e, 0", "s"),
    *_each("cumulative_sum cumulative_prod", "v", "x, axis=-1, include_initial=True"),
    *_each("sort argsort", "x", "t, 1", "i, None, kind='stable'", "e"),
    *_each("quantile nanquantile", "x, 0.3", "t, [0, 0.4, 1], (0, 2), keepdims=True", "n, 0.6, 1", "x, s", "i, 0.3, 1"),
    *_each("percentile nanpercentile", "x, 70, -1"),
    *[
        f"xp.quantile(x, [0.1, 0.45, 0.8], 1, method={method!r})"
        for method in """lower higher nearest midpoint inverted_cdf hazen weibull median_unbiased
        normal_unbiased interpolated_inverted_cdf""".split()
    ],
    *_each("copy ravel transpose squeeze flip atleast_1d atleast_2d atleast_3d shape ndim size", "t", "s", "e"),
    *_each("array asarray ascontiguousarray zeros_like ones_like", "x", "i, float"),
    *_each("fliplr flipud matrix_transpose unstack", "t"),
    *_each("tril triu diagonal trace", "x", "t, 1", "z, -1"),
    *_each("diag diagflat", "v, -1", "x, 1"),
    *_each("concatenate concat stack vstack hstack dstack column_stack", "[x, i]", "[u, u * u]"),
    *_each("split array_split hsplit vsplit dsplit", "t, [1, 3]"),
    *_each("dot inner matmul kron", "u, u", "t, u", "c, c", "e, a"),
    *_each("outer vdot", "z, x"),
    *_each("vecdot linalg.vecdot", "z, t", "x, z, axis=0"),
    *[f"xp.pad(x, ((1, 5), (7, 0)), {mode!r})" for mode in "constant edge wrap reflect symmetric".split()],
    *[f"xp.pad(x, (1, 2), {mode!r}, stat_length=2)" for mode in "maximum minimum mean median".split()],
    *[f"xp.{name}({pair}, {mode!r})" for name in ("convolve", "correlate") for pair in ("v, z[0]", "z[0], v", "u, z[0]")
      for mode in ("full", "same", "valid")],
    *_each("polyadd polysub polymul polyval", "v, u"),
    *_each("fft.fft fft.ifft fft.irfft fft.hfft", "z", "t, 5, 1, 'ortho'", "z, 3, norm='forward'", "e"),
    *_each("fft.rfft fft.ihfft", "x", "t, 5, 1, 'ortho'", "x, 3, norm='forward'"),
    *_each("fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2 fft.fftn fft.ifftn fft.rfftn fft.irfftn", "t", "t, (3, 5), (2, 0)"),
    *_each("fft.fftshift fft.ifftshift", "x", "t, 1"),
    *_each("fft.fftfreq fft.rfftfreq", "5", "6, s"),
    *_each("linalg.inv linalg.det linalg.slogdet linalg.expm", "a", "b", "c", "a[:2, :2]", "a[:1, :1]", "b[:0]"),
    *_each("linalg.inv linalg.det linalg.slogdet linalg.cholesky linalg.eigvalsh", "a[:0, :0]"),
    *_each("linalg.solve", "b, u", "a, t", "b, x.T", "c, z.T", "a, e.T"),
    *_each("linalg.solve_triangular", "a, x", "c, u, 'C', True", "c, x.T, 1, unit_diagonal=True"),
    *_each("linalg.pinv linalg.svdvals linalg.cond linalg.matrix_rank", "x", "t.mT", "z", "a"),
    *_each("linalg.eigvalsh", "a", "b, 'U'", "c", "c, 'U'"),
    *_each("linalg.qr", "x", "t.mT", "a, 'r'", "x, 'complete'"),
    *[f"xp.linalg.norm(t, {order}, (2, 1), True)" for order in "None 'fro' 'nuc' 1 -1 2 -2 xp.inf -xp.inf".split()],
    *[f"xp.linalg.norm(z, {order}, 1)" for order in "None 0 1 2 3 -1.5 xp.inf -xp.inf".split()],
    *[f"xp.linalg.matrix_power(b, {power})" for power in (0, 1, 5, -2)],
    *[f"xp.{name}.{use}" for name in ("add", "multiply", "maximum", "logaddexp", "subtract", "fmin")
      for use in ("reduce(t, 1)", "accumulate(x, -1)", "outer(u, x)")],
    *[f"special.{name}({given})" for name in "expit erf erfc gammaln digamma".split() for given in ("x * 4", "i + 1")],
    *[f"special.{name}(u)" for name in "ndtr log_ndtr erfcx dawsn erfi erfinv log_expit exprel gamma rgamma gammasgn i0 i1 i0e i1e j0 j1".split()],
    *[f"special.{name}(p[0])" for name in "erfcinv ndtri entr y0 y1 k0 k1 k0e k1e".split()],
    *[f"special.{name}(p[0] * 3, p[1])" for name in "beta betaln binom poch boxcox xlog1py rel_entr kl_div gammainc gammaincc gammaincinv gammainccinv iv ive kv kve jv yv".split()],
    *[f"special.{name}(p[0] * 3, 2.5, p[1])" for name in "betainc betaincc betaincinv betainccinv".split()],
    *_calls("""
    special.ndtri_exp(-p[0]); special.polygamma(2, p); special.multigammaln(p + 1, 2); special.logsumexp(x, 1, p)
    xp.asanyarray(x); xp.asfortranarray(x); xp.diag_indices_from(a); xp.tril_indices_from(x, 1); xp.triu_indices_from(x)
    xp.ldexp(x, i); xp.frexp(x * 5); xp.nextafter(x, y); xp.kaiser(5, s); xp.poly(u); xp.polydiv(v, u[:3]); xp.r_[0, v, s]; xp.c_[x, x[:, 0]]
    xp.apply_over_axes(xp.sum, t, (0, 2)); xp.piecewise(u, [u < 0], [-1.0, 2.0]); x.flat[::5]
    written(xp.put, x, [1, 7, -1], u[:2]); written(xp.putmask, x, m, v); written(xp.place, x, m, v)
    """),
    *[f"special.{name}({given})" for name in "logsumexp softmax log_softmax".split() for given in ("x", "t, (0, 2)")],
    *[f"nn.{name}(x * 3)" for name in "relu leaky_relu elu gelu silu softplus".split()],
    *_calls("""
    nn.conv1d(x, t[..., :2]); nn.conv2d(t, b[None, :, :2, :2]); nn.conv3d(t[None], b[None, None, :1, :2, :2])
    nn.conv_transpose1d(x, y[:, None]); nn.conv_transpose2d(t, b[:, None, :2, :2]); nn.max_pool2d(b, 2); nn.avg_pool2d(b, 2)
    nn.layer_norm(x, 4); nn.rms_norm(x, 4); nn.group_norm(x, 1); nn.embedding(k, x.T); nn.cross_entropy(x, k[:3])
    nn.scaled_dot_product_attention(x, y, p); xp.issubdtype(x.dtype, xp.floating); xp.isdtype(i.dtype, 'integral')
    special.logit(p); special.xlogy(x, p); special.xlogy(2, p); nn.gelu(x * 3, 'tanh')
    xp.angle(z, deg=True); xp.i0(x * 60) / xp.exp(abs(x) * 60); xp.round(x, 1); xp.nan_to_num(n, nan=2.0)
    xp.clip(x, -0.3, 0.5); xp.clip(x, y, None); xp.clip(i, 1, 4); xp.where(m, x, u); xp.where(m, 1, z)
    xp.select([m, x > 0], [x, y * y], 2.0); xp.choose(i, [x, y, u], mode='wrap'); xp.choose(k, v[:4])
    xp.isclose(n, n, equal_nan=True); xp.array_equal(x, u); xp.array_equal(n, n, True)
    xp.sum(e, 0); xp.prod(e, 0); xp.sum(x, (), initial=2); xp.sum(i, dtype=float); xp.max(e, 0, initial=1.0)
    xp.max(x, 1, where=m, initial=0.1); xp.var(x, 1, ddof=1); xp.std(x, 0, correction=1); xp.nanstd(n, 1, ddof=2)
    xp.var(x, 1, mean=xp.mean(y, 1, keepdims=True)); xp.nancumsum(n, 1); xp.nancumprod(n, 1); xp.median(n, 1)
    xp.average(x); xp.average(x, 1, p); xp.average(t, (2, 1), p.T, True, keepdims=True); xp.average(i, 0, None, True)
    xp.cov(x); xp.cov(v); xp.cov(x, y, False, True); xp.cov(z, ddof=0); xp.cov(x, fweights=k[:4] + 1, aweights=p[0])
    xp.corrcoef(x); xp.corrcoef(u, x[0]); xp.corrcoef(z, rowvar=False)
    xp.logaddexp.reduce(t, (0, 2), keepdims=True); xp.logaddexp.reduce(e); xp.hypot.reduce(x, 1, where=m, initial=1)
    xp.partition(x, 1, 1)[:, 1]; xp.argpartition(v, -2)[-2]; xp.lexsort(i); xp.lexsort((x, m), 0)
    xp.searchsorted(xp.sort(v), x); xp.searchsorted(k, i, 'right', xp.argsort(k)); xp.searchsorted(xp.sort(n[1]), n)
    xp.digitize(x, xp.sort(v)); xp.digitize(i, [4, 2, 1], True); xp.isin(i, k); xp.isin(i, [], invert=True)
    xp.histogram(x, 3, (-1, 1), weights=y); xp.histogram(i, [0, 2, 7], density=True); xp.histogram(v, 4)
    xp.unravel_index(i, (2, 4)); xp.unravel_index(k, (2, 1, 3), 'F'); xp.compress([True, False, True], x, 0)
    xp.ravel_multi_index((i, k[:4]), (5, 4), ('clip', 'raise')); xp.ravel_multi_index(i, (2, 3, 4), 'wrap', 'F')
    (i << 2) >> k[:4]
    xp.tril_indices(3, -1); xp.triu_indices(2, 0, 3); xp.diag_indices(2); xp.indices((2, 3)); xp.ix_(k, [0, 1])
    xp.zeros((2, 3)); xp.ones(2, int); xp.empty(0); xp.empty_like(e); xp.full((2, 4), u); xp.full_like(x, s)
    xp.eye(2, 3, 1); xp.identity(2); xp.tri(3, 2, -1); xp.arange(4); xp.arange(1, 2, 0.3); xp.astype(i, float)
    xp.astype(x, complex); xp.heaviside(i, s)
    xp.array([x, y * y]); xp.array([[s, 1], [2, s * s]]); xp.array(v, ndmin=3)
    xp.linspace(s, u, 4, False, True, axis=1); xp.linspace(0, 1); xp.linspace(s, 2, 1); xp.linspace(0, 7, 3, dtype=int)
    xp.logspace(s, u, 3, base=2); xp.logspace(0, s, 3, base=p[0]); xp.geomspace(s, p[0], 4); xp.geomspace(-1, -9, 3)
    xp.meshgrid(u, v, s); xp.meshgrid(u, k, indexing='ij', sparse=True)
    xp.reshape(t, (4, -1), 'F'); xp.permute_dims(t, (1, 2, 0)); xp.swapaxes(t, 0, -1); xp.moveaxis(t, (0, 1), (-1, 0))
    xp.rollaxis(t, 2); xp.rollaxis(t, 0, 3); xp.expand_dims(x, (0, -1)); xp.broadcast_to(u, (2, 4))
    xp.broadcast_arrays(x, s, u); xp.rot90(x); xp.rot90(t, 2, (2, 1)); xp.rot90(t, -1, (2, 0)); xp.rot90(x, 4)
    xp.roll(x, 5); xp.roll(t, (1, -2), (0, 2)); xp.roll(x, 1, (0, 1)); xp.roll(x, k[0], 1); xp.roll(e, 1, 0)
    xp.tile(u, (2, 2)); xp.repeat(x, 2, -1); xp.repeat(u, [1, 0, 2, 1]); xp.resize(x, (5, 3)); xp.resize(e, 2)
    xp.split(x, 2, 1); xp.array_split(v, 3); xp.block([[x, a], [u, u[:3]]]); xp.block([s, v]); xp.append(x, v)
    xp.append(x, y, 1); xp.delete(x, [0, -1], 1); xp.delete(x, slice(1, 9, 2)); xp.insert(x, 1, u, 0)
    xp.insert(x, [1], a, 1); xp.insert(v, [3, 0, 3], u[:3]); xp.insert(x, -1, s, 1); xp.insert(x, 2, u[:3], 1)
    xp.pad(x, 1, constant_values=((1, 2), (3, 4))); xp.pad(i, 2, 'linear_ramp', end_values=9); xp.pad(e, 1)
    xp.pad(x, (2, 3), 'linear_ramp', end_values=(1, -1)); xp.pad(v, 2, 'mean'); xp.pad(v[:1], 2, 'reflect')
    xp.take(x, k); xp.take(x, i, 1, mode='clip'); xp.take_along_axis(x, i % 4, 1)
    xp.apply_along_axis(lambda r: xp.outer(r, r), 1, t); xp.apply_along_axis(xp.sum, 0, x)
    xp.diff(x); xp.diff(t, 2, 1, s, t); xp.diff(m); xp.ediff1d(x, s, u); xp.gradient(x); xp.gradient(i, s, axis=0)
    xp.gradient(x, xp.cumsum(p[0]), axis=1, edge_order=2); xp.gradient(x, 2, xp.cumsum(p[0]))
    xp.trapezoid(x); xp.trapezoid(t, u[:3], axis=1); xp.trapezoid(t, x); xp.trapezoid(x, dx=s, axis=0)
    xp.unwrap(x * 9); xp.unwrap(i, period=4, axis=0); xp.unwrap(x * 9, 5.0, period=3.0)
    xp.interp(x, xp.sort(v), v * v); xp.interp(x * 2, xp.sort(u), z[0], s, 3.0); xp.interp(x, u, y[0], period=0.7)
    xp.interp(x, u[:1], v[:1]); xp.vander(v); xp.vander(k, 3, True); xp.polyder(v, 2); xp.polyint(v, 2, u[:2])
    xp.polyint(k); xp.polyfit(v, v**3, 2); xp.polyfit(u, x.T, 1, w=p[0], cov=True); xp.polyfit(u, y[0], 1, full=True)
    xp.matmul(t.mT, x); xp.matvec(t, u); xp.vecmat(z, b[:, None]); xp.dot(s, x); xp.dot(x, b); xp.kron(i, s)
    xp.tensordot(t, x); xp.tensordot(t, b, ([0, 2], [0, 1])); xp.trace(t, 1, 2, 1); xp.cross(x, y, axis=0)
    xp.cross(a, u[:3]); xp.einsum('ij,kj,kl->il', x, y, z); xp.einsum('...ii->...i', b); xp.einsum('ii', a)
    xp.einsum('b...,b...->...', t, t[:, :1]); xp.einsum(x, [0, 1], t, [..., 0, 1], [..., 1]); xp.einsum(',i', s, k)
    xp.linalg.matmul(x, u); xp.linalg.tensordot(x, y, axes=2); xp.linalg.outer(u, v); xp.linalg.cross(a, a.T)
    xp.linalg.diagonal(t, offset=1); xp.linalg.trace(b); xp.linalg.matrix_transpose(t); xp.linalg.norm(t)
    xp.linalg.multi_dot([u, x.T, y, c, u]); xp.linalg.multi_dot([x, y.T]); xp.linalg.norm(e, xp.inf, 0)
    xp.linalg.vector_norm(t, axis=(0, 2), ord=3, keepdims=True); xp.linalg.vector_norm(z); xp.linalg.matrix_norm(t)
    xp.linalg.matrix_norm(z, ord='nuc'); xp.linalg.cond(b, 1); xp.linalg.cond(a, -2); xp.linalg.matrix_rank(x, 0.8)
    xp.linalg.tensorinv(b[0].reshape(4, 2, 2), 1); xp.linalg.tensorsolve(c.reshape(2, 2, 4), u.reshape(2, 2))
    xp.linalg.cholesky(b @ b.mT); xp.linalg.cholesky(a * 0.3 + 2 * xp.eye(3), upper=True); xp.linalg.expm(a * 9) / 1e8
    xp.linalg.cholesky(c * 0.2 + 2 * xp.eye(4)); xp.linalg.pinv(xp.outer(u, v), 1e-5); xp.linalg.pinv(x, 0.6)
    xp.linalg.pinv(c, hermitian=True); xp.linalg.pinv(xp.eye(3) + (a - xp.array(A))); xp.linalg.pinv(e)
    xp.linalg.lstsq(x.T, u); xp.linalg.lstsq(x, a); xp.linalg.lstsq(z.T, y.T)
    abs(xp.linalg.eigh(b)[1]); rebuilt(xp, *xp.linalg.eigh(c, 'U')); abs(xp.linalg.eig(a + a.T)[1]).sum(1)
    xp.sum(xp.linalg.eigvals(b) ** 3, -1) + 0j; rebuilt(xp, *xp.linalg.eig(c)); rebuilt(xp, *xp.linalg.eig(b)).real
    abs(xp.linalg.svd(t, False)[0]); polar(xp, *xp.linalg.svd(z, False)); polar(xp, *xp.linalg.svd(c))
    polar(xp, *xp.linalg.svd(t.mT, False)); xp.linalg.svd(a, compute_uv=False, hermitian=True)
    abs(xp.linalg.svd(x)[2]); abs(xp.linalg.svd(z.T)[0]); abs(xp.linalg.qr(x.T, 'complete')[0])
    x.cumprod(1); x.std(0, ddof=1); xp.sort(v).searchsorted(x); x.clip(0).T.flatten().dot(y.ravel())
    written(xp.copyto, x, u, where=m); written(xp.fill_diagonal, x, v[:3]); written(xp.add.at, v, k, v * v)
    written(xp.put_along_axis, x, i[:, :1] % 4, s, 1); written(xp.median, x[0], y, 0, into=True)
    """),
]  # fmt: skip

NOT_ON_MLX = _calls("xp.linalg.qr(z); xp.linalg.qr(z.T)")

SHAPED_BY_DATA = _calls("""
    xp.nonzero(i); xp.flatnonzero(m); xp.argwhere(i); xp.extract(m, x); xp.bincount(k); xp.bincount(k, v, 6)
    xp.unique(i, True, True, True); xp.unique(n); xp.unique(i % 2, True, True, True, 1); xp.unique(e)
    xp.unique_all(i); xp.unique_counts(i); xp.unique_inverse(k); xp.unique_values(i[0, 2:])
    """)
"""These run eagerly on NumPy and CuPy alone."""


def rebuilt(xp, values, vectors):
    """A function of a matrix, which does not depend on the order or the phases of its eigenvectors."""
    return (vectors * xp.sin(values)[..., None, :]) @ xp.linalg.inv(vectors)


def polar(xp, u, s, vh):
    return (u * xp.sqrt(s)[..., None, :]) @ vh


def written(write, target, *arguments, into=False, **options):
    target = target * 1
    write(*arguments, out=target) if into else write(target, *arguments, **options)
    return target


def _with(module, **more):
    return SimpleNamespace(**{name: getattr(module, name) for name in dir(module)} | more)


def _gelu(x, approximate="none"):
    if approximate == "none":
        return x * scipy.special.ndtr(x)
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def _convolved(x, w):
    return np.concatenate([scipy.signal.correlate(x, each, "valid", "direct") for each in w])


def _transposed(x, w):
    return sum(scipy.signal.convolve(channel[None], each, method="direct") for channel, each in zip(x, w))


def _scaled(x, eps):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps)


REFERENCE = {
    "xp": _with(
        np, linalg=_with(np.linalg, expm=scipy.linalg.expm, solve_triangular=scipy.linalg.solve_triangular)
    ),
    "special": scipy.special,
    "nn": SimpleNamespace(
        relu=lambda x: np.maximum(x, 0),
        leaky_relu=lambda x: np.where(x > 0, x, 0.01 * x),
        elu=lambda x: np.where(x > 0, x, np.expm1(x)),
        gelu=_gelu,
        silu=lambda x: x / (1 + np.exp(-x)),
        softplus=lambda x: np.log1p(np.exp(x)),
        **dict.fromkeys(["conv1d", "conv2d", "conv3d"], _convolved),
        **dict.fromkeys(["conv_transpose1d", "conv_transpose2d"], _transposed),
        **dict.fromkeys(["layer_norm", "group_norm"], lambda x, _: _scaled(x - x.mean(1)[:, None], 1e-5)),
        rms_norm=lambda x, _: _scaled(x, 0),
        max_pool2d=lambda x, n: x.reshape(2, -1, n, 2, n).max((2, 4)),
        avg_pool2d=lambda x, n: x.reshape(2, -1, n, 2, n).mean((2, 4)),
        embedding=lambda numbers, table: table[numbers],
        cross_entropy=lambda x, k: -scipy.special.log_softmax(x, 1)[np.arange(len(x)), k].mean(),
        scaled_dot_product_attention=lambda q, k, v: scipy.special.softmax(q @ k.T / 2, 1) @ v,
    ),
}
OURS = {"xp": dr.numpy, "special": dr.special, "nn": dr.nn}


def case(call, modules):
    """The call as a function of a list of arrays, and that list."""
    names = [name for name in compile(call, "", "eval").co_names if name in INPUTS] or ["s"]
    helpers = {"rebuilt": rebuilt, "polar": polar, "written": written, "A": INPUTS["a"]}
    function = eval(f"lambda {', '.join(names)}: {call}", modules | helpers)
    return lambda arrays: function(*arrays), [INPUTS[name] for name in names]


def public_functions():
    modules = {"xp": dr.numpy, "xp.linalg": dr.numpy.linalg, "xp.fft": dr.numpy.fft} | OURS
    return [
        f"{prefix}.{name}"
        for prefix, module in modules.items()
        for name in module.__all__
        if getattr(getattr(module, name), "__module__", "").startswith("devicerules")
    ]


def calls_of(function):
    """The calls that name the function, those where it is outermost first."""
    found = [call for call in CALLS + SHAPED_BY_DATA if re.search(rf"{re.escape(function)}[(,\[]", call)]
    return [call for call in found if call.startswith(function)] or found
