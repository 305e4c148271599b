"""`mx.compile`, for a function that is traced just once and may call the host."""

import ctypes
import io
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from math import prod
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from devicerules_gpu.errors import Line, TracerError, users_line
from devicerules_gpu.shapes import Array, Shape

Function = Callable[..., Sequence[Array]]

switch = threading.RLock()
"""Held while we have changed MLX's mode of compiling, of which a process has only one."""
_NO_FUSION = 2  # in MLX's `CompileMode`


class StaleError(Exception):
    """A recording cannot serve a call. The argument says what has changed."""


class _HostCall(NamedTuple):
    function: Function
    operands: slice
    """Among the outputs."""
    memories: list[np.ndarray]
    """Of the constants that stand for its results."""
    line: Line


class _Thread(threading.local):
    recording: "Recording | None" = None
    is_exported = False


_thread = _Thread()


def running() -> "Recording | None":
    return _thread.recording


def is_exported() -> bool:
    """Whether the graph is for another runtime. Then it must hold no tricks, and be alike at all sizes."""
    return _thread.is_exported


@contextmanager
def exported() -> Iterator[None]:
    _thread.is_exported = True
    try:
        yield
    finally:
        _thread.is_exported = False


class Recording:
    """MLX has no operation that calls the host, but it computes only what it is asked for. So a call's
    operands are further outputs, and its results are constants of the graph, whose memory is filled in
    once the operands are known. Nothing is computed twice."""

    def __init__(self, function: Callable[[Sequence[Array]], list[Array]], likes: Sequence[Array]) -> None:
        """`function` may draw from MLX's global generator."""
        self.host_calls: list[_HostCall] = []
        self._operands: list[Array] = []
        self._own = threading.local()
        pending = [lambda arrays: self._traced(function, *arrays)]

        def once(*arrays: Array) -> list[Array]:
            if not pending:
                raise StaleError("MLX's default stream")
            return pending.pop()(arrays)

        # MLX keeps a cache for each thread. It refuses inputs that the function also captures.
        self._own.compiled = mx.compile(once)
        with _traceable():
            self._own.compiled(*[mx.zeros(x.shape, x.dtype) for x in (mx.random.state[0], *likes)])

    def _traced(self, function: Callable[..., list[Array]], key: Array, *arrays: Array) -> list[Array]:
        before, self._unknown, _thread.recording = mx.random.state[0], key, self
        _set_key(key)
        given = mx.random.state[0]
        try:
            outputs, after = function(arrays), mx.random.state[0]
        finally:
            _thread.recording = None
            _set_key(before)
        self._draws, self._results = not is_same(after, key) or after is not given, len(self._operands)
        return [*self._operands, *outputs, *[after] * self._draws]

    def on_host(
        self, function: Function, arrays: Sequence[Array], likes: Sequence[tuple[Shape, Any]]
    ) -> list[Array]:
        """Record a call of a function of arrays that have their data. Its results are like these."""
        start = len(self._operands)
        # No fusion crosses a copy, so an operand shares no kernel with what needs the results.
        self._operands += [mx.contiguous(mx.stop_gradient(x)) for x in arrays]
        results, memories = [], []
        for shape, dtype in likes:
            size = prod(shape) * dtype.size
            constant = mx.array(np.zeros(size + 8, np.uint8))  # a small one would become a literal
            memories.append(np.asarray(constant)[:size])
            unknown = mx.depends(constant, [self._unknown])  # so reading it during the trace raises
            copied = mx.contiguous(unknown[:size] | 0).view(dtype).reshape(shape) if size else None
            results.append(mx.zeros(shape, dtype) if copied is None else copied)
        self.host_calls.append(_HostCall(function, slice(start, len(self._operands)), memories, users_line()))
        return results

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        if (compiled := getattr(self._own, "compiled", None)) is None:
            raise StaleError("the thread")
        try:
            outputs: list[Array] = compiled(mx.random.state[0], *arrays)
        except StaleError:
            with _traceable():
                outputs = compiled(mx.random.state[0], *arrays)
        if self.host_calls:
            for call in self.host_calls:
                _answer(call, outputs[call.operands])
            del outputs[: self._results]
            mx.eval(outputs)  # before the next call overwrites the constants
        if self._draws:
            _set_key(outputs.pop())
        return outputs


def _answer(call: _HostCall, operands: list[Array]) -> None:
    try:
        mx.eval(operands)
    except (ValueError, RuntimeError) as error:
        if "primitive" not in str(error):
            raise
        raise TracerError(
            "The host cannot be called from inside mx.vmap.", "Call it on the whole batch.", call.line
        ) from None
    for memory, result in zip(call.memories, call.function(*operands)):
        if memory.size:
            memory[:] = np.asarray(result.flatten().view(mx.uint8))


def _set_key(key: Array) -> None:
    mx.random.seed(0)  # the state refuses assignment; this leaves the old key, which a user may hold, alone
    mx.random.state[0][...] = key


def is_same(x: Array, y: Array) -> bool:
    """Whether two handles stand for the very same node of MLX's graph. A write gives one another node."""
    one, both = io.StringIO(), io.StringIO()
    mx.export_to_dot(one, y)
    mx.export_to_dot(both, y, x)
    return one.getvalue() == both.getvalue()


def is_compiling() -> bool:
    """Whether `mx.compile` is switched on."""
    runs: list[None] = []
    probe = mx.compile(lambda: runs.append(None))
    probe(), probe()
    return len(runs) == 1


@contextmanager
def _traceable() -> Iterator[None]:
    """With `mx.disable_compile()`, MLX would run Python at each call. Here it is to stop only fusing."""
    with switch:
        if not is_compiling():
            _switch_on_without_fusion()()
            try:
                yield
            finally:
                mx.disable_compile()
            return
    yield


@cache
def _switch_on_without_fusion() -> Callable[[], Any]:
    """Only MLX's C++ interface has that mode. Should it move, fusing gives the same results."""
    set_mode = getattr(ctypes.CDLL(mx.__file__), "_ZN3mlx4core16set_compile_modeENS0_11CompileModeE", None)
    return (lambda: set_mode(_NO_FUSION)) if set_mode else mx.enable_compile
