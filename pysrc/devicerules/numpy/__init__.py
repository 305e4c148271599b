"""NumPy's functions on every device, traced or not.

Each takes NumPy's arguments and has NumPy's meaning. An argument that is not supported raises.
"""

import sys as _sys
from typing import Any as _Any

import numpy as _np

from devicerules.numpy import (
    _arranging,
    _assembling,
    _calls,
    _conversions,  # noqa: F401  (equips the tracers)
    _creation,
    _dtypes,
    _elementwise,
    _flat,
    _hooks,  # noqa: F401  (equips the tracers)
    _indexing,
    _joining,
    _methods,
    _mlx_methods,  # noqa: F401  (equips the tracers)
    _polynomials,
    _products,
    _reductions,
    _sampled,
    _scans,
    _searching,
    _standard,
    _statistics,
    _taking,
    _ufunc_methods,  # noqa: F401  (equips the ufuncs)
    _ufuncs,
    _vectors,
    _views,
    fft,
    linalg,
)
from devicerules_gpu.errors import MissingNameError as _MissingNameError

_SHARED = """e euler_gamma inf nan newaxis pi bool bool_ int8 int16 int32 int64 intp uint8 uint16 uint32
uint64 float16 float32 float64 complex64 complex128 floating integer inexact complexfloating number dtype
finfo iinfo result_type promote_types can_cast broadcast_shapes isdtype""".split()

_exports = {name: getattr(_np, name) for name in _SHARED} | _dtypes.EXPORTS
_exports |= _ufuncs.UFUNCS | {"fft": fft, "linalg": linalg}
for _module in (
    _arranging, _assembling, _creation, _elementwise, _flat, _indexing, _joining, _polynomials, _products,
    _reductions, _sampled, _scans, _searching, _statistics, _taking, _vectors, _views,
):  # fmt: skip
    _exports |= _calls.published(_module, __name__)
for _module in (fft, linalg):
    vars(_module).update(_calls.published(_module, _module.__name__))
for _prefix, _functions in {
    "numpy": {name: x for name, x in _exports.items() if name not in (*_SHARED, *_dtypes.EXPORTS)},
    "numpy.fft": {name: getattr(fft, name) for name in fft.__all__},
    "numpy.linalg": {name: getattr(linalg, name) for name in linalg.__all__},
}.items():
    for _name, _function in _functions.items():
        if not _function.__doc__:
            _function.__doc__ = f"`{_prefix}.{_name}`, on any device."
__all__ = sorted(_exports)
__array_api_version__, __array_namespace_info__ = _standard.VERSIONS[-1], _standard.Info


def __getattr__(name: str) -> _Any:
    if name == "special":  # where SciPy's array-API functions look for them
        return _sys.modules["devicerules.special"]
    if name.startswith("__") or not hasattr(_np, name):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    raise _MissingNameError(f"devicerules.numpy has no {name}: it has no rule.", _methods.NO_RULE_FIX)


globals().update(_exports)
