"""All that verifying, optimising and auditing say about a descriptor."""

from __future__ import annotations

from dataclasses import dataclass

from ...descriptor import KernelDescriptor, VerifyError, verify
from ...targets import ComputeCapability, find_target
from .. import rewrites
from ..rewrites.stats import OptimizationStats
from .histogram import OpHistogram, analyze_op_histogram
from .performance import PerfAuditReport, audit


@dataclass(frozen=True, slots=True)
class FullReport:
    """The last three are None for a descriptor that its errors keep from compiling."""

    summary: str
    histogram: OpHistogram
    verify_input: tuple[VerifyError, ...]
    optimized_summary: str | None = None
    perf: PerfAuditReport | None = None
    stats: OptimizationStats | None = None

    def format_short(self) -> str:
        if not (self.perf and self.stats):
            return f"{self.summary}; {len(self.verify_input)} errors"
        return f"{self.perf.format_short()}; {self.stats.format_short()}"


def full_report(desc: KernelDescriptor, target: str | ComputeCapability = "sm_80") -> FullReport:
    name, errors = find_target(target).name, tuple(verify(desc))
    given = desc.summary(), analyze_op_histogram(desc), errors
    if any(error.stops_compilation for error in errors):
        return FullReport(*given)
    optimized, stats = rewrites.run_all_with_stats(desc)
    return FullReport(*given, optimized.summary(), audit(desc, name), stats)
