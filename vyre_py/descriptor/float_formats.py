"""How each float type lays out its bits, and exact conversions between those bits and Python's numbers."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple


class FloatFormat(NamedTuple):
    width: int
    fraction_bits: int
    bias: int
    #: The bits of the largest finite number, and of the NaN that a conversion gives.
    largest_bits: int
    nan_bits: int
    has_infinity: bool = True

    @property
    def sign(self) -> int:
        return 1 << self.width - 1

    @property
    def largest(self) -> float:
        return self.number(self.largest_bits)

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def saturates(self) -> bool:
        return self.width == 8

    @property
    def has_negative_zero(self) -> bool:
        """The fnuz formats spend that code on their one NaN."""
        return self.nan_bits != self.sign

    def number(self, bits: int) -> float:
        magnitude, sign = bits & self.sign - 1, -1.0 if bits & self.sign else 1.0
        if self.has_infinity and magnitude == self.largest_bits + 1:
            return sign * math.inf
        if magnitude > self.largest_bits or bits == self.nan_bits:
            return math.nan
        exponent = max(magnitude >> self.fraction_bits, 1)
        significand = magnitude - (exponent - 1 << self.fraction_bits)
        return sign * math.ldexp(significand, exponent - self.bias - self.fraction_bits)

    def bits(self, number: float | Fraction) -> int:
        """Rounds to even."""
        if number != number:
            return self.nan_bits
        magnitude = min(self._magnitude(number), self.largest_bits + (not self.saturates))
        is_negative = number < 0 if number else math.copysign(1, number) < 0
        return magnitude | self.sign * (is_negative and (magnitude > 0 or self.has_negative_zero))

    def overflows(self, number: float | Fraction) -> bool:
        """Whether it rounds to more than the largest finite number."""
        return number == number and self._magnitude(number) > self.largest_bits

    def _magnitude(self, number: float | Fraction) -> int:
        size = -number if number < 0 else number
        if size == math.inf:
            return self.largest_bits + 1
        if not size:
            return 0
        # Python's numbers, and their sums and products, all have a power of two as their denominator.
        numerator, denominator = size.as_integer_ratio()
        exponent = max(numerator.bit_length() - denominator.bit_length() + self.bias, 1)
        scale = self.bias + self.fraction_bits - exponent
        significand = round(Fraction(numerator << max(scale, 0), denominator << max(-scale, 0)))
        return (exponent - 1 << self.fraction_bits) + significand


#: By the name of the `ValueType`.
FLOAT_FORMATS = {
    "f8e4m3": FloatFormat(8, 3, 7, 0x7E, 0x7F, has_infinity=False),
    "f8e5m2": FloatFormat(8, 2, 15, 0x7B, 0x7E),
    "f8e4m3fnuz": FloatFormat(8, 3, 8, 0x7F, 0x80, has_infinity=False),
    "f8e5m2fnuz": FloatFormat(8, 2, 16, 0x7F, 0x80, has_infinity=False),
    "f16": FloatFormat(16, 10, 15, 0x7BFF, 0x7E00),
    "bf16": FloatFormat(16, 7, 127, 0x7F7F, 0x7FC0),
    "f32": FloatFormat(32, 23, 127, 0x7F7F_FFFF, 0x7FC0_0000),
    "f64": FloatFormat(64, 52, 1023, (0x7FF << 52) - 1, 0x7FF8 << 48),
}
