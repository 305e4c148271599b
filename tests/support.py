"""Helpers that the tests share."""

import importlib.util
import linecache
import subprocess
import sys
import textwrap
import tracemalloc
from contextlib import contextmanager

import numpy as np
import optree

import devicerules as dr
from devicerules_gpu.devices import named

in_single = False
"""Whether the running test's device has no float64, as Metal has not."""


def why_absent(device):
    if device == "mlx" and not importlib.util.find_spec("mlx"):
        return "MLX is not installed"
    if device == "cuda":
        if not importlib.util.find_spec("cupy"):
            return "CuPy is not installed"
        import cupy

        if not cupy.cuda.is_available():
            return "there is no CUDA GPU"
    return None


def nearest(dtype, device):
    return named(device).nearest(np.dtype(dtype))


def has_double(device):
    return nearest(np.float64, device) == np.float64


def moved(tree, device):
    """The tree on the device, in the nearest dtypes that the device has."""

    def narrowed(x):
        is_array = isinstance(x, (np.ndarray, np.generic))
        return x.astype(nearest(x.dtype, device), copy=False) if is_array else x

    return dr.to_device(optree.tree_map(narrowed, tree), device)


def tolerances(rtol, atol=0.0):
    """These, unless float32 has to stand in for float64."""
    return (max(rtol, 1e-4), max(atol, 1e-5)) if in_single else (rtol, atol)


def host(tree):
    return dr.to_device(tree, "cpu")


def normal(*shape, seed=0, dtype=np.float64):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def finite_differences(f, x, step=1e-6):
    """The gradient of the plain NumPy function `f`; for complex `x`, dL/dRe + i dL/dIm."""
    gradient = np.zeros_like(x)
    for at in np.ndindex(x.shape):
        for unit in (1, 1j) if np.iscomplexobj(x) else (1,):
            shift = np.zeros_like(x)
            shift[at] = unit * step
            gradient[at] += unit * (f(x + shift) - f(x - shift)) / (2 * step)
    return gradient


def assert_close(found, expected, rtol=1e-6, atol=1e-7):
    found = np.asarray(host(found))
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, *tolerances(rtol, atol))


def assert_same_tree(found, expected, rtol=1e-4, atol=1e-5):
    """Two trees of arrays on any device have the same structure, dtypes and values."""
    (ours, structure), (theirs, wanted) = (optree.tree_flatten(host(x)) for x in (found, expected))
    assert structure == wanted
    for x, y in zip(ours, theirs):
        assert np.asarray(x).dtype == np.asarray(y).dtype
        assert_close(np.asarray(x, complex), np.asarray(y, complex), rtol, atol)


def assert_digits(found, expected, digits=4):
    """Each element is right to this many digits, however small it is."""
    found = np.asarray(host(found))
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found.astype(float), expected, rtol=10.0**-digits, equal_nan=False)


def slopes(f):
    """A function that gives the derivatives of the elementwise `f`, in reverse mode and in forward mode."""
    import devicerules.numpy as xp

    return lambda x: (dr.grad(lambda x: xp.sum(f(x)))(x), dr.jvp(f, (x,), (xp.ones_like(x),))[1])


def check_against_numpy(f, *args, device="cpu", mode=lambda f: f):
    """`f(xp, *args)` has NumPy's value, shape and dtype, and the gradients of finite differences."""
    import devicerules.numpy as xp

    def copies(arrays):
        return [array.copy() for array in arrays]

    expected = np.asarray(f(np, *copies(args)))
    weights = np.cos(np.arange(1.0, expected.size + 1)).reshape(expected.shape)

    def loss(*arrays):
        result = f(xp, *arrays)
        return xp.sum(result * xp.array(weights)), result

    every = tuple(range(len(args)))
    gradients, result = host(mode(dr.grad(loss, every, has_aux=True))(*moved(copies(args), device)))
    assert np.asarray(result).dtype == nearest(expected.dtype, device)
    assert_close(result, expected)
    for k, x in enumerate(args):
        if x.dtype.kind != "f":
            assert gradients[k] is None
            continue

        def plain(x, k=k):
            return np.sum(f(np, *copies([*args[:k], x, *args[k + 1 :]])) * weights)

        assert_close(gradients[k], finite_differences(plain, x), rtol=1e-5, atol=1e-6)


def calls_made(work, built_in=True):
    """How many functions `work` calls."""
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        work()
    finally:
        sys.setprofile(None)
    return events.count("call") + built_in * events.count("c_call")


@contextmanager
def peak_memory():
    """Gives a function that tells, afterwards, the most bytes that Python and NumPy had allocated inside."""
    peak = []
    tracemalloc.start()
    try:
        yield lambda: peak[0]
        peak.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()


def run_python(code, **options):
    """Run `code` in a new interpreter, and return what it prints."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def run_cell(code, **options):
    """The same as a notebook runs it, so that its functions have a source."""
    source = textwrap.dedent(code)
    entry = (len(source), None, source.splitlines(True), "<cell>")
    start = f"import linecache; linecache.cache['<cell>'] = {entry!r}"
    return run_python(
        f"{start}; exec(compile(''.join(linecache.getlines('<cell>')), '<cell>', 'exec'))", **options
    )


def defined(source, names):
    """The function `f` of this source, as a notebook's cell defines it."""
    path, names = f"<cell {hash(source)}>", names | {"__name__": "cell"}
    linecache.cache[path] = (len(source), None, source.splitlines(True), path)
    exec(compile(source, path, "exec"), names)
    return names["f"]
