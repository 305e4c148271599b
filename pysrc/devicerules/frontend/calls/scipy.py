"""From a function of SciPy's to its twin, which is imported only then."""

import importlib
import inspect
import sys
from collections.abc import Callable
from functools import cache
from types import MethodType
from typing import Any

import numpy as np

from devicerules.frontend.calls.relays import relayed
from devicerules.numpy._hooks import SCIPY_UFUNCS
from devicerules_gpu.errors import NoRuleError

Function = Callable[..., Any]

_TWINS = {
    "scipy.special": "devicerules.special",
    "scipy.linalg": "devicerules.frontend.scipy.linalg",
    "scipy.signal": "devicerules.frontend.scipy.signal",
    "scipy.fft": "devicerules.frontend.scipy.fft",
    "scipy.spatial.distance": "devicerules.frontend.scipy.distance",
    "scipy.integrate": "devicerules.frontend.scipy.integrate",
}


def stand_in_for(function: Any, module: str, followed: Function) -> Function | None:
    """`followed` covers a function of the user's, which a twin will call."""
    if module.startswith("scipy.stats"):
        return importlib.import_module(f"{__package__}.stats").stand_in_for(function)
    name = getattr(function, "__name__", "")
    for theirs, ours in _TWINS.items():
        if type(function) is not MethodType and getattr(sys.modules.get(theirs), name, None) is function:
            if type(function) is np.ufunc:
                return relayed(function, SCIPY_UFUNCS.get(name), prefers_library=True)
            if name not in (twins := importlib.import_module(ours)).__all__:
                continue
            twin = _limited(getattr(twins, name), f"{theirs}.{name}")
            if name in getattr(twins, "CALLING_BACK", ()):  # what the function captures may be traced
                return lambda *arguments, **options: twin(followed, *arguments, **options)
            return relayed(function, twin, prefers_library=True)  # type: ignore[arg-type]
    return None


@cache
def _limited(twin: Function, name: str) -> Function:
    signature = inspect.signature(twin)

    def call(*arguments: Any, **options: Any) -> Any:
        try:
            signature.bind(*arguments, **options)
        except TypeError as error:
            names = ", ".join(x for x in signature.parameters if x != "followed")
            raise NoRuleError(f"{name} cannot be traced so: {error}.", f"It takes {names}.") from None
        return twin(*arguments, **options)

    return call
