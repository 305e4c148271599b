"""The layers against `torch.nn.functional`: values, both modes and second derivatives."""

import zlib

import ml_dtypes
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import devicerules as dr
import devicerules.numpy as xp
from devicerules.nn import attention
from devicerules_gpu.targets.cpu import workspace
from support import assert_close, host, moved, normal, peak_memory

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
F = torch.nn.functional


def classes(count, *shape):
    return np.random.default_rng(1).integers(count, size=shape)


def case(name, *operands, **options):
    """A tuple among the operands is the shape of a random array."""
    operands = [normal(*x, seed=k) if type(x) is tuple else x for k, x in enumerate(operands)]
    shown = [f"{k}={v}" if np.size(v) < 4 else k for k, v in options.items()]
    return pytest.param(name, operands, options, id="-".join([name, str(operands[0].ndim), *shown]))


SHARES = np.exp(normal(4, 3, 2)) / np.exp(normal(4, 3, 2)).sum(1, keepdims=True)
WEIGHT = np.array([0.5, 2.0, 1.0])
LOOKS = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1], [0, 0, 0, 0, 1]], bool)
QKV = (2, 2, 4, 3), (2, 2, 5, 3), (2, 2, 5, 2)
ATTENTION = [
    case("scaled_dot_product_attention", *QKV),
    case("scaled_dot_product_attention", *QKV, is_causal=True, scale=0.3),
    case("scaled_dot_product_attention", (5, 3), (3, 3), (3, 2), is_causal=True),
    case("scaled_dot_product_attention", *QKV, attn_mask=LOOKS),
    case("scaled_dot_product_attention", *QKV, attn_mask=LOOKS[:2].reshape(2, 1, 1, 5)),
    case("scaled_dot_product_attention", *QKV, attn_mask=LOOKS[:, :1]),
    case("scaled_dot_product_attention", *QKV, (2, 4, 5), scale=2.0),
    case("scaled_dot_product_attention", (2, 4, 4, 3), (2, 2, 5, 3), (2, 1, 5, 2), enable_gqa=True),
    case("scaled_dot_product_attention", (2, 4, 3), (1, 5, 3), (3, 1, 5, 2)),
]
CASES = [
    case("conv1d", (2, 3, 7), (4, 3, 3), (4,)),
    case("conv1d", (4, 9), (6, 2, 2), stride=3, padding=4, dilation=2, groups=2),
    case("conv1d", (1, 2, 40), (2, 2, 18), stride=4, padding=2),
    case("conv2d", (2, 2, 5, 4), (3, 2, 3, 3), (3,), padding=1),
    case("conv2d", (2, 2, 5, 4), (3, 2, 2, 4), padding="same", dilation=(3, 1)),
    case("conv2d", (2, 3, 6, 7), (3, 1, 3, 2), (3,), stride=(2, 3), padding=(0, 2), groups=3),
    case("conv2d", (3, 5, 6), (2, 3, 2, 3), stride=(2, 3), padding="valid"),
    case("conv2d", (1, 3, 5, 4), (2, 3, 1, 1), stride=2),
    case("conv2d", (2, 8, 5, 6), (10, 4, 3, 2), (10,), padding=(1, 3), dilation=(1, 2), groups=2),
    case("conv3d", (2, 4, 3, 4, 3), (5, 4, 2, 3, 1), padding=(1, 0, 1)),
    case("conv_transpose1d", (2, 4, 9), (4, 5, 3), padding=3),
    case("conv3d", (2, 2, 3, 4, 3), (2, 2, 2, 2, 2), (2,), stride=(1, 2, 1), padding=1),
    case("conv3d", (1, 4, 3, 3, 4), (2, 2, 2, 1, 2), dilation=(1, 1, 2), groups=2),
    case("conv_transpose1d", (2, 3, 4), (3, 2, 3), (2,), stride=2, padding=1, output_padding=1),
    case("conv_transpose1d", (4, 5), (4, 3, 2), output_padding=2, groups=2, dilation=3),
    case("conv_transpose2d", (2, 2, 3, 2), (2, 3, 2, 2), (3,), stride=2),
    case(
        "conv_transpose2d",
        (1, 4, 3, 4),
        (4, 1, 3, 2),
        stride=(3, 2),
        padding=(3, 0),
        groups=2,
        dilation=(1, 2),
    ),
    case("max_pool2d", (2, 2, 5, 6), kernel_size=2),
    case("max_pool2d", (2, 6, 7), kernel_size=3, stride=2, padding=1, ceil_mode=True),
    case("max_pool2d", (1, 2, 7, 5), kernel_size=(2, 3), stride=(3, 1), dilation=(2, 1), padding=(0, 1)),
    case("max_pool2d", np.round(normal(2, 5, 5)), kernel_size=3, stride=1, padding=1),
    case("avg_pool2d", (2, 2, 5, 6), kernel_size=2),
    case("avg_pool2d", (2, 6, 7), kernel_size=3, stride=2, padding=1, ceil_mode=True),
    case("avg_pool2d", (1, 2, 6, 5), kernel_size=(3, 2), padding=1, ceil_mode=True, count_include_pad=False),
    case("avg_pool2d", (1, 4, 4), kernel_size=3, stride=1, divisor_override=5),
    case("layer_norm", (2, 3, 5), [5], (5,), (5,)),
    case("layer_norm", (2, 3, 2), [3, 2], eps=0.1),
    case("rms_norm", (2, 3, 5), [5], (5,), eps=1e-3),
    case("rms_norm", (3, 2), [3, 2]),
    case("group_norm", (2, 6, 3, 2), 3, (6,), (6,)),
    case("group_norm", (3, 6), 2, eps=0.01),
    case("embedding", classes(5, 3, 4), (5, 3)),
    case("embedding", classes(5, 9), (5, 3), padding_idx=-1),
    case("cross_entropy", (6, 3), classes(3, 6)),
    case("cross_entropy", (3,), np.array(2), reduction="none"),
    case("cross_entropy", (6, 3), classes(3, 6), weight=WEIGHT, ignore_index=1),
    case("cross_entropy", (4, 3), np.array([0, -100, 2, 2]), label_smoothing=0.2),
    case("cross_entropy", (4, 3, 2), classes(3, 4, 2), weight=WEIGHT, label_smoothing=0.1, ignore_index=0),
    case("cross_entropy", (4, 3, 2), classes(3, 4, 2), weight=WEIGHT, reduction="none"),
    case("cross_entropy", (4, 3, 2), SHARES, weight=WEIGHT, label_smoothing=0.3),
    case("cross_entropy", (4, 3), SHARES[..., 0], reduction="sum"),
    *ATTENTION,
]


class Call:
    """A layer as a function of its floating operands, here and in PyTorch."""

    def __init__(self, name, operands, options):
        self.name, self.operands, self.options = name, operands, options
        self.places = [
            k for k, x in enumerate(operands) if isinstance(x, np.ndarray) and x.dtype.kind in "fc"
        ]
        self.floats = tuple(operands[k] for k in self.places)

    def _run(self, module, convert, floats):
        def converted(x):
            return convert(x) if isinstance(x, np.ndarray) else x

        given = dict(zip(self.places, floats))
        operands = [given[k] if k in given else converted(x) for k, x in enumerate(self.operands)]
        return getattr(module, self.name)(*operands, **{k: converted(x) for k, x in self.options.items()})

    def ours(self, *floats):
        return self._run(dr.nn, xp.array, floats)

    def theirs(self, *floats):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            return self._run(F, torch.tensor, floats)


def check(call, device="cpu", mode=lambda f: f):
    """The value, a tangent, the gradients of a curved loss, and both kinds of product with its Hessian."""
    tangents = tuple(normal(*x.shape, seed=7) for x in call.floats)
    every = tuple(range(len(tangents)))

    def ours(floats, tangents):
        gradient = dr.grad(lambda *xs: xp.sum(xp.sin(call.ours(*xs))), every)
        along = dr.grad(lambda *xs: sum(xp.sum(g * t) for g, t in zip(gradient(*xs), tangents)), every)
        return (*dr.jvp(call.ours, floats, tangents), *dr.jvp(gradient, floats, tangents), along(*floats))

    value, tangent, gradients, pushed, pulled = host(mode(ours)(*moved((call.floats, tangents), device)))
    xs, ts = [torch.tensor(x, requires_grad=True) for x in call.floats], list(map(torch.tensor, tangents))
    y = call.theirs(*xs)
    seed = torch.zeros_like(y, requires_grad=True)
    (slope,) = torch.autograd.grad(torch.autograd.grad(y, xs, seed, create_graph=True), seed, ts)
    first = torch.autograd.grad(y.sin().sum(), xs, create_graph=True)
    second = torch.autograd.grad(first, xs, ts)
    found = (value, tangent, *gradients, *pushed, *pulled)
    for x, expected in zip(found, (y, slope, *first, *second, *second), strict=True):
        assert_close(x, expected.detach().numpy(), atol=1e-4 if x.dtype == np.float32 else 1e-9)


@pytest.mark.parametrize("name, operands, options", CASES)
def test_as_in_pytorch(name, operands, options, device):
    check(Call(name, operands, options), device)


@pytest.mark.parametrize("name, operands, options", CASES)
def test_compiled(name, operands, options, device):
    call = Call(name, operands, options)
    xs = [torch.tensor(x, requires_grad=True) for x in call.floats]
    loss = call.theirs(*xs).sin().sum()
    f = dr.compile(dr.value_and_grad(lambda floats: xp.sum(xp.sin(call.ours(*floats)))))
    value, gradients = f(moved([x.astype("f") for x in call.floats], device))
    for x, expected in zip((value, *gradients), (loss, *torch.autograd.grad(loss, xs)), strict=True):
        assert_close(x, expected.detach().numpy(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name, operands, options", CASES[::6])
def test_higher_derivatives_compiled(name, operands, options):
    check(Call(name, operands, options), mode=dr.compile)


@pytest.mark.parametrize("name, operands, options", CASES)
def test_batched(name, operands, options):
    call = Call(name, operands, options)
    k = zlib.crc32(repr(options).encode()) % len(call.floats)
    stack = np.stack([call.floats[k], normal(*call.floats[k].shape, seed=9)])

    def loss(run, x):
        return run(*call.floats[:k], x, *call.floats[k + 1 :])

    xs = torch.tensor(stack, requires_grad=True)
    tensors = lambda *floats: call.theirs(*map(torch.as_tensor, floats))  # noqa: E731
    sum(loss(tensors, x).sin().sum() for x in xs).backward()
    assert_close(dr.vmap(dr.grad(lambda x: xp.sum(xp.sin(loss(call.ours, x)))))(stack), xs.grad.numpy())
    assert_close(
        dr.grad(lambda s: xp.sum(xp.sin(dr.vmap(lambda x: loss(call.ours, x))(s))))(stack), xs.grad.numpy()
    )


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name, operands, options", CASES[::3])
def test_half_precision(name, operands, options, dtype, device):
    call = Call(name, operands, options)
    floats = [x.astype(dtype) for x in call.floats]
    value, back = dr.vjp(call.ours, *moved(floats, device))
    found = host((value, *back(xp.ones_like(value))))
    xs = [torch.tensor(x.astype(float), requires_grad=True) for x in floats]
    y = call.theirs(*xs)
    for x, expected in zip(found, (y, *torch.autograd.grad(y.sum(), xs)), strict=True):
        assert x.dtype == dtype
        room = 4 * float(ml_dtypes.finfo(dtype).eps) * max(expected.abs().max().item(), 1)
        assert_close(x.astype(float), expected.detach().numpy(), atol=room)


@pytest.mark.parametrize("name, operands, options", ATTENTION)
def test_attention_in_blocks(name, operands, options, device, monkeypatch):
    monkeypatch.setattr(attention, "_MOST_SCORES", 1)
    monkeypatch.setattr(attention, "_FEWEST_ROWS", 3)
    check(Call(name, operands, options), device)
    if device == "cpu":
        test_compiled(name, operands, options, device)
        test_batched(name, operands, options)


@pytest.mark.parametrize("rows", [16, 128])
def test_dropout_in_attention(rows, device, mode, monkeypatch):
    """With the identity for values, the result is the weights."""
    monkeypatch.setattr(attention, "_MOST_SCORES", 1)
    monkeypatch.setattr(attention, "_FEWEST_ROWS", rows)
    q, k, v = normal(3, 32, 4), normal(3, 40, 4, seed=1), np.eye(40)

    def loss(q, k, v, key, rate):
        weights = dr.nn.scaled_dot_product_attention(q, k, v, dropout_p=rate, dropout_key=key)
        return xp.sum(xp.sin(weights)), weights

    f = mode(dr.grad(loss, (0, 1, 2), has_aux=True))
    gradients, found = host(f(*moved((q, k, v, dr.random.key(0)), device), 0.25))
    is_kept = found != 0
    assert is_kept.mean() == pytest.approx(0.75, abs=0.03)
    assert len({row.tobytes() for row in is_kept.reshape(-1, 40)}) == 96
    tensors = [torch.tensor(x, requires_grad=True) for x in (q, k, v)]
    expected = ((tensors[0] @ tensors[1].mT / 2).softmax(-1) * torch.tensor(is_kept) / 0.75) @ tensors[2]
    expected.sin().sum().backward()
    for ours, theirs in zip((found, *gradients), (expected.detach(), *[x.grad for x in tensors])):
        assert_close(ours, theirs.numpy())
    assert not host(f(*moved((q, k, v, dr.random.key(0)), device), 1.0))[1].any()


@pytest.mark.parametrize("is_causal", [False, True])
def test_long_attention_does_not_keep_its_scores(is_causal, mode, monkeypatch):
    monkeypatch.setattr(workspace, "_MOST_BYTES", 0)  # of freed arrays, which are kept for reuse
    x = normal(6000, 4, dtype="f")
    f = mode(dr.grad(lambda x: xp.sum(dr.nn.scaled_dot_product_attention(x, x, x, is_causal=is_causal) ** 2)))
    with peak_memory() as peak:
        found = f(x)
    assert peak() < x.itemsize * len(x) ** 2 / 2
    tensor = torch.tensor(x[None, None], requires_grad=True)
    F.scaled_dot_product_attention(tensor, tensor, tensor, is_causal=is_causal).square().sum().backward()
    assert_close(found, tensor.grad.numpy()[0, 0], 1e-3, 1e-3)


def small(most, least=1):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@settings(max_examples=60)
@given(
    st.sampled_from(["conv2d", "conv_transpose2d", "max_pool2d", "avg_pool2d"]),
    small(7), small(4), small(4), small(3, 0), small(3), small(2, 0), st.booleans(), st.booleans(),
)  # fmt: skip
def test_any_window(mode, name, lengths, taps, stride, padding, dilation, extra, ceil, flag):
    operands, options = [normal(2, 8, *lengths)], {"stride": stride, "padding": padding}
    if name.startswith("conv"):
        operands.append(normal(8, 8 // (1 + flag), *taps, seed=1) / 4)
        options |= {"dilation": dilation, "groups": 1 + flag} | (
            {} if name == "conv2d" else {"output_padding": extra}
        )
    else:
        options |= {
            "kernel_size": taps,
            "ceil_mode": ceil,
            "padding": tuple(min(p, k // 2) for p, k in zip(padding, taps)),
        }
        options |= {"dilation": dilation} if name == "max_pool2d" else {"count_include_pad": flag}
    call = Call(name, operands, options)
    try:
        expected = call.theirs(*map(torch.tensor, operands))
    except RuntimeError:
        with pytest.raises(dr.Error, match=name):
            call.ours(*operands)
        return
    assume(expected.numel() and expected.isfinite().all())  # or else a window holds nothing but padding
    check(call, mode=mode)


AFTER_A_CONVOLUTION = {
    "a pool": lambda nn, y: nn.max_pool2d(nn.relu(y), 2),
    "an overlapping pool": lambda nn, y: nn.avg_pool2d(nn.max_pool2d(y, 3, 2, 1), 2),
    "a norm": lambda nn, y: nn.group_norm(y * y, 3),
    "a flattening": lambda nn, y: nn.relu(y).reshape(2, -1) @ y.reshape(2, -1).T / 50,
    "a product": lambda nn, y: (y + 1) @ (y * 2).mT / 9,
    "sums": lambda nn, y: (y * y.sum((2, 3), keepdims=True)).sum(0) / 50 + y[1].mean(),
    "a gather": lambda nn, y: nn.relu(y)[[1, 0], :, [2, 2]],
    "a class for each pixel": lambda nn, y: nn.cross_entropy(y, y.argmin(1)),
    "a transpose": lambda nn, y: (y * 2)[..., :6].swapaxes(1, 3) * (y + 1)[..., 1:7],
}


@pytest.mark.parametrize("name", AFTER_A_CONVOLUTION)
def test_what_follows_channels_that_lie_last(name):
    call = Call("conv2d", [normal(2, 4, 6, 8), normal(6, 4, 3, 3, seed=1) / 6], {"padding": 1})
    after, ours, theirs = AFTER_A_CONVOLUTION[name], call.ours, call.theirs
    call.ours, call.theirs = lambda *xs: after(dr.nn, ours(*xs)), lambda *xs: after(F, theirs(*xs))
    check(call, mode=dr.compile)


def test_positions_of_the_largest(device, mode):
    x = np.round(normal(2, 6, 7))
    x[0, :2, :2], x[1, 3, 3] = -np.inf, np.nan
    options = {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True, "return_indices": True}
    found = mode(lambda x: dr.nn.max_pool2d(x, **options))(moved(x, device))
    for ours, theirs in zip(found, F.max_pool2d(torch.tensor(x), **options), strict=True):
        assert_close(ours, theirs.numpy())


def test_pooling_integers():
    x = classes(9, 1, 5, 5) - 20
    expected = F.max_pool2d(torch.tensor(x), 3, 1, 1).numpy()
    assert np.array_equal(found := dr.nn.max_pool2d(x, 3, 1, 1), expected) and found.dtype == x.dtype


def test_complex_convolution():
    x, w = normal(2, 2, 6) + 1j * normal(2, 2, 6, seed=1), normal(3, 2, 3) + 1j * normal(3, 2, 3, seed=2)
    tensors = [torch.tensor(a, requires_grad=True) for a in (x, w)]
    F.conv1d(*tensors, stride=2).abs().sum().backward()
    for found, tensor in zip(
        dr.gradient(lambda x, w: xp.sum(abs(dr.nn.conv1d(x, w, stride=2))), x, w), tensors
    ):
        assert_close(found, tensor.grad.numpy())


@pytest.mark.parametrize("options", [{"max_norm": 1.5, "norm_type": 1.0}, {"scale_grad_by_freq": True}])
def test_embeddings_whose_gradient_is_by_convention(options, device, mode):
    numbers, table = classes(5, 7), normal(5, 3)
    tensor = torch.tensor(table, requires_grad=True)
    (rows := F.embedding(torch.tensor(numbers), tensor, **options)).sin().sum().backward()
    numbers, given = moved((numbers, table.copy()), device)
    assert_close(dr.nn.embedding(numbers, given, **options), rows.detach().numpy())
    found = mode(dr.grad(lambda w: xp.sum(xp.sin(dr.nn.embedding(numbers, w, **options)))))(given)
    assert_close(found, tensor.grad.numpy())
    assert_close(given, table)


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d", "max_pool2d", "avg_pool2d"])
def test_no_examples(name, device, mode):
    second = moved(normal(2, 2, 3, 3), device) if "conv" in name else 2
    gradient = mode(dr.grad(lambda x: xp.sum(getattr(dr.nn, name)(x, second))))
    assert gradient(moved(np.zeros((0, 2, 5, 5)), device)).shape == (0, 2, 5, 5)


def test_extreme_logits():
    x, target = np.array([[1e4, 0, -np.inf], [3e38, 3e38, -3e38]], "f"), np.array([1, 0])
    value, gradient = dr.value_and_grad(dr.nn.cross_entropy)(x, target, reduction="sum")
    assert_close(value, 1e4 + np.log(2))
    assert_close(gradient, [[1, -1, 0], [-0.5, 0.5, 0]])


@pytest.mark.parametrize("bad", [-1, 3])
def test_a_class_out_of_range(bad, mode):
    for f in (dr.nn.cross_entropy, lambda x, numbers: dr.nn.embedding(numbers, x)):
        with pytest.raises(IndexError):
            mode(f)(normal(3, 3), np.array([0, bad, 1]))


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: dr.nn.conv2d(normal(1, 5, 5, 3), normal(4, 3, 3, 3)), "has 5 channels"),
        (lambda: dr.nn.conv2d(normal(5, 5), normal(4, 3, 3, 3)), "3 or 4 axes"),
        (lambda: dr.nn.conv1d(normal(3, 5), normal(4, 3, 3), normal(3)), r"bias must have shape \(4,\)"),
        (lambda: dr.nn.conv1d(normal(3, 5), normal(4, 3, 3), stride=0), "stride must be at least 1"),
        (lambda: dr.nn.conv1d(normal(3, 5), normal(4, 3, 3), stride=1.5), "stride must be an integer"),
        (lambda: dr.nn.conv1d(normal(3, 5), normal(4, 3, 3), None, 2, "same"), "needs a stride of 1"),
        (lambda: dr.nn.conv1d(normal(3, 5), normal(4, 1, 3), groups=3), "does not divide"),
        (lambda: dr.nn.max_pool2d(normal(1, 2, 2), 3), "does not fit"),
        (lambda: dr.nn.avg_pool2d(normal(1, 4, 4), 2, padding=2), "at most half"),
        (lambda: dr.nn.layer_norm(normal(2, 3), (2,)), "does not end with"),
        (lambda: dr.nn.rms_norm(normal(2, 3), 3, normal(1)), "weight must have shape"),
        (lambda: dr.nn.group_norm(normal(2, 3), 2), "do not divide"),
        (lambda: dr.nn.embedding(normal(2), normal(3, 3)), "must hold integers"),
        (lambda: dr.nn.cross_entropy(normal(2, 5, 3), classes(3, 2, 5)), "second axis"),
        (lambda: dr.nn.cross_entropy(normal(2, 3), classes(3, 2), reduction="avg"), "reduction must be"),
        (lambda: dr.nn.scaled_dot_product_attention(*[normal(4, 3)] * 3, LOOKS), "does not broadcast"),
        (lambda: dr.nn.scaled_dot_product_attention(*[normal(4, 3)] * 3, dropout_p=0.1), "dropout_key"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(dr.Error, match=words):
        call()
