"""A program's steps as C statements, with the kernels that they call and a workspace of any size."""

from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from string import Template
from typing import Any

from devicerules_gpu.ir.kernel import Launch, nested
from devicerules_gpu.ir.loops import Buffer, Loop
from devicerules_gpu.ir.merging import merged
from devicerules_gpu.ir.program import Contraction, Product, Program, Repeat, Step
from devicerules_gpu.sizes.polynomials import Polynomial
from devicerules_gpu.sizes.size import Length, Size, estimate
from devicerules_gpu.targets.c.render import Rendered, render
from devicerules_gpu.targets.c.scalars import stored_type, type_of
from devicerules_gpu.targets.cpu.parallel import with_copies

Statement = list[Any]
"""Text, buffers and lengths, to be joined."""

_LONG = 1 << 12  # turns of a kernel
_FORMS = {
    "add": "({} + {})",
    "multiply": "{} * {}",
    "floor_divide": "({} / {})",
    "maximum": "greater({}, {})",
}


def _file(name: str) -> str:
    return Path(__file__).with_name(name).read_text()


class Steps:
    """The statements find the dimensions in `n`, and the start of each slot of the workspace in `slot`."""

    def __init__(
        self, program: Program, given: Mapping[Buffer, str], dimensions: Sequence[str], fail: str
    ) -> None:
        """`given` has the pointers to what lies outside the workspace, and `fail` is for a bad index."""
        self._e, self._dimensions, self._fail = program.expressions, list(dimensions), fail
        self._kernels: dict[tuple[str, str, str, bool], str] = {}
        self._products: dict[str, None] = {}
        self.polynomials: dict[Polynomial, None] = {}
        """All that have been spelled."""
        groups = [self._statements([step]) for step in merged(program)]
        uses = [
            [x for line in group for x in line if type(x) is Buffer and x not in given] for group in groups
        ]
        slots = _slots(uses)
        self._pointers = {
            x: f"({stored_type(x.dtype)} *)slot[{k}]" for k, slot in enumerate(slots) for x in slot
        }
        self._pointers |= given
        self.slot_sizes = [
            list(dict.fromkeys(self.spelled(x.size * x.dtype.itemsize) for x in slot)) for slot in slots
        ]
        """Each takes the greatest of these, in bytes."""
        self.lines = ["".join(map(self._text, line)) for group in groups for line in group]

    def definitions(self) -> str:
        kernels = [_kernel(name, *parts) for parts, name in self._kernels.items()]
        return "\n".join([_file("prelude.h"), *map(_products, self._products), *kernels])

    def spelled(self, n: Length | Polynomial) -> str:
        if type(n) is int:
            return str(n)
        polynomial: Polynomial = n.polynomial if type(n) is Size else n
        self.polynomials[polynomial] = None
        return polynomial.folded(self._leaf, lambda name, x, y: _FORMS[name].format(x, y))

    def magnitude(self, x: Polynomial) -> str:
        """A double that bounds each step of computing it."""

        def apply(name: str, first: str, second: str) -> str:
            return _FORMS[name].format(first, second) if name in ("add", "multiply") else first

        return x.folded(lambda n: f"(f64){self._leaf(n)}" if isinstance(n, str) else f"{abs(n)}.0", apply)

    def _leaf(self, leaf: int | str) -> str:
        return f"n[{self._dimensions.index(leaf)}]" if isinstance(leaf, str) else str(leaf)

    def _text(self, part: Any) -> str:
        return (
            part
            if type(part) is str
            else self._pointers[part]
            if type(part) is Buffer
            else self.spelled(part)
        )

    def _statements(self, steps: Sequence[Step]) -> list[Statement]:
        found: list[Statement] = []
        for step in steps:
            if isinstance(step, Loop):
                before, after, _ = with_copies(step, axes := nested(step), 0, 1, self._e)
                call = self._call(render(Launch(step, axes)), estimate(prod(step.extents)) >= _LONG)
                found += [*self._statements(before), call, *self._statements(after)]
            elif isinstance(step, Contraction):
                found += self._statements(step.as_product(self._e))
            elif isinstance(step, Product):
                found += self._product(step)
            else:
                assert isinstance(step, Repeat), f"{step.name} has no kernel"
                found.append(["while (*", step.counter.buffer, " < *", step.carries[0].buffer, ") {"])
                found += [["  ", *line] for line in self._statements(step.steps)] + [["}"]]
        return found

    def _call(self, kernel: Rendered, is_long: bool) -> Statement:
        name = self._kernels.setdefault((*kernel[:3], is_long), f"kernel_{len(self._kernels)}")
        arguments = ["(", *_listed([*kernel.buffers, *kernel.sizes]), ")"]
        call = [f"AT_BEST({name}, ", *arguments, ")"] if is_long else [name, *arguments]
        return ["if (", *call, f") {self._fail}"]

    def _product(self, step: Product) -> list[Statement]:
        *batch, rows, columns = step.result.layout.shape
        self._products[kind := type_of(step.result.buffer.dtype)] = None
        call: Statement = [f"AT_BEST(product_{kind}, (", *_listed([rows, step.a.layout.shape[-1], columns])]
        for buffer, (shape, strides, offset) in step[:3]:
            call += [", ", buffer, ", ", offset]
            call += [x for k in range(len(batch)) if shape[k] != 1 for x in (f" + b{k} * ", strides[k])]
            call += [] if buffer is step.result.buffer else [", ", *_listed(strides[-2:])]
        loops = [x for k, n in enumerate(batch) for x in (f"for (i64 b{k} = 0; b{k} < ", n, f"; ++b{k}) ")]
        return [[*loops, *call, "));"]]


def _kernel(name: str, parameters: str, names: str, body: str, is_long: bool) -> str:
    if not is_long:
        return f"KERNEL int {name}{parameters} {body}\n"
    return f"HELPER int {name}_body{parameters} {body}\nLONG_KERNEL({name}, {parameters}, {names})\n"


def _products(kind: str) -> str:
    versions = [("", "", "VECTOR_BYTES"), ("_wide", "WIDE", 32), ("_widest", "WIDEST", 64)]
    usual, *wider = (
        Template(_file("product.c")).substitute(
            T=kind, name=f"product_{kind}{suffix}", target=target, bytes=size
        )
        for suffix, target, size in versions
    )
    return "\n".join([usual, "#ifdef THREE_WIDTHS", *wider, "#endif\n"])


def _listed(parts: Sequence[Any]) -> Statement:
    return [x for part in parts for x in (", ", part)][1:]


def _slots(uses: Sequence[Sequence[Buffer]]) -> list[list[Buffer]]:
    """Buffers that are never in use together share a slot, if they are likely to be of a similar size."""

    def size(buffer: Buffer) -> int:
        return estimate(buffer.size) * buffer.dtype.itemsize

    last = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    slots: list[list[Buffer]] = []
    placed: set[Buffer] = set()
    for step, buffers in enumerate(uses):
        for buffer in [x for x in dict.fromkeys(buffers) if x not in placed]:
            free = [slot for slot in slots if last[slot[-1]] < step]
            if not free:
                slots += (free := [[]])
            min(free, key=lambda slot: abs(max(map(size, slot), default=0) - size(buffer))).append(buffer)
            placed.add(buffer)
    return slots
