"""What loads, stores and atomics share, whichever memory they reach: their widths and their data registers."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vyre_py.sim.amdgcn import unwritten
from vyre_py.sim.amdgcn.operands import Operands
from vyre_py.sim.amdgcn.syntax import UNKNOWN, Refusal
from vyre_py.sim.amdgcn.waves import JUNK_BYTE, Waves
from vyre_py.sim.arrays import Array, Poison, any_element


class Width(NamedTuple):
    size: int
    signed: bool = False
    #: The half of its register that it is confined to.
    half: int | None = None

    @property
    def registers(self) -> int:
        return -(-self.size // 4)


_NARROW = {
    Width(1): "ubyte byte u8 b8",
    Width(1, signed=True): "sbyte i8",
    Width(2): "ushort short u16 b16",
    Width(2, signed=True): "sshort i16",
}
_WIDTHS = {
    spelling.format(name): width._replace(half=half)
    for width, names in _NARROW.items()
    for name in names.split()
    for spelling, half in (("{}", None), ("{}_d16", 0), ("d16_{}", 0), ("{}_d16_hi", 1), ("d16_hi_{}", 1))
}
for _count in (1, 2, 3, 4, 8, 16):
    _WIDTHS[f"b{32 * _count}"] = _WIDTHS["dword" + f"x{_count}" * (_count > 1)] = Width(4 * _count)


def width_of(name: str, most: int = 16) -> Width:
    if name not in _WIDTHS or _WIDTHS[name].size > most:
        raise Refusal(UNKNOWN)
    return _WIDTHS[name]


def outgoing(operands: Operands, text: str, width: Width) -> Callable[[Waves], Array]:
    """What gives the stored operand as a row of bytes for each active lane."""
    span = operands.read(text, width.registers, vector=True)
    start = 2 * (width.half or 0)

    def read(waves: Waves) -> Array:
        columns = [waves.of_active(waves.registers[at]) for at in span]
        rows = (np.stack(columns, axis=1) if len(columns) > 1 else columns[0].reshape(-1, 1)).view(np.uint8)
        return rows if width.size >= 4 else np.ascontiguousarray(rows[:, start : start + width.size])

    return read


def incoming(operands: Operands, text: str, width: Width) -> Callable[[Waves, Array, Poison], None]:
    """What writes the loaded operand, from a row of bytes for each active lane and the flags of the unwritten ones."""
    span = operands.written(text, width.registers, vector=True)
    item = np.dtype(f"{'i' if width.signed else 'u'}{min(width.size, 4)}")

    def write(waves: Waves, rows: Array, missing: Poison) -> None:
        if missing is not None:
            rows = np.where(missing, JUNK_BYTE, rows)
            if width.half is None:
                unwritten.mark(waves, span, ~any_element(~missing.reshape(len(rows), len(span), -1)))
        for at, words in zip(span, np.ascontiguousarray(rows.view(item).T, np.uint32), strict=True):
            if width.half is not None:
                words = _merge_half(waves, at, words, 16 * width.half)
            if waves.is_full:
                waves.registers[at] = words.reshape(waves.shape)
            else:
                waves.registers[at] = waves.registers[at].copy()
                waves.registers[at][waves.active] = words

    return write


def _merge_half(waves: Waves, register: int, words: Array, shift: int) -> Array:
    """Under ECC a load cannot keep the other half."""
    other = JUNK_BYTE * 0x01010101 if waves.context.module.ecc else waves.of_active(waves.registers[register])
    return np.asarray(other & 0xFFFF0000 >> shift | (words & 0xFFFF) << shift)
