"""The SALU's instructions, by their CDNA names without `s_`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from vyre_py.sim.amdgcn import conversions, floating, integer
from vyre_py.sim.amdgcn.integer import add_carrying, extract, shift_left, shift_right, subtract_borrowing
from vyre_py.sim.amdgcn.operations import Operation, each, family
from vyre_py.sim.arrays import Array, Mask

_LOGIC: dict[str, Callable[..., Array]] = {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "andn2": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
    "andn1": lambda a, b: ~a & b,
    "orn1": lambda a, b: ~a | b,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
}


def _nonzero(function: Callable[..., Array]) -> Callable[..., tuple[Array, Mask]]:
    """Most instructions set SCC if their result is not zero."""
    return lambda *sources: (result := function(*sources), result != 0)


def _overflowing(function: Callable[..., Array]) -> Callable[..., tuple[Array, Mask]]:
    return lambda a, b: (exact := function(a.astype(np.int64), b), exact != exact.astype(np.int32))


def _saving_exec(function: Callable[..., Array]) -> Callable[..., tuple[Array, Array, Mask]]:
    return lambda source, old: (old, new := function(source, old), new != 0)


def _writing_exec(function: Callable[..., Array]) -> Callable[..., tuple[Array, Array, Mask]]:
    return lambda source, old: (new := function(source, old), new, new != 0)


def _immediate(field: Array, kind: str) -> Array:
    """The 16 bits of an instruction whose name ends in `k`."""
    return field.astype(f"{kind[0]}2")


def _field(value: Array, control: Array) -> Array:
    return extract(value, control, control >> 16 & 0x7F)


OPERATIONS: dict[str, Operation] = {
    **family("u32 scc = u32 u32", add_u32=add_carrying, sub_u32=subtract_borrowing),
    **family("u32 scc = u32 u32 scc", addc_u32=add_carrying, subb_u32=subtract_borrowing),
    **family(
        "u32 scc = u32 u32",
        **{f"lshl{n}_add_u32": lambda a, b, n=n: add_carrying(a.astype(np.int64) << n, b) for n in range(1, 5)},
    ),
    **family("i32 scc = i32 i32", add_i32=_overflowing(np.add), sub_i32=_overflowing(np.subtract)),
    **family("i32 scc = i32", abs_i32=_nonzero(np.abs)),
    **family("i32 scc = i32 i32", absdiff_i32=_nonzero(lambda a, b: np.abs(a - b))),
    **family(
        "u64 = u32 u32", bfm_b64=lambda width, offset: shift_left((1 << (width & 63).astype(np.uint64)) - 1, offset)
    ),
    **family("i32 = i32 i32", mul_i32=np.multiply, mul_hi_i32=integer.multiply_high),
    **family("u32 = u32 u32", mul_hi_u32=integer.multiply_high, bfm_b32=integer.OPERATIONS["bfm_b32"].function),
    **family(
        "u32 = u32 u32",
        pack_ll_b32_b16=lambda a, b: a & 0xFFFF | b << 16,
        pack_lh_b32_b16=lambda a, b: a & 0xFFFF | b & 0xFFFF0000,
        pack_hl_b32_b16=lambda a, b: a >> 16 | b << 16,
        pack_hh_b32_b16=lambda a, b: a >> 16 | b & 0xFFFF0000,
    ),
    **family("u64 = u64 u64", add_nc_u64=np.add, sub_nc_u64=np.subtract, mul_u64=np.multiply),
    **family("i32 = i32", sext_i32_i8=lambda a: a.astype(np.int8), sext_i32_i16=lambda a: a.astype(np.int16)),
    **family("i32 = i32", movk_i32=lambda k: _immediate(k, "i32")),
    **family("i32 = i32", flbit_i32=integer.leading_signs, cls_i32=integer.leading_signs),
    **family("i32 = i64", flbit_i32_i64=integer.leading_signs, cls_i32_i64=integer.leading_signs),
    **family("i32 = i32 old scc", cmovk_i32=lambda k, old, scc: np.where(scc, _immediate(k, "i32"), old)),
    **family("i32 scc = i32 old", addk_i32=lambda k, old: _overflowing(np.add)(old, _immediate(k, "i32"))),
    **family("i32 = i32 old", mulk_i32=lambda k, old: old * _immediate(k, "i32")),
}
for _width in (32, 64):
    _bits, _unsigned, _signed = (f"{kind}{_width}" for kind in "bui")
    OPERATIONS |= each(_bits, "T = T", mov=np.asarray, brev=integer.reverse_bits)
    OPERATIONS |= each(_bits, "T = T T scc", cselect=lambda a, b, scc: np.where(scc, a, b))
    OPERATIONS |= each(_bits, "T = T old scc", cmov=lambda a, old, scc: np.where(scc, a, old))
    OPERATIONS |= each(_bits, "T scc = T", **{"not": _nonzero(np.invert)})
    OPERATIONS |= each(_bits, "T scc = T T", **{name: _nonzero(it) for name, it in _LOGIC.items()})
    OPERATIONS |= each(
        _bits, "T exec scc = T exec", **{f"{name}_saveexec": _saving_exec(it) for name, it in _LOGIC.items()}
    )
    OPERATIONS |= each(
        _bits, "T exec scc = T exec", **{f"{name}_wrexec": _writing_exec(_LOGIC[name]) for name in ("andn1", "andn2")}
    )
    OPERATIONS |= each(_bits, "T scc = T u32", lshl=_nonzero(shift_left), lshr=_nonzero(shift_right))
    OPERATIONS |= each(_signed, "T scc = T u32", ashr=_nonzero(shift_right), bfe=_nonzero(_field))
    OPERATIONS |= each(_unsigned, "T scc = T u32", bfe=_nonzero(_field))
    OPERATIONS |= each(_bits, "i32 scc = T", bcnt1_i32=_nonzero(np.bitwise_count))
    OPERATIONS |= each(_bits, "i32 scc = T", bcnt0_i32=_nonzero(lambda a: np.bitwise_count(~a)))
    OPERATIONS |= each(_bits, "i32 = T", ff0_i32=lambda a: integer.trailing_zeros(~a))
    OPERATIONS |= each(_bits, "i32 = T", ff1_i32=integer.trailing_zeros, ctz_i32=integer.trailing_zeros)
    OPERATIONS |= each(_bits, "i32 = T", flbit_i32=integer.leading_zeros)
    OPERATIONS |= each(_unsigned, "i32 = T", clz_i32=integer.leading_zeros)
    OPERATIONS |= each(_unsigned, "scc = T T", cmp_eq=np.equal, cmp_lg=np.not_equal)
    OPERATIONS |= each(
        _bits,
        "scc = T u32",
        bitcmp0=lambda a, bit: shift_right(a, bit) & 1 == 0,
        bitcmp1=lambda a, bit: shift_right(a, bit) & 1 == 1,
    )
    OPERATIONS |= each(
        _bits,
        "T = u32 old",
        bitset0=lambda bit, old: old & ~shift_left(np.ones_like(old), bit),
        bitset1=lambda bit, old: old | shift_left(np.ones_like(old), bit),
    )
for _kind in ("u32", "i32"):
    OPERATIONS |= each(_kind, "T scc = T T", min=lambda a, b: (np.minimum(a, b), a < b))
    OPERATIONS |= each(_kind, "T scc = T T", max=lambda a, b: (np.maximum(a, b), a >= b))
    for _name, _test in integer.COMPARISONS.items():
        _name = _name.replace("ne", "lg")
        OPERATIONS |= each(_kind, "scc = T T", **{f"cmp_{_name}": _test})
        OPERATIONS |= each(
            _kind, "scc = T T", **{f"cmpk_{_name}": lambda a, k, test=_test: test(a, _immediate(k, k.dtype.kind))}
        )

# RDNA 4 has scalar copies of some vector instructions.
_ARITHMETIC = "add sub mul fmac fmaak fmamk min max min_num max_num minimum maximum floor ceil trunc rndne"
for _kind in ("f16", "f32"):
    OPERATIONS |= {f"{stem}_{_kind}": floating.OPERATIONS[f"{stem}_{_kind}"] for stem in _ARITHMETIC.split()}
    OPERATIONS |= each(_kind, "scc = T T", **{f"cmp_{name}": test for name, test in floating.COMPARISONS.items()})
for _name in ("i32_f32", "u32_f32", "f32_i32", "f32_u32", "f16_f32", "f32_f16", "pk_rtz_f16_f32"):
    OPERATIONS[f"cvt_{_name}"] = conversions.OPERATIONS[f"cvt_{_name}"]
OPERATIONS |= family(
    "f32 = u32", cvt_hi_f32_f16=lambda a: OPERATIONS["cvt_f32_f16"].function((a >> 16).astype(np.uint16).view("f2"))
)

#: RDNA's spellings of parts of these names.
_RENAMED = {"andn1": "and_not0", "andn2": "and_not1", "orn1": "or_not0", "orn2": "or_not1"}
_RENAMED |= {"addc_": "add_co_ci_", "subb_": "sub_co_ci_", "addk_": "addk_co_"}
_RENAMED |= {f"{op}_{kind}": f"{op}_co_{kind}" for op in ("add", "sub") for kind in ("u32", "i32")}
OPERATIONS |= {
    new + name.removeprefix(old): operation
    for old, new in _RENAMED.items()
    for name, operation in OPERATIONS.items()
    if name.startswith(old)
}
