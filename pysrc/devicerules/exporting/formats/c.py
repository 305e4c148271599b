"""C: one source file and its header, from the kernels that `compile` would run."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from devicerules.compiler.lowering import Traits, lower
from devicerules.exporting.files import MARK
from devicerules.exporting.formats import kernels
from devicerules.exporting.model import Model, Port
from devicerules.exporting.names import Names, identifier
from devicerules.exporting.rewriting import rewritten
from devicerules_gpu.devices import CPU
from devicerules_gpu.dtypes import is_half
from devicerules_gpu.shapes import DType, Shape
from devicerules_gpu.sizes.dimensions import requirement
from devicerules_gpu.targets.c.scalars import literals, stored_type
from devicerules_gpu.targets.c.steps import Steps

_KEYWORDS = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl complex
    concept const const_cast consteval constexpr constinit continue decltype default delete do double
    dynamic_cast else enum errno explicit export extern false float for friend goto i386 if imaginary inline
    int linux long mutable namespace new nil noexcept noreturn not not_eq nullptr offsetof operator or or_eq
    private protected public register reinterpret_cast requires restrict return short signed sizeof static
    static_assert static_cast stderr stdin stdout struct switch template this thread_local throw true try
    typedef typeid typename typeof union unix unsigned using virtual void volatile while xor xor_eq I NO
    workspace workspace_bytes bytes output_number lengths""".split()
)
_TYPE_OR_MACRO = re.compile(r".*_t|[A-Z][A-Z0-9_]+[A-Z0-9]")


def write(model: Model, path: Path) -> None:
    library = Library(model, identifier(path.stem))
    path.write_text(library.source())
    path.with_suffix(".h").write_text(library.header())


def _public_type(dtype: DType) -> str:
    return (
        "uint16_t"
        if is_half(dtype)
        else {"f": "float", "d": "double", "?": "bool"}.get(dtype.char, f"{dtype}_t")
    )


def template(name: str, /, **fields: Any) -> str:
    return Template(Path(__file__).with_name("templates").joinpath(name).read_text()).substitute(
        mark=MARK, **fields
    )


class Library:
    """A definition names its parameters by position, so that no macro can meet a user's name."""

    def __init__(self, model: Model, prefix: str, format_name: str = "C") -> None:
        dialect = dataclasses.replace(kernels.DIALECT, name=format_name)
        self.model, self.prefix = rewritten(model, dialect), prefix
        self.dimensions = list(model.dimensions.example)
        self._ports = [*self.model.inputs, *self.model.outputs]
        names = Names(lambda name: name in _KEYWORDS or _TYPE_OR_MACRO.fullmatch(name))
        self._names = names.claim_all([*self.dimensions, *[port.name for port in self._ports]])

    def _parameters(self, names: Sequence[str]) -> dict[str, str]:
        sizes = [f"int64_t {name}" for name in names[: len(self.dimensions)]]
        arrays = []
        for k, (port, name) in enumerate(zip(self._ports, names[len(sizes) :])):
            kind, is_input = _public_type(port.node.like.dtype), k < len(self.model.inputs)
            arrays.append(f"{kind} {name}" if is_by_value(port) else f"{'const ' * is_input}{kind} *{name}")
        listed = {"sizes": sizes, "arrays": arrays}
        return {key: "".join(f"{x}, " for x in items) for key, items in listed.items()} | {
            "name": self.prefix,
            "NAME": self.prefix.upper(),
        }

    def header(self) -> str:
        rows = [
            f"     {name}: {port.node.like.dtype}[{', '.join(map(str, port.lengths))}]"
            for name, port in zip(self._names[len(self.dimensions) :], self._ports)
        ]
        rows.insert(len(self.model.inputs), "   Outputs:")
        rows += [f"   Requires {requirement(x)}." for x in self.model.dimensions.requirements]
        return template("library.h", ports="\n".join(rows), **self._parameters(self._names))

    def source(self) -> str:
        model, count = self.model, len(self.dimensions)
        inputs, outputs = ([port.node for port in ports] for ports in (model.inputs, model.outputs))
        program = lower(model.nodes, [*inputs, *model.weights], outputs, CPU, Traits())
        buffers = [*program.inputs[: len(inputs)], *[place.buffer for place in program.outputs]]
        given = {x: f"p{k}" for k, x in enumerate(buffers)}
        given |= {x: f"weight_{k}" for k, x in enumerate(program.inputs[len(inputs) :])}
        steps = Steps(program, given, self.dimensions, f"return {self.prefix.upper()}_BAD_INDEX;")
        pointers = [line for k, port in enumerate(self._ports) for line in self._pointer(k, port, steps)]
        shapes = [f"case {k}: {_shape(x.shape, steps)}break;" for k, x in enumerate(outputs)]
        sizes = [
            f"bytes[{k}] = greater(bytes[{k}], {n});" for k, each in enumerate(steps.slot_sizes) for n in each
        ]
        faults = [f"{steps.spelled(x)} < 0" for x in model.dimensions.requirements]
        faults[:0] = [f"n[{k}] < 0" for k in range(count)] + [
            f"{x} > 1e15" for x in dict.fromkeys(map(steps.magnitude, steps.polynomials))
        ]
        return template(
            "library.c",
            header=self.header(),
            definitions=steps.definitions(),
            weights="".join(_weight(k, x) for k, x in enumerate(model.weights.values())),
            faults=_indented([f"if ({x}) return 1;" for x in faults]),
            slots=len(steps.slot_sizes) or 1,
            slot_sizes=_indented(sizes),
            n="".join(f"d{k}, " for k in range(count)),
            shapes=_indented(shapes),
            pointers=_indented(pointers),
            steps=_indented(steps.lines),
            **self._parameters([f"d{k}" for k in range(count)] + [f"a{k}" for k in range(len(self._ports))]),
        )

    def _pointer(self, k: int, port: Port, steps: Steps) -> list[str]:
        kind = "const " * (k < len(self.model.inputs)) + stored_type(port.node.like.dtype)
        if is_by_value(port):
            return [f"{kind} *p{k} = &a{k};", f"(void)p{k};"]
        is_missing = f"!p{k} && {steps.spelled(port.node.like.size)} != 0"
        return [
            f"{kind} *p{k} = ({kind} *)a{k};",
            f"if ({is_missing}) return {self.prefix.upper()}_BAD_POINTER;",
        ]


def _shape(shape: Shape, steps: Steps) -> str:
    return "".join(f"lengths[{axis}] = {steps.spelled(n)}; " for axis, n in enumerate(shape))


def is_by_value(port: Port) -> bool:
    return port.is_number and not port.node.shape


def _indented(lines: Sequence[str]) -> str:
    return "\n".join(f"  {line}" for line in lines)


def _weight(number: int, array: np.ndarray) -> str:
    flat = np.ascontiguousarray(array).ravel() if array.size else np.zeros(1, array.dtype)
    flat = flat.view(np.uint16) if is_half(flat.dtype) else flat
    rows = [", ".join(literals(flat[k : k + 8])) for k in range(0, len(flat), 8)]
    return (
        f"static const {stored_type(array.dtype)} weight_{number}[] = {{\n  " + ",\n  ".join(rows) + "\n};\n"
    )
