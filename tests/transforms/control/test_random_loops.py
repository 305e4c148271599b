"""Random nests that read and write an array, against the same statements in Python's own loops."""

import os
import warnings

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import devicerules as dr
import devicerules.numpy as xp
from loop_programs import PYTHON, matrix
from support import assert_close, finite_differences

SCALE = int(os.environ.get("DEVICERULES_TEST_SCALE", 1))
STATEMENTS = """
a[i, j] = xp.sin(a[j, i] * s)
a[j] += xp.cos(a[i]) / 3
a[i, :j] *= xp.tanh(a[:j, i])
a[j:, i] = xp.sin(w[j, j:] * a[i, j:])
a[1] = a[0] * xp.cos(a[1, ::-1])
a[:, j] = xp.tanh(a @ v)
a[i, j] -= xp.tanh(a[i, :j] @ a[:j, j])
a = xp.tanh(a.T)
v[i] = xp.sin(v[j] + a[i, j])
v = xp.tanh(a[j] * v + w[i])
v, a[i] = a[i].copy(), v
v = a[j].copy()
v[:] = xp.cos(v[::-1])
s = xp.tanh(s * a[i, j] + v[0])
s = xp.sin(xp.sum(a * w))
out[i] += s * v[j]
out[:j] = xp.sin(out[:j] + s)
s = c.cond(a[i, j] > 0.1, lambda: xp.sin(s + out[j]), lambda: s * w[i, j])
""".strip().splitlines()
HEADS = [
    "c.fori_loop(0, 3, {}, (a, v, s))",
    "c.fori_loop(0, j + 1, {}, (a, v, s))",
    "c.fori_loop(j, 4, {}, (a, v, s))",
    "c.fori_loop(0, xp.argmax(w[j]), {}, (a, v, s))",
    "c.cond(w[i, j] > 0, {}, lambda i, state: state, i, (a, v, s))",
]
statement = st.sampled_from(STATEMENTS)
blocks = st.recursive(
    st.lists(statement, min_size=1, max_size=3),
    lambda inner: st.lists(statement | st.tuples(st.sampled_from(HEADS), inner), min_size=1, max_size=3),
    max_leaves=3,
)


def lines_of(block):
    for item in block:
        if isinstance(item, str):
            yield item
            continue
        yield from ["def body(j, state, i=j):", "    a, v, s = state"]
        yield from [f"    {line}" for line in [*lines_of(item[1]), "return a, v, s"]]
        yield f"a, v, s = {item[0].format('body')}"


@settings(max_examples=30 * SCALE)
@given(blocks)
def test_value_and_gradient(block):
    lines = ["a, v, s, out, i, j = w.copy(), w[0] * 2, w[1, 1], xp.zeros(4), 1, 2"]
    lines += [*lines_of([(HEADS[0], block)]), "return xp.sum(xp.sin(a + v * s + out))"]
    scope = {}
    exec("\n    ".join(["def f(c, xp, w):", *lines]), scope)
    f, w = scope["f"], matrix(3)
    with warnings.catch_warnings(action="error", category=UserWarning):
        value, gradient = dr.compile(dr.value_and_grad(lambda w: f(dr, xp, w)))(w)
    assert_close(value, f(PYTHON, np, w))
    assert_close(gradient, finite_differences(lambda w: f(PYTHON, np, w), w), 1e-4, 1e-5)
