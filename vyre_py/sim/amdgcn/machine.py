"""Runs the waves of one batch.

Waves that stand at the same instruction run it together. When a branch parts them, those earliest in the text go
first, so they meet again where their paths join. Waves at a barrier are set aside until no other can run.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from vyre_py.sim.amdgcn.checks import Check, Violation
from vyre_py.sim.amdgcn.decode import Kernel
from vyre_py.sim.amdgcn.steps import Step, Trait
from vyre_py.sim.amdgcn.waves import Waves
from vyre_py.sim.arrays import Mask
from vyre_py.sim.faults import Fault


class _Group(NamedTuple):
    waves: Waves
    checks: list[Check]

    def only(self, chosen: Mask) -> _Group:
        return _Group(self.waves.only(chosen), [check.copy() for check in self.checks])


def _enqueue(queue: dict[int, _Group], position: int, group: _Group) -> None:
    if other := queue.get(position):
        for check, theirs in zip(group.checks, other.checks, strict=True):
            check.absorb(theirs)
        group = _Group(group.waves.joined(other.waves), group.checks)
    queue[position] = group


class Machine:
    def __init__(self, kernel: Kernel, issued: Counter[Step], max_steps: int) -> None:
        self._kernel = kernel
        #: How many waves have run each step.
        self._issued = issued
        self._max_steps = max_steps
        self._steps = 0
        # By the position that they run next.
        self._ready: dict[int, _Group] = {}
        self._at_barrier: dict[int, _Group] = {}

    def run(self, waves: Waves, checks: list[Check]) -> None:
        self._ready[self._kernel.start] = _Group(waves, [check.copy() for check in checks])
        while self._ready:
            position = min(self._ready)
            self._advance(position, self._ready.pop(position))
            if not self._ready:
                # Every wave that has not ended is at a barrier, and the hardware does not ask at which.
                waves.context.lds.barrier()
                self._ready, self._at_barrier = self._at_barrier, {}

    def _advance(self, position: int, group: _Group) -> None:
        """Run some waves until they branch, stop, or catch up with others."""
        waves, steps = group.waves, self._kernel.steps
        while position not in self._ready:
            step = steps[position]
            self._issue(step, group)
            position += 1
            if Trait.END in step.traits:
                return
            if Trait.BARRIER in step.traits:
                _enqueue(self._at_barrier, position, group)
                return
            if step.target is not None:
                taken = step.taken(waves) if step.taken else np.ones(len(waves), np.bool_)
                for destination, chosen in ((position, ~taken), (self._kernel.module.labels[step.target], taken)):
                    if count := np.count_nonzero(chosen):
                        _enqueue(self._ready, destination, group if count == len(waves) else group.only(chosen))
                return
        _enqueue(self._ready, position, group)

    def _issue(self, step: Step, group: _Group) -> None:
        waves = group.waves
        self._issued[step] += len(waves)
        self._steps += 1
        try:
            if step.target is not None and self._steps > self._max_steps:
                raise Violation("runaway", f"a runaway loop has not ended after {self._max_steps} steps")
            for check in group.checks:
                check.issue(step)
            if step.run:
                step.run(waves)
        except (Fault, Violation) as problem:
            fault = problem if isinstance(problem, Fault) else Fault(problem.kind, problem.problem, waves.threads[0, 0])
            raise waves.context.batch.error(fault, step.instruction.place, step.line) from None
