"""The error for a conversion that would drop a gradient. It speaks of what the user called."""

import sys

from devicerules.core.context import context
from devicerules_gpu.devices.base import Spec
from devicerules_gpu.errors import TracerError, library_frames

_TWINS = {
    "special": ("special", "dr.special"),
    "linalg": ("numpy.linalg", "xp.linalg"),
    "fft": ("numpy.fft", "xp.fft"),
}
"""For a package of SciPy's: our module of the same functions, and how a user spells it."""

_STOOD_IN_FOR = frozenset({*_TWINS, "integrate", "signal", "spatial", "stats"})
_UNLESS_CONSTANT = "If no gradient is wanted, pass dr.stop_gradient(x)."


def suggestion() -> str:
    """The start of a fix, for a refusal that `differentiable` would cure."""
    if context.program is None:
        return "Decorate the function with @dr.differentiable, and it can stay as it is. Otherwise: "
    return context.program.advice()


def plain_target() -> TracerError:
    return TracerError(
        "assignment: a plain array cannot hold a traced value, and its gradient would be lost.",
        f"{suggestion()}Make the buffer inside the function, with xp.zeros(...) or xp.array(buffer) from "
        "devicerules.numpy.",
    )


def dropped_gradient(use: str, like: Spec) -> TracerError:
    if (called := _scipy_call()) is None:
        return TracerError(
            f"{use} would drop the gradient of a traced array ({like}).",
            f"{suggestion()}Use devicerules.numpy: it has xp.exp for math.exp, its functions take lists "
            f"too, and xp.zeros(...) gives a buffer. {_UNLESS_CONSTANT}",
        )
    package, name = called
    module, spelled = _TWINS.get(package, ("", ""))
    has_twin = name in getattr(sys.modules.get(f"devicerules.{module}"), "__all__", ())
    fix = f"Use {spelled}.{name}." if has_twin else "Write it with devicerules.numpy and dr.special."
    return TracerError(
        f"{name} of scipy.{package} converts its arguments to NumPy, which would drop the gradient of a "
        f"traced array ({like}).",
        f"{suggestion() * (package in _STOOD_IN_FOR)}{fix} {_UNLESS_CONSTANT}",
    )


def _scipy_call() -> tuple[str, str] | None:
    """The package and the name of the function of SciPy's that the user's line has called, if it has."""
    for frame in library_frames()[1:]:
        library, package, *_ = f"{frame.f_globals['__name__']}.".split(".")
        if library != "scipy":
            continue
        if name := getattr(frame.f_locals.get("f"), "__name__", None) if package == "_lib" else None:
            return frame.f_locals["f"].__module__.split(".")[1], name  # a decorator's, not yet entered
        if package != "_lib" and "<locals>" not in frame.f_code.co_qualname:
            return package, frame.f_code.co_name
    return None
