"""Stands in for a GPU: runs the CUDA sources, compiled by g++, on the strict device's arrays."""

import ctypes
import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from devicerules_gpu.devices.strict import StrictArray

_HERE = Path(__file__).parent
_CHECKED = [  # every load and store first calls a function of emulator.cpp
    "-fsanitize=kernel-address",
    "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-stack=0",
    "--param=asan-globals=0",
]
_ASSEMBLY = re.compile(r'asm\("([\w.]+) %0, %1;" : "=\w"\((\w+)\) : "\w"\((\w+)\)\)')
_FAULTS = [None, "touched memory outside its arrays", "made a misaligned access", "diverged at a barrier"]

only_on_a_gpu = pytest.mark.parametrize("device", ["cuda"], indirect=True)
"""For a test that the emulator cannot run, or would take too long over."""


class KernelFault(AssertionError):
    pass


@functools.cache
def why_absent():
    if sys.platform != "linux" or not shutil.which("g++"):
        return "the emulator needs Linux and g++"
    probe = subprocess.run(["g++", "-fsyntax-only", "-xc++", "-"], input=b"_Float16 x;", capture_output=True)
    return "the emulator needs a g++ with _Float16" if probe.returncode else None


def _library(code, *options, mode=ctypes.DEFAULT_MODE):
    folder = Path(os.environ["DEVICERULES_CACHE_DIR"], f"emulator-{os.getpid()}")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{hashlib.sha256(code.encode()).hexdigest()}.so"
    if not path.exists():
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", *options, "-xc++", "-", "-o", path]
        done = subprocess.run(command, input=code, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:4000]
    return ctypes.CDLL(str(path), mode)


@functools.cache
def _threads():
    code = (_HERE / "emulator.cpp").read_text()
    launch = _library(code, "-O1", "-U_FORTIFY_SOURCE", mode=ctypes.RTLD_GLOBAL).launch
    launch.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_int] + [ctypes.c_void_p] * 2 + [ctypes.c_int]
    return launch


_compiled = {}


def _compile(sources):
    """Many kernels go into one library, since starting g++ costs more than a kernel does."""
    _threads()
    parts = [(_HERE / "emulator.h").read_text()]
    for k, source in enumerate(sources):
        text = _ASSEMBLY.sub(lambda m: f"{m[2]} = {m[1].replace('.', '_')}({m[3]})", source.text)
        parts.append(f"""
            namespace kernel{k} {{
            {text.replace('extern "C" __global__', "static")}
            template <class A> UNCHECKED void call(void (*f)(A), const void* words) {{ f(*(const A*)words); }}
            extern "C" void entry{k}(const void* words) {{ call({source.name}, words); }}
            template <class A> constexpr int size_of(void (*)(A)) {{ return sizeof(A); }}
            extern "C" {{ int size{k} = size_of({source.name}); }}
            }}""")
    library = _library("\n".join(parts), "-O0", "-ffp-contract=off", "-fno-gnu-unique", *_CHECKED)
    own = ctypes.addressof(ctypes.c_void_p.in_dll(library, "own_memory"))
    for k, source in enumerate(sources):
        _compiled[source] = library[f"entry{k}"], own, ctypes.c_int.in_dll(library, f"size{k}").value


class Emulator:
    """The `Runtime` of a plan. A kernel may touch only live arrays whose address has been asked for."""

    def __init__(self):
        self.sources = {}
        self.launched = self.captures = self.replays = 0
        self.current_stream = "default"
        self.tamper = lambda text: text
        self._arrays = weakref.WeakValueDictionary()

    def load(self, source):
        source = source._replace(text=self.tamper(source.text))
        self.sources[source] = None
        return source

    def address(self, x):
        assert x.flags.c_contiguous
        self._arrays[id(x)] = x
        return x._data.ctypes.data

    def view(self, x, start, shape, strides, dtype):
        return StrictArray(np.ndarray(shape, dtype, x._data, start, strides))

    def launch(self, launches):
        self._run(launches)
        self.launched += len(launches)

    def multiply(self, gemm, a, b, result):
        def matrices(x, stored, *shape):
            across = (1, stored.leading) if stored.by_columns else (stored.leading, 1)
            size = x.dtype.itemsize
            start = as_strided(x._data, (stored.start + 1,), (size,))[stored.start :]
            return as_strided(start, (gemm.batch, *shape), [size * step for step in (stored.stride, *across)])

        left, right = (
            matrices(a, gemm.a, gemm.rows, gemm.terms),
            matrices(b, gemm.b, gemm.terms, gemm.columns),
        )
        matrices(result, gemm.result, gemm.rows, gemm.columns)[...] = left @ right

    def capture(self, launches):
        frozen = [(source, blocks, words.copy()) for source, blocks, words in launches]
        self.captures += 1

        def replay():
            self._run(frozen)
            self.replays += 1

        return replay

    def stream(self):
        return self.current_stream

    def _run(self, launches):
        if any(source not in _compiled for source, _, _ in launches):
            _compile([source for source in self.sources if source not in _compiled])
        spans = [(x._data.ctypes.data, x.nbytes) for x in reversed(list(self._arrays.values()))]
        memory = np.array([(start, start + size) for start, size in spans], np.uint64)
        for source, blocks, words in launches:
            entry, own, size = _compiled[source]
            assert 0 < blocks < 2**31 and size == words.nbytes <= 4096
            fault = _threads()(entry, own, blocks, words.ctypes.data, memory.ctypes.data, len(memory))
            if fault:
                raise KernelFault(
                    f"This kernel {_FAULTS[fault]}:\n{source.text[source.text.rindex('extern') :]}"
                )
