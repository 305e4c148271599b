"""What a maximum discards contributes nothing, and a squared length is the polynomial that it equals."""

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from support import assert_close, moved

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Each discards the first element, whose own slope is infinite, and keeps the second.
DISCARDING = {
    "maximum": lambda y: xp.maximum(y, 1.0),
    "maximum, swapped": lambda y: xp.maximum(1.0, y),
    "minimum": lambda y: -xp.minimum(-y, -1.0),
    "fmax": lambda y: xp.fmax(y, 1.0),
    "clip": lambda y: xp.clip(y, 1.0, 9.0),
    "clip, as a bound": lambda y: xp.clip(xp.ones_like(y), y, 9.0),
    "relu": lambda y: dr.nn.relu(y - 1),
    "max": xp.max,
    "min": lambda y: -xp.min(-y),
    "segment max": lambda y: dr.scatter(y, xp.zeros(2, int), size=1, reduce="max"),
}


@pytest.mark.parametrize("name", DISCARDING)
def test_a_discarded_element_contributes_zero(name, device, mode):
    def loss(x):
        return xp.sum(DISCARDING[name](xp.sqrt(x)))

    def derivatives(x):
        return dr.grad(loss)(x), dr.jvp(loss, (x,), (xp.ones_like(x),))[1], dr.hessian(loss)(x)

    gradient, tangent, hessian = mode(derivatives)(moved(np.array([0.0, 4.0]), device))
    assert_close(gradient, [0, 1 / 4])
    assert_close(tangent, 1 / 4)
    assert_close(hessian, [[0, 0], [0, -1 / 32]])


def test_clip_discards_an_overflow(device, mode):
    gradient = mode(dr.grad(lambda x: xp.sum(xp.clip(xp.exp(x), 0.5, 2.0))))
    assert_close(gradient(moved(np.float32([0.5, 120.0]), device)), [np.exp(0.5), 0])


def _halved_product(x):
    r = xp.linalg.norm(x)
    return 0.5 * r * r


EYE = np.eye(4)
SQUARES = {
    "abs": (lambda x: abs(x) ** 2, 2 * EYE),
    "square of fabs": (lambda x: xp.square(xp.fabs(x)), 2 * EYE),
    "abs of a transpose": (lambda x: xp.power(abs(x.reshape(2, 2).T), 2.0), 2 * EYE),
    "complex abs": (lambda x: abs(x * (1 + 2j)) ** 2, 10 * EYE),
    "hypot": (lambda x: xp.hypot(x[:2], x[2:]) ** 2, 2 * EYE),
    "norm": (lambda x: xp.linalg.norm(x) ** 2, 2 * EYE),
    "norms of rows": (lambda x: xp.linalg.norm(x.reshape(2, 2), axis=1)[:, None] ** 2, 2 * EYE),
    "one row's norm": (lambda x: xp.linalg.norm(x.reshape(2, 2), axis=1)[0] ** 2, np.diag([2, 2, 0, 0])),
    "scaled": (lambda x: (-xp.linalg.norm(x) / 2) ** 2, EYE / 2),
    "product": (_halved_product, EYE),
    "std": (lambda x: xp.std(x) ** 2, (EYE - 1 / 4) / 2),
}


@pytest.mark.parametrize("x", [np.zeros(4), np.array([0.0, 0.0, 1.5, -2.0])], ids=["zero", "partly zero"])
@pytest.mark.parametrize("name", SQUARES)
def test_a_squared_length_has_the_hessian_of_its_polynomial(name, x, device, mode):
    f, expected = SQUARES[name]
    v = np.array([1.0, -2.0, 0.5, 3.0])

    def loss(x):
        return xp.sum(f(x))

    def derivatives(x, v):
        def along(g):
            return lambda x: dr.jvp(g, (x,), (v,))[1]

        return dr.hessian(loss)(x), along(dr.grad(loss))(x), dr.grad(along(loss))(x), along(along(loss))(x)

    hessian, *products, curvature = mode(derivatives)(*moved((x, v), device))
    assert_close(hessian, expected)
    assert_close(products, [expected @ v] * 2)
    assert_close(curvature, v @ expected @ v)


def test_a_length_itself_has_no_curvature_at_zero(device, mode):
    hessian = mode(dr.hessian(lambda x: xp.sum(3 * abs(x)) + xp.linalg.norm(x)))
    assert_close(hessian(moved(np.zeros(2), device)), np.zeros((2, 2)))


def test_a_length_that_was_written_to_forgets_its_square(device, mode):
    def loss(x):
        r = abs(x)
        r[:] = 3 * x
        return xp.sum(r**2)

    assert_close(mode(dr.hessian(loss))(moved(np.zeros(2), device)), 18 * np.eye(2))
