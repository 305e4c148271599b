"""What one trace takes for granted about its flexible axes.

Our own code compares lengths all the time. A test for equality looks for a short cut or a mismatch, so two
different polynomials count as unequal. Any other answer that does not hold at all sizes becomes a
requirement, which the exported function checks when it runs.
"""

import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from devicerules_gpu.errors import Line, TracerError, users_line
from devicerules_gpu.sizes.polynomials import Factor, Polynomial

_TYPICAL, _LARGE = 1 << 10, 1 << 40
_ONE = Polynomial.of(1)


@dataclass
class Cases:
    """Where an expression has cases, the ones that a trace keeps to. They are the example's."""

    clamps: set[str] = field(default_factory=set)
    multiples: dict[str, int] = field(default_factory=dict)


class UnsettledError(BaseException):
    """A comparison comes out either way at large sizes. The trace must start again, with fewer cases."""


class Dimensions:
    def __init__(self, example: Mapping[str, int], cases: Cases, as_number: Callable[[Any], Any]) -> None:
        """`as_number` turns a size into a traced integer."""
        self.example, self._cases, self.as_number = dict(example), cases, as_number
        self.requirements: dict[Polynomial, Line] = {}
        """What must not be negative."""
        self.refusals: list[TracerError] = []
        """In case they are caught."""
        self.doubt: tuple[Polynomial, Line] | None = None
        """The last difference that was taken for nonzero, although it is zero in some cases."""
        self.is_estimating = False
        self._typical = {name: max(n, _TYPICAL + k) for k, (name, n) in enumerate(example.items())}
        draw = random.Random(0).randrange
        self._large = [{name: draw(_LARGE, 64 * _LARGE) for name in example} for _ in range(24)]

    def length(self, name: str) -> Polynomial:
        whole, multiple = Polynomial.of_factor(Factor(name)), self._cases.multiples.get(name, 1)
        rounded = whole.floored(multiple) * Polynomial.of(multiple)
        self.require(rounded - whole)
        return rounded

    @contextmanager
    def estimating(self) -> Iterator[None]:
        """For code that only chooses between equal ways. To it, a flexible length is long."""
        before, self.is_estimating = self.is_estimating, True
        try:
            yield
        finally:
            self.is_estimating = before

    def estimate(self, x: Polynomial) -> int:
        return x.at(self._typical)

    # What holds at all sizes

    def proves(self, x: Polynomial, depth: int = 3) -> bool:
        """That `x` is not negative."""
        if all(times > 0 for _, times in x.terms):
            return True
        if not depth or x.at(self.example) < 0:
            return False
        # A multiple of a fact must cancel the first negative term.
        monomial, times = next(term for term in x.terms if term[1] < 0)
        factors = {factor for each, _ in x.terms for factor in each}
        facts = [*self.requirements, *[fact for factor in factors for fact in factor.facts()]]
        shares = [(fact, dict(fact.terms).get(monomial, 0)) for fact in facts]
        return any(
            self.proves(x * Polynomial.of(-share) - fact * Polynomial.of(-times), depth - 1)
            for fact, share in shares
            if share < 0
        )

    def sign_of(self, x: Polynomial) -> bool | None:
        """Whether `x` is at least 0, if that is the same at all sizes."""
        return True if self.proves(x) else False if self.proves(-x - _ONE) else None

    def excess(self, x: Polynomial) -> Polynomial:
        """`max(x, 0)`."""
        if self.proves(x) or self.proves(-x):
            return x if self.proves(x) else Polynomial(())
        (monomial, times), rest = x.terms[0], Polynomial(x.terms[1:])
        if times < 0:
            return x + self.excess(-x)
        if times == len(monomial) == 1 and monomial[0].kind == "excess" and (rest.number or 0) < 0:
            return self.excess(monomial[0].inner + rest)
        if (text := f"max({x}, 0)") not in self._cases.clamps:
            return Polynomial.of_factor(Factor(text, "excess", x))
        is_positive = x.at(self.example) > 0 or (x.at(self.example) == 0 and self._holds_when_large(x))
        self.require(x if is_positive else -x)
        return x if is_positive else Polynomial(())

    # What is taken for granted

    def require(self, x: Polynomial) -> None:
        if not self.proves(x):
            self.requirements[x] = users_line()

    def is_at_least_zero(self, x: Polynomial) -> bool:
        if self.is_estimating:
            return self.estimate(x) >= 0
        if (known := self.sign_of(x)) is not None:
            return known
        holds = x.at(self.example) >= 0
        if not self._holds_when_large(needed := x if holds else -x - _ONE):
            raise self.refusal(f"This holds only while {requirement(needed)}", "Pass a larger example.")
        self.require(needed)
        return holds

    def is_zero(self, difference: Polynomial, of: Polynomial) -> bool:
        """`of` is one of the two sides."""
        if self.is_estimating or all(factor.kind == "dimension" for factor in difference.factors()):
            return False
        is_open = self._is_bounded(of) and any(difference.at(point) == 0 for point in self._large)
        if is_open or difference.at(self.example) == 0:
            self.doubt = difference, users_line()
        if is_open:
            raise UnsettledError
        return False

    def settle(self) -> bool:
        """Narrow the cases so that the doubt is gone from the next trace. False if that cannot be done."""
        if self.doubt is None or self.doubt[0].at(self.example):
            return False
        clamps, multiples = self._cases.clamps, self._cases.multiples
        before = len(clamps), dict(multiples)
        factors = set(self.doubt[0].factors())
        clamps |= {factor.text for factor in factors if factor.kind == "excess"}
        for factor in [x for x in factors if x.kind == "quotient" and len(clamps) == before[0]]:
            for name in {x.text for x in factor.inner.factors() if x.kind == "dimension"}:
                if self.example[name] % (finer := before[1].get(name, 1) * factor.divisor) == 0:
                    multiples[name] = finer
        return (len(clamps), multiples) != before

    def refusal(self, problem: str, fix: str, line: Line | None = None) -> TracerError:
        self.refusals.append(TracerError(f"export: {problem}.", fix, line))
        return self.refusals[-1]

    def _holds_when_large(self, x: Polynomial) -> bool:
        return any(x.at(point) >= 0 for point in self._large)

    def _is_bounded(self, x: Polynomial) -> bool:
        return all(abs(x.at(point)) < _LARGE >> 16 for point in self._large[:4])


def requirement(x: Polynomial) -> str:
    """`x >= 0`, as one would write it."""
    more = Polynomial(tuple([term for term in x.terms if term[1] > 0]))
    return f"{more - x} <= {more}" if more.number is not None else f"{more} >= {more - x}"
