# What `__init__.py` resolves lazily, for type checkers and editors.
from . import emit_amdgcn as emit_amdgcn, emit_ptx as emit_ptx, golden as golden, lower as lower
from .descriptor import (
    AtomicOp as AtomicOp,
    BindingLayout as BindingLayout,
    BindingSlot as BindingSlot,
    BindingVisibility as BindingVisibility,
    BinOp as BinOp,
    DataType as DataType,
    Dispatch as Dispatch,
    KernelBody as KernelBody,
    KernelDescriptor as KernelDescriptor,
    KernelOp as KernelOp,
    KernelOpKind as KernelOpKind,
    LiteralValue as LiteralValue,
    MatrixMmaElement as MatrixMmaElement,
    MatrixMmaLayout as MatrixMmaLayout,
    MatrixMmaShape as MatrixMmaShape,
    MemoryClass as MemoryClass,
    MemoryOrdering as MemoryOrdering,
    OpaqueExprData as OpaqueExprData,
    OpaqueNodeData as OpaqueNodeData,
    Profile as Profile,
    QuantizationScale as QuantizationScale,
    QuantizationZeroPoint as QuantizationZeroPoint,
    SubgroupReduceOp as SubgroupReduceOp,
    UnOp as UnOp,
    VerifyError as VerifyError,
    VerifyErrorKind as VerifyErrorKind,
    verify as verify,
)
from .dsl import (
    KernelBuilder as KernelBuilder,
    bf16 as bf16,
    boolean as boolean,
    f16 as f16,
    f32 as f32,
    f64 as f64,
    i8 as i8,
    i16 as i16,
    i32 as i32,
    i64 as i64,
    u8 as u8,
    u16 as u16,
    u32 as u32,
    u64 as u64,
)
from .errors import (
    AssemblyError as AssemblyError,
    BuildError as BuildError,
    DescriptorError as DescriptorError,
    DeviceError as DeviceError,
    EmitError as EmitError,
    GoldenError as GoldenError,
    LaunchError as LaunchError,
    SimulationError as SimulationError,
    TargetError as TargetError,
    TrapError as TrapError,
    VyreError as VyreError,
)
from .runtime import Kernel as Kernel, compile as compile, interpret as interpret, load as load
from .targets import ComputeCapability as ComputeCapability

__version__: str
