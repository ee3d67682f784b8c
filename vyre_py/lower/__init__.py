"""Descriptors to typed SSA KernelOps, and all that the emitters share. Nothing here knows an instruction set."""

from __future__ import annotations

import importlib
from collections import deque
from typing import TYPE_CHECKING, Any

from ..descriptor import KernelDescriptor
from ..errors import VerifyFailure
from ..targets import ComputeCapability
from . import analyses, rewrites
from .ir import Function
from .passes import make_options, run_passes
from .rewrites.descriptors import verify_then_optimize

if TYPE_CHECKING:
    from .audits import (
        FullReport,
        PerfAuditReport,
        Recommendation,
        RecommendationCategory,
        audit,
        audit_optimized,
        audit_with_histogram,
        full_report,
    )

__all__ = [
    "FullReport",
    "PerfAuditReport",
    "Recommendation",
    "RecommendationCategory",
    "VerifyFailure",
    "analyses",
    "audit",
    "audit_optimized",
    "audit_with_histogram",
    "full_report",
    "lower",
    "rewrites",
    "verify_then_optimize",
]


def lower(
    descriptor: KernelDescriptor,
    target: str | ComputeCapability = "sm_80",
    *,
    optimize: bool = True,
    ulp_budget: int | None = None,
) -> Function:
    """The kernel as the KernelOps that an emitter would be given. Print it; its structure is not public."""
    stages = run_passes(descriptor, make_options(target, optimize, ulp_budget))
    return deque(stages, maxlen=1)[0][1]


def __getattr__(name: str) -> Any:
    """Compiling needs none of the reports, so they are loaded on first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(".audits", __name__), name)
