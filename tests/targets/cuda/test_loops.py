"""Loops and branches as CUDA's launches."""

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules_gpu.devices.strict import counting
from loop_programs import matrix, ours, plain
from support import assert_close, finite_differences, host


@pytest.mark.parametrize("name", ["recurrent", "swapped", "cholesky", "counted_while", "branch_that_writes"])
def test_value_and_gradient(device, name):
    a = matrix()
    value, gradient = host(
        dr.compile(dr.value_and_grad(lambda a: xp.sum(ours(name)(a))))(dr.to_device(a, device))
    )
    assert_close(value, np.sum(plain(name)(a)))
    assert_close(gradient, finite_differences(lambda a: np.sum(plain(name)(a)), a), 1e-5, 1e-6)


def test_a_scan_reads_nothing_on_the_host_and_a_while_only_its_condition(emulator):
    a = dr.to_device(matrix(), "strict")
    scanned = dr.compile(dr.grad(lambda a: xp.sum(ours("recurrent")(a))))
    doubled = dr.compile(lambda a: dr.while_loop(lambda s: s < 1000, lambda s: 2 * s, 1 + 0 * a[0, 0]))
    with counting() as counts:
        scanned(a)
        assert counts.downloads == 0
        result = doubled(a)
        assert counts.downloads == 11
    assert host(result) == 1024
