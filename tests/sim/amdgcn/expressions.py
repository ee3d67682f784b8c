"""C expressions of `a`, `b` and `c`, each with its types and what NumPy makes of it."""

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import ml_dtypes
import numpy as np

TYPES = {
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "ui" for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
}
#: Pairs, by the type of their elements.
PAIRS = {f"{name}x2": name for name in ("u16", "i16", "f16", "f32")}
PRELUDE = """
typedef unsigned char u8; typedef signed char i8; typedef unsigned short u16; typedef short i16;
typedef unsigned u32; typedef int i32; typedef unsigned long u64; typedef long i64;
typedef _Float16 f16; typedef __bf16 bf16; typedef float f32; typedef double f64;
#define E(name, ...) __builtin_elementwise_##name(__VA_ARGS__)
#define GPU(name, ...) __builtin_amdgcn_##name(__VA_ARGS__)
#define cast(type, value) __builtin_bit_cast(type, value)
""" + "".join(f"typedef {it} {pair} __attribute__((ext_vector_type(2)));\n" for pair, it in PAIRS.items())


class Expression(NamedTuple):
    result: str
    source: str
    text: str
    function: Callable
    #: In units of the last place. Any NaN matches any other, and with a tolerance so do the two zeros.
    ulps: int | None = None


def rows(signatures, *table):
    """`signatures` lists `result:source`, or one type for both. In the text, `T` is the source and `W` its width."""
    pairs = [(*signature.split(":"), signature)[:2] for signature in signatures.split()]
    return [
        Expression(result, source, text.replace("T", source).replace("W", str(_width(source))), *rest)
        for result, source in pairs
        for text, *rest in table
    ]


def _width(name):
    return 8 * TYPES[PAIRS.get(name, name)].itemsize


def _exact(function):
    """On Python's integers, then wrapped."""
    wrapped = np.frompyfunc(lambda *values: function(*map(int, values)) % 2**64, 3, 1)
    return lambda a, b, c: wrapped(a, b, c).astype(np.uint64)


def _count(a, b):
    return b & 8 * a.itemsize - 1


def _quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _saturated(function):
    def saturate(a, b, c):
        limits = np.iinfo(a.dtype)
        return _exact(lambda a, b, c: min(max(function(a, b), limits.min), limits.max))(a, b, c)

    return saturate


def _reversed(a, b, c):
    width = 8 * a.itemsize
    return _exact(lambda a, b, c: int(f"{a:0{width}b}"[::-1], 2))(a, b, c)


def _fma(a, b, c):
    """Rationals, rounded once."""
    info = np.finfo(a.dtype)

    def one(a, b, c):
        if not (np.isfinite([a, b]).all() and a and b):
            return a * b + c
        if not np.isfinite(c):
            return c
        exact = Fraction(a) * Fraction(b) + Fraction(c)
        exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
        unit = Fraction(2) ** (max(exponent - (abs(exact) < Fraction(2) ** exponent), info.minexp) - info.nmant)
        rounded = round(exact / unit) * unit
        return (float(abs(rounded)) if abs(rounded) <= float(info.max) else np.inf) * (-1 if exact < 0 else 1)

    return np.reshape([one(*each) for each in zip(*(it.ravel().tolist() for it in (a, b, c)), strict=True)], a.shape)


def _toward_zero(a):
    nearest = a.astype(np.float16)
    return np.where(np.abs(nearest) > np.abs(a), np.nextafter(nearest, np.float16(0)), nearest)


def _flushed(a):
    return np.where(np.abs(a) < 2.0**-126, a * 0, a)


def _approximation(function):
    return lambda a, b, c: _flushed(function(_flushed(a).astype(float)).astype(np.float32))


def _least(a, b):
    """A number beats a NaN, even a signalling one."""
    return np.where(np.isnan(a), b, np.where(np.isnan(b), a, np.minimum(a, b)))


def _most(a, b):
    return -_least(-a, -b)


def _within(a, low, high):
    return np.where((a > low) & (a < high), a, 0)


_COMPARISONS = {"<": np.less, "<=": np.less_equal, "==": np.equal, "!=": np.not_equal, ">": np.greater}
_SELECTS = [
    (f"a {sign} b ? b : c", lambda a, b, c, test=test: np.where(test(a, b), b, c))
    for sign, test in _COMPARISONS.items()
]

INTEGERS = [
    *rows(
        "u16 u32 u64",
        ("a + b + c", lambda a, b, c: a + b + c),
        ("a - b", lambda a, b, c: a - b),
        ("1000 - a", lambda a, b, c: 1000 - a),
        ("1u * a * b + c", lambda a, b, c: a * b + c),
        ("a & b | c", lambda a, b, c: a & b | c),
        ("a & b | ~a & c", lambda a, b, c: a & b | ~a & c),
        ("~(a ^ b) | ~c", lambda a, b, c: ~(a ^ b) | ~c),
        ("(a ^ b) + c", lambda a, b, c: (a ^ b) + c),
        ("(a << (b & W - 1)) + c", lambda a, b, c: (a << _count(a, b)) + c),
        ("(a << 3) + b", lambda a, b, c: (a << 3) + b),
        ("E(fshr, a, b, c)", lambda a, b, c: b >> _count(a, c) | a << 1 << _count(a, ~c)),
        ("__builtin_popcountg(a) + b", lambda a, b, c: np.bitwise_count(a) + b),
        ("__builtin_ctzg(a, 99)", _exact(lambda a, b, c: (a & -a).bit_length() - 1 if a else 99)),
        ("W - __builtin_clzg(a, W)", _exact(lambda a, b, c: a.bit_length())),
        ("E(bitreverse, a)", _reversed),
        ("a >> (b & W - 1) & 1 ? b : c", lambda a, b, c: np.where(a >> _count(a, b) & 1, b, c)),
    ),
    *rows(
        "u16 i16 u32 i32 u64 i64",
        ("a >> (b & W - 1)", lambda a, b, c: a >> _count(a, b)),
        ("E(min, E(min, a, b), c)", lambda a, b, c: np.minimum(np.minimum(a, b), c)),
        ("E(max, E(min, a, b), c)", lambda a, b, c: np.maximum(np.minimum(a, b), c)),
        ("E(max, E(min, a, b), E(min, E(max, a, b), c))", lambda a, b, c: np.sort([a, b, c], axis=0)[1]),
        ("E(add_sat, a, b)", _saturated(lambda a, b: a + b)),
        ("E(sub_sat, a, b)", _saturated(lambda a, b: a - b)),
        ("a / (b & ~3 | 1)", _exact(lambda a, b, c: _quotient(a, b & ~3 | 1))),
        ("a % 1001", _exact(lambda a, b, c: a - 1001 * _quotient(a, 1001))),
        *_SELECTS,
    ),
    *rows(
        "u32 i32",
        ("(i64)a * (u64)b >> 32", _exact(lambda a, b, c: a * b >> 32)),
        ("(a >> 8) * 1u * (b >> 8) + c", lambda a, b, c: (a >> 8) * (b >> 8) + c),
        ("(i64)(a >> 8) * (b >> 8) >> 32", _exact(lambda a, b, c: (a >> 8) * (b >> 8) >> 32)),
        ("a << 7 >> 19", lambda a, b, c: a << 7 >> 19),
        ("(a >> 16) + (b >> 8 & 255)", lambda a, b, c: (a >> 16) + (b >> 8 & 255)),
        ("(i8)a * (i16)b", lambda a, b, c: a.astype(np.int8).astype(np.int32) * b.astype(np.int16)),
        ("a < 4000 ? b : c", lambda a, b, c: np.where(a < 4000, b, c)),
    ),
    *rows(
        "u32",
        ("a | b | c", lambda a, b, c: a | b | c),
        ("a ^ b ^ c", lambda a, b, c: a ^ b ^ c),
        ("a + b << (c & 31)", lambda a, b, c: a + b << (c & 31)),
        ("a << 5 | b", lambda a, b, c: a << 5 | b),
        ("a >> 24 | b << 8 & 0xff0000 | a << 24", lambda a, b, c: a >> 24 | b << 8 & 0xFF0000 | a << 24),
        ("a >> 16 | b << 16", lambda a, b, c: a >> 16 | b << 16),
        ("a & 0xffff | b << 16", lambda a, b, c: a & 0xFFFF | b << 16),
        ("(1u << (a & 31)) - 1 << (b & 31)", lambda a, b, c: (1 << (a & 31)) - 1 << (b & 31)),
        ("a >> (b & 31) & (1u << (c & 31)) - 1", lambda a, b, c: a >> (b & 31) & (1 << (c & 31)) - 1),
        ("a + b + (a < c)", lambda a, b, c: a + b + (a < c)),
        ("a - b - (a < c)", lambda a, b, c: a - b - (a < c)),
        ("E(max, a, b) - E(min, a, b) + c", lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c),
        ("GPU(alignbyte, a, b, c)", _exact(lambda a, b, c: (a << 32 | b) >> 8 * (c & 3))),
        (
            "GPU(udot4, a, b, c, false)",
            _exact(lambda a, b, c: c + sum((a >> n & 255) * (b >> n & 255) for n in range(0, 32, 8))),
        ),
    ),
    *rows("u16 u32", ("__builtin_bswapW(a)", lambda a, b, c: a.byteswap())),
    *rows("i16 i32 i64", ("E(abs, a)", lambda a, b, c: np.abs(a))),
    *rows("u64:u32 i64:i32", ("(i64)a * (u64)b + c", _exact(lambda a, b, c: a * b + c))),
    *rows("u64", ("(unsigned __int128)a * b >> 64", _exact(lambda a, b, c: a * b >> 64))),
    *rows(
        "u64 i64",
        ("a < -100 ? 0x80000000 : -100l", lambda a, b, c: np.where(a < np.int64(-100).astype(a.dtype), 1 << 31, -100)),
    ),
    *rows("u8 i8 i32:u8 i32:i8 i64:u16 i64:i16", ("a + b", _exact(lambda a, b, c: a + b))),
    *rows(
        "u16x2 i16x2",
        ("a * b + c", lambda a, b, c: a * b + c),
        ("a.yx - b + (T){3, 900}", lambda a, b, c: a[:, ::-1] - b + np.array([3, 900], a.dtype)),
        ("a >> (b & 15)", lambda a, b, c: a >> (b & 15)),
        ("E(max, a, b) - 5", lambda a, b, c: np.maximum(a, b) - 5),
        ("E(add_sat, a, b)", _saturated(lambda a, b: a + b)),
    ),
]

FLOATS = [
    *rows(
        "f16 f32 f64 f16x2 f32x2",
        ("a + b", lambda a, b, c: a + b),
        ("a - E(abs, b)", lambda a, b, c: a - np.abs(b)),
        ("-a * b", lambda a, b, c: -a * b),
        ("a * (T)2 + (T)10", lambda a, b, c: a * 2 + 10),
        ("E(fma, a, b, c)", _fma),
        ("E(fma, a, (T)7, -c)", lambda a, b, c: _fma(a, np.full_like(a, 7), -c)),
        ("E(fma, a, b, (T)7)", lambda a, b, c: _fma(a, b, np.full_like(a, 7))),
        ("E(minimumnum, a, b)", lambda a, b, c: _least(a, b), 0),
        ("E(maximum, a, b)", lambda a, b, c: np.maximum(a, b), 0),
    ),
    *rows(
        "f16 f32 f64",
        ("a / b", lambda a, b, c: a / b),
        ("E(sqrt, a)", lambda a, b, c: np.sqrt(a)),
        ("E(floor, a)", lambda a, b, c: np.floor(a)),
        ("E(ceil, a)", lambda a, b, c: np.ceil(a)),
        ("E(trunc, a)", lambda a, b, c: np.trunc(a)),
        ("E(roundeven, a)", lambda a, b, c: np.rint(a)),
        ("E(copysign, a, b)", lambda a, b, c: np.copysign(a, b)),
        # clang leaves the operands of a v_max3 signalling, so here they are results.
        ("E(maximumnum, E(maximumnum, a + b, b + c), a + c)", lambda a, b, c: _most(_most(a + b, b + c), a + c), 0),
        ("E(maximumnum, E(minimumnum, a, b), c)", lambda a, b, c: _most(_least(a, b), c), 0),
        ("E(min, E(max, a + b, (T)0), (T)1)", lambda a, b, c: _least(_most(a + b, a.dtype.type(0)), 1), 0),
        ("E(min, E(max, a + b, (T)2), (T)4)", lambda a, b, c: _least(_most(a + b, a.dtype.type(2)), 4), 0),
        ("a < b ? -E(abs, c) : -a", lambda a, b, c: np.where(a < b, -np.abs(c), -a)),
        ("!(a >= b) ? b : c", lambda a, b, c: np.where(~(a >= b), b, c)),
        ("__builtin_isunordered(a, b) ? b : c", lambda a, b, c: np.where(np.isnan(a) | np.isnan(b), b, c)),
        ("__builtin_islessgreater(a, b) ? b : c", lambda a, b, c: np.where((a < b) | (a > b), b, c)),
        (
            "__builtin_isfpclass(a, 0x94) ? b : c",
            lambda a, b, c: np.where((a == -np.inf) | (np.abs(a) < np.finfo(a.dtype).tiny) & (a != 0), b, c),
        ),
        *_SELECTS,
    ),
    *rows(
        "f32",
        ("GPU(rcpf, a)", _approximation(np.reciprocal), 1),
        ("GPU(rsqf, a)", _approximation(lambda a: 1 / np.sqrt(a)), 1),
        ("__builtin_exp2f(a)", lambda a, b, c: np.exp2(a.astype(float)), 1),
        ("__builtin_log2f(a)", lambda a, b, c: np.log2(a.astype(float)), 1),
        ("__builtin_expf(a)", lambda a, b, c: np.exp(a.astype(float)), 2),
        (
            "GPU(sinf, a > 0 && a < .4f ? a : 0)",
            lambda a, b, c: np.sin(2 * np.pi * _within(a, 0, 0.4).astype(float)),
            1,
        ),
        (
            "GPU(cosf, a > 0 && a < .2f ? a : 0)",
            lambda a, b, c: np.cos(2 * np.pi * _within(a, 0, 0.2).astype(float)),
            1,
        ),
        ("GPU(fractf, a)", lambda a, b, c: np.minimum(a - np.floor(a), np.float32(1 - 2**-24))),
        ("GPU(frexp_mantf, a)", lambda a, b, c: np.frexp(a)[0]),
        ("__builtin_ldexpf(a, cast(i32, b) >> 23)", lambda a, b, c: np.ldexp(a, b.view(np.int32) >> 23)),
        (
            "__builtin_fmaf((f16)a, (f16)b, c)",
            lambda a, b, c: _fma(*(it.astype("f2").astype("f4") for it in (a, b)), c),
        ),
    ),
    *rows("f64", ("__builtin_ldexp(a, cast(i64, b) >> 52)", lambda a, b, c: np.ldexp(a, b.view(np.int64) >> 52))),
    *rows("i32:f64", ("GPU(frexp_exp, a)", lambda a, b, c: np.where(np.isfinite(a), np.frexp(a)[1], 0))),
    *rows("f32:f16", ("__builtin_fmaf(a, -b, E(abs, c))", lambda a, b, c: _fma(*np.float32([a, -b, np.abs(c)])))),
    *rows("f16x2 f32x2", ("a.yx * b.xx - c", lambda a, b, c: a[:, ::-1] * b[:, :1] - c)),
    *rows("bf16", ("a + b", lambda a, b, c: a + b), ("a * b", lambda a, b, c: a * b)),
]

CONVERSIONS = [
    *rows("f16:f32 f32:f16 f32:f64 f64:f32 f16:f64 f64:f16 bf16:f32 f32:bf16", ("a", lambda a, b, c: a)),
    *rows(
        " ".join(f"{to}:{kind}{width}" for to in ("f32", "f64") for kind in "ui" for width in (8, 16, 32, 64)),
        ("a", lambda a, b, c: a),
    ),
    *rows("f16:u16 f16:i16 f16:i32", ("a", lambda a, b, c: a)),
    *rows("f32:u32", ("(f32)(a >> 8 & 255) + (f32)(b >> 24)", lambda a, b, c: (a >> 8 & 255) + (b >> 24))),
    *rows(
        "i16:f16 i32:f32 i32:f64 i64:f32", ("a > -9999 && a < 9984 ? a : 0", lambda a, b, c: _within(a, -9999, 9984))
    ),
    *rows("u16:f16 u32:f32 u32:f64", ("a > 0 && a < 4e9f ? a : 0", lambda a, b, c: _within(a.astype(float), 0, 4e9))),
    *rows("u64:f32 u64:f64 i64:f64", ("a > 0 && a < 0x1p62f ? a : 0", lambda a, b, c: _within(a, 0, 2.0**62))),
    *rows("f16x2:f32", ("(f16x2){(f16)a, (f16)b}", lambda a, b, c: np.stack([a, b], axis=1))),
    *rows("f16x2:f32", ("cast(f16x2, GPU(cvt_pkrtz, a, b))", lambda a, b, c: _toward_zero(np.stack([a, b], axis=1)))),
    *rows("f32x2:f16x2", ("__builtin_convertvector(a, f32x2)", lambda a, b, c: a)),
]

#: For kernels that flush f32 subnormals.
FLUSHED = [
    *rows(
        "f32",
        ("a + b", lambda a, b, c: _flushed(_flushed(a) + _flushed(b))),
        ("a / b", lambda a, b, c: _flushed(_flushed(a) / _flushed(b))),
        ("E(fma, a, b, c)", lambda a, b, c: _flushed(_fma(_flushed(a), _flushed(b), _flushed(c)).astype("f4"))),
        ("E(canonicalize, a)", lambda a, b, c: _flushed(a)),
        ("a < b ? -b : c", lambda a, b, c: np.where(_flushed(a) < _flushed(b), -b, c)),
    ),
    *rows("f64:f32", ("a", lambda a, b, c: _flushed(a))),
    *rows("f32:f64", ("a", lambda a, b, c: _flushed(a.astype(np.float32)))),
    *rows("f16 f64", ("a * b", lambda a, b, c: a * b)),
]
