"""Each rule's value in mpmath. No derivative is stated here.

An elementwise reference takes numbers. Any other takes NumPy arrays of them, and then the rule's statics.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np

from devicerules_gpu.indexing import as_slices


def each(f):
    return np.frompyfunc(f, 1, 1)


conj, exp, real = each(mp.conj), each(mp.exp), each(mp.re)


def truncated(x):
    return mp.sign(x) * mp.floor(abs(x))


def remainder(rounding):
    """Beyond this quotient, a difference's step would span several jumps."""
    return lambda x, y: x - y * rounding(x / y) if abs(x / y) < 2**60 else mp.nan


def bounded(x):
    """mpmath's error functions overflow far out, where no dtype can tell them from their limits."""
    return max(-40, min(x, 40))


def asin_slope(x, near):
    """`near` picks one of two complex roots. At right angles to both, it is outside the domain."""
    root = mp.sqrt(1 - x * x)
    side = mp.re(mp.sign(root * mp.conj(near))) if isinstance(x, mp.mpc) else 1
    return mp.sign(side) / root if abs(side) > 0.01 else mp.nan


def hurwitz(order, x):
    n = int(mp.nint(order)) if 1.5 < order < 8 and x > 0 else None
    return mp.nan if n is None else mp.psi(n - 1, x) * (-1) ** n / mp.factorial(n - 1)


ELEMENTWISE = {name: getattr(mp, name) for name in "sqrt exp expm1 log log1p hypot floor ceil".split()}
for _name in "sin cos tan sinh cosh tanh".split():
    ELEMENTWISE |= {_name: getattr(mp, _name), f"arc{_name}": getattr(mp, f"a{_name}")}
ELEMENTWISE |= {
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y,
    "multiply": lambda x, y: x * y,
    "divide": lambda x, y: x / y,
    "negative": lambda x: -x,
    "power": lambda x, y: x**y if abs(y) < 1e6 else mp.nan,
    "square": lambda x: x * x,
    "root": mp.sqrt,
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)) if x else mp.nan,  # its slope at 0 is infinite
    "cosine": lambda x, y: x / mp.hypot(x, y),
    "abs": abs,
    "abs2": lambda x: abs(x) ** 2,
    "real": mp.re,
    "imag": mp.im,
    "conj": mp.conj,
    "sign": mp.sign,
    "exp2": lambda x: mp.exp(x * mp.ln2),
    "log2": lambda x: mp.log(x) / mp.ln2,
    "log10": lambda x: mp.log(x) / mp.ln10,
    "logaddexp": lambda x, y: max(x, y) + mp.log1p(mp.exp(-abs(x - y))),
    "arctan2": mp.atan2,
    "sech2": lambda x: mp.sech(x) ** 2,
    "asin_slope": asin_slope,
    "atanh_slope": lambda x: 1 / (1 - x * x),
    "maximum": max,
    "minimum": min,
    "clip": lambda x, low, high: min(max(x, low), high),
    "trunc": truncated,
    "rint": mp.nint,
    "remainder": remainder(mp.floor),
    "fmod": remainder(truncated),
    "relu": lambda x: max(x, 0),
    "leaky_relu": lambda x, slope: x if x > 0 else slope * x,
    "elu": lambda x, alpha: x if x > 0 else alpha * mp.expm1(x),
    "expit": lambda x: 1 / (1 + mp.exp(-x)),
    "logit": lambda x: mp.log(x / (1 - x)),
    "xlogy": lambda x, y: x * mp.log(y),
    "erf": lambda x: mp.erf(bounded(x)),
    "erfc": lambda x: mp.erfc(bounded(x)),
    "hurwitz": hurwitz,
    "digamma": lambda x: mp.digamma(x) if x > 0 else mp.digamma(1 - x) - mp.pi * mp.cospi(x) / mp.sinpi(x),
    "gammaln": lambda x: mp.re(mp.loggamma(x)),
}


# Arrays


def reduction(name):
    return lambda x, axes: getattr(np, name)(x, axes, keepdims=axes is not None)


total, largest = reduction("sum"), reduction("max")


def log_softmax(x, axes):
    shifted = x - largest(x, axes)
    return shifted - each(mp.log)(total(exp(shifted), axes))


def norm(x, axes):
    return each(mp.sqrt)(total(abs(x) ** 2, axes))


def key_of(index):
    return index.arrays or as_slices(index.steps[0][1])


def update(combine):
    def updated(x, v, index, *_):
        places, result = np.arange(x.size).reshape(x.shape)[key_of(index)], x.flatten()
        for place, value in zip(places.flat, np.broadcast_to(v, places.shape).flat):
            result[place] = combine(result[place], value)
        return result.reshape(x.shape)

    return updated


def recurrence(a, b, axis):
    a, b = np.moveaxis(a, axis, 0), np.moveaxis(b, axis, 0)
    y = 0 * b
    for k in range(1, len(y)):
        y[k] = a[k - 1] * y[k - 1] + b[k - 1]
    return np.moveaxis(y, 0, axis)


def fft(x, axis):
    n = x.shape[axis]
    matrix = np.array([[mp.expjpi(mp.mpf(-2 * j * k) / n) for j in range(n)] for k in range(n)])
    return np.moveaxis(np.moveaxis(x, axis, -1) @ matrix, -1, axis)


def reads(windows):
    """Each window's place, each of its taps, and the element that this reads, unless it is padding."""
    lengths, taps, strides, dilations, befores, counts = np.array(windows).T
    for window, tap in itertools.product(np.ndindex(*counts), np.ndindex(*taps)):
        element = window * strides + tap * dilations - befores
        if all(element >= 0) and all(element < lengths):
            yield (..., *window), (..., *tap), (..., *element)


def convolution(field, term):
    """`term` takes the two operands, and the indices that `reads` gives. It tells what to add, and where."""

    def convolved(a, b, windows):
        terms = [term(a, b, *indices) for indices in reads(windows)]
        result = np.zeros(terms[0][0].shape + tuple(window[field] for window in windows), object)
        for value, at in terms:
            result[at] += value
        return result

    return convolved


def pool(combine, start):
    def pooled(x, windows):
        result = np.full(x.shape[: -len(windows)] + tuple(window[5] for window in windows), start, object)
        for window, _, element in reads(windows):
            result[window] = combine(result[window], x[element])
        return result[(None,) * len(windows)]

    return pooled


def adjoint(a):
    return conj(np.swapaxes(a, -2, -1))


def by_side(a, below, on, above):
    row, column = np.indices(a.shape[-2:])
    return np.where(row > column, below, np.where(row == column, on, above))


def hermitian(a):
    return by_side(a, a, real(a), adjoint(a))


MOVING = {
    "copy": lambda x: x,
    "cast": lambda x, dtype: x,
    "broadcast": np.broadcast_to,
    "reshape": np.reshape,
    "transpose": np.transpose,
    "flip": np.flip,
    "concatenate": lambda *arguments: np.concatenate(arguments[:-2], arguments[-2]),
    "where": np.where,
    "diagonal": lambda x, offset: np.diagonal(x, offset, -2, -1),
    "getindex": lambda x, index: x[key_of(index)],
    "setindex": update(lambda old, new: new),
    "maxindex": update(max),
    "minindex": update(min),
    "max": largest,
    "min": reduction("min"),
    "hermitian": hermitian,
    "maxpool": pool(np.maximum, -mp.inf),
}
COMBINING = {
    "sum": total,
    "mean": lambda x, axes: total(x, axes) * np.size(total(x, axes)) / x.size,
    "trace": np.trace,
    "cumsum": np.cumsum,
    "addindex": update(lambda old, new: old + new),
    "folded": lambda a: by_side(a, a + adjoint(a), real(a), 0),
    "softmax": lambda x, axes: exp(log_softmax(x, axes)),
    "log_softmax": log_softmax,
    "logsumexp": lambda x, axes: largest(x, axes) - largest(log_softmax(x, axes), axes),
    "norm": norm,
    "direction": lambda x, axes: x / norm(x, axes),
    "prod": reduction("prod"),
    "mulindex": update(lambda old, new: old * new),
    "cumprod": np.cumprod,
    "recurrence": recurrence,
    "matmul": np.matmul,
    "sumpool": pool(np.add, mp.mpf(0)),
    "convolve": convolution(5, lambda x, w, window, tap, element: (x[element] @ w[tap].mT, window)),
    "convolve_back": convolution(0, lambda y, w, window, tap, element: (y[window] @ w[tap], element)),
    "correlate": convolution(1, lambda x, y, window, tap, element: (y[window].mT @ x[element], tap)),
}


# Matrices


def batched(f):
    """`f` of 2-D arrays, on each matrix of a batch. Numbers and statics are not passed on."""

    def on_each(*arguments):
        matrices = [a for a in arguments if isinstance(a, np.ndarray) and a.ndim]
        batch = matrices[0].shape[:-2]
        results = np.array([f(*[a[at] for a in matrices]) for at in np.ndindex(batch)])
        return results.reshape(batch + results.shape[1:])

    return on_each


def as_array(matrix):
    return np.array(matrix.tolist(), object)


def det(a):
    minors = [np.delete(a[1:], k, 1) for k in range(len(a))]
    return sum((-1) ** k * a[0, k] * det(minor) for k, minor in enumerate(minors)) if len(a) else mp.mpf(1)


def adjugate(a):
    def cofactor(row, column):
        return (-1) ** (row + column) * det(np.delete(np.delete(a, row, 0), column, 1))

    return np.array([[cofactor(row, column) for row in range(len(a))] for column in range(len(a))])


def adjugate_slope(a, e):
    """The adjugate is linear in each row."""
    rows = np.arange(len(a))[:, None]
    return sum(
        adjugate(np.where(rows == k, e, a)) - adjugate(np.where(rows == k, 0, a)) for k in range(len(a))
    )


def inv(a):
    return adjugate(a) / det(a)


def at_unit_scale(f, a):
    """mpmath's factorisations have absolute tolerances."""
    size = abs(a).max()
    return f(mp.matrix((a / size).tolist())), size


def cholesky(a):
    factor, size = at_unit_scale(mp.cholesky, hermitian(a))
    return as_array(factor) * mp.sqrt(size)


def like(vectors, model):
    """The columns, in the phases of those that NumPy finds."""
    return vectors * conj(each(mp.sign)(np.sum(model.conj() * vectors, 0)))


def rounded(a):
    a = (a / abs(a).max()).astype(complex)
    return a if a.imag.any() else a.real


def qr(a):
    (q, _), _ = at_unit_scale(functools.partial(mp.qr, mode="skinny"), a)
    q = as_array(q) * np.sign(real(np.sum(np.linalg.qr(rounded(a)).Q.conj() * as_array(q), 0)))
    return np.vstack([q, np.triu(adjoint(q) @ a)])


def eigh(a, side="L"):
    (values, vectors), size = at_unit_scale(mp.eigh, a := hermitian(a))
    return as_array(values).T * size, like(as_array(vectors), np.linalg.eigh(rounded(a), side)[1])


def eig(a):
    (values, vectors), size = at_unit_scale(mp.eig, a)
    found, model = np.linalg.eig(rounded(a))
    order = [np.argmin(abs(np.array(values) - value)) for value in found]
    vectors = as_array(vectors)[:, order]
    return np.array([values])[:, order] * size, like(vectors / norm(vectors, (0,)), model)


def svd(a, of_adjoint=False):
    (squares, v), size = at_unit_scale(mp.eigh, adjoint(a) @ a)
    s = each(mp.sqrt)(as_array(squares).T[:, ::-1] * size)
    model = np.linalg.svd(rounded(a).conj().T).U if of_adjoint else np.linalg.svd(rounded(a)).Vh.conj().T
    v = like(as_array(v)[:, ::-1], model)
    return s, np.vstack([a @ v / s, v])


MATRICES = {
    "inv": inv,
    "solve": lambda a, b: inv(a) @ b,
    "solve_lower": lambda a, b: inv(np.tril(a)) @ b,
    "solve_upper": lambda a, b: inv(np.triu(a)) @ b,
    "det": lambda a: [[det(a)]],
    "slogdet": lambda a: [[mp.sign(det(a))], [mp.log(abs(det(a)))]],
    "adjugate": adjugate,
    "adjugate_slope": adjugate_slope,
    "pinv": lambda a: inv(adjoint(a) @ a) @ adjoint(a),
    "cholesky": cholesky,
    "qr": qr,
    "eigvalsh": lambda a: eigh(a)[0],
    "eigvecsh": lambda a: eigh(a)[1],
    "eigvecsh_upper": lambda a: eigh(a, "U")[1],
    "eigvals": lambda a: eig(a)[0],
    "eigvecs": lambda a: eig(a)[1],
    "svdvals": lambda a: svd(a)[0],
    "svdvecs": lambda a: svd(a)[1],
    "svdvecs_adjoint": lambda a: svd(a, of_adjoint=True)[1],
}


class Reference(NamedTuple):
    value: Callable
    kind: str
    """ "numbers" and "arrays" are drawn element by element. "matrices" are a sample's, at any scale."""
    resolution: float = 0
    """An argument smaller than this is rounded as if it were this large."""


REFERENCES = {name: Reference(f, "numbers") for name, f in ELEMENTWISE.items()}
REFERENCES |= {name: Reference(f, "arrays") for name, f in (MOVING | COMBINING).items()}
REFERENCES |= {name: Reference(batched(f), "matrices") for name, f in MATRICES.items()}
REFERENCES["fft"] = Reference(fft, "matrices")
for _name in ("softmax", "log_softmax", "logsumexp"):  # exp(x) cannot tell tiny numbers apart
    REFERENCES[_name] = REFERENCES[_name]._replace(resolution=1)
