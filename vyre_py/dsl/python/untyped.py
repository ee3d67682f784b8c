"""Python numbers that differ from one invocation or one pass of a loop to the next, such as a loop's counter.

Like any Python number, one takes the type of what it meets. Until then it is held as an i32 or an f32, or in 64 bits
if it may need them.
"""

from __future__ import annotations

import functools
import itertools
import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

from ...descriptor import Profile
from ..constants import constant
from ..dtypes import DType, boolean, f32, f64, i32, i64, integer_range, promote, u32
from ..lines import misuse
from ..operators import Number
from ..values import Value, as_value, convert, id_in
from .tape import Retry, Tape

#: The least and the greatest that an integer can be, if they are known.
Bounds = tuple[int, int] | None

_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_BITWISE = (operator.and_, operator.or_, operator.xor)
#: Their results are right modulo 2**n if their operands are.
_MODULAR = (operator.add, operator.sub, operator.mul, *_BITWISE)


class NeedsWidth(Retry):
    """A number that was computed in 32 bits has met a 64-bit type. The kernel is read again, with such numbers wide."""

    def __init__(self, *, of_floats: bool) -> None:
        self.of_floats = of_floats


class Untyped(Value):
    is_untyped = True

    def __init__(self, value: Value, bounds: Bounds) -> None:
        super().__init__(value._recorder, id_in(value._recorder, value), value.type)
        self.bounds = bounds

    def held(self, dtype: DType) -> Value:
        return convert(Value(self._recorder, id_in(self._recorder, self), self.type), dtype)

    def _taking(self, dtype: DType) -> Any:
        return settled(self, dtype)

    def _as_index(self) -> Value:
        is_word = fits(self.bounds, u32) or (self.type.is_integer and self._recorder.profile is Profile.Vyre)
        return self.held(u32) if is_word else self

    def _converted(self, dtype: DType) -> Any:
        if dtype.bits == 64 > self.type.bits and self.bounds is None and dtype.is_float == self.type.is_float:
            raise NeedsWidth(of_floats=dtype.is_float)
        return self.held(dtype)


def is_typed(operand: object) -> bool:
    return isinstance(operand, Number) and not isinstance(operand, Untyped) and operand.type is not boolean


def is_number(operand: object) -> bool:
    return isinstance(operand, Number | numbers.Real)


def is_boolean(operand: object) -> bool:
    return isinstance(operand, bool) or (isinstance(operand, Number) and operand.type is boolean)


def is_float(operand: object) -> bool:
    return operand.type.is_float if isinstance(operand, Number) else not isinstance(operand, numbers.Integral)


def bounds_of(operand: Any) -> Bounds:
    if isinstance(operand, numbers.Integral):
        return int(operand), int(operand)
    return (0, 1) if is_boolean(operand) else getattr(operand, "bounds", None)


def hull(several: Iterable[Bounds]) -> Bounds:
    known = list(several)
    return None if None in known else (min(b[0] for b in known if b), max(b[1] for b in known if b))


def fits(bounds: Bounds, dtype: DType) -> bool:
    low, high = integer_range(dtype)
    return bounds is not None and low <= bounds[0] and bounds[1] <= high


def holding_type(tape: Tape, operands: Sequence[Any], result: Bounds) -> DType:
    """What to compute in, when no operand has a type."""
    if any(map(is_float, operands)):
        return f64 if tape.has_wide_floats else f32
    for bounds in (result, *map(bounds_of, operands)):
        if not fits(bounds, i32) if bounds else tape.has_wide_integers:
            return i64
    return i64 if any(isinstance(each, Untyped) and each.type is i64 and not each.bounds for each in operands) else i32


def held_as(tape: Tape, operand: Any, dtype: DType) -> Value:
    """An operand that has no type, in its holding type."""
    if isinstance(operand, Untyped):
        return operand.held(dtype)
    return as_value(tape, dtype(operand), dtype)


def settled(operand: Any, dtype: DType) -> Any:
    """Gives an untyped value the type that a Python number would take there. Anything else is left alone."""
    if not isinstance(operand, Untyped) or dtype is boolean or (operand.type.is_float and not dtype.is_float):
        return operand
    if dtype.is_integer:
        for bound in operand.bounds or ():
            constant(bound, dtype)
    return dtype(operand)


def common_type(operands: Iterable[Any]) -> DType | None:
    typed = [each.type for each in operands if is_typed(each)]
    return functools.reduce(promote, typed) if typed else None


def operate(function: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    """Applies an operator or a math function to operands of which some may be untyped."""
    value = next((each for each in operands if isinstance(each, Value) and not is_typed(each)), None)
    if value is None or not all(map(is_number, operands)):
        return function(*operands, **options)
    if function is operator.invert and value.type is boolean:
        raise misuse("Python's `~` turns a boolean into -1 or -2", "write `not`")
    if function in (*_BITWISE, operator.eq, operator.ne) and all(map(is_boolean, operands)):
        return function(*operands)
    if dtype := common_type(operands):
        return function(*(_beside(function, each, dtype) for each in operands), **options)

    tape, bounds = cast(Tape, value._recorder), _result_bounds(function, operands)
    is_fraction = function is operator.truediv or (function is operator.pow and (bounds_of(operands[1]) or (0,))[0] < 0)
    dtype = holding_type(tape, [*operands, 0.0] if is_fraction else operands, bounds)
    result = function(*(held_as(tape, x, dtype) if isinstance(x, Number) else x for x in operands), **options)
    if not isinstance(result, Value) or result.type is boolean:
        return result
    return Untyped(result, bounds if result.type.is_integer and fits(bounds, result.type) else None)


def _beside(function: Callable[..., Any], operand: Any, dtype: DType) -> Any:
    if not isinstance(operand, Untyped):
        return operand
    if operand.type.is_float and not dtype.is_float:
        return operand.held(operand.type)
    if dtype.is_float or fits(operand.bounds, dtype):
        return dtype(operand)
    if function in _COMPARISONS and dtype.bits < 64:  # in a type that holds both
        return operand.held(operand.type if dtype.is_signed or dtype.bits < 32 else i64)
    if function in _MODULAR and (dtype.bits >= 32 or operand.bounds is None):
        return dtype(operand)
    return operand.held(operand.type) if dtype.bits < 32 else settled(operand, dtype)


def _result_bounds(function: Callable[..., Any], operands: Sequence[Any]) -> Bounds:
    ranges = [bounds_of(each) for each in operands]
    right = ranges[-1]
    if any(map(is_float, operands)):
        return None
    if function in _COMPARISONS:
        return 0, 1
    if right and right[0] >= (function is operator.mod) and function in (operator.mod, operator.and_):
        return 0, right[1] - (function is operator.mod)
    if not right or not ranges[0]:
        return None
    if function in _BITWISE and min(ranges[0][0], right[0]) >= 0:
        return 0, (1 << max(ranges[0][1], right[1]).bit_length()) - 1
    # These move one way with each operand, so their extremes lie at the corners.
    is_monotonic = (
        function in (operator.add, operator.sub, operator.mul, operator.neg, operator.pos, operator.invert)
        or (function is operator.floordiv and right[0] > 0)
        or (function in (operator.lshift, operator.rshift) and 0 <= right[0] <= right[1] <= 64)
        or (function is operator.pow and ranges[0][0] > 0 and 0 <= right[0] <= right[1] <= 64)
    )
    corners = itertools.product(*filter(None, ranges))
    return hull(bounds_of(function(*corner)) for corner in corners) if is_monotonic else None


def _define_operators() -> None:
    """For code that Python itself runs. As a subclass, `Untyped` is asked first on either side of a value."""

    def define(name: str, function: Callable[..., Any], order: int = 1) -> None:
        setattr(Untyped, f"__{name}__", lambda *operands: operate(function, *operands[::order]))

    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"):
        define(name, getattr(operator, f"__{name}__"))
        define(f"r{name}", getattr(operator, f"__{name}__"), -1)
    for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"):
        define(name, getattr(operator, name))


_define_operators()
