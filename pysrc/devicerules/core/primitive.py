"""Primitives, and how a call of one finds its way through the transforms down to a device."""

import functools
import itertools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, Literal, Protocol

import numpy as np

from devicerules_gpu.devices import CPU, Device, device_of_type
from devicerules_gpu.devices.base import Spec, spec
from devicerules_gpu.errors import ArgumentTypeError, DeviceError, NoRuleError, TracerError
from devicerules_gpu.shapes import Shape

Value = Any
"""A device's array, a Python number, or a `Traced` that stands for an array. Values never change."""

Formula = Callable[..., Value]
NUMBERS = (bool, int, float, complex)


class Vocabulary:
    """The words of the rules. They are looked up at each use, so rules may refer to each other freely."""

    def __init__(self) -> None:
        self.rules: dict[str, Rule] = {}

    def register(self, *modules: ModuleType) -> None:
        self.define(*[rule for module in modules for rule in vars(module).values() if isinstance(rule, Rule)])

    def define(self, *rules: "Rule") -> None:
        for rule in rules:
            self.rules[rule.name] = rule
            setattr(self, rule.name, rule.apply)


op: Any = Vocabulary()


class Level(Protocol):
    """One running transform. Of the levels among a call's operands, the deepest handles it."""

    depth: float

    def apply(self, rule: "Rule", arguments: Sequence[Any]) -> Value: ...


next_depth = itertools.count(1).__next__


class Traced:
    """A value that belongs to a level. Its operators are the primitives, so formulas run on it unchanged."""

    __slots__ = ("level", "like")
    __array_ufunc__ = None
    __hash__ = object.__hash__

    level: Any
    like: Spec

    @property
    def shape(self) -> Shape:
        return self.like.shape

    def __neg__(self) -> Value:
        return op.negative(self)


class Differentiated(Traced):
    """A value that has a derivative at its level, in either mode."""

    __slots__ = ("radical", "value")

    value: Value
    radical: Any
    """Set only on a length: see `lengths`."""


def carries_gradient(x: Value) -> bool:
    if isinstance(x, Differentiated) and not x.level.open:
        raise ended("a gradient")
    return isinstance(x, Differentiated)


def detached(x: Value) -> Value:
    """`x` with no derivative at any level."""
    while carries_gradient(x):
        x = x.value
    return device.stopped(x) if (device := device_of_type(type(x))) else x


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


_HOST_TYPES = frozenset({np.ndarray, np.float32, np.float64})


def spec_of(x: Value) -> Spec:
    if type(x) in _HOST_TYPES:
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


class Rule:
    """A primitive with its derivatives. The parameter names of a formula say what it needs saved."""

    def __init__(
        self,
        name: str,
        form: Literal["elementwise", "linear", "general"],
        operands: tuple[str, ...],
        statics: tuple[str, ...] = (),
        value: Formula | None = None,
        pullbacks: tuple[Formula | None, ...] = (),
        pushforwards: tuple[Formula | None, ...] | None = None,
        variadic: bool = False,
    ) -> None:
        self.name, self.form, self.operands, self.statics = name, form, operands, statics
        self.value, self.pullbacks, self.pushforwards, self.variadic = (
            value,
            pullbacks,
            pushforwards,
            variadic,
        )
        self.fallback: Formula | None = None
        """The value on a device that has no function of its own for it."""
        self.elementwise = form == "elementwise"
        self.differentiable = any(pullbacks)
        self.saver = functools.cache(self._saver)
        self.savers = [formula and self.saver(formula) for formula in pullbacks]
        """For each pullback, a function from the arguments, the result and a position to what it saves."""
        self.apply = _dispatcher(self)

    def __repr__(self) -> str:
        return f"<rule {self.name}>"

    def __call__(self, *arguments: Any) -> Value:
        return self.apply(*arguments)

    def arity(self, arguments: Sequence[Any]) -> int:
        """How many of the arguments are operands."""
        return len(arguments) - len(self.statics)

    def has_derivative(self, position: int) -> bool:
        return self.differentiable and self.pullbacks[0 if self.variadic else position] is not None

    def native(self, device: Device) -> Formula:
        """The function that computes this primitive on a device's own arrays."""
        compute = self.value or device.native(self.name) or self.fallback
        if compute is None:
            raise NoRuleError(f"{self.name} is not available on the {device.name} device.")
        return compute

    def _saver(self, formula: Formula) -> Callable[[Sequence[Any], Value, int], tuple[Any, ...]]:
        """Written out as one expression, because it runs for every operation that is recorded."""
        sources = {"Ω": "result", "position": "position"}
        sources |= {name: f"arguments[{k - len(self.statics)}]" for k, name in enumerate(self.statics)}
        for k, name in enumerate(self.operands):
            operand = f"arguments[{'position' if self.variadic else k}]"
            sources |= {name: operand, f"{name}_like": f"like({operand}, result)"}
        needs = formula.__code__.co_varnames[1 : formula.__code__.co_argcount]
        saved = "".join(f"{sources[name]}, " for name in needs)
        return eval(f"lambda arguments, result, position: ({saved})", {"like": _like, "__name__": __name__})


def _like(operand: Value, result: Value) -> Spec:
    if type(operand) is np.ndarray:
        return spec(operand.shape, operand.dtype, CPU)
    return spec_of(result).scalar if type(operand) in NUMBERS else spec_of(operand)


interceptors: list[Callable[[Rule, Device, Formula], Formula]] = []
"""Wrappers for the devices' functions. Call `forget_routes` after changing the list."""

_all_routes: list[dict[Any, Formula]] = []


def forget_routes() -> None:
    for routes in _all_routes:
        routes.clear()


def _dispatcher(rule: Rule) -> Formula:
    """The primitive as a function. Its operands' types decide the route, so each is found only once."""
    statics = len(rule.statics)

    def through_levels(*arguments: Any) -> Value:
        top: Level | None = None
        for x in arguments[: len(arguments) - statics]:
            if isinstance(x, Traced) and (top is None or x.level.depth > top.depth):
                top = x.level
        return top.apply(rule, arguments)  # type: ignore[union-attr]

    def through_its_level(*arguments: Any) -> Value:
        return arguments[0].level.apply(rule, arguments)

    traced = through_its_level if len(rule.operands) == 1 and not rule.variadic else through_levels

    class Routes(dict[Any, Formula]):
        def __missing__(self, key: Any) -> Formula:
            kinds = key if isinstance(key, (tuple, frozenset)) else (key,)
            self[key] = traced if any(issubclass(k, Traced) for k in kinds) else _direct(rule, kinds)
            return self[key]

    routes = Routes()
    _all_routes.append(routes)
    if len(rule.operands) > 2 or rule.variadic:
        return lambda *arguments: routes[frozenset(map(type, arguments[: len(arguments) - statics]))](
            *arguments
        )
    if len(rule.operands) == 2:
        if statics:
            return lambda x, y, *rest: routes[type(x), type(y)](x, y, *rest)
        return lambda x, y: routes[type(x), type(y)](x, y)
    return (lambda x, *rest: routes[type(x)](x, *rest)) if statics else lambda x: routes[type(x)](x)


def _direct(rule: Rule, kinds: Any) -> Formula:
    arrays = [kind for kind in kinds if kind not in NUMBERS]
    if not arrays:
        compute = rule.native(CPU)
        return lambda *numbers: np.asarray(compute(*numbers)).item()
    devices = [device for kind in arrays if (device := device_of_type(kind))]
    if len(devices) < len(arrays):
        raise ArgumentTypeError(
            f"{rule.name}: expected arrays, but got {[kind.__name__ for kind in arrays]}."
        )
    if len(set(devices)) > 1:
        raise mixed_devices(rule.name, devices)
    compute = rule.native(devices[0])
    for wrap in interceptors:
        compute = wrap(rule, devices[0], compute)
    return compute


def public_name(word: str) -> str:
    """What a user would call this primitive."""
    return (
        "indexing" if word == "getindex" else "assignment" if word.endswith(("index", "in_place")) else word
    )
