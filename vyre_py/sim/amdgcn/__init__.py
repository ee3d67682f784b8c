"""An AMDGCN simulator for CDNA and RDNA: `parse` the text, then `run` one of its kernels."""

from vyre_py.sim.amdgcn.parser import parse
from vyre_py.sim.amdgcn.program import run
from vyre_py.sim.amdgcn.syntax import Entry, Module

__all__ = ["Entry", "Module", "parse", "run"]
