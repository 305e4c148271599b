"""Gradients that stay on their array's device."""

import importlib as _importlib
from types import FunctionType as _FunctionType
from types import ModuleType as _ModuleType

from devicerules import julia, nn, numpy, optim, random, special
from devicerules.autodiff.debugging import debug
from devicerules.exporting.call import export
from devicerules.frontend.decorator import differentiable
from devicerules.nn.matching import linear_sum_assignment
from devicerules.nn.segments import scatter, scatter_max, scatter_min, segment_softmax
from devicerules.transforms.checkpointing import checkpoint
from devicerules.transforms.compiling.functions import compile, explain, profile
from devicerules.transforms.control.branches import cond
from devicerules.transforms.control.loops import fori_loop, while_loop
from devicerules.transforms.control.scans import scan
from devicerules.transforms.custom import custom_rule
from devicerules.transforms.forward import jvp
from devicerules.transforms.jacobians import hessian, hvp, jacobian
from devicerules.transforms.leafwise import tree_map
from devicerules.transforms.mapping import vmap
from devicerules.transforms.reverse import grad, gradient, stop_gradient, value_and_grad, vjp
from devicerules.transforms.transfer import host_callback, to_device
from devicerules_gpu.errors import Error

__version__ = "0.1.0"

__all__ = [
    "Error",
    "checkpoint",
    "compile",
    "cond",
    "custom_rule",
    "debug",
    "differentiable",
    "distributed",
    "explain",
    "export",
    "fori_loop",
    "grad",
    "gradient",
    "hessian",
    "host_callback",
    "hvp",
    "jacobian",
    "julia",
    "jvp",
    "linear_sum_assignment",
    "nn",
    "numpy",
    "optim",
    "profile",
    "random",
    "scan",
    "scatter",
    "scatter_max",
    "scatter_min",
    "segment_softmax",
    "special",
    "stop_gradient",
    "testing",
    "to_device",
    "tree_map",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]

# A pickle then names a function by its public place, which will not move.
for _function in map(globals().get, __all__):
    if isinstance(_function, _FunctionType):
        _function.__module__ = __name__


def __getattr__(name: str) -> _ModuleType:
    if name in ("distributed", "testing"):  # imported on first use, since most programs never need them
        return _importlib.import_module(f"devicerules.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
