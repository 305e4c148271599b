"""CuPy's arrays, and every call of CuPy that the kernels need."""

import dis
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from types import FrameType
from typing import Any

import cupy
import numpy as np

from devicerules_gpu.devices.base import Spec
from devicerules_gpu.devices.cupy_like import CupyLike
from devicerules_gpu.devices.runtime import OPTIONS, THREADS, Gemm, Launch, Matrices, Source
from devicerules_gpu.dtypes import BFLOAT16, is_numeric
from devicerules_gpu.errors import DeviceError
from devicerules_gpu.shapes import Array, DType


@lru_cache(maxsize=4096)
def _kernel(source: Source) -> Any:
    """CuPy compiles it at its first launch on each GPU, and keeps the result on disk."""
    return cupy.RawKernel(source.text, source.name, options=OPTIONS)


def _as_struct(words: np.ndarray) -> np.ndarray:
    """CuPy passes a NumPy array by value if it has one element."""
    return words.view(f"V{words.nbytes}")


class CupyRuntime:
    def load(self, source: Source) -> Any:
        return _kernel(source)

    def address(self, x: Array) -> int:
        return x.data.ptr

    def view(self, x: Array, start: int, shape: Sequence[int], strides: Sequence[int], dtype: DType) -> Array:
        return cupy.ndarray(shape, dtype, x.data + start, tuple(strides))

    def launch(self, launches: Sequence[Launch]) -> None:
        for kernel, blocks, words in launches:
            kernel((blocks,), (THREADS,), (_as_struct(words),))

    def multiply(self, gemm: Gemm, a: Array, b: Array, result: Array) -> None:
        """CuPy's own batched product would copy each operand that is not contiguous."""
        from cupy_backends.cuda.libs import cublas  # nothing else here should need to load it

        def placed(x: Array, matrices: Matrices) -> tuple[int, int, int]:
            return x.data.ptr + matrices.start * x.itemsize, matrices.leading, matrices.stride

        one, zero = np.ones((), a.dtype), np.zeros((), a.dtype)
        # cuBLAS takes matrices by columns, so it gets the transposes, in the other order.
        (cublas.sgemmStridedBatched if a.dtype == np.float32 else cublas.dgemmStridedBatched)(
            cupy.cuda.device.get_cublas_handle(),
            *(cublas.CUBLAS_OP_T if x.by_columns else cublas.CUBLAS_OP_N for x in (gemm.b, gemm.a)),
            *(gemm.columns, gemm.rows, gemm.terms),
            *(one.ctypes.data, *placed(b, gemm.b), *placed(a, gemm.a)),
            *(zero.ctypes.data, *placed(result, gemm.result)),
            gemm.batch,
        )

    def capture(self, launches: Sequence[Launch]) -> Callable[[], None]:
        for kernel in {kernel for kernel, _, _ in launches}:
            kernel.compile()  # no module may be loaded during a capture
        with cupy.cuda.Stream(non_blocking=True) as stream:  # the default stream cannot be captured
            stream.begin_capture()
            try:
                self.launch(launches)
            finally:
                graph = stream.end_capture()
        return graph.launch

    def stream(self) -> Hashable | None:
        stream = cupy.cuda.get_current_stream()
        # Default streams have the same handle on every GPU, and the per-thread one in every thread.
        return (
            None if stream.is_capturing() else (cupy.cuda.runtime.getDevice(), threading.get_ident(), stream)
        )


class Cuda(CupyLike):
    name = "cuda"
    lib = cupy
    shapes_may_depend_on_data = True
    fuses_from = 1  # a launch costs more than the work of a small kernel
    runtime = CupyRuntime()

    def spec(self, x: Array) -> Spec:
        if not is_numeric(x.dtype):
            raise DeviceError(f"devicerules does not support {x.dtype}.", "Cast it: x.astype(cupy.float32).")
        return super().spec(x)

    def type_shown_to(self, frame: FrameType) -> type | None:
        """CuPy's compiled code, as behind `c @ x`, asks from its caller's frame, and needs the truth."""
        instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
        calls_isinstance = "CALL" in instruction and "isinstance" in frame.f_code.co_names
        return cupy.ndarray if calls_isinstance or instruction in ("LOAD_ATTR", "MATCH_CLASS") else None

    def matmul(self, a: Array, b: Array) -> Array:
        """From sm_80 on, cuBLAS multiplies two matrices of bfloat16 itself, and sums in float32."""
        is_native = (
            a.dtype == BFLOAT16 and a.ndim == 2 and int(cupy.cuda.device.get_compute_capability()) >= 80
        )
        return cupy.matmul(a, b) if is_native else super().matmul(a, b)

    def download(self, x: Array) -> np.ndarray:
        return x.get()

    def beside(self, arrays: Sequence[Any]) -> AbstractContextManager[Any]:
        gpus = {x.data.device_id for x in arrays if isinstance(x, cupy.ndarray) and x.size}
        if len(gpus) > 1:
            raise DeviceError(
                f"The arrays of one call are on different GPUs: {' and '.join(map(str, sorted(gpus)))}.",
                f"Copy them to one: with cupy.cuda.Device({min(gpus)}): x = x.copy()",
            )
        return cupy.cuda.Device(gpus.pop()) if gpus else nullcontext()


DEVICE = Cuda()
