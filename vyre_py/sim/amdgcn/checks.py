"""What the checks on a wave's stream of instructions share.

Waves at one instruction share one record of their past. Where paths meet, the worse of two records is kept, so a
check fails if it would for any wave alone.
"""

from __future__ import annotations

from typing import Protocol, Self, TypeVar

from vyre_py.sim.amdgcn.steps import Step

_Key = TypeVar("_Key")


class Violation(Exception):
    """A fault of the instruction stream, and so of no one thread."""

    def __init__(self, kind: str, problem: str) -> None:
        super().__init__(problem)
        self.kind = kind
        self.problem = problem


class Check(Protocol):
    def issue(self, step: Step) -> None:
        """Note the wave's next instruction, or raise `Violation`."""

    def copy(self) -> Self: ...

    def absorb(self, other: Self) -> None: ...


def youngest(one: dict[_Key, int], other: dict[_Key, int]) -> dict[_Key, int]:
    """The union of two tables of ages."""
    return one | {key: min(age, one.get(key, age)) for key, age in other.items()}
