"""The samples of every primitive, as functions to export. The manual's table is made from them."""

from collections import defaultdict

import numpy as np

import devicerules as dr
from devicerules.core import trees
from devicerules.core.primitive import op
from devicerules.core.tracer import read, wrap
from devicerules.testing.rule_samples import SAMPLES
from exporting.runtimes import exported
from support import normal

FORMATS = {"onnx": "ONNX", "coreml": "Core ML", "c": "C and Swift"}

_ODD = np.array([[np.nan, np.inf, -np.inf], [0.0, 2.0, -2.0]])
_WHOLE, _COUNTS = np.array([[7, -7, 0], [12, -1, 5]]), np.array([[2, 3, 1], [5, 0, 4]])
_MASKS = (_WHOLE > 0, _COUNTS > 2)


def _each(names, *operands, statics=()):
    return [(name, operands, statics) for name in names.split()]


UNDERIVED = [
    *_each("isnan isinf isfinite stop_gradient", _ODD),
    *_each("less less_equal greater greater_equal equal not_equal", _ODD, _ODD[::-1] * [1, -1, 1]),
    *_each("floor_divide", normal(2, 3) * 4, normal(1, 3, seed=1)),
    *_each("floor_divide bitwise_and bitwise_or bitwise_xor left_shift right_shift", _WHOLE, _COUNTS),
    *_each("bitwise_and bitwise_or bitwise_xor", *_MASKS),
    *_each("logical_not invert", _MASKS[0]),
    *_each("invert", _WHOLE),
    *_each("any all", _MASKS[0], statics=((0,),)),
    *_each("argmax argmin argsort", np.array([[2, np.nan, np.inf, 2, -1], [3, 1, 3, 0, 0]]), statics=(1,)),
    *_each("slice", normal(3, 4), statics=((range(2, -1, -2), None, 1),)),
    *_each("eigh eigh_upper eig assignment", normal(3, 3)),
    *_each("svd svd_adjoint", normal(4, 3)),
    *_each("svdbasis", normal(4, 3), statics=(False,)),
]


def _groups():
    groups = defaultdict(list)
    for name, operands, statics in SAMPLES + UNDERIVED:
        operands = list(map(np.asarray, operands))
        groups[name, any(map(np.iscomplexobj, operands))].append((operands, statics))
    return dict(sorted(groups.items()))


GROUPS = _groups()
"""By a primitive's name, and whether the numbers are complex."""


def case(name, is_complex):
    """One function for all the samples of a group, and its argument. An index's arrays are inputs too."""
    leaves, structure = trees.flatten(GROUPS[name, is_complex])
    places = [k for k, x in enumerate(leaves) if isinstance(x, np.ndarray)]

    def f(arrays):
        given = dict(zip(places, map(read, arrays)))
        samples = structure.unflatten([given.get(k, x) for k, x in enumerate(leaves)])
        return [_wrapped(op.rules[name](*operands, *statics)) for operands, statics in samples]

    return f, [leaves[k] for k in places]


def _wrapped(result):
    return list(map(wrap, result)) if type(result) is tuple else wrap(result)


def attempt(format_name, folder, name, is_complex):
    """The loaded export, or None if it is refused."""
    f, arrays = case(name, is_complex)
    try:
        return exported(format_name, folder, f, arrays)
    except dr.Error as error:
        if "cannot express" not in str(error):
            raise
        return None
