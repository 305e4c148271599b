"""Builds exported packages with Swift, and runs them."""

import json
import subprocess

import numpy as np

import devicerules as dr
import devicerules.numpy as xp
from exporting import samples
from exporting.runtimes import flat, require
from exporting.test_primitives import documented
from support import normal

MANIFEST = """// swift-tools-version:5.9
import PackageDescription
let names = ["Edges", "Primitives", "odd-name"]
let modules = ["Edges", "Primitives", "odd_name"]
let products = zip(modules, names).map { Target.Dependency.product(name: $0, package: $1) }
let package = Package(
    name: "App", dependencies: names.map { .package(path: "../" + $0) },
    targets: [.executableTarget(name: "App", dependencies: products)]
)
"""

MAIN = r"""
import Edges
import Primitives
import odd_name

func failure(_ body: () throws -> Any) -> String {
    do { return "none, but \(try body())" } catch { return "\(error)".prefix(8).description }
}

let x = Edges.Tensor<Float>([1, 2, 3, 4, 5, 6], shape: [3, 2])
let found = try Edges.call(x: x, index: Tensor([2, 0, 2], shape: [3]), scale: 0.5)
print("[\(found.output_0.values), \(found.output_0.shape), \(found.output_1.values), \(found.new_x.values)]")
print(try Edges.call(x: x, index: Tensor([], shape: [0]), scale: 1).output_0.values)
print([
    failure { try Edges.call(x: x, index: Tensor([3], shape: [1]), scale: 1) },
    failure { try Edges.call(x: Tensor([1, 2], shape: [2]), index: Tensor([0], shape: [1]), scale: 1) },
    failure { try Edges.call(x: Tensor([1, 2], shape: [2, 2]), index: Tensor([0], shape: [1]), scale: 1) },
    failure { try Edges.call(x: Tensor([], shape: [0, 2]), index: Tensor([], shape: [0]), scale: 1) },
])
print(try odd_name.call(
    default: Tensor([1], shape: []), self_: Tensor([true], shape: [1]),
    var_: Tensor([2], shape: [1]), bytes: 4
).values)
for child in Mirror(reflecting: try Primitives.call()).children {
    print(Mirror(reflecting: child.value).children.first!.value)
}
"""


def edges(x, index, scale):
    top = dr.scatter_max(x[index] * scale, index, size=len(x))
    x[0] = 0
    return top


def test_packages_build_and_run(tmp_path):
    require("swift")
    groups = [key for key in samples.GROUPS if documented("c", key[0]) in ("yes", "real only" * (not key[1]))]
    cases = [samples.case(*key) for key in groups]

    def primitives():
        results = [f([xp.asarray(x) for x in arrays]) for f, arrays in cases]
        parts = [part.ravel().astype(float) for each in results for x in each for part in (x.real, x.imag)]
        return [xp.nan_to_num(xp.concatenate(parts[k::2]), posinf=9, neginf=-9) for k in (0, 1)]

    def odd(default, self, var, bytes):
        return default + self + var + bytes

    dynamic = ({0: "nodes"}, {0: "edges"}, None)
    dr.export(
        edges,
        normal(2, 2, dtype="f"),
        np.arange(2),
        1.0,
        path=tmp_path / "Edges",
        format="swift",
        dynamic=dynamic,
    )
    dr.export(primitives, path=tmp_path / "Primitives", format="swift")
    given = np.array(1, np.uint8), np.array([True]), np.ones(1, np.float32), np.float32(1)
    dr.export(odd, *given, path=tmp_path / "odd-name", format="swift")
    (tmp_path / "App/Sources/App").mkdir(parents=True)
    (tmp_path / "App/Package.swift").write_text(MANIFEST)
    (tmp_path / "App/Sources/App/main.swift").write_text(MAIN)
    done = subprocess.run(
        ["swift", "run", "-Xswiftc", "-warnings-as-errors"],
        cwd=tmp_path / "App",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr + done.stdout
    found, without_edges, failures, total, *values = map(json.loads, done.stdout.splitlines())
    assert found == [[0.5, 1, 0, 0, 2.5, 3], [3, 2], [1, 1, 3, 3, 0, 0], [0, 0, 3, 4, 5, 6]]
    assert without_edges == [0] * 6 and total == [8]
    assert failures == ["badIndex", "badShape", "badShape", "badSize("]
    for ours, wanted in zip(values, flat(primitives()), strict=True):
        np.testing.assert_allclose(ours, wanted, rtol=1e-6, atol=1e-9)
