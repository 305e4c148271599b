"""Primitives, and how a call of one finds its way through the transforms down to a device."""

import enum
import functools
import itertools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import numpy as np

from devicerules_gpu.devices import CPU, Device, device_of_type
from devicerules_gpu.devices.base import Spec, spec
from devicerules_gpu.errors import ArgumentTypeError, DeviceError, NoRuleError, TracerError
from devicerules_gpu.indexing import Index
from devicerules_gpu.shapes import Shape
from devicerules_gpu.sizes.size import Size

Value = Any
"""A device's array, a Python number, or a `Traced` that stands for an array. Values never change."""

Statics = tuple[Any, ...]
"""An operation's arguments that are no values, such as axes or a shape. Each operation has its own."""

Arguments = Sequence[Value]
"""An operation's operands, and then its statics."""

Saved = tuple[Value, ...]
"""What a pullback needs besides the cotangent."""

Formula = Callable[..., Value]
NUMBERS = (bool, int, float, complex, Size)


class Vocabulary:
    """The words of the rules. They are looked up at each use, so rules may refer to each other freely."""

    def __init__(self) -> None:
        self.rules: dict[str, Operation] = {}

    if TYPE_CHECKING:  # at run time these would slow every lookup

        def __getattr__(self, word: str) -> Formula: ...
        def __setattr__(self, word: str, meaning: Formula) -> None: ...

    def register(self, *modules: ModuleType) -> None:
        for module in modules:
            public = [x for name, x in vars(module).items() if not name.startswith("_")]
            self.define(*[x for x in public if isinstance(x, Operation)])

    def define(self, *operations: "Operation") -> None:
        for operation in operations:
            self.rules[operation.name], operation.is_built_in = operation, True
            setattr(self, operation.name, operation.apply)
            for k, part in enumerate(operation.parts):
                self.rules[part.name].whole = self.rules[part.name].whole or (operation, k)


class Table:
    """The same operations as objects, for a pass that treats one of them in its own way."""

    def __getattr__(self, name: str) -> "Operation":
        return vars(self).setdefault(name, op.rules[name])


op = Vocabulary()
table = Table()


class Level(Protocol):
    """One running transform. Of the levels among a call's operands, the deepest handles it."""

    depth: float
    open: bool

    def apply(self, operation: "Operation", arguments: Arguments) -> Value: ...


class Differentiating(Level, Protocol):
    """A level of either mode."""

    def follow_lengths(self) -> None: ...


next_depth = itertools.count(1).__next__


class Traced:
    """A value that belongs to a level. Its operators are the primitives, so formulas run on it unchanged."""

    __slots__ = ("level", "like")
    __array_ufunc__ = None
    __hash__ = object.__hash__

    level: Level
    like: Spec

    @property
    def shape(self) -> Shape:
        return self.like.shape

    def __neg__(self) -> Value:
        return op.negative(self)


class Radical(NamedTuple):
    """`factor * sqrt(square)`."""

    factor: Value
    square: Value


class Wrapper(Traced):
    """A value whose level has put it around one of the levels outside, or a device's array."""

    __slots__ = ("value",)

    value: Value


class Batched(Wrapper):
    """It stands for one example. Its value has them all, along the first axis."""

    __slots__ = ()

    def __init__(self, value: Value, level: Level) -> None:
        like = spec_of(value)
        self.value, self.level, self.like = value, level, like.with_shape(like.shape[1:])


class Differentiated(Wrapper):
    """A value that has a derivative at its level, in either mode."""

    __slots__ = ("radical",)

    level: Differentiating
    radical: Radical
    """Set only on a length: see `rules/lengths.py`."""


def innermost(x: Value) -> Value:
    """The device's array, or the graph's node, that holds the data of `x`."""
    while isinstance(x, Wrapper):
        x = x.value
    return x


def is_batched(x: Value) -> bool:
    return type(x) is Batched or (isinstance(x, Wrapper) and is_batched(x.value))


def carries_gradient(x: Value) -> bool:
    while type(x) is Batched:
        if not x.level.open:
            raise ended("vmap")
        x = x.value
    if isinstance(x, Differentiated) and not x.level.open:
        raise ended("a gradient")
    return isinstance(x, Differentiated)


def detached(x: Value) -> Value:
    """`x` with no derivative at any level."""
    return op.stop_gradient(x) if isinstance(x, Traced) or device_of_type(type(x)) else x


def _define_operator(method: str, word: str, reflected: bool = False) -> None:
    if reflected:
        setattr(Traced, f"__r{method}__", lambda self, other: getattr(op, word)(other, self))
    setattr(Traced, f"__{method}__", lambda self, other: getattr(op, word)(self, other))


ARITHMETIC = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide"}
COMPARISONS = {
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
}
for _method, _word in (ARITHMETIC | {"and": "bitwise_and", "or": "bitwise_or"}).items():
    _define_operator(_method, _word, reflected=True)
for _method, _word in COMPARISONS.items():
    _define_operator(_method, _word)


HOST_TYPES = frozenset({np.ndarray, np.float32, np.float64})
"""The commonest types of a value on the CPU."""


def spec_of(x: Value) -> Spec:
    if type(x) in HOST_TYPES:
        return spec(x.shape, x.dtype, CPU)
    if isinstance(x, Traced):
        return x.like
    device = device_of_type(type(x))
    if device is None:
        raise ArgumentTypeError(f"Expected an array, but got a {type(x).__name__}.")
    return device.spec(x)


def ended(transform: str) -> TracerError:
    return TracerError(
        f"A traced array was used after its call of {transform} had ended.",
        "It escaped through a global, a list or an attribute. Return it instead; has_aux=True allows that.",
    )


def mixed_devices(operation: str, devices: Sequence[Device]) -> DeviceError:
    names = list(dict.fromkeys(device.name for device in devices))
    target = next(name for name in names if name != "cpu")
    return DeviceError(
        f"{operation}: its arrays are on different devices: {' and '.join(names)}.",
        f'Nothing moves unasked. Use dr.to_device(x, "{target}"), or make the array with devicerules.numpy.',
    )


class Kind(enum.Enum):
    """How a result's elements follow from the operands'. Most passes need to know no more."""

    ELEMENTWISE = "elementwise"
    REDUCTION = "reduction"
    ALONG_AXIS = "along_axis"
    MATRIX = "matrix"
    VIEW = "view"
    COPY = "copy"
    GATHER = "gather"
    UPDATE = "update"
    COMPOSITE = "composite"
    """Its value is a formula of other operations."""
    SOURCE = "source"
    """It has no operands, and its last static is its result's spec."""
    CONTROL = "control"
    """Its static is a `Callee`, and its results are that function's."""
    LOOP = "loop"
    """Its static is a `Body`. Its operands are the carries, which are its results too, and then constants."""
    OPAQUE = "opaque"
    """Python code on the host, or a mark for a later replay."""


class Callee(NamedTuple):
    """A function of values that a level must not look into unasked."""

    run: Callable[..., Sequence[Value]]
    differentiated: Callable[["Callee", Differentiating, Sequence[Value]], Sequence[Value]]
    """Its results at a level that differentiates, from itself, the level and the operands."""


class Operation:
    """One row of the table: a primitive and its derivatives. A formula's parameters name what it saves.

    Its arguments are its operands, the integer arrays of its index if it has one, and its statics.
    """

    def __init__(
        self,
        name: str,
        form: Literal["elementwise", "linear", "general", "constant"],
        operands: tuple[str, ...],
        statics: tuple[str, ...] = (),
        value: Formula | None = None,
        pullbacks: tuple[Formula | None, ...] = (),
        pushforwards: tuple[Formula | None, ...] | None = None,
        variadic: bool = False,
        kind: Kind | str = Kind.ELEMENTWISE,
        combiner: str = "",
        shape: Callable[..., Shape] | None = None,
        dtype: str | None = None,
        parts: tuple["Operation", ...] = (),
    ) -> None:
        self.name, self.form, self.kind, self.variadic = name, form, Kind(kind), variadic
        self.operands, self.statics, self.value = operands, statics, value
        self.pullbacks, self.pushforwards = pullbacks, pushforwards
        self.combiner = combiner
        """How a reduction or an update joins two values."""
        self.shape, self.dtype = shape, dtype
        """Its result's, where its kind does not tell them."""
        self.parts = parts
        """If it has several results: the rule of each."""
        self.whole: tuple[Operation, int] | None = None
        """An operation that has this one's result among its own, and at which place."""
        self.original = self
        """What it does, if it is a twin that only manages memory in another way."""
        self.fallback: Formula | None = None
        """The value on a device that has no function of its own for it."""
        self.is_built_in = False
        self.has_partials = form == "elementwise"
        """Whether each pullback is the cotangent times a partial derivative, and so serves both modes."""
        self.has_index = self.kind in (Kind.GATHER, Kind.UPDATE)
        self.is_write = self.kind is Kind.UPDATE and form == "linear"
        self.saver = functools.cache(self._saver)
        """For a formula, a function from the arguments, the result and a position to what it saves."""
        self.apply = _dispatcher(self)

    def __repr__(self) -> str:
        return f"<operation {self.name}>"

    def __call__(self, *arguments: Value) -> Value:
        return self.apply(*arguments)

    def arity(self, arguments: Arguments) -> int:
        """How many of the arguments are values."""
        return len(arguments) - len(self.statics)

    def pullback(self, position: int) -> Formula | None:
        position = 0 if self.variadic else position
        return self.pullbacks[position] if position < len(self.pullbacks) else None

    def with_whole_index(self, arguments: Arguments) -> Arguments:
        """The arguments as formulas and devices take them: with the index's arrays inside it."""
        count, arity = len(self.operands), self.arity(arguments)
        if not self.has_index or count == arity:
            return arguments
        index = Index(arguments[arity].steps, tuple(arguments[count:arity]))
        return (*arguments[:count], index, *arguments[arity + 1 :])

    def native(self, device: Device) -> Formula:
        """The function that computes this primitive on a device's own arrays."""
        compute = self.value or device.native(self.name) or self.fallback
        if compute is None and self.whole:
            whole, k = self.whole[0].native(device), self.whole[1]
            return lambda *arguments: whole(*arguments)[k]
        if compute is None:
            raise NoRuleError(f"{self.name} is not available on the {device.name} device.")
        return compute

    def _saver(self, formula: Formula) -> Callable[[Arguments, Value, int], Saved]:
        """Written out as one expression, because it runs for every operation that is recorded."""
        sources = {"Ω": "result", "Ω1": "result[0]", "Ω2": "result[1]", "position": "position"}
        sources |= {name: f"arguments[{k - len(self.statics)}]" for k, name in enumerate(self.statics)}
        for k, name in enumerate(self.operands):
            operand = f"arguments[{'position' if self.variadic else k}]"
            sources |= {name: operand, f"{name}_like": f"like({operand}, result)"}
        needs = formula.__code__.co_varnames[1 : formula.__code__.co_argcount]
        saved = "".join(f"{sources[name]}, " for name in needs)
        return eval(f"lambda arguments, result, position: ({saved})", {"like": _like, "__name__": __name__})


def _like(operand: Value, result: Value) -> Spec:
    return spec_of(result).scalar if type(operand) in NUMBERS else spec_of(operand)


interceptors: list[Callable[[Operation, Device, Formula], Formula]] = []
"""Wrappers for the devices' functions. Call `forget_routes` after changing the list."""

_all_routes: list["_Routes"] = []


def forget_routes() -> None:
    for routes in _all_routes:
        routes.clear()


_Kinds = tuple[type, ...] | frozenset[type]


class _Routes(dict[type | _Kinds, Formula | None]):
    """By the types of an operation's operands: the device's function, or None if a level comes first."""

    def __init__(self, operation: Operation) -> None:
        self.operation = operation
        _all_routes.append(self)

    def __missing__(self, key: type | _Kinds) -> Formula | None:
        kinds = key if isinstance(key, (tuple, frozenset)) else (key,)
        self[key] = None if any(issubclass(k, Traced) for k in kinds) else _direct(self.operation, kinds)
        return self[key]


def _dispatcher(operation: Operation) -> Formula:
    """The primitive as a function. The others are `of_any`, written out for the commonest signatures."""
    routes, count, statics = _Routes(operation), len(operation.operands), len(operation.statics)
    distinct, has_index = frozenset if operation.variadic else tuple, operation.has_index

    def of_one(x: Value) -> Value:
        compute = routes[type(x)]
        return compute(x) if compute else x.level.apply(operation, (x,))

    def with_statics(x: Value, *rest: object) -> Value:
        compute = routes[type(x)]
        return compute(x, *rest) if compute else x.level.apply(operation, (x, *rest))

    def of_two(x: Value, y: Value) -> Value:
        compute = routes[type(x), type(y)]
        return compute(x, y) if compute else of_any(x, y)

    def of_a_part(x: Value, index: Index, *rest: Value) -> Value:
        if rest or index.arrays:
            return of_any(x, index, *rest)
        compute = routes[type(x)]
        return compute(x, index) if compute else x.level.apply(operation, (x, index))

    def into_a_part(x: Value, y: Value, index: Index, *rest: Value) -> Value:
        if not (rest or index.arrays):
            if compute := routes[type(x), type(y)]:
                return compute(x, y, index)
            if type(x) is type(y) and x.level is y.level:
                return x.level.apply(operation, (x, y, index))
        return of_any(x, y, index, *rest)

    def of_any(*arguments: Value) -> Value:
        arity = len(arguments) - statics
        if has_index and (index := arguments[arity]).arrays:
            arguments = (*arguments[:arity], *index.arrays, Index(index.steps), *arguments[arity + 1 :])
            arity += len(index.arrays)
        if compute := routes[distinct(map(type, arguments[:arity]))]:
            return compute(*arguments)
        top: Level | None = None
        for x in arguments[:arity]:
            if isinstance(x, Traced) and (top is None or x.level.depth > top.depth):
                top = x.level
        assert top is not None
        return top.apply(operation, arguments)

    if has_index and statics == 1:
        return of_a_part if count == 1 else into_a_part
    if has_index or operation.variadic or count not in (1, 2):
        return of_any
    return (with_statics if statics else of_one) if count == 1 else of_any if statics else of_two


def _direct(operation: Operation, kinds: _Kinds) -> Formula:
    if operation.kind in (Kind.SOURCE, Kind.CONTROL, Kind.LOOP, Kind.OPAQUE):
        return operation.native(CPU)
    arrays = [kind for kind in kinds if kind not in NUMBERS]
    if not arrays:
        compute = operation.native(CPU)
        return lambda *numbers: np.asarray(compute(*numbers)).item()
    devices = [device for kind in arrays if (device := device_of_type(kind))]
    if len(devices) < len(arrays):
        raise ArgumentTypeError(
            f"{operation.name}: expected arrays, but got {[kind.__name__ for kind in arrays]}."
        )
    if len(set(devices)) > 1:
        raise mixed_devices(public_name(operation), devices)
    compute = operation.native(devices[0])
    for wrap in interceptors:
        compute = wrap(operation, devices[0], compute)
    if operation.has_index and len(kinds) > len(operation.operands):
        return lambda *arguments: compute(*operation.with_whole_index(arguments))
    return compute


def public_name(operation: Operation) -> str:
    """What a user would call it."""
    return {Kind.GATHER: "indexing", Kind.UPDATE: "assignment"}.get(operation.kind, operation.name)
