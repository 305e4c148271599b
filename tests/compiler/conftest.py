import pytest

from devicerules_gpu.targets.cpu import jit


@pytest.fixture(scope="module", params=["sse2", "avx2"])
def narrower_host(request):
    """A compiler for older processors, whose loops end with scalars as they do on ARM."""
    if not jit.host().triple.startswith("x86_64") or jit.host().vectors.lanes < 8:
        pytest.skip("the host is not an x86 processor with AVX")
    return jit.Jit("x86-64", f"+{request.param}")
