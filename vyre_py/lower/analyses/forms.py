"""An integer in every invocation of a workgroup at once: what is known in each, plus multiples of unknowns.

`row * n + column`, for a launch argument `n`, is the known columns plus `n` times the known rows. Where there are
unknowns, a sum is taken not to wrap. So forms serve to judge speed, and no answer may depend on one.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from ..ir import Type

#: A number for each invocation in launch order, or a single one that they all have.
Lanes = tuple[int, ...]
#: Bit i stands for invocation i.
Mask = int

#: A sum of more unknowns becomes one, which bounds the work for each op.
_MAX_TERMS = 8
#: Anything larger is a hash rather than an index, and does wrap.
_MAX_INDEX = 2**24


class Spread(IntEnum):
    """Which invocations agree on a value."""

    WORKGROUP = 0
    SUBGROUP = 1
    #: None need, because it depends on their ids.
    LANE = 2
    #: None need, because each read its own from memory.
    DATA = 3


@dataclass(eq=False, slots=True)
class Symbol:
    spread: Spread
    #: Whether it counts up from zero, as a workgroup's id does.
    is_count: bool = False
    #: For a bool: where it can be true, and where it certainly is.
    may: Mask = -1
    must: Mask = 0


class Form(NamedTuple):
    known: Lanes
    #: Each unknown with its factor.
    terms: frozenset[tuple[Symbol, Lanes]] = frozenset()

    @property
    def constant(self) -> int | None:
        return self.known[0] if len(self.known) == 1 and not self.terms else None

    @property
    def step(self) -> int:
        """The unknown part is a multiple of this."""
        return math.gcd(*(math.gcd(*factor) for _, factor in self.terms))


ZERO = Form((0,))


def compact(numbers: Iterable[int]) -> Lanes:
    lanes = tuple(numbers)
    return lanes[:1] if lanes.count(lanes[0]) == len(lanes) else lanes


def widen(lanes: Lanes, count: int) -> Lanes:
    return lanes * count if len(lanes) == 1 else lanes


@functools.lru_cache(maxsize=512)
def each_lane(combine: Callable[[int, int], int], a: Lanes, b: Lanes) -> Lanes:
    return compact(map(combine, widen(a, len(b)), widen(b, len(a))))


def mask_of(flags: Lanes) -> Mask:
    return -bool(flags[0]) if len(flags) == 1 else int("".join(["01"[bool(flag)] for flag in flags[::-1]]), 2)


def _form(known: Lanes, terms: Iterable[tuple[Symbol, Lanes]]) -> Form:
    factors: dict[Symbol, Lanes] = {}
    for symbol, factor in terms:
        factors[symbol] = each_lane(operator.add, factors[symbol], factor) if symbol in factors else factor
    return Form(known, frozenset(term for term in factors.items() if term[1] != (0,)))


def _mapped(x: Form, change: Callable[[Lanes], Lanes]) -> Form:
    return _form(change(x.known), ((symbol, change(factor)) for symbol, factor in x.terms))


def add(x: Form, y: Form) -> Form:
    return _form(each_lane(operator.add, x.known, y.known), (*x.terms, *y.terms))


def scale(x: Form, by: Lanes) -> Form:
    return _mapped(x, lambda lanes: each_lane(operator.mul, lanes, by))


def subtract(x: Form, y: Form) -> Form:
    return add(x, scale(y, (-1,)))


def wrap(x: Form, type_: Type) -> Form:
    """With every number as the signed value of its bits."""

    def signed(lanes: Lanes) -> Lanes:
        fits = -type_.sign <= min(lanes) and max(lanes) < type_.sign
        return lanes if fits else compact(type_.signed(number & type_.mask) for number in lanes)

    return _mapped(x, signed)


def split(x: Form, unit: int) -> tuple[Form, Lanes]:
    """The quotient and the remainder, for a unit that divides `x.step`."""
    quotient = _mapped(x, lambda lanes: each_lane(operator.floordiv, lanes, (unit,)))
    return quotient, each_lane(operator.mod, x.known, (unit,))


def is_index(x: Form) -> bool:
    return max(map(abs, x.known)) < _MAX_INDEX and all(min(f) >= 0 and max(f) < _MAX_INDEX for _, f in x.terms)


def is_at_least_known(x: Form) -> bool:
    """Whether its unknown part cannot be negative."""
    return is_index(x) and all(symbol.is_count for symbol, _ in x.terms)


def bounds(condition: Form) -> tuple[Mask, Mask]:
    """Where a bool can be true, and where it certainly is."""
    for symbol, _ in condition.terms:
        return symbol.may, symbol.must
    mask = mask_of(condition.known)
    return mask, mask


class Unknowns:
    """Names what cannot be worked out, so that computing it twice gives the same symbol."""

    def __init__(self, subgroup_size: int) -> None:
        self._width = subgroup_size
        self._symbols: dict[Hashable, Symbol] = {}

    def spread(self, *forms: Form) -> Spread:
        parts = [self._spread(form.known) for form in forms]
        parts += [max(symbol.spread, self._spread(factor)) for form in forms for symbol, factor in form.terms]
        return max(parts, default=Spread.WORKGROUP)

    def _spread(self, lanes: Lanes) -> Spread:
        if len(lanes) == 1:
            return Spread.WORKGROUP
        is_even = all(len(set(lanes[at : at + self._width])) == 1 for at in range(0, len(lanes), self._width))
        return Spread.SUBGROUP if is_even else Spread.LANE

    def named(self, key: Hashable, symbol: Symbol, step: int = 1) -> Form:
        """`step` times the symbol, or times the one that had this key before."""
        return Form((0,), frozenset([(self._symbols.setdefault(key, symbol), (step,))]))

    def result(self, operation: Hashable, *operands: Form, step: int = 1) -> Form:
        """Of a pure operation, of which nothing is known but that `step` divides it."""
        return self.named((operation, operands, step), Symbol(self.spread(*operands)), step)

    def multiply(self, x: Form, y: Form) -> Form:
        products = [
            scale(self.named(frozenset((a, b)), Symbol(max(a.spread, b.spread))), each_lane(operator.mul, p, q))
            for a, p in x.terms
            for b, q in y.terms
        ]
        return functools.reduce(add, products, add(scale(x, y.known), scale(Form((0,), y.terms), x.known)))

    def bounded(self, x: Form) -> Form:
        if len(x.terms) <= _MAX_TERMS:
            return x
        return add(Form(x.known), self.result("sum", Form((0,), x.terms), step=x.step))
