"""`dr.optim` against `torch.optim`."""

import dataclasses

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from support import assert_close, assert_same_tree, finite_differences, host, moved, normal, peak_memory

OPTIONS = [
    ("sgd", {}),
    ("sgd", {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    ("sgd", {"momentum": 0.8, "nesterov": True}),
    ("adam", {}),
    ("adam", {"betas": (0.0, 0.5), "eps": 0.01, "weight_decay": 0.1, "amsgrad": True}),
    ("adamw", {}),
    ("adamw", {"weight_decay": 0.3}),
]


def start():
    return {"w": normal(3, 2), "layers": [normal(4, seed=1), normal(2, seed=2) * (1 + 2j)]}


def loss(xp, p):
    return xp.sum(xp.sin(p["w"]) * p["layers"][0][:2]) + xp.sum(abs(p["layers"][1] - 1j) ** 2)


def by_torch(name, options, steps, rate=lambda step: 0.1, max_norm=np.inf):
    torch = pytest.importorskip("torch")
    p = dr.tree_map(lambda x: torch.tensor(x, requires_grad=True), start())
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[name]
    optimiser = kind(leaves := [p["w"], *p["layers"]], **options)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = rate(step)
        optimiser.zero_grad()
        loss(torch, p).backward()
        torch.nn.utils.clip_grad_norm_(leaves, max_norm)
        optimiser.step()
    return [x.detach().numpy() for x in leaves]


def trained(optimiser, steps, params, state=None, mode=lambda f: f, change=lambda gradients: gradients):
    @mode
    def step(params, state):
        return optimiser.step(params, change(dr.grad(lambda p: loss(xp, p))(params)), state)

    state = state or optimiser.init(params)
    for _ in range(steps):
        params, state = step(params, state)
    return params, state


def assert_parameters(found, expected):
    for x, wanted in zip([found["w"], *found["layers"]], expected, strict=True):
        assert_close(x, wanted, 1e-4, 1e-5)


@pytest.mark.parametrize("name, options", OPTIONS)
def test_as_in_pytorch(name, options, device, mode):
    found, _ = trained(getattr(dr.optim, name)(0.1, **options), 6, moved(start(), device), mode=mode)
    assert_parameters(found, by_torch(name, options, 6))


def test_a_schedule_and_clipping(device, mode):
    def rate(step):
        return 0.3 / (1 + step)

    found, _ = trained(
        dr.optim.sgd(rate),
        9,
        moved(start(), device),
        None,
        mode,
        lambda g: dr.optim.clip_by_global_norm(g, 2.5),
    )
    assert_parameters(found, by_torch("sgd", {}, 9, rate, 2.5))


def test_clipping_a_gradient_whose_square_overflows():
    assert_close(dr.optim.clip_by_global_norm([np.array([3e30, 4e30], "f")], 5)[0], [3, 4])
    assert_close(dr.optim.clip_by_global_norm(np.zeros(2), 1), [0, 0])


def test_the_update_is_what_a_step_adds():
    optimiser, params = dr.optim.adamw(0.1), start()
    updates, _ = optimiser.update(dr.grad(lambda p: loss(xp, p))(params), optimiser.init(params), params)
    assert_parameters(dr.tree_map(xp.add, params, updates), by_torch("adamw", {}, 1))


def test_training_goes_on_from_a_file(tmp_path):
    optimiser = dr.optim.adam(0.1)
    params, state = trained(optimiser, 2, start())
    np.savez(tmp_path / "state.npz", **state)
    with np.load(tmp_path / "state.npz") as stored:
        assert_parameters(trained(optimiser, 3, params, dict(stored))[0], by_torch("adam", {}, 5))


def test_safetensors_stores_the_state(tmp_path):
    files = pytest.importorskip("safetensors.numpy")
    optimiser, params = dr.optim.adam(), {"w": normal(2, 3).T, "deep": [normal(2).astype(xp.bfloat16)]}
    _, state = optimiser.step(params, params, optimiser.init(params))
    files.save_file(state, tmp_path / "state")
    assert_same_tree(files.load_file(tmp_path / "state"), state, 0, 0)


@pytest.mark.parametrize("dtype", [xp.float16, xp.bfloat16])
def test_steps_below_the_last_digit_add_up(dtype, device, mode):
    optimiser, p = dr.optim.sgd(1e-4), moved(np.ones(3, dtype), device)
    state, step = optimiser.init(p), mode(lambda p, state: optimiser.step(p, xp.ones_like(p), state))
    for _ in range(125):
        p, state = step(p, state)
    assert_same_tree(p, np.full(3, 1 - 0.0125).astype(dtype), 0, 0)


def test_what_has_no_gradient_stays():
    optimiser, params = dr.optim.adamw(0.1), {"w": np.ones(2), "frozen": np.ones(2), "count": 3, "name": "a"}
    found, _ = optimiser.step(
        params, {"w": np.ones(2), "frozen": None, "count": None, "name": None}, optimiser.init(params)
    )
    assert (found["count"], found["name"], found["frozen"].tolist()) == (3, "a", [1, 1])
    assert_close(found["w"], [0.899, 0.899])
    assert params["w"].tolist() == [1, 1]


def test_a_derivative_through_training():
    def final(rate):
        return loss(xp, trained(dr.optim.adam(rate), 3, start())[0])

    assert_close(dr.grad(final)(np.array(0.1)), finite_differences(final, np.array(0.1)), 1e-5)


def test_a_step_in_place_needs_no_second_copy():
    optimiser, params = dr.optim.adam(0.1), [normal(1 << 18)]
    state, expected = optimiser.init(params), params[0] - 0.1 * params[0] / (abs(params[0]) + 1e-8)

    @dr.compile
    def step(params, state):
        def assign(old, new):
            old[...] = new

        dr.tree_map(assign, (params, state), optimiser.step(params, params, state))

    step(*dr.tree_map(np.copy, (params, state)))
    with peak_memory() as peak:
        step(params, state)
    assert peak() < params[0].nbytes / 2
    assert_close(params[0], expected)


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    size: int


def test_tree_map(device, mode):
    tree = moved({"layers": [Layer(np.ones(2, "f"), 2)], "absent": None, "pair": (np.ones(1, "f"),)}, device)
    gradient = dr.grad(lambda tree: xp.sum(tree["layers"][0].weight ** 2))(tree)
    found = host(mode(lambda *trees: dr.tree_map(lambda x, g: x - g, *trees))(tree, gradient))
    assert (found["layers"][0].weight.tolist(), found["layers"][0].size) == ([-1, -1], 2)
    assert found["absent"] is None and found["pair"][0].tolist() == [1]


SGD, ONE = dr.optim.sgd(0.1, 0.9), {"w": np.ones(2)}


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: dr.optim.sgd(-1), "at least 0"),
        (lambda: dr.optim.sgd(ONE), "one real number"),
        (lambda: dr.optim.sgd(nesterov=True), "needs a momentum"),
        (lambda: dr.optim.adam(betas=(0.9, 1)), "below 1"),
        (lambda: SGD.init({"count": 3}), "no floating array"),
        (lambda: SGD.step(ONE, SGD.init(ONE), ONE), "The order is"),
        (lambda: SGD.step(ONE, {"v": np.ones(2)}, SGD.init(ONE)), "trees differ"),
        (lambda: SGD.step(ONE, {"w": np.ones(3)}, SGD.init(ONE)), "gradient of 'w'"),
        (lambda: SGD.step(ONE, ONE, SGD.init({"w": np.ones(3)})), "velocity.w"),
        (lambda: dr.tree_map(max, [1, 2], [1]), "length 2"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(dr.Error, match=words):
        call()
