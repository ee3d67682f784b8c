"""An AMDGCN simulator for CDNA and RDNA, written from AMD's manuals: `parse` the text, then run it with a `Program`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from vyre_py.sim.amdgcn.parser import parse
from vyre_py.sim.amdgcn.syntax import Entry, Module, Param

if TYPE_CHECKING:
    from vyre_py.sim.amdgcn.program import Program

__all__ = ["Entry", "Module", "Param", "Program", "parse"]


def __getattr__(name: str) -> Any:
    # Text bound for a GPU is parsed too, and should not pay for loading the simulator.
    if name == "Program":
        from vyre_py.sim.amdgcn.program import Program

        return Program
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
