"""Each example learns, on every device."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import affinities
import contrastive
import detr
import devicerules as dr
import gat
from exporting.runtimes import CoreMl, assert_same, require
from support import host, moved, normal


def test_contrastive(device):
    assert contrastive.main(120, device) > 0.8  # by chance, 1 in 16


@pytest.mark.parametrize("version", [1, 2])
def test_graph_attention(version, device):
    assert gat.main(25, device, version) > 0.85  # a node's own features give about a half


@pytest.mark.parametrize("matcher", ["argmin", "hungarian"])
def test_set_loss(matcher, device):
    losses = detr.main(200, device, matcher)
    assert np.mean(losses[-10:]) < 0.4 * losses[0]


@pytest.mark.parametrize("device", ["mlx"], indirect=True)
@pytest.mark.filterwarnings("error")
def test_the_detr_as_a_module(device):
    import detr_mlx

    losses = detr_mlx.main(150)
    assert np.mean(losses[-10:]) < 0.7 * losses[0]


def test_the_convolutional_network():
    pytest.importorskip("sklearn")
    import digits

    assert digits.main(600, "cpu") >= 0.98


def test_a_tiny_language_model_learns_in_place(device):
    pytest.importorskip("tokenizers")
    import distilgpt2

    shapes = {"attn.c_attn": (24, 72), "attn.c_proj": (24, 24), "mlp.c_fc": (24, 32), "mlp.c_proj": (32, 24)}
    shapes = {f"h.0.{name}": shape for name, shape in (shapes | {"ln_1": (24,), "ln_2": (24,)}).items()}
    params = {"wte.weight": normal(7, 24, dtype="f"), "wpe.weight": normal(8, 24, seed=1, dtype="f")}
    for name, shape in (shapes | {"ln_f": (24,)}).items():
        params[f"{name}.weight"] = normal(*shape, dtype="f") / 5
        params[f"{name}.bias"] = np.zeros(shape[-1], "f")
    params, batches = moved((params, np.tile(np.arange(9) % 7, (25, 2, 1))), device)
    first, *_ = distilgpt2.fine_tune(params, batches, 0.02)
    assert host(distilgpt2.loss(params, batches[0])) < first / 10


def test_giou():
    unit = np.array([0.5, 0.5, 1, 1])
    others = np.array([unit, [1, 0.5, 1, 1], [2.5, 0.5, 1, 1]])
    np.testing.assert_allclose(detr.giou(unit, others), [1, 1 / 3, -1 / 3])


def test_affinities_row_by_row(device):
    losses = affinities.main(12, device, 900 if device == "cpu" else 100)
    assert np.exp(-losses[-1]) > np.exp(-losses[0]) + 0.15


def test_affinities_of_five_thousand_points():
    x, labels, scale = normal(5000, 3, dtype=np.float32), np.arange(5000) % 2, np.ones(3, np.float32)
    x[:, 0] += labels
    (gradient,) = dr.grad(affinities.loss)([scale], x, labels)
    nudge = np.array([0.02, 0, 0], np.float32)
    slope = (affinities.loss([scale + nudge], x, labels) - affinities.loss([scale - nudge], x, labels)) / 0.04
    assert gradient[0] == pytest.approx(slope, rel=0.01)


@pytest.fixture(scope="module")
def tsne():
    pytest.importorskip("sklearn")
    pytest.importorskip("matplotlib")
    import tsne

    return tsne


def test_the_tsne_gradient_is_scikit_learns(tsne, device):
    from scipy.spatial.distance import squareform
    from sklearn.manifold._t_sne import _joint_probabilities, _kl_divergence
    from sklearn.metrics import pairwise_distances

    digits = tsne.load_digits().data[: 1797 if device == "cpu" else 300]
    theirs = _joint_probabilities(pairwise_distances(digits, squared=True), 30, 0)
    p, y = tsne.affinities(digits), 5 * normal(len(digits), 2, dtype=np.float32)
    assert np.linalg.norm(p - squareform(theirs)) < 1e-3 * np.linalg.norm(p)
    _, expected = _kl_divergence(y.ravel().astype(float), theirs, 1, len(y), 2)
    found = host(dr.compile(dr.grad(tsne.divergence))(*moved([y, p], device)))
    assert np.linalg.norm(found.ravel() - expected) < 1e-3 * np.linalg.norm(expected)
    if device == "cpu":
        assert max(buffer.size for buffer in dr.explain(dr.grad(tsne.divergence), y, p).buffers) < p.size / 10


def test_tsne_separates_the_digits(tsne):
    from scipy.spatial import KDTree

    digits, labels = tsne.load_digits(return_X_y=True)
    y = tsne.embed(digits, 400, "cpu")
    assert np.mean(labels[KDTree(y).query(y, 2)[1][:, 1]] == labels) > 0.97


def test_the_tsne_script_saves_a_picture(tsne, tmp_path):
    script = Path(tsne.__file__)
    subprocess.run([sys.executable, script, "--steps", "4", "--device", "strict"], cwd=tmp_path, check=True)
    assert (tmp_path / "tsne.png").read_bytes().startswith(b"\x89PNG")


def test_the_rates_of_an_ode_are_recovered(tmp_path):
    pytest.importorskip("matplotlib")
    import predators

    np.testing.assert_allclose(predators.main(picture=tmp_path / "fit.png"), predators.RATES, rtol=0.05)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")


def test_the_exported_network_at_three_edge_counts(tmp_path):
    require("onnx"), require("coreml")
    import export_gat

    classify, run = export_gat.main(10, "cpu", tmp_path), CoreMl(tmp_path / "gat.mlpackage")
    for edges in export_gat.EDGES:
        assert_same(run, classify, *export_gat.graph(edges), tolerance=1e-3)


def test_tsne_in_swift_at_two_sizes(tsne, tmp_path):
    require("swift")
    from scipy.spatial import KDTree

    import export_tsne

    embeddings, labels = export_tsne.main(400, tmp_path), tsne.load_digits().target
    assert list(map(len, embeddings)) == [900, 1797]
    for y in embeddings:
        assert np.mean(labels[KDTree(y).query(y, 2)[1][:, 1]] == labels[: len(y)]) > 0.97
