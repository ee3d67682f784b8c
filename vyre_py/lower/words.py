"""Accesses of several values. Narrow ones travel packed in words, because no target has wide vectors of bytes."""

from __future__ import annotations

from dataclasses import replace

from . import opcodes as k
from .builder import Builder, Values
from .ir import I32, Access, Value


def extend(b: Builder, word: Value, bits: int, signed: bool, start: int = 0) -> Value:
    """The field of `bits` bits that begins at bit `start` of an i32, extended to fill one."""
    if bits >= 32:
        return word
    if signed:
        spare = 32 - bits - start
        return b(k.SSHR, b(k.SHL, word, spare) if spare else word, 32 - bits)
    field = b(k.USHR, word, start) if start else word
    return field if start + bits == 32 else b(k.AND, field, (1 << bits) - 1)


def _in_words(access: Access) -> Access:
    total = access.size * access.count
    return replace(access, size=min(total, 4), count=max(total // 4, 1), signed=False)


def load(b: Builder, access: Access, guard: Value, address: Value) -> Values:
    if access.size >= 4 or access.count == 1:
        return b.emit(k.LOAD, (guard, address), access, (access.type,) * access.count)
    packed = _in_words(access)
    words = b.emit(k.LOAD, (guard, address), packed, (I32,) * packed.count)
    bits = access.size * 8
    return [extend(b, word, bits, access.signed, start) for word in words for start in range(0, packed.size * 8, bits)]


def store(b: Builder, access: Access, guard: Value, address: Value, values: Values) -> None:
    if access.size < 4 and access.count > 1:
        if access.size == 1:
            pairs = zip(values[::2], values[1::2], strict=True)
            values = [b(k.OR, b(k.AND, low, 0xFF), b(k.SHL, high, 8)) for low, high in pairs]
        if len(values) > 1:
            values = [b(k.PACK, low, high) for low, high in zip(values[::2], values[1::2], strict=True)]
        access = _in_words(access)
    b.emit(k.STORE, (guard, address, *values), replace(access, signed=False))
