"""Functions that use `mlx.nn`, against MLX's own results."""

import copy

import numpy as np
import pytest

import devicerules as dr
from exporting.runtimes import CoreMl, RunError, exported, flat

mx = pytest.importorskip("mlx.core", reason="MLX is not installed")
nn = pytest.importorskip("mlx.nn")
optimizers = pytest.importorskip("mlx.optimizers")
from mlx.utils import tree_flatten  # noqa: E402


def normal(*shape):
    return mx.array(np.random.default_rng(sum(shape)).standard_normal(shape, np.float32))


def integers(high, *shape):
    return mx.array(np.random.default_rng(high).integers(high, size=shape))


def assert_runs(run, f, *arguments):
    for found, wanted in zip(run(*flat(arguments)), flat(f(*arguments)), strict=True):
        assert found.shape == (wanted.shape or (1,) * isinstance(run, CoreMl))
        np.testing.assert_allclose(found.reshape(wanted.shape), wanted, rtol=2e-4, atol=2e-5)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.score = nn.Linear(5, 4), nn.Linear(4, 1)

    def __call__(self, x, edges):
        h, count = self.project(x), x.shape[0]
        scores = nn.leaky_relu(self.score(h[edges[0]] + h[edges[1]]))
        alpha = dr.segment_softmax(scores, edges[1], size=count)
        return dr.scatter(alpha * h[edges[0]], edges[1], size=count), dr.scatter_max(
            scores, edges[1], size=count
        )


def written(x):
    y = x * 1
    y[1:] = x[:-1]
    y[0] += 2
    y[y > 1] = 0.0
    return y.at[mx.array([0, 0])].add(x[:2]), y[::-1, ::2], y[-1], y[: len(y) // 2]


LAYERS = {
    "mlp": (
        lambda: nn.Sequential(nn.Linear(6, 8), nn.GELU(), nn.LayerNorm(8), nn.SiLU(), nn.Softmax()),
        (None, 6),
    ),
    "norms": (
        lambda: nn.Sequential(nn.BatchNorm(6), nn.Dropout(), nn.RMSNorm(6), nn.GroupNorm(2, 6)),
        (None, 4, 6),
    ),
    "images": (
        lambda: nn.Sequential(
            nn.Conv2d(3, 4, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(3, 2), nn.ConvTranspose2d(4, 2, 3, 2)
        ),
        (None, 16, 16, 3),
    ),
    "any image": (lambda: nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.MaxPool2d(3, 2)), (2, None, 9, 3)),
    "signal": (lambda: nn.Sequential(nn.Conv1d(4, 4, 3, dilation=2, groups=2), nn.Upsample(2)), (2, None, 4)),
    "rope": (lambda: nn.RoPE(6), (2, None, 6)),
    "lstm": (lambda: nn.LSTM(3, 4), (None, 5, 3)),
    "quantized": (lambda: nn.QuantizedLinear(64, 32), (None, 64)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_stock_layers(tmp_path, name):
    make, shape = LAYERS[name]
    model, at = make().eval(), lambda n: normal(*[k or n for k in shape])
    run = exported("onnx", tmp_path, model, at(12), dynamic=({shape.index(None): "n"},))
    assert run.inputs == ["x"]
    for n in (7, 12, 33):
        assert_runs(run, model, at(n))


FUNCTIONS = [
    lambda x: (x.mean(0), x.var(), x / x.shape[0] ** 0.5, x.sum() / (len(x) - 1), x.shape[0]),
    lambda x: (
        mx.argmax(x, 0),
        mx.sort(x, 0),
        mx.take_along_axis(x, mx.argsort(x, 0), 0),
        x[mx.argmin(x, 0)],
    ),
    lambda x: (mx.cumsum(x, 0, reverse=True, inclusive=False), mx.tril(x), mx.pad(x, 1), mx.split(x, [1, 2])),
    lambda x: (x.reshape(-1), mx.concatenate([x, x]).T.reshape(2, -1), x @ x.T, mx.logsumexp(x, 1)),
    lambda x: (
        dr.special.erf(x),
        dr.numpy.sum(x, 0),
        mx.put_along_axis(x, mx.argmax(x, 1)[:, None], x[:, :1], 1),
    ),
    written,
]


@pytest.mark.parametrize("f", FUNCTIONS)
def test_mlx_functions(tmp_path, f):
    layer = nn.Linear(4, 4)
    run = exported("onnx", tmp_path, lambda x: f(layer(x)), normal(4, 4), dynamic=({0: "n"},))
    for n in (3, 4, 41):
        assert_runs(run, lambda x: f(layer(x)), normal(n, 4))


def test_a_transformer_of_any_batch_and_length(tmp_path):
    embed, layer = nn.Embedding(11, 8), nn.TransformerEncoderLayer(8, 2).eval()

    def f(tokens):
        return layer(embed(tokens), nn.MultiHeadAttention.create_additive_causal_mask(tokens.shape[1]))

    run = exported("onnx", tmp_path, f, integers(11, 1, 8), dynamic=({0: "batch", 1: "length"},))
    for shape in [(1, 1), (3, 17)]:
        assert_runs(run, f, integers(11, *shape))


@pytest.mark.parametrize("format_name", ["onnx", "coreml", "c"])
def test_graph_attention_with_any_number_of_nodes_and_edges(format_name, tmp_path):
    model = Attention()
    run = exported(
        format_name, tmp_path, model, normal(6, 5), integers(6, 2, 6), dynamic=({0: "nodes"}, {1: "edges"})
    )
    for nodes, edges in [(6, 6), (9, 2), (3, 40), (4, int(format_name == "coreml"))]:
        assert_runs(run, model, normal(nodes, 5), integers(nodes, 2, edges))


@pytest.mark.parametrize("format_name", ["onnx", "coreml", "c"])
def test_a_whole_step_of_training(format_name, tmp_path):
    def step(model, optimiser, x, labels):
        loss = lambda model: nn.losses.cross_entropy(model(x), labels).mean()  # noqa: E731
        value, gradients = dr.value_and_grad(loss)(model)
        optimiser.update(model, gradients)
        return value

    def state():
        named = tree_flatten({"model": model.parameters(), "optimiser": optimiser.state})
        return {name.replace(".", "_"): np.array(x) for name, x in named}

    model = nn.Sequential(nn.Linear(4, 5, bias=False), nn.BatchNorm(5), nn.ReLU(), nn.Linear(5, 3))
    optimiser, before = optimizers.Adam(0.01), copy.deepcopy(model)
    run = exported(
        format_name,
        tmp_path,
        step,
        model,
        optimiser,
        normal(6, 4),
        integers(3, 6),
        dynamic=(None, None, {0: "n"}, {0: "n"}),
    )
    assert mx.array_equal(model.layers[0].weight, before.layers[0].weight)
    carried = state()
    for n in (6, 11, 3):
        given = carried | {"x": np.array(normal(n, 4)), "labels": np.array(integers(3, n))}
        value, *new = run(*[given[name] for name in run.inputs])
        carried |= {name[4:]: x.reshape(carried[name[4:]].shape) for name, x in zip(run.outputs[1:], new)}
        np.testing.assert_allclose(value, step(model, optimiser, normal(n, 4), integers(3, n)), rtol=1e-4)
    for name, x in state().items():
        np.testing.assert_allclose(carried[name], x, rtol=1e-3, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    "f, good, bad",
    [
        (lambda y: y[:4].mean(0), 4, 3),
        (lambda y: y[:, :1].squeeze(), 2, 1),
        (lambda y: mx.linspace(0, 1, len(y)) * y[:, 0], 2, 1),
        (lambda y: mx.split(y, 2), 2, 3),
        (lambda y: y.sum(0) / max(len(y), 1), 1, 0),
    ],
)
def test_a_size_at_which_the_fit_fails_is_refused(tmp_path, f, good, bad):
    layer = nn.Linear(4, 4)
    run = exported("onnx", tmp_path, lambda x: f(layer(x)), normal(6, 4), dynamic=({0: "n"},))
    assert_runs(run, lambda x: f(layer(x)), normal(good, 4))
    with pytest.raises(RunError):
        run(np.array(normal(bad, 4)))


def test_the_gradient_of_a_captured_module(tmp_path):
    layer = nn.Linear(4, 1)
    f = nn.value_and_grad(layer, lambda x: (layer(x) ** 2).mean())
    run = exported("onnx", tmp_path, lambda x: f(x), normal(6, 4), dynamic=({0: "n"},))
    assert_runs(run, f, normal(9, 4))


def test_a_pool_keeps_the_length_a_multiple(tmp_path):
    model = nn.Sequential(nn.AvgPool1d(2), nn.Linear(3, 3))
    run = exported("onnx", tmp_path, model, normal(1, 8, 3), dynamic=({1: "n"},))
    assert_runs(run, model, normal(1, 14, 3))
    with pytest.raises(RunError):
        run(np.array(normal(1, 7, 3)))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * 2 if x.shape[0] > 5_000_000 else x,
        lambda x: x * 2 if len(x) == 3 else x,
        lambda x: x * 2 if int(x.shape[0]) > 5000 else x,
        lambda x: sum(x[k] for k in range(x.shape[0])),
        lambda x: x[:3_000_000].sum(),
        lambda x: x * mx.array(np.arange(x.shape[0]))[:, None],
        lambda x: x * float(np.log(x.shape[0])),
        lambda x: x * np.minimum(len(x), 8),
        lambda x: x * np.minimum(len(x), 4),
        lambda x: x[: int(len(x) * 0.7)],
        lambda x: x * 2 if abs(len(x) - 4) < 1 else x,
        lambda x: x * 2 if len(x) % 5 == 0 else x,
    ],
)
def test_what_cannot_stay_flexible_names_its_line(tmp_path, f):
    layer = nn.Linear(4, 4)
    with pytest.raises(dr.Error, match=f"test_modules.py:{f.__code__.co_firstlineno}:"):
        exported("onnx", tmp_path, lambda x: f(layer(x)), normal(6, 4), dynamic=({0: "n"},))


@pytest.mark.parametrize(
    "model, message",
    [
        (lambda: nn.Dropout(), "global generator"),
        (lambda: nn.BatchNorm(4), "running_mean|running_var"),
        (lambda: nn.Sequential(nn.Linear(4, 4), mx.checkpoint(mx.sin)), "CustomTransforms"),
        (
            lambda: nn.Sequential(nn.Linear(4, 4), lambda x: dr.host_callback(np.sin, x, like=x)),
            "host_callback",
        ),
    ],
)
def test_what_a_file_could_not_repeat_is_refused(tmp_path, model, message):
    model = model()
    with pytest.raises(dr.Error, match=message):
        exported("onnx", tmp_path, model, normal(6, 4))
    mx.eval(model(normal(6, 4)))
