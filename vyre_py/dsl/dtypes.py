"""The builder's types. Calling one converts: `u32(x)` casts a value, and `u32(7)` is a typed constant."""

from __future__ import annotations

import math
import numbers
import struct
from dataclasses import dataclass
from typing import TYPE_CHECKING, overload

from ..descriptor import DataType
from ..descriptor.literals import bits_float, float_bits
from ..descriptor.value_types import BOOL, STORAGE, Family, ValueType
from .lines import misuse, refusing_other_operators

if TYPE_CHECKING:
    from .values import Value

#: The least magnitude that rounds to infinity in bf16.
_BF16_OVERFLOW = 2.0**128 - 2.0**119


@dataclass(frozen=True, eq=False, slots=True)
class DType:
    name: str
    data_type: DataType

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name

    @overload
    def __call__(self, value: Value) -> Value: ...
    @overload
    def __call__(self, value: float | Constant) -> Constant: ...
    def __call__(self, value: Value | float | Constant) -> Value | Constant:
        from .values import Value, convert

        if isinstance(value, Value):
            return convert(value, self)
        return constant(value.number if isinstance(value, Constant) else value, self)


@refusing_other_operators
@dataclass(frozen=True, slots=True)
class Constant:
    """A number with a type, which belongs to no kernel yet."""

    number: float
    type: DType

    def __bool__(self) -> bool:
        return bool(self.number)

    def _refuse(self, *others: object) -> object:
        from .values import Value

        if others and isinstance(others[0], Value):
            return NotImplemented
        raise misuse("a constant has operators only beside a value", f"compute in Python, as in vy.{self.type}(1 + 2)")


boolean = DType("boolean", DataType.Bool)
u8, u16, u32, u64, i8, i16, i32, i64, f16, bf16, f32, f64 = _NUMERIC = tuple(
    DType(name, DataType.variants[name.upper()])
    for name in ("u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64")
)

VALUE_TYPES: dict[DType, ValueType] = {boolean: BOOL} | {dtype: STORAGE[dtype.data_type] for dtype in _NUMERIC}


def checked_dtype(dtype: object) -> DType:
    if not isinstance(dtype, DType):
        raise misuse(f"{dtype!r} is not a type", "use one of vyre_py's types, such as vy.f32 or vy.u32")
    return dtype


def constant(number: object, dtype: DType) -> Constant:
    """Refuses a number that the type cannot hold, though floats are rounded."""
    type_ = VALUE_TYPES[dtype]
    if not isinstance(number, numbers.Real):
        fix = "read a variable as `variable.value`, and a buffer as `buffer[index]`"
        raise misuse(f"expected a value or a number, got a {type(number).__name__}", fix)
    if isinstance(number, bool) != (dtype is boolean):
        raise misuse(f"{number!r} is not a {dtype}", "use True and False for booleans, and numbers for the rest")
    if type_.family is Family.FLOAT:
        return Constant(_rounded(number, dtype), dtype)
    low = -(1 << type_.bits - 1) if type_.signed else 0
    high = low + (1 << type_.bits) - 1
    if not isinstance(number, numbers.Integral) or not low <= int(number) <= high:
        raise misuse(f"{number!r} does not fit in {dtype}", f"use an integer from {low} to {high}, or another type")
    return Constant(bool(number) if dtype is boolean else int(number), dtype)


def _rounded(number: numbers.Real, dtype: DType) -> float:
    try:
        value = float(number)
        if dtype is f16:
            return float(struct.unpack("<e", struct.pack("<e", value))[0])
        if dtype is bf16 and _BF16_OVERFLOW <= abs(value) < math.inf:
            raise OverflowError
        return value if dtype is f64 else bits_float(float_bits(value, 32), 32)
    except OverflowError:
        raise misuse(f"{number!r} is too large for {dtype}", "use math.inf, or a wider type") from None
