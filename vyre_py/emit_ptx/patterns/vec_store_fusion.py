"""Stores that one vector store could do."""

from ...lower.audits.sites import AccessKind
from ...lower.audits.subject import analysis
from .fusion import fusions

__all__ = ["analyze"]

analyze = analysis(lambda subject: fusions(subject, AccessKind.Store))
