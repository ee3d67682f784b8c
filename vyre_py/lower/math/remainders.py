"""Exact remainders of floats, and Python's `%` and `//`, which rest on them."""

from __future__ import annotations

import math

from .. import opcodes as k
from ..builder import Values
from ..expr import Expr
from ..ir import Value
from .formats import format_of, with_sign_of


def truncmod(x: Expr, y: Expr) -> Expr:
    """Long division, with digits as wide as the significand. Everyday quotients take one step."""
    b, format_, size, divisor = x.builder, format_of(x), abs(x), abs(y)
    fraction_mask, reach = (1 << format_.fraction_bits) - 1, 2.0**format_.fraction_bits
    fraction = (divisor < format_.least_normal).select(divisor * reach, divisor).as_bits() & fraction_mask

    def step(carried: Value) -> Values:
        rest = Expr(b, carried)
        # The divisor, doubled until the quotient is a whole number that a float holds.
        aligned = (rest.as_bits() & ~fraction_mask | fraction).to(k.BITCAST, x.type)
        part = (aligned * (1 / reach)).apply(k.FMAX, divisor)
        digit = (rest / part).apply(k.TRUNC)
        # Rounding can make it one too large. The sign bit shows that even if the difference is flushed.
        is_too_large = (-digit).fma(part, rest).as_bits().apply(k.SLT, 0)
        rest = (-is_too_large.select(digit - 1, digit)).fma(part, rest)
        return divisor.apply(k.FLE, rest).value, rest.value

    rest = Expr(b, b.loop((size.value,), step)[0])
    return (size < divisor).select(x, (divisor > 0).select(with_sign_of(x, rest), math.nan))


def _was_rounded_up(rest: Expr, y: Expr) -> Expr:
    return (y < 0).select(rest > 0, rest < 0)


def floormod(x: Expr, y: Expr) -> Expr:
    rest = truncmod(x, y)
    return with_sign_of(y, _was_rounded_up(rest, y).select(rest + y, rest))


def floordiv(x: Expr, y: Expr) -> Expr:
    """As CPython does it. The floor of `x / y` would be wrong wherever that rounds up to a whole number."""
    rest, ratio = truncmod(x, y), x / y
    near = (x - rest) / y
    near = _was_rounded_up(rest, y).select(near - 1, near)
    floor = near.apply(k.FLOOR)
    return y.equals(0).select(ratio, with_sign_of(ratio, (near - floor > 0.5).select(floor + 1, floor)))
