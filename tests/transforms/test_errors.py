"""Each error derives from dr.Error and a built-in type, and names the problem, the user's line and a fix."""

import pickle

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from support import moved

X = np.ones(3)


def raises(kind, call, *words):
    with pytest.raises(kind) as caught:
        call()
    assert isinstance(caught.value, dr.Error)
    for word in (*words, "test_errors.py:"):
        assert word in str(caught.value)
    return caught.value


def test_a_function_with_no_rule(mode):
    raises(
        TypeError,
        lambda: mode(dr.grad(lambda x: np.roots(x)[0]))(X),
        "numpy.roots",
        "stop_gradient",
    )
    raises(TypeError, lambda: mode(dr.grad(lambda x: np.spacing(x)[0]))(X), "spacing", "no rule")
    raises(AttributeError, lambda: xp.roots, "roots", "no rule")


def test_an_unsupported_argument_is_not_ignored():
    raises(TypeError, lambda: dr.grad(lambda x: np.exp(x, signature="d->d")[0])(X), "signature=")


def test_a_loss_that_is_no_real_scalar(mode):
    raises(TypeError, lambda: mode(dr.grad(xp.exp))(X), "shape (3,)", "xp.sum")
    raises(TypeError, lambda: mode(dr.grad(lambda x: xp.sum(x) * 1j))(X), "complex128", "xp.real")
    raises(TypeError, lambda: mode(dr.grad(lambda x: (x[0], x)))(X), "tuple", "has_aux")
    raises(TypeError, lambda: mode(dr.grad(lambda x: None))(X), "NoneType")
    raises(TypeError, lambda: mode(dr.grad(xp.sum, has_aux=True))(X), "(loss, aux)")


def test_nothing_to_differentiate():
    raises(TypeError, lambda: dr.grad(lambda x: x * x)(3), "int", "3.0")
    raises(TypeError, lambda: dr.grad(xp.sum)(np.arange(3)), "int64", "astype")
    raises(ValueError, lambda: dr.grad(xp.sum, 1)(X), "argnums=1")


def test_mixed_devices(mode):
    there = dr.to_device(X, "strict")
    for loss in (lambda x: xp.sum(x * X), lambda x: x @ X, lambda x: xp.sum(x[np.array([0])])):
        raises(TypeError, lambda loss=loss: mode(dr.grad(loss))(there), "strict and cpu", "to_device")
    raises(TypeError, lambda: mode(xp.add)(there, X), "strict and cpu")


def test_shapes_that_do_not_fit(mode):
    raises(ValueError, lambda: mode(dr.grad(lambda x: x + x[:2]))(X), "add", "(3,) and (2,)")
    raises(ValueError, lambda: mode(dr.grad(lambda x: x @ x[:2]))(X), "matmul", "(3,) and (2,)")
    raises(ValueError, lambda: mode(dr.grad(lambda x: x.reshape(2, 2)))(X), "reshape", "(2, 2)")
    raises(np.exceptions.AxisError, lambda: mode(dr.grad(lambda x: x.sum(1)))(X), "sum", "axis 1")
    raises(IndexError, lambda: mode(dr.grad(lambda x: x[3]))(X), "index 3", "size 3")
    raises(IndexError, lambda: mode(dr.grad(lambda x: x[x]))(X), "integers")


def test_a_tracer_used_after_its_call():
    def kept_by_a_gradient():
        kept = []
        dr.grad(lambda x: kept.append(x) or xp.sum(x))(X)
        return kept[0]

    def thrown_from_a_trace():
        def f(x):
            raise KeyError(x)

        with pytest.raises(KeyError) as caught:
            dr.compile(f)(X)
        return caught.value.args[0]

    for x, name in ((kept_by_a_gradient(), "a gradient"), (thrown_from_a_trace(), "a compiled function")):
        for use in (lambda x: x * 2, xp.sin, lambda x: float(x[0]), dr.grad(xp.sum), dr.compile(xp.sum)):
            raises(TypeError, lambda use=use, x=x: use(x), f"after its call of {name}", "Return it")


@pytest.mark.parametrize("convert", [float, np.asarray, lambda x: x.item(), lambda x: x.tolist(), np.float32])
def test_a_conversion_that_would_drop_a_gradient(convert, device):
    x = moved(X, device)
    raises(
        TypeError, lambda: dr.grad(lambda x: x[0] * convert(x[1]))(x), "drop the gradient", "stop_gradient"
    )


def test_an_mlx_function_cannot_drop_a_gradient():
    mx = pytest.importorskip("mlx.core")
    raises(TypeError, lambda: dr.grad(lambda x: xp.sum(x * mx.exp(x)))(mx.ones(2)), "mlx.core")


@pytest.mark.parametrize("write", [lambda b, x: b.__setitem__(0, x[0]), lambda b, x: b.__setitem__(..., x),
                                   lambda b, x: b.__iadd__(x), lambda b, x: np.exp(x, out=b),
                                   lambda b, x: np.add.at(b, [0, 0, 1], x)])  # fmt: skip
def test_a_traced_value_written_to_a_plain_array(write, mode):
    plain = np.zeros(3)
    raises(TypeError, lambda: mode(dr.grad(lambda x: write(plain, x)))(X), "plain array", "xp.zeros")
    assert not plain.any()


def test_a_branch_on_data_under_compile():
    raises(TypeError, lambda: dr.compile(lambda x: x if x[0] > 0 else -x)(X), "branch", "xp.where")
    raises(
        TypeError, lambda: dr.compile(lambda x, rate: x if rate > 0 else -x)(X, 0.5), "Floats are run-time"
    )


def test_a_tree_that_contains_itself(mode):
    tree = [X]
    tree.append({"parent": tree})
    raises(ValueError, lambda: mode(dr.grad(lambda tree: tree[0][0]))(tree), "contains itself")


def test_arrays_that_are_not_plain():
    raises(TypeError, lambda: dr.grad(xp.sum)(np.ma.array(X, mask=[0, 1, 0])), "MaskedArray")
    raises(TypeError, lambda: dr.grad(lambda pair: pair[0][0])(type("Pair", (tuple,), {})([X, X])), "Pair")


def test_a_device_that_cannot_hold_the_data():
    raises(ValueError, lambda: dr.to_device(X, "tpu"), "'tpu'", '"cuda"')
    pytest.importorskip("mlx.core")
    raises(TypeError, lambda: dr.to_device(X * 1j, "mlx"), "complex128", "complex64")


def test_an_error_survives_pickling():
    error = raises(IndexError, lambda: dr.grad(lambda x: x[3])(X))
    copy = pickle.loads(pickle.dumps(error))
    assert type(copy) is type(error) and str(copy) == str(error)
