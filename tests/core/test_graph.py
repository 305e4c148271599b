"""A recorded graph, replayed at any level, gives what its function gives there."""

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules.core import scope
from devicerules.core.graph import traced
from devicerules.core.primitive import spec_of, table
from devicerules.core.tracer import Tracer, read, wrap
from support import assert_close, finite_differences, host, moved, normal

A = normal(3, 3) + 3 * np.eye(3)
halved = dr.custom_rule(lambda x: xp.sin(x) * 1, lambda g, result, x: (0.5 * g * xp.cos(x),))


def recorded(f, x):
    device = spec_of(x).device
    return traced(lambda x: [read(scope.call(f, (Tracer(x),), {}, device))], [x], device)


def replaying(graph):
    return lambda x: wrap(graph.replay(read(x))[0])


def filled(a):
    out = xp.zeros((3, 3))
    for i in range(3):
        out[i] = xp.tanh(a[i] * out[i - 1] + a[:, i])
    xp.add.at(out, xp.argsort(a[0])[[0, 0]], a[:2])
    return xp.sum(out**2)


SMOOTH = {
    "composite": lambda a: dr.special.logsumexp(a @ a) + xp.linalg.norm(a),
    "index operands": lambda a: xp.sum(a[xp.argmax(a, axis=0)] ** 3),
    "writes": filled,
    "several results": lambda a: xp.sum((e := xp.linalg.eigh(a + a.T))[0] * e[1] ** 4),
    "checkpoint": lambda a: xp.sum(dr.checkpoint(lambda x: xp.sin(x @ x))(a) ** 2),
}


@pytest.mark.parametrize("f", SMOOTH.values(), ids=SMOOTH)
def test_a_replay_is_differentiated(f, device, mode):
    again = replaying(recorded(f, moved(A.T.copy(), device)))
    value, gradient = mode(dr.value_and_grad(again))(moved(A, device))
    assert_close(value, f(A))
    assert_close(gradient, finite_differences(f, A), rtol=1e-4, atol=1e-5)
    _, slope = mode(lambda a: dr.jvp(again, (a,), (a,)))(moved(A, device))
    assert_close(slope, np.sum(host(gradient) * A), rtol=1e-5)


@pytest.mark.parametrize(
    "f, order",
    [
        (lambda t: xp.linalg.norm(t * np.ones(3)) ** 2, 2),
        (lambda t: xp.prod(t * np.ones(3)), 3),
        (lambda t: xp.linalg.det(t * np.eye(3)), 3),
    ],
)
def test_a_replay_is_refused_from_the_order_at_which_it_would_be_wrong(f, order):
    derivative = replaying(recorded(f, np.array(1.0)))
    for _ in range(order - 1):
        derivative = dr.grad(derivative)
    assert derivative(np.array(0.0)) == 0
    with pytest.raises(dr.Error, match=f"below order {order}"):
        dr.grad(derivative)(np.array(0.0))


def test_an_operation_keeps_its_rule():
    graph = recorded(dr.special.logsumexp, A)
    assert [node.operation for node in graph.needed_for(graph.outputs)] == [table.input, table.logsumexp]


def test_stop_gradient_and_custom_rule_survive(mode):
    again = replaying(recorded(lambda x: xp.sum(halved(x) * dr.stop_gradient(x)), A))
    assert_close(again(A), np.sum(np.sin(A) * A))
    assert_close(mode(dr.grad(again))(A), 0.5 * np.cos(A) * A)
    assert_close(mode(lambda a: dr.jvp(again, (a,), (a,))[1])(A), np.sum(0.5 * np.cos(A) * A * A))


def test_a_checkpoint_survives():
    def sines(wrap):
        x = moved(A, "strict")
        again = replaying(recorded(lambda x: xp.sum(wrap(lambda x: xp.sin(xp.sin(x)))(x)), x))
        return str(dr.explain(dr.value_and_grad(again), x)).count("sin ->")

    assert (sines(lambda f: f), sines(dr.checkpoint)) == (2, 3)


def test_a_callback_runs_at_each_replay(mode):
    seen = []
    again = replaying(recorded(lambda x: dr.host_callback(seen.append, x[0]) or xp.sum(x * x), A))
    assert not seen
    assert_close(mode(dr.grad(again))(2 * A), 4 * A)
    assert_close(np.array(seen), 2 * A[:1])


def test_a_value_of_an_outer_level_becomes_an_input(mode):
    def loss(w):
        return replaying(recorded(lambda x: xp.sum(xp.sin(x * w)), read(w)))(2 * w)

    assert_close(mode(dr.grad(loss))(A), 4 * A * np.cos(2 * A * A))
