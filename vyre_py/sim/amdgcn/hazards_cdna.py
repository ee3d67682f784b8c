"""The wait states that CDNA needs between two instructions, and does not insert for itself."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self, TypeAlias

from vyre_py.sim.amdgcn.checks import Violation, youngest
from vyre_py.sim.amdgcn.chips import EXEC, NONE, VCC, VGPR, Chip, Registers, name_of
from vyre_py.sim.amdgcn.steps import Step, Trait

_Pick: TypeAlias = Callable[[Step], Registers]
_CHIPS = ("gfx90a", "gfx942", "gfx950")
_EXEC, _VCC = frozenset((EXEC, EXEC + 1)), frozenset((VCC, VCC + 1))


def _of(pick: _Pick, *traits: Trait, but: Trait | None = None) -> _Pick:
    return lambda step: NONE if step.traits.isdisjoint(traits) or but in step.traits else pick(step)


def _reads(step: Step) -> Registers:
    return step.reads


def _writes(step: Step) -> Registers:
    return step.writes


_valu_sgprs = _of(lambda step: frozenset(at for at in step.writes if at < VGPR), Trait.VALU)
_valu_vgprs = _of(lambda step: frozenset(at for at in step.writes if at >= VGPR), Trait.VALU)
_mfma_result = _of(_writes, Trait.MFMA)
_NOT_MFMA = (Trait.VALU, Trait.VMEM, Trait.DS)


class _Rule(NamedTuple):
    """The second instruction must keep its distance if the registers picked from the two overlap."""

    what: str
    first: _Pick
    second: _Pick
    #: For each of `_CHIPS`. After an MFMA they are added to its passes, and None is no wait at all.
    states: tuple[int, int, int]
    #: The same after an MFMA of f32 inputs, where that differs.
    f32_states: tuple[int | None, int | None, int | None] | None = None


_RULES = (
    _Rule("a VALU write and a memory access", _valu_sgprs, _of(_reads, Trait.VMEM), (5, 5, 5)),
    _Rule("a VALU write and a lane select", _valu_sgprs, lambda step: step.lane_select, (4, 4, 4)),
    _Rule("a VALU write and a VALU read", _valu_sgprs, _of(_reads, Trait.VALU), (0, 2, 2)),
    _Rule("a VALU write and v_div_fmas", _valu_sgprs, _of(lambda _: _VCC, Trait.DIV_FMAS), (4, 4, 4)),
    _Rule("a VALU write and DPP", _valu_vgprs, _of(_reads, Trait.DPP), (2, 2, 2)),
    _Rule("a VALU write and a lane read", _valu_vgprs, _of(_reads, Trait.READLANE), (0, 1, 1)),
    _Rule("a VALU write and DPP", _valu_sgprs, _of(lambda _: _EXEC, Trait.DPP), (5, 5, 5)),
    _Rule("a VALU write and a lane read", _valu_sgprs, _of(lambda _: _EXEC, Trait.READLANE), (0, 4, 4)),
    _Rule("a VALU write and an MFMA", _valu_sgprs, _of(lambda _: _EXEC, Trait.MFMA), (4, 4, 4)),
    _Rule("a VALU write and an MFMA", _valu_vgprs, _of(_reads, Trait.MFMA), (2, 2, 2)),
    _Rule(
        "a transcendental and its use",
        _of(_writes, Trait.TRANSCENDENTAL),
        _of(_reads, Trait.VALU, but=Trait.TRANSCENDENTAL),
        (0, 1, 1),
    ),
    _Rule("a partial write and its use", _of(_writes, Trait.PARTIAL_WRITE), _of(_reads, Trait.VALU), (0, 1, 1)),
    _Rule("a wide store and a write to its data", lambda step: step.late_data, _valu_vgprs, (1, 2, 2)),
    _Rule(
        "an MFMA and a use of its result",
        _mfma_result,
        lambda step: step.factors | _of(lambda it: it.reads | it.writes, *_NOT_MFMA)(step),
        (3, 3, 4),
        (3, 2, 2),
    ),
    _Rule(
        "an MFMA and a write to its C",
        lambda step: step.addend,
        _of(_writes, *_NOT_MFMA),
        (-1, -1, -1),
        (-1, None, None),
    ),
)
#: This one does not apply if the next C is exactly the result, which the matrix core forwards.
_PARTIAL_ADDEND = _Rule(
    "an MFMA and a C that overlaps it", _mfma_result, lambda step: step.addend, (0, 1, 2), (0, 0, 0)
)


class Hazards:
    def __init__(self, chip: Chip, steps: Iterable[Step]) -> None:
        column, rules = _CHIPS.index(chip.name), (*_RULES, _PARTIAL_ADDEND)
        # For each step, the rules that it can start with their registers and states, and how long those last.
        self._starts: dict[Step, list[tuple[_Rule, Registers, int]]] = {}
        for step in steps:
            started = ((rule, rule.first(step), _states(rule, step, column)) for rule in rules)
            self._starts[step] = [(rule, picked, states) for rule, picked, states in started if picked and states]
        self._reach = {step: max((it[2] for it in starts), default=0) for step, starts in self._starts.items()}
        self._cleared: set[tuple[Step, Step, int]] = set()
        # The wait states since each recent step that still matters. Replaced, never changed.
        self._recent: dict[Step, int] = {}

    def copy(self) -> Self:
        return copy.copy(self)

    def absorb(self, other: Self) -> None:
        self._recent = youngest(self._recent, other._recent)

    def issue(self, step: Step) -> None:
        recent = {}
        for earlier, elapsed in self._recent.items():
            if (earlier, step, elapsed) not in self._cleared:
                self._check(earlier, step, elapsed)
                self._cleared.add((earlier, step, elapsed))
            if elapsed + step.wait_states < self._reach[earlier]:
                recent[earlier] = elapsed + step.wait_states
        if self._reach[step]:
            recent[step] = 0
        self._recent = recent

    def _check(self, earlier: Step, step: Step, elapsed: int) -> None:
        for rule, picked, states in self._starts[earlier]:
            if elapsed < states and (shared := picked & rule.second(step)):
                if rule is _PARTIAL_ADDEND and picked == step.addend:
                    continue
                problem = (
                    f"{name_of(min(shared))} needs {states} wait state{'s' * (states > 1)} between {rule.what}, "
                    f"and has {elapsed} since line {earlier.line}"
                )
                raise Violation("hazard", problem)


def _states(rule: _Rule, first: Step, column: int) -> int:
    states = (rule.f32_states if rule.f32_states and Trait.F32_INPUTS in first.traits else rule.states)[column]
    return 0 if states is None else first.passes + states


class Replays:
    """With XNACK a run of loads may be replayed from its start, so none may overwrite what any of them reads."""

    def __init__(self) -> None:
        # The unit of the run, and what it has read and written. There are several only where paths have just met.
        self._runs: frozenset[tuple[Trait, Registers, Registers]] = frozenset()

    def copy(self) -> Self:
        return copy.copy(self)

    def absorb(self, other: Self) -> None:
        self._runs |= other._runs

    def issue(self, step: Step) -> None:
        if not step.writes or step.traits.isdisjoint((Trait.SMEM, Trait.VMEM)):
            self._runs = frozenset()
            return
        unit = Trait.SMEM if Trait.SMEM in step.traits else Trait.VMEM
        runs = {(unit, reads | step.reads, writes | step.writes) for kind, reads, writes in self._runs if kind is unit}
        for _, reads, writes in runs:
            if lost := reads & writes:
                problem = f"a run of loads both reads and overwrites {name_of(min(lost))}, so XNACK cannot replay it"
                raise Violation("hazard", problem)
        self._runs = frozenset(runs or {(unit, step.reads, step.writes)})
