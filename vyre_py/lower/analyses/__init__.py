"""What can be known about KernelOps without running them, and Rust's analyses of a descriptor."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..audits import (
        AccessKind,
        AccessPattern,
        BankConflictKind,
        BranchUniformity,
        OpHistogram,
        analyze_bank_conflict,
        analyze_coalesce,
        analyze_common_subexpr,
        analyze_const_buffer_promote,
        analyze_dead_op,
        analyze_def_use,
        analyze_layout_aos_to_soa,
        analyze_op_histogram,
        analyze_shared_mem_promote,
        analyze_texture_promote,
        analyze_value_range,
        analyze_workgroup_uniform,
        dead_by_no_use,
        vec_pack,
    )

__all__ = [
    "AccessKind",
    "AccessPattern",
    "BankConflictKind",
    "BranchUniformity",
    "OpHistogram",
    "analyze_bank_conflict",
    "analyze_coalesce",
    "analyze_common_subexpr",
    "analyze_const_buffer_promote",
    "analyze_dead_op",
    "analyze_def_use",
    "analyze_layout_aos_to_soa",
    "analyze_op_histogram",
    "analyze_shared_mem_promote",
    "analyze_texture_promote",
    "analyze_value_range",
    "analyze_workgroup_uniform",
    "dead_by_no_use",
    "vec_pack",
]


def __getattr__(name: str) -> Any:
    """Compiling needs none of the reports, so they are loaded on first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("..audits", __name__), name)
