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
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

_USERS = [
    *(f"cupy_backends/cuda/libs/{name}" for name in ("cublas", "cusolver", "cusparse")),
    "cupy/cuda/cufft",
    "cupyx/_cusolver",
]
"""The modules that link to those libraries."""

_BODIES = {  # the stubs that have something to tell
    "cusolverGetProperty": "(int which, int* value) { *value = which ? 0 : 12; return 0; }",
    "cufftGetVersion": "(int* value) { *value = 12000; return 0; }",
    "cufftMakePlan1d": "(int p, int n, int type, int batch, long* bytes) { *bytes = 8; return 0; }",
    "cublas.getrsBatched": "(long h, int t, int n, int r, long a, int l, long p, long b, int m, int* info)"
    "{ *info = 0; return 0; }",
}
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


def _replace_functions(module, mock):
    get_name, set_pointer = ctypes.pythonapi.PyCapsule_GetName, ctypes.pythonapi.PyCapsule_SetPointer
    get_name.argtypes, get_name.restype = [ctypes.py_object], ctypes.c_char_p
    set_pointer.argtypes = [ctypes.py_object, ctypes.c_void_p]
    for name, capsule in module.__pyx_capi__.items():
        returns, is_function, _ = get_name(capsule).decode().partition("(")
        if not is_function or name in _KEPT:
            continue
        gives_none = returns == "PyObject *"
        function = getattr(mock, f"mock_{name}", mock.nothing if gives_none else mock.handle)
        function.restype = (
            ctypes.py_object if gives_none else ctypes.c_int if returns == "int " else ctypes.c_long
        )
        set_pointer(capsule, ctypes.cast(function, ctypes.c_void_p))
        setattr(module, name, lambda *numbers, f=function: f(*map(ctypes.c_long, numbers)))


def _stub_libraries(folder):
    from cuda import pathfinder

    site, needed = Path(importlib.util.find_spec("cupy").origin).parents[1], defaultdict(set)
    for user in _USERS:
        table = subprocess.check_output(["readelf", "-W", "--dyn-syms", *site.glob(f"{user}.*so")], text=True)
        for symbol, library in re.findall(r"UND (\w+)@(libcu[\w.]+)", table):
            needed[library].add(symbol)
    solver = next(symbols for library, symbols in needed.items() if "cusolver" in library)
    solver |= {"cusolverDnXgeev", "cusolverDnXgeev_bufferSize"}  # CuPy looks these up by name
    stubs, load = {}, pathfinder.load_nvidia_dynamic_lib
    for library, symbols in needed.items():
        (versions := folder / "versions").write_text(f"{library} {{ global: *; }};")
        code = "\n".join(f"int {symbol}{_body(symbol)}" for symbol in symbols)
        stub = _library(folder / library, code, f"-Wl,-soname,{library},--version-script,{versions}")
        stubs[library[3:].partition(".")[0]] = SimpleNamespace(_handle_uint=stub._handle)
    # It would look for what the real libraries depend on.
    pathfinder.load_nvidia_dynamic_lib = lambda name: stubs.get(name) or load(name)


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

    cupy.cuda.thrust.sort = cupy.cuda.thrust.argsort = lambda *arguments: None
    for name, function in list(vars(cusolver).items()):
        if name.endswith("_bufferSize"):  # a stub leaves the size unset
            setattr(cusolver, name, lambda *arguments, f=function: _small(f(*arguments)))


def _small(sizes):
    return (8, 8) if isinstance(sizes, tuple) else 8
