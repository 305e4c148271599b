"""The code that ends a report of `check_gradients`, and runs the failed checks again."""

import inspect
import sys
import tempfile
from typing import Any

import numpy as np

from devicerules.core import trees
from devicerules.testing.adapter import Function
from devicerules.testing.trial import Trial
from devicerules_gpu.errors import Line


class _Source(str):
    """Code that stands for itself in the `repr` of a tree."""

    def __repr__(self) -> str:
        return str(self)


def snippet(
    f: Function,
    trial: Trial,
    places: list[int],
    leaves: list[Any],
    structure: trees.Structure,
    failed: list[str],
) -> str:
    lines = ["import numpy as np", "import devicerules as dr", _import_of(f)]
    if sum(x.size for x in trial.args) > 200:
        with tempfile.NamedTemporaryFile(prefix="devicerules-", suffix=".npz", delete=False) as file:
            np.savez(file, *trial.args)
        lines.append(f"saved = np.load({file.name!r})")
        sources = [f'saved["arr_{k}"]' for k in range(len(places))]
    else:
        sources = [_literal(x) for x in trial.args]
        if not all(np.isfinite(x).all() for x in trial.args):
            lines.append("inf, nan = np.inf, np.nan")
    given = dict(zip(places, map(_Source, sources)))
    args = repr(structure.unflatten([given.get(k, x) for k, x in enumerate(leaves)]))
    device = trial.adapter.device
    lines.append(f"args = {args}" if device == "cpu" else f"args = dr.to_device({args}, {device!r})")
    return "\n".join([*lines, f"dr.testing.check_gradients(f, *args, only={failed})"])


def _literal(x: np.ndarray) -> str:
    return f"np.array({x.tolist()}, {x.dtype.name!r})" if x.size else f"np.zeros({x.shape}, {x.dtype.name!r})"


def _import_of(f: Function) -> str:
    module = sys.modules.get(getattr(f, "__module__", "__main__"))
    if module is not None and module.__name__ != "__main__":
        for name, value in vars(module).items():
            if value is f:
                return f"from {module.__name__} import {name} as f"
    code = getattr(inspect.unwrap(f), "__code__", None)
    return (
        f"# f is the function at {Line(code.co_filename, code.co_firstlineno)}" if code else f"# f is {f!r}"
    )
