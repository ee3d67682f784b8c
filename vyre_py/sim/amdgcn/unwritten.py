"""Follows values that were loaded from LDS or scratch before anything was stored there.

Compilers freely load such values and drop them, or keep only the sound bytes of a register. So a value is followed only
through whole-register arithmetic, moves and selects, and it is a fault only in an address or in global memory.
"""

from __future__ import annotations

import numpy as np

from vyre_py.sim.amdgcn.registers import VECTORS, Registers, members, name_in, span
from vyre_py.sim.amdgcn.steps import Step, Trait
from vyre_py.sim.amdgcn.waves import Waves
from vyre_py.sim.arrays import Mask, first, some
from vyre_py.sim.faults import Fault


def mark(waves: Waves, registers: range, flags: Mask) -> None:
    """`flags` has a row for each active lane, and a column for each register."""
    for register, column in zip(registers, flags.T, strict=True):
        lanes = np.zeros(waves.shape, np.bool_)
        lanes[waves.active] = column
        _set(waves, register, lanes, waves.active)


def refuse(waves: Waves, registers: Registers, use: str, among: Mask | slice = slice(None)) -> None:
    """`among` chooses from the active lanes."""
    for register in members(registers & waves.spoilt):
        if some(flags := waves.of_active(waves.unwritten[register])[among]):
            problem = f"{name_in(span(register))} is {use}, and comes from LDS or scratch that was never written"
            raise Fault("uninitialized", problem, waves.active_threads[among][first(flags)])


def run(step: Step, waves: Waves) -> None:
    """Run a step that touches a spoilt register."""
    spoilt = np.zeros(waves.shape, np.bool_)
    if step.traits & Trait.SPOILS:
        spoilt = _any(waves, step.reads)
    elif step.traits & Trait.SELECTS and step.selector:
        spoilt = np.where(step.selector(waves), _any(waves, step.choices[1]), _any(waves, step.choices[0]))
    overwritten = np.ones(waves.shape, np.bool_) if step.traits & (Trait.MFMA | Trait.WRITELANE) else waves.active
    before = dict(waves.unwritten)
    if step.run:
        step.run(waves)
    for register in members(step.writes & VECTORS):
        # A load may have marked it afresh.
        if waves.unwritten.get(register) is before.get(register):
            _set(waves, register, spoilt, overwritten)


def _any(waves: Waves, registers: Registers) -> Mask:
    lanes = np.zeros(waves.shape, np.bool_)
    for register in members(registers & waves.spoilt):
        lanes = lanes | waves.unwritten[register]
    return lanes


def _set(waves: Waves, register: int, flags: Mask, lanes: Mask) -> None:
    flags = np.where(lanes, flags, waves.unwritten.pop(register, False))
    waves.spoilt &= ~span(register)
    if some(flags):
        waves.unwritten[register] = flags
        waves.spoilt |= span(register)
