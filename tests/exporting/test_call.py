"""What `export` takes, what it names things, and what it leaves behind."""

import dataclasses
import os
import re
from collections import namedtuple

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
import loop_programs
from exporting.runtimes import SUFFIXES, assert_same, exported, flat, require
from support import moved, normal

each_format = pytest.mark.parametrize("format_name", SUFFIXES)
SCALE = int(os.environ.get("DEVICERULES_TEST_SCALE", "1"))
X = normal(3, 2)


@dataclasses.dataclass
class Layer:
    w: np.ndarray
    b: np.ndarray


Result = namedtuple("Result", "loss count")


@each_format
def test_trees_numbers_and_writes(format_name, tmp_path):
    captured = normal(2, 2)

    def f(params, x, rate, times, unused, *rest):
        layer = params["layers"][0]
        x *= rate
        params["scale"] = params["scale"] + 1
        return Result(xp.sum(x @ layer.w @ captured + layer.b) * times, 3), {
            "same": rest[0],
            "fixed": captured,
        }

    arguments = (
        {"layers": [Layer(normal(2, 2), normal(2))], "scale": np.array(2.0)},
        X,
        0.5,
        3,
        X.copy(),
        X.copy(),
    )
    run = exported(
        format_name, tmp_path, f, *arguments, dynamic=[None, {0: "n"}, None, None, None, {-1: "m"}]
    )
    assert run.inputs == [
        "params_layers_0_w",
        "params_layers_0_b",
        "params_scale",
        "x",
        "rate",
        "unused",
        "rest_0",
    ]
    assert run.outputs == [
        "output_0_0",
        "output_0_1",
        "output_1_same",
        "output_1_fixed",
        "new_x",
        "new_params_scale",
    ]
    assert_same(run, f, arguments[0], normal(5, 2), 2.5, 3, X, normal(3, 7))
    assert arguments[0]["scale"] == 2 and np.array_equal(X, normal(3, 2))


@each_format
def test_a_whole_step_of_an_optimiser(format_name, tmp_path):
    optimiser, params = dr.optim.adam(0.1), {"w": normal(2, 1, dtype="f")}

    def step(params, state, x):
        gradients = dr.grad(lambda params: xp.mean(xp.tanh(x @ params["w"]) ** 2))(params)
        return optimiser.step(params, gradients, state)

    state = optimiser.init(params)
    run = exported(format_name, tmp_path, step, params, state, X.astype("f"), dynamic=(None, None, {0: "n"}))
    for n in (1, 8, 5):
        assert_same(run, step, params, state, x := normal(n, 2, dtype="f"))
        params, state = step(params, state, x)


@each_format
@pytest.mark.parametrize("name", list(loop_programs.PROGRAMS)[:: 1 if SCALE > 1 else 8])
def test_loops_and_their_gradients(format_name, name, tmp_path):
    f, a = dr.value_and_grad(lambda a: xp.sum(xp.sin(loop_programs.ours(name)(a)))), loop_programs.matrix()
    if name == "decompositions":
        with pytest.raises(dr.Error, match="cannot express eigh"):
            exported(format_name, tmp_path, f, a)
        return
    assert_same(exported(format_name, tmp_path, f, a), f, loop_programs.matrix(1), tolerance=1e-3)


def test_the_example_may_be_on_any_device(device, tmp_path):
    w, x = moved((normal(2, 2, dtype="f"), X.astype("f")), device)
    run = exported("c", tmp_path, lambda x: dr.nn.softplus(x @ w), x, dynamic=({0: "n"},))
    y = normal(5, 2, dtype="f")
    np.testing.assert_allclose(run(y)[0], np.logaddexp(0, y @ flat(w)[0]), rtol=1e-5)


@each_format
def test_names_stay_identifiers(format_name, tmp_path):
    def f(int, state, θ, _, NULL, output, add_0, tree):
        return int + state + θ + _ + NULL + output + add_0 + sum(tree.values())

    arguments = (*[X + k for k in range(7)], {"a b": X, "a-b": X * 2, "a_b": X * 3, '"*/': X * 4, 7: X * 5})
    run = exported(format_name, tmp_path, f, *arguments, dynamic=[{0: "for", 1: "2 */ wide"}] * 8)
    names = run.inputs + run.outputs
    assert len(set(names)) == 13 and all(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) for name in names)
    assert names[5:7] == ["output", "add_0"] and names[9] == "tree_a_b"
    assert_same(run, f, *arguments)


def test_core_ml_computes_in_float32_unless_asked(tmp_path):
    x = np.float32([1.0001, 2.0002])
    single, half = (exported("coreml", tmp_path, xp.exp, x, precision=p)(x)[0] for p in (None, "float16"))
    np.testing.assert_allclose(single, np.exp(x), rtol=1e-6)
    np.testing.assert_allclose(half, np.exp(x), rtol=2e-3)
    assert np.array_equal(half, half.astype(np.float16))


def contents(folder):
    return {x: x.is_file() and x.read_bytes() for x in folder.rglob("*")}


@pytest.mark.parametrize("name", ["f.onnx", "f.mlpackage", "f.c", "F"])
@pytest.mark.parametrize(
    "f, operation",
    [
        (lambda x: dr.host_callback(np.sin, x, like=x) + 1, "host_callback"),
        (lambda x: dr.linear_sum_assignment(x), "linear_sum_assignment"),
        (lambda x: xp.linalg.svd(x, full_matrices=False)[0] * 2, "svd"),
    ],
)
def test_what_a_format_lacks_is_named_and_nothing_is_damaged(name, f, operation, tmp_path):
    require({"f.onnx": "onnx", "f.mlpackage": "coreml"}.get(name))
    options = {"path": tmp_path / name, "format": "swift" if name == "F" else None}
    for _ in range(2):
        before = contents(tmp_path)
        with pytest.raises(
            dr.Error, match=rf"express {operation}\.\s+at .*test_call.py:{f.__code__.co_firstlineno}:"
        ):
            dr.export(f, X, **options)
        assert contents(tmp_path) == before
        dr.export(xp.sin, X, **options)


def test_a_failure_between_two_files_puts_the_first_back(tmp_path, monkeypatch):
    dr.export(xp.sin, X, path=tmp_path / "f.c")
    before, rename = contents(tmp_path), os.rename

    def failing(source, target):
        if "new" in os.fspath(source) and os.fspath(target).endswith("f.h"):
            raise OSError("no space")
        rename(source, target)

    monkeypatch.setattr(os, "rename", failing)
    with pytest.raises(OSError, match="no space"):
        dr.export(xp.add, X, X, path=tmp_path / "f.c")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "existing, name, format_name",
    [("f.h", "f.c", None), ("f.c/x", "f.c", None), ("F/Package.swift", "F", "swift"), ("F", "F", "swift"),
     ("F/Sources/F/Call.swift", "F", "swift"),
     ("f.mlpackage/notes", "f.mlpackage", None)],
)  # fmt: skip
def test_what_no_export_wrote_is_left_alone(existing, name, format_name, tmp_path):
    (tmp_path / existing).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / existing).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(dr.Error, match="Choose another path"):
        dr.export(xp.sin, X, path=tmp_path / name, format=format_name)
    assert contents(tmp_path) == before


def test_a_swift_package_keeps_the_files_that_were_added(tmp_path):
    dr.export(xp.sin, X, path=tmp_path / "F", format="swift")
    (mine := tmp_path / "F/Sources/F/Mine.swift").write_text("// mine")
    dr.export(lambda points: points, X, path=tmp_path / "F", format="swift")
    assert mine.read_text() == "// mine" and "points" in mine.with_name("Call.swift").read_text()


class Filter:
    def __init__(self):
        self.rate, self.state, self.taps = 0.5, np.zeros(2), [np.ones(2)]

    def __call__(self, x):
        self.state = self.state * self.rate + x.sum(0) * self.taps[0]
        return self.state.sum()


def test_the_arrays_of_an_object_are_inputs(tmp_path):
    given = Filter()
    run = exported("c", tmp_path, Filter.__call__, given, X)
    assert (run.inputs, run.outputs) == (["self_state", "self_taps_0", "x"], ["output", "new_self_state"])
    assert not given.state.any()
    given.state, given.taps = normal(2), [normal(2, seed=1)]
    total, state = run(given.state, given.taps[0], X)
    np.testing.assert_allclose([total, *state], [given(X), *given.state])


def test_a_count_that_is_no_input_cannot_change(tmp_path):
    def f(state):
        state["t"] += 1
        return state["m"] / state["t"]

    def g(given):
        given.rate *= 2
        return given.state

    for function, argument in [(f, {"t": 0, "m": X}), (g, Filter())]:
        with pytest.raises(dr.Error, match="changes `(state_t|rate)`"):
            dr.export(function, argument, path=tmp_path / "f.c")


class Counter:
    calls, total = 0, 0.0

    def counting(self, x):
        self.calls += 1
        return x * self.calls

    def summing(self, x):
        self.total = self.total + x
        return self.total


@pytest.mark.parametrize(
    "f, options, message",
    [
        (xp.sin, {"path": "f.pt"}, "tells no format"),
        (xp.sin, {"format": "onnx"}, "does not suit"),
        (xp.sin, {"format": "tflite"}, "must be one of"),
        (xp.sin, {"path": "absent/f.c"}, "no folder"),
        (xp.sin, {"precision": "float16"}, "Only Core ML"),
        (xp.sin, {"dynamic": {0: "n"}}, "must have 1 entries"),
        (xp.sin, {"dynamic": (None, None)}, "must have 1 entries"),
        (xp.sin, {"dynamic": ("n",)}, "does not fit"),
        (xp.sin, {"dynamic": ({0: 5},)}, "does not fit"),
        (xp.sin, {"dynamic": ({2: "n"},)}, "has 2 axes"),
        (xp.sin, {"dynamic": ({0: "n", 1: "n"},)}, "one name have one length"),
        (X, {}, "expected a function"),
        (lambda x, y: x, {}, "do not fit the function"),
        (lambda x: None, {}, "returns no array"),
        (lambda x: (x, "text"), {}, "is a str"),
        (lambda x: x + np.random.rand(), {}, "could not do again"),
        (Counter().counting, {}, "calls"),
        (Counter().summing, {}, "total"),
    ],
)
def test_bad_input(f, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(dr.Error, match=message):
        dr.export(f, X, **{"path": "f.c"} | options)
    assert not contents(tmp_path)


def test_core_ml_names_what_it_lacks(tmp_path):
    with pytest.raises(dr.Error, match="dr.random"):
        exported("coreml", tmp_path, lambda key: dr.random.normal(key, (3,)), dr.random.key(0))
    with pytest.raises(dr.Error, match="beyond 32 bits"):
        exported("coreml", tmp_path, lambda k: k + 2**40, np.arange(3))
    with pytest.raises(dr.Error, match="at most 5 axes"):
        exported("coreml", tmp_path, xp.sin, np.ones((1,) * 6))
