"""Programs as people write them, with no thought of derivatives. Each takes a vector of six floats."""

import cmath
import contextlib
import functools
import itertools
import math
from dataclasses import dataclass
from math import exp as grow
from typing import NamedTuple

import numpy as np
from numpy import zeros as blank

ROLLED, UNROLLED = [], {}
TABLE = np.array([0.5, -1.0, 2.0, 0.25, 1.5, -0.75])
SCALE = 2.0


def rolled(f):
    ROLLED.append(f)
    return f


def unrolled(reason):
    def register(f):
        UNROLLED[f] = reason
        return f

    return register


# Buffers and calls


@rolled
def heat(u):
    new = np.zeros(u.shape)
    for _ in range(5):
        for i in range(1, len(u) - 1):
            new[i] = u[i] + 0.1 * (u[i - 1] - 2 * u[i] + u[i + 1]) if u[i] > 0 else math.exp(u[i])
        u = new.copy()
    return (u**2).sum()


@rolled
def aliases(x):
    make, functions = blank, {"f": grow}
    y = make(2)
    y[0], y[1] = functions["f"](x[0]), math.hypot(x[1], x[2], 1.0)
    return y @ np.array([x[3], float(x[4])])


@rolled
def buffers_from_operators_and_methods(x):
    a, b, c, d = 2 * TABLE, TABLE.copy(), TABLE[[0, 2]], np.random.default_rng(0).normal(size=(3, 2)).T
    a += x
    b[1:] *= x[:-1]
    c[0] = x[5]
    d.reshape(-1)[0] = x[0]  # a copy
    d[0] = x[:3]
    return a @ b + c.sum() + (d * d).sum() + TABLE.dot(x)


@rolled
def shapes_from_constants(x):
    sizes, total = np.zeros(3, int), 0
    for i in range(3):
        sizes[i] = i + 1
        total += i
    n = 1
    while n < len(x):
        n *= 2
    y = np.ones((sizes[1], total, n))
    y[0, 0, :6] = x
    even = np.arange(6) % 2 == 0
    return (y**2).sum() + np.cumsum(x[even])[int(np.floor(np.linspace(0, 2.5, 3)[1]))]


@rolled
def shuffled_constants(x):
    order = np.arange(12).reshape(6, 2)
    np.random.default_rng(1).shuffle(order)
    return np.sum(x[order[:, 0] // 2] * TABLE) + np.roots(np.array([1.0, -3.0, 2.0])).max() * x[0]


@rolled
def python_functions(x):
    best = max(x[0], x[1], 0.1) + min(x) + sum(x[i] ** 2 for i in range(3)) + abs(x[2]) + sum(x)
    mapped = list(map(math.sin, x)) + [functools.reduce(lambda a, b: math.tanh(a + b), x)]
    return best + math.fsum(mapped) + math.log(2 + x[0].item(), 3) + math.floor(3 * x[1]) * x.tolist()[2]


@rolled
def complex_numbers(x):
    z = cmath.exp(complex(x[0], x[1]))
    return z.real + cmath.phase(z) * np.float64(x[2])


class Spring:
    def __init__(self, k):
        self.__k, self.state = math.exp(k), np.zeros(2)
        self.time = 0.0

    def force(self):
        return -self.__k * math.sin(self.state[0] - 1)

    def __call__(self, dt):
        self.state[1] += dt * self.force()
        self.state = self.state + dt * np.array([self.state[1], 0.0])
        self.time += dt


class Damped(Spring):
    def force(self):
        if self.state[1] > 0.2:
            return super().force() - self.state[1]
        return super().force()


@rolled
def objects_with_state(x):
    spring = Damped(x[0])
    for _ in range(20):
        spring(0.1)
    return spring.state @ x[1:3] + spring.time


@dataclass
class Grid:
    n: int

    def __post_init__(self):
        self.values = np.ones(self.n)


def _doubling(f):
    @functools.wraps(f)
    def wrapper(*args):
        return 2 * f(*args)

    return wrapper


@_doubling
def _depth(v, n, shift=1.0):
    return math.cos(v) if n == 0 else _depth(v + shift, n - 1)


def _pairs(x):
    for k in range(3):
        yield np.array([x[k], x[k + 1]])


@rolled
def all_kinds_of_callee(x):
    grid = Grid(3)
    grid.values[0] = functools.partial(_depth, x[0])(2)
    return grid.values.sum() + sum(pair.prod() for pair in _pairs(x))


# Loops


@rolled
def triangle(x):
    a = np.outer(x, x) + 6 * np.eye(6)
    for i in range(6):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = math.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))
    return np.tril(a).sum()


@rolled
def headers(x):
    s = 0
    for k, (a, b) in enumerate(zip(x, reversed(TABLE)), start=1):
        s += k * a * b
    for i in reversed(range(1, 6, 2)):
        s = 0.5 * s + x[i]
    for i, j in itertools.product(range(3), range(2)):
        s += x[i] * x[j + 3] * TABLE[i + j]
    for i, j in np.ndindex(2, 2):
        s += [1.0, 2.0, 4.0][i + j] * x[i]
    return s


@rolled
def steps(x):
    s = 0.0
    for i in range(6):
        for j in range(i, 6, 2):
            s += x[i] * x[j]
        for j in range(i, -1, -3):
            s += math.sin(x[j]) * (i % 2 + j // 2)
    return s


@rolled
def rows_are_views(x):
    a = np.outer(x[:3], x[3:])
    for row in a:
        row /= 2 + row[0]
    return (a**2).sum()


@rolled
def swapped_buffers(x):
    first = x.copy()
    old, new = first, np.zeros(6)
    for _ in range(7):
        new[1:-1] = np.sin(old[:-2] + old[2:])
        old, new = new, old
    return old @ TABLE + 2 * new.sum() + 3 * first.sum()


@rolled
def three_time_levels(x):
    before, now, later = x.copy(), 0.9 * x, np.empty(6)
    for _ in range(11):
        later[:] = 1.8 * now - before + 0.01 * now**2
        before, now, later = now, later, before
    return now @ before


@rolled
def written_and_then_replaced(x):
    first = u = x.copy()
    for _ in range(5):
        u[0] = 0.3
        u = np.cos(u + np.roll(u, 1))
    return u.sum() + first @ TABLE


@rolled
def first_turn_differs(x):
    previous, total, wide = None, 0, np.float32(1)
    for k in range(6):
        if previous is not None:
            total = total + previous * x
        previous, wide = x[k], wide + x[k]
    return total @ TABLE + wide


@rolled
def bound_in_the_first_turn(x):
    for k in range(6):
        if k == 0:  # noqa: SIM108  (the statement is what is tested)
            s = x[0]
        else:
            s = math.sin(s) + x[k]
        last = s * k
    return last + k


class State(NamedTuple):
    position: float
    speed: float


@rolled
def trees_and_items(x):
    state, weights, totals, pair = State(x[0], 0.0), [x[:3], x[3:]], {"s": 0.0}, [1.0, x[1]]
    for _ in range(6):
        state = State(state.position + state.speed, state.speed - 0.1 * state.position)
        weights = [np.tanh(w + state.speed) for w in weights]
        totals["s"] += state.position
        pair[0] = 0.5 * pair[0] + pair[1]
    return weights[0] @ weights[1] + totals["s"] + pair[0]


@rolled
def newton(x):
    root = 1 + x**2
    while np.abs(root**2 - 4 - x).max() > 1e-6:
        root = 0.5 * (root + (4 + x) / root)
    return root.sum()


@rolled
def until(x):
    y, turns = x[0], 0
    while True:
        following = 0.5 * math.cos(y) + 0.1 * x[1]
        turns += 1
        if abs(following - y) < 1e-3 or turns >= 50:
            return following * turns
        y = following


@rolled
def swapped_until_converged(x):
    u, v, change = np.array(x), np.zeros(6), 1.0
    while change > 1e-2:
        v[:] = 0.4 * np.cos(u) + 0.1 * x
        change = np.abs(v - u).max()
        u, v = v, u
    return u @ TABLE


@rolled
def clock(x):
    t, y = 0.0, x
    while t < 1:
        y = y - 0.1 * np.sin(y + t)
        t += 0.1
    return y.sum()


@rolled
def guarded_index(x):
    i = 0
    while i < len(x) and x[i] > -1.2:
        i += 1
    return x[i - 1] * i + (x[i] if 0 <= i < 6 else 0.0)


@rolled
def bound_only_in_a_while(x):
    y = 3 + abs(x[0])
    while y > 1:
        half = y / 2
        y = half - 0.1
    return half


# Jumps


@rolled
def break_and_continue(x):
    s = 0.0
    for v in x:
        if v < -0.5:
            continue
        if s > 1.0:
            break
        s += v * v
    else:
        s = -s
    return s * v


@rolled
def nested_jumps(x):
    s = 0.0
    for i in range(6):
        for j in range(6):
            if x[i] > 0:
                if x[j] > x[i]:
                    break
                if j == i:
                    continue
                term = x[i] * x[j]
            else:
                term = x[j] ** 2
            s += term
            if s > 6:
                return s * x[i]
        s *= 0.9
    return s


@rolled
def counting(x):
    s = x[0] ** 2
    for k in itertools.count(1):
        s += 1 / k + x[1] ** 2
        if s > 5:
            break
    return s


def _pieces(v):
    if v < 0:
        return 0, -v
    elif v < 0.5:
        return 1, v * v
    elif v >= 0.5:
        return 2, math.sqrt(v)


@rolled
def early_returns(x):
    s = 0
    for v in x:
        kind, value = _pieces(v)
        s += (kind + 1) * value
    return s


@rolled
def jumps_through_with(x):
    s = 0.0
    for v in x:
        with np.errstate(all="ignore"), contextlib.nullcontext():
            if v <= 0:
                continue
            s += np.log(v)
        s *= 1.1
    return s


# Branches


@rolled
def branches_that_write(x):
    y = np.ones(6)
    if x[0] > 0 and not x[1] > 1:
        y[:3] = x[3:] ** 2
    elif x[2] > 0 or x[3] < 0:
        y *= x
    else:
        y = y + x[4]
    y[5] = x[5]
    return y @ TABLE


@rolled
def operators_give_operands(x):
    count = np.sum(x > 1)
    return (count and x[0]) + (count or 2.5) * x[1] + (x[2] > 0) * x[3] + any(v > 1 for v in x) * x[4]


@rolled
def untaken_side_is_not_finite(x):
    s = 0.0
    for v in x:
        s += math.sqrt(v) * math.log(v) if v > 0 else 0
    return s


@rolled
def validation(x):
    assert np.all(np.abs(x) < 100), "too large"
    s = 0.0
    for v in x:
        if v != v:
            raise ValueError("not a number")
        s += v**3
    return s


@rolled
def best_so_far(x):
    best, where, found = np.inf, -1, False
    for i in range(6):
        if (cost := (x[i] - 0.3) ** 2) < best:
            best, where, found = cost, i, True
    return best + x[where] * found


# Masks


@rolled
def masks(x):
    a, b = x.copy(), np.cos(x)
    m = x > 0
    a[m] = b[m] ** 2
    a[a < 0] *= x[a < 0]
    b[~m] = 1 / x[~m]
    return a @ b + x[x > -1].mean() + x[x > -9].std(ddof=1) + np.max(x[x > -9]) + len(x[m]) * x[0] + sum(x[m])


@rolled
def masks_of_rows(x):
    a = np.outer(x, TABLE)
    s = a[x > 0].sum(axis=0) @ x + (a[:, x < 0.5] ** 2).sum() + np.sum(a[a > 0.1] ** 3)
    for i in range(6):
        a[i, a[i] > 0] -= x[a[i] > 0]
        s += TABLE[x >= x[i]].mean() * x[i]
    return s + a.sum()


# What cannot be rolled


@unrolled("changes `terms`")
def appends(x):
    terms = []
    for i in range(6):
        terms.append(x[i] * i if x[i] > 0 else x[i] ** 2)
    return np.sum(np.array(terms) ** 2)


@unrolled("calls normal")
def draws(x):
    rng, y = np.random.default_rng(3), x
    for _ in range(4):
        y = np.sin(y) + rng.normal(size=6)
    return y.sum()


@unrolled("before a turn")
def grows(x):
    y = x[:1]
    for k in range(5):
        y = np.append(y, y[-1] * x[k])
    return y.sum()


@unrolled("needs the data")
def shapes_from_the_counter(x):
    s = 0
    for k in range(1, 4):
        s += (x.reshape(k, -1).sum(axis=0) ** 2).sum()
    return s


@unrolled("needs the data")
def keys_from_the_counter(x):
    weights = {f"w{k}": x[k] for k in range(4)}
    s = 1.0
    for k in range(4):
        s = np.tanh(s * weights[f"w{k}"])
    return s


@unrolled("goes through a list")
def breaks_out_of_a_list(x):
    s = 0.0
    for f in [np.sin, np.cos, math.exp, np.square]:
        s += f(x[0])
        if s > 1.2:
            break
    return s


@unrolled("may be another one too")
def alternating_targets(x):
    a, b = x.copy(), np.zeros(6)
    for k in range(5):
        source, target = (a, b) if k % 2 == 0 else (b, a)
        target[:] = np.sin(source + k)
    return a @ b


@unrolled("another name holds too")
def two_names_for_one_array(x):
    new, u = np.zeros(6), x
    for _ in range(4):
        new[0] = u[1] + 1
        new[1] = u[0] * 2
        u = new
    return u @ TABLE


@unrolled("inside `try`")
def catches(x):
    s = 0.0
    try:
        for k in range(9):
            s += x[k] ** 2
    except IndexError:
        s *= 2
    return s


@unrolled("iterator")
def takes_from_an_iterator(x):
    factors, s = iter([1.0, 2.0, 3.0, 4.0]), 0.0
    for k in range(4):
        s += next(factors) * x[k]
    return s


@unrolled("shape depends on data")
def ragged_batches(x):
    start, s = 0, 0.0
    while start < len(x):
        s += np.sort(x[start : start + 4])[0] ** 2
        start += 4
    return s
