"""Runs CuPy itself without a GPU. Kernels do nothing, so this shows arguments, shapes, dtypes, allocations
and reads on the host, but no values. It changes the process for good, and must come before `import cupy`.

CuPy links CUDA's runtime statically, so the runtime and the driver are replaced one level up, in the tables
through which CuPy's modules call each other. cuBLAS and its kin are libraries of stubs.
"""

import ctypes
import importlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

_BOUND = ("cublas", "cusolver", "cusolverDn", "cusolverSp", "cusparse")
"""The libraries that CuPy reaches through nvmath's tables. It links to cuFFT itself."""

_BODIES = {  # the stubs that have something to tell
    "cusolverGetProperty": "(int which, int* value) { *value = which ? 0 : 12; return 0; }",
    "cufftGetVersion": "(int* value) { *value = 12000; return 0; }",
    "cufftMakePlan1d": "(int p, int n, int type, int batch, long* bytes) { *bytes = 8; return 0; }",
    "cublas.getrsBatched": "(long h, int t, int n, int r, long a, int l, long p, long b, int m, int* info)"
    "{ *info = 0; return 0; }",
}
_PROPERTIES = ctypes.PYFUNCTYPE(ctypes.py_object)(lambda: {"warpSize": 32})
_KEPT = ("check_status", "get_build_version", "_getCUDAMajorVersion")


def why_absent():
    if not importlib.util.find_spec("cupy"):
        return "CuPy is not installed"
    if sys.platform != "linux" or not all(map(shutil.which, ("gcc", "readelf"))):
        return "the mock needs Linux, gcc and readelf"
    return None


def install(folder):
    """Gives the library of mock.c, whose counters `count` reads."""
    assert "cupy" not in sys.modules
    os.environ.update(CUPY_ACCELERATORS="", CUPY_CACHE_DIR=str(folder))
    mock = _library(folder / "mock.so", Path(__file__).with_suffix(".c").read_text())
    for name in ("runtime", "driver"):
        _replace_functions(importlib.import_module(f"cupy_backends.cuda.api.{name}"), mock)
    _point(sys.modules["cupy_backends.cuda.api.runtime"].__pyx_capi__["getDeviceProperties"], _PROPERTIES)
    _stub_libraries(folder)
    _skip_compiling(folder)
    _stub_what_remains()
    return mock


def count(mock, name):
    return ctypes.c_long.in_dll(mock, name).value


def _library(path, code, *options):
    command = ["gcc", "-shared", "-fPIC", *options, "-xc", "-", "-o", path]
    subprocess.run(command, input=code, text=True, check=True)
    return ctypes.PyDLL(str(path), ctypes.RTLD_GLOBAL)


def _point(capsule, function):
    ctypes.pythonapi.PyCapsule_SetPointer.argtypes = [ctypes.py_object, ctypes.c_void_p]
    ctypes.pythonapi.PyCapsule_SetPointer(capsule, ctypes.cast(function, ctypes.c_void_p))


def _replace_functions(module, mock):
    get_name = ctypes.pythonapi.PyCapsule_GetName
    get_name.argtypes, get_name.restype = [ctypes.py_object], ctypes.c_char_p
    for name, capsule in module.__pyx_capi__.items():
        returns, is_function, _ = get_name(capsule).decode().partition("(")
        if not is_function or name in _KEPT:
            continue
        gives_none = returns == "PyObject *"
        function = getattr(mock, f"mock_{name}", mock.nothing if gives_none else mock.handle)
        function.restype = (
            ctypes.py_object if gives_none else ctypes.c_int if returns == "int " else ctypes.c_long
        )
        _point(capsule, function)
        setattr(module, name, lambda *numbers, f=function: f(*map(ctypes.c_long, numbers)))


def _stub_libraries(folder):
    from cuda import pathfinder

    tables = [importlib.import_module(f"nvmath.bindings.cy{name}").__pyx_capi__ for name in _BOUND]
    capsules = {name: capsule for table in tables for name, capsule in table.items()}
    stubs = _library(folder / "stubs.so", _code(capsules))
    for name, capsule in capsules.items():
        _point(capsule, getattr(stubs, name))
    (user,) = Path(importlib.util.find_spec("cupy").origin).parent.glob("cuda/cufft.*so")
    table = subprocess.check_output(["readelf", "-W", "--dyn-syms", user], text=True)
    symbols, (library, *_) = zip(*re.findall(r"UND (\w+)@(libcufft[\w.]+)", table))
    (versions := folder / "versions").write_text(f"{library} {{ global: *; }};")
    fourier = _library(folder / library, _code(symbols), f"-Wl,-soname,{library},--version-script,{versions}")
    # It would look for what the real libraries depend on.
    loaded, load = dict.fromkeys(_BOUND, stubs) | {"cufft": fourier}, pathfinder.load_nvidia_dynamic_lib
    pathfinder.load_nvidia_dynamic_lib = lambda name: (
        SimpleNamespace(_handle_uint=loaded[name]._handle) if name in loaded else load(name)
    )


def _code(symbols):
    return "\n".join(f"int {symbol}{_body(symbol)}" for symbol in symbols)


def _body(symbol):
    return next((body for name, body in _BODIES.items() if re.fullmatch(name, symbol)), "() { return 0; }")


def _skip_compiling(folder):
    """CuPy's own kernels would need CUDA's headers, and minutes."""
    from cuda import pathfinder

    pathfinder.find_nvidia_header_directory = lambda name: str(folder)
    from cupy.cuda import compiler, function

    def empty_module(*arguments, **options):
        (module := function.Module()).load(b"")
        return module

    empty_module.real = compiler._compile_module_with_cache
    compiler._compile_module_with_cache = empty_module


def _stub_what_remains():
    import cupy
    from cupy_backends.cuda.libs import cusolver

    cupy.cuda.thrust.sort = cupy.cuda.thrust.argsort = lambda *arguments, **options: None
    for name, function in list(vars(cusolver).items()):
        if name.endswith("_bufferSize"):  # a stub leaves the size unset
            setattr(cusolver, name, lambda *arguments, f=function: _small(f(*arguments)))


def _small(sizes):
    return (8, 8) if isinstance(sizes, tuple) else 8
