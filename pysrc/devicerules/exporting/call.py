"""`export`."""

import importlib
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from devicerules.core.context import context
from devicerules.exporting import files
from devicerules.exporting.model import Model
from devicerules.exporting.signature import Signature
from devicerules.exporting.tracing import traced
from devicerules.transforms.modules.finding import ModuleInTraceError, is_among, is_module_or_optimiser
from devicerules_gpu.errors import ArgumentError, ArgumentTypeError, MissingPackageError, TracerError
from devicerules_gpu.extras import install_command
from devicerules_gpu.sizes.dimensions import Cases

_SUFFIXES = {".onnx": "onnx", ".mlpackage": "coreml", ".c": "c"}
_FORMATS = (*_SUFFIXES.values(), "swift")
_PACKAGES = {"onnx": "onnx", "coreml": "coremltools"}


def export(
    f: Callable[..., Any], *example_args: Any, path: str | os.PathLike[str],
    dynamic: Sequence[Any] | None = None, format: str | None = None, precision: str | None = None,
) -> None:  # fmt: skip
    """Write `f` for another runtime: ONNX (.onnx), Core ML (.mlpackage), C (.c), or Swift (format="swift").

    Arrays and floats among the arguments become inputs, named after the parameters, and captured arrays
    become weights. The outputs are the result, and then the new value of each argument that `f` writes to.
    `dynamic` has an entry for each argument: None, or a dict from the axes that stay flexible to their names.
    `precision="float16"` halves that of Core ML.
    """
    if not callable(f):
        raise ArgumentTypeError(
            f"export: expected a function, but got a {type(f).__name__}.", "Pass it, and then its arguments."
        )
    if context.device is not None:
        raise TracerError("export cannot run inside a transform.", "Export the transformed function instead.")
    target = Path(path).expanduser().resolve()
    format_name = _format_of(Path(path), format)
    if precision not in (None, *["float32", "float16"] * (format_name == "coreml")):
        raise ArgumentError(
            f"export: precision={precision!r} is not possible.",
            'Only Core ML takes one, "float32" or "float16". The others keep the dtypes of the example.',
        )
    files.require_room(target, format_name)
    signature, module = Signature(f, example_args, dynamic), _module(format_name)
    model, options = _model(signature), {"precision": precision} if precision else {}
    with model.dimensions.estimating(), _quietly():
        files.publish(
            target, lambda staged: module.write(model, staged, **options), merges=format_name == "swift"
        )


def _format_of(path: Path, given: str | None) -> str:
    implied = _SUFFIXES.get(path.suffix.lower())
    if given is not None and given not in _FORMATS:
        raise ArgumentError(f"export: format must be one of {', '.join(map(repr, _FORMATS))}, not {given!r}.")
    found = given or implied
    # Core ML insists on its suffix, and C's header must have a name of its own.
    is_unfit = path.suffix != ".mlpackage" if found == "coreml" else found == "c" and path.suffix == ".h"
    if found is None or implied not in (None, found) or is_unfit:
        raise ArgumentError(
            f"export: the name {path.name!r} "
            + (f"does not suit format={given!r}." if given else "tells no format."),
            'End it in .onnx, .mlpackage or .c; or name a folder, and pass format="swift".',
        )
    return found


@contextmanager
def _quietly() -> Iterator[None]:
    """coremltools lists what it cannot do on this machine, and warns of each integer that it folds."""
    logger = logging.getLogger("coremltools")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _module(format_name: str) -> ModuleType:
    if package := _PACKAGES.get(format_name):
        try:
            with _quietly():
                importlib.import_module(package)
        except ImportError as error:
            raise MissingPackageError(
                f"export: this format needs {package}, which did not import: {error}.",
                install_command(format_name),
            ) from error
    return importlib.import_module(f"{__package__}.formats.{format_name}")


def _model(signature: Signature) -> Model:
    if not is_among([signature.f, *[leaf.value for leaf in signature.leaves]], is_module_or_optimiser):
        try:
            return traced(signature, Cases())
        except ModuleInTraceError:
            pass
    from devicerules.exporting.mlx.importing import imported

    return imported(signature)
