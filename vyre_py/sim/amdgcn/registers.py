"""One numbering for all of a wave's registers, and sets of them."""

from __future__ import annotations

import re
from typing import TypeAlias

from vyre_py.sim.amdgcn.chips import Chip
from vyre_py.sim.amdgcn.syntax import Refusal

#: A set of registers, as two bits for each: its low half, then its high half.
Registers: TypeAlias = int

# The SGPRs come first, from 0.
VCC, TTMP, M0, EXEC, FLAT_SCRATCH, MODE, SCC, VGPR, AGPR, COUNT = 106, 108, 124, 126, 128, 130, 131, 256, 512, 768

_PAIRS = {"vcc": VCC, "exec": EXEC, "flat_scratch": FLAT_SCRATCH}
_SINGLES = {"m0": M0} | {f"{name}_{it}": at + (it == "hi") for name, at in _PAIRS.items() for it in ("lo", "hi")}
_FILES = {"a": AGPR, "v": VGPR, "ttmp": TTMP, "s": 0}
_NUMBERED = re.compile(r"(s|v|a|ttmp)(?:(\d+)|\[(\d+)(?::(\d+))?\])")


def span(first: int, count: int = 1) -> Registers:
    return (1 << 2 * max(count, 0)) - 1 << 2 * first


def half(register: int, high: bool) -> Registers:
    return 1 << 2 * register + high


SGPRS = span(0, M0)
SCALARS = span(0, VGPR)
VECTORS = span(VGPR, COUNT - VGPR)


def lowest(registers: Registers) -> int:
    return (registers & -registers).bit_length() - 1 >> 1


def members(registers: Registers) -> list[int]:
    found = []
    while registers:
        found.append(lowest(registers))
        registers &= ~span(found[-1])
    return found


def name_in(registers: Registers) -> str:
    """The name of one of them."""
    register = lowest(registers)
    named = (name for name, number in (_SINGLES | {"MODE": MODE}).items() if number == register)
    numbered = (f"{prefix}{register - base}" for prefix, base in _FILES.items() if register >= base)
    return next(named, None) or next(numbered)


def find(chip: Chip, text: str, count: int, vector: bool | None) -> int:
    """The first of the `count` registers that the text names, which must be vector or scalar ones if `vector` says."""
    if found := _NUMBERED.fullmatch(text):
        base, low = _FILES[found[1]], int(found[2] or found[3])
        first, named = base + low, int(found[4] or low) + 1 - low
        if first + named > {0: chip.sgprs, TTMP: M0, VGPR: AGPR, AGPR: COUNT if chip.is_cdna else AGPR}[base]:
            raise Refusal(f"{chip.name} has no {text}")
    elif text in _SINGLES:
        first, named = _SINGLES[text], 1
    elif text in _PAIRS:
        first, named = _PAIRS[text], 2
    else:
        raise Refusal(f"the operand {text} is not known here")
    if named != count or vector not in (None, first >= VGPR):
        file = {None: "", True: " vector", False: " scalar"}[vector]
        raise Refusal(f"{text} is not {count}{file} register{'s' * (count > 1)}")
    return first
