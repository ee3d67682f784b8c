"""The VALU's floating-point instructions, by their names without `v_`."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from vyre_py.sim import floats
from vyre_py.sim.amdgcn.integer import COMPARISONS as INTEGER_COMPARISONS
from vyre_py.sim.amdgcn.operands import dtype_of, flush
from vyre_py.sim.amdgcn.operations import Operation, each, family
from vyre_py.sim.arrays import UNSIGNED, Array, Mask

_FORMATS = {2: floats.F16, 4: floats.F32, 8: floats.F64}
_TINY = float(np.finfo(np.float32).tiny)


def _bits(values: Array) -> Array:
    return values.view(UNSIGNED[values.itemsize])


def fma(a: Array, b: Array, c: Array) -> Array:
    operands = np.broadcast_arrays(a, b, c)
    bits = floats.rounded(floats.FMA, _FORMATS[a.itemsize])(*(_bits(operand).ravel() for operand in operands))
    return bits.view(a.dtype).reshape(operands[0].shape)


def _is_signalling(values: Array) -> Mask:
    return np.asarray(np.isnan(values) & (_bits(values) >> _FORMATS[values.itemsize].fraction_bits - 1 & 1 == 0))


def _extreme(beats: Callable[..., Array], *, ieee: bool) -> Callable[..., Array]:
    """-0 is below +0, and a number beats a NaN. Only in IEEE mode does a signalling NaN give a NaN."""

    def pick(a: Array, b: Array) -> Array:
        form = _FORMATS[a.itemsize]
        wins = beats(floats.ordinal(_bits(a), form), floats.ordinal(_bits(b), form))
        result = np.where(np.isnan(b) | (wins & ~np.isnan(a)), a, b)
        spoilt = _is_signalling(a) | _is_signalling(b) if ieee else np.isnan(result)
        return np.where(spoilt, a + b, result)

    return lambda *operands: functools.reduce(pick, operands)


def _classify(bits: Array, classes: Array) -> Mask:
    values = bits.view(f"f{bits.itemsize}")
    rank = np.select([np.isinf(values), np.abs(values) >= np.finfo(values.dtype).tiny, values != 0], [3, 2, 1], 0)
    index = np.where(np.isnan(values), ~_is_signalling(values), np.where(np.signbit(values), 5 - rank, 6 + rank))
    return np.asarray(classes >> index & 1 == 1)


def _exponent(values: Array) -> Array:
    return values.view(np.int32) >> 23 & 0xFF


def _div_scale(value: Array, denominator: Array, numerator: Array) -> tuple[Array, Mask]:
    """Scale one of the two so that Newton's steps meet no subnormal, and flag a quotient that must be scaled back."""
    up, down = np.ldexp(value, 64), np.ldexp(value, -64)
    huge_denominator = np.abs(1 / denominator.astype(float)) < _TINY
    tiny_quotient = np.abs(numerator / denominator.astype(float)) < _TINY
    cases = [
        ((numerator == 0) | (denominator == 0), np.float32(np.nan), False),
        (_exponent(numerator) - _exponent(denominator) >= 96, np.where(value == denominator, up, value), True),
        (np.abs(denominator) < _TINY, up, False),
        # The manual scales up here, which would overflow.
        (huge_denominator & tiny_quotient, np.where(value == denominator, down, value), True),
        (huge_denominator, down, False),
        (tiny_quotient, np.where(value == numerator, up, value), True),
        (_exponent(numerator) <= 23, up, False),
    ]
    conditions, results, flags = zip(*cases, strict=True)
    return np.select(conditions, results, value), np.select(conditions, flags, False)


def _div_fmas(a: Array, b: Array, c: Array, scaled: Mask) -> Array:
    """The manual gives one factor, but only undoing `_div_scale` in either direction makes division come out."""
    exact = floats.FMA.wide(a.astype(float), b.astype(float), c.astype(float))
    return np.where(scaled, np.ldexp(exact, np.where(_exponent(c) > 127, 64, -64)), exact)


def _div_fixup(quotient: Array, denominator: Array, numerator: Array) -> Array:
    special = ~np.isfinite(denominator) | ~np.isfinite(numerator) | (denominator == 0) | (numerator == 0)
    special |= _exponent(numerator) - _exponent(denominator) < -150
    # Newton's steps on finite operands end in a NaN only by overflowing.
    magnitude = np.where(np.isnan(quotient), np.inf, np.abs(quotient))
    signed = np.where(np.signbit(denominator) ^ np.signbit(numerator), -magnitude, magnitude)
    return np.where(special, numerator / denominator, signed)


def _approximate(function: Callable[..., Array], kind: str, *, flushes: bool) -> Callable[..., Array]:
    if flushes:
        return lambda a: flush(function(flush(a).astype(float)).astype(dtype_of(kind)))
    return lambda a: function(a.astype(float))


def _sine(turns: Array) -> Array:
    # Taking off the nearest half turn is exact, and leaves the zeros of the sine exact too.
    halves = np.rint(2 * turns)
    return np.where(turns == 0, turns, np.sin(2 * np.pi * (turns - halves / 2)) * (1 - 2 * (halves % 2)) + 0.0)


def _to_integer(kind: str) -> Callable[..., Array]:
    return lambda a: floats.to_integer(a.astype(float), dtype_of(kind))


def _negation(test: Callable[..., Array]) -> Callable[..., Array]:
    return lambda a, b: ~test(a, b)


def _fraction(a: Array) -> Array:
    return np.asarray(np.minimum(a - np.floor(a), np.nextafter(a.dtype.type(1), a.dtype.type(0))))


_ORDERED: dict[str, Callable[..., Array]] = {name: it for name, it in INTEGER_COMPARISONS.items() if name != "ne"}
_ORDERED["lg"] = lambda a, b: (a < b) | (a > b)
COMPARISONS = _ORDERED | {f"n{name}": _negation(test) for name, test in _ORDERED.items()}
COMPARISONS["u"] = lambda a, b: np.isnan(a) | np.isnan(b)
COMPARISONS["o"] = _negation(COMPARISONS["u"])

_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "exp": np.exp2,
    "log": np.log2,
    "rcp": np.reciprocal,
    "rcp_iflag": np.reciprocal,
    "rsq": lambda a: 1 / np.sqrt(a),
    "sqrt": np.sqrt,
    "sin": _sine,
    "cos": lambda turns: _sine(0.25 - np.abs(turns - np.rint(turns))),
}
TRANSCENDENTALS = {
    f"{name}_{kind}": Operation(
        (kind,), (kind,), _approximate(function, kind, flushes=kind == "f32" and name not in ("sin", "cos"))
    )
    for name, function in _FUNCTIONS.items()
    for kind in ("f16", "f32")
}

OPERATIONS: dict[str, Operation] = {
    **TRANSCENDENTALS,
    **family("f32 mask = f32 f32 f32", div_scale_f32=_div_scale),
    # Its sources are never flushed.
    **family(
        "f32 = b32 b32 b32 vcc",
        div_fmas_f32=lambda a, b, c, flags: _div_fmas(
            a.view(np.float32), b.view(np.float32), c.view(np.float32), flags
        ),
    ),
    **family("f32 = f32 f32 f32", div_fixup_f32=_div_fixup),
    **family("u32 = f16 f16", pack_b32_f16=lambda low, high: _bits(high).astype(np.uint32) << 16 | _bits(low)),
    **family(
        "u32 = f32 f32",
        cvt_pk_f16_f32=lambda a, b: _bits(b.astype(np.float16)).astype(np.uint32) << 16 | _bits(a.astype(np.float16)),
    ),
    **family("f32 = u32", **{f"cvt_f32_ubyte{n}": lambda a, n=n: a >> 8 * n & 0xFF for n in range(4)}),
}
for _kind in ("f16", "f32", "f64"):
    OPERATIONS |= each(_kind, "T = T", floor=np.floor, ceil=np.ceil, trunc=np.trunc, rndne=np.rint, fract=_fraction)
    OPERATIONS |= each(_kind, "T = T T", add=np.add, sub=np.subtract, subrev=lambda a, b: b - a, mul=np.multiply)
    OPERATIONS |= each(_kind, "T = T T T", fma=fma, fmaak=fma, fmamk=fma) | each(_kind, "T = T T old", fmac=fma)
    OPERATIONS |= each(_kind, "mask = T T", **{f"cmp_{name}": test for name, test in COMPARISONS.items()})
    for _name, _beats in (("min", np.less), ("max", np.greater)):
        for _suffix, _ieee in (("", True), ("_num", False)):
            OPERATIONS |= each(_kind, "T = T T", **{f"{_name}{_suffix}": _extreme(_beats, ieee=_ieee)})
            OPERATIONS |= each(_kind, "T = T T T", **{f"{_name}3{_suffix}": _extreme(_beats, ieee=_ieee)})
for _kind in ("f32", "f64"):
    OPERATIONS |= each(_kind, "T = T i32", ldexp=np.ldexp) | each(_kind, "T = T", frexp_mant=lambda a: np.frexp(a)[0])
    OPERATIONS |= each(_kind, "i32 = T", frexp_exp_i32=lambda a: np.where(np.isfinite(a), np.frexp(a)[1], 0))
    OPERATIONS |= each(_kind, f"mask = b{_kind[1:]} u32", cmp_class=_classify)
_CONVERTIBLE = {"f16": ("u16", "i16"), "f32": ("u32", "i32", "f16", "f64"), "f64": ("u32", "i32")}
for _float, _other in ((kind, other) for kind, others in _CONVERTIBLE.items() for other in others):
    OPERATIONS[f"cvt_{_float}_{_other}"] = Operation((_float,), (_other,), np.asarray)
    _convert = np.asarray if _other[0] == "f" else _to_integer(_other)
    OPERATIONS[f"cvt_{_other}_{_float}"] = Operation((_other,), (_float,), _convert)
