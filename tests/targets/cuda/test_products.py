"""Batched products read their operands in place, however those are laid out."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import devicerules as dr
from support import assert_close, normal


@st.composite
def operands(draw, batch, matrix):
    """An array, and a function that gives a view of it with this matrix shape, and a batch that fits."""
    shape = [*(draw(st.sampled_from([n, n, 1])) for n in batch), *matrix]
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, 2, -1])) for _ in shape]
    stored = normal(*[shape[k] * abs(steps[k]) for k in order], seed=matrix[0])
    return stored, lambda x: x.transpose(np.argsort(order).tolist())[
        tuple(slice(None, None, k) for k in steps)
    ]


@settings(max_examples=25)
@given(st.data(), st.sampled_from([(3,), (2, 3), (2, 2, 3)]))
def test_any_layout(device, data, batch):
    (a, left), (b, right) = data.draw(operands(batch, (5, 6))), data.draw(operands(batch, (6, 7)))
    found = dr.compile(lambda a, b: left(a) @ right(b))(*dr.to_device([a, b], device))
    assert_close(found, left(a) @ right(b))
