"""Compiled results against NumPy's, where kernels are tiled, guarded, reordered and run in pipelines."""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from devicerules_gpu.targets.cpu import jit

from .grid_programs import programs

SCALE = int(os.environ.get("DEVICERULES_TEST_SCALE", 1))


@settings(max_examples=50 * SCALE)
@given(programs(), st.sampled_from([np.float32, np.float64]))
def test_values(program, dtype):
    program.check_value(dtype)


@settings(max_examples=30 * SCALE)
@given(programs())
def test_writes_to_arguments(program):
    program.check_writes()


@settings(max_examples=10 * SCALE)
@given(programs())
def test_half_precision(program):
    program.check_halves(np.float16)


@settings(max_examples=10 * SCALE)
@given(programs())
def test_batches_of_tangents(program):
    program.check_batch_of_tangents()


@settings(max_examples=20 * SCALE)
@given(programs())
@pytest.mark.parametrize("turns", [1, 3])
def test_gradients(turns, program):
    program.check_gradient(turns)


@settings(max_examples=10 * SCALE)
@given(programs(), st.sampled_from([np.float32, np.float64]))
def test_other_vector_widths(narrower_host, program, dtype):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "host", lambda: narrower_host)
        program.check_value(dtype)
