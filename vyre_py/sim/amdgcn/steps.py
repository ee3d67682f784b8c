"""A decoded instruction: what it does, and all that the checks need to know about it."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass, field

from vyre_py.sim.amdgcn.chips import NONE, Registers
from vyre_py.sim.amdgcn.syntax import Instruction
from vyre_py.sim.amdgcn.waves import Waves
from vyre_py.sim.arrays import Mask


class Trait(enum.Enum):
    # The unit that runs it. A WMMA runs on the VALU.
    SALU = enum.auto()
    VALU = enum.auto()
    MFMA = enum.auto()
    SMEM = enum.auto()
    VMEM = enum.auto()
    DS = enum.auto()
    # What else it is.
    TRANSCENDENTAL = enum.auto()
    DPP = enum.auto()
    PERMLANE = enum.auto()
    READLANE = enum.auto()
    DIV_FMAS = enum.auto()
    PARTIAL_WRITE = enum.auto()
    V_NOP = enum.auto()
    WMMA = enum.auto()
    F32_INPUTS = enum.auto()
    BUFFER = enum.auto()
    LDS_ACCESS = enum.auto()
    # Where the wave goes next.
    ARRIVES = enum.auto()
    BARRIER = enum.auto()
    END = enum.auto()


class Counter(enum.Enum):
    """A hardware counter of unfinished work, by its name on the chips that have it."""

    VM = "vmcnt"
    VS = "vscnt"
    LGKM = "lgkmcnt"
    LOAD = "loadcnt"
    STORE = "storecnt"
    DS = "dscnt"
    KM = "kmcnt"
    VA_VDST = "depctr_va_vdst"
    VA_SDST = "depctr_va_sdst"
    VA_VCC = "depctr_va_vcc"
    SA_SDST = "depctr_sa_sdst"


@dataclass(eq=False, slots=True)
class Step:
    instruction: Instruction
    opcode: str
    run: Callable[[Waves], None] | None = None
    traits: set[Trait] = field(default_factory=set)
    #: The EXEC mask that every vector instruction obeys does not count as read.
    reads: Registers = NONE
    writes: Registers = NONE
    #: Every register that the text names, used or not.
    named: Registers = NONE
    #: The counter that it raises until it is done, and those that it waits on, with how much may stay unfinished.
    counter: Counter | None = None
    waits: dict[Counter, int] = field(default_factory=dict)
    wait_states: int = 1
    #: Operands that hazards single out.
    lane_select: Registers = NONE
    late_data: Registers = NONE
    factors: Registers = NONE
    addend: Registers = NONE
    passes: int = 0
    #: The label that it branches to, and which waves do. None is all of them.
    target: str | None = None
    taken: Callable[[Waves], Mask] | None = None

    @property
    def line(self) -> int:
        return self.instruction.line
