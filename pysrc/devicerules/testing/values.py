"""The checks of a derivative's numbers. Each returns a remark, or raises `Concluded`."""

import numpy as np

from devicerules.testing import arrays, costs
from devicerules.testing.adapter import Function
from devicerules.testing.comparison import (
    Arrays,
    agrees,
    flat,
    largest,
    relative_tolerance,
    require_close,
    split_like,
    widened,
)
from devicerules.testing.differences import Estimate
from devicerules.testing.findings import Concluded, Verdict
from devicerules.testing.trial import Trial

_ELEMENTS = 48
"""Of a larger argument, this many elements are moved one at a time, and then all of them together."""
_DIFFERENCES = "finite differences"


def value(trial: Trial) -> None:
    outputs = trial.outputs
    if trial.reference is None or trial.conventions:  # another convention may change the function itself
        return
    for found, expected in zip(outputs, trial.reference(*map(widened, trial.args)), strict=True):
        require_close("The value", found, "NumPy", np.asarray(expected), 16 * trial.eps, trial.eps)


def gradient(trial: Trial) -> str:
    if trial.expected is not None:
        _against_expected(trial, trial.expected)
        return ""
    doubtful, tried = 0, 0
    for position, (name, found) in enumerate(zip(trial.chosen(trial.names), trial.gradients)):
        expected, doubt, unconjugated, count = _numeric_gradient(trial, position)
        hint = _hint(trial, agrees(found, unconjugated, doubt + trial.noise, trial.eps))
        what = f"The gradient for {name}"
        require_close(what, found, _DIFFERENCES, expected, doubt + trial.noise, trial.eps, hint)
        tried += count
        doubtful += count - _decisive(trial, doubt, max(largest(expected), largest(found)))
    if tried < sum(x.size for x in trial.gradients):
        slope, doubt = _weighted(trial.output_slope, flat(trial.weights))
        found = _inner(trial.gradients, trial.direction)
        allowed = doubt + _slack(trial, trial.gradients, trial.direction)
        require_close("The gradient along a direction", found, _DIFFERENCES, slope, allowed, trial.eps)
    return _remark(doubtful, tried)


def _against_expected(trial: Trial, expected: np.ndarray) -> None:
    found = trial.gradients[0]
    for reason, other in trial.conventions.items():
        if agrees(found, other, 0, trial.eps):
            raise Concluded(Verdict.CONVENTION, reason)
    require_close("The gradient", found, "derivation", expected, 0, trial.eps, _hint(trial, False))
    if trial.adapter.conjugated and np.iscomplexobj(found):
        raise Concluded(Verdict.CONVENTION, "A complex gradient is dL/dRe - i dL/dIm.")


def _numeric_gradient(trial: Trial, position: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """The gradient, its doubt, what a rule that forgot to conjugate would give, and how much was tried."""
    x, weights = trial.chosen(trial.args)[position], flat(trial.weights)
    expected, unconjugated = np.zeros_like(widened(x)), np.zeros_like(widened(x))
    doubt = np.full(x.shape, np.inf)
    elements = np.random.default_rng(3).permutation(x.size)[:_ELEMENTS]
    for element in elements:
        doubt.flat[element] = 0
        for unit in (1, 1j) if np.iscomplexobj(x) else (1,):
            direction = [np.zeros_like(y) for y in trial.direction]
            direction[position].flat[element] = unit
            column = trial.differences.along(flat(direction))
            slope, spread = _weighted(column, weights)
            expected.flat[element] += unit * slope
            unconjugated.flat[element] += np.conj(unit) * _weighted(column, weights.conj())[0]
            doubt.flat[element] += spread
    return expected, doubt, unconjugated, len(elements)


def _weighted(slope: Estimate, weights: np.ndarray) -> Estimate:
    spread = np.abs(weights) * slope.doubt
    doubt = min(np.sum(spread), 2 * np.sqrt(np.sum(spread**2)))
    return Estimate(np.asarray(np.vdot(weights, slope.value).real), np.asarray(doubt))


def _inner(first: Arrays, second: Arrays) -> np.ndarray:
    return np.asarray(np.vdot(flat(first), flat(second)).real)


def _slack(trial: Trial, first: Arrays, second: Arrays) -> float:
    """The error that the terms of an inner product may add up to."""
    terms = np.nan_to_num(np.abs(flat(first) * flat(second)), nan=0, posinf=0)
    return relative_tolerance(trial.eps) * float(np.linalg.norm(terms)) + trial.noise * terms.size**0.5


def _decisive(trial: Trial, doubt: np.ndarray, scale: float) -> int:
    step = trial.eps ** (1 / 3)
    around_zero = min(16 * trial.noise / step, step)  # zero is confirmed as far as rounding allows
    return int(np.sum(doubt <= 0.25 * scale + around_zero))


def _remark(doubtful: int, tried: int) -> str:
    reason = "a kink, the edge of the domain, or a slope that rounding hides"
    if doubtful == tried:
        raise Concluded(Verdict.NOT_APPLICABLE, f"Finite differences decide nothing here: {reason}.")
    return f"Finite differences cannot decide {doubtful} of {tried} elements: {reason}." if doubtful else ""


def _hint(trial: Trial, unconjugated: bool) -> str:
    if unconjugated:
        return "A conjugate is missing."
    if trial.conventions or not np.all(np.isfinite(flat(trial.gradients))):
        return ""
    if any(x.dtype.kind in "iu" and len(np.unique(x)) < x.size for x in trial.args):
        return (
            "An integer argument has repeated indices: are contributions overwritten where they should add?"
        )
    return ""


def _against_slope(trial: Trial, names: list[str], found: Arrays, likes: Arrays, slope: Estimate) -> None:
    doubts = split_like(slope.doubt + trial.noise, likes)
    for name, part, expected, doubt in zip(names, found, split_like(slope.value, likes), doubts, strict=True):
        require_close(name, part, _DIFFERENCES, expected, doubt, trial.eps)


def forward_mode(trial: Trial) -> None:
    tangents = trial.tangents(trial.f)
    if trial.expected is None:
        names = [f"The tangent of result {k}" for k in range(len(tangents))]
        _against_slope(trial, names, tangents, trial.outputs, trial.output_slope)
    forward, reverse = _inner(tangents, trial.weights), _inner(trial.gradients, trial.direction)
    allowed = _slack(trial, tangents, trial.weights) + _slack(trial, trial.gradients, trial.direction)
    if trial.conventions and not agrees(forward, reverse, allowed, trial.eps):
        for other in [trial.expected, *trial.conventions.values()]:
            if other is not None and agrees(
                forward, _inner([other], trial.direction[:1]), allowed, trial.eps
            ):
                raise Concluded(Verdict.CONVENTION, "The two modes follow different conventions.")
    require_close("The slope in forward mode", forward, "reverse mode", reverse, allowed, trial.eps)


def second_order(trial: Trial) -> str:
    if trial.expected is not None:
        _hessian(trial, lambda f: f)
        return ""
    gradients, slope = trial.differentiated(trial.loss, nested=True), trial.gradient_slope()
    along = trial.differentiated(trial.projection(gradients, trial.direction), nested=True)
    products = {"reverse over reverse": trial.download(along(*trial.upload(trial.args)))}
    remark = ""
    try:
        products["forward over reverse"] = trial.tangents(gradients)
    except Exception as error:
        if trial.adapter.verdict_on(error) is not Verdict.UNSUPPORTED:
            raise
        remark = "Forward over reverse is unsupported."
    for mode, found in products.items():
        names = [f"The Hessian-vector product for {name} ({mode})" for name in trial.chosen(trial.names)]
        _against_slope(trial, names, found, trial.chosen(trial.args), slope)
    return remark if np.isfinite(slope.doubt).any() else _remark(1, 1)


def _hessian(trial: Trial, wrap: Function) -> None:
    if trial.expected_hessian is None:
        raise Concluded(Verdict.NOT_APPLICABLE, "The case states no Hessian.")
    gradients = trial.differentiated(trial.loss, nested=True)
    rows = [
        wrap(trial.differentiated(lambda *xs, k=k: gradients(*xs)[0][k], nested=True))(
            *trial.upload(trial.args)
        )[0]
        for k in range(len(trial.expected_hessian))
    ]
    found = np.array(trial.download(rows))
    require_close("The Hessian", found, "derivation", trial.expected_hessian, trial.noise, trial.eps)


def compiled(trial: Trial) -> None:
    function = trial.adapter.compile(trial.differentiated(trial.loss))
    if function is None:
        raise Concluded(Verdict.NOT_APPLICABLE, "The adapter does not compile.")
    given = trial.upload(trial.args)
    gradients = function(*given)
    arrays.require_alike(trial, given, gradients)
    arrays.require_unchanged(trial, given)
    for name, found, eager in zip(trial.chosen(trial.names), trial.download(gradients), trial.gradients):
        require_close(f"The compiled gradient for {name}", found, "eager mode", eager, trial.noise, trial.eps)
    if trial.expected_hessian is not None:
        _hessian(trial, trial.adapter.compile)


def single_precision(trial: Trial) -> None:
    """The same gradient from single-precision arguments, where a stray constant would widen it."""
    if trial.eps > 1e-10:
        raise Concluded(Verdict.NOT_APPLICABLE, "The other checks ran in single precision.")
    single = trial.narrowed()
    arrays.require_alike(single, *single.run)
    if trial.adapter.counting() is not None:
        costs.stays_single(single)
    for name, found, double in zip(trial.chosen(trial.names), single.gradients, trial.gradients):
        what = f"The single-precision gradient for {name}"
        require_close(what, found, "double precision", double, single.noise, single.eps)
