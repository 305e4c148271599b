"""Odd operands and arguments give NumPy's values, and what NumPy rejects raises an error that explains."""

import ast
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats

import devicerules as dr
import devicerules.numpy as xp
from alone import TRANSFORMS, assert_as_alone, assert_same, lines, program
from namespace_cases import CALLS, OURS, case
from support import calls_made

ARGUMENTS = {
    "x": np.array([1.0, 2.0, 3.0]),
    "f": np.array([0.1, 0.2, 0.3], np.float32),
    "n": np.array([10, 10, 10]),
    "u": np.array([1, 200], np.uint8),
}
X = ARGUMENTS["x"]

VALUES = lines("""
    np.subtract.at(x, [0, 1], u); np.subtract.at(x, [2, 2], u > 1); np.subtract.at(n, [0, 0], u); x, n
    np.add.at(u, [0, 0], -1); np.multiply.at(u, [1], 3); np.add.at(n, [0, 0], 2.0); np.maximum.at(u, 0, 7); u, n
    np.sum(x != None), x == None, x == 'auto', x[0] == None
    np.hstack([f, 0.1]), np.vstack([f[0], 1]), np.column_stack([f[:1], 0.1]), np.dstack([f[0], 0.1]), np.inner(f, 0.1)
    np.array_equal(f[0], 0.1), np.searchsorted(f, 0.1), np.isin(f, 0.1), xp.array([f[0], 0.1]), xp.array([n[0], 0.5], 'f')
    np.less(x, 2.5, dtype=bool), np.add(x, 0.5, dtype=int, casting='unsafe'), np.add(u, u, dtype=int), np.sqrt(n, dtype='f')
    np.add(x, 0.5, out=n, casting='unsafe'), np.add(1, 2, dtype='f', out=f), np.fmax(np.nan, x)
    x.astype('f', casting='same_kind'), np.matmul(f, f, dtype='d'), np.concatenate([x, n], dtype=int, casting='unsafe')
    np.stack([u, u], dtype='f'), np.einsum('i,i', u, u, dtype=int), np.repeat(x[0], 2, 0), np.split(x, [1, None])
    np.take(x, [True, False]), x[True], x[n[0] - 9], x[u[0]]
    np.unravel_index(u, (300, 300)), np.round(x > 1), np.round(x / 7, np.int64(2)), np.array_split(x, np.array(2))
    isinstance(x, np.ndarray), isinstance(x[0], float), isinstance(f[0], float), isinstance(n[0], np.integer), np.isscalar(x[0])
""")  # noqa: E501


@pytest.mark.parametrize("body", VALUES)
def test_values(body):
    assert_as_alone(body, ["reverse", "compiled"], **ARGUMENTS)


@pytest.mark.parametrize(
    "update",
    [
        "np.multiply.at(n, [0, 1, 1], [0.5, 1.55, 2])",
        "np.add.at(n, np.argsort(x), -x / 2)",
        "np.maximum.at(u, [0], 257)",
    ],
)
def test_an_update_whose_results_are_each_cast(update):
    body = f"{update}; n, u"
    assert_as_alone(body, ["reverse", "forward"], **ARGUMENTS)
    with pytest.raises(dr.Error, match="one dtype"):
        assert_as_alone(body, ["compiled"], **ARGUMENTS)


def test_vecdot_of_booleans(mode):
    flags = np.array([True, False])
    assert mode(lambda x: xp.vecdot(x, x))(flags).dtype == np.vecdot(flags, flags).dtype


def test_membership():
    assert_as_alone("2.0 in x, 5 in x[None], 3 in x[None]", ["reverse"], **ARGUMENTS)


def with_numpy_scalars(call):
    class Replacing(ast.NodeTransformer):
        def visit_Constant(self, node):
            name = {int: "int64", bool: "bool_"}.get(type(node.value))
            return ast.parse(f"xp.{name}({node.value})").body[0].value if name else node

    return ast.unparse(Replacing().visit(ast.parse(call)))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_numpy_scalars_serve_as_python_numbers_do():
    for call in (call for call in CALLS if with_numpy_scalars(call) != call and "unwrap(i" not in call):
        (expected, inputs), (f, _) = case(call, OURS), case(with_numpy_scalars(call), OURS)
        found = dr.compile(f)(dr.to_device(inputs, "strict"))
        assert_same(
            dr.to_device(found, "cpu"),
            dr.to_device(dr.compile(expected)(dr.to_device(inputs, "strict")), "cpu"),
        )


MISTAKES = {
    "xp.zeros(len(x) / 1)": "zeros(shape=3.0)",
    "np.sum(x, axis=0.0)": "axis=0.0",
    "x.sum(axes=0)": "'axes'",
    "x[: len(x) / 2]": "slice",
    "x[::0]": "step",
    "np.repeat(x, [1, 2])": "repeats=[1, 2]",
    "np.delete(x, 5)": "obj=5",
    "u + 300": "300",
    "u.__setitem__(..., [1, 300])": "300",
    "np.select([n], [x])": "booleans",
    "x[None].__imatmul__(x[:, None])": "shape (1, 1)",
    "len(x[0])": "length",
    "u.fill(-1)": "-1",
    "np.copyto(n, 1.5)": "float64",
    "np.copyto(x, 0, where=n)": "where=",
    "np.add(x, 0.5, dtype=int)": "dtype=int64",
    "np.add(f, x, casting='no')": "casting='no'",
    "x.astype(int, casting='safe')": "casting='safe'",
    "x.astype('nonsense')": "nonsense",
    "x.reshape(1.5, 2)": "reshape",
    "x.ravel('Z')": "order",
    "np.concatenate([x, x], dtype=int)": "concatenate",
    "np.take(x, [0], out=x)": "out=",
    "np.dot(x, x, out=x)": "out=",
    "np.histogram(x, [3, 1, 2])": "bins",
    "np.histogram(x, 2, (3, 1))": "range",
    "np.digitize(x, [1, 3, 2])": "bins",
    "np.isposinf(x * 1j)": "complex",
    "np.einsum(x, [-1])": "subscripts",
    "np.vander(x, 2.5)": "N must be an integer",
    "np.flipud(x[0])": "flipud",
    "np.linalg.matrix_power(x[:1, None], 0.5)": "matrix_power",
    "np.add.reduce(x, 0.0)": "add.reduce",
    "np.subtract.at(x > 0, [0], True)": "subtract.at",
    "xp.fft.fftfreq(0)": "fftfreq",
    "range(x[0])": "integer",
    "{x}": "unhashable",
}


@pytest.mark.parametrize("body", MISTAKES)
@pytest.mark.parametrize("transform", ["reverse", "compiled"])
def test_mistakes(body, transform):
    f, kinds = program(body, *ARGUMENTS), (TypeError, ValueError, IndexError, OverflowError)
    with pytest.raises(kinds) as alone:
        f(*map(np.copy, ARGUMENTS.values()))
    with pytest.raises(tuple(kind for kind in kinds if isinstance(alone.value, kind))) as caught:
        TRANSFORMS[transform](f, *map(np.copy, ARGUMENTS.values()))
    problem, place = str(caught.value).splitlines()[:2]
    assert isinstance(caught.value, dr.Error) and MISTAKES[body] in problem and "<string>:2" in place


def test_an_error_of_the_users_own_stays_as_it_is():
    with pytest.raises(KeyError) as caught:
        xp.apply_along_axis(lambda row: {}["missing"], 0, X)
    assert not isinstance(caught.value, dr.Error)


def test_functions_pickle_by_name():
    for function in (xp.sum, xp.amax, xp.sin, xp.add, xp.linalg.inv, xp.fft.fft):
        assert pickle.loads(pickle.dumps(function)) is function


class Doubling(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return getattr(ufunc, method)(*[2 * np.asarray(x) if x is self else x for x in inputs], **options)


class Labelled(np.ndarray):
    label = "only a name"


def test_subclasses(mode):
    assert mode(dr.grad(lambda x: xp.sum(x * X.view(Labelled))))(X).tolist() == [1, 2, 3]
    with pytest.raises(dr.Error, match="Doubling has arithmetic of its own"):
        mode(dr.grad(lambda x: xp.sum(x * X.view(Doubling))))(X)


def test_an_operand_that_opts_out_of_ufuncs_is_asked():
    class Scale:
        __array_ufunc__ = None

        def __rmul__(self, x):
            return 5 * x

    assert dr.grad(lambda x: xp.sum(x * Scale()))(X).tolist() == [5, 5, 5]


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda x: scipy.special.logsumexp(x), "Use dr.special.logsumexp"),
        (lambda x: scipy.special.softmax(x), "Use dr.special.softmax"),
        (lambda x: scipy.linalg.expm(x[:1, None]), "Use xp.linalg.expm"),
        (lambda x: scipy.stats.norm.logpdf(1.0, x[0]), "logpdf of scipy.stats"),
        (lambda x: math.exp(x[0]), "xp.exp for math.exp"),
        (lambda x: x * np.array(["a", "b", "c"]), "labels"),
    ],
)
def test_advice(call, words):
    with pytest.raises(dr.Error, match=words):
        dr.grad(call)(X)


def test_text_shows_the_numbers():
    assert_as_alone(
        "str(f), repr(x * 3), f'{x[1:]}', repr(f[0]), f'{x.sum()}', repr({'n': n})",
        ["reverse", "forward"],
        **ARGUMENTS,
    )


def test_text_describes_an_array_that_has_no_numbers():
    kept = []
    dr.compile(lambda x: kept.append(str(x)))(X)
    dr.grad(lambda x: kept.append(x) or x[0])(X)
    assert kept[0] == repr(kept[1]) == "Tracer(float64[3] on cpu)" and not isinstance(kept[1], np.ndarray)


USES = lines("""
    x * w
    xp.dot(w, x) * xp.ones_like(x) / 3
    xp.concatenate([x, w])[:3] * xp.stack([w, x])[0]
    xp.where(w < 2, x, 0)
    x[k]
""")


@pytest.mark.parametrize("body", USES)
def test_a_plain_array_used_in_another_thread_may_be_overwritten(body):
    f, w, k = program(body, "x", "w", "k"), np.ones(3), np.arange(3)

    def loss(x):
        with ThreadPoolExecutor(1) as pool:
            total = pool.submit(lambda: xp.sum(f(x, w, k))).result()
        w[:], k[:] = 5, 0
        return total

    assert dr.grad(loss)(X).tolist() == [1, 1, 1]


def test_threads_can_share_a_compiled_function():
    w = np.ones(3, np.float32)

    def total(x):
        with ThreadPoolExecutor(4) as pool:
            return sum(pool.map(lambda k: xp.sum(x * w * k), range(8)))

    compiled = dr.compile(total)
    assert compiled(X) == 6 * 28
    w *= 2
    assert compiled(X) == 12 * 28


def test_a_list_costs_its_length_wherever_its_traced_values_stand():
    def calls(n):
        rows = [[0.0, 1.0]] * n
        return calls_made(lambda: dr.grad(lambda x: xp.sum(xp.array([*rows, [x[0], x[1]]])))(X))

    assert calls(400) < 10 * calls(50)
