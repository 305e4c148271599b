"""`include`: a rule file becomes Python rules, which the disk cache keeps."""

import functools
import hashlib
import os
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from devicerules.core.primitive import Operation
from devicerules.julia import discovery, session
from devicerules.julia.operations import operation
from devicerules.julia.session import File
from devicerules.julia.transports import SERVER
from devicerules_gpu.errors import ArgumentError, Error, Line
from devicerules_gpu.targets import cache

included: dict[str, File] = {}
"""The files by path, in the order of their last inclusion."""

origins: WeakKeyDictionary[Operation, tuple[File, str]] = WeakKeyDictionary()
"""Each included rule's file, and its name there."""


class MissingFileError(Error, FileNotFoundError):
    """A rule file that cannot be read."""


class MissingRuleError(Error, AttributeError):
    """A name that a rule file does not define as a rule."""


def include(path: str | os.PathLike[str]) -> Any:
    """The rules of a Julia file, as the attributes of a module.

    They run on every device, to any order and under `compile`, with no Julia in the loop. Only the first
    inclusion of a text starts Julia. The file's other functions become available to `function`.
    """
    path = Path(path).absolute()
    text = _text(path)
    file = File(_digest(os.fsencode(path), text.encode()), str(path), text)
    generated: dict[str, Any] = {"__name__": __name__}
    exec(compile(_translated(file), f"<rules of {path.name}>", "exec"), generated)
    included.pop(file.path, None)
    included[file.path] = file

    rules = {name: rule for name, rule in generated.items() if isinstance(rule, Operation)}
    module = ModuleType(path.stem)
    for name, rule in rules.items():
        rule.name = f"{path.name}'s {name}"
        origins[rule] = (file, name)
        setattr(module, name, operation(name, rule))

    def missing(name: str) -> Any:
        raise MissingRuleError(
            f"{path.name} has no rule called {name}. Its rules are: {', '.join(rules) or 'none'}.",
            f'For an ordinary Julia function, use dr.julia.function("{name}").',
        )

    vars(module).update(__getattr__=missing, __all__=list(rules))
    return module


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise MissingFileError(f"include: cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = Line(str(path), error.object.count(b"\n", 0, error.start) + 1)
        raise ArgumentError(f"include: {path.name} is not UTF-8.", "Save it as UTF-8.", line) from None


def _translated(file: File) -> str:
    key = _digest(_translator().encode(), file.text.encode())
    if (cached := cache.load("rules", key)) is not None:
        return cached.decode()
    source, depends_on_text_alone = session.current().load(file)
    if depends_on_text_alone:
        cache.save("rules", key, source.encode())
    return source


@functools.cache
def _translator() -> str:
    """A digest of the Julia code that a translation depends on."""
    sources = [
        path for name in ("jl", "rules") for path in (discovery.packages() / name / "src").rglob("*.jl")
    ]
    return _digest(*[path.read_bytes() for path in (SERVER, *sorted(sources))])


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()
