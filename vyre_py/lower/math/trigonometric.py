"""The circular functions and their inverses, accurate over the whole range."""

from __future__ import annotations

import math

from .. import opcodes as k
from ..builder import Values
from ..expr import Expr
from ..ir import I32, I64
from .coefficients import QUARTER_PI, TWO_OVER_PI
from .formats import format_of, odd_polynomial, pieces, polynomial, power_of_two, with_sign_of

#: Up to here, three pieces of pi / 2 leave an accurate remainder.
_MODERATE = {32: 2.0**16, 64: 2.0**30}
_ASIN_SWITCH = 0.6


def _reduce(size: Expr) -> tuple[Expr, Expr]:
    """(q, r) with size = q pi/2 + r and |r| about pi/4 at most. Only the low two bits of q are kept."""
    b = size.builder
    is_huge = size > _MODERATE[size.type.bits]
    quadrant, rest = b.if_(is_huge.value, lambda: _reduce_huge(size), lambda: _reduce_moderate(size))
    return Expr(b, quadrant), Expr(b, rest)


def _reduce_moderate(size: Expr) -> Values:
    """Cody and Waite's method."""
    turns, rest = (size * (2 / math.pi)).apply(k.RINT), size
    for piece in pieces("half_pi", size):
        rest = turns.fma(-piece, rest)
    return turns.to(k.F2S, I32).value, rest.value


def _low_word(x: Expr) -> Expr:
    return x.apply(k.NARROW) if x.type is I64 else x


def _shift_pair(high: Expr, low: Expr, count: Expr) -> Expr:
    """The high word of a double word shifted left. It takes two steps, as a count may not reach the width."""
    return high << count | low >> 1 >> (count ^ high.type.bits - 1)


def _reduce_huge(size: Expr) -> Values:
    """Payne and Hanek's method: multiply by just those bits of 2/pi that can reach the result, in integers."""
    width, fraction_bits, bias, *_ = format_of(size)
    bits = size.as_bits()
    mantissa = bits << width - 1 - fraction_bits | bits.type.sign
    start = _low_word(bits >> fraction_bits) - (bias + 1)
    first_word, table = start >> width.bit_length() - 1, TWO_OVER_PI[width]
    words = [bits.constant(word) for word in table[:4]]
    for position in range(1, len(table) - 3):
        is_here = first_word.equals(position)
        words = [is_here.select(table[position + i], word) for i, word in enumerate(words)]
    top, middle, bottom = (_shift_pair(words[i], words[i + 1], start & width - 1) for i in range(3))

    partial = mantissa * middle
    low = partial + mantissa.apply(k.UMULH, bottom)
    high = mantissa * top + mantissa.apply(k.UMULH, middle) + (low < partial).select(bits.constant(1), 0)
    # Two bits count quarter turns. The rest, read as signed, is the way from the nearest one.
    quadrant = high + (1 << width - 3) >> width - 2
    high, low = high << 2 | low >> width - 2, low << 2
    sign = high.apply(k.SSHR, width - 1)
    high, low = high ^ sign, low ^ sign
    zeros = high.apply(k.CLZ) & width - 1
    magnitude = _shift_pair(high, low, zeros).apply(k.UMULH, QUARTER_PI[width]).to(k.U2F, size.type)
    rest = magnitude * power_of_two(1 - width - (zeros.apply(k.ZEXT) if width == 64 else zeros), size.type)
    rest = sign.equals(0).select(rest, -rest)
    return _low_word(quadrant).value, size.fma(0, rest).value  # infinity times zero is the NaN that is due


def _sine(quadrant: Expr, rest: Expr) -> Expr:
    square = rest * rest
    cosine = polynomial("cos", square).fma(square, 1)
    wave = (quadrant & 1).equals(0).select(odd_polynomial("sin", rest, square), cosine)
    return (quadrant & 2).equals(0).select(wave, -wave)


def _odd_in(x: Expr, of_size: Expr) -> Expr:
    return (of_size.as_bits() ^ x.as_bits() & x.type.sign).to(k.BITCAST, x.type)


def sin(x: Expr) -> Expr:
    return _odd_in(x, _sine(*_reduce(abs(x))))


def cos(x: Expr) -> Expr:
    quadrant, rest = _reduce(abs(x))
    return _sine(quadrant + 1, rest)


def tan(x: Expr) -> Expr:
    quadrant, rest = _reduce(abs(x))
    square = rest * rest
    excess = polynomial("tan", square) * square
    slope = excess.fma(rest, rest)
    # One Newton step takes back what the slope and its reciprocal each lost in rounding.
    lost, inverse = excess.fma(rest, rest - slope), -1 / slope
    inverse = inverse.fma(inverse.fma(lost, inverse.fma(slope, 1)), inverse)
    return _odd_in(x, (quadrant & 1).equals(0).select(slope, inverse))


def _from_half_pi(angle: Expr, factor: float, halves: int = 1) -> Expr:
    """halves * pi/2 + factor * angle."""
    high, low, _ = pieces("half_pi", angle)
    return angle.fma(factor, halves * low) + halves * high


def _small_arcsine(x: Expr) -> tuple[Expr, Expr]:
    """Whether |x| is near 1; and if so asin(sqrt((1 - |x|) / 2)), which is acos|x| / 2, or else asin|x|."""
    size = abs(x)
    is_steep = size > _ASIN_SWITCH
    square = is_steep.select(size.fma(-0.5, 0.5), size * size)
    return is_steep, odd_polynomial("asin", is_steep.select(square.apply(k.SQRT), size), square)


def asin(x: Expr) -> Expr:
    is_steep, angle = _small_arcsine(x)
    return with_sign_of(x, is_steep.select(_from_half_pi(angle, -2), angle))


def acos(x: Expr) -> Expr:
    is_steep, angle = _small_arcsine(x)
    near_an_end = (x < 0).select(_from_half_pi(angle, -2, halves=2), angle + angle)
    return is_steep.select(near_an_end, _from_half_pi(with_sign_of(x, angle), -1))


def atan(x: Expr) -> Expr:
    size = abs(x)
    is_steep = size > 1
    angle = odd_polynomial("atan", is_steep.select(1 / size, size))
    return with_sign_of(x, is_steep.select(_from_half_pi(angle, -1), angle))
