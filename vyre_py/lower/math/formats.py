"""What the expansions share. Each is written once, for f32 and f64 alike."""

from __future__ import annotations

from ...descriptor.float_formats import FLOAT_FORMATS, FloatFormat
from ...descriptor.literals import bits_float
from .. import opcodes as k
from ..expr import Expr
from ..ir import F32, Type
from .coefficients import PIECES, POLYNOMIALS


def format_of(x: Expr) -> FloatFormat:
    return FLOAT_FORMATS[f"f{x.type.bits}"]


def known(x: Expr) -> float | None:
    """The number that a float is, if it is a constant."""
    bits = x.value.bits
    return None if bits is None else bits_float(bits, x.type.bits)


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
    _, fraction_bits, bias, *_ = format_of(exponent)
    return (exponent + bias << fraction_bits).to(k.BITCAST, type_)


def with_sign_of(x: Expr, magnitude: Expr) -> Expr:
    return magnitude.apply(k.COPYSIGN, x)
