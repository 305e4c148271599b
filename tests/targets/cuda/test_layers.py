"""Layers, random numbers and optimisers in CUDA kernels, against eager mode on the CPU."""

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from support import assert_same_tree, host, moved, normal


def network(p, x, key):
    y = dr.nn.max_pool2d(dr.nn.gelu(dr.nn.conv2d(x, p["first"], padding=1)), 2)
    y = dr.nn.conv_transpose2d(y, p["second"], groups=2).reshape(2, 8, 16).mT
    y = dr.nn.scaled_dot_product_attention(y, y, y, dropout_p=0.2, is_causal=True, dropout_key=key)
    return dr.nn.cross_entropy(dr.nn.layer_norm(y, 8)[:, -1], xp.array([3, 1]))


def test_a_step_of_training_in_place(device):
    optimiser = dr.optim.sgd(0.1, 0.9)

    def step(p, state, x, key):
        def assign(old, new):
            old[...] = new

        value, gradients = dr.value_and_grad(network)(p, x, key)
        dr.tree_map(assign, (p, state), optimiser.step(p, gradients, state))
        return value

    p = {"first": normal(8, 3, 3, 3, dtype="f") / 5, "second": normal(8, 4, 2, 2, dtype="f") / 4}
    given = p, optimiser.init(p), normal(2, 3, 6, 6, dtype="f"), dr.random.key(0)
    there = moved(dr.tree_map(np.copy, given), device)
    assert_same_tree((dr.compile(step)(*there), there), (np.asarray(step(*given)), given))


@pytest.mark.parametrize("dtype", [xp.float64, xp.float32, xp.bfloat16])
def test_random_numbers_have_the_same_bits(device, dtype):
    def draw(key):
        return dr.random.normal(key, (300,), dtype), dr.random.uniform(key, (300,), dtype, -1, 2.1)

    key = dr.random.key(5)
    assert_same_tree(host(dr.compile(draw)(moved(key, device))), draw(key), 0, 0)
