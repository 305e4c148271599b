"""`+=` rebinds a scalar and writes to a 0-d array, so each result must be the one that NumPy has."""

import re

import numpy as np
import optree
import pytest

import devicerules as dr
from alone import TRANSFORMS, assert_as_alone, lines, program
from namespace_cases import CALLS, OURS, REFERENCE, case

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")

USES = lines("""
    a.copy(); copy.copy(a); copy.deepcopy(a); np.copy(a); xp.array(a); xp.asarray(a); a.astype('f'); a.astype('d')
    a.astype('d', copy=False); np.astype(a, 'f'); a.T; a.reshape(()); np.reshape(a, ()); a.squeeze(); np.squeeze(a)
    a.transpose(); np.flip(a); a[()]; a[...]; a.real; (a * 1j).imag; a.conj(); a.round(); a.clip(0, 1); +a; a.sum()
    np.where(a > 0, a, 0); np.zeros_like(a); np.broadcast_to(a, ()).copy(); np.moveaxis(a, (), ()); a[None][0]
    a[None][0, ...]; a[None][np.argmax(a), ...]; a[None].squeeze(); a[None].reshape(()); a.take(0); np.tile(a, ())
    dr.stop_gradient(a); dr.checkpoint(lambda b: b.copy())(a); np.einsum('->', a); np.tensordot(a, a, 0); np.dot(a, a)
""")  # noqa: E501


@pytest.mark.parametrize("use", "; ".join(USES).split("; "))
@pytest.mark.parametrize("a", [np.float64(2), np.array(2.0)], ids=["scalar", "array"])
def test_a_second_name_sees_an_addition_only_in_an_array(use, a):
    assert_as_alone(f"b = {use}; c = b; b += 1; c * 1", ["reverse", "compiled"], a=a)


def test_an_inner_transform_keeps_a_scalar_one():
    inner = program("b = a; b += 1; a * b", "a")
    assert dr.grad(lambda x: dr.value_and_grad(inner)(x[0])[0])(np.array([3.0])).tolist() == [7]


@pytest.mark.parametrize(
    "write", ["s[...] = 1", "np.add(s, 1, out=s)", "np.copyto(s, 1)", "np.add.at(s, (), 1)"]
)
def test_a_scalar_cannot_be_written_to(write):
    f = program(f"s = x.sum(); {write}; s", "x")
    with pytest.raises(TypeError):
        f(np.ones(2))
    with pytest.raises(dr.Error, match="scalar"):
        TRANSFORMS["reverse"](f, np.ones(2))


def are_arrays(results):
    return [isinstance(x, np.ndarray) for x in optree.tree_leaves(results)]


@pytest.mark.parametrize(
    "shrink",
    [lambda x: x, lambda x: np.array(x.flat[0]), lambda x: x.flat[0], lambda x: x.ravel()[:3]],
    ids=["as listed", "0-d", "scalars", "vectors"],
)
def test_every_function_gives_a_scalar_where_numpy_does(shrink):
    differing, compared = [], 0
    for call in (call for call in CALLS if re.match(r"xp\.(?!linalg.expm)", call)):
        (reference, inputs), (f, _) = case(call, REFERENCE), case(call, OURS)
        inputs = [shrink(x) if x.size else x for x in inputs]
        try:
            expected = are_arrays(reference(inputs))
        except (TypeError, ValueError, IndexError, AttributeError):
            continue
        traced = TRANSFORMS["reverse"](lambda inputs, f=f: are_arrays(f(inputs)), inputs)
        compared += 1
        if not expected == traced == are_arrays(f(inputs)):
            differing.append(call)
    assert differing == [] and compared > 400


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_a_scalar_of_an_added_dtype_is_not_taken_for_a_constant(mode, name):
    scalar = getattr(pytest.importorskip("ml_dtypes"), name)(2)
    with pytest.raises(dr.Error, match=f"(?s){name}.*float"):
        mode(dr.grad(lambda p: (p[0] * p[1]).sum()))([scalar, np.ones(2)])
    assert mode(dr.grad(lambda p: p[0] * p[1]))([np.int8(2), 1.0]) == [None, 2]
