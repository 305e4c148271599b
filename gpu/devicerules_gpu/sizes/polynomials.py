"""Whole numbers as polynomials in the lengths of flexible axes. Equal ones have equal terms."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Literal, TypeVar

T = TypeVar("T")

_ON_INTEGERS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "maximum": max,
}


@dataclass(frozen=True)
class Factor:
    """A dimension, `inner // divisor`, or `max(inner, 0)`. None is ever negative."""

    text: str
    kind: Literal["dimension", "quotient", "excess"] = field(default="dimension", compare=False)
    inner: Any = field(default=None, compare=False)
    divisor: int = field(default=1, compare=False)

    def facts(self) -> "list[Polynomial]":
        """What its definition keeps from being negative."""
        own = Polynomial.of_factor(self)
        if self.kind == "quotient":
            left = self.inner - own * Polynomial.of(self.divisor)
            return [left, Polynomial.of(self.divisor - 1) - left]
        if self.kind == "excess":
            return [own - self.inner, Polynomial(tuple([x for x in self.inner.terms if x[1] > 0])) - own]
        return []


Monomial = tuple[Factor, ...]


def _texts(monomial: Monomial) -> list[str]:
    return [factor.text for factor in monomial]


@dataclass(frozen=True)
class Polynomial:
    terms: tuple[tuple[Monomial, int], ...]
    """The highest degree first."""

    @staticmethod
    def of(number: int) -> "Polynomial":
        return Polynomial((((), number),) if number else ())

    @staticmethod
    def of_factor(factor: Factor) -> "Polynomial":
        return Polynomial((((factor,), 1),))

    @staticmethod
    def summed(terms: Iterator[tuple[Monomial, int]]) -> "Polynomial":
        totals: dict[Monomial, int] = {}
        for monomial, times in terms:
            totals[monomial] = totals.get(monomial, 0) + times
        kept = [term for term in totals.items() if term[1]]
        return Polynomial(tuple(sorted(kept, key=lambda term: (-len(term[0]), _texts(term[0])))))

    @property
    def number(self) -> int | None:
        """Its value, if that depends on nothing."""
        return None if self.terms and self.terms[0][0] else sum(times for _, times in self.terms)

    def factors(self) -> Iterator[Factor]:
        """All of them, also those within others."""
        for monomial, _ in self.terms:
            for factor in monomial:
                yield factor
                yield from factor.inner.factors() if factor.inner else ()

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return Polynomial.summed(iter(self.terms + other.terms))

    def __neg__(self) -> "Polynomial":
        return Polynomial(tuple([(monomial, -times) for monomial, times in self.terms]))

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return self + -other

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        return Polynomial.summed(
            (tuple(sorted(x + y, key=lambda factor: factor.text)), j * k)
            for x, j in self.terms
            for y, k in other.terms
        )

    def divided(self, divisor: "Polynomial") -> "Polynomial | None":
        """None unless it leaves no remainder at any size."""
        quotient, rest, (lowest, unit) = Polynomial(()), self, divisor.terms[0]
        while rest.terms:
            monomial, times = list(rest.terms[0][0]), rest.terms[0][1]
            if times % unit or any(lowest.count(x) > monomial.count(x) for x in lowest):
                return None
            for factor in lowest:
                monomial.remove(factor)
            step = Polynomial(((tuple(monomial), times // unit),))
            quotient, rest = quotient + step, rest - step * divisor
        return quotient

    def floored(self, divisor: int) -> "Polynomial":
        """`self // divisor`, for a positive one."""
        whole = Polynomial.summed((monomial, times // divisor) for monomial, times in self.terms)
        rest = self - whole * Polynomial.of(divisor)
        if rest.number is not None:
            return whole
        if (common := math.gcd(divisor, *[times for monomial, times in rest.terms if monomial])) > 1:
            return whole + Polynomial.summed((x, times // common) for x, times in rest.terms).floored(
                divisor // common
            )
        text = f"({rest.enclosed()} // {divisor})"
        return whole + Polynomial.of_factor(Factor(text, "quotient", rest, divisor))

    def folded(self, leaf: Callable[[int | str], T], apply: Callable[[str, T, T], T]) -> T:
        """Compute it in any arithmetic: `leaf` takes numbers and dimensions, and `apply` NumPy's names."""

        def of_factor(factor: Factor) -> T:
            if factor.kind == "dimension":
                return leaf(factor.text)
            name, other = ("floor_divide", factor.divisor) if factor.kind == "quotient" else ("maximum", 0)
            return apply(name, factor.inner.folded(leaf, apply), leaf(other))

        def of_term(monomial: Monomial, times: int) -> T:
            parts = [*([] if times == 1 and monomial else [leaf(times)]), *map(of_factor, monomial)]
            return reduce(lambda x, y: apply("multiply", x, y), parts)

        return reduce(lambda x, y: apply("add", x, y), [of_term(*term) for term in self.terms] or [leaf(0)])

    def at(self, lengths: Mapping[str, int]) -> int:
        return self.folded(
            lambda x: lengths[x] if isinstance(x, str) else x, lambda name, x, y: _ON_INTEGERS[name](x, y)
        )

    def enclosed(self) -> str:
        return f"({self})" if len(self.terms) > 1 else str(self)

    def __str__(self) -> str:
        text = ""
        for monomial, times in self.terms:
            parts = [str(abs(times))] * (abs(times) != 1 or not monomial) + _texts(monomial)
            text += f" {'-' if times < 0 else '+'} {' * '.join(parts)}"
        return text[3:] if text.startswith(" +") else f"-{text[3:]}" if text else "0"
