"""Checks that a wave waits for a load before it touches the result, and for its LDS accesses before a barrier."""

from __future__ import annotations

import copy
from typing import Self

from vyre_py.sim.amdgcn.checks import Violation, youngest
from vyre_py.sim.amdgcn.chips import NONE, Chip, name_of
from vyre_py.sim.amdgcn.steps import Counter, Step, Trait


class Waits:
    def __init__(self, chip: Chip) -> None:
        self._loads_write_in_order = chip.generation < 12
        # What is in flight, each with the number of later instructions on its counter. Replaced, never changed.
        self._flying: dict[Step, int] = {}
        self._awaited = NONE

    def copy(self) -> Self:
        return copy.copy(self)

    def absorb(self, other: Self) -> None:
        self._flying = youngest(self._flying, other._flying)
        self._awaited |= other._awaited

    def issue(self, step: Step) -> None:
        if not (self._awaited.isdisjoint(step.reads) and self._awaited.isdisjoint(step.writes)):
            self._check_registers(step)
        if Trait.ARRIVES in step.traits:
            self._check_barrier()
        for counter, allowed in step.waits.items():
            self._wait(counter, allowed)
        if step.counter:
            self._flying = {each: age + (each.counter is step.counter) for each, age in self._flying.items()}
            if step.writes or Trait.LDS_ACCESS in step.traits:
                self._flying[step] = 0
                self._awaited |= step.writes

    def _is_in_order(self, counter: Counter | None) -> bool:
        """Scalar loads finish in any order, so while one is in flight only a count of zero says anything."""
        return not any(each.counter is counter and Trait.SMEM in each.traits for each in self._flying)

    def _wait(self, counter: Counter, allowed: int) -> None:
        if allowed == 0 or self._is_in_order(counter):
            self._flying = {it: age for it, age in self._flying.items() if it.counter is not counter or age < allowed}
            self._awaited = NONE.union(*(each.writes for each in self._flying))

    def _check_registers(self, step: Step) -> None:
        for load in self._flying:
            follows = self._loads_write_in_order and Trait.VMEM in load.traits and Trait.VMEM in step.traits
            for verb, touched in (("read", step.reads), ("overwritten", NONE if follows else step.writes)):
                if early := touched & load.writes:
                    problem = f"{name_of(min(early))} is {verb} before a wait for its load {self._remedy(load)}"
                    raise Violation("missing-wait", problem)

    def _check_barrier(self) -> None:
        for access in self._flying:
            if Trait.LDS_ACCESS in access.traits:
                raise Violation("lds-in-flight", f"the barrier does not wait for the LDS access {self._remedy(access)}")

    def _remedy(self, step: Step) -> str:
        assert step.counter is not None, "only what raises a counter is ever in flight"
        count = self._flying[step] if self._is_in_order(step.counter) else 0
        return f"on line {step.line}, which needs {step.counter.value}({count})"
