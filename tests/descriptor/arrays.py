"""The NumPy array that goes with each type of binding, and the edge values of each type, as bits."""

import math

import ml_dtypes
import numpy as np

INTEGERS = ("U8", "I8", "U16", "I16", "U32", "I32", "U64", "I64")
FLOATS = ("F16", "BF16", "F32", "F64")
#: A vector is a row of words.
DTYPES = {
    **{name: np.dtype(f"{name[0].lower()}{int(name[1:]) // 8}") for name in (*INTEGERS, "F16", "F32", "F64")},
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F8E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "Bytes": np.dtype("u1"),
    "Bool": np.dtype("u4"),
    "Vec2U32": np.dtype(("u4", 2)),
    "Vec4U32": np.dtype(("u4", 4)),
}


def width(type_):
    return 8 * DTYPES[type_].itemsize


def array_of(type_, bits):
    return np.frombuffer(bytearray().join(each.to_bytes(width(type_) // 8, "little") for each in bits), DTYPES[type_])


def bits_of(type_, numbers):
    return np.array(numbers, DTYPES[type_]).view(f"u{width(type_) // 8}").tolist()


def edges(type_):
    size = width(type_)
    top, ones = 1 << size - 1, (1 << size) - 1
    if type_ in FLOATS:
        limits = ml_dtypes.finfo(DTYPES[type_])
        numbers = [0.0, -0.0, 1, -1, 0.5, -2.5, 3, 1 / 3, 1 + float(limits.eps), limits.max, limits.min]
        infinity, smallest_normal = bits_of(type_, [math.inf, limits.smallest_normal])
        subnormals, nans = [1, top | smallest_normal - 1], [infinity | smallest_normal >> 1, top | infinity | 5]
        return [*bits_of(type_, numbers), smallest_normal, infinity, top | infinity, *subnormals, *nans]
    pattern = 0x9E3779B97F4A7C15F39CC0605CEDC834 >> 128 - size
    numbers = [0, 1, 2, 7, -1, -2, -7, size - 1, size, size + 1, 1 << size // 2, top - 1, top, top + 1, pattern]
    return [number & ones for number in numbers]
