"""The checks of a gradient as an array: what it is, where it is, and whose memory it uses."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from devicerules.testing.adapter import Adapter, Array
from devicerules.testing.findings import Concluded, Verdict, described
from devicerules.testing.trial import Trial

PROPERTIES: dict[str, Callable[[Adapter, Array], Any]] = {
    # NumPy's scalars stand for 0-d arrays everywhere.
    "type": lambda _, x: "ndarray" if isinstance(x, np.generic) else type(x).__name__,
    "device": lambda adapter, x: adapter.place(x),
    "shape": lambda adapter, x: adapter.numpy(x).shape,
    "dtype": lambda adapter, x: adapter.numpy(x).dtype,
}


def require_alike(
    trial: Trial, given: Sequence[Array], gradients: Sequence[Array], names: Sequence[str] = (*PROPERTIES,)
) -> None:
    for name in names:
        for argument, x, gradient in zip(trial.chosen(trial.names), trial.chosen(given), gradients):
            found, wanted = (PROPERTIES[name](trial.adapter, array) for array in (gradient, x))
            if found != wanted:
                raise Concluded(
                    Verdict.WRONG_TYPE,
                    f"The gradient for {argument} has {name} {found}, but the argument has {wanted}."
                    + _hint(name, found, wanted),
                )


def _hint(name: str, found: Any, wanted: Any) -> str:
    if name == "shape" and np.prod(found) > np.prod(wanted):
        return " Sum over the axes that were broadcast."
    return " It was widened." if name == "dtype" and found.itemsize > wanted.itemsize else ""


def same(name: str) -> Callable[[Trial], None]:
    return lambda trial: require_alike(trial, *trial.run, [name])


def _equal(x: np.ndarray, y: np.ndarray) -> bool:
    return np.array_equal(x, y, equal_nan=True)


def require_unchanged(trial: Trial, given: Sequence[Array]) -> None:
    for name, before, after in zip(trial.names, trial.args, trial.download(given)):
        if not _equal(before, after):
            at = tuple(map(int, np.argwhere((before != after) & (before == before))[0]))
            raise Concluded(
                Verdict.ALIASED, f"{name} changed from {before[at]} to {after[at]} at {list(at)}."
            )


def inputs(trial: Trial) -> None:
    require_unchanged(trial, trial.run[0])


def aliasing(trial: Trial) -> None:
    """Write to each gradient, as an optimiser might, and see whether anything else changes."""
    adapter, given = trial.adapter, trial.upload(trial.args)
    gradient = trial.differentiated(trial.loss)
    earlier, gradients = gradient(*given), gradient(*given)
    names = [f"the gradient for {name}" for name in trial.chosen(trial.names)]
    everything = dict(zip(names, gradients)) | dict(zip(trial.names, given))
    everything |= {f"{name} from an earlier call": x for name, x in zip(names, earlier)}
    before = {name: adapter.numpy(x) for name, x in everything.items()}
    for name, x in zip(names, gradients):
        if not before[name].ndim:
            continue
        marks = (np.arange(before[name].size) % 97 + 101).reshape(x.shape).astype(before[name].dtype)
        try:
            written = adapter.numpy(adapter.update("set", x, slice(None), adapter.array(marks)))
        except Exception as error:
            raise Concluded(Verdict.ALIASED, f"Cannot write to {name}. {described(error)}") from error
        changed = [key for key, y in everything.items() if not _equal(adapter.numpy(y), before[key])]
        adapter.update("set", x, slice(None), adapter.array(before[name]))  # it may be the user's own array
        if others := [key for key in changed if key != name]:
            raise Concluded(Verdict.ALIASED, f"A write to {name} changed {others[0]}: they share memory.")
        if not _equal(written, marks):
            raise Concluded(Verdict.ALIASED, f"The elements of {name} share memory with each other.")
