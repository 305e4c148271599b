"""A Swift package around the C, with no other dependency."""

from pathlib import Path

from devicerules.exporting.formats.c import Library, is_by_value, template
from devicerules.exporting.model import Model, Port, inexpressible
from devicerules.exporting.names import Names
from devicerules_gpu.dtypes import BFLOAT16, FLOAT16
from devicerules_gpu.sizes.dimensions import requirement

_KEYWORDS = frozenset(
    """Any Protocol Self Type any as associatedtype await break case catch class continue default defer
    deinit do else enum extension fallthrough false fileprivate for func guard if import in init inout
    internal is let nil operator precedencegroup private protocol public repeat rethrows return self some
    static struct subscript super switch throw throws true try typealias var where while""".split()
)
_TAKEN = frozenset("Swift Foundation Darwin Glibc Dispatch Builtin Tensor CallError call main".split())
"""Names that a module of ours cannot have."""


def write(model: Model, path: Path) -> None:
    module = Names((_KEYWORDS | _TAKEN).__contains__).claim(path.name)
    library = Library(model, module, "Swift")
    files = {
        "Package.swift": template("Package.swift", module=module),
        f"Sources/{module}/Call.swift": _wrapper(library, module),
        f"Sources/{module}Kernels/kernels.c": library.source(),
        f"Sources/{module}Kernels/include/kernels.h": library.header(),
    }
    for name, text in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(text)


def _scalar(port: Port) -> str:
    if (dtype := port.node.like.dtype) == BFLOAT16:
        raise inexpressible(
            "Swift", f"`{port.name}`, which is of bfloat16", None, "Cast it inside the function."
        )
    named = {"e": "Float16", "f": "Float", "d": "Double", "?": "Bool"}
    return named.get(dtype.char, f"{'U' * (dtype.kind == 'u')}Int{8 * dtype.itemsize}")


def _type(port: Port) -> str:
    return _scalar(port) if is_by_value(port) else f"Tensor<{_scalar(port)}>"


def _described(name: str, port: Port) -> str:
    return f"{name}: [{', '.join(map(str, port.lengths))}]"


def _wrapper(library: Library, module: str) -> str:
    model, prefix, count = library.model, library.prefix, len(library.model.inputs)
    ports = [*model.inputs, *model.outputs]
    names = Names(("inout", "var", "let", "self", "init").__contains__).claim_all(x.name for x in ports)
    results = [f"{name}: {_type(port)}" for name, port in zip(names[count:], model.outputs)]
    notes = [f"- {_described(name, port)}" for name, port in zip(names, ports)]
    needs = "".join(f" It requires {requirement(x)}." for x in model.dimensions.requirements)
    return template(
        "Call.swift",
        module=module,
        NAME=prefix.upper(),
        documentation="\n".join(f"/// {x}" for x in ["Takes", *notes[:count], "", "Gives", *notes[count:]]),
        parameters=", ".join(
            f"{name} _{k}: {_type(x)}" for k, (name, x) in enumerate(zip(names, model.inputs))
        ),
        result=f"({', '.join(results)})" if len(results) > 1 else _type(model.outputs[0]),
        body="\n".join(f"    {line}" for line in _body(library, names)),
        sizes=f"A flexible length is too large, or does not suit the function.{needs}",
    )


def _body(library: Library, names: list[str]) -> list[str]:
    """The arguments are named by their positions, so that none hides a name that is used here."""
    model, prefix, numbers = library.model, library.prefix, {x: k for k, x in enumerate(library.dimensions)}
    lines, arguments, results = [], [], []
    for dimension, j in numbers.items():
        k, axis = next(
            (k, a) for k, x in enumerate(model.inputs) for a, n in x.flexible.items() if n == dimension
        )
        lines.append(f"let n{j} = lengthOf(_{k}, {axis})")
    for k, port in enumerate(model.inputs):
        is_half = port.node.like.dtype == FLOAT16
        if is_by_value(port):
            arguments.append(f"_{k}" + ".bitPattern" * is_half)
            continue
        shape = ", ".join(f"n{numbers[n]}" if isinstance(n, str) else str(n) for n in port.lengths)
        lines.append(f'try requireShape(_{k}, [{shape}], "{_described(names[k], port)}")')
        arguments.append(f"_{k}.values" + ".map { $0.bitPattern }" * is_half)
    sizes = "".join(f"Int64(n{j}), " for j in numbers.values())
    lines += ["var bytes = 0", f"try requireSuccess({prefix}_workspace_bytes({sizes}&bytes))"]
    for k, port in enumerate(model.outputs):
        is_half = port.node.like.dtype == FLOAT16
        zero = "false" if _scalar(port) == "Bool" else f"{'UInt16' if is_half else _scalar(port)}(0)"
        shape = f"try shapeOf({len(port.node.shape)}) {{ {prefix}_output_shape({sizes}{k}, $0) }}"
        lines += [
            f"let shape{k} = {shape}",
            f"var out{k} = Tensor(repeating: {zero}, shape: shape{k}).values",
        ]
        arguments.append(f"&out{k}")
        results.append(f"Tensor(out{k}{'.map { Float16(bitPattern: $0) }' * is_half}, shape: shape{k})")
    return [
        *lines,
        "let workspace = UnsafeMutableRawPointer.allocate(byteCount: bytes, alignment: 16)",
        "defer { workspace.deallocate() }",
        f"try requireSuccess({prefix}_call({sizes}{', '.join(arguments)}, workspace, bytes))",
        f"return ({', '.join(results)})",
    ]
