"""Float operators and functions, and the small float types, against CPython, NumPy and ml_dtypes."""

import math
import operator

import ml_dtypes
import mpmath
import numpy as np
import pytest

import vyre_py as vy
from tests.dsl.tables import BYTE_FLOATS, IN_KERNELS, NUMPY_TYPES, TARGETS, WAYS, assert_same_floats, folded, pairs
from vyre_py.dsl.math import python_max, python_min

INF, NAN = math.inf, math.nan
TYPES = (vy.f32, vy.f64, vy.f16, vy.bf16)


def by_default_or_in_the_sweep(types, ways, usual):
    return [
        pytest.param(
            dtype, way, marks=() if dtype is types[0] or way in usual else pytest.mark.sweep, id=f"{dtype}-{way}"
        )
        for dtype in types
        for way in ways
    ]


def edges(dtype):
    info = ml_dtypes.finfo(NUMPY_TYPES[dtype])
    sizes = [0, 0.5, 1, 2.5, 3, 0.1, INF, *map(float, (info.max, info.tiny, info.smallest_subnormal * 3))]
    return [*sizes, *(-float(size) for size in sizes), NAN]


def extreme(pick, passes_nan):
    def one(x, y):
        numbers = [each for each in (x, y) if each == each]
        is_nan = len(numbers) < 1 + passes_nan
        return NAN if is_nan else pick(numbers, key=lambda each: (each, math.copysign(1, each)))

    return np.vectorize(one)


EXACT = {
    "mod": (operator.mod, np.remainder),
    "truncmod": (vy.truncmod, np.fmod),
    "maximum": (vy.maximum, extreme(max, passes_nan=True)),
    "minimum": (vy.minimum, extreme(min, passes_nan=True)),
    "maxnum": (vy.maxnum, extreme(max, passes_nan=False)),
    "minnum": (vy.minnum, extreme(min, passes_nan=False)),
    "max": (python_max, np.vectorize(max)),
    "min": (python_min, np.vectorize(min)),
    "copysign": (vy.copysign, np.copysign),
    "round": (lambda x, y: round(x), lambda x, y: np.rint(x)),
    "floor": (lambda x, y: math.floor(x), lambda x, y: np.floor(x)),
    "ceil": (lambda x, y: vy.ceil(x), lambda x, y: np.ceil(x)),
    "trunc": (lambda x, y: math.trunc(x), lambda x, y: np.trunc(x)),
    "sign": (lambda x, y: vy.sign(x), lambda x, y: np.sign(x)),
    "classes": (
        lambda x, y: vy.isnan(x) + 2 * vy.isinf(x) + 4 * vy.isfinite(x),
        lambda x, y: np.isnan(x) + 2 * np.isinf(x) + 4 * np.isfinite(x),
    ),
    "square": (lambda x, y: x**2, lambda x, y: x * x),
    "divide": (operator.truediv, np.divide),
    "to i16": (lambda x, y: vy.i16(x), lambda x, y: np.nan_to_num(x).clip(-(2**15), 2**15 - 1).astype(int)),
}


@pytest.mark.parametrize(("dtype", "way"), by_default_or_in_the_sweep(TYPES, WAYS, ("interpreter",)))
def test_exact_functions_at_the_edges(dtype, way):
    x, y = pairs(edges(dtype), NUMPY_TYPES[dtype])
    with np.errstate(all="ignore"):
        for name, got in WAYS[way]({name: row[0] for name, row in EXACT.items()}, x, y).items():
            expected = EXACT[name][1](x.astype(np.float64), y.astype(np.float64))
            assert_same_floats(got, expected.astype(got.dtype), name, x, y)


@pytest.mark.parametrize("way", ["interpreter", *TARGETS])
def test_f64_division_and_remainder_are_cpythons(way):
    random = np.random.default_rng(0)
    x, y = np.ldexp(random.uniform(-1, 1, (2, 300)), random.integers(-40, 40, (2, 300)))
    x[:4], y[:4] = (1, -1e-20, 1e300, 6.0), (0.1, 1, 3e-5, -0.1)
    got = WAYS[way]({"//": operator.floordiv, "%": operator.mod}, x, y)
    assert list(zip(got["//"], got["%"], strict=True)) == list(map(divmod, x.tolist(), y.tolist()))


@pytest.mark.parametrize("size", [500, pytest.param(30_000, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("target", TARGETS)
def test_f32_remainders_of_any_bits(target, size):
    anywhere = np.random.default_rng(1).integers(0, 2**32, (2, size), np.uint32).view(np.float32)
    x, y = np.concatenate([anywhere, pairs(edges(vy.f32), np.float32)], axis=1)
    formulas = {np.floor_divide: operator.floordiv, np.remainder: operator.mod, np.fmod: vy.truncmod}
    with np.errstate(all="ignore"):
        for reference, got in WAYS[target](formulas, x, y).items():
            assert_same_floats(got, reference(x, y), x, y)
    formulas = {"truncmod": vy.truncmod, "copysign": vy.copysign, "maximum": vy.maximum, "round": lambda x, y: round(x)}
    got, expected = (WAYS[way](formulas, x, y, profile="vyre") for way in (target, "interpreter"))
    for name in formulas:
        assert got[name].tobytes() == expected[name].tobytes(), name


@pytest.mark.parametrize(("dtype", "way"), by_default_or_in_the_sweep(TYPES[:2], WAYS, ("sm_80",)))
def test_pow_has_cs_special_values_and_exact_powers(dtype, way):
    specials = pairs([0.0, -0.0, 1, -1, 4, -4, INF, -INF, NAN, 2.0**60, -(2.0**60)], NUMPY_TYPES[dtype])
    odd_ones = [(x, y) for x in (0.0, -0.0, -1, 0.25, -4, INF, -INF) for y in (0.5, -0.5, 3, -3)]
    whole = [(x, y) for x in range(-12, 13) for y in range(7)] + [(n * n, 0.5) for n in range(99)]
    x, y = np.concatenate([specials, np.array(odd_ones + whole, specials.dtype).T], axis=1).copy()
    with np.errstate(all="ignore"):
        assert_same_floats(WAYS[way]({"pow": operator.pow}, x, y)["pow"], np.float_power(x, y).astype(x.dtype), x, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_pow_and_erf_against_mpmath(dtype):
    random, info = np.random.default_rng(2), np.finfo(dtype)
    x = np.concatenate([random.uniform(0.7, 1.45, 200), random.uniform(0, 6.5, 200)]).astype(dtype)
    y = (random.uniform(-1, 1, len(x)) * (info.maxexp - 2) / np.log2(x)).astype(dtype)
    got = WAYS["sm_80"]({mpmath.power: vy.pow, (lambda x, y: mpmath.erf(x)): lambda x, y: vy.erf(x)}, x, y)
    with mpmath.workprec(100):
        for reference, column in got.items():
            errors = [float(abs(reference(a, b) - c)) for a, b, c in np.stack([x, y, column], axis=1).tolist()]
            assert (errors / np.spacing(column)).max() < 2


@pytest.mark.parametrize(
    "evaluate",
    [WAYS["constants"], *(WAYS[target] for target in TARGETS), *map(folded, TARGETS)],
    ids=["constants", *TARGETS, *(f"{target}-folded" for target in TARGETS)],
)
def test_pitfalls(evaluate):
    def check(formula, dtype, expected, *columns):
        assert_same_floats(evaluate({0: formula}, *(np.array(each, dtype) for each in columns))[0], expected)

    check(operator.mod, "f4", [1], [-5], [3])
    check(vy.tanh, "f4", [1, -1, np.float32(1e-8), -0.0], [100, -100, 1e-8, -0.0])
    check(vy.erf, "f2", [1, -1, NAN], [4, -60000, NAN])
    check(operator.mul, ml_dtypes.bfloat16, [1.515625], [1.5], [1.0078125])
    check(lambda x: vy.bf16(x.bitcast(vy.f32)), "u4", [1, 1.015625, NAN], [0x3F808000, 0x3F818000, 0x7F800001])
    check(vy.maximum, "f4", [NAN, NAN], [NAN, 8], [8, NAN])
    check(vy.maxnum, "f4", [8, 8], [NAN, 8], [8, NAN])
    check(lambda x: vy.isnan(x, fastmath=("contract", "afn")), "f4", [True, False], [NAN, INF])
    check(lambda x: vy.fma(x, x, -1), "f4", [2**-11 + 2**-24], [1 + 2**-12])
    check(vy.f8e4m3fnuz, "f4", [240, 0, NAN], [INF, -1e-9, NAN])


@pytest.mark.parametrize("profile", ["native", "vyre"])
@pytest.mark.parametrize("way", WAYS)
def test_every_fp8_code_and_the_neighbours_of_every_tie(way, profile):
    options = {"profile": profile} if way in IN_KERNELS else {}
    codes = np.arange(256, dtype=np.uint8)
    wide = WAYS[way]({t: lambda x, t=t: vy.f32(x.bitcast(t)) for t in BYTE_FLOATS}, codes, **options)
    for dtype, small in BYTE_FLOATS.items():
        assert_same_floats(wide[dtype], codes.view(small))
    numbers = np.concatenate([*wide.values()])
    ties = np.unique(numbers / 2 + np.roll(numbers, 1) / 2)
    x = np.concatenate([numbers, ties, np.nextafter(ties, INF), np.nextafter(ties, -INF), np.float32([1e38, -1e-40])])
    x = np.unique(x.view(np.uint32)).view(np.float32)
    for dtype, got in WAYS[way]({dtype: dtype for dtype in BYTE_FLOATS}, x, **options).items():
        largest = float(ml_dtypes.finfo(got.dtype).max)
        assert_same_floats(got, x.clip(-largest, largest).astype(BYTE_FLOATS[dtype]), x)


@pytest.mark.parametrize("way", IN_KERNELS)
def test_fp8_values_keep_their_bits_and_convert_to_each_other(way):
    codes = np.arange(256, dtype=np.uint8)
    x = codes.view(ml_dtypes.float8_e5m2)
    infinity = vy.u8(0x7C).bitcast(vy.f8e5m2)
    formulas = {"held": lambda x, n: vy.where(n == 0, infinity, x), "other": lambda x, n: vy.f8e4m3fn(x)}
    got = WAYS[way](formulas | {"half": lambda x, n: vy.f16(x), "int": lambda x, n: vy.f8e5m2fnuz(n)}, x, codes)
    assert got["held"].view(np.uint8).tolist() == [0x7C, *range(1, 256)]
    assert_same_floats(got["other"], x.astype(np.float32).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn))
    assert_same_floats(got["half"], x)
    assert_same_floats(got["int"], codes.astype(np.float32).astype(ml_dtypes.float8_e5m2fnuz))


@pytest.mark.parametrize("target", TARGETS)
def test_fp8_in_vectors_variables_shared_memory_and_shuffles(target):
    k = vy.KernelBuilder("moves", block=32, profile="native")
    data, lane = k.buffer("data", vy.f8e4m3fnuz, align=8), k.local_id()
    tile = k.shared("tile", vy.f8e4m3fnuz, 256)
    tile.store(lane * 8, data.load(lane * 8, 8))
    k.barrier()
    held = k.var(vy.f8e4m3fnuz(0))
    with k.loop(8) as i:
        held.value = k.shuffle(tile[lane * 8 + 7 - i], 31 - lane)
        data[lane * 8 + i] = held.value
    codes = np.arange(256, dtype=np.uint8)
    vy.compile(k, target).launch(codes.view(ml_dtypes.float8_e4m3fnuz), grid=1)
    assert codes.tolist() == list(range(255, -1, -1))
