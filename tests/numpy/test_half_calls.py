"""Each call in half precision: NumPy's dtypes for float16, and float32's values and slopes up to rounding."""

import os
import random
import re

import numpy as np
import optree
import pytest

import devicerules as dr
import devicerules.numpy as xp
from namespace_cases import CALLS, OURS, case
from support import host, moved

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SCALE = int(os.environ.get("DEVICERULES_TEST_SCALE", "1"))
SUITABLE = [call for call in CALLS if not re.search(r"float_power|i0\(x \* 60", call)]
"""To ml_dtypes, `float_power` does not widen. The gradient of the other is a difference that loses 8 bits."""
SAMPLE = SUITABLE if SCALE > 1 else random.Random(0).sample(SUITABLE, 30)


def differentiated(f):
    """The results of `f`, and for a number that depends on them all, the gradient and a forward slope."""

    def loss(arrays):
        results = f(arrays[:-1])
        total = arrays[-1].astype(xp.float32)
        for k, result in enumerate(optree.tree_leaves(results)):
            result = xp.ravel(xp.real(result)).astype(xp.float32)
            weights = xp.cos(xp.arange(result.size, dtype=xp.float32) + k)
            total = total + xp.sum(xp.where(xp.isfinite(result), result, 0) * weights)
        return total, results

    def everything(arrays):
        gradients, results = dr.grad(loss, has_aux=True)(arrays)
        ones = [None if g is None else xp.ones_like(g) for g in gradients]
        return results, gradients, dr.jvp(lambda arrays: loss(arrays)[0], (arrays,), (ones,))[1]

    return everything


def in_dtype(inputs, dtype):
    """Every dtype holds these values exactly."""
    real = [x.astype(xp.bfloat16).astype(dtype) if x.dtype.kind == "f" else x for x in inputs]
    return [x.astype(np.complex64) if x.dtype.kind == "c" else x for x in real]


def leaves(tree):
    return [np.asarray(x) for x in optree.tree_leaves(host(tree))]


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
@pytest.mark.parametrize("call", SAMPLE)
def test_a_call(call, name, device, mode):
    f, inputs = case(call, OURS)
    inputs, dtype, everything = [*inputs, np.array(1.0)], np.dtype(name), differentiated(f)
    try:
        like_float16 = leaves(everything(moved(in_dtype(inputs, np.float16), device)))
    except dr.Error:  # as in NumPy, there is no linear algebra
        with pytest.raises(dr.Error, match=f"{name} matrices"):
            mode(everything)(moved(in_dtype(inputs, dtype), device))
        return
    found = mode(everything)(moved(in_dtype(inputs, dtype), device))
    gradients = leaves(found[1])
    expected = leaves(everything(in_dtype(inputs, np.float32)))
    for k, (ours, like, wanted) in enumerate(zip(leaves(found), like_float16, expected, strict=True)):
        assert ours.dtype == (
            dtype if like.dtype == np.float16 and wanted.dtype != like.dtype else like.dtype
        )
        ours, wanted = ours.astype(complex), wanted.astype(complex)
        size = abs(wanted[np.isfinite(wanted)]).max(initial=1)
        if k == len(expected) - 1:
            size = sum(np.nansum(abs(x.astype(complex))) for x in gradients)
        np.testing.assert_allclose(ours, wanted, 0, 4 * float(xp.finfo(dtype).eps) * size, err_msg=f"{k}")
