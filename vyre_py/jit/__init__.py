"""`@kernel`: Python functions that are compiled when they are first launched."""

from .function import KernelFunction, kernel

__all__ = ["KernelFunction", "kernel"]
