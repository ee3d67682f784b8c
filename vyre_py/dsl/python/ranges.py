"""`range`, with bounds that may be unknown until the kernel runs."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from ..constants import Constant
from ..dtypes import DType, i64, u32, u64
from ..lines import misuse
from ..math import where
from ..operators import Number, as_unsigned
from ..values import Value, as_value
from .state import Record
from .tape import Tape
from .untyped import Untyped, bounds_of, common_type, fits, held_as, holding_type, hull, is_float, is_number, is_typed


@dataclass(eq=False)
class Range(Record):
    start: Any
    stop: Any
    step: Any
    is_reversed: bool = False

    def __iter__(self) -> NoReturn:
        problem = "the length of this range is unknown until the kernel runs"
        raise misuse(problem, "use it only in a `for` statement, or give it constant bounds (`vy.Const`)")

    __len__ = __reversed__ = __bool__ = __iter__


class TypedRange(Range):
    """Its bounds are constants, and some have a type, which its numbers then have too."""

    def numbers(self) -> range:
        return range(self.start, self.stop, self.step)

    def __iter__(self) -> Any:
        dtype: Any = common_type((self.start, self.stop, self.step))
        return map(dtype, self.numbers())

    def __len__(self) -> Any:
        return len(self.numbers())

    def __reversed__(self) -> Any:
        return reversed(list(self))

    def __bool__(self) -> Any:
        return bool(self.numbers())


def make_range(*bounds: Any) -> range | Range:
    if not any(isinstance(each, Number) for each in bounds) or len(bounds) > 3:
        return range(*bounds)
    for each in bounds:
        if not is_number(each) or is_float(each):
            raise misuse(f"`range` takes integers, not {getattr(each, 'type', repr(each))}", "convert it")
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if not isinstance(step, Value) and not step:
        raise misuse("the step of `range` is zero", "use another step")
    return (Range if any(isinstance(each, Value) for each in bounds) else TypedRange)(start, stop, step)


@dataclass(frozen=True, slots=True)
class Count:
    """A loop over [first, last), and how the user's counter follows from its index. Both are u32, or both u64."""

    first: Value
    last: Value
    counter: Callable[[Value], Value]


def count(tape: Tape, numbers: range | Range) -> Count:
    onward = _count_onward(tape, numbers)
    if not getattr(numbers, "is_reversed", False):
        return onward
    return Count(onward.first, onward.last, lambda index: onward.counter(onward.first + onward.last - 1 - index))


def _count_onward(tape: Tape, numbers: range | Range) -> Count:
    start, stop, step = bounds = numbers.start, numbers.stop, numbers.step
    typed = common_type(bounds)
    known = hull(map(bounds_of, (numbers[0], numbers[-1]) if isinstance(numbers, range) else (start, stop)))
    dtype = typed or holding_type(tape, bounds, known)

    def finish(counter: Value) -> Value:
        return counter if typed else Untyped(counter, known)

    # `range(n, -1, -1)` counts in n's type, though its stop is just outside it. The number before the stop is inside.
    is_inclusive = isinstance(stop, int) and isinstance(step, int) and not fits((stop, stop), dtype)
    stop = stop - (1 if step > 0 else -1) if is_inclusive else stop
    working = _working_type(dtype, start, stop, step)
    low, high = (_as(tape, each, working) for each in (start, stop))
    step = int(step) if isinstance(step, Constant) else step
    are_words = working is u32 or all(fits(bounds_of(x), u32) for x in (start, stop))
    if isinstance(step, int) and step == 1 and are_words and not is_inclusive:
        return Count(_value(tape, u32(low)), _value(tape, u32(high)), lambda index: finish(dtype(index)))

    index_type = u64 if dtype.bits == 64 and not (known and known[1] - known[0] < 2**32) else u32
    size: Any
    if isinstance(step, Value):
        step = _as(tape, step, working)
        is_falling = step < 0 if working.is_signed else False
        size, stride = as_unsigned(abs(step)), dtype(step)
    else:
        is_falling, size, stride = step < 0, abs(step), dtype(u64(int(step) % 2**64))
    near, far = (where(is_falling, high, low), where(is_falling, low, high))
    reach = as_unsigned(far - near) - (not is_inclusive)
    passes = where((near <= far if is_inclusive else near < far) & (size != 0), index_type(reach // size) + 1, 0)
    origin = dtype(low)
    first, last = _value(tape, index_type(0)), _value(tape, index_type(passes))
    return Count(first, last, lambda index: finish(origin + dtype(index) * stride))


def _working_type(dtype: DType, start: Any, stop: Any, step: Any) -> DType:
    """One that holds all three."""
    if isinstance(step, Untyped) and not fits(step.bounds, dtype) and dtype.bits < 64:
        return i64
    for name, bound in (("start", start), ("stop", stop)):
        if not is_typed(bound) and (known := bounds_of(bound)) and not fits(known, dtype):
            if dtype.bits == 64 or not fits((min(known[0] + 1, 0), max(known[1] - 1, 0)), dtype) or name == "start":
                raise misuse(f"the {name} of this range does not fit in {dtype}", "convert the others to a wider type")
            return i64
    return dtype


def _as(tape: Tape, bound: Any, dtype: DType) -> Any:
    if isinstance(bound, Untyped) and dtype is i64:
        return held_as(tape, bound, dtype)
    return dtype(bound if isinstance(bound, Number) else operator.index(bound))


def _value(tape: Tape, number: Any) -> Value:
    return as_value(tape, number, None)
