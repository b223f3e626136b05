"""Indices as sums of bounded terms. Reshapes then cancel, and most divisions and range checks vanish."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple


class Term(NamedTuple):
    text: str  # An int in C,
    top: int  # from 0 to this.
    rest_of: tuple["Index", int] | None = None  # The division of which it is the remainder.


@dataclass(frozen=True)
class Index:
    offset: int = 0
    terms: tuple[tuple[Term, int], ...] = ()  # With their positive factors.

    @staticmethod
    def variable(text: str, top: int) -> "Index":
        return Index(0, ((Term(text, top), 1),) if top > 0 else ())

    @property
    def top(self) -> int:
        return self.offset + sum(term.top * factor for term, factor in self.terms)

    def __add__(self, other: "Index | int") -> "Index":
        if not isinstance(other, Index):
            return Index(self.offset + int(other), self.terms)
        factors = Counter(dict(self.terms)) + Counter(dict(other.terms))
        return Index(self.offset + other.offset, tuple(sorted(factors.items(), key=lambda item: item[0][:2])))

    def __mul__(self, factor: int) -> "Index":
        factor = int(factor)
        return Index(self.offset * factor, tuple((term, old * factor) for term, old in self.terms if factor))

    def __divmod__(self, divisor: int) -> tuple["Index", "Index"]:
        quotient = Index(self.offset // divisor, tuple((t, f // divisor) for t, f in self.terms if not f % divisor))
        rest = Index(self.offset % divisor, tuple((t, f) for t, f in self.terms if f % divisor))
        if rest.top < divisor:
            return quotient, rest
        remainder = Term(f"rest({rest}, {divisor})", divisor - 1, (rest, divisor))
        return quotient + Index(0, ((_quotient(rest, divisor), 1),)), Index(0, ((remainder, 1),))

    def minus(self, number: int, top: int) -> "Index":
        """For where the difference is known to lie from 0 to `top`."""
        return self + -number if self.offset >= number else Index.variable(f"({self} - {number})", top)

    def mirrored(self, top: int) -> "Index":
        return Index.variable(f"({top} - {self})", top) if self.terms else Index(top - self.offset)

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        parts = [term.text if factor == 1 else f"{term.text} * {factor}" for term, factor in self.terms]
        parts += [str(self.offset)] if self.offset or not parts else []
        return parts[0] if len(parts) == 1 else f"({' + '.join(parts)})"


def _quotient(dividend: Index, divisor: int) -> Term:
    return Term(f"quotient({dividend}, {divisor})", dividend.top // divisor)


def coordinates(index: Index, shape: Sequence[int]) -> list[Index]:
    """Of the element at a flat index."""
    found = [Index()] * len(shape)
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    for axis in reversed(axes[1:]):
        index, found[axis] = divmod(index, shape[axis])
    for axis in axes[:1]:
        found[axis] = index
    return found


def flat(place: Sequence[Index], shape: Sequence[int]) -> Index:
    """The flat index of coordinates. An axis of one entry is broadcast."""
    index = Index()
    for coordinate, size in zip(place, shape, strict=True):
        index = index * size + coordinate if size > 1 else index
    return _rejoined(index)


def _rejoined(index: Index) -> Index:
    """With `x` for each `quotient(x, n) * n + rest(x, n)`."""
    factors = dict(index.terms)
    for term, factor in index.terms:
        if term.rest_of and factors.get(quotient := _quotient(*term.rest_of)) == factor * term.rest_of[1]:
            others = tuple(item for item in index.terms if item[0] not in (term, quotient))
            return _rejoined(Index(index.offset, others) + term.rest_of[0] * factor)
    return index
