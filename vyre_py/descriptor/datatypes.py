"""`DataType`: what a binding holds. All of them load and save; `value_types` says which ones compile."""

from __future__ import annotations

from typing import ClassVar

from .model import Byte, UInt32, UInt64, Unit, Variant, variant


class QuantizationScale(Variant):
    PerTensor = Unit()
    PerChannel: ClassVar[type[ScalePerChannel]]
    PerGroup: ClassVar[type[ScalePerGroup]]


@variant("PerChannel")
class ScalePerChannel(QuantizationScale):
    axis: UInt32


@variant("PerGroup")
class ScalePerGroup(QuantizationScale):
    group_size: UInt32


class QuantizationZeroPoint(Variant):
    Absent = Unit()
    PerTensor = Unit()
    PerChannel: ClassVar[type[ZeroPointPerChannel]]
    PerGroup: ClassVar[type[ZeroPointPerGroup]]


@variant("PerChannel")
class ZeroPointPerChannel(QuantizationZeroPoint):
    axis: UInt32


@variant("PerGroup")
class ZeroPointPerGroup(QuantizationZeroPoint):
    group_size: UInt32


class DataType(Variant):
    U8 = Unit()
    U16 = Unit()
    U32 = Unit()
    I8 = Unit()
    I16 = Unit()
    I32 = Unit()
    I64 = Unit()
    U64 = Unit()
    Vec2U32 = Unit()
    Vec4U32 = Unit()
    Bool = Unit()
    Bytes = Unit()
    F16 = Unit()
    BF16 = Unit()
    F32 = Unit()
    F64 = Unit()
    Tensor = Unit()
    F8E4M3 = Unit()
    F8E5M2 = Unit()
    I4 = Unit()
    FP4 = Unit()
    NF4 = Unit()
    F8E4M3FNUZ = Unit(is_extension=True)
    F8E5M2FNUZ = Unit(is_extension=True)
    Array: ClassVar[type[ArrayType]]
    Handle: ClassVar[type[HandleType]]
    Vec: ClassVar[type[VecType]]
    TensorShaped: ClassVar[type[TensorShapedType]]
    SparseCsr: ClassVar[type[SparseCsrType]]
    SparseCoo: ClassVar[type[SparseCooType]]
    SparseBsr: ClassVar[type[SparseBsrType]]
    DeviceMesh: ClassVar[type[DeviceMeshType]]
    Quantized: ClassVar[type[QuantizedType]]
    Opaque: ClassVar[type[OpaqueType]]


@variant("Array")
class ArrayType(DataType):
    element_size: UInt64


@variant("Handle", newtype=True)
class HandleType(DataType):
    id: UInt32


@variant("Vec")
class VecType(DataType):
    element: DataType
    count: Byte


@variant("TensorShaped")
class TensorShapedType(DataType):
    element: DataType
    shape: tuple[UInt32, ...]


@variant("SparseCsr")
class SparseCsrType(DataType):
    element: DataType


@variant("SparseCoo")
class SparseCooType(DataType):
    element: DataType


@variant("SparseBsr")
class SparseBsrType(DataType):
    element: DataType
    block_rows: UInt32
    block_cols: UInt32


@variant("DeviceMesh")
class DeviceMeshType(DataType):
    axes: tuple[UInt32, ...]


@variant("Quantized")
class QuantizedType(DataType):
    storage: DataType
    scale: QuantizationScale
    zero_point: QuantizationZeroPoint


@variant("Opaque", newtype=True)
class OpaqueType(DataType):
    id: UInt32
