"""Gradients that other libraries' users reported wrong, on every device, eager and compiled."""

import numpy as np
import pytest

import devicerules as dr
from devicerules.testing.adapter import Namespace
from devicerules.testing.adapters.own import DeviceRules
from devicerules.testing.cases.reported import CASES
from support import assert_close, host, moved, nearest


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, device, mode):
    args = [x.astype(nearest(x.dtype, device)) for x in case.args]
    given = moved([x.copy() for x in args], device)
    gradient = dr.grad(lambda *arrays: case.fn(Namespace(DeviceRules(device)), *arrays))
    if case.name == "write_into_untraced_buffer":
        with pytest.raises(dr.Error, match=r"(?s)assigning to a plain array.*out\[0\] = x\[0\].*xp.zeros"):
            mode(gradient)(*given)
        return
    found = mode(gradient)(*given)
    assert type(found) is type(given[0])
    assert host(found).dtype == args[0].dtype
    assert_close(found, case.expected)
    for before, after in zip(args, host(given)):
        np.testing.assert_array_equal(after, before)
    if case.expected_hessian is not None:
        rows = [mode(dr.grad(lambda *arrays, k=k: gradient(*arrays)[k]))(*given) for k in range(len(args[0]))]
        assert_close(np.array(host(rows)), case.expected_hessian)
