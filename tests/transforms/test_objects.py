"""Parameters in objects and mappings get their gradients, and the objects' state goes on."""

import argparse
import collections
import dataclasses
import functools
import types

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from support import assert_close, moved

X = np.array([0.5, -1.0, 2.0])


class Config(dict):
    pass


class Slotted:
    __slots__ = ("w",)

    def __init__(self, w):
        self.w = w


class Model:
    def __init__(self, w):
        self.w, self.name, self.calls, self.log = w, "model", 0, []

    def loss(self, x):
        self.calls += 1
        self.log.append(self.name)
        self.last = self.w * x
        return xp.sum(self.last)


MAPPINGS = [Config, collections.UserDict, collections.ChainMap, types.MappingProxyType]
OBJECTS = [Slotted, Model, types.SimpleNamespace, argparse.Namespace]


@pytest.mark.parametrize("kind", MAPPINGS)
def test_a_mapping(kind, mode):
    gradient = mode(dr.grad(lambda p, x: xp.sum(p[0]["w"] * x) * p[1]))([kind({"w": X}), 2.0], X)
    assert type(gradient[0]) is kind
    assert_close(gradient[0]["w"], 2 * X)
    assert_close(gradient[1], X @ X)


@pytest.mark.parametrize("kind", OBJECTS)
def test_an_object(kind, device, mode):
    w = moved(X, device)
    model = kind(w=w)
    gradient = mode(dr.grad(lambda model, x: xp.sum(model.w**2 * x)))(model, w)
    assert type(gradient) is kind and model.w is w
    assert_close(gradient.w, 2 * X**2)


def test_the_other_transforms_take_an_object():
    def f(model):
        return model.w**2

    model = Slotted(X)
    assert_close(dr.jvp(f, (model,), (Slotted(np.ones(3)),))[1], 2 * X)
    assert_close(dr.vjp(f, model)[1](np.ones(3))[0].w, 2 * X)
    assert_close(dr.jacobian(f)(model).w, np.diag(2 * X))
    assert_close(dr.grad(lambda x: xp.sum(x * dr.stop_gradient(Slotted(x)).w))(X), X)


def test_what_a_method_assigns_lasts():
    model = Model(X)
    for k in (1, 2):
        assert_close(dr.grad(Model.loss)(model, k * X).w, k * X)
        assert type(model.last) is np.ndarray and model.last.tolist() == (k * X * X).tolist()
    assert (model.calls, model.log) == (2, ["model"] * 2) and model.w is X


def test_an_object_with_no_floating_array_is_a_constant():
    settings = types.SimpleNamespace(power=2, rate=0.5, index=np.arange(3))
    gradients = dr.gradient(lambda x, s: xp.sum(x[s.index] ** s.power) * s.rate, X, settings)
    assert_close(gradients[0], X)
    assert gradients[1] is None


def test_a_cached_property_is_computed_again(mode):
    @dataclasses.dataclass
    class Prior:
        w: np.ndarray

        @functools.cached_property
        def energy(self):
            return xp.sum(self.w**3)

    prior = Prior(X)
    assert prior.energy == np.sum(X**3)
    assert_close(mode(dr.grad(lambda p: p.energy))(prior).w, 3 * X**2)


def test_an_object_that_holds_itself_is_refused():
    model = Model(X)
    model.parent = model
    with pytest.raises(dr.Error, match="contains itself"):
        dr.grad(Model.loss)(model, X)


@pytest.mark.parametrize(
    "bound", [lambda m: m.loss, lambda m: [lambda x: x * m.w], lambda m: functools.partial(Model.loss, m)]
)
def test_a_function_that_is_bound_to_the_original_is_refused(bound):
    model = Model(X)
    model.forward = bound(model)
    with pytest.raises(dr.Error, match="'forward' holds a function"):
        dr.grad(Model.loss)(model, X)


def test_an_object_with_a_finaliser_is_not_copied():
    closed = []
    model = type("Closing", (Model,), {"__del__": lambda self: closed.append(self.name)})(X)
    with pytest.raises(dr.Error, match="not a tree"):
        dr.grad(Model.loss)(model, X)
    assert not closed


def test_an_object_moves_to_a_device(device):
    there = dr.to_device(Slotted(X.astype(np.float32)), device)
    assert type(there.w) is type(moved(X, device))
