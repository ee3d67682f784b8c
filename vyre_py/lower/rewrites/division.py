"""Integer division, with the descriptor's answers for a zero divisor and for MIN / -1.

A constant divisor becomes a multiplication by its reciprocal, rounded up: Granlund and Montgomery, "Division by
invariant integers using multiplication", 1994.
"""

from __future__ import annotations

from .. import opcodes as k
from ..builder import Builder, Values
from ..expr import Expr
from ..ir import Op


def unsigned(b: Builder, op: Op, args: Values) -> Values:
    x, y = (Expr(b, arg) for arg in args)
    if divisor := y.value.bits:
        quotient = _unsigned_quotient(x, divisor, b.range_of(x.value).high)
        return ((x - quotient * y if op.code is k.UREM else quotient).value,)
    safe = y.apply(k.UMAX, 1)
    result = x.apply(k.RAW_UREM, safe) if op.code is k.UREM else y.equals(0).select(-1, x.apply(k.RAW_UDIV, safe))
    return (result.value,)


def signed(b: Builder, op: Op, args: Values) -> Values:
    x, y = (Expr(b, arg) for arg in args)
    if y.value.bits:
        divisor = y.type.signed(y.value.bits)
        quotient = _signed_quotient(x, abs(divisor))
        return ((x - quotient * abs(divisor) if op.code is k.SREM else -quotient if divisor < 0 else quotient).value,)
    is_special = y + 1 < 2  # -1 or 0, and for both of them the quotient is x * y
    safe = is_special.select(1, y)
    result = x.apply(k.RAW_SREM, safe) if op.code is k.SREM else is_special.select(x * y, x.apply(k.RAW_SDIV, safe))
    return (result.value,)


def _reciprocal(divisor: int, largest: int, shift: int) -> tuple[int, int]:
    """(m, s) with the least s from `shift` up, such that `x * m >> s` is the quotient of every x up to `largest`."""
    while (-1 << shift) % divisor * largest >= 1 << shift:
        shift += 1
    return -((-1 << shift) // divisor), shift


def _unsigned_quotient(x: Expr, divisor: int, largest: int) -> Expr:
    width = x.type.bits
    if divisor.bit_count() == 1:
        return x >> divisor.bit_length() - 1
    if largest < 2 * divisor:
        return (x < divisor).select(x.constant(0), 1)
    factor, shift = _reciprocal(divisor, largest, width)
    if factor <= x.type.mask:
        return x.apply(k.UMULH, factor) >> shift - width
    if twos := (divisor & -divisor).bit_length() - 1:
        return _unsigned_quotient(x >> twos, divisor >> twos, largest >> twos)
    # The factor has one bit too many, which stands for adding x. Halving first keeps that sum from overflowing.
    high = x.apply(k.UMULH, factor & x.type.mask)
    return (x - high >> 1) + high >> shift - width - 1


def _signed_quotient(x: Expr, divisor: int) -> Expr:
    """For a positive divisor. Shifts round down, so a negative dividend needs a correction."""
    width = x.type.bits
    if divisor == 1:
        return x
    if divisor.bit_count() == 1:
        shift = divisor.bit_length() - 1
        return (x + (x.apply(k.SSHR, width - 1) >> width - shift)).apply(k.SSHR, shift)
    factor, shift = _reciprocal(divisor, x.type.sign, width)
    high = x.apply(k.SMULH, factor)
    return (high + x if factor >= x.type.sign else high).apply(k.SSHR, shift - width) + (x >> width - 1)
