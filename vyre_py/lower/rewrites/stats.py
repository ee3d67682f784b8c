"""What optimising a kernel did."""

from __future__ import annotations

from dataclasses import dataclass

from .. import opcodes as k
from ..ir import Function


@dataclass(frozen=True, slots=True)
class OptimizationStats:
    """Rust's fields, counted over the whole kernel's KernelOps rather than over the root body."""

    ops_before: int = 0
    ops_after: int = 0
    bindings_before: int = 0
    bindings_after: int = 0
    literals_before: int = 0
    literals_after: int = 0
    #: Rounds of the optimiser. Its passes run once, in order, and are not repeated to a fixed point.
    iterations: int = 0
    converged: bool = True

    @classmethod
    def zero(cls) -> OptimizationStats:
        return cls()

    def ops_eliminated(self) -> int:
        return max(self.ops_before - self.ops_after, 0)

    def bindings_dropped(self) -> int:
        return max(self.bindings_before - self.bindings_after, 0)

    def off_graph_dropped(self) -> int:
        return self.bindings_dropped() + max(self.literals_before - self.literals_after, 0)

    def is_no_op(self) -> bool:
        before = self.ops_before, self.bindings_before, self.literals_before
        return before == (self.ops_after, self.bindings_after, self.literals_after)

    def format_short(self) -> str:
        return f"ops {self.ops_before} -> {self.ops_after}, literals {self.literals_before} -> {self.literals_after}"


def size_of(function: Function) -> tuple[int, int]:
    """Its ops, comments aside, and the distinct constants that they read."""
    ops = [op for op in function.body.walk() if op.code is not k.NOTE]
    return len(ops), len({arg for op in ops for arg in op.args if arg.bits is not None})
