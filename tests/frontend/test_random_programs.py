"""Small programs with loops, branches, jumps and writes, drawn at random.

Decorated, each must give what it gives alone; compiled, what it gives eagerly.
"""

import math
import os
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import devicerules as dr
from devicerules.compiler import fusion
from support import defined, normal

SCALE = int(os.environ.get("DEVICERULES_TEST_SCALE", "1"))
SCALARS, ARRAYS, SIZE = ["s", "t"], ["a", "b", "c"], 4
WEIGHTS = np.array([0.7, -1.1, 0.4, 1.3])


class Writer:
    def __init__(self, random, aliases):
        self.pick, self.random, self.aliases, self.serial = random.choice, random, aliases, 0

    def index(self, counters):
        counter = self.pick(counters or ["2"])
        return self.pick([counter, counter, f"{counter} - 1", f"({counter} + 1) % {SIZE}", "0", "-1"])

    def scalar(self, counters, depth=2):
        def other():
            return self.scalar(counters, depth - 1)

        array, k = self.pick(ARRAYS), self.pick(counters or ["1"])
        leaves = [*SCALARS, "0.3", f"{array}[{self.index(counters)}]", f"WEIGHTS[{k}]", f"0.1 * {k}"]
        if not depth:
            return self.pick(leaves)
        return self.pick(
            [
                lambda: self.pick(leaves),
                lambda: f"math.sin({other()} + {other()})",
                lambda: f"np.tanh({other()} * {other()})",
                lambda: f"({other()} if {self.condition(counters, 0)} else {other()})",
                lambda: f"max({other()}, {other()} + 0.01)",
                lambda: f"np.sin({array}[:{k}] @ {self.pick(ARRAYS)}[:{k}])",
                lambda: f"np.cos({array}[{self.pick(ARRAYS)} > 0.11].sum())",
            ]
        )()

    def condition(self, counters, depth=1):
        if depth and self.random.random() < 0.3:
            first, second = self.condition(counters, 0), self.condition(counters, 0)
            return self.pick([f"{first} and {second}", f"{first} or {second}", f"not {first}"])
        if counters and self.random.random() < 0.3:
            return self.pick([f"{counters[-1]} > 0", f"{counters[-1]} % 2 == 0"])
        return f"{self.scalar(counters, 0)} {self.pick('<>')} {self.pick(['0.013', '0.41', '-0.27'])}"

    def simple(self, counters):
        (a, b), k = self.random.sample(ARRAYS, 2), self.pick(counters or ["2"])
        value, name = self.scalar(counters), self.pick(SCALARS)
        choices = [
            f"{name} = {value}",
            f"{name} += {value}",
            f"{a}[{self.index(counters)}] = {value}",
            f"{a}[{self.index(counters)}] -= {value}",
            f"{a}[{k}:] = np.sin({b}[{k}:] + {value})",
            f"{a}[{b} > 0.11] = np.cos({b}[{b} > 0.11])",
            f"{a} += 0.5 * {b}",
        ]
        new = [f"np.sin({b} + {value})", f"np.array([{value}, t, 1.0, {b}[0]])"]
        if not self.aliases:
            return self.pick(choices + [f"{a}[:] = {x}" for x in new])
        return self.pick(choices + [f"{a} = {x}" for x in (*new, b, f"{b}[::-1]")] + [f"{a}, {b} = {b}, {a}"])

    def block(self, counters, depth, in_loop):
        lines = [
            x
            for _ in range(self.random.randint(1, 2 + (depth == 3)))
            for x in self.statement(counters, depth, in_loop)
        ]
        return [f"    {line}" for line in lines]

    def statement(self, counters, depth, in_loop):
        kind, self.serial = (
            self.pick(["simple"] * 3 + ["for", "for", "while", "if", "if", "jump"]),
            self.serial + 1,
        )
        if kind == "jump":
            jump = self.pick(["break", "continue"] * 2 * in_loop + ["return s * a[1] + c @ WEIGHTS"])
            return [f"if {self.condition(counters)}:", f"    {self.simple(counters)}", f"    {jump}"]
        if kind == "simple" or not depth:
            return [self.simple(counters)]
        if kind == "if":
            lines = [f"if {self.condition(counters)}:", *self.block(counters, depth - 1, in_loop)]
            return lines + self.pick([[], ["else:", *self.block(counters, depth - 1, in_loop)]])
        name = f"i{self.serial}"
        if kind == "while":
            header = [
                f"{name} = 0",
                f"while {name} < 3 and ({self.condition(counters)}):",
                f"    {name} += 1",
            ]
            return header + self.block([*counters, name], depth - 1, True)
        bounds = self.pick(
            ["4", "1, 4", "3, -1, -1", "0, 4, 2", *counters, *[f"{k} + 1, 4" for k in counters]]
        )
        return [f"for {name} in range({bounds}):", *self.block([*counters, name], depth - 1, True)]

    def program(self):
        start = ["def f(x):", "    a, b, c = x.copy(), np.zeros(4), np.cos(x)", "    s, t = 0, x[0]"]
        body = self.block([], 3, False)
        return "\n".join([*start, *body, "    return s + 2 * t + (a + 2 * b + 3 * c) @ WEIGHTS", ""])


def check(source, may_refuse):
    f = defined(source, {"np": np, "math": math, "WEIGHTS": WEIGHTS})
    eager = dr.value_and_grad(dr.differentiable(f))
    compiled = dr.compile(eager)
    for seed in range(3):
        x, along = normal(SIZE, seed=seed), normal(SIZE, seed=9)
        value, gradient = eager(x)
        np.testing.assert_allclose(value, f(x), rtol=1e-9, atol=1e-12, err_msg=source)
        slope = (f(x + 1e-7 * along) - f(x - 1e-7 * along)) / 2e-7
        np.testing.assert_allclose(gradient @ along, slope, rtol=1e-4, atol=1e-5, err_msg=source)
        try:
            with mock.patch.object(fusion, "_WORTH_A_HOME", 2):  # as if the arrays were large
                found = compiled(x)
        except dr.Error as error:
            assert may_refuse and ("another one too" in str(error) or "another name" in str(error)), source
            return
        np.testing.assert_allclose(found[0], value, rtol=1e-9, atol=1e-12, err_msg=source)
        np.testing.assert_allclose(found[1], gradient, rtol=1e-8, atol=1e-11, err_msg=source)


@settings(max_examples=12 * SCALE, phases=["generate"])
@given(st.randoms(use_true_random=True))
def test_programs(random):
    check(Writer(random, aliases=False).program(), may_refuse=False)


@settings(max_examples=12 * SCALE, phases=["generate"])
@given(st.randoms(use_true_random=True))
def test_programs_that_bind_arrays_anew(random):
    """Which array a name holds may then depend on the data, and a write to it may be refused."""
    check(Writer(random, aliases=True).program(), may_refuse=True)
