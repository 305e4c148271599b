"""A step of training a module does what it does under `nn.value_and_grad`."""

import copy
import threading
from functools import partial

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import devicerules as dr
import devicerules.numpy as xp
from support import assert_close, assert_same_tree, normal

mx = pytest.importorskip("mlx.core")
nn = pytest.importorskip("mlx.nn")
optim = pytest.importorskip("mlx.optimizers")
pytestmark = [
    pytest.mark.parametrize("device", ["mlx"], indirect=True),
    pytest.mark.usefixtures("device"),
    pytest.mark.filterwarnings("error"),
]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.norm, self.drop = nn.Linear(4, 6), nn.BatchNorm(6), nn.Dropout(0.3)
        self.out = nn.Linear(6, 3)
        self.hidden.freeze(keys="bias")
        self.traces = []

    def __call__(self, x):
        y = self.out(self.drop(nn.relu(self.norm(self.hidden(x)))))
        rows = mx.zeros_like(y)
        for k in range(len(y)):
            rows[k] = y[k] + 0.5 * rows[k - 1]
        return rows


def loss(model, x):
    return mx.mean((model(x) - x[:, :3]) ** 2)


def batch(seed, rows=5):
    return mx.array(normal(rows, 4, seed=seed, dtype="f"))


def mlxs_step(model, optimiser, x):
    value, gradients = nn.value_and_grad(model, loss)(model, x)
    optimiser.update(model, gradients)
    return value


def our_step(model, optimiser, x):
    value, gradients = dr.value_and_grad(loss)(model, x)
    optimiser.update(model, gradients)
    return value


class Trainer:
    def __init__(self, model, optimiser):
        self.model, self.optimiser = model, optimiser

    def step(self, x):
        return our_step(self.model, self.optimiser, x)


WAYS = {
    "eager": lambda *both: partial(our_step, *both),
    "arguments": lambda *both: partial(dr.compile(our_step), *both),
    "captured": lambda model, optimiser: dr.compile(lambda x: our_step(model, optimiser, x)),
    "one of each": lambda model, optimiser: partial(
        dr.compile(lambda m, x: our_step(m, optimiser, x)), model
    ),
    "in an object": lambda *both: partial(dr.compile(Trainer.step), Trainer(*both)),
    "a method": lambda *both: dr.compile(Trainer(*both).step),
    "MLX's gradient": lambda *both: dr.compile(partial(mlxs_step, *both)),
}


def history(way, optimiser, between=lambda k, model, optimiser: None, steps=5):
    mx.random.seed(3)
    model, losses = Net(), []
    step = way(model, optimiser)
    for k in range(steps):
        between(k, model, optimiser)
        losses.append(step(batch(k, 5 if k != 3 else 2)))
    return losses, model.parameters(), optimiser.state, mx.random.uniform()


def check(way, make, *rest):
    expected = history(lambda *both: partial(mlxs_step, *both), make(), *rest)
    assert_same_tree(history(WAYS[way], make(), *rest), expected)


@pytest.mark.parametrize("way", WAYS)
def test_training(way):
    check(way, partial(optim.Adam, 0.05))


@pytest.mark.mlx_kernels
def test_training_in_fused_kernels():
    check("arguments", partial(optim.SGD, 0.1), lambda *_: None, 3)


OPTIMISERS = {
    **{
        name: partial(getattr(optim, name), 0.01)
        for name in "AdaDelta Adafactor Adagrad AdamW Adamax Lion Muon RMSprop".split()
    },
    "momentum": lambda: optim.SGD(0.1, momentum=0.9),
    "schedule": lambda: optim.Adam(optim.cosine_decay(0.1, 4), bias_correction=True),
    "two": lambda: optim.MultiOptimizer([optim.Adam(0.01), optim.SGD(0.1)], [lambda _, x: x.ndim > 1]),
}


@pytest.mark.parametrize("name", OPTIMISERS)
def test_an_optimiser(name):
    check("captured", OPTIMISERS[name])


CHANGES = {
    "evaluation": lambda k, model, optimiser: model.train(k % 3 != 2),
    "one layer's mode": lambda k, model, optimiser: model.drop.train(k < 2),
    "freezing": lambda k, model, optimiser: model.out.freeze() if k == 2 else None,
    "the rate": lambda k, model, optimiser: setattr(optimiser, "learning_rate", 0.1 / (k + 1)),
    "the betas": lambda k, model, optimiser: setattr(optimiser, "betas", [0.9 - k / 10, 0.99]),
    "a parameter": lambda k, model, optimiser: setattr(model.out, "bias", mx.full(3, float(k))),
    "an element": lambda k, model, optimiser: model.hidden.bias.__setitem__(0, k),
    "a layer": lambda k, model, optimiser: setattr(model, "out", nn.Linear(6, 3)),
    "loaded weights": lambda k, model, optimiser: model.update(Net().parameters()),
    "the seed": lambda k, model, optimiser: mx.random.seed(7),
    "the dropout rate": lambda k, model, optimiser: setattr(model, "drop", nn.Dropout(k / 8)),
}


@pytest.mark.parametrize("way", ["arguments", "captured"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_steps(change, way):
    check(way, partial(optim.Adam, 0.05), CHANGES[change])


@pytest.mark.parametrize("is_captured", [False, True])
def test_a_step_stops_being_traced(is_captured):
    model, optimiser, traces = Net(), optim.Adam(0.01), []

    def step(model, optimiser, x, rate):
        traces.append(None)
        optimiser.learning_rate = rate
        return our_step(model, optimiser, x)

    both = model, optimiser
    fast = dr.compile(lambda *rest: step(*both, *rest)) if is_captured else partial(dr.compile(step), *both)
    for k in range(12):
        fast(batch(k), mx.array(0.01 / (k + 1)))
    assert len(traces) == 2  # the first makes the optimiser's state
    assert_close(optimiser.learning_rate, 0.01 / 12)


def test_a_step_on_another_thread():
    model, twin, found = Net().eval(), Net().eval(), []
    twin.update(model.parameters())
    step, x = dr.compile(dr.grad(loss)), batch(0)
    mx.eval(step(model, x), model.parameters())

    def work():
        found.append(step(model, x))
        mx.eval(found)

    (thread := threading.Thread(target=work)).start()
    thread.join()
    assert_same_tree(found, [nn.value_and_grad(twin, loss)(twin, x)[1]])


def test_a_failed_step_leaves_the_module_usable(mode):
    model = Net()
    before = copy.deepcopy(model.trainable_parameters())

    def failing(model, x):
        loss(model, x)
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        mode(dr.grad(failing))(model, batch(0))
    assert_same_tree(model.trainable_parameters(), before)
    assert np.isfinite(float(loss(model.eval(), batch(0))))


def matched(solve, model, x):
    cost = mx.abs(model(x)[:, None] - x[None, :, :3]).sum(-1)
    rows, columns = solve(cost)
    return cost[rows, columns].mean()


def called_back(cost):
    return dr.host_callback(linear_sum_assignment, cost, like=(np.arange(len(cost)),) * 2)


@pytest.mark.parametrize("solve", [dr.linear_sum_assignment, called_back])
def test_a_matcher_inside_the_step(solve, mode):
    def by_scipy(cost):
        return map(mx.array, linear_sum_assignment(np.array(cost)))

    def run(step):
        mx.random.seed(3)
        model, optimiser = Net(), optim.Adam(0.05)
        return [step(model, optimiser, batch(k, 40)) for k in range(4)], model.parameters()

    def step(differentiated, model, optimiser, x):
        value, gradients = differentiated(model)(model, x)
        optimiser.update(model, gradients)
        return value

    expected = run(partial(step, lambda model: nn.value_and_grad(model, partial(matched, by_scipy))))
    assert_same_tree(run(mode(partial(step, lambda _: dr.value_and_grad(partial(matched, solve))))), expected)


def test_our_optimiser_on_a_module(mode):
    model, twin, x = Net().eval(), Net().eval(), batch(0)
    twin.update(model.parameters())
    ours, theirs = dr.optim.adam(0.05), optim.Adam(0.05, bias_correction=True)

    @mode
    def step(model, state, x):
        params, state = ours.step(model, dr.grad(loss)(model, x), state)
        model.update(params)
        return state

    state = ours.init(model)
    for _ in range(3):
        state = step(model, state, x)
        mlxs_step(twin, theirs, x)
    assert_same_tree(model.parameters(), twin.parameters())


def test_reading_a_value_under_compile():
    with pytest.raises(dr.Error, match="(?s)needs the data.*test_training.py"):
        dr.compile(lambda model, x: loss(model, x).item())(Net(), batch(0))


def test_a_module_that_is_only_called(mode):
    model, x = Net().eval(), batch(0)
    assert_same_tree([mode(model)(x), mode(lambda x: xp.tanh(model(x)))(x)], [model(x), mx.tanh(model(x))])


def discounted(x, factor):
    weight, total = factor, 0
    for _ in range(3):
        total = total + weight * x
        weight *= factor
    return total


@pytest.mark.parametrize("kind", [float, np.float32])
@pytest.mark.parametrize(
    "f",
    [
        discounted,
        lambda x, t: x * (2 if isinstance(t, float) else 1),
        lambda x, t: x / float(1 - t + 1e-8),
        lambda x, t: x.astype(mx.bfloat16) * float(t),
    ],
)
def test_a_float_stays_a_float(f, kind):
    compiled, model, x = dr.compile(lambda model, x, t: f(x, t * 1)), Net(), batch(0)
    for t in (0.5, 1 - 1e-8, 0.5):
        assert_same_tree(compiled(model, x, kind(t)), f(x, kind(t) * 1))


def test_the_gradient_of_a_float(mode):
    def f(model, t):
        return discounted(xp.multiply(t, mx.ones(())), t)

    value, slope = mode(dr.value_and_grad(f, 1))(Net(), 0.5)
    assert_close(value, 0.5**2 + 0.5**3 + 0.5**4)
    assert_close(slope, 2 * 0.5 + 3 * 0.5**2 + 4 * 0.5**3)


@pytest.mark.parametrize("differentiated", [lambda _, f: dr.value_and_grad(f), nn.value_and_grad])
def test_state_among_the_other_arguments(differentiated, mode):
    def recurrent(model, x, state):
        state["hidden"][0] = mx.tanh(model(x) + state["hidden"][0])
        state["first"][0] = state["hidden"][0][0, 0]
        return state["hidden"][0].sum()

    def run(differentiated, mode):
        state = {"hidden": [mx.zeros((5, 4))], "first": mx.zeros(2)}
        step = mode(lambda model, x, state: differentiated(model, recurrent)(model, x, state))
        return [step(model, batch(k), state) for k in range(3)], state

    model = nn.Linear(4, 4)
    assert_same_tree(run(differentiated, mode), run(nn.value_and_grad, lambda f: f))


def test_a_step_may_change_a_modules_attributes():
    @dr.compile
    def evaluate(model, x):
        model.calls += 1
        return model.eval()(x)

    model, x = Net(), batch(0)
    model.calls = 0
    with pytest.warns(UserWarning, match="Net.calls"):
        for _ in range(3):
            assert_same_tree(evaluate(model.train(), x), model(x))
    assert model.calls == 3 and not model.training


def test_a_captured_module_is_found_whatever_comes_first():
    table, tokens = nn.Embedding(4, 3), mx.array([1, 2])
    for f in (lambda t: table(t), lambda t: table(mx.minimum(t, 1)), lambda t: table(t.square() - 1)):
        assert_same_tree(dr.compile(f)(tokens), f(tokens))


def test_mlxs_functional_style(mode):
    model, x = Net().eval(), batch(0)

    def of_parameters(parameters):
        model.update(parameters)
        return loss(model, x)

    parameters = model.trainable_parameters()
    assert_same_tree(mode(dr.grad(of_parameters))(parameters), mx.grad(of_parameters)(parameters))
    assert_same_tree(dr.tree_map(lambda x: x, model), parameters)
