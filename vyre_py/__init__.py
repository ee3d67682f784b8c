"""A GPU kernel compiler in pure Python: validated descriptors to PTX and AMDGCN, run on a GPU or on a CPU simulator."""

from __future__ import annotations

import importlib
from typing import Any

__version__ = "0.1.0"

_EXPORTS = {
    "descriptor": (
        "AtomicOp BinOp BindingLayout BindingSlot BindingVisibility DataType Dispatch FastMath KernelBody "
        "KernelDescriptor KernelOp KernelOpKind LiteralValue MatrixMmaElement MatrixMmaLayout MatrixMmaShape "
        "MemoryClass MemoryOrdering OpaqueExprData OpaqueNodeData Profile QuantizationScale QuantizationZeroPoint "
        "SourceLine SubgroupReduceOp UnOp VerifyError VerifyErrorKind verify"
    ),
    "dsl": "KernelBuilder bf16 boolean f16 f32 f64 i8 i16 i32 i64 u8 u16 u32 u64",
    "errors": (
        "AssemblyError BuildError DescriptorError DeviceError EmitError GoldenError LaunchError SimulationError "
        "TargetError TrapError VyreError"
    ),
    "runtime": "Kernel compile interpret load",
    "targets": "ComputeCapability",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
_MODULES = ("emit_amdgcn", "emit_ptx", "golden", "lower")

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    """Names are resolved on first use, so that a program pays only for the parts that it touches."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f".{_HOMES.get(name, name)}", __name__)
    globals()[name] = found = getattr(module, name) if name in _HOMES else module
    return found


def __dir__() -> list[str]:
    return sorted(__all__)
