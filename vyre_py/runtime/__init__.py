"""Compiling, loading and launching. NumPy, the simulators and the driver are imported only by a launch."""

from .kernel import Kernel, compile, interpret, load

__all__ = ["Kernel", "compile", "interpret", "load"]
