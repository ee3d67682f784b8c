"""What loads, stores and atomics share, whichever memory they reach: widths, updates, and their data registers.

Data moves as an array of bytes with a row for each active lane.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vyre_py.sim import atomics, floats
from vyre_py.sim.amdgcn.operands import Operands
from vyre_py.sim.amdgcn.syntax import Refusal
from vyre_py.sim.amdgcn.waves import JUNK_BYTE, Waves
from vyre_py.sim.arrays import Array, Poison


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
WIDTHS = {
    spelling.format(name): width._replace(half=half)
    for width, names in _NARROW.items()
    for name in names.split()
    for spelling, half in (("{}", None), ("{}_d16", 0), ("d16_{}", 0), ("{}_d16_hi", 1), ("d16_hi_{}", 1))
}
for _count in (1, 2, 3, 4, 8, 16):
    WIDTHS[f"b{32 * _count}"] = WIDTHS["dword" + f"x{_count}" * (_count > 1)] = Width(4 * _count)

_SUBTRACT = atomics.Update(np.subtract)
#: Each update by its CDNA name for global memory, then by the stem and kind of its other names.
_UPDATES = {
    "add add_u": atomics.ADD,
    "sub sub_u": _SUBTRACT,
    "smin min_i": atomics.MIN_SIGNED,
    "umin min_u": atomics.MIN_UNSIGNED,
    "smax max_i": atomics.MAX_SIGNED,
    "umax max_u": atomics.MAX_UNSIGNED,
    "and and_b": atomics.AND,
    "or or_b": atomics.OR,
    "xor xor_b": atomics.XOR,
    "inc inc_u": atomics.WRAPPING_INCREMENT,
    "dec dec_u": atomics.WRAPPING_DECREMENT,
    "swap swap_b": atomics.EXCHANGE,
    "cmpswap cmpswap_b": atomics.COMPARE_EXCHANGE,
}
#: With the size of the operand.
UPDATES = {"add_f32": (atomics.float_add(floats.F32), 4), "add_f64": (atomics.float_add(floats.F64), 8)}
for _names, _update in _UPDATES.items():
    _old, _new = _names.split()
    UPDATES |= {_old: (_update, 4), f"{_old}_x2": (_update, 8), f"{_new}32": (_update, 4), f"{_new}64": (_update, 8)}


def width_of(name: str, most: int = 16) -> Width:
    if name not in WIDTHS or WIDTHS[name].size > most:
        raise Refusal("the instruction is not known")
    return WIDTHS[name]


def update_of(name: str) -> tuple[atomics.Update, int]:
    if name not in UPDATES:
        raise Refusal("the instruction is not known")
    return UPDATES[name]


def as_rows(items: Array, count: int, unwritten: Poison = None) -> Array:
    """Items from a memory as `count` rows of bytes, with junk for what was never written."""
    rows = np.ascontiguousarray(items).view(np.uint8).reshape(count, -1)
    if unwritten is None:
        return rows
    return np.where(unwritten.repeat(rows.size // unwritten.size).reshape(rows.shape), JUNK_BYTE, rows)


def outgoing(operands: Operands, width: Width) -> Callable[[Waves], Array]:
    """Takes the operand that is stored."""
    span = operands.read(operands.take(), width.registers, vector=True)
    start = 2 * (width.half or 0)

    def read(waves: Waves) -> Array:
        words = np.stack([waves.registers[at][waves.active] for at in span], axis=1)
        return np.ascontiguousarray(words.view(np.uint8)[:, start : start + width.size])

    return read


def incoming(operands: Operands, width: Width) -> Callable[[Waves, Array], None]:
    """Takes the operand that is loaded."""
    if width.half is not None and operands.chip.is_cdna:
        raise Refusal("on CDNA, what a d16 load does to the other half depends on ECC, which is not modelled")
    span = operands.written(operands.take(), width.registers, vector=True)
    item = f"{'i' if width.signed else 'u'}{min(width.size, 4)}"

    def write(waves: Waves, rows: Array) -> None:
        for at, words in zip(span, rows.view(item).astype(np.uint32).T, strict=True):
            values = waves.registers[at].copy()
            if width.half is not None:
                shift = 16 * width.half
                words = values[waves.active] & 0xFFFF0000 >> shift | (words & 0xFFFF) << shift
            values[waves.active] = words
            waves.registers[at] = values

    return write
