"""Every layer and loss of `mlx.nn`, against MLX's own gradient."""

import inspect
import re

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from support import assert_same_tree, normal

mx = pytest.importorskip("mlx.core")
nn = pytest.importorskip("mlx.nn")
on_mlx = pytest.mark.parametrize("device", ["mlx"], indirect=True)

ROWS, SEQUENCES, IMAGES, VOLUMES = (3, 4), (2, 5, 4), (2, 5, 4, 4), (2, 3, 4, 3, 4)
WIDE, TOKENS = (3, 64), np.array([[1, 0, 1], [4, 2, 1]])
ACTIVATIONS = """CELU ELU GELU GLU HardShrink HardTanh Hardswish Identity LeakyReLU LogSigmoid LogSoftmax Mish
PReLU ReLU ReLU2 ReLU6 SELU SiLU Sigmoid Softmax Softmin Softplus Softshrink Softsign Step Tanh""".split()

# A layer's arguments, and then those of its call. There, a tuple is the shape of a random array.
LAYERS = {
    **dict.fromkeys(ACTIVATIONS, ((), ROWS)),
    **{
        f"{name}{rank}d": (arguments, shape)
        for name, arguments in {
            "AvgPool": (2, 1),
            "MaxPool": (2, 1, 1),
            "Conv": (4, 2, 2, 2, 1),
            "ConvTranspose": (4, 2, 2, 2),
        }.items()
        for rank, shape in enumerate([SEQUENCES, IMAGES, VOLUMES], start=1)
    },
    "ALiBi": ((), IMAGES),
    "AllToShardedLinear": ((4, 2), ROWS),
    "BatchNorm": ((4,), IMAGES),
    "Bilinear": ((4, 4, 2), ROWS, ROWS),
    "Dropout": ((0.3,), ROWS),
    "Dropout2d": ((0.3,), IMAGES),
    "Dropout3d": ((0.3,), VOLUMES),
    "Embedding": ((5, 3), TOKENS),
    "GRU": ((4, 3), SEQUENCES),
    "GroupNorm": ((2, 4), IMAGES),
    "InstanceNorm": ((4, 1e-5, True), IMAGES),
    "LSTM": ((4, 3), SEQUENCES),
    "LayerNorm": ((4,), SEQUENCES),
    "Linear": ((4, 2), ROWS),
    "MultiHeadAttention": ((4, 2), SEQUENCES, SEQUENCES, SEQUENCES, (5, 5)),
    "QuantizedAllToShardedLinear": ((64, 32), WIDE),
    "QuantizedEmbedding": ((5, 64), TOKENS),
    "QuantizedLinear": ((64, 32), WIDE),
    "QuantizedShardedToAllLinear": ((64, 32), WIDE),
    "RMSNorm": ((4,), SEQUENCES),
    "RNN": ((4, 3), SEQUENCES),
    "RoPE": ((4,), IMAGES),
    "Sequential": ((nn.Linear(4, 4), nn.relu, nn.Dropout(), nn.Linear(4, 2)), ROWS),
    "ShardedToAllLinear": ((4, 2), ROWS),
    "SinusoidalPositionalEncoding": ((4,), ROWS),
    "Transformer": ((4, 2, 1, 1, 8, 0.1), SEQUENCES, SEQUENCES, None, (5, 5), None),
    "TransformerDecoder": ((1, 4, 2), SEQUENCES, SEQUENCES, (5, 5), None),
    "TransformerDecoderLayer": ((4, 2), SEQUENCES, SEQUENCES, None, None),
    "TransformerEncoder": ((2, 4, 2, 8, 0.1, nn.gelu, True, True), SEQUENCES, None),  # with checkpoints
    "TransformerEncoderLayer": ((4, 2), SEQUENCES, (5, 5)),
    "Upsample": ((1.5, "cubic"), IMAGES),
}

CLASSES, SIGNS, SHARES = np.array([2, 0, 3]), np.sign(normal(*ROWS)), np.abs(np.sin(normal(*ROWS)))
LOSSES = {
    "binary_cross_entropy": (ROWS, SHARES),
    "cosine_similarity_loss": (ROWS, ROWS),
    "cross_entropy": (ROWS, CLASSES, (3,), -1, 0.1),
    "gaussian_nll_loss": (ROWS, ROWS, SHARES),
    "hinge_loss": (ROWS, SIGNS),
    "huber_loss": (ROWS, ROWS),
    "kl_div_loss": (ROWS, ROWS),
    "l1_loss": (ROWS, ROWS),
    "log_cosh_loss": (ROWS, ROWS),
    "margin_ranking_loss": (ROWS, ROWS, SIGNS),
    "mse_loss": (ROWS, ROWS),
    "nll_loss": (ROWS, CLASSES),
    "smooth_l1_loss": (ROWS, ROWS),
    "triplet_loss": (ROWS, ROWS, ROWS),
}


class Around(nn.Module):
    """Its floating inputs are parameters, so that their gradient is checked too."""

    def __init__(self, layer, inputs):
        super().__init__()
        arrays = [normal(*x, seed=k) if type(x) is tuple else x for k, x in enumerate(inputs)]
        self.layer, self.scale = layer, mx.array(0.5)
        self.inputs = [mx.array(x) if isinstance(x, np.ndarray) else x for x in arrays]
        self._classes = {k: mx.array(x) for k, x in enumerate(arrays) if x is TOKENS or x is CLASSES}
        self.inputs = [None if k in self._classes else x for k, x in enumerate(self.inputs)]

    def arguments(self):
        return [self._classes.get(k, x) for k, x in enumerate(self.inputs)]

    def __call__(self):
        result = self.layer(*self.arguments())
        return self.scale * (result[0] if type(result) is tuple else result)


def check(model, mode):
    """Two calls, so that the second meets the state and the plan that the first has left."""
    mx.eval(start := model.parameters())

    def twice(f):
        mx.random.seed(1)
        model.update(start)
        return f(model), f(model), model.parameters(), mx.random.uniform()

    expected = twice(nn.value_and_grad(model, lambda model: mx.sin(model()).sum()))
    assert_same_tree(twice(mode(dr.value_and_grad(lambda model: xp.sum(xp.sin(model()))))), expected)


def test_none_is_left_out():
    layers = {name for name, x in vars(nn).items() if inspect.isclass(x) and issubclass(x, nn.Module)}
    assert layers - LAYERS.keys() == {"Module", "FullyShardedModule", "QQLinear"}
    losses = {name for name, x in vars(nn.losses).items() if getattr(x, "__module__", "") == "mlx.nn.losses"}
    assert losses - LOSSES.keys() == {"_reduce"}


@on_mlx
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer(name, device, mode):
    arguments, *inputs = LAYERS[name]
    check(Around(getattr(nn, name)(*arguments), inputs), mode)


@on_mlx
def test_a_sharded_module(device, mode):
    check(Around(nn.FullyShardedModule(nn.Linear(4, 2)), [ROWS]), mode)


@on_mlx
@pytest.mark.parametrize("name", LOSSES)
def test_a_loss(name, device, mode):
    check(Around(getattr(nn.losses, name), LOSSES[name]), mode)


@on_mlx
@pytest.mark.parametrize("name", ["BatchNorm", "Dropout", "Transformer"])
def test_in_evaluation(name, device, mode):
    arguments, *inputs = LAYERS[name]
    check(Around(getattr(nn, name)(*arguments), inputs).eval(), mode)


@on_mlx
def test_a_layer_that_needs_a_gpu_names_itself(device, mode):
    model = Around(nn.QQLinear(64, 32), [WIDE])
    if mx.default_device() != mx.cpu:
        return check(model, mode)
    with pytest.raises(RuntimeError, match="QQMatmul"):
        mx.eval(mode(dr.grad(lambda model: model().sum()))(model))


@on_mlx
def test_a_function_that_mlx_cannot_differentiate_is_named(device, mode):
    model = Around(lambda x: mx.linalg.inv(x, stream=mx.cpu), [(3, 3)])
    with pytest.raises(dr.Error, match="(?s)Inverse.*devicerules.numpy"):
        mode(dr.grad(lambda model: model().sum()))(model)


@on_mlx
@pytest.mark.parametrize("name", [name for name in LAYERS if not re.search("Dropout|Sequential|Shard", name)])
def test_a_batch_is_right_or_refused(name, device):
    arguments, first, *rest = LAYERS[name]
    model = Around(getattr(nn, name)(*arguments), [first, *rest]).eval()
    x, *others = model.arguments()
    stack = mx.stack([x, x[::-1], x[..., ::-1]])

    def f(model, x):
        result = model.layer(x, *others)
        return result[0] if type(result) is tuple else result

    try:
        found = dr.vmap(f, (None, 0))(model, stack)
    except dr.Error as error:
        assert "no rule" in str(error) and re.search("Conv|Pool|Quantized", name)
    else:
        assert_same_tree(found, mx.stack([f(model, x) for x in stack]))
