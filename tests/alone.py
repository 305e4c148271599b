"""Runs a small program alone and under each transform, and compares what it gives."""

import copy
import math
import numbers

import numpy as np
import optree

import devicerules as dr
import devicerules.numpy as xp


def reverse(f, *args):
    return dr.vjp(lambda unused, *args: f(*args), 1.0, *args)[0]


def forward(f, *args):
    return dr.jvp(lambda unused, *args: f(*args), (1.0, *args), (1.0, *[None] * len(args)))[0]


TRANSFORMS = {
    "reverse": reverse,
    "forward": forward,
    "compiled": lambda f, *args: dr.compile(f)(*args),
    "nested": lambda f, *args: dr.compile(lambda *args: reverse(f, *args))(*args),
}


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def program(body, *parameters):
    """A function from statements separated by semicolons, the last of which is its result."""
    *statements, result = body.split("; ")
    scope = {"np": np, "xp": xp, "dr": dr, "copy": copy, "math": math, "numbers": numbers}
    exec("\n    ".join([f"def f({', '.join(parameters)}):", *statements, f"return {result}"]), scope)
    return scope["f"]


def assert_same(found, expected):
    for ours, theirs in zip(optree.tree_leaves(found), optree.tree_leaves(expected), strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind in "fc":
            for part in (np.real, np.imag):
                np.testing.assert_allclose(part(ours), part(theirs), rtol=100 * np.finfo(theirs.dtype).eps)
        else:
            np.testing.assert_array_equal(ours, theirs)


def assert_as_alone(body, transforms=TRANSFORMS, **arguments):
    """Each argument is a value, or a function that makes one which a copy would not be like."""

    def fresh():
        return [x() if callable(x) else copy.deepcopy(x) for x in arguments.values()]

    f = program(body, *arguments)
    expected = f(*fresh())
    for name in transforms:
        assert_same(TRANSFORMS[name](f, *fresh()), expected)
