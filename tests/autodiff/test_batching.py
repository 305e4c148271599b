"""Each primitive, batched, gives what a loop over the examples gives."""

import itertools

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from devicerules.core.primitive import NUMBERS, Kind, op
from devicerules.core.tracer import read, wrap
from devicerules.testing.rule_samples import SAMPLES
from devicerules_gpu.indexing import Index
from support import has_double, host, moved, nearest

from ..core.test_table import UNDERIVED

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def examples(x):
    return np.stack([x, x * 0.95, x * 1.01] if x.dtype.kind in "fc" else [x, np.flip(x), x])


@pytest.mark.parametrize(
    "name, operands, statics", SAMPLES + UNDERIVED, ids=lambda x: x if type(x) is str else ""
)
def test_a_primitive_and_its_gradient(name, operands, statics, device):
    """With each choice of the operands and index arrays that are mapped."""
    statics = [nearest(x, device) if isinstance(x, np.dtype) else x for x in statics]
    indices = [k for x in statics if type(x) is Index for k in x.arrays]
    arrays = [np.asarray(x) for x in (*operands, *indices) if type(x) not in NUMBERS]

    def f(*arrays):
        values = map(read, arrays)
        given = [x if type(x) in NUMBERS else next(values) for x in operands]
        rest = [x._replace(arrays=tuple(values)) if type(x) is Index else x for x in statics]
        result = op.rules[name](*given, *rest)
        return [wrap(x) for x in (result if type(result) is tuple else [result])]

    def run(vmap, axes, arrays):
        def loss(arrays, scale):
            results = vmap(f, axes)(*arrays)
            return scale * sum(xp.sum(xp.sin(abs(x * 1.0))) for x in results), results

        gradients, results = dr.grad(loss, (0, 1), has_aux=True)(arrays, 1.0)
        return host([*results, *[x for x in gradients[0] if x is not None]])

    def looped(f, axes):
        def loop(*arrays):
            each = [f(*[x if axis is None else x[k] for x, axis in zip(arrays, axes)]) for k in range(3)]
            return list(map(xp.stack, zip(*each)))

        return loop

    for axes in itertools.islice(itertools.product((0, None), repeat=len(arrays)), 2 ** len(arrays) - 1):
        given = moved([x if axis is None else examples(x) for x, axis in zip(arrays, axes)], device)
        try:
            expected = run(looped, axes, given)
        except dr.Error as error:
            if device != "mlx":
                raise
            pytest.skip(str(error).splitlines()[0])
        for x, y in zip(run(dr.vmap, axes, given), expected, strict=True):
            is_double = has_double(device) and device != "mlx"
            np.testing.assert_allclose(x, y, *((1e-9, 1e-10) if is_double else (1e-3, 1e-4)), strict=True)


def test_the_samples_have_every_kind_that_takes_operands():
    kinds = {op.rules[name].kind for name, _, _ in SAMPLES + UNDERIVED}
    assert kinds == set(Kind) - {Kind.SOURCE, Kind.CONTROL, Kind.LOOP, Kind.OPAQUE}
