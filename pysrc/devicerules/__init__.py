"""Gradients that stay on their array's device."""

from devicerules import nn, numpy, special
from devicerules.checkpointing import checkpoint
from devicerules.compiler import compile, explain
from devicerules.debugging import debug
from devicerules.matching import linear_sum_assignment
from devicerules.reverse import grad, gradient, stop_gradient, value_and_grad, vjp
from devicerules.segments import scatter, scatter_max, scatter_min, segment_softmax
from devicerules.transfer import host_callback, to_device
from devicerules_gpu.errors import Error

__version__ = "0.1.0"

__all__ = [
    "Error",
    "checkpoint",
    "compile",
    "debug",
    "explain",
    "grad",
    "gradient",
    "host_callback",
    "linear_sum_assignment",
    "nn",
    "numpy",
    "scatter",
    "scatter_max",
    "scatter_min",
    "segment_softmax",
    "special",
    "stop_gradient",
    "to_device",
    "value_and_grad",
    "vjp",
]
