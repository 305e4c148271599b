"""The native loop over a plan's launches, and the pool of threads that it shares large ones with."""

import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path
from string import Template
from typing import NamedTuple

import numpy as np

from devicerules_gpu.shapes import DType
from devicerules_gpu.targets.cpu import jit

_VARIABLES = ("DEVICERULES_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_POINTER = ctypes.c_void_p
_HEADER = object.__basicsize__
_KIND = _HEADER + 8  # in a dtype, after its scalar type

UNFIT = -1
"""What `run` returns if an array is not as described."""


def count() -> int:
    """The threads to use: the first of the usual variables that is set, within the CPU affinity."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for name in _VARIABLES:
        asked = os.environ.get(name, "").partition(",")[0].strip()
        if asked.isdecimal() and int(asked):
            return int(asked) if name == _VARIABLES[0] else min(int(asked), cores)
    return cores


class _Processor(NamedTuple):
    """What runtime.ll leaves open."""

    pause: str = ""
    get_mode: str = "%mode = add i64 0, 0"
    set_mode: str = ""
    flush_bits: int = 0
    declarations: str = ""


_X86 = _Processor(
    "call void @llvm.x86.sse2.pause()",
    """%word = alloca i32
    call void @llvm.x86.sse.stmxcsr(ptr %word)
    %short = load i32, ptr %word
    %mode = zext i32 %short to i64""",
    """%word = alloca i64
    store i64 %mode, ptr %word
    call void @llvm.x86.sse.ldmxcsr(ptr %word)""",
    0x8040,
    """declare void @llvm.x86.sse2.pause()
    declare void @llvm.x86.sse.stmxcsr(ptr)
    declare void @llvm.x86.sse.ldmxcsr(ptr)""",
)
_ARM = _Processor(
    "call void @llvm.aarch64.isb(i32 15)",
    "%mode = call i64 @llvm.aarch64.get.fpcr()",
    "call void @llvm.aarch64.set.fpcr(i64 %mode)",
    1 << 24,
    """declare void @llvm.aarch64.isb(i32)
    declare i64 @llvm.aarch64.get.fpcr()
    declare void @llvm.aarch64.set.fpcr(i64)""",
)


def source(entry: str, triple: str) -> str:
    """runtime.ll for one processor, with only `entry` visible."""
    processor = (
        _X86
        if triple.startswith("x86")
        else _ARM
        if triple.startswith(("aarch64", "arm64"))
        else _Processor()
    )
    linkage: dict[str, object] = {name: "" if name == entry else "internal" for name in ("run", "work")}
    template = Template(Path(__file__).with_name("runtime.ll").read_text())
    offsets = {"header": _HEADER, "type": _HEADER - 8, "kind": _KIND}
    return template.substitute(linkage | offsets | processor._asdict()) + processor.declarations


def described(dtype: DType, size: int) -> list[int]:
    """What `run` demands of an array before any kernel may see it."""
    return [id(np.ndarray), ctypes.c_int64.from_address(id(dtype) + _KIND).value, size]


def _native(entry: str) -> int:
    return jit.host().address(source(entry, jit.host().triple), entry)


@cache
def runner() -> Callable[[int, list[np.ndarray], int], int]:
    """`run` of runtime.ll. It releases the GIL."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, _POINTER, ctypes.py_object, _POINTER)(_native("run"))


def run_interruptibly(table: int, buffers: list[np.ndarray], pool: int) -> int:
    """`run` in another thread, since Python handles a signal only while no native code has this one."""
    if threading.current_thread() is not threading.main_thread():  # no other gets a signal
        return runner()(table, buffers, pool)
    with ThreadPoolExecutor(1) as executor:
        running = executor.submit(runner(), table, buffers, pool)
        try:
            return running.result()
        finally:
            # Kernels stop at any status. `run` may not yet have cleared it, so it is set again and again.
            while not running.done():
                buffers[0][0] = 1
                wait([running], 0.01)


@cache
def _pool() -> int:
    workers = count() - 1
    python = ctypes.pythonapi
    # Never freed, because the workers outlive the interpreter.
    memory = ctypes.PYFUNCTYPE(_POINTER, ctypes.c_size_t, ctypes.c_size_t)(("PyMem_RawCalloc", python))(
        48 + 8 * workers, 8
    )
    pool = memory + -memory % 64
    words = np.ctypeslib.as_array((ctypes.c_int64 * (32 + 8 * workers)).from_address(pool))
    functions = python.PyThread_acquire_lock, python.PyThread_release_lock, ctypes.CDLL(None).sched_yield
    words[1], words[6:9] = workers, list(map(jit.address_of, functions))
    new_lock = ctypes.PYFUNCTYPE(_POINTER)(("PyThread_allocate_lock", python))
    acquire = ctypes.PYFUNCTYPE(ctypes.c_int, _POINTER, ctypes.c_int)(("PyThread_acquire_lock", python))
    start = ctypes.PYFUNCTYPE(ctypes.c_ulong, _POINTER, _POINTER)(("PyThread_start_new_thread", python))
    for own in range(32, 32 + 8 * workers, 8):
        words[own + 1 : own + 3] = (lock := new_lock()), pool
        acquire(lock, 1)
        start(_native("work"), pool + 8 * own)
    return pool


def pool() -> int:
    """The address of this process's pool, which starts at the first large launch."""
    with jit.lock:
        return _pool()


os.register_at_fork(after_in_child=_pool.cache_clear)
