"""From LLVM's text to a function's address, through a cache on disk."""

import ctypes
import ctypes.util
import hashlib
import os
import threading
from functools import cache
from typing import Any

from devicerules_gpu.ir.loops import MATH
from devicerules_gpu.targets import cache as disk
from devicerules_gpu.targets.cpu.builder import Vectors


class Jit:
    """Machine code is never freed: a worker thread may be in it until the process ends."""

    def __init__(self, cpu: str | None = None, features: str | None = None) -> None:
        import llvmlite
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self.cpu = cpu = cpu or llvm.get_host_cpu_name()
        features = llvm.get_host_cpu_features().flatten() if features is None else features
        self.triple: str = llvm.get_process_triple()
        present = set(features.split(","))
        wide = {"+avx512f", "+avx512vl", "+avx512bw"} <= present
        converts = "+f16c" in present or self.triple.startswith(("aarch64", "arm64"))
        self.vectors = Vectors(16 if wide else 8 if "+avx" in present else 4, wide, converts)
        self.compilations = 0
        self._llvm, self._addresses = llvm, dict[str, int]()
        self._identity = f"{llvmlite.__version__} {self.triple} {cpu} {features}\n"

        def machine() -> Any:
            return llvm.Target.from_triple(self.triple).create_target_machine(cpu, features, opt=2, jit=True)

        self._machine = machine()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine())
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._engine))
        self._passes = llvm.create_pass_builder(
            self._machine, llvm.create_pipeline_tuning_options(speed_level=1)
        )
        self._offer_library(llvm)

    @staticmethod
    def _offer_library(llvm: Any) -> None:
        process = ctypes.CDLL(None)
        library = process if hasattr(process, "tanhf") else ctypes.CDLL(ctypes.util.find_library("m"))
        for name in (*MATH.values(), "floor", "ceil", "trunc", "rint"):
            for variant in (name, f"{name}f"):
                llvm.add_symbol(variant, address_of(getattr(library, variant)))

    def address(self, source: str, entry: str = "kernel", inlines: bool = False) -> int:
        """The function `entry` of `source`, whose other functions must be internal."""
        key = hashlib.sha256((self._identity + entry + source).encode()).hexdigest()[:32]
        with lock:
            if key not in self._addresses:
                symbol = f"{entry}_{key}"
                code = disk.load("cpu", key)
                if code is None:
                    code = self._compile(source.replace(f"@{entry}(", f"@{symbol}("), inlines)
                    disk.save("cpu", key, code)
                self._engine.add_object_file(self._llvm.ObjectFileRef.from_data(code))
                self._engine.finalize_object()
                self._addresses[key] = self._engine.get_function_address(symbol)
            return self._addresses[key]

    def _compile(self, source: str, inlines: bool) -> bytes:
        self.compilations += 1
        module = self._llvm.parse_assembly(source)
        module.triple, module.data_layout = self.triple, str(self._machine.target_data)
        module.verify()
        (self._optimise if inlines else self._tidy)(module)
        return self._machine.emit_object(module)

    def _optimise(self, module: Any) -> None:
        options = self._llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = False
        builder = self._llvm.create_pass_builder(self._machine, options)
        builder.getModulePassManager().run(module, builder)

    def _tidy(self, module: Any) -> None:
        # The renderer has vectorised and hoisted already, so a few cheap passes are enough.
        passes = self._llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_loop_rotate_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self._passes)


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


lock = threading.RLock()
# A child must not inherit the lock from a thread that it does not have.
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

_host = cache(Jit)


def host() -> Jit:
    with lock:
        return _host()
