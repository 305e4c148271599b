"""The parts of neural networks that NumPy has no name for."""

from devicerules.nn.activations import elu, gelu, leaky_relu, relu, silu, softplus
from devicerules.nn.attention import scaled_dot_product_attention
from devicerules.nn.classes import cross_entropy, embedding
from devicerules.nn.convolution import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d
from devicerules.nn.normalisation import group_norm, layer_norm, rms_norm
from devicerules.nn.pooling import avg_pool2d, max_pool2d

__all__ = [
    "avg_pool2d",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cross_entropy",
    "elu",
    "embedding",
    "gelu",
    "group_norm",
    "layer_norm",
    "leaky_relu",
    "max_pool2d",
    "relu",
    "rms_norm",
    "scaled_dot_product_attention",
    "silu",
    "softplus",
]
