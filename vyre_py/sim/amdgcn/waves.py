"""The registers of some waves that stand at one instruction.

A register is an array of uint32 with a row for each wave: one column for an SGPR, and one for each lane for a VGPR, so
the two mix by broadcasting. These arrays are replaced and never changed, so registers may share them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vyre_py.sim.amdgcn.chips import EXEC, VGPR
from vyre_py.sim.arrays import Array, Mask, Threads
from vyre_py.sim.batch import Batch
from vyre_py.sim.counters import Counters
from vyre_py.sim.local import LocalMemory
from vyre_py.sim.memory import GlobalMemory
from vyre_py.sim.shared import SharedMemory

#: What unwritten bytes of LDS and scratch read as.
JUNK_BYTE = 0xDB


@dataclass(frozen=True, slots=True)
class Context:
    """What the waves of one batch share."""

    batch: Batch
    memory: GlobalMemory
    lds: SharedMemory
    lds_bytes: int
    scratch: LocalMemory
    counters: Counters


def to_words(flags: Mask) -> Array:
    """A flag for each lane as a bit mask, with a column for each 32 lanes."""
    return np.packbits(np.ascontiguousarray(flags), axis=1, bitorder="little").view(np.uint32)


class Waves:
    def __init__(self, context: Context, threads: Array, registers: dict[int, Array]) -> None:
        self.context = context
        #: The number within the batch of each lane of each wave.
        self.threads = threads
        self.registers = registers
        self._active: Mask | None = None

    def __len__(self) -> int:
        return len(self.threads)

    @property
    def active(self) -> Mask:
        if self._active is None:
            self._active = self.flags(EXEC)
        return self._active

    @property
    def active_threads(self) -> Threads:
        return np.asarray(self.threads[self.active])

    def flags(self, register: int) -> Mask:
        """The lane mask that starts at a scalar register."""
        words = np.concatenate([self.registers[register + at] for at in range(self.threads.shape[1] // 32)], axis=1)
        return np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=1, bitorder="little").view(np.bool_)

    def spread(self, values: Array) -> Array:
        """A value for every lane."""
        return values if values.shape == self.threads.shape else np.broadcast_to(values, self.threads.shape)

    def write(self, register: int, values: Array, lanes: Mask | None = None) -> None:
        """A vector register changes only in `lanes`, which default to the active ones."""
        if register >= VGPR:
            lanes = self.active if lanes is None else lanes
            self.registers[register] = np.where(lanes, values, self.registers[register])
            return
        self.registers[register] = values if len(values) == len(self) else values.repeat(len(self), axis=0)
        if register in (EXEC, EXEC + 1):
            self._active = None

    def only(self, chosen: Mask) -> Waves:
        registers = {number: values[chosen] for number, values in self.registers.items()}
        return Waves(self.context, self.threads[chosen], registers)

    def joined(self, other: Waves) -> Waves:
        threads = np.concatenate((self.threads, other.threads))
        order = threads[:, 0].argsort()
        registers = {at: np.concatenate((mine, other.registers[at]))[order] for at, mine in self.registers.items()}
        return Waves(self.context, threads[order], registers)
