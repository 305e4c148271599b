"""A compiled function follows whatever it reads besides its arguments.

Each program makes a function and a change. It runs once alone and once compiled, and the two must agree.
"""

import collections
import contextvars
import ctypes
import dataclasses
import enum
import functools
import logging
import operator
import os
import sys
import types
import warnings
import weakref

import numpy as np
import pytest
import scipy.sparse

import devicerules as dr
import devicerules.numpy as xp
from devicerules.transforms.compiling import plans
from support import assert_close, moved

X = np.array([0.5, -1.0, 2.0])
RATE = 1.0
WEIGHTS = np.ones(3)

RETRACED, FOLLOWED = [], []


def retraced(program):
    RETRACED.append(program)


def followed(program):
    """Only the graph reads what changes, so the first plan serves every call."""
    FOLLOWED.append(program)


@pytest.fixture
def traces(monkeypatch):
    made, trace = [], plans.Trace
    monkeypatch.setattr(plans, "Trace", lambda *arguments: made.append(None) or trace(*arguments))
    return made


def results(program, wrap):
    f, change = program()
    f, found = wrap(f), []
    for step in range(1, 4):
        found += [f(X), f(X)]
        change(step)
    return [*found, f(X)]


def check(program, traces):
    expected = results(program, lambda f: f)
    assert not np.array_equal(expected[0], expected[-1])
    traces.clear()
    for found, wanted in zip(results(program, dr.compile), expected, strict=True):
        assert_close(found, wanted)


class Layer:
    gain = 1.0

    def __init__(self):
        self.w, self.training = np.ones(3), True

    def __call__(self, x):
        return x * self.w * self.gain if self.training else x

    @property
    def doubled(self):
        return 2 * self.w


@retraced
def global_number():
    globals()["RATE"] = 1.0
    return lambda x: x * RATE, lambda step: globals().update(RATE=step + 1.0)


@followed
def global_array():
    globals()["WEIGHTS"] = np.ones(3)
    return lambda x: x * WEIGHTS, lambda step: globals().update(WEIGHTS=WEIGHTS + step)


@followed
def closure_variable():
    w = np.ones((3, 3))

    def change(step):
        nonlocal w
        w = w + step

    return lambda x: xp.tanh(x @ w.T) + x * w[0] + len(w) + w.shape[0], change


@followed
def array_changed_in_place():
    w = np.ones(3)
    return lambda x: xp.sum(x * w) + xp.exp(w), lambda step: np.add(w, step, out=w)


@followed
def array_passed_to_a_helper():
    w = np.ones(3)

    def scaled(x, by):
        return x * by

    return lambda x: scaled(x, w), lambda step: np.add(w, step, out=w)


@followed
def attribute_under_a_gradient():
    layer = Layer()
    return dr.grad(lambda x: xp.sum(layer(x) ** 2)), lambda step: setattr(layer, "w", layer.w + step)


@followed
def entry_of_a_dict():
    params = {"w": np.ones(3), "unused": 0}
    return lambda x: x * params["w"], lambda step: params.update(w=params["w"] + step, unused=step)


@followed
def layers_in_a_list():
    layers = [Layer(), Layer()]

    def f(x):
        for layer in layers:
            x = layer(x)
        return x

    return f, lambda step: setattr(layers[step % 2], "w", np.full(3, step + 1.0))


@followed
def array_beside_harmless_reflection():
    layer, name = Layer(), "sin"

    def f(x):
        if not hasattr(x, "shape"):
            raise TypeError("{} has no shape".format(x))  # noqa: UP032
        return getattr(xp, name)(layer(x))

    return f, lambda step: setattr(layer, "w", layer.w + step)


@retraced
def plain_arithmetic_beside_a_traced_use():
    w = np.ones(3)
    return lambda x: x * w + x * (2 * w) / w.sum(), lambda step: np.add(w, step * X, out=w)


@retraced
def one_element_of_a_large_array():
    w = np.ones(200_000)
    return lambda x: x * float(w[123_457]), lambda step: w.__setitem__(123_457, step + 1)


@retraced
def element_in_a_product():
    w = np.ones(3)
    return lambda x: x * w[1] + x * w, lambda step: w.__setitem__(1, step + 1)


@retraced
def operator_that_is_traced_in_one_turn_alone():
    w = np.ones(3)

    def f(x):
        return sum([each * w for each in (x, np.arange(3.0))])

    return f, lambda step: np.add(w, step, out=w)


@retraced
def helper_that_is_traced_in_one_call_alone():
    w = np.ones(3)

    def scaled(x):
        return x * w

    return lambda x: scaled(x) + scaled(2.0), lambda step: np.add(w, step, out=w)


@retraced
def two_names_of_one_array():
    w = np.ones(3)
    state = types.SimpleNamespace(view=w[:2])
    return lambda x: x * w + state.view.sum(), lambda step: np.add(w, step, out=w)


@retraced
def array_of_another_shape():
    state = types.SimpleNamespace(w=np.ones((1, 3)))
    return lambda x: xp.sum(x * state.w), lambda step: setattr(state, "w", np.ones((step + 1, 3)))


@retraced
def array_of_another_dtype():
    state = types.SimpleNamespace(w=np.ones(3, np.int8))
    return lambda x: x * state.w, lambda step: setattr(state, "w", np.full(3, step + 0.5))


@retraced
def counts_that_give_a_shape():
    counts = np.array([3, 0, 0])
    return lambda x: xp.repeat(x, counts), lambda step: np.add(counts, [-1, 1, 0], out=counts)


@retraced
def swapped_bytes():
    w = np.ones(3, np.dtype(float).newbyteorder())
    return lambda x: x * w, lambda step: np.add(w, step, out=w)


@retraced
def flag():
    layer = Layer()
    layer.w *= 3
    return layer, lambda step: setattr(layer, "training", step % 2 == 0)


@retraced
def attribute_that_hides_the_class():
    layer = Layer()
    return layer.__call__, lambda step: setattr(layer, "gain", step + 1.0)


@retraced
def attribute_of_a_base_class():
    base = type("Base", (), {"gain": 1.0})
    layer = type("Derived", (base,), {})()
    return lambda x: x * layer.gain, lambda step: setattr(base, "gain", step + 1.0)


@retraced
def property_of_an_array():
    layer = Layer()
    return lambda x: x * layer.doubled, lambda step: np.add(layer.w, step, out=layer.w)


@retraced
def slots():
    state = dataclasses.make_dataclass("State", ["rate"], slots=True)(1.0)
    return lambda x: x * state.rate, lambda step: setattr(state, "rate", step + 1.0)


@retraced
def computed_name():
    state, name = types.SimpleNamespace(rate1=1.0), "rate"
    return lambda x: x * getattr(state, name + "1"), lambda step: setattr(state, "rate1", step + 1.0)


@retraced
def optional_attribute():
    module = types.ModuleType("settings")
    return lambda x: x * getattr(module, "rate", 1.0), lambda step: setattr(module, "rate", step + 1.0)


@retraced
def format_that_looks_inside():
    state = types.SimpleNamespace(rate=1.0)
    return lambda x: x * float("{.rate}".format(state)), lambda step: setattr(state, "rate", step + 1.0)  # noqa: UP032


@retraced
def attribute_getter():
    state, rate = types.SimpleNamespace(rate=1.0), operator.attrgetter("rate")
    return lambda x: x * rate(state), lambda step: setattr(state, "rate", step + 1.0)


@retraced
def pattern_of_attributes():
    state = types.SimpleNamespace(rate=1.0)

    def f(x):
        match state:
            case types.SimpleNamespace(rate=rate):
                return x * rate

    return f, lambda step: setattr(state, "rate", step + 1.0)


@retraced
def variable_of_an_imported_module():
    module = sys.modules["guarded_settings"] = types.ModuleType("guarded_settings")
    module.rate = 1.0

    def f(x):
        from guarded_settings import rate

        return x * rate

    return f, lambda step: setattr(module, "rate", step + 1.0)


@retraced
def replaced_method():
    kind = type("Model", (), {"__call__": lambda self, x: x})
    model = kind()
    return lambda x: model(x), lambda step: setattr(kind, "__call__", lambda self, x: x * (step + 1))


@retraced
def replaced_function():
    steps = {"activation": xp.sin}
    return lambda x: steps["activation"](x), lambda step: steps.update(activation=[xp.cos, xp.exp][step % 2])


@retraced
def default_argument():
    def f(x, options={"rate": 1.0}):  # noqa: B006
        return x * options["rate"]

    return f, lambda step: f.__defaults__[0].update(rate=step + 1.0)


@retraced
def partial_application():
    rates = [1.0]
    return functools.partial(lambda rates, x: x * rates[-1], rates), lambda step: rates.append(step + 1.0)


@retraced
def nested_containers():
    tree = {"a": [(collections.deque([1.0]),)]}
    return lambda x: x * sum(tree["a"][0][0]), lambda step: tree["a"][0][0].append(step)


@retraced
def membership():
    frozen = set()
    return lambda x: x * 0 if 3 in frozen else x, frozen.add


@retraced
def new_key():
    terms = {"a": 1.0}
    return lambda x: x * sum(terms.values()), lambda step: terms.update({step: 1.0})


@retraced
def order_of_a_dict():
    rates = collections.OrderedDict(a=1.0, b=2.0)
    return lambda x: x * next(iter(rates.values())), lambda step: rates.move_to_end(next(iter(rates)))


@retraced
def class_of_an_object():
    layer, doubling = Layer(), type("Doubling", (Layer,), {"gain": 2.0})
    return layer, lambda step: setattr(layer, "__class__", doubling)


@retraced
def shared_memory():
    rate = ctypes.c_double(1)
    return lambda x: x * rate.value, lambda step: setattr(rate, "value", step)


@retraced
def sparse_matrix():
    matrix = scipy.sparse.csr_array(np.eye(3))
    return lambda x: x * (matrix @ X), lambda step: np.add(matrix.data, step, out=matrix.data)


@retraced
def weak_reference():
    layer = Layer()
    owner = weakref.ref(layer)
    return lambda x: x * owner().gain, lambda step: setattr(layer, "gain", step + 1.0)


@retraced
def member_of_an_enumeration():
    modes = list(enum.Enum("Mode", "a b c d"))
    state = types.SimpleNamespace(mode=modes[0])
    return lambda x: x * state.mode.value, lambda step: setattr(state, "mode", modes[step])


@retraced
def context_variable():
    rate = contextvars.ContextVar("rate")
    rate.set(1.0)
    return lambda x: x * rate.get(), lambda step: rate.set(step + 1.0)


@retraced
def environment():
    os.environ["GUARDED_RATE"] = "1"
    return lambda x: x * int(os.getenv("GUARDED_RATE")), lambda step: os.environ.update(
        GUARDED_RATE=f"{step}"
    )


@retraced
def state_of_an_inner_compiled_function():
    state = types.SimpleNamespace(rate=1.0)
    inner = dr.compile(lambda x: x * state.rate)
    return lambda x: inner(x) + 1, lambda step: setattr(state, "rate", step + 1.0)


@retraced
def state_of_a_custom_pullback():
    state = types.SimpleNamespace(rate=1.0)
    reversed_gradient = dr.custom_rule(lambda x: x * 1, lambda g, result, x: (-state.rate * g,))
    return dr.grad(lambda x: xp.sum(reversed_gradient(x))), lambda step: setattr(state, "rate", step + 1.0)


@retraced
def closure_in_a_librarys_registry():
    state = types.SimpleNamespace(rate=1.0)
    rate = functools.singledispatch(lambda kind: 0.0)
    rate.register(str, lambda kind: state.rate)
    return lambda x: x * rate("warm"), lambda step: setattr(state, "rate", step + 1.0)


@retraced
def vectorised_function():
    state = types.SimpleNamespace(rate=1.0)
    rates = np.vectorize(lambda k: k * state.rate)
    return lambda x: x * rates([1, 2, 3]), lambda step: setattr(state, "rate", step + 1.0)


@followed
def pairs_in_a_list():
    layers = [(np.ones(3), np.zeros(3)), (np.ones(3), np.ones(3))]

    def f(x):
        for w, b in layers:
            x = xp.tanh(x * w + b)
        return x

    return f, lambda step: np.add(layers[1][step % 2], 0.1, out=layers[1][step % 2])


@followed
def items_of_a_list():
    params = [np.ones(3), np.zeros(3)]
    return lambda x: x * params[0] + params[1], lambda step: params.__setitem__(step % 2, params[0] + step)


@followed
def local_name_and_a_reshape():
    layer = Layer()

    def f(x):
        w = layer.w
        return x[:, None] * w.reshape(1, -1)

    return f, lambda step: setattr(layer, "w", layer.w + step)


@followed
def computed_key():
    params = {"w0": np.ones(3), "w1": np.ones(3)}
    return lambda x: sum(x * params[f"w{k}"] for k in range(2)), lambda step: params["w1"].fill(step + 1)


@followed
def bound_by_partial_or_by_default():
    w, b = np.ones(3), np.ones(3)
    f = functools.partial(lambda w, x, b=b: x * w + b, w)
    return f, lambda step: (w.fill(step), b.fill(-step))


@followed
def attribute_that_shares_a_name_with_a_function():
    layer = Layer()
    layer.mean = 0

    def change(step):
        layer.mean, layer.w = step, layer.w + step

    return lambda x: xp.mean(x * layer.w), change


@retraced
def branch_on_a_turn_that_is_plain():
    floor = np.ones(3)

    def f(x):
        for each in (x, 0.0):
            above = each > floor
        return 2 * x if above.any() else x

    return f, lambda step: floor.fill(-step)


@retraced
def local_name_that_plain_code_reads():
    params = [np.ones(3), np.ones(3)]

    def f(x):
        first, second = params
        return x * first * second.sum()

    return f, lambda step: params[1].fill(step + 1)


@retraced
def comparison_of_namespaces():
    state, usual = types.SimpleNamespace(rate=1), types.SimpleNamespace(rate=1)
    return lambda x: x if state == usual else 2 * x, lambda step: setattr(state, "rate", step + 1)


@retraced
def global_that_hides_a_built_in():
    variables = {}
    return eval("lambda x: abs(x)", variables), lambda step: variables.update(abs=lambda x: step * x)


@retraced
def level_of_a_logger():
    logger = logging.Logger("guarded")
    return lambda x: x * logger.getEffectiveLevel(), logger.setLevel


@retraced
def attribute_that_a_wrapper_reads():
    class Counted(Layer):
        def apply(*arguments):
            return arguments[1] * arguments[0].rate

    layer = Counted()
    layer.rate = 1.0
    return lambda x: layer.apply(x), lambda step: setattr(layer, "rate", step + 1.0)


@retraced
def sign_of_a_zero():
    state = types.SimpleNamespace(zero=0.0)
    return lambda x: xp.copysign(x, state.zero), lambda step: setattr(state, "zero", -state.zero)


@pytest.mark.parametrize("program", RETRACED, ids=lambda program: program.__name__)
def test_a_change_is_seen(program, traces):
    check(program, traces)
    assert len(traces) <= 4


@pytest.mark.parametrize("program", FOLLOWED, ids=lambda program: program.__name__)
def test_parameters_change_without_a_new_trace(program, traces):
    check(program, traces)
    assert len(traces) == 1


def test_a_model_trains_through_a_compiled_method(device, traces):
    class Model:
        def gradient(self, target):
            return dr.grad(lambda w: xp.sum((w - target) ** 2))(self.w)

    model, target = Model(), moved(X, device)
    model.w, gradient = moved(np.zeros(3), device), dr.compile(model.gradient)
    for _ in range(20):
        model.w = model.w - 0.25 * gradient(target)
    assert_close(model.w, X * (1 - 0.5**20))
    assert len(traces) == 1


def test_an_object_among_the_arguments(traces):
    f, first, second = dr.compile(Layer.__call__), Layer(), Layer()
    second.w = 2 * second.w
    assert_close(f(first, X), X)
    assert_close(f(second, X), 2 * X)
    first.w = 3 * first.w
    assert_close(f(first, X), 3 * X)
    assert len(traces) == 2


def test_switching_back_finds_the_earlier_plan(traces):
    layer = Layer()
    layer.w *= 2
    f = dr.compile(layer)
    for layer.training in [True, False] * 10:  # noqa: B020
        assert_close(f(X), 2 * X if layer.training else X)
    assert len(traces) == 2


@pytest.mark.parametrize(
    "first, second", [(2, 2.0), (1, True), (complex(-4, 0.0), complex(-4, -0.0)), ((0.0,), (-0.0,))]
)
def test_keys_that_are_equal_but_not_the_same(first, second):
    f = dr.compile(lambda table: {key: x + 1 for key, x in table.items()})
    for key in (first, second):
        assert repr(list(f({key: X}))) == repr([key])


def test_slices_and_labels_are_constants():
    f = dr.compile(lambda x, part, labels: xp.sum((x * (labels == "a"))[part]))
    assert f(X, slice(2), np.array(["a", "b", "a"])) == 0.5
    assert f(X, slice(3), np.array(["a", "b", "a"])) == 2.5
    assert f(X, slice(3), np.array(["b", "a", "b"])) == -1


def test_repeated_tracing_warns_once_and_names_the_cause():
    state = types.SimpleNamespace(rate=0.0)
    scheduled, corrected = dr.compile(lambda x: x * state.rate), dr.compile(lambda x, t: x / (1 - 0.9**t))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for t in range(1, 20):
            state.rate = 1 / t
            assert_close(scheduled(X) + corrected(X, t), X / t + X / (1 - 0.9**t))
    assert [each.filename for each in caught] == [__file__] * 2
    assert "`state.rate`" in str(caught[0].message) and "argument 2" in str(caught[1].message)


@pytest.mark.parametrize("place", [0, 700_001, -1])
def test_one_changed_element_of_a_very_large_array_is_seen(place):
    w = np.ones(1_200_003, np.float32)
    w[5] = np.nan
    f = dr.compile(lambda x: x * np.nansum(2 * w))
    assert f(1.0) == f(1.0) == 2 * (w.size - 1)
    w[place] = 3
    assert f(1.0) == 2 * (w.size + 1)
