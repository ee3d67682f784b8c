"""The chips that are simulated, and one numbering for all their registers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class Chip:
    name: str
    #: 9 is CDNA, 11 is RDNA 3 and 12 is RDNA 4.
    generation: int
    lanes: int
    sgprs: int
    lds_bytes: int

    @property
    def is_cdna(self) -> bool:
        return self.generation == 9


CHIPS = {
    chip.name: chip
    for chip in (
        Chip("gfx90a", 9, 64, 102, 64 << 10),
        Chip("gfx942", 9, 64, 102, 64 << 10),
        Chip("gfx950", 9, 64, 102, 160 << 10),
        Chip("gfx1100", 11, 32, 106, 64 << 10),
        Chip("gfx1201", 12, 32, 106, 64 << 10),
    )
}

Registers: TypeAlias = frozenset[int]
NONE: Registers = frozenset()

# The SGPRs come first, from 0.
VCC, TTMP, M0, EXEC, SCC, VGPR, AGPR = 106, 108, 124, 126, 253, 256, 512
NAMED = {"vcc_lo": VCC, "vcc_hi": VCC + 1, "m0": M0, "exec_lo": EXEC, "exec_hi": EXEC + 1}
FILES = {"a": AGPR, "v": VGPR, "ttmp": TTMP, "s": 0}


def name_of(register: int) -> str:
    named = (name for name, number in NAMED.items() if number == register)
    numbered = (f"{prefix}{register - base}" for prefix, base in FILES.items() if register >= base)
    return next(named, None) or next(numbered)
