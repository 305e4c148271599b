"""Whole CUDA sources, and the launches that run them."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from devicerules_gpu.devices.runtime import Source
from devicerules_gpu.dtypes import wide
from devicerules_gpu.ir.loops import Loop
from devicerules_gpu.shapes import DType


class Grid(NamedTuple):
    """One launch. Its arguments are ints, and buffers that are each followed by an offset in bytes."""

    source: Source
    blocks: int
    arguments: list[Any]
    description: str
    loop: Loop | None = None


def type_of(dtype: DType) -> str:
    """The type of a value in registers."""
    dtype = wide(dtype)
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


@cache
def _file(name: str) -> str:
    return Path(__file__).with_name(name).read_text()


def with_prelude(name: str, code: str) -> Source:
    return Source(name, f"{_file('prelude.cuh')}\n{code}")


@cache
def template(name: str, **types: str) -> Source:
    """The kernel in the file of this name, for these types."""
    aliases = "".join(f"typedef {meaning} {alias};\n" for alias, meaning in types.items())
    return with_prelude(name, aliases + _file(f"{name}.cu"))
