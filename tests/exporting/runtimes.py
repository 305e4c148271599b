"""Loads what `export` wrote, as a function from flat arrays to flat arrays."""

import ctypes
import importlib.util
import re
import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import devicerules as dr
from devicerules.core import trees

SUFFIXES = {"onnx": ".onnx", "coreml": ".mlpackage", "c": ".c"}
STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]


class RunError(Exception):
    """The runtime has refused a call."""


def require(format_name):
    for package in {"onnx": ["onnx", "onnxruntime"], "coreml": ["coremltools"]}.get(format_name, []):
        if not importlib.util.find_spec(package):
            pytest.skip(f"{package} is not installed")
    if (program := {"c": "cc", "swift": "swift"}.get(format_name)) and not shutil.which(program):
        pytest.skip(f"there is no {program} on the PATH")


def flat(tree):
    """Its arrays and floats, as NumPy's. A complex one gets a last axis for its parts."""
    arrays = [np.asarray(x) for x in trees.flatten(dr.to_device(tree, "cpu"))[0]]
    return [np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x in arrays]


def inputs_of(arguments):
    is_constant = lambda x: isinstance(x, (int, str, np.integer, np.bool_))  # noqa: E731
    return flat(dr.tree_map(lambda x: None if is_constant(x) else x, arguments))


def exported(format_name, folder, f, *arguments, **options):
    require(format_name)
    path = folder / f"model{len(list(folder.iterdir()))}{SUFFIXES[format_name]}"
    dr.export(f, *arguments, path=path, **options)
    return {"onnx": Onnx, "coreml": CoreMl, "c": C}[format_name](path)


class Onnx:
    def __init__(self, path):
        import onnx
        import onnxruntime

        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(path, options)
        self.inputs = [x.name for x in self._session.get_inputs()]
        self.outputs = [x.name for x in self._session.get_outputs()]

    def __call__(self, *arrays):
        try:
            return self._session.run(None, dict(zip(self.inputs, arrays, strict=True)))
        except Exception as error:
            raise RunError(error) from error


class CoreMl:
    def __init__(self, path):
        import coremltools as ct

        from exporting.mil import Interpreted

        self._model = ct.models.MLModel(str(path)) if sys.platform == "darwin" else Interpreted(path)
        description = self._model.get_spec().description
        self.inputs, self.outputs = (
            [x.name for x in each] for each in (description.input, description.output)
        )

    def __call__(self, *arrays):
        arrays = [np.atleast_1d(x).astype(np.int32 if x.dtype.kind in "iu" else np.float32) for x in arrays]
        try:
            found = self._model.predict(dict(zip(self.inputs, arrays, strict=True)))
        except RuntimeError as error:
            raise RunError(error) from error
        return [found[name] for name in self.outputs]


class Header:
    """What the header of an exported library tells."""

    def __init__(self, path):
        text = path.with_suffix(".h").read_text()
        self.prefix, parameters = re.search(r"int (\w+)_call\((.*)\);", text).groups()
        self.dimensions = re.findall(r"int64_t (\w+)", parameters)
        self.by_value = re.findall(r"(?:float|double|uint16_t) (\w+)", parameters)
        sides = [re.findall(r"(\w+): (\w+)\[(.*)\]", side) for side in text.split("Outputs:")]
        self.given, self.made = (
            [
                (
                    name,
                    np.dtype(getattr(ml_dtypes, kind, kind)),
                    re.split(r", (?!0\))", shape) if shape else [],
                )
                for name, kind, shape in side
            ]
            for side in sides
        )
        self.inputs, self.outputs = ([x[0] for x in side] for side in sides)

    def sizes(self, arrays):
        found = {}
        for (_, _, shape), x in zip(self.given, arrays, strict=True):
            for name, n in zip(shape, x.shape, strict=True):
                if found.setdefault(name, int(name) if name.isdigit() else n) != n:
                    raise RunError("the caller's arrays do not fit together")
        return [found.get(name, found.get(name.rstrip("_"))) for name in self.dimensions]


class C(Header):
    def __init__(self, path, command=("cc", "-O1", "-DONE_WIDTH", *STRICT)):
        super().__init__(path)
        shared = path.with_suffix(".so")
        subprocess.run([*command, "-shared", "-fPIC", path, "-o", shared, "-lm"], check=True)
        self._library = ctypes.CDLL(str(shared))

    def _checked(self, name, *arguments):
        if status := getattr(self._library, f"{self.prefix}_{name}")(*arguments):
            raise RunError(status)

    def prepared(self, *arrays):
        """A function that makes the call, and the arrays that it fills."""
        sizes, needed = list(map(ctypes.c_int64, self.sizes(arrays))), ctypes.c_size_t()
        self._checked("workspace_bytes", *sizes, ctypes.byref(needed))
        kept = [np.full(needed.value, 0xFF, np.uint8), *[np.array(x, order="C") for x in arrays]]
        assert [x.dtype for x in kept[1:]] == [dtype for _, dtype, _ in self.given]
        for k, (_, dtype, shape) in enumerate(self.made):
            self._checked("output_shape", *sizes, k, lengths := (ctypes.c_int64 * 16)())
            kept.append(np.full(lengths[: len(shape)], 77, dtype))
        pointers = [ctypes.c_void_p(x.ctypes.data) for x in kept]
        for k, name in enumerate(self.inputs, start=1):
            pointers[k] = np.ctypeslib.as_ctypes(kept[k]) if name in self.by_value else pointers[k]
        return lambda: (self._checked("call", *sizes, *pointers[1:], pointers[0], needed), kept), kept[
            1 + len(arrays) :
        ]

    def __call__(self, *arrays):
        call, results = self.prepared(*arrays)
        call()
        return results


def assert_same(run, f, *arguments, tolerance=None):
    """The exported function gives what `f` gives alone, and the new values of written arguments."""
    inputs, copies = (
        inputs_of(arguments),
        dr.tree_map(lambda x: x.copy() if hasattr(x, "copy") else x, arguments),
    )
    wanted, found = flat(f(*copies)), run(*inputs)
    after = dict(zip(run.inputs, inputs_of(copies)))
    wanted += [after[name.removeprefix("new_")] for name in run.outputs[len(wanted) :]]
    assert len(found) == len(wanted)
    for x, y in zip(found, wanted):
        is_narrow = isinstance(run, CoreMl)
        assert x.shape == (y.shape or (1,) * is_narrow)
        assert is_narrow or x.dtype == y.dtype
        size = min(
            [
                y.dtype.itemsize,
                *[z.dtype.itemsize for z in inputs if z.dtype.kind == "f"],
                4 if is_narrow else 8,
            ]
        )
        if y.dtype.kind in "biu":
            np.testing.assert_array_equal(x.reshape(y.shape), y)
        else:
            limit = tolerance or {2: 2e-2, 4: 1e-4, 8: 1e-10}[size]
            y = y.astype(float)
            scale = np.abs(y[np.isfinite(y)]).max(initial=1e-2)
            np.testing.assert_allclose(
                x.reshape(y.shape).astype(float), y, rtol=limit, atol=limit * scale / 10
            )
