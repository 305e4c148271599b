"""The parts of neural networks that NumPy has no name for."""

from devicerules.nn.activations import elu, gelu, leaky_relu, relu, silu, softplus

__all__ = ["elu", "gelu", "leaky_relu", "relu", "silu", "softplus"]
