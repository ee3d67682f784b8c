"""Descriptors to typed SSA KernelOps, and all that the emitters share. Nothing here knows an instruction set."""

from __future__ import annotations

from collections import deque

from ..descriptor import KernelDescriptor
from ..errors import VerifyFailure
from ..targets import ComputeCapability
from . import rewrites
from .ir import Function
from .passes import make_options, run_passes
from .rewrites.descriptors import verify_then_optimize

__all__ = ["VerifyFailure", "lower", "rewrites", "verify_then_optimize"]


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
