"""Golden files: keep a kernel's assembly in the repository, and see what a change did to it."""

from .diffing import Diff, diff
from .report import Outcome, Report
from .suite import check, update

__all__ = ["Diff", "Outcome", "Report", "check", "diff", "update"]
