import numpy as np
import pytest

from devicerules.compiler import eager
from devicerules.core import primitive
from devicerules_gpu.devices import named
from devicerules_gpu.devices.base import spec
from devicerules_gpu.devices.strict import StrictArray

from .emulator import Emulator, why_absent


def _forget():
    primitive.forget_routes()
    spec.cache_clear()
    eager._compiled.cache_clear()


def _filled_with_junk(shape, dtype):
    """As from a pool: a kernel that counts on zeros must not pass."""
    data = np.empty(shape, dtype)
    data.reshape(-1).view(np.uint8)[...] = 1 if data.dtype.kind == "b" else 0x7B
    return StrictArray(data)


@pytest.fixture
def emulator():
    """While this lasts the strict device is a GPU: it plans, fuses and launches as the CUDA device does."""
    if reason := why_absent():
        pytest.skip(reason)
    strict = named("strict")
    vars(strict).update(runtime=Emulator(), fuses_from=1, empty=_filled_with_junk)
    _forget()
    yield strict.runtime
    del strict.runtime, strict.fuses_from, strict.empty
    _forget()


@pytest.fixture(params=["strict", "cuda"], ids=["emulated", "cuda"])
def device(request):
    """Here a test runs on the emulator, and again on a GPU if there is one."""
    if request.param == "strict":
        request.getfixturevalue("emulator")
    elif not pytest.importorskip("cupy").cuda.is_available():
        pytest.skip("there is no CUDA GPU")
    _forget()  # plans that eager mode has kept may be for other settings
    return request.param
