"""Runs a descriptor as docs/semantics.md defines it, with no help from the compiler."""

from vyre_py.sim.interpreter.launch import run

__all__ = ["run"]
