"""Conversions between f32 and the bits of smaller floats, in integer arithmetic where the target has none."""

from __future__ import annotations

import math
from typing import NamedTuple

from ...targets import Feature
from .. import opcodes as k
from ..expr import Expr
from ..ir import F32


class _ByteFloat(NamedTuple):
    fraction_bits: int
    bias: int
    largest: float
    nan: int


_BYTE_FLOATS = {"f8e4m3": _ByteFloat(3, 7, 448.0, 0x7F), "f8e5m2": _ByteFloat(2, 15, 57344.0, 0x7E)}


def decode(bits: Expr, name: str) -> Expr:
    if name == "bf16":
        return (bits << 16).to(k.BITCAST, F32)
    if name == "f8e4m3":  # placed in an f16, it is too small by the difference of the biases
        as_half = (bits & 0x80) << 8 | (bits & 0x7F) << 7
        return (bits & 0x7F).equals(0x7F).select(math.nan, as_half.apply(k.DECODE, attr="f16") * 2**8)
    return (bits << 8 if name == "f8e5m2" else bits).apply(k.DECODE, attr="f16")


def encode(x: Expr, name: str) -> Expr:
    if name in _BYTE_FLOATS:
        return _encode_byte(x, _BYTE_FLOATS[name])
    if name == "bf16" and Feature.PAIR_CONVERT not in x.builder.target.features:
        return x.is_nan().select(0x7FC0, _shift_to_even(x.as_bits(), 16))
    return x.apply(k.ENCODE, attr=name)


def _shift_to_even(bits: Expr, count: int) -> Expr:
    return bits + (bits >> count & 1) + ((1 << count - 1) - 1) >> count


def _encode_byte(x: Expr, format_: _ByteFloat) -> Expr:
    fraction_bits, bias, largest, nan = format_
    size = abs(x).apply(k.FMIN, largest)
    normal = _shift_to_even(size.as_bits() - (127 - bias << 23), 23 - fraction_bits)
    # Added to this, a number is rounded to whole steps of the smallest subnormal, and counted in the low bits.
    shifter = x.constant(2.0 ** (24 - bias - fraction_bits))
    subnormal = (size + shifter).as_bits() - shifter.as_bits()
    magnitude = (size < 2.0 ** (1 - bias)).select(subnormal, normal)
    return x.is_nan().select(nan, magnitude | x.as_bits() >> 24 & 0x80)
