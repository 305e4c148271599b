"""Trains the graph attention network, exports it to ONNX and Core ML, and checks it at three edge counts.

Only macOS can run a Core ML package. Elsewhere it is written, but not run.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import common
import devicerules as dr
import gat

EDGES = (1, 500, 50_000)


def exported(steps: int, device: str, folder: Path) -> Callable[..., Any]:
    """Gives the function that was exported. The weights that it captures go into the files."""
    params = dr.to_device(gat.trained(np.random.default_rng(0), steps, device, version=2), "cpu")

    def classify(features: Any, edges: Any) -> Any:
        return gat.predict(2, params, features, edges[0], edges[1], keep=(1, 1))

    for name in ("gat.onnx", "gat.mlpackage"):
        dr.export(classify, *graph(10), path=folder / name, dynamic=(None, {1: "edges"}))
    return classify


def graph(edges: int) -> tuple[np.ndarray, np.ndarray]:
    """With so many edges, drawn from those of a random graph. With few, most nodes have none."""
    rng = np.random.default_rng(edges)
    _, features, *ends, _ = gat.random_graph(rng, dropout=0)
    return features, rng.choice(np.array(ends, np.int32), edges, axis=1)


def runtimes(folder: Path) -> dict[str, Callable[[dict[str, np.ndarray]], np.ndarray]]:
    session = onnxruntime.InferenceSession(folder / "gat.onnx")
    found = {"ONNX": lambda inputs: session.run(None, inputs)[0]}
    if sys.platform == "darwin":
        import coremltools

        model = coremltools.models.MLModel(str(folder / "gat.mlpackage"))
        found["Core ML"] = lambda inputs: model.predict(inputs)["output"]
    return found


def main(steps: int, device: str, folder: Path) -> Callable[..., Any]:
    folder.mkdir(parents=True, exist_ok=True)
    classify = exported(steps, device, folder)
    for name, run in runtimes(folder).items():
        for features, edges in map(graph, EDGES):
            error = np.abs(run({"features": features, "edges": edges}) - classify(features, edges)).max()
            print(f"{name}, {edges.shape[1]} edges: the logits differ by at most {error:.1e}")
            assert error < 1e-3
    return classify


if __name__ == "__main__":
    parser = common.parser(__doc__, steps=100)
    parser.add_argument("--folder", type=Path, default=Path("exported"))
    main(**vars(parser.parse_args()))
