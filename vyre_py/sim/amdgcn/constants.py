"""Constant operands. A type is NumPy's kind and a width, as in `u32`, `i16` or `f64`."""

from __future__ import annotations

import re
import struct

from vyre_py.sim.amdgcn.syntax import INTEGER, Refusal, integer

_FLOAT = re.compile(r"-?\d+\.\d*(e[-+]?\d+)?")
_INLINE_INTEGERS = range(-16, 65)
_INLINE_FLOATS = (0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, 0.15915494309189532)
_FORMATS = {16: "<e", 32: "<f", 64: "<d"}


def _float_bits(value: float, width: int) -> int:
    return int.from_bytes(struct.pack(_FORMATS[width], value), "little")


#: The bit patterns that need no literal, by width.
INLINE = {
    width: {value % (1 << width) for value in _INLINE_INTEGERS} | {_float_bits(it, width) for it in _INLINE_FLOATS}
    for width in _FORMATS
}


def is_constant(text: str) -> bool:
    return bool(INTEGER.fullmatch(text) or _FLOAT.fullmatch(text))


def constant_bits(text: str, kind: str) -> int:
    width = int(kind[1:])
    if _FLOAT.fullmatch(text):
        if width == 16 and kind != "f16" and float(text):
            raise Refusal(f"the float {text} in a 16-bit integer operand is not modelled")
        try:
            bits = _float_bits(float(text), width)
        except OverflowError:
            raise Refusal(f"{text} does not fit in {width} bits") from None
        if width == 64 and bits not in INLINE[64] and (bits & 0xFFFFFFFF or kind != "f64"):
            raise Refusal(f"{text} does not survive as a 32-bit literal")
        return bits
    value = integer(text)
    if width == 64 and 1 << 63 <= value < 1 << 64:
        value -= 1 << 64
    if width == 64 and abs(value) <= 1 << 63 and value % (1 << 64) in INLINE[64]:
        return value % (1 << 64)
    if not -(1 << 31) <= value < 1 << 32:
        raise Refusal(f"{text} does not fit in 32 bits")
    value %= 1 << min(width, 32)
    if kind == "f64":
        return value << 32
    return value | 0xFFFFFFFF << 32 if kind == "i64" and value >> 31 else value


def packed_bits(text: str, kind: str) -> int:
    """The 32 bits that a constant gives an operand of two 16-bit values. A float fills only the low half."""
    return constant_bits(text, "f16" if kind == "f16" and _FLOAT.fullmatch(text) else "u32")
