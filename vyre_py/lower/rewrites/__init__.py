"""The passes over KernelOps, whose order is in `lower.passes`, and Rust's calls that run them on a descriptor."""

from .descriptors import canonical_rewrite_passes, run_all, run_all_once, run_all_with_stats
from .stats import OptimizationStats

__all__ = ["OptimizationStats", "canonical_rewrite_passes", "run_all", "run_all_once", "run_all_with_stats"]
