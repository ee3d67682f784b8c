"""The dependencies that RDNA does not interlock, in wave32."""

from __future__ import annotations

import copy
from typing import Self

from vyre_py.sim.amdgcn.checks import Violation
from vyre_py.sim.amdgcn.chips import EXEC, M0, NONE, VCC, Registers, name_of
from vyre_py.sim.amdgcn.steps import Counter, Step, Trait

#: A transcendental's result is safe after this many VALU instructions, or this many other transcendentals.
_VALUS, _TRANSCENDENTALS = 6, 2


class Neighbours:
    """Pairs that need another VALU instruction between them."""

    def __init__(self) -> None:
        self._compares: frozenset[Step] = frozenset()
        self._products: frozenset[Step] = frozenset()

    def copy(self) -> Self:
        return copy.copy(self)

    def absorb(self, other: Self) -> None:
        self._compares |= other._compares
        self._products |= other._products

    def issue(self, step: Step) -> None:
        if Trait.VALU not in step.traits:
            return
        for compare in self._compares:
            if Trait.PERMLANE in step.traits:
                raise Violation("hazard", f"a VALU instruction must follow the v_cmpx on line {compare.line} first")
        for product in self._products:
            if shared := product.writes & step.factors:
                problem = f"{name_of(min(shared))} needs a VALU instruction after the WMMA on line {product.line}"
                raise Violation("hazard", problem)
        self._products = frozenset([step] if Trait.WMMA in step.traits else [])
        if Trait.V_NOP not in step.traits:
            self._compares = frozenset([step] if EXEC in step.writes else [])


class Transcendentals:
    """RDNA 3 lets the VALU read a transcendental's result too early."""

    def __init__(self) -> None:
        # Each with the VALU instructions and the transcendentals since.
        self._recent: frozenset[tuple[Step, int, int]] = frozenset()

    def copy(self) -> Self:
        return copy.copy(self)

    def absorb(self, other: Self) -> None:
        self._recent |= other._recent

    def issue(self, step: Step) -> None:
        # A memory instruction waits for the VALU by itself.
        if step.waits.get(Counter.VA_VDST) == 0 or Trait.VMEM in step.traits or Trait.DS in step.traits:
            self._recent = frozenset()
        if Trait.VALU not in step.traits:
            return
        is_one = Trait.TRANSCENDENTAL in step.traits
        recent = [(step, 0, 0)] if is_one else []
        for earlier, valus, others in self._recent:
            if shared := earlier.writes & step.reads:
                problem = f"{name_of(min(shared))} needs {Counter.VA_VDST.value}(0) after line {earlier.line}"
                raise Violation("hazard", problem)
            if valus + 1 < _VALUS and others + is_one < _TRANSCENDENTALS:
                recent.append((earlier, valus + 1, others + is_one))
        self._recent = frozenset(recent)


class ScalarWrites:
    """Once RDNA 4's VALU has read a pair of SGPRs, a write to either must be waited for."""

    def __init__(self) -> None:
        self._watched = NONE
        # The line of each unfinished write, by its register and the counter that covers it. Replaced, never changed.
        self._unfinished: dict[tuple[int, Counter], int] = {}

    def copy(self) -> Self:
        return copy.copy(self)

    def absorb(self, other: Self) -> None:
        self._watched |= other._watched
        self._unfinished = self._unfinished | other._unfinished

    def issue(self, step: Step) -> None:
        self._finish({counter for counter, allowed in step.waits.items() if allowed == 0})
        if Trait.SMEM in step.traits or Trait.BUFFER in step.traits:
            self._unfinished = {}
        is_valu = Trait.VALU in step.traits
        if not is_valu and Trait.SALU not in step.traits:
            return
        reads = _scalars(step.reads)
        if is_valu:
            self._watched |= reads | {register ^ 1 for register in reads}
        else:
            # The SALU does wait for the VALU.
            self._finish({_valu_counter(register) for register in reads})
        for (register, counter), line in self._unfinished.items():
            if register in reads:
                raise Violation(
                    "hazard", f"{name_of(register)} needs {counter.value}(0) after its write on line {line}"
                )
        if written := step.writes & self._watched:
            earlier = {key: line for key, line in self._unfinished.items() if key[0] not in written}
            counters = {at: _valu_counter(at) if is_valu else Counter.SA_SDST for at in written}
            self._unfinished = earlier | dict.fromkeys(counters.items(), step.line)

    def _finish(self, counters: set[Counter]) -> None:
        if counters:
            self._unfinished = {key: line for key, line in self._unfinished.items() if key[1] not in counters}


def _scalars(registers: Registers) -> Registers:
    return frozenset(register for register in registers if register < M0)


def _valu_counter(register: int) -> Counter:
    return Counter.VA_VCC if register in (VCC, VCC + 1) else Counter.VA_SDST
