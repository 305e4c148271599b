"""Programs with loops and branches, and the plain Python that they stand for."""

from types import SimpleNamespace

import numpy as np
import optree

import devicerules as dr
import devicerules.numpy as xp
from support import normal


def _copied(tree):
    return optree.tree_map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, tree)


def _fori_loop(lower, upper, body, carry):
    carry = _copied(carry)
    for i in range(lower, upper):
        carry = body(i, carry)
    return carry


def _while_loop(goes_on, body, carry):
    carry = _copied(carry)
    while goes_on(carry):
        carry = body(carry)
    return carry


def _scan(f, carry, xs=None, length=None, reverse=False):
    order = range(length or len(optree.tree_leaves(xs)[0]))[:: -1 if reverse else 1]
    carry, ys = _copied(carry), {}
    for k in order:
        carry, y = f(carry, optree.tree_map(lambda x, k=k: x[k], xs))
        ys[k] = _copied(y)
    return carry, optree.tree_map(lambda *rows: np.stack(rows), *[ys[k] for k in sorted(ys)])


def _cond(pred, true_fn, false_fn, *operands):
    return (true_fn if pred else false_fn)(*_copied(operands))


PYTHON = SimpleNamespace(fori_loop=_fori_loop, while_loop=_while_loop, scan=_scan, cond=_cond)
PROGRAMS = {}
"""Each takes the loops, the array functions and a 4 x 4 matrix, and gives an array."""


def program(f):
    PROGRAMS[f.__name__] = f
    return f


def matrix(seed=0):
    return normal(4, 4, seed=seed) / 2


def ours(name):
    return lambda a: PROGRAMS[name](dr, xp, a)


def plain(name):
    return lambda a: np.asarray(PROGRAMS[name](PYTHON, np, a.copy()))


@program
def recurrent(c, xp, a):
    def step(h, x):
        h = xp.tanh(a @ h + x)
        return h, h * x

    h, ys = c.scan(step, xp.zeros(4), a.T)
    return ys + h


@program
def trees_in_reverse(c, xp, a):
    def step(state, x):
        state = {"n": state["n"] + 1, "s": state["s"] * xp.cos(x["u"]) + x["v"][0], "none": None}
        return state, (state["s"], [state["n"] * x["u"]])

    last, (s, (u,)) = c.scan(step, {"n": 0, "s": 1.0, "none": None}, {"u": a[0], "v": a}, reverse=True)
    return s * u + last["s"]


@program
def without_rows(c, xp, a):
    return c.scan(lambda x, _: (xp.sin(x) * a[1], x), a[0], None, length=3)[1]


@program
def swapped(c, xp, a):
    x, y, z = c.fori_loop(0, 5, lambda i, s: (s[1], s[0] * xp.cos(s[2]) + i, s[2][::-1]), (a[0], a[1], a[2]))
    return x * y + z


@program
def late_derivative(c, xp, a):
    zeros = xp.zeros(4)
    return c.fori_loop(0, 4, lambda i, s: (s[1] + s[0], xp.sin(s[2]), s[2] + a[i]), (zeros, zeros, zeros))[0]


@program
def from_an_integer(c, xp, a):
    return c.fori_loop(1, 4, lambda i, s: s * 0.5 + a[i, i - 1] ** 2 / i, 0)


@program
def unchanged_carry(c, xp, a):
    return c.fori_loop(0, 3, lambda i, s: (xp.tanh(s[1] @ s[0]), s[1]), (a[0], a))[0]


@program
def cholesky(c, xp, a):
    def column(i, j, low):
        total = c.fori_loop(0, j, lambda k, s: s - low[i, k] * low[j, k], low[i, j])
        low[i, j] = c.cond(i == j, lambda: xp.sqrt(total), lambda: total / low[j, j])
        return low

    def row(i, low):
        return c.fori_loop(0, i + 1, lambda j, low: column(i, j, low), low)

    return c.fori_loop(0, 4, row, a @ a.T + xp.eye(4))


@program
def sweep(c, xp, a):
    def row(i, u):
        def point(j, u):
            u[i, j] += u[i - 1, j] * u[i, j - 1] + xp.sin(u[i + 1, j])
            return u

        u[i] *= 0.5
        return c.fori_loop(1, 3, point, u)

    return c.fori_loop(0, 2, lambda t, u: c.fori_loop(1, 3, row, u), a) + a


@program
def outer_array(c, xp, a):
    out = xp.zeros((5, 4))
    first, last = out[0], out[-1]
    out[0] = a[0]

    def step(i, _):
        out[i + 1] = xp.sin(out[i]) * a[i] + first

    c.fori_loop(0, 4, step, None)
    return out * last


@program
def outer_array_in_a_nest(c, xp, a):
    total = xp.zeros(2)

    def add(i, j):
        total[0] += 1
        total[1:] += a[i, j] * total[0]

    c.fori_loop(0, 3, lambda i, _: c.fori_loop(i, 4, lambda j, _: add(i, j), None), None)
    return total


@program
def newton(c, xp, a):
    target = a * a + 1

    def far(x):
        return xp.linalg.norm(x * x - target) > 1e-4

    return c.while_loop(far, lambda x: (x + target / x) / 2, target)


@program
def counted_while(c, xp, a):
    def step(state):
        i, x, seen = state
        seen[i] = xp.sum(x)
        return i + 1, xp.tanh(x @ a) + 1, seen

    i, x, seen = c.while_loop(lambda s: s[0] < 3 + (a[0, 0] > 0), step, (0, a[0], xp.zeros(4)))
    return x * seen * i


@program
def never(c, xp, a):
    return c.while_loop(lambda x: xp.sum(x * x) < 0, lambda x: x * a, a) * a


@program
def bounds_from_data(c, xp, a):
    return c.fori_loop(xp.argmin(a[0]), xp.argmax(a[1]) + 1, lambda i, x: xp.sin(x) + a[i], a[2])


@program
def branches_in_a_scan(c, xp, a):
    def step(s, x):
        s = c.cond(x > 0, lambda s, x: s + xp.log(x), lambda s, x: s * xp.sqrt(-x), s, x)
        return s, c.cond(x < 0.1, lambda: 0.0, lambda: s * x)

    return c.scan(step, 1.0, a.ravel())[1]


@program
def branch_that_writes(c, xp, a):
    def bump(i, b):
        b[i] *= b[i - 1]
        return b

    return c.fori_loop(0, 4, lambda i, b: c.cond(b[i, 0] > -0.3, bump, lambda i, b: b, i, b), a)


@program
def while_in_a_scan(c, xp, a):
    def step(s, x):
        s = c.while_loop(lambda s: s < 2 + x[0], lambda s: s * 1.5 + x[1] ** 2, s)
        return s / 3, s

    return c.scan(step, 0.5, a)[1]


@program
def loop_in_a_branch(c, xp, a):
    return c.cond(a[0, 1] < 0, lambda: c.scan(lambda s, x: (s * x + 1, None), a[0], a)[0], lambda: a[3] ** 2)


@program
def factorisations(c, xp, a):
    def step(x, row):
        return xp.linalg.solve(a + 3 * xp.eye(4), x * row + 1), xp.cumsum(x) * xp.prod(row)

    return c.scan(step, a[0], a)[1]


@program
def lengths(c, xp, a):
    return c.fori_loop(0, 3, lambda i, x: x + xp.linalg.norm(x - a[i]) ** 2 / 9 + abs(x) / 3, a[3])


@program
def padded(c, xp, a):
    return xp.where(a > 0, c.scan(lambda s, x: (s, xp.sqrt(x)), None, a)[1], 0)


@program
def selected_inside(c, xp, a):
    roots = xp.sqrt(a)
    return c.fori_loop(0, 3, lambda i, s: s + xp.where(a[i] > 0, roots[i], 0), a[3])


@program
def cholesky_by_slices(c, xp, a):
    def row(i, a):
        def entry(j, a):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
            return a

        a = c.fori_loop(0, i, entry, a)
        a[i, i] = xp.sqrt(a[i, i] - xp.dot(a[i, :i], a[i, :i]))
        return a

    return c.fori_loop(0, 4, row, a @ a.T + xp.eye(4))


@program
def elimination(c, xp, a):
    def step(k, a):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= xp.outer(a[k + 1 :, k], a[k, k + 1 :])
        return a

    return c.fori_loop(0, 4, step, a + 3 * xp.eye(4))


@program
def doolittle(c, xp, a):
    def row(i, a):
        def lower(j, a):
            a[i, j] -= a[i, :j] @ a[:j, j]
            a[i, j] /= a[j, j]
            return a

        def upper(j, a):
            a[i, j] -= a[i, :i] @ a[:i, j]
            return a

        return c.fori_loop(i, 4, upper, c.fori_loop(0, i, lower, a))

    return c.fori_loop(0, 4, row, a + 3 * xp.eye(4))


@program
def substitution(c, xp, a):
    def step(k, x):
        i = 3 - k
        x[i] = (x[i] - xp.sum(a[i, i + 1 :, ...] * x[i + 1 :].T, axis=1)) / (2 + a[i, i])
        x[:k] += a[:k, :k] @ np.tanh(x[:k]) + xp.flip(a[0, :k])[:, None]
        return x

    return c.fori_loop(0, 4, step, a[:, :2])


@program
def windows(c, xp, a):
    def step(i, x):
        window = x[i : i + 3]
        x[i + 1] *= 1.5
        window[::2] += xp.cumsum(window)[1] * a[i // 4, 0]
        return x

    return c.fori_loop(0, 14, step, a.ravel() / 9)


@program
def cut_short(c, xp, a):
    x = a.ravel()

    def step(i, s):
        return (
            s + xp.sum(x[i - 2 : i + 3] ** 2) * x[i:].mean() + x[: i + 1].max() * xp.linalg.norm(x[-i - 1 :])
        )

    return c.fori_loop(0, 16, step, 0.0) / 9


@program
def read_before_a_write_and_used_after(c, xp, a):
    def row(i, a):
        def entry(j, a):
            old = a[i, j] * a[j, i]
            a[j, i] = xp.sin(a[i] @ a[j])
            a[i, j] += old * xp.sum(xp.cos(a[j]))
            return a

        first = a[i].copy()
        a = c.fori_loop(0, 4, entry, a)
        a[i - 1] += first * a[i] / 3
        return a

    return c.fori_loop(0, 3, row, a)


@program
def whole_assignments(c, xp, a):
    def step(i, state):
        now, before, unused = state
        before[:] = now
        now[:] = xp.sin(now) + before / 2
        now[now > 0.4] = 0.2
        unused[:] = a[i]
        return state

    now, before, _ = c.fori_loop(0, 3, step, (a[0], a[1], a[2]))
    return now * before


@program
def decompositions(c, xp, a):
    def spectrum():
        return xp.linalg.eigvalsh(a + a.T)

    def step(i, x):
        return xp.linalg.cholesky(a @ a.T + xp.eye(4)) @ xp.sin(x)

    return c.fori_loop(0, 2, step, c.cond(a[0, 1] < 0, spectrum, lambda: a[0]))
