"""x to the power y. The exponential magnifies the logarithm's error, so that is worked out in twice the precision."""

from __future__ import annotations

import math
from typing import NamedTuple

from .. import opcodes as k
from ..expr import Expr
from .exponential import clamped, logarithm_parts, nearest_integer, scaled, where_defined
from .formats import known, pieces, polynomial


class _Pair(NamedTuple):
    """The sum of a float and a far smaller one."""

    high: Expr
    low: Expr

    def times(self, other: _Pair | Expr) -> _Pair:
        factor = other.high if isinstance(other, _Pair) else other
        high = self.high * factor
        low = self.low.fma(factor, self.high.fma(factor, -high))
        return _Pair(high, self.high.fma(other.low, low) if isinstance(other, _Pair) else low)

    def plus(self, smaller: _Pair | Expr) -> _Pair:
        high, low = _sum(self.high, smaller.high if isinstance(smaller, _Pair) else smaller)
        return _Pair(high, low + (self.low + smaller.low if isinstance(smaller, _Pair) else self.low))


def _sum(larger: Expr, smaller: Expr) -> _Pair:
    """Exact, also where `larger` is zero."""
    high = larger + smaller
    return _Pair(high, larger - high + smaller)


def _constant(name: str, like: Expr, factor: int = 1) -> _Pair:
    return _Pair(*(like.constant(piece * factor) for piece in pieces(name, like)[:2]))


def _log2(size: Expr) -> _Pair:
    """ln(1 + f) is 2 atanh(s), where s = f / (2 + f)."""
    exponent, f = logarithm_parts(size)
    divisor = _sum(f.constant(2), f)
    inverse = 1 / divisor.high
    quotient = f * inverse
    s = _Pair(quotient, (-quotient).fma(divisor.low, (-quotient).fma(divisor.high, f)) * inverse)
    square = s.times(s)
    series = _constant("third", size).plus(polynomial("atanh", square.high) * square.high)
    fraction = s.plus(square.times(s).times(series)).times(_constant("log2e", size, 2))
    total = _sum(exponent, fraction.high)
    return _Pair(where_defined(size, total.high), total.low + fraction.low)


def _exp2(x: _Pair) -> Expr:
    """Rounds once, at the end, so that a power that a float can hold comes out exactly."""
    high = clamped(x.high, 1)
    whole, exponent = nearest_integer(high, 1)
    rest = _sum(high - whole, high.equals(x.high).select(x.low, 0)).times(_constant("ln2", high))
    tail = (polynomial("exp", rest.high) * rest.high).fma(rest.high, rest.low.fma(rest.high, rest.low))
    total = _sum(high.constant(1), rest.high)
    return scaled(total.high + (total.low + tail), exponent)


def multiplied(x: Expr, exponent: int) -> Expr:
    result = x if exponent else x.constant(1)
    for digit in f"{exponent:b}"[1:]:
        result = result * result * x if digit == "1" else result * result
    return result


def with_special_cases(x: Expr, y: Expr, of_size: Expr) -> Expr:
    """C's `pow`, given 2^(y log2|x|)."""
    is_whole, half = y.apply(k.TRUNC).equals(y), y * 0.5
    is_odd = is_whole & ~half.apply(k.TRUNC).equals(half)
    magnitude = (y.equals(0) | abs(x).equals(1)).select(1, of_size)
    signed = is_odd.select(magnitude.apply(k.COPYSIGN, x), magnitude)
    return ((x < 0) & (x > -math.inf) & ~is_whole).select(math.nan, signed)


def power(x: Expr, y: Expr) -> Expr:
    exponent = known(y)
    if exponent in (0, 1, 2, 3):  # two roundings stay within 2 ulp
        return multiplied(x, int(exponent))
    if exponent == -1:
        return 1 / x
    return with_special_cases(x, y, _exp2(_log2(abs(x)).times(y)))
