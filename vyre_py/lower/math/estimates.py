"""The forms that `afn` allows for f32, made of the approximate instructions that every target has."""

from __future__ import annotations

import math
from collections.abc import Callable

from .. import opcodes as k
from ..expr import Expr
from . import exponential, power
from .formats import flushed, known, odd_polynomial, with_sign_of

_LOG2E = math.log2(math.e)
#: Below this, x is nearer to tanh(x) than what the formula leaves after cancelling.
_TANH_IS_LINEAR = 2.0**-7
#: The longest chain of products that is cheaper than a logarithm and an exponential with their special cases.
_MAX_MULTIPLIED_EXPONENT = 64


def bare(x: Expr, name: str) -> Expr:
    # tanh is the one that gives a subnormal back.
    return (flushed(x) if name == "tanh" else x).apply(k.ESTIMATE, attr=name)


def _exp2(x: Expr) -> Expr:
    return bare(x, "exp2")


def _reciprocal(x: Expr) -> Expr:
    return 1 / x if known(x) is not None and x.builder.function.options.optimize else bare(x, "recip")


def _divide(x: Expr, y: Expr) -> Expr:
    return _reciprocal(y) if known(x) == 1 else x * _reciprocal(y)


def _tanh(x: Expr) -> Expr:
    size = abs(x)
    large = _reciprocal(_exp2(size * (2 * _LOG2E)) + 1).fma(-2, 1)
    return (size < _TANH_IS_LINEAR).select(x, with_sign_of(x, large))


def _hyperbolic(size: Expr, sign: int) -> Expr:
    half = _exp2(size.fma(_LOG2E, -1))
    return _reciprocal(half).fma(sign / 4, half)


def _sinh(x: Expr) -> Expr:
    size = abs(x)
    return with_sign_of(x, (size < 1).select(odd_polynomial("sinh", size), _hyperbolic(size, -1)))


def _power(x: Expr, y: Expr) -> Expr:
    base, exponent = known(x), known(y)
    if exponent is not None and exponent.is_integer() and abs(exponent) <= _MAX_MULTIPLIED_EXPONENT:
        product = power.multiplied(x, abs(int(exponent)))
        return _reciprocal(product) if exponent < 0 else product
    if base is not None and 0 < base < math.inf and base != 1:
        return _exp2(y * math.log2(base))
    return power.with_special_cases(x, y, _exp2(y * bare(abs(x), "log2")))


#: For functions that the target has no instruction for.
FORMULAS: dict[str, Callable[..., Expr]] = {
    "fdiv": _divide,
    "exp": lambda x: _exp2(x * _LOG2E),
    "log": lambda x: bare(x, "log2") * math.log(2),
    "pow": _power,
    "erf": lambda x: exponential.erf(x, _exp2),
    "sinh": _sinh,
    "cosh": lambda x: _hyperbolic(abs(x), 1),
    "tanh": _tanh,
    "tan": lambda x: _divide(bare(x, "sin"), bare(x, "cos")),
}
