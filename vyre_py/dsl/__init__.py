"""Descriptors from Python: `KernelBuilder`, its typed values, and the reader of kernel functions."""
