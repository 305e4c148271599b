"""The kernels of the workloads and the rules' samples compile with NVRTC, and give NumPy's results."""

import functools
from collections import defaultdict

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules.core import trees
from devicerules.core.tracer import read, wrap
from devicerules.rules.vocabulary import op
from devicerules.testing.rule_samples import SAMPLES
from devicerules_gpu.devices.runtime import OPTIONS
from devicerules_gpu.indexing import Index
from devicerules_gpu.targets.cuda.source import template
from engines import DeviceRules
from losses import LOSSES, ours
from support import host, normal, run_python
from workloads import WORKLOADS

from .emulator import only_on_a_gpu


@functools.cache
def compile_with_nvrtc(source):
    nvrtc = pytest.importorskip("cupy_backends.cuda.libs.nvrtc", reason="CuPy is not installed")
    try:
        nvrtc.getVersion()
    except RuntimeError:
        pytest.skip("NVRTC is not installed")
    for architecture in ("sm_80", "sm_90"):
        program = nvrtc.createProgram(source, "kernel.cu", [], [])
        try:
            nvrtc.compileProgram(program, [*OPTIONS, "-ftz=true", f"-arch={architecture}"])  # CuPy adds -ftz
            assert nvrtc.getCUBIN(program).startswith(b"\x7fELF")
        except nvrtc.NVRTCError:
            pytest.fail(f"{nvrtc.getProgramLog(program)}\n{source}")
        finally:
            nvrtc.destroyProgram(program)


def compile_kernels(f, *args):
    explanation = dr.explain(f, *args, target="cuda")
    for kernel in explanation.kernels:
        compile_with_nvrtc(kernel.source)
    return explanation


def assert_agree(found, expected, tolerance):
    for x, y in zip(trees.flatten(host(found))[0], trees.flatten(expected)[0], strict=True):
        assert np.asarray(x).dtype == np.asarray(y).dtype
        np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance * np.abs(y).max(initial=0))


# The workloads


class Share(float):
    """A scale below 1 that still gives whole sizes."""

    def __rmul__(self, size):
        return round(size * float(self))


SHARES = {
    "gatv2": 0.005,
    "tsne": 0.02,
    "row_loop": 0.01,
    "trace_large": 0.1,
    "contrastive": 0.125,
    "mlp": 0.125,
}
"""The emulator takes a microsecond for each element, so it gets less of these."""


def workload(name, scale=1, seed=0):
    loss, params, data = WORKLOADS[name](np.random.default_rng(seed), scale)
    return DeviceRules(compiled=False, gpu=False).step(loss), (params, *data)


@pytest.mark.parametrize("name", WORKLOADS)
def test_nvrtc_compiles_a_workload(name):
    step, args = workload(name)
    explanation = compile_kernels(step, *args)
    assert explanation.kernels
    assert not [line for line in explanation.steps if "unfused" in line]


@pytest.mark.parametrize("name", LOSSES)
def test_nvrtc_compiles_a_loss_of_another_field(name):
    f, args = LOSSES[name](ours(), np.random.default_rng(0), 1)
    assert compile_kernels(f, *args).kernels


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_gives_numpys_gradients(device, name):
    step, args = workload(name, Share(SHARES.get(name, 1)) if device == "strict" else 1)
    assert_agree(dr.compile(step)(*dr.to_device(args, device)), step(*args), 2e-4)


@only_on_a_gpu
@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_replays_as_graphs(device, name, monkeypatch):
    monkeypatch.setenv("DEVICERULES_CUDA_GRAPHS", "1")
    step, args = workload(name)
    compiled, problems = dr.compile(step), [args, workload(name, seed=1)[1]]
    results = [compiled(*dr.to_device(args, device)) for args in problems]
    assert_agree(results, [step(*args) for args in problems], 2e-4)


# The rules

BY_RULE = defaultdict(list)
for _name, *_sample in SAMPLES:
    BY_RULE[_name].append(_sample)

LEFT_TO_THE_LIBRARY = {"eigvals", "eigvecs", "eigvecsh", "svdvecs", "qr"}
"""cuSOLVER picks its own signs and order. tests/numpy checks gradients that depend on neither."""


def sampled(name):
    """A function that gives the values and the gradients of all a rule's samples, and its arguments."""

    def one(statics, operands, indices):
        def loss(operands):
            arrays = iter(map(read, indices))
            moved = [
                Index(x.steps, tuple(next(arrays) for _ in x.arrays)) if type(x) is Index else x
                for x in statics
            ]
            result = wrap(op.rules[name](*map(read, operands), *moved))
            return xp.sum(xp.real(result * (result + 1))), result

        return dr.grad(loss, has_aux=True)(operands)

    def every(arguments):
        return [one(statics, *pair) for (_, statics), pair in zip(BY_RULE[name], arguments)]

    return every, [
        (operands, [array for x in statics if type(x) is Index for array in x.arrays])
        for operands, statics in BY_RULE[name]
    ]


@pytest.mark.parametrize("name", BY_RULE)
def test_nvrtc_compiles_a_rules_samples(name):
    assert compile_kernels(*sampled(name)).steps


@pytest.mark.parametrize("name", BY_RULE)
def test_a_rules_samples_give_numpys_results(device, mode, name):
    every, arguments = sampled(name)
    found, expected = mode(every)(dr.to_device(arguments, device)), every(arguments)
    if device == "cuda" and name in LEFT_TO_THE_LIBRARY:
        found, expected = ([np.sort(abs(y), axis=None) for _, y in host(x)] for x in (found, expected))
    assert_agree(found, expected, 1e-11)


# What neither has


@pytest.mark.parametrize("dtype", ["?", "i1", "u4", "i8", "f2", "f4", "f8"])
def test_nvrtc_compiles_reductions_and_scatters_of_any_dtype(dtype):
    def f(x, index):
        results = [x * x + x, xp.max(x, axis=0), xp.min(x), xp.astype(x, np.float16), x[index]]
        return results + [dr.scatter(x, index, size=9, reduce=kind) for kind in ("sum", "prod", "max")]

    assert compile_kernels(f, normal(300, 5).astype(dtype), np.arange(300) % 9).kernels


def test_nvrtc_compiles_the_kernels_of_the_options(monkeypatch):
    monkeypatch.setenv("DEVICERULES_DETERMINISTIC", "1")
    explanation = compile_kernels(lambda x, i: dr.scatter(x, i, size=3), normal(9, 5), np.arange(9) % 3)
    assert "in order" in explanation.steps[-1]
    compile_with_nvrtc(template("bind").text)


def test_nvrtc_compiles_wide_offsets():
    explanation = compile_kernels(lambda x: xp.sum(x, axis=0), np.broadcast_to(np.float32(0), (2**17, 2**17)))
    assert "typedef i64 Offset" in explanation.kernels[0].source


def test_sources_need_neither_cupy_nor_a_header():
    code = """
        import sys, numpy as np, devicerules as dr
        (kernel,) = dr.explain(lambda x: x * x, np.ones(9), target="cuda").kernels
        print("__global__" in kernel.source, "#include" in kernel.source, "cupy" in sys.modules)
    """
    assert run_python(code) == "True False False"
