"""Descriptors from Python: `KernelBuilder` and its typed values."""

from .builder import KernelBuilder
from .dtypes import bf16, boolean, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64

__all__ = [
    "KernelBuilder",
    "bf16",
    "boolean",
    "f16",
    "f32",
    "f64",
    "i8",
    "i16",
    "i32",
    "i64",
    "u8",
    "u16",
    "u32",
    "u64",
]
