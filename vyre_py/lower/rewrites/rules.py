"""Algebraic rules. Each takes the builder and an op's operands, and returns a better value or None.

A commutative op has its constant on the right by now, and whatever ranges alone decide is already decided.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from ...descriptor.literals import bits_float
from .. import opcodes as k
from ..analyses.floats import may_be_nan, may_be_subnormal
from ..ir import BOOL, F32, FALSE, TRUE, Opcode, Value

if TYPE_CHECKING:
    from .simplify import Simplifier

Rule = Callable[..., Value | None]
R = TypeVar("R", bound=Rule)

RULES: dict[Opcode, list[Rule]] = defaultdict(list)


def rule(*codes: Opcode) -> Callable[[R], R]:
    """A rule's second argument is the opcode that it was found under."""

    def register(function: R) -> R:
        for code in codes:
            RULES[code].append(function)
        return function

    return register


def constant_operand(value: Value, code: Opcode) -> tuple[Value, int] | None:
    """(x, c) if the value is `code x, c` for a constant c."""
    args = value.made_by(code)
    return (args[0], args[1].bits) if args and args[1].bits is not None else None


_IDENTITIES = {
    **dict.fromkeys((k.ADD, k.SUB, k.OR, k.XOR, k.SHL, k.USHR, k.SSHR, k.ROTL), 0),
    **dict.fromkeys((k.MUL, k.UDIV, k.SDIV), 1),
    k.AND: -1,
}


@rule(*_IDENTITIES)
def identity(b: Simplifier, code: Opcode, x: Value, y: Value) -> Value | None:
    return x if y.bits == _IDENTITIES[code] & y.type.mask else None


@rule(k.AND, k.OR, k.UMIN, k.UMAX, k.SMIN, k.SMAX)
def idempotent(b: Simplifier, code: Opcode, x: Value, y: Value) -> Value | None:
    return x if x is y else None


@rule(k.SUB, k.XOR, k.ULT, k.SLT, k.EQ)
def with_itself(b: Simplifier, code: Opcode, x: Value, y: Value) -> Value | None:
    return b.const(code.result or x.type, code is k.EQ) if x is y else None


@rule(k.ADD, k.MUL, k.AND, k.OR, k.XOR)
def gather_constants(b: Simplifier, code: Opcode, x: Value, y: Value) -> Value | None:
    inner = y.bits is not None and constant_operand(x, code)
    return b(code, inner[0], b(code, y, inner[1])) if inner else None


@rule(k.SUB)
def subtract(b: Simplifier, code: Opcode, x: Value, y: Value) -> Value | None:
    if y.bits is not None:
        return b(k.ADD, x, -y.bits)
    terms = x.made_by(k.ADD)
    return terms[terms[0] is y] if y in terms else None


@rule(k.MUL, k.UDIV, k.UREM)
def by_power_of_two(b: Simplifier, code: Opcode, x: Value, y: Value) -> Value | None:
    if y.bits is None or y.bits.bit_count() != 1:
        return None
    return (
        b(k.AND, x, y.bits - 1) if code is k.UREM else b(k.SHL if code is k.MUL else k.USHR, x, y.bits.bit_length() - 1)
    )


@rule(k.UREM)
def small_dividend(b: Simplifier, code: Opcode, x: Value, y: Value) -> Value | None:
    return x if b.range_of(x).high < b.range_of(y).low else None


@rule(k.SHL, k.USHR)
def shift_twice(b: Simplifier, code: Opcode, x: Value, n: Value) -> Value | None:
    inner = constant_operand(x, code)
    if not inner or n.bits is None:
        return None
    return b(code, inner[0], inner[1] + n.bits) if inner[1] + n.bits < x.type.bits else b.const(x.type, 0)


@rule(k.AND)
def needless_mask(b: Simplifier, code: Opcode, x: Value, y: Value) -> Value | None:
    return x if y.bits is not None and y.bits | b.range_of(x).zeros == x.type.mask else None


@rule(k.OR)
def or_as_offset(b: Simplifier, code: Opcode, x: Value, y: Value) -> Value | None:
    """`4 * i | 1` is how some write an index, and sums are what addresses and bounds tests understand."""
    return b(k.ADD, x, y) if y.bits is not None and y.bits < b.range_of(x).alignment else None


@rule(k.XOR)
def invert(b: Simplifier, code: Opcode, x: Value, y: Value) -> Value | None:
    return b(k.NOT, x) if y.bits == y.type.mask else None


@rule(k.UMIN, k.UMAX)
def decided_extreme(b: Simplifier, code: Opcode, x: Value, y: Value) -> Value | None:
    for small, large in ((x, y), (y, x)):
        if b.range_of(small).high <= b.range_of(large).low:
            return small if code is k.UMIN else large
    return None


_UNSIGNED_TWINS = {
    k.SLT: k.ULT,
    k.SDIV: k.UDIV,
    k.SREM: k.UREM,
    k.SMIN: k.UMIN,
    k.SMAX: k.UMAX,
    k.SSHR: k.USHR,
    k.SEXT: k.ZEXT,
}


@rule(*_UNSIGNED_TWINS)
def never_negative(b: Simplifier, code: Opcode, *operands: Value) -> Value | None:
    if code is k.SDIV and not b.range_of(operands[1]).low:
        return None  # the two divisions disagree about zero
    applies = all(b.range_of(operand).high < operand.type.sign for operand in operands)
    return b(_UNSIGNED_TWINS[code], *operands) if applies else None


@rule(k.NOT, k.FNEG, k.REVERSE, k.BITCAST)
def own_inverse(b: Simplifier, code: Opcode, x: Value) -> Value | None:
    return next(iter(x.made_by(code)), None)


@rule(k.NARROW)
def narrow_again(b: Simplifier, code: Opcode, x: Value) -> Value | None:
    return next(iter(x.made_by(k.ZEXT) or x.made_by(k.SEXT)), None)


@rule(k.ULT)
def bounds_test(b: Simplifier, code: Opcode, x: Value, limit: Value) -> Value | None:
    if b.is_known_below(x, limit):
        return TRUE
    # With 4 dividing both i and n, `i + 3 < n` is `i < n`. Neighbouring accesses then share one guard.
    inner = constant_operand(x, k.ADD)
    if inner and (within := inner[1] % min(b.range_of(inner[0]).alignment, b.range_of(limit).alignment)):
        return b(k.ULT, b(k.ADD, inner[0], inner[1] - within), limit)
    return None


@rule(k.EQ)
def test_of_choice(b: Simplifier, code: Opcode, x: Value, y: Value) -> Value | None:
    """A bool that became a number and is compared again."""
    choice = x.made_by(k.SELECT)
    if not choice or None in (y.bits, choice[1].bits, choice[2].bits):
        return None
    return b(k.SELECT, choice[0], b(k.EQ, choice[1], y), b(k.EQ, choice[2], y))


@rule(k.SELECT)
def select(b: Simplifier, code: Opcode, condition: Value, x: Value, y: Value) -> Value | None:
    if condition is TRUE or x is y:
        return x
    if condition is FALSE:
        return y
    if negated := condition.made_by(k.NOT):
        return b(k.SELECT, negated[0], y, x)
    if x.type is not BOOL:
        return None
    return b(k.OR, b(k.AND, condition, x), b(k.AND, b(k.NOT, condition), y)) if y is FALSE or x is FALSE else None


@rule(k.FMUL, k.FADD, k.FSUB)
def float_identity(b: Simplifier, code: Opcode, x: Value, y: Value) -> Value | None:
    """The op's flush stays, because an earlier pass may have dropped a later one on the strength of it."""
    if y is not b.number(y.type, {k.FMUL: 1.0, k.FADD: -0.0, k.FSUB: 0.0}[code]):
        return None
    return b(k.FLUSH, x) if x.type is F32 and b.function.flushes else x


@rule(k.FDIV)
def exact_reciprocal(b: Simplifier, code: Opcode, x: Value, y: Value) -> Value | None:
    divisor = 0.0 if y.bits is None else bits_float(y.bits, y.type.bits)
    fraction, exponent = math.frexp(divisor)
    return b(k.FMUL, x, 1 / divisor) if abs(fraction) == 0.5 and abs(exponent) < 126 else None


@rule(k.FEQ)
def never_nan(b: Simplifier, code: Opcode, x: Value, y: Value) -> Value | None:
    return TRUE if x is y and not may_be_nan(x) else None


@rule(k.FLUSH)
def already_flushed(b: Simplifier, code: Opcode, x: Value) -> Value | None:
    return None if may_be_subnormal(x) else x
