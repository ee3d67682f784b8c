"""Exponentials, logarithms, the hyperbolic functions and erf."""

from __future__ import annotations

import math
from collections.abc import Callable

from .. import opcodes as k
from ..expr import Expr
from .coefficients import ERF_LIMITS
from .formats import flushes, format_of, odd_polynomial, pieces, polynomial, power_of_two, with_sign_of


def clamped(x: Expr, unit: float) -> Expr:
    """Limits x to where 2^(x / unit) is not yet zero or infinite. NaN passes, as it would not through min and max."""
    limit = math.ceil((format_of(x).bias + format_of(x).fraction_bits + 1) * unit)
    return (abs(x) > limit).select(with_sign_of(x, x.constant(limit)), x)


def nearest_integer(x: Expr, factor: float) -> tuple[Expr, Expr]:
    """x * factor, rounded, as a float and as an integer. Adding 1.5 * 2^p leaves it in the low bits."""
    shifter = x.constant(1.5 * 2 ** format_of(x).fraction_bits)
    shifted = x.fma(factor, shifter)
    return shifted - shifter, shifted.as_bits() - shifter.as_bits()


def scaled(x: Expr, exponent: Expr) -> Expr:
    """x * 2^exponent in two steps, so that it overflows and underflows as the true result does."""
    half = exponent.apply(k.SSHR, 1)
    return x * power_of_two(half, x.type) * power_of_two(exponent - half, x.type)


def exp(x: Expr, doublings: int = 0) -> Expr:
    x = clamped(x, math.log(2))
    whole, exponent = nearest_integer(x, pieces("log2e", x)[0])
    high, low, _ = pieces("ln2", x)
    rest = whole.fma(-low, whole.fma(-high, x))
    return scaled(polynomial("exp", rest).fma(rest, 1).fma(rest, 1), exponent + doublings)


def exp2(x: Expr) -> Expr:
    x = clamped(x, 1)
    whole, exponent = nearest_integer(x, 1)
    rest = x - whole
    return scaled(polynomial("exp2", rest).fma(rest, 1), exponent)


def logarithm_parts(x: Expr) -> tuple[Expr, Expr]:
    """(e, f) with x = 2^e (1 + f), for 1 + f between the square roots of 1/2 and 2."""
    fraction_bits = format_of(x).fraction_bits
    lowered = x.constant(0)
    if not flushes(x):
        is_subnormal = x < format_of(x).least_normal
        x, lowered = is_subnormal.select(x * 2.0**fraction_bits, x), is_subnormal.select(-fraction_bits, lowered)
    bits = x.as_bits()
    excess = bits - x.constant(math.sqrt(0.5)).as_bits() & -1 << fraction_bits
    exponent = excess.to(k.S2F, x.type).fma(2.0**-fraction_bits, lowered)
    return exponent, (bits - excess).to(k.BITCAST, x.type) - 1


def _corrected_parts(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Those, and c with ln(1 + f) = f + c."""
    exponent, f = logarithm_parts(x)
    return exponent, f, polynomial("log", f) * (f * f)


def where_defined(x: Expr, logarithm: Expr) -> Expr:
    at_edges = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(logarithm, at_edges)


def log(x: Expr) -> Expr:
    exponent, f, correction = _corrected_parts(x)
    high, low, _ = pieces("ln2", x)
    return where_defined(x, exponent.fma(high, exponent.fma(low, correction) + f))


def log2(x: Expr) -> Expr:
    exponent, f, correction = _corrected_parts(x)
    high, low, _ = pieces("log2e", x)
    return where_defined(x, f.fma(high, correction.fma(high, f * low)) + exponent)


def sinh(x: Expr) -> Expr:
    size = abs(x)
    half = exp(size, doublings=-1)
    return with_sign_of(x, (size < 1).select(odd_polynomial("sinh", size), half - 0.25 / half))


def cosh(x: Expr) -> Expr:
    half = exp(abs(x), doublings=-1)
    return half + 0.25 / half


def tanh(x: Expr) -> Expr:
    size = abs(x)
    return with_sign_of(x, (size < 0.625).select(odd_polynomial("tanh", size), 1 - 2 / (exp(size + size) + 1)))


def erf(x: Expr, exp2: Callable[[Expr], Expr] = exp2) -> Expr:
    """From 1 on it is one less a power of two, so it never passes 1."""
    size = abs(x)
    tail = exp2(polynomial("erfc", size.apply(k.FMIN, ERF_LIMITS[x.type.bits]) - 1))
    return (size > 1).select(with_sign_of(x, 1 - tail), polynomial("erf", x * x).fma(x, x))
