"""Math functions, expanded once for every target into ops that all of them have."""

from __future__ import annotations

import math
from collections.abc import Callable

from .. import opcodes as k
from ..expr import Expr
from ..ir import F32
from . import exponential, trigonometric
from .formats import flushed, format_of

#: exp(x) as exp2(x * log2 e) turns the product's rounding into up to 1.18 ulp for each unit of |x|, which ends at 104.
_EXP_THROUGH_EXP2_ULP = 123


def _round(x: Expr) -> Expr:
    # With a whole half, the largest float below 0.5 would be carried up to 1.
    almost_half = 0.5 - 2.0 ** -(format_of(x).fraction_bits + 2)
    return (x + x.constant(almost_half).apply(k.COPYSIGN, x)).apply(k.TRUNC)


ACCURATE: dict[str, Callable[[Expr], Expr]] = {
    "round": _round,
    "sqrt": lambda x: x.apply(k.SQRT),
    "recip": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.apply(k.SQRT),
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "log": exponential.log,
    "log2": exponential.log2,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": trigonometric.asin,
    "acos": trigonometric.acos,
    "atan": trigonometric.atan,
}


def expand_math(x: Expr, name: str) -> Expr:
    """The cheapest form whose worst error is within the ulp budget; with none, the accurate one."""
    budget = x.builder.function.options.ulp_budget
    if budget is not None and x.type is F32:
        errors = x.builder.target.approximations
        if errors.get(name, math.inf) <= budget:
            # tanh is the one that gives a subnormal back, and so the one whose instruction cannot flush.
            return (flushed(x) if name == "tanh" else x).apply(k.APPROXIMATE, attr=name)
        if name == "exp" and errors.get("exp2", math.inf) + _EXP_THROUGH_EXP2_ULP <= budget:
            return (x * math.log2(math.e)).apply(k.APPROXIMATE, attr="exp2")
    return ACCURATE[name](x)
