"""`devicerules doctor`: what is installed, whether a tiny gradient is right on it, and what to fix."""

import importlib.metadata
import importlib.util
import os
import platform
import shutil
import subprocess
import tempfile
import textwrap
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import devicerules as dr
import devicerules.numpy as xp
from devicerules.julia import session, transports
from devicerules_gpu import devices
from devicerules_gpu.errors import Error
from devicerules_gpu.extras import install_command
from devicerules_gpu.targets import cache
from devicerules_gpu.targets.cpu import threads

_POINT = np.array([[1, 2], [3, 4]], np.float32)
_GRADIENT = 2 * _POINT - np.eye(2)
_SET_CACHE = "Set DEVICERULES_CACHE_DIR to a folder that you can write."
_RULE = """
using DeviceRules

@elementwise function doctors_square(x)
    Ω = x * x
    2 * x
end
"""


class _Absent(Exception):
    """Something optional is not there. The message says how to get it."""


def _loss(x: Any) -> Any:
    return xp.sum(x * x) - xp.trace(x)


def _verify(gradient: Callable[[Any], Any], device: str = "cpu") -> None:
    _compare("the gradient", gradient(dr.to_device(_POINT, device)), _GRADIENT, 0)


def _compare(what: str, found: Any, expected: Any, tolerance: float) -> None:
    found = dr.to_device(found, "cpu")
    if np.shape(found) != expected.shape or not np.allclose(found, expected, tolerance, tolerance):
        raise ArithmeticError(f"{what} is {found.tolist()}, but should be {expected.tolist()}.")


def _require(module: str, name: str, feature: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise _Absent(f"{name} is not installed.\n{install_command(feature)}")


def _on_device(name: str) -> Any:
    """Check both modes, and return the device's library."""
    _verify(dr.grad(_loss), name)
    _verify(dr.compile(dr.grad(_loss)), name)
    x = dr.to_device(_POINT, name)
    # On CUDA, each of these loads a library of its own.
    _compare("a product", xp.matmul(x, x), _POINT @ _POINT, 1e-3)
    _compare("a solution", xp.linalg.solve(x, x), np.eye(2), 1e-3)
    _compare("an FFT", xp.fft.fft(x), np.fft.fft(_POINT), 1e-3)
    return devices.named(name).lib


def _cpu() -> str:
    _verify(dr.grad(_loss))
    return f"NumPy {np.__version__}, SciPy {importlib.metadata.version('scipy')}"


def _compiler() -> str:
    _verify(dr.compile(dr.grad(lambda x: xp.trace(x @ x.T - x))))  # the product needs SciPy's BLAS
    import llvmlite.binding as llvm

    version = ".".join(map(str, llvm.llvm_version_info))
    return f"LLVM {version} for {llvm.get_host_cpu_name()}, {threads.count()} threads"


def _cache() -> str:
    try:
        cache.directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache.directory()).close()
    except (OSError, RuntimeError) as error:
        raise _Absent(f"Every run compiles afresh: {error}.\n{_SET_CACHE}") from None
    return str(cache.directory())


def _strict() -> str:
    _on_device("strict")
    return "NumPy under a GPU's restrictions"


def _cuda() -> str:
    _require("cupy", "CuPy", "cuda")
    cupy = devices.named("cuda").lib
    if not cupy.cuda.is_available():
        raise _Absent(f"CuPy {cupy.__version__} finds no GPU.\nCheck nvidia-smi and CUDA_VISIBLE_DEVICES.")
    names = []
    for number in range(cupy.cuda.runtime.getDeviceCount()):
        with cupy.cuda.Device(number):
            _on_device("cuda")
        names.append(cupy.cuda.runtime.getDeviceProperties(number)["name"].decode())
    return f"CuPy {cupy.__version__} on {', '.join(names)}"


def _mlx() -> str:
    _require("mlx", "MLX", "mlx")
    mx = _on_device("mlx")
    return f"MLX {mx.__version__} on its {mx.default_device().type.name.upper()}"


def _julia_executable() -> str:
    """The Julia that the bridge would run. Where the bridge would download one, this raises."""
    if named := os.environ.get("DEVICERULES_JULIA"):
        if not (found := shutil.which(named)):
            raise FileNotFoundError(f"DEVICERULES_JULIA is {named!r}, which is no executable.")
        return found
    candidates = ["julia", os.environ.get("PYTHON_JULIACALL_EXE"), os.environ.get("PYTHON_JULIAPKG_EXE")]
    if importlib.util.find_spec("juliapkg"):
        from juliapkg.deps import load_meta

        candidates.append((load_meta() or {}).get("executable"))
    if found := next(filter(None, map(shutil.which, filter(None, candidates))), None):
        return found
    raise _Absent(f"Julia was not found. Only dr.julia needs it.\n{transports.INSTALL}")


def _julia() -> str:
    executable = _julia_executable()
    version = subprocess.run(
        [executable, "--version"], capture_output=True, text=True, check=True, timeout=60
    ).stdout.split()[-1]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "doctor.jl")).write_text(_RULE, encoding="utf-8")
        rules = dr.julia.include(path)
        gradient = dr.grad(lambda x: xp.sum(rules.doctors_square(x)) - xp.trace(x))
        _verify(gradient)
        with dr.julia.live():  # the translation may have come from the cache
            _verify(gradient)
    embedded = isinstance(session.current().transport, transports.Embedded)
    return f"Julia {version} at {executable}\ntransport: {'juliacall' if embedded else 'process'}"


def _dask() -> str:
    _require("dask", "Dask", "dask")
    _require("distributed", "Dask's distributed scheduler", "dask")
    from devicerules.distributed import _cluster, value_and_grad

    with _cluster.local_client(n_workers=1, set_as_default=False) as client:
        step = value_and_grad(lambda x, weight: weight * _loss(x), [0.25, 0.75], client)
        _verify(lambda x: step(x)[1])
        protocol = client.scheduler.address.partition(":")[0]
    return f"Dask {importlib.metadata.version('distributed')}, a worker process over {protocol} on loopback"


_CHECKS: dict[str, tuple[Callable[[], str], str]] = {
    "cpu": (_cpu, "Run pip install --upgrade numpy scipy optree"),
    "compiler": (_compiler, "Run pip install --upgrade llvmlite scipy"),
    "cache": (_cache, _SET_CACHE),
    "strict": (_strict, "Run pip install --upgrade numpy"),
    "cuda": (_cuda, f"Keep one CuPy, for the CUDA version that nvidia-smi shows.\n{install_command('cuda')}"),
    "mlx": (_mlx, install_command("mlx")),
    "julia": (_julia, transports.INSTALL),
    "dask": (_dask, install_command("dask")),
}
"""Each check, and the likeliest fix when it fails with an error that names none."""


def _outcome(check: Callable[[], str], fix: str) -> tuple[str, str]:
    try:
        return "ok", check()
    except _Absent as absence:
        return "missing", str(absence)
    except Error as error:
        problem, own_fix, _ = error._parts
        return "FAILED", f"{problem}\n{own_fix or fix}"
    except Exception as error:
        return "FAILED", f"{type(error).__name__}: {error}\n{fix}"


def main() -> int:
    """Print the report. The status is 1 if something that is installed does not work."""
    print(f"devicerules {dr.__version__}, Python {platform.python_version()}, {platform.platform()}")
    failed = False
    for name, (check, fix) in _CHECKS.items():
        print(f"{name:<10}", end="", flush=True)  # if a library crashes the process, this names it
        with warnings.catch_warnings(record=True) as caught:
            status, details = _outcome(check, fix)
        text = "\n".join([details, *[str(warning.message).strip() for warning in caught]])
        print(f"{status:<9}{textwrap.indent(text, ' ' * 19).lstrip()}", flush=True)
        failed |= status == "FAILED"
    return int(failed)
