"""Integer operations that the chips lack, as formulas: 64-bit products and bit counts, division, wide conversions."""

from __future__ import annotations

from collections.abc import Callable

from ..lower import opcodes as k
from ..lower.expr import Expr
from ..lower.ir import F32, F64, I32, I64, Opcode, Type
from ..lower.words import halves, joined
from .opcodes import BARE, MUL_WIDE


def _wide_product(x: Expr, y: Expr) -> Expr:
    return x.apply(MUL_WIDE, y, attr=False)


def _multiply(x: Expr, y: Expr) -> Expr:
    narrow = [_as_signed_word(each) for each in (x, y)]
    if narrow[0] is not None and narrow[1] is not None:
        return narrow[0].apply(MUL_WIDE, narrow[1], attr=True)
    (x0, x1), (y0, y1) = halves(x), halves(y)
    product, crossed = _wide_product(x0, y0), x0 * y1 + x1 * y0
    if crossed.value.bits == 0:
        return product
    low, high = halves(product)
    return joined(low, high + crossed)


def _as_signed_word(x: Expr) -> Expr | None:
    is_small = x.value.bits is not None and -I32.sign <= I64.signed(x.value.bits) < I32.sign
    return x.apply(k.NARROW) if is_small or x.value.made_by(k.SEXT) else None


def _multiply_high(x: Expr, y: Expr) -> Expr:
    (x0, x1), (y0, y1) = halves(x), halves(y)
    first = _wide_product(x1, y0) + x0.apply(k.UMULH, y0).apply(k.ZEXT)
    second = _wide_product(x0, y1) + first.apply(k.NARROW).apply(k.ZEXT)
    return _wide_product(x1, y1) + (first >> 32) + (second >> 32)


def _sign(x: Expr) -> Expr:
    return x.apply(k.SSHR, x.type.bits - 1)


def _negated_by(x: Expr, sign: Expr) -> Expr:
    return (x ^ sign) - sign


def _leading_zeros(x: Expr) -> Expr:
    low, high = halves(x)
    return high.equals(0).select(low.apply(k.CLZ) + 32, high.apply(k.CLZ))


def _bit_count(x: Expr) -> Expr:
    low, high = halves(x)
    return low.apply(k.POPCOUNT) + high.apply(k.POPCOUNT)


#: For i64 alone.
WIDE: dict[Opcode, Callable[..., Expr]] = {
    k.MUL: _multiply,
    k.UMULH: _multiply_high,
    k.SMULH: lambda x, y: _multiply_high(x, y) - (_sign(x) & y) - (_sign(y) & x),
    k.UMIN: lambda x, y: (x < y).select(x, y),
    k.UMAX: lambda x, y: (x < y).select(y, x),
    k.SMIN: lambda x, y: x.apply(k.SLT, y).select(x, y),
    k.SMAX: lambda x, y: x.apply(k.SLT, y).select(y, x),
    k.ABS: lambda x: _negated_by(x, _sign(x)),
    k.ROTL: lambda x, n: x << (n & 63) | x >> (-n & 63),
    k.REVERSE: lambda x: joined(*(half.apply(k.REVERSE) for half in halves(x)[::-1])),
    k.POPCOUNT: _bit_count,
    k.CLZ: _leading_zeros,
}


def _corrected(quotient: Expr, remainder: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    is_right = remainder < divisor
    return is_right.select(quotient, quotient + 1), is_right.select(remainder, remainder - divisor)


def _divide_words(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """From just under 2^32 / y, after one Newton step, the quotient falls short by at most two."""
    # Two roundings and the reciprocal's 1 ulp can add a part in 2^22, and the estimate must not be high.
    inverse = (y.to(k.U2F, F32).apply(BARE, attr="v_rcp_f32") * (2.0**32 - 1024)).to(k.F2U, I32)
    inverse += inverse.apply(k.UMULH, -y * inverse)
    quotient = x.apply(k.UMULH, inverse)
    return _corrected(*_corrected(quotient, x - quotient * y, y), y)


def _divide_wide(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """Each estimate in f64 is low, by under a part in 2^47. Two of them leave the quotient at most one short."""
    divisor = _to_f64(y, signed=False)
    inverse = divisor.apply(BARE, attr="v_rcp_f64")
    for _ in range(2):
        inverse = (-divisor).fma(inverse, 1).fma(inverse, inverse)
    inverse *= 1 - 2.0**-48
    first = _from_f64(_to_f64(x, signed=False) * inverse, signed=False)
    rest = x - _multiply(first, y)
    second = (_to_f64(rest, signed=False) * inverse).to(k.F2U, I32).apply(k.ZEXT)
    return _corrected(first + second, rest - _multiply(second, y), y)


def _divide(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    if x.type is I32:
        return _divide_words(x, y)
    if max(x.builder.range_of(each.value).high for each in (x, y)) > I32.mask:
        return _divide_wide(x, y)
    quotient, remainder = _divide_words(x.apply(k.NARROW), y.apply(k.NARROW))
    return quotient.apply(k.ZEXT), remainder.apply(k.ZEXT)


def _divide_magnitudes(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    return _divide(_negated_by(x, _sign(x)), _negated_by(y, _sign(y)))


DIVISIONS: dict[Opcode, Callable[..., Expr]] = {
    k.RAW_UDIV: lambda x, y: _divide(x, y)[0],
    k.RAW_UREM: lambda x, y: _divide(x, y)[1],
    k.RAW_SDIV: lambda x, y: _negated_by(_divide_magnitudes(x, y)[0], _sign(x) ^ _sign(y)),
    k.RAW_SREM: lambda x, y: _negated_by(_divide_magnitudes(x, y)[1], _sign(x)),
}


def _to_f64(x: Expr, signed: bool) -> Expr:
    low, high = halves(x)
    return high.to(k.S2F if signed else k.U2F, F64).fma(2.0**32, low.to(k.U2F, F64))


def wide_to_float(x: Expr, type_: Type, signed: bool) -> Expr:
    if type_ is F64:
        return _to_f64(x, signed)
    # Rounding twice could break a tie the wrong way, so the bits that f64 would lose are kept as one sticky bit.
    low, high = halves(x)
    fits = high + (1 << 21) < 1 << 22 if signed else high < 1 << 21
    sticky = (low | (low & 0x7FF) + 0x7FF) & ~0x7FF
    return _to_f64(joined(fits.select(low, sticky), high), signed).to(k.FCONVERT, F32)


def _from_f64(x: Expr, signed: bool) -> Expr:
    whole = x.apply(k.TRUNC)
    high = (whole * 2.0**-32).apply(k.FLOOR)
    return joined(high.fma(-(2.0**32), whole).to(k.F2U, I32), high.to(k.F2S if signed else k.F2U, I32))


def float_to_wide(x: Expr, signed: bool) -> Expr:
    x = x.to(k.FCONVERT, F64) if x.type is F32 else x
    low, high = (-I64.sign, I64.sign - 1) if signed else (0, I64.mask)
    return (x < high + 1).select((x < low).select(low, _from_f64(x, signed)), high)
