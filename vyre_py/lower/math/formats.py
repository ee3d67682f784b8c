"""What the expansions share. Each is written once, for f32 and f64 alike."""

from __future__ import annotations

from typing import NamedTuple

from .. import opcodes as k
from ..expr import Expr
from ..ir import F32, Type
from .coefficients import PIECES, POLYNOMIALS


class Format(NamedTuple):
    fraction_bits: int
    bias: int


_FORMATS = {32: Format(23, 127), 64: Format(52, 1023)}


def format_of(x: Expr) -> Format:
    return _FORMATS[x.type.bits]


def flushes(x: Expr) -> bool:
    return x.type is F32 and x.builder.function.flushes


def flushed(x: Expr) -> Expr:
    return x.apply(k.FLUSH) if flushes(x) else x


def pieces(name: str, like: Expr) -> tuple[float, float, float]:
    return PIECES[name, like.type.bits]


def polynomial(name: str, x: Expr) -> Expr:
    highest, *rest = POLYNOMIALS[name, x.type.bits]
    total = x.constant(highest)
    for coefficient in rest:
        total = total.fma(x, coefficient)
    return total


def odd_polynomial(name: str, x: Expr, square: Expr | None = None) -> Expr:
    """x + x^3 P(x^2)."""
    square = x * x if square is None else square
    return (polynomial(name, square) * square).fma(x, x)


def power_of_two(exponent: Expr, type_: Type) -> Expr:
    """For an integer as wide as the float, within the normal range."""
    fraction_bits, bias = format_of(exponent)
    return (exponent + bias << fraction_bits).to(k.BITCAST, type_)


def with_sign_of(x: Expr, magnitude: Expr) -> Expr:
    return magnitude.apply(k.COPYSIGN, x)
