"""Square roots and approximations, from instructions that are good to 1 ulp and know no subnormals."""

from __future__ import annotations

import math

from ..lower import opcodes as k
from ..lower.expr import Expr
from ..lower.ir import F32, I32
from .opcodes import BARE

INSTRUCTIONS = {"recip": "v_rcp_f32", "sqrt": "v_sqrt_f32", "rsqrt": "v_rsq_f32", "exp2": "v_exp_f32"}
INSTRUCTIONS |= {"log2": "v_log_f32", "sin": "v_sin_f32", "cos": "v_cos_f32"}


def _scaled(x: Expr, is_small: Expr, exponent: int) -> Expr:
    return x.apply(BARE, is_small.select(x.constant(exponent, I32), 0), attr=f"v_ldexp_{x.type.name}")


def square_root(x: Expr) -> Expr:
    # Small inputs are raised so far that no residual is subnormal, for that could be flushed.
    is_small, exponent = (x < 2.0**-64, 64) if x.type is F32 else (x < 2.0**-767, 256)
    x = _scaled(x, is_small, exponent)
    estimate = x.apply(BARE, attr="v_sqrt_f32") if x.type is F32 else _root_f64(x)
    return _scaled(_nearest_root(x, estimate), is_small, -exponent // 2)


def _nearest_root(x: Expr, root: Expr) -> Expr:
    """Residuals choose among the estimate and its neighbours. For zero and infinity, neither test passes."""
    below, above = ((root.as_bits() + step).to(k.BITCAST, x.type) for step in (-1, 1))
    lower = (-below).fma(root, x).apply(k.FLE, 0).select(below, root)
    return ((-above).fma(root, x) > 0).select(above, lower)


def _root_f64(x: Expr) -> Expr:
    """Within 1 ulp, by a step of Goldschmidt's iteration and one of Newton's. More steps would not settle near ties."""
    inverse = x.apply(BARE, attr="v_rsq_f64")
    root, half_inverse = x * inverse, inverse * 0.5
    error = (-half_inverse).fma(root, 0.5)
    root, half_inverse = root.fma(error, root), half_inverse.fma(error, half_inverse)
    return (x.equals(0) | x.equals(math.inf)).select(x, (-root).fma(root, x).fma(half_inverse, root))


def in_turns(x: Expr, name: str) -> Expr:
    """The sine and the cosine take whole turns."""
    return (x * (1 / math.tau)).apply(BARE, attr=INSTRUCTIONS[name])


def approximate(x: Expr, name: str) -> Expr:
    def bare(operand: Expr) -> Expr:
        return operand.apply(BARE, attr=INSTRUCTIONS[name])

    if x.builder.function.flushes:
        return bare(x)
    if name == "exp2":
        root = bare(_halved(x))
        return root * root
    if name == "recip":
        (exponent,) = x.builder.emit(BARE, (x.value,), "v_frexp_exp_i32_f32", (I32,))
        fraction = x.apply(BARE, attr="v_frexp_mant_f32")
        return bare(fraction).apply(BARE, -Expr(x.builder, exponent), attr="v_ldexp_f32")
    is_small = x < 2.0**-126
    return _scaled(bare(_scaled(x, is_small, 32)), is_small, 16 if name == "rsqrt" else -16)


def _halved(x: Expr) -> Expr:
    """A constant factor takes the half for free."""
    factors = [Expr(x.builder, each) for each in x.value.made_by(k.FMUL)]
    return factors[0] * (factors[1] * 0.5) if factors and factors[1].value.bits is not None else x * 0.5
