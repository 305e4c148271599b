"""Random programs whose steps keep the shape, on arrays large enough for panels, guards and pipelines."""

import numpy as np
from hypothesis import strategies as st

import devicerules as dr
import devicerules.numpy as xp
from devicerules.core.context import context
from support import host, moved, normal

SHAPES = [
    (70, 70), (530, 21), (19, 600), (1100, 3), (6000, 3, 2), (2, 3000), (700, 12), (40, 33, 4), (12, 13, 14),
    (1500, 8, 8), (300, 100), (260, 260), (5000,), (2200, 9),
]  # fmt: skip
STEPS = """{x} + {y}; {x} * xp.sin({y}); xp.exp(-{x} * {x}); xp.where({x} > 0, {x}, {x} * xp.cos({y}))
xp.flip({x}, {k}); xp.roll({x}, {n}, {k}); xp.roll({x}, (1, -{n}), (0, -1)); padded(xp, {x}, {k})
spliced(xp, {x}, {y}, {k}, {n}); {x} - xp.mean({y}, {k}, keepdims=True); {x} * xp.mean({y}); turned(xp, {x})
{x} - xp.max({y}, {k}, keepdims=True); shares(xp, {x}, {k}); stencil(xp, {x}, {y}); mixed(xp, {x}, {n})
overwritten(xp, {x}, {y}, {k}, {n}); by_fields(xp, {x}, {y}); {x}[rows_of(xp, {x})]; gram(xp, {x}, {y})
scattered(xp, {x}, {y})""".replace("\n", ";").split(";")


def along(x, axis, item):
    return (slice(None),) * (axis % x.ndim) + (item,)


def padded(xp, x, axis):
    widths = [(1, 0) if k == axis % x.ndim else (0, 0) for k in range(x.ndim)]
    return xp.pad(xp.cos(x)[along(x, axis, slice(1, None))], widths)


def spliced(xp, x, y, axis, n):
    return xp.concatenate([x[along(x, axis, slice(n, None))] * 0.5, y[along(x, axis, slice(n))]], axis)


def turned(xp, x):
    return xp.reshape(xp.transpose(xp.sin(x)), x.shape)


def shares(xp, x, axis):
    weights = xp.exp(x - xp.max(x, axis, keepdims=True))
    return weights / xp.sum(weights, axis, keepdims=True)


def stencil(xp, x, y):
    out, inside = xp.copy(x), (slice(1, -1),) * x.ndim
    for axis in range(x.ndim):
        for shift in (slice(2, None), slice(-2)):
            out[(*inside[:axis], shift, *inside[axis + 1 :])] += 0.25 * y[inside]
    return out


def overwritten(xp, x, y, axis, n):
    out = x * 0.5
    out[along(x, axis, slice(n, None))] = y[along(x, axis, slice(-n))]
    out[along(x, axis, 0)] *= y[along(x, axis, -1)]
    return out


def mixed(xp, x, n):
    width = x.shape[-1]
    down, up = (normal(*shape, dtype=x.dtype) / width**0.5 for shape in [(width, 3 * n), (3 * n, width)])
    return xp.tanh(x @ xp.asarray(down)) @ xp.asarray(up)


def by_fields(xp, x, y):
    return xp.stack([x[..., -k] * y[..., k] for k in range(x.shape[-1])], -1) if x.shape[-1] <= 12 else x


def rows_of(xp, x):
    return xp.asarray(np.arange(len(x)) * 7 % (len(x) - 1))


def scattered(xp, x, y):
    out = xp.zeros_like(x)
    xp.add.at(out, rows_of(xp, x), x * 0.5)
    xp.add.at(out, rows_of(xp, x)[::-1], -y * 0.5)
    return out


def gram(xp, x, y):
    rows, others = (xp.reshape(z, (-1, x.shape[-1])) for z in (x, y))
    return x @ (rows.T @ others / x.size) if x.shape[-1] <= 600 else x


@st.composite
def programs(draw, shapes=SHAPES):
    """Two arrays, and a function of a namespace and those, with two results like them."""
    shape, lines = draw(st.sampled_from(shapes)), []
    for count in range(2, 2 + draw(st.integers(2, 7))):
        x, y = (f"a[{-draw(st.integers(1, min(3, count)))}]" for _ in range(2))
        axis, n = draw(st.integers(0, len(shape) - 1)), draw(st.integers(1, 2))
        lines.append(draw(st.sampled_from(STEPS)).strip().format(x=x, y=y, k=axis, n=n))
    return Program(shape, lines)


class Program:
    def __init__(self, shape, lines):
        self.shape, self.lines = shape, lines
        steps = "".join(f"; a.append({line})" for line in lines)
        exec(f"def f(xp, *a): a = list(a){steps}; return a[-1], a[len(a) // 2]", scope := dict(globals()))
        self.f = scope["f"]

    def __repr__(self):
        return f"Program({self.shape}, {self.lines})"

    def inputs(self, dtype=float):
        x, y = (normal(*self.shape, seed=seed, dtype=dtype) for seed in (1, 2))
        return x, np.asfortranarray(y) if len(self.lines) % 2 else y

    def check_value(self, dtype, device="cpu"):
        inputs = self.inputs(dtype)
        found = dr.compile(lambda *a: self.f(xp, *a))(*moved(inputs, device))
        self._compare(found, self.f(np, *inputs), 1e4 * np.finfo(dtype).eps)

    def check_halves(self, dtype):
        inputs = self.inputs(dtype)
        expected = self.f(np, *[x.astype(float) for x in inputs])
        found = dr.compile(lambda *a: self.f(xp, *a))(*inputs)
        for x, y in zip(found, expected, strict=True):
            assert x.dtype == dtype and np.linalg.norm(x - y) <= 0.05 * (1 + np.linalg.norm(y))

    def check_batch_of_tangents(self):
        """Against central differences."""
        (x, y), step = self.inputs(), 1e-6
        tangents = normal(2, *self.shape, seed=3)
        pushed = dr.vmap(
            lambda v, x, y: dr.jvp(lambda x: self.f(xp, x, y)[0], (x,), (v,))[1], (0, None, None)
        )
        for found, v in zip(dr.compile(pushed)(tangents, x, y), tangents):
            slope = (self.f(np, x + step * v, y)[0] - self.f(np, x - step * v, y)[0]) / (2 * step)
            assert np.quantile(abs(found - slope), 0.99) <= 1e-5 * (1 + abs(slope).max())  # some cross a kink

    def check_writes(self):
        def write(xp, x, y):
            first, second = self.f(xp, x, y)
            kept = xp.sum(second * y, -1)
            x[...] = first * 0.5
            y *= 2
            return kept

        given, plain = ([np.ascontiguousarray(x) for x in self.inputs()] for _ in range(2))
        found = dr.compile(lambda *a: write(xp, *a))(*given)
        self._compare([found, *given], [write(np, *plain), *plain], 1e-11)

    def check_gradient(self, turns, device="cpu"):
        """Against the same loop in Python, with no kernels."""

        def loss(repeat, x, y):
            x, y = repeat(0, turns, lambda _, pair: self.f(xp, xp.tanh(pair[0]), xp.sin(pair[1] + y)), (x, y))
            return xp.sum(xp.sin(x) * y)

        def unrolled(start, stop, body, carry):
            for k in range(start, stop):
                carry = body(k, carry)
            return carry

        before, context.fusing = context.fusing, False
        try:
            expected = dr.grad(loss, (1, 2))(unrolled, *self.inputs())
        finally:
            context.fusing = before
        gradient = dr.compile(lambda *a: dr.grad(loss, (1, 2))(dr.fori_loop if turns > 1 else unrolled, *a))
        self._compare(gradient(*moved(self.inputs(), device)), expected, 1e-9)

    @staticmethod
    def _compare(found, expected, tolerance):
        for x, y in zip(host(found), expected, strict=True):
            np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * (1 + abs(y).max()))
