import os
import tempfile

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from support import why_absent

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# Tests neither read nor fill the user's cache. Worker processes inherit this one.
if "DEVICERULES_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="devicerules-tests-")
    os.environ["DEVICERULES_CACHE_DIR"] = _cache.name

DEVICES = ["cpu", "strict", "mlx", "cuda"]


def pytest_addoption(parser):
    parser.addoption(
        "--device", choices=DEVICES, help="run only the tests for this device; it must be present"
    )


def pytest_collection_modifyitems(config, items):
    if chosen := config.getoption("--device"):
        if reason := why_absent(chosen):
            pytest.exit(f"--device {chosen}: {reason}", returncode=1)
        items[:] = [
            item
            for item in items
            if getattr(item, "callspec", None) and item.callspec.params.get("device") == chosen
        ]


@pytest.fixture(params=DEVICES, scope="session")
def device(request):
    if reason := why_absent(request.param):
        pytest.skip(reason)
    return request.param


@pytest.fixture(params=["eager", "compiled"], scope="session")
def mode(request):
    """Wraps a function so that it runs eagerly or compiled."""
    import devicerules as dr

    return dr.compile if request.param == "compiled" else lambda f: f


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(autouse=True)
def _few_mlx_compilations(request):
    """On a CPU, `mx.compile` runs a C++ compiler for a second per kernel, so only marked tests do that."""
    if "device" not in request.fixturenames or request.getfixturevalue("device") != "mlx":
        return
    import mlx.core as mx

    slow = mx.default_device() == mx.cpu and not request.node.get_closest_marker("mlx_kernels")
    (mx.disable_compile if slow else mx.enable_compile)()
