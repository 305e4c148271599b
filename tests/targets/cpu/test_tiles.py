"""Our own kernel for products and convolutions, on every width of vector."""

import numpy as np
import pytest
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st

import devicerules as dr
from devicerules_gpu.targets.cpu import jit, tiles
from support import assert_close, normal


@pytest.fixture(scope="module", params=[None, "sse2", "avx2"], autouse=True)
def _processor(request):
    host = jit.host()
    if request.param and (not host.triple.startswith("x86_64") or host.vectors.lanes < 8):
        pytest.skip("the host is not an x86 processor with AVX")
    other = jit.Jit("x86-64", f"+{request.param}") if request.param else host
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "host", lambda: other)
        patch.setattr(tiles, "beats_blas", lambda *_: True)
        yield


LENGTHS = st.sampled_from([2, 5, 16, 33, 64, 71, 257, 530])


@settings(max_examples=80)
@given(LENGTHS, LENGTHS, LENGTHS, st.booleans(), st.booleans(), st.integers(0, 2), st.sampled_from("fd"))
def test_a_product(rows, depth, columns, a_by_columns, b_by_columns, batches, dtype):
    def product(a, b):
        return (a.mT if a_by_columns else a) @ (b.mT if b_by_columns else b)

    a = normal(*[(), (2,), (3, 1)][batches], *(rows, depth)[:: 1 - 2 * a_by_columns], dtype=dtype)
    b = normal(*[(), (), (2,)][batches], *(depth, columns)[:: 1 - 2 * b_by_columns], seed=1, dtype=dtype)
    expected = product(a.astype(float), b.astype(float))
    assert_close(dr.compile(product)(a, b), expected, 0, 8 * np.finfo(dtype).eps * depth)


def test_a_nan_stays_in_its_row_and_column():
    a, b = normal(13, 300, dtype="f"), normal(300, 19, dtype="f")
    a[12, 299], b[0, 18] = np.nan, np.inf
    assert np.array_equal(np.isfinite(dr.compile(dr.numpy.matmul)(a, b)), np.isfinite(a @ b))


def test_a_convolution_needs_no_matrix_of_patches():
    x, w = normal(3, 40, 14, 15, dtype="f"), normal(21, 40, 3, 3, seed=1, dtype="f")
    expected = np.stack([scipy.signal.correlate(x, each[None], "valid")[:, 0] for each in w], 1)
    assert_close(dr.compile(dr.nn.conv2d)(x, w), expected, 0, 1e-3)
    assert all(buffer.size <= x.size for buffer in dr.explain(dr.nn.conv2d, x, w).buffers)
