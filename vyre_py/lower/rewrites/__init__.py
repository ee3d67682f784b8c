"""The passes over KernelOps. `lower.passes` has their order."""

from .stats import OptimizationStats

__all__ = ["OptimizationStats"]
