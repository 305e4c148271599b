"""AD systems with one fault each. devicerules repairs these kinds itself, so they are planted around it."""

import os
import time

import numpy as np

import devicerules as dr
from devicerules.testing.adapters.own import DeviceRules


class Planted(DeviceRules):
    """Spoils the finished first derivative only."""

    def spoil(self, gradients, args):
        raise NotImplementedError

    def gradient(self, f, args):
        return self.spoil(super().gradient(f, args), args)

    def nested_gradient(self, f, args):
        return super().gradient(f, args)

    def compile(self, f):
        return None


class WrongSign(Planted):
    def spoil(self, gradients, args):
        return [-g for g in gradients]


class StaysBroadcast(Planted):
    def spoil(self, gradients, args):
        return [g.copy() for g in np.broadcast_arrays(*gradients)]


class Widens(Planted):
    def spoil(self, gradients, args):
        return [g * np.ones(g.shape) for g in gradients]


class EndsOnHost(Planted):
    def spoil(self, gradients, args):
        return dr.to_device(gradients, "cpu")


class SharesEqualGradients(Planted):
    def spoil(self, gradients, args):
        return [next(h for h in gradients if np.array_equal(g, h)) for g in gradients]


class ReusesArgument(Planted):
    def spoil(self, gradients, args):
        for x, g in zip(args, gradients):
            x[...] = g
        return args


class LazyFill(Planted):
    def spoil(self, gradients, args):
        return [np.broadcast_to(g.flat[0], g.shape) for g in gradients]


class Leaks(Planted):
    def __init__(self, device):
        super().__init__(device)
        self.kept = []

    def spoil(self, gradients, args):
        self.kept.append(gradients)
        return gradients


class CopiesOnWrite(DeviceRules):
    """Each write copies the whole array."""

    def update(self, how, x, index, value):
        return super().update(how, x * 1, index, value)


class Unreliable(DeviceRules):
    """Dies in `abs` and never returns from `maximum`."""

    spellings = {"abs": lambda x: os._exit(7), "maximum": lambda x, y: time.sleep(600)}
