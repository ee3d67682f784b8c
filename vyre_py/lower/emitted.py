"""What a back end gives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..descriptor import SourceLine
from ..descriptor.signature import Signature


@dataclass(frozen=True, slots=True, kw_only=True)
class KernelStats:
    """Counts of the emitted text. AMDGCN is final; NVIDIA's assembler allocates again, as `Kernel.resources` shows."""

    instructions: int
    #: 32-bit words for each invocation: on AMD, VGPRs and AGPRs together. Predicates are counted apart.
    registers: int
    shared_bytes: int
    by_opcode: dict[str, int]
    #: PTX only.
    predicates: int = 0
    #: The rest are AMDGCN only.
    scalar_registers: int = 0
    #: How many of `registers` are AGPRs.
    accumulator_registers: int = 0
    #: Words of each invocation that are kept in AGPRs or scratch memory for want of VGPRs.
    spills: int = 0
    #: Words of each wave that are kept in lanes of VGPRs for want of SGPRs.
    scalar_spills: int = 0
    #: For each invocation.
    scratch_bytes: int = 0
    #: How many waves fit on a SIMD at once.
    occupancy: int | None = None


@dataclass(frozen=True, slots=True)
class Emitted:
    text: str
    abi: dict[str, Any]
    stats: KernelStats
    signature: Signature
    #: By line of the text.
    sources: dict[int, SourceLine]
