"""The kinds of update: how a new value joins an old one, in a write, a scatter or a reduction."""

import numpy as np

from devicerules_gpu.shapes import DType

UPDATES = {"setindex": "set", "addindex": "add", "mulindex": "mul", "maxindex": "max", "minindex": "min"}
"""The primitives that update a copy of an array, and the kind of each."""

COMBINERS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}
"""For each kind of update but "set", the elementwise operation that joins the old value and the new."""

POSITION = np.dtype(np.int32)  # Metal scatters no 8-byte values


def identity(kind: str, dtype: DType) -> float:
    """The value that an update of this kind leaves everything unchanged with."""
    if kind in ("add", "mul"):
        return dtype.type(kind == "mul").item()
    if dtype.kind == "b":
        return kind == "min"
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    return low if kind == "max" else high
