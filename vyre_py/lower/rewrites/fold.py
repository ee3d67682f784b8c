"""Constant folding. Operands and results are bit patterns; a fold that returns None declines."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from ...descriptor.float_formats import FLOAT_FORMATS
from ...descriptor.literals import bits_float, float_bits
from .. import opcodes as k
from ..analyses.floats import MIN_NORMAL_F32
from ..ir import F32, F64, Opcode, Type


def _truncating_divide(x: int, y: int) -> int:
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) if y else 0


def _rotate(t: Type, x: int, n: int) -> int:
    return x << n % t.bits | x >> -n % t.bits


# Each takes the first operand's type, then the operands.
_UNSIGNED: dict[Opcode, Callable[..., int | None]] = {
    k.ADD: lambda t, x, y: x + y,
    k.SUB: lambda t, x, y: x - y,
    k.MUL: lambda t, x, y: x * y,
    k.UMULH: lambda t, x, y: x * y >> t.bits,
    k.UDIV: lambda t, x, y: x // y if y else -1,
    k.UREM: lambda t, x, y: x % y if y else 0,
    k.RAW_UDIV: lambda t, x, y: x // y if y else None,
    k.RAW_UREM: lambda t, x, y: x % y if y else None,
    k.AND: lambda t, x, y: x & y,
    k.OR: lambda t, x, y: x | y,
    k.XOR: lambda t, x, y: x ^ y,
    k.NOT: lambda t, x: ~x,
    k.SHL: lambda t, x, n: x << n % t.bits,
    k.USHR: lambda t, x, n: x >> n % t.bits,
    k.SSHR: lambda t, x, n: t.signed(x) >> n % t.bits,
    k.ROTL: _rotate,
    k.UMIN: lambda t, x, y: min(x, y),
    k.UMAX: lambda t, x, y: max(x, y),
    k.EQ: lambda t, x, y: x == y,
    k.ULT: lambda t, x, y: x < y,
    k.POPCOUNT: lambda t, x: x.bit_count(),
    k.CLZ: lambda t, x: t.bits - x.bit_length(),
    k.REVERSE: lambda t, x: int(f"{x:0{t.bits}b}"[::-1], 2),
    k.ZEXT: lambda t, x: x,
    k.NARROW: lambda t, x: x,
    k.BITCAST: lambda t, x: x,
    k.PACK: lambda t, low, high: low & 0xFFFF | high << 16,
    k.FNEG: lambda t, x: x ^ t.sign,
    k.FABS: lambda t, x: x & ~t.sign,
    k.COPYSIGN: lambda t, x, y: x & ~t.sign | y & t.sign,
}

_SIGNED: dict[Opcode, Callable[..., int]] = {
    k.SMULH: lambda t, x, y: x * y >> t.bits,
    k.SDIV: lambda t, x, y: _truncating_divide(x, y),
    k.SREM: lambda t, x, y: x - y * _truncating_divide(x, y) if y else 0,
    k.SMIN: lambda t, x, y: min(x, y),
    k.SMAX: lambda t, x, y: max(x, y),
    k.SLT: lambda t, x, y: x < y,
    k.ABS: lambda t, x: abs(x),
    k.SEXT: lambda t, x: x,
}


def _by_sign(x: float) -> tuple[float, float]:
    return x, math.copysign(1, x)


def _integral(rounding: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: math.copysign(rounding(x), x)


def _fma(x: float, y: float, z: float) -> float | Fraction:
    return Fraction(x) * Fraction(y) + Fraction(z) or x * y + z  # only a zero needs the floats, for its sign


# An f64 has enough digits that rounding these to it first never changes the f32.
_FLOATS: dict[Opcode, Callable[..., Any]] = {
    k.FADD: operator.add,
    k.FSUB: operator.sub,
    k.FMUL: operator.mul,
    k.FDIV: operator.truediv,
    k.SQRT: math.sqrt,
    k.FMA: _fma,
    **dict.fromkeys((k.FMIN, k.FMINIMUM), lambda x, y: min(x, y, key=_by_sign)),
    **dict.fromkeys((k.FMAX, k.FMAXIMUM), lambda x, y: max(x, y, key=_by_sign)),
    k.FLOOR: _integral(math.floor),
    k.CEIL: _integral(math.ceil),
    k.TRUNC: _integral(math.trunc),
    k.RINT: _integral(round),
    k.FLUSH: lambda x: x,
    k.FCONVERT: lambda x: x,
    k.FEQ: operator.eq,
    k.FLT: operator.lt,
    k.FLE: operator.le,
    k.F2U: math.trunc,
    k.F2S: math.trunc,
}


def fold(code: Opcode, source: Type, operands: Sequence[int], attr: Any, result: Type, flushes: bool) -> int | None:
    if code in _UNSIGNED:
        return _UNSIGNED[code](source, *operands)
    if code in _SIGNED:
        return _SIGNED[code](source, *map(source.signed, operands))
    if code in (k.U2F, k.S2F):
        return _round(Fraction(source.signed(operands[0]) if code is k.S2F else operands[0]), result, flushes)
    if code is k.DECODE:
        return float_bits(FLOAT_FORMATS[attr].number(operands[0] & (1 << FLOAT_FORMATS[attr].width) - 1), 32)
    if not source.is_float:
        return None
    numbers = [_flushed(bits_float(bits, source.bits), source, flushes) for bits in operands]
    # Chips disagree on the bits of a NaN that they compute, so those are left to them.
    if any(map(math.isnan, numbers)):
        return 0 if code in (k.FEQ, k.FLT, k.FLE) else None
    if code is k.ENCODE:
        return FLOAT_FORMATS[attr].bits(numbers[0])
    try:
        answer = _FLOATS[code](*numbers) if code in _FLOATS else math.nan
        if answer != answer:
            return None
        if result.is_float:
            return _round(answer, result, flushes)
    except (ArithmeticError, ValueError):
        return None
    low, high = (-result.sign, result.sign - 1) if code is k.F2S else (0, result.mask)
    return max(low, min(int(answer), high))


def _flushed(number: float, type_: Type, flushes: bool) -> float:
    return math.copysign(0, number) if flushes and type_ is F32 and abs(number) < MIN_NORMAL_F32 else number


def _round(exact: float | Fraction, type_: Type, flushes: bool) -> int:
    near = float(exact)
    if type_ is F32 and near != exact and not float_bits(near, F64.bits) & 1:
        # Rounding to the odd neighbour keeps a second rounding from seeing a tie that is not there.
        near = math.nextafter(near, math.inf if exact > near else -math.inf)
    rounded = bits_float(float_bits(near, type_.bits), type_.bits)
    return float_bits(_flushed(rounded, type_, flushes), type_.bits)
