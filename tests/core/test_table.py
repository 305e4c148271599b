"""The table of operations agrees with what devices compute."""

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules.core.graph import Graph
from devicerules.core.primitive import Kind, Operation, op, spec_of
from devicerules.core.tracer import read, wrap
from devicerules.testing.rule_samples import SAMPLES
from devicerules_gpu.devices import CPU
from support import assert_close, normal

UNDERIVED = [
    *((name, (normal(2, 3),), (1,)) for name in ("argmax", "argmin", "argsort")),
    *((name, (normal(2, 3) > 0,), ((0,),)) for name in ("any", "all")),
    *((name, (normal(2, 3, 3),), ()) for name in ("eigh", "eigh_upper", "eig", "isnan", "stop_gradient")),
    *((name, (normal(2, 4, 3),), ()) for name in ("svd", "svd_adjoint", "assignment")),
    ("svdbasis", (normal(4, 3),), (False,)),
    ("less", (normal(2, 1), normal(1, 3)), ()),
]


@pytest.mark.parametrize(
    "name, operands, statics", SAMPLES + UNDERIVED, ids=lambda x: x if type(x) is str else ""
)
@pytest.mark.parametrize("single", [False, True])
def test_it_gives_each_results_shape_and_dtype(name, operands, statics, single):
    narrow = {"d": "f", "D": "F"} if single else {}
    operands = [np.asarray(x).astype(narrow.get(x.dtype.char, x.dtype)) for x in map(np.asarray, operands)]
    with (graph := Graph(CPU)).recording():
        told = op.rules[name](*[graph.input(spec_of(x)) for x in operands], *statics)
    found = op.rules[name](*operands, *statics)
    for node, value in zip(told, found) if op.rules[name].parts else [(told, found)]:
        assert (node.shape, node.like.dtype) == (value.shape, value.dtype)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: xp.sum((e := xp.linalg.eigh(a))[0] * e[1] ** 4),
        lambda a: xp.sum((e := xp.linalg.eigh(a, "U"))[0] * e[1] ** 4),
        lambda a: xp.sum(abs((e := xp.linalg.eig(a))[0] * e[1] ** 4)),
        lambda a: xp.sum((e := xp.linalg.svd(a, full_matrices=False)).S * e.U**4),
        lambda a: xp.sum(xp.linalg.svd(a[:2], full_matrices=False).Vh ** 4),
        lambda a: xp.sum(xp.linalg.eigvalsh(a) ** 3),
        lambda a: xp.sum(xp.linalg.svdvals(a) ** 3),
        lambda a: xp.sum(xp.linalg.pinv(a) ** 2),
    ],
)
def test_a_derivative_factorises_once(f, mode, monkeypatch):
    calls = []
    for name in ("eigh", "eigvalsh", "eig", "eigvals", "svd"):
        real = getattr(np.linalg, name)
        monkeypatch.setattr(np.linalg, name, lambda *a, real=real, **k: calls.append(real) or real(*a, **k))
    for transform in (dr.value_and_grad(f), lambda a: dr.jvp(f, (a,), (a,))):
        run, a = mode(transform), normal(4, 4)
        run(a)
        calls.clear()
        run(a)
        assert len(calls) == 1


def test_a_new_rule_fuses_by_its_kind_alone():
    softsign = Operation(
        "softsign", "elementwise", ("x",), value=lambda x: x / (1 + op.abs(x)),
        pullbacks=(lambda Δ, x: Δ / op.square(1 + op.abs(x)),),
    )  # fmt: skip
    energy = Operation(
        "energy", "general", ("x",), ("axes",), lambda x, axes: op.sum(x * x, axes),
        pullbacks=(lambda Δ, x: 2 * Δ * x,), kind=Kind.COMPOSITE,
    )  # fmt: skip
    gradient, x = dr.grad(lambda x: wrap(energy(softsign(read(x)), None))), normal(50, 40)
    assert_close(dr.compile(gradient)(x), 2 * x / (1 + abs(x)) ** 3)
    assert len(dr.explain(gradient, x).steps) == 1
