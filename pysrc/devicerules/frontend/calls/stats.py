"""From a distribution of SciPy's, frozen or not, or from one of its methods, to our formulas."""

import inspect
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

import scipy.stats

from devicerules.frontend.calls.arrays import tracers_in
from devicerules.frontend.calls.relays import relayed
from devicerules.frontend.scipy.stats import continuous, discrete, families, multivariate
from devicerules.numpy._composing import composition, xp
from devicerules.numpy._padded import Padded, elementwise
from devicerules_gpu.errors import ArgumentTypeError

Function = Callable[..., Any]

_FAMILIES = {
    type(getattr(scipy.stats, k)): (k, x) for k, x in (continuous.FAMILIES | discrete.FAMILIES).items()
}
_DENSITIES = {type(getattr(scipy.stats, f.__name__)): f for f in multivariate.DENSITIES}
_FROZEN = {f"{f.__name__}_frozen": f for f in multivariate.DENSITIES}
_KEYWORD = inspect.Parameter.POSITIONAL_OR_KEYWORD


class Frozen:
    """A distribution with traced parameters."""

    def __init__(self, dist: Any, args: tuple[Any, ...], kwds: dict[str, Any]) -> None:
        self.dist, self.args, self.kwds = dist, args, {k: x for k, x in kwds.items() if k != "seed"}

    def __getattr__(self, name: str) -> Function:
        if name.startswith("_"):
            raise AttributeError(name)
        method = relayed(getattr(self.dist, name), _twin(self.dist, name))
        return lambda *arguments, **options: method(*arguments, *self.args, **options, **self.kwds)


def stand_in_for(function: Any) -> Function | None:
    if type(function) in _FAMILIES or type(function) in _DENSITIES:
        return lambda *args, **kwds: (
            Frozen(function, args, kwds) if tracers_in([args, kwds]) else function(*args, **kwds)
        )
    if type(function) is not MethodType:
        return None
    owner, name = function.__self__, function.__name__
    dist, args, kwds = _thawed(owner)
    if (twin := _twin(dist, name)) is None:
        return None
    return relayed(
        function, lambda *given, **options: twin(*given, *args, **options, **kwds), prefers_library=True
    )


def _thawed(owner: Any) -> tuple[Any, Any, dict[str, Any]]:
    if isinstance(owner, scipy.stats.distributions.rv_frozen):
        return owner.dist, owner.args, owner.kwds
    if density := _FROZEN.get(type(owner).__name__):
        names = multivariate.DENSITIES[density].split()
        return getattr(scipy.stats, density.__name__), [getattr(owner, name) for name in names], {}
    return owner, (), {}


def _placed(x: Any) -> Any:
    """Parameters come from the host, whatever the device."""
    is_other = x is None or issubclass(type(x), (int, float, Padded, scipy.stats.Covariance))
    return x if is_other else xp.asarray(x)


def _twin(dist: Any, method: str) -> Function | None:
    if (density := _DENSITIES.get(type(dist))) and method in ("pdf", "logpdf", "pmf", "logpmf"):

        def of_several(*arguments: Any, **options: Any) -> Any:
            found = composition(density)(
                *map(_placed, arguments), **{k: _placed(x) for k, x in options.items()}
            )
            return found if method.startswith("log") else xp.exp(found)

        return of_several
    name, family = _FAMILIES.get(type(dist), ("", None))
    if family is None or not families.has(family, method) or (name == "vonmises" and dist.name != name):
        return None
    is_discrete = name in discrete.FAMILIES
    required = ["q" if method in ("ppf", "isf") else "k" if is_discrete else "x"]
    required += (dist.shapes or "").replace(",", " ").split()
    optional = {"loc": 0} if is_discrete else {"loc": 0, "scale": 1}
    signature = inspect.Signature(
        [
            inspect.Parameter(k, _KEYWORD, default=optional.get(k, inspect.Parameter.empty))
            for k in (*required, *optional)
        ]
    )

    def of_one(*arguments: Any, **options: Any) -> Any:
        try:
            given = {"loc": 0, "scale": 1} | signature.bind(*arguments, **options).arguments
        except TypeError as error:
            raise ArgumentTypeError(f"{name}.{method}: {error}.") from None
        values = [_placed(given[k]) for k in (required[0], "loc", "scale", *required[1:])]
        return elementwise(name, partial(families.evaluate, f"{name}.{method}", family, is_discrete), values)

    return of_one
