"""The descriptor's ops on Python's numbers, for constants. Results are not yet wrapped or rounded."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from .dtypes import DType, integer_range

_ON_ANY: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Negate": operator.neg,
    "Abs": abs,
    "Eq": operator.eq,
    "Ne": operator.ne,
    "Lt": operator.lt,
    "Le": operator.le,
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "BitXor": operator.xor,
    "BitNot": operator.invert,
    "LogicalNot": operator.not_,
    "Sign": lambda x: (x > 0) - (x < 0) if x == x else x,
    "Erf": math.erf,
}


def _quotient(x: int, y: int) -> int:
    return math.trunc(Fraction(x, y))


def _unsigned(t: DType, x: int) -> int:
    return x % (1 << t.bits)


def _clamped(t: DType, x: int) -> int:
    low, high = integer_range(t)
    return max(low, min(x, high))


_ON_INTEGERS: dict[str, Callable[..., int]] = {
    "Div": lambda t, x, y: _quotient(x, y) if y else 0 if t.is_signed else -1,
    "Mod": lambda t, x, y: x - y * _quotient(x, y) if y else 0,
    "Min": lambda t, x, y: min(x, y),
    "Max": lambda t, x, y: max(x, y),
    "AbsDiff": lambda t, x, y: abs(x - y),
    "Shl": lambda t, x, n: x << n % max(t.bits, 32),
    "Shr": lambda t, x, n: x >> n % max(t.bits, 32),
    # The rest are asked only of 32 and 64 bits.
    "RotateLeft": lambda t, x, n: x << n % t.bits | _unsigned(t, x) >> -n % t.bits,
    "MulHigh": lambda t, x, y: x * y >> t.bits,
    "SignedMulHigh": lambda t, x, y: x * y >> t.bits,
    "SaturatingAdd": lambda t, x, y: _clamped(t, x + y),
    "SaturatingSub": lambda t, x, y: _clamped(t, x - y),
    "SaturatingMul": lambda t, x, y: _clamped(t, x * y),
    "Popcount": lambda t, x: _unsigned(t, x).bit_count(),
    "Clz": lambda t, x: t.bits - _unsigned(t, x).bit_length(),
    "Ctz": lambda t, x: _unsigned(t, ~x & x - 1).bit_count(),
    "ReverseBits": lambda t, x: int(f"{_unsigned(t, x):0{t.bits}b}"[::-1], 2),
}


def _extreme(pick: Callable[..., float], *, drops_nan: bool) -> Callable[[float, float], float]:
    def extreme(x: float, y: float) -> float:
        if math.isnan(x) or math.isnan(y):
            return math.nan if not drops_nan else y if math.isnan(x) else x
        return pick(x, y, key=lambda each: (each, math.copysign(1, each)))

    return extreme


def _fma(x: float, y: float, z: float) -> float | Fraction:
    if not (math.isfinite(x) and math.isfinite(y)):
        return x * y + z
    # Only a zero needs the floats, for its sign.
    return Fraction(x) * Fraction(y) + Fraction(z) or x * y + z if math.isfinite(z) else z


_ON_FLOATS: dict[str, Callable[..., Any]] = {
    "Fma": _fma,
    "Min": _extreme(min, drops_nan=True),
    "Max": _extreme(max, drops_nan=True),
    "Minimum": _extreme(min, drops_nan=False),
    "Maximum": _extreme(max, drops_nan=False),
    "InverseSqrt": lambda x: _ieee("reciprocal", _ieee("sqrt", x)),
}
#: Where NumPy's name is not the op's in lower case.
_NUMPY_NAMES = {
    "Div": "divide",
    "FloorDiv": "floor_divide",
    "FloorMod": "remainder",
    "TruncMod": "fmod",
    "Pow": "float_power",
    "RoundEven": "rint",
    "Asin": "arcsin",
    "Acos": "arccos",
    "Atan": "arctan",
}


def _ieee(name: str, *numbers: float) -> Any:
    """NumPy gives infinities and NaNs where Python raises."""
    import numpy as np

    with np.errstate(all="ignore"):
        return getattr(np, name)(*numbers).item()


def fold(name: str, dtype: DType, *numbers: float) -> Any:
    """`name` is an op that takes operands of `dtype`."""
    if name in _ON_ANY:
        return _ON_ANY[name](*numbers)
    if dtype.is_integer:
        return _ON_INTEGERS[name](dtype, *numbers)
    if name in _ON_FLOATS:
        return _ON_FLOATS[name](*numbers)
    return _ieee(_NUMPY_NAMES.get(name, name.lower()), *numbers)
