"""Every rule against mpmath, over each dtype's whole range: its value, and two derivatives in both modes.

An error may be some roundings of the answer, and as many times what rounding the arguments does to it.
By default every rule runs in single precision on NumPy, and a seeded share of the other cases does too.
DEVICERULES_TEST_SCALE above 1 takes every case, and multiplies the number of points.
"""

import collections
import functools
import itertools
import os
import zlib

import mpmath as mp
import numpy as np
import optree
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules.core.primitive import Operation
from devicerules.core.tracer import is_array, read, wrap
from devicerules.rules.vocabulary import op
from devicerules.testing.rule_samples import SAMPLES
from devicerules_gpu.devices.base import NUMERICAL
from support import host, nearest

from .points import REGIONS, point
from .references import REFERENCES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SCALE = int(os.environ.get("DEVICERULES_TEST_SCALE", 1))
ONE_IN = 24
DEVICES = ["cpu", "strict", "mlx", "cuda"]
MODES = ["reverse", "forward"]
RULES = [name for name, rule in op.rules.items() if rule.original is rule and rule.pullbacks]
NEVER_IN_HALF = (
    NUMERICAL - {"cumprod"}
    | {name for name, rule in op.rules.items() if rule.whole}
    | set(
        """expit logit xlogy softmax log_softmax logsumexp direction sech2 asin_slope atanh_slope cosine
    pinv""".split()
    )
)
"""Their callers refuse half precision, or widen it first."""
OVERFLOWING_EARLY = {"power", "cosine"}
"""Their second derivatives are not finite where one over the first argument's square is not."""
VANISHING_EARLY = {"prod", "mulindex"}
"""Their second derivatives are lost where the first has underflowed."""


def samples_of(name, dtype):
    return [
        (operands, statics)
        for rule, operands, statics in SAMPLES
        if rule == name and any(map(np.iscomplexobj, operands)) == (dtype.kind == "c")
    ]


def first_dtype(name):
    return next((code for code in "fF" if samples_of(name, np.dtype(code))), None)


def cases(*places):
    """Each rule in each dtype that it takes, in each place. A small run keeps a seeded share of them."""
    return [
        pytest.param(name, dtype, place, id=label)
        for name in RULES
        for dtype in map(np.dtype, "efdFD")
        if samples_of(name, dtype) and not (dtype == np.float16 and name in NEVER_IN_HALF)
        for place in places
        for label in [f"{name}-{dtype}-{place}"]
        if SCALE > 1
        or (place, dtype) == ("cpu", first_dtype(name))
        or zlib.crc32(label.encode()) % ONE_IN == 0
    ]


def test_every_rule_has_a_reference_and_a_sample():
    assert len(RULES) > 100
    assert sorted(REFERENCES) == sorted(RULES)
    assert [name for name in RULES if not first_dtype(name)] == []


@pytest.mark.parametrize(("name", "dtype", "device"), cases(*DEVICES), indirect=["device"], scope="function")
def test_eager(name, dtype, device):
    widest = np.result_type(dtype, 1j) if name in ("eigvals", "eigvecs", "cast") else dtype
    if nearest(widest, device) != widest:
        pytest.skip(f"this device has no {widest}")
    if (name, dtype.kind, device) == ("qr", "c", "mlx"):
        pytest.skip("MLX has no complex qr")
    assert_none(sweep(name, dtype, device))


@pytest.mark.parametrize(("name", "dtype", "place"), cases("kernels"))
def test_compiled(name, dtype, place):
    assert_none(sweep(name, dtype, "cpu", dr.compile))


@pytest.mark.parametrize(
    ("name", "slope"),
    [
        ("tanh", lambda x: 1 - op.tanh(x) * op.tanh(x)),
        ("expm1", lambda x: op.expm1(x) + 1),
        ("arcsinh", lambda x: 1 / op.sqrt(1 + x * x)),
    ],
)
def test_the_sweep_finds_a_textbook_formula(name, slope, monkeypatch):
    monkeypatch.setitem(
        op.rules, name, Operation(name, "elementwise", ("x",), pullbacks=(lambda Δ, x: Δ * slope(x),))
    )
    assert any(fault.startswith("reverse") for fault in sweep(name, np.dtype(np.float32), "cpu"))


def assert_none(found):
    if found:
        pytest.fail(f"{len(found)} faults:\n" + "\n".join(found[:12]), pytrace=False)


def sweep(name, dtype, device, mode=lambda f: f):
    own_signs = device in ("mlx", "cuda") and "vecs" in name
    return [
        fault
        for points in groups(name, dtype)
        for each, result in zip(points, results(name, points, device, mode))
        for fault in faults(name, each, *(in_numpys_signs(each, *result) if own_signs else result))
    ]


def in_numpys_signs(point, vectors, derivatives):
    """Another library may give a vector the other sign, and with it its derivatives."""
    signs = np.sign(np.sum(point.value.astype(complex).conj() * vectors, -2, keepdims=True).real)
    weighted = np.sum(signs * abs(point.weight)).round()
    return vectors * signs.astype(vectors.dtype), {way: x * weighted for way, x in derivatives.items()}


def along(x, direction, whole):
    """The component of `x` in a direction. What the direction leaves out may be infinite."""
    parts = xp.real(xp.where(direction != 0, x, 0) * xp.conj(direction))
    return xp.sum(parts) if whole else parts


def everything(name, moved, whole):
    """A function that gives the rule's value, and its derivatives in each mode and each pair of modes."""

    def derivative(f, mode, k, direction):
        def of(operands):
            def g(x):
                return f([*operands[:k], x, *operands[k + 1 :]])

            if mode == "forward":
                return dr.jvp(g, (operands[k],), (direction,))[1]
            return along(dr.grad(lambda x: xp.sum(g(x)))(operands[k]), direction, whole)

        return of

    def compute(operands, directions, weight, statics):
        def apply(operands):
            arguments = optree.tree_map(lambda x: read(x) if is_array(x) else x, statics)
            return wrap(op.rules[name](*map(read, operands), *arguments))

        found = {}
        for inner in MODES:
            first = derivative(lambda xs: along(apply(xs), weight, whole), inner, moved[0], directions[0])
            found[inner] = first(operands)
            for outer in MODES:
                found[f"{outer} over {inner}"] = derivative(first, outer, moved[1], directions[1])(operands)
        return dr.vjp(apply, operands)[0], found

    return compute


def agrees(found, point, exact, floor, project=lambda x: x):
    """`exact` gives a point's answer, or None. An answer beyond the dtype's range is not judged."""
    limits, wanted = point.limits, exact(point)
    if wanted is None or abs(wanted) + floor > float(limits.max) / 4:
        return True
    # NumPy's own `det` and complex `power` go through a logarithm, whose size they lose in roundings.
    roundings, error = 0.7 * limits.maxexp, abs(mp.mpmathify(complex(found)) - project(wanted))
    vanishing = limits.smallest_subnormal if limits.bits == 16 else limits.tiny
    allowed = roundings * (float(limits.eps) * (abs(wanted) + floor) + float(vanishing))
    if error <= allowed:
        return True
    try:
        others = [exact(other) for other in point.neighbours]
    except (ZeroDivisionError, ValueError):  # a pole is a rounding away
        return True
    if None in others or not all(map(mp.isfinite, others)):
        return True
    spread = min(roundings, 32) * max(abs(other - wanted) for other in others)
    return error <= allowed + spread or spread > abs(wanted) + floor


def is_known_limit(name, point, second):
    """The manual lists these."""
    if name in OVERFLOWING_EARLY:
        return not np.isfinite(second) and abs(point.operands[0]) < point.limits.max**-0.5
    return name in VANISHING_EARLY and 0 < abs(point.derivatives[0]) < float(point.limits.tiny)


def faults(name, point, value, derivatives):
    place = f"at {[x.tolist() for x in point.operands]}"
    # Where a value is NumPy's, overflows and all, it is what the function gives alone.
    value, own = np.asarray(value), np.asarray(op.rules[name](*point.operands, *point.statics))
    is_numpys = name == "norm" or op.rules[name].value is None
    for at in np.ndindex(point.value.shape):
        if is_numpys and np.allclose(value[at], own[at], 4 * point.limits.eps, 0, equal_nan=True):
            continue
        if not agrees(value[at], point, lambda p, at=at: p.value[at], point.floor(0, at)):
            yield f"value {value[at]}, not {mp.nstr(point.value[at])}, {place}"
            return
    weight, (slope, second) = complex(point.weight.sum()).conjugate(), point.derivatives
    ways = [(k, np.argwhere(x).tolist(), x.sum().item()) for k, x in zip(point.moved, point.directions)]
    for mode, found in derivatives.items():
        order = 1 + ("over" in mode)
        if order == 2 and second is not None and is_known_limit(name, point, found):
            continue
        floor = point.floor(order)
        if order == 2 and second is not None and abs(second) < float(point.limits.tiny):
            floor += abs(slope) / point.extent(1)  # terms of this size may cancel

        def exact(p, order=order):
            return p.derivatives[order - 1]

        if not agrees(found, point, exact, floor, lambda x: mp.re(weight * x)):
            wanted = mp.nstr(mp.re(weight * exact(point)))
            yield f"{mode} {found}, not {wanted}, of {np.argwhere(point.weight).tolist()} by {ways} {place}"


@functools.cache
def groups(name, dtype):
    """Lists of points that differ only in their arrays."""
    rng, reference = np.random.default_rng([zlib.crc32(name.encode()), dtype.num]), REFERENCES[name]
    samples, numbers, found = samples_of(name, dtype), reference.kind == "numbers", []
    narrowed = {"b": np.dtype(bool), "f": np.finfo(dtype).dtype, "c": np.result_type(dtype, 1j)}
    for operands, statics in samples[:1] if numbers else samples:
        operands = [x.astype(dtype if numbers else narrowed[x.dtype.kind]) for x in operands]
        statics = tuple(narrowed[x.kind] if isinstance(x, np.dtype) else x for x in statics)
        result = op.rules[name](*operands, *statics).dtype
        free = [
            k for k, x in enumerate(operands) if x.dtype != bool and (x.ndim or reference.kind != "matrices")
        ]
        pairs = list(itertools.product(free, repeat=2))
        count, regions = SCALE * (REGIONS if numbers else 1), itertools.count()
        chosen = collections.Counter(
            pairs[k % len(pairs)] for k in rng.permutation(count * len(pairs))[:count]
        )
        for moved, n in chosen.items():
            draw = functools.partial(point, rng, reference, operands, statics, dtype, moved, result)
            found.append([draw(next(regions)) for _ in range(n)])
    return found


def results(name, points, device, mode):
    """The points of an elementwise rule go through one call."""
    first, numbers = points[0], points[0].reference.kind == "numbers"
    compute = mode(everything(name, first.moved, whole=not numbers))
    arguments = [(p.operands, p.directions, p.weight) for p in points]
    if not numbers:
        return [host(compute(*dr.to_device((*each, first.statics), device))) for each in arguments]
    stacked = optree.tree_map(lambda *arrays: np.stack(arrays), *arguments)
    value, found = host(compute(*dr.to_device(stacked, device), ()))
    return [(value[k], {way: x[k] for way, x in found.items()}) for k in range(len(points))]
