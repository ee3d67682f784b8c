"""Works out which variable, of which type, each use of a carrier's name means."""

from __future__ import annotations

from typing import NamedTuple

from .resolved import Variable
from .scoped import ScopedDict
from .type_rules import Mismatch
from .value_types import Family, ValueType, common_type, promoted


class Meaning(NamedTuple):
    variable: Variable
    type: ValueType
    #: Whether the paths that lead here left the name with different types.
    is_ambiguous: bool = False


class Carriers:
    """Follows the walk of one kernel. Branches and loop bodies are bracketed by `enter` and `leave`."""

    def __init__(self) -> None:
        self.variables: dict[tuple[str, object], Variable] = {}
        self._certain: ScopedDict[str, Meaning] = ScopedDict()  # assigned on every path to here
        self._latest: dict[str, Meaning] = {}  # assigned anywhere earlier
        self._assigned: list[dict[Variable, None]] = [{}]
        self._read: list[set[Variable]] = [set()]

    def __contains__(self, name: str) -> bool:
        return name in self._latest

    def read(self, name: str) -> Meaning:
        meaning = self._certain.get(name) or self._latest[name]
        if meaning.is_ambiguous:
            raise Mismatch(f"carrier {name!r} has a different type on each path to here", "use a name for each type")
        meaning.variable.may_be_unassigned |= name not in self._certain
        self._read[-1].add(meaning.variable)
        return meaning

    def initialize(self, name: str, type_: ValueType) -> Meaning:
        type_ = promoted(type_)
        register = type_.bits if type_.family is Family.INT else type_
        variable = self.variables.setdefault((name, register), Variable(name, type_))
        meaning = self._latest[name] = Meaning(variable, type_)
        self._certain.bind(name, meaning)
        self._assigned[-1][variable] = None
        return meaning

    def update(self, name: str, type_: ValueType) -> Meaning:
        current = self._certain.get(name) or self._latest[name]
        if current.is_ambiguous:
            return self.initialize(name, type_)
        if common_type(current.type, type_) is None:
            raise Mismatch(f"carrier {name!r} is {current.type}, and the value is {type_}", "cast the value")
        return self.initialize(name, current.type)

    def enter(self) -> None:
        self._certain.enter()
        self._assigned.append({})
        self._read.append(set())

    def leave(self) -> Arm:
        arm = Arm(self._certain.leave(), self._assigned.pop(), self._read.pop())
        self._assigned[-1] |= arm.assigned
        self._read[-1] |= arm.read
        return arm

    def join(self, taken: Arm, other: Arm | None) -> None:
        """Merges two arms, or one arm with the path around it."""
        others = other.meanings if other else {}
        for name in taken.meanings | others:
            before = self._certain.get(name)
            left, right = taken.meanings.get(name, before), others.get(name, before)
            if left and right:
                differ = left.is_ambiguous or right.is_ambiguous or left.variable is not right.variable
                self._certain.bind(name, right._replace(is_ambiguous=differ))

    def allow_for_jumps(self, body: Arm) -> None:
        """A loop's body may be left at any point, so any type that a name takes in it may be its last."""
        for variable in body.assigned:
            before = self._certain.get(variable.name)
            if before and before.variable is not variable:
                body.meanings[variable.name] = before._replace(is_ambiguous=True)

    def check_back_edge(self, body: Arm) -> None:
        for name, after in body.meanings.items():
            before = self._certain.get(name)
            if (
                before
                and before.variable in body.read
                and (after.is_ambiguous or after.variable is not before.variable)
            ):
                problem = f"carrier {name!r} enters the loop as {before.type} and goes round it as another type"
                raise Mismatch(problem, "use a name for each type")


class Arm(NamedTuple):
    """What a branch or a loop body did."""

    meanings: dict[str, Meaning]
    assigned: dict[Variable, None]
    read: set[Variable]
