"""The VALU's integer instructions, by their CDNA names without `v_`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from vyre_py.sim.amdgcn.operations import Operation, each, family
from vyre_py.sim.arrays import UNSIGNED, Array, Mask

COMPARISONS: dict[str, Callable[..., Array]] = {
    "lt": np.less,
    "eq": np.equal,
    "le": np.less_equal,
    "gt": np.greater,
    "ne": np.not_equal,
    "ge": np.greater_equal,
}
_LAST_BIT = {size: np.array(8 * size - 1, np.uint16) for size in (2, 4, 8)}


def _count(value: Array, count: Array) -> Array:
    return np.asarray(count & _LAST_BIT[value.itemsize], value.dtype)


def shift_left(value: Array, count: Array) -> Array:
    return value << _count(value, count)


def shift_right(value: Array, count: Array) -> Array:
    return value >> _count(value, count)


def _wide(value: Array) -> Array:
    return value.astype(np.int64 if value.dtype.kind == "i" else np.uint64)


def multiply_high(a: Array, b: Array) -> Array:
    return np.asarray(_wide(a) * _wide(b) >> 32)


def _low_24(value: Array) -> Array:
    return value << 8 >> 8


def add_carrying(a: Array, b: Array, carry: Array | int = 0) -> tuple[Array, Mask]:
    total = a.astype(np.int64) + b + carry
    return total, total >> 32 != 0


def subtract_borrowing(a: Array, b: Array, borrow: Array | int = 0) -> tuple[Array, Mask]:
    total = a.astype(np.int64) - b - borrow
    return total, total < 0


def _multiply_add_64(a: Array, b: Array, c: Array) -> tuple[Array, Mask]:
    """The flag is bit 64 of the exact result."""
    product = _wide(a) * _wide(b)
    total = product + c
    carried = total.view(np.uint64) < c.view(np.uint64)
    return total, carried ^ (product < 0) ^ (c < 0)


def extract(value: Array, offset: Array, width: Array) -> Array:
    """A bit field, extended by its sign if `value` is signed."""
    bits = 8 * value.itemsize
    spare = (bits - np.minimum(width, bits)).astype(value.dtype)
    return np.where(width == 0, 0, shift_right(value, offset) << spare >> spare)


def reverse_bits(value: Array) -> Array:
    flags = np.unpackbits(np.ascontiguousarray(value).byteswap().view(np.uint8), axis=1, bitorder="big")
    return np.packbits(flags, axis=1, bitorder="little").view(value.dtype)


def leading_zeros(value: Array) -> Array:
    """-1 for zero."""
    smeared = value
    for step in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> step
    return np.where(value == 0, -1, np.bitwise_count(~smeared).astype(np.int32))


def leading_signs(value: Array) -> Array:
    return leading_zeros((value ^ value >> 8 * value.itemsize - 1).view(UNSIGNED[value.itemsize]))


def trailing_zeros(value: Array) -> Array:
    """-1 for zero."""
    return np.where(value == 0, -1, np.bitwise_count(~value & value - 1).astype(np.int32))


def _permute_bytes(high: Array, low: Array, selectors: Array) -> Array:
    pair, result = _wide(high) << 32 | low, np.zeros((1, 1), np.uint64)
    for place in (0, 8, 16, 24):
        pick = _wide(selectors) >> place & 0xFF
        sign = (pair >> (pick & 3) * 16 + 15 & 1) * 0xFF
        byte = np.select(
            [pick < 8, pick < 12, pick == 12], [pair >> (pick & 7) * 8 & 0xFF, sign, pick * 0], np.uint64(0xFF)
        )
        result = result | byte << place
    return result


def _bits_below(mask: Array, count: Array) -> Array:
    return np.asarray(np.bitwise_count(mask & (1 << np.clip(count, 0, 32)) - 1))


def _truth_table(a: Array, b: Array, c: Array, table: Array) -> Array:
    result = a & 0
    for row in range(8):
        if table.item() >> row & 1:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def _distance(width: int) -> Callable[[Array, Array, Array], Array]:
    """The sum of the absolute differences of two words' fields, and a third word."""
    shifts, field = np.arange(0, 32, width), (1 << width) - 1
    return lambda a, b, c: np.abs((a[..., None] >> shifts & field) - (b[..., None] >> shifts & field)).sum(axis=-1) + c


def _multiply_add(a: Array, b: Array, c: Array) -> Array:
    return np.asarray(a.astype(c.dtype) * b + c)


def _median(a: Array, b: Array, c: Array) -> Array:
    return np.asarray(np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c)))


OPERATIONS: dict[str, Operation] = {
    **family("b32 = b32", mov_b32=np.asarray),
    **family("b16 = b16", mov_b16=np.asarray),
    **family("u64 = u64", mov_b64=np.asarray),
    **family("u32 = u32", accvgpr_read_b32=np.asarray, accvgpr_write_b32=np.asarray, accvgpr_mov_b32=np.asarray),
    **family("u32 = u32", bfrev_b32=reverse_bits, ffbh_u32=leading_zeros, ffbl_b32=trailing_zeros),
    **family("i32 = i32", ffbh_i32=leading_signs),
    **family("b32 = b32 b32 mask", cndmask_b32=lambda a, b, flags: np.where(flags, b, a)),
    **family("b16 = b16 b16 mask", cndmask_b16=lambda a, b, flags: np.where(flags, b, a)),
    **family(
        "u32 = u32 u32",
        xnor_b32=lambda a, b: ~(a ^ b),
        mul_lo_u32=np.multiply,
        mul_hi_u32=multiply_high,
        mul_u32_u24=lambda a, b: _low_24(a) * _low_24(b),
        mul_hi_u32_u24=lambda a, b: multiply_high(_low_24(a), _low_24(b)),
        bcnt_u32_b32=lambda a, b: np.bitwise_count(a) + b,
        bfm_b32=lambda width, offset: shift_left((1 << (width & 31)) - 1, offset),
    ),
    **family(
        "i32 = i32 i32",
        mul_hi_i32=multiply_high,
        mul_i32_i24=lambda a, b: _low_24(a) * _low_24(b),
        mul_hi_i32_i24=lambda a, b: multiply_high(_low_24(a), _low_24(b)),
    ),
    **family("u16 = u16 u16", mul_lo_u16=np.multiply),
    **family("u32 = u16 u16 u32", mad_u32_u16=_multiply_add),
    **family("i32 = i16 i16 i32", mad_i32_i16=_multiply_add),
    **family(
        "u32 = u32 u32 u16",
        alignbit_b32=lambda high, low, count: (_wide(high) << 32 | low) >> (count & 31),
        alignbyte_b32=lambda high, low, count: (_wide(high) << 32 | low) >> 8 * (count & 3),
    ),
    **family(
        "u32 = u32 u32 u32",
        add3_u32=lambda a, b, c: a + b + c,
        or3_b32=lambda a, b, c: a | b | c,
        xor3_b32=lambda a, b, c: a ^ b ^ c,
        and_or_b32=lambda a, b, c: a & b | c,
        xad_u32=lambda a, b, c: (a ^ b) + c,
        lshl_or_b32=lambda a, b, c: shift_left(a, b) | c,
        lshl_add_u32=lambda a, b, c: shift_left(a, b) + c,
        add_lshl_u32=lambda a, b, c: shift_left(a + b, c),
        mad_u32_u24=lambda a, b, c: _low_24(a) * _low_24(b) + c,
        bfe_u32=lambda a, offset, width: extract(a, offset, width & 31),
        bfi_b32=lambda mask, a, b: mask & a | ~mask & b,
        perm_b32=_permute_bytes,
        **{f"sad_u{width}": _distance(width) for width in (8, 16, 32)},
    ),
    **family(
        "i32 = i32 i32 i32",
        mad_i32_i24=lambda a, b, c: _low_24(a) * _low_24(b) + c,
        bfe_i32=lambda a, offset, width: extract(a, offset, width & 31),
    ),
    # A count above 4 is not supported, and shifts by nothing.
    **family("u64 = u64 u32 u64", lshl_add_u64=lambda a, count, c: (a << np.where(count & 7 > 4, 0, count & 7)) + c),
    **family("u64 mask = u32 u32 u64", mad_u64_u32=_multiply_add_64),
    **family("i64 mask = i32 i32 i64", mad_i64_i32=_multiply_add_64),
    **family(
        "u32 mask = u32 u32",
        add_co_u32=add_carrying,
        sub_co_u32=subtract_borrowing,
        subrev_co_u32=lambda a, b: subtract_borrowing(b, a),
    ),
    **family(
        "u32 mask = u32 u32 mask",
        addc_co_u32=add_carrying,
        subb_co_u32=subtract_borrowing,
        subbrev_co_u32=lambda a, b, borrow: subtract_borrowing(b, a, borrow),
    ),
    **family(
        "u32 = u32 u32 lane",
        mbcnt_lo_u32_b32=lambda mask, base, lane: _bits_below(mask, lane) + base,
        mbcnt_hi_u32_b32=lambda mask, base, lane: _bits_below(mask, lane - 32) + base,
    ),
}
for _width in (16, 32):
    OPERATIONS |= each(f"b{_width}", "T = T", **{"not": np.invert})
    OPERATIONS |= each(f"b{_width}", "T = T T", **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor})
    OPERATIONS |= each(f"b{_width}", "T = T T T table", bitop3=_truth_table)
    for _kind in (f"u{_width}", f"i{_width}"):
        OPERATIONS |= each(_kind, "T = T T", add=np.add, sub=np.subtract, subrev=lambda a, b: b - a)
        OPERATIONS |= each(_kind, "T = T T", min=np.minimum, max=np.maximum)
        OPERATIONS |= each(
            _kind,
            "T = T T T",
            min3=lambda a, b, c: np.minimum(np.minimum(a, b), c),
            max3=lambda a, b, c: np.maximum(np.maximum(a, b), c),
            minmax=lambda a, b, c: np.maximum(np.minimum(a, b), c),
            maxmin=lambda a, b, c: np.minimum(np.maximum(a, b), c),
            med3=_median,
        )
for _kind in ("u16", "i16"):
    OPERATIONS |= each(_kind, "T = T T T", mad=_multiply_add, mad_legacy=_multiply_add)
for _width in (16, 32, 64):
    _shift = f"T = u{min(_width, 32)} T"
    OPERATIONS |= each(f"b{_width}", _shift, lshlrev=lambda count, a: shift_left(a, count))
    OPERATIONS |= each(f"b{_width}", _shift, lshrrev=lambda count, a: shift_right(a, count))
    OPERATIONS |= each(f"i{_width}", _shift, ashrrev=lambda count, a: shift_right(a, count))
    for _kind in (f"u{_width}", f"i{_width}"):
        OPERATIONS |= each(_kind, "mask = T T", **{f"cmp_{name}": test for name, test in COMPARISONS.items()})

#: RDNA's names for the same.
_RENAMED = {
    "add_co_ci_u32": "addc_co_u32",
    "sub_co_ci_u32": "subb_co_u32",
    "subrev_co_ci_u32": "subbrev_co_u32",
    "mad_co_u64_u32": "mad_u64_u32",
    "mad_co_i64_i32": "mad_i64_i32",
    "clz_i32_u32": "ffbh_u32",
    "cls_i32": "ffbh_i32",
    "ctz_i32_b32": "ffbl_b32",
} | {f"{op}_nc_{kind}": f"{op}_{kind}" for op in ("add", "sub", "subrev") for kind in ("u16", "i16", "u32", "i32")}
OPERATIONS |= {new: OPERATIONS[old] for new, old in _RENAMED.items()}
