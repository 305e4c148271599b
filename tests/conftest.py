import os
import tempfile
from types import FunctionType

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import support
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
    parser.addoption("--metal-dtypes", action="store_true", help="give MLX no float64, as on Metal")


def pytest_configure(config):
    if config.getoption("--metal-dtypes"):
        _take_float64_from_mlx()


def _take_float64_from_mlx():
    from devicerules_gpu.devices import named

    mlx, metal = type(named("mlx")), named("strict-metal")

    def refusing(method):
        def checked(*arguments):
            result = method(*arguments)
            if str(getattr(result, "dtype", result)).endswith("float64"):
                raise ValueError("float64 is not supported on the GPU")
            return result

        # With the device's globals, `compile` does not take it for a user's function that reads arrays.
        return FunctionType(checked.__code__, method.__globals__, closure=checked.__closure__)

    mlx.nearest = type(metal).nearest
    for name in ("numpy_dtype", "upload", "cast", "empty", "positions"):
        setattr(mlx, name, refusing(getattr(mlx, name)))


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
def _precision(request):
    support.in_single = "device" in request.fixturenames and not support.has_double(
        request.getfixturevalue("device")
    )
    if support.in_single and request.node.get_closest_marker("needs_double"):
        pytest.skip("it is about float64's range or digits, and this device has no float64")


@pytest.fixture(autouse=True)
def _few_mlx_compilations(request):
    """On a CPU, `mx.compile` runs a C++ compiler for a second per kernel, so only marked tests do that."""
    if "device" not in request.fixturenames or request.getfixturevalue("device") != "mlx":
        return
    import mlx.core as mx

    slow = mx.default_device() == mx.cpu and not request.node.get_closest_marker("mlx_kernels")
    (mx.disable_compile if slow else mx.enable_compile)()
