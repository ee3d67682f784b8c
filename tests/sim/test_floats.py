"""Floating-point instructions against exact rationals and the manual's special cases."""

import itertools
import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.sim.harness import evaluate

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
MODES = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
INF, NAN = math.inf, math.nan
TINY = 2.0**-149


def rounded(exact, name, mode):
    """A nonzero rational as a float of that type."""
    info = ml_dtypes.finfo(TYPES[name])
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    place = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    magnitude = abs(MODES[mode](exact / place) * place)
    if magnitude > float(info.max):
        magnitude = INF if mode in ("rn", "rp" if exact > 0 else "rm") else float(info.max)
    return float(magnitude) * (1 if exact > 0 else -1)


def samples(name, count, seed):
    """Finite and nonzero: any bits at all, and values near 1 with few bits set, which cancel and tie."""
    random, dtype = np.random.default_rng(seed), np.dtype(TYPES[name])
    anything = random.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)
    places = random.integers(0, ml_dtypes.finfo(dtype).nmant + 2, (2, count))
    sparse = (random.choice([-1, 1], count) * (1 + 2.0 ** -places[0]) * 2.0 ** -places[1]).astype(dtype)
    with np.errstate(invalid="ignore"):
        usable = np.isfinite(anything) & (anything != 0) & (random.random(count) < 0.5)
    return np.where(usable, anything, sparse)


def spelled(values):
    """Tells -0 from 0, and makes NaN equal to itself."""
    return [float(value).hex() for value in values]


def on(instruction, name, *columns, result=None):
    return evaluate(instruction, result or TYPES[name], *(np.array(column, TYPES[name]) for column in columns))


def square_root(a):
    """Near enough to round as the root does: it is exact, or strictly between the same two close neighbours."""
    scaled = int(a * 4**700)
    root = math.isqrt(scaled)
    return Fraction(2 * root + (root * root != scaled), 2**701)


OPERATIONS = {
    "add": (operator.add, 2),
    "sub": (operator.sub, 2),
    "mul": (operator.mul, 2),
    "fma": (lambda a, b, c: a * b + c, 3),
    "div": (operator.truediv, 2),
    "rcp": (lambda a: 1 / a, 1),
    "sqrt": (square_root, 1),
}
FORMS = [
    *itertools.product(OPERATIONS, MODES, ("f32", "f64")),
    *itertools.product(("add", "sub", "mul", "fma"), ("rn",), ("f16", "bf16")),
]


@pytest.mark.parametrize("count", [300, pytest.param(20000, marks=pytest.mark.sweep)])
@pytest.mark.parametrize(("opcode", "mode", "name"), FORMS)
def test_rounds_once(opcode, mode, name, count):
    reference, arity = OPERATIONS[opcode]
    columns = [samples(name, count, seed) for seed in range(arity)]
    columns = [np.abs(column) for column in columns] if opcode == "sqrt" else columns
    exact = [reference(*(Fraction(float(value)) for value in row)) for row in zip(*columns, strict=True)]
    expected = [rounded(value, name, mode) if value else -0.0 if mode == "rm" else 0.0 for value in exact]
    assert spelled(on(f"{opcode}.{mode}.{name}", name, *columns)) == spelled(expected)


@pytest.mark.parametrize(
    ("instruction", "operands", "expected"),
    [
        # Rounding the sum to float64 first would make these ties.
        ("fma.rn.f32", (1 + 2**-12, 1 + 2**-12, 2**-100), 1 + 2**-11 + 2**-23),
        ("fma.rn.f64", (1 + 2**-26, 1 + 2**-27, 2**-300), 1 + 2**-26 + 2**-27 + 2**-52),
        ("fma.rn.f64", (1e308, 2, -1e308), 1e308),
        ("fma.rn.f64", (1e308, 2, -INF), -INF),
        ("fma.rn.f64", (-0.0, 1, -0.0), -0.0),
        ("fma.rz.f64", (INF, 0, 1), NAN),
        ("mad.rn.f32", (2, 3, 4), 10),
        ("add.rm.f32", (0.0, 0.0), 0.0),
        ("add.rz.f32", (INF, 1), INF),
        ("div.rz.f64", (1, -0.0), -INF),
        ("rcp.rm.f64", (0.0,), INF),
        ("sqrt.rp.f64", (-0.0,), -0.0),
        ("add.f32", (TINY, TINY), 2 * TINY),
        ("add.ftz.f32", (-TINY, -TINY), -0.0),
        ("mul.ftz.f32", (2**-100, -(2**-30)), -0.0),
        ("mul.ftz.f32", (TINY, 2.0**100), 0.0),
        ("mul.ftz.f16", (2**-24, 1024), 0.0),
        ("add.sat.f32", (0.75, 0.75), 1),
        ("add.sat.f32", (NAN, 1), 0.0),
        ("mul.sat.f16", (-1, 0.0), 0.0),
        ("fma.rn.relu.bf16", (-1, 2, 1), 0.0),
        ("min.f32", (NAN, 3), 3),
        ("max.f64", (-3, NAN), -3),
        ("min.NaN.f32", (NAN, 3), NAN),
        ("min.f32", (0.0, -0.0), -0.0),
        ("min.f16", (-0.0, 0.0), -0.0),
        ("max.f32", (-0.0, 0.0), 0.0),
        ("max.bf16", (-2, -1), -1),
        ("max.ftz.f32", (TINY, -1), 0.0),
        ("min.xorsign.abs.f32", (-5, 2), -2),
        ("abs.f32", (-0.0,), 0.0),
        ("neg.ftz.f32", (TINY,), -0.0),
        ("neg.f64", (2,), -2),
        ("copysign.f32", (-1, 5), -5),
        ("div.approx.f32", (3, -(2.0**127)), -0.0),
        ("div.approx.f32", (INF, 2.0**127), NAN),
        ("div.full.f32", (2.0**126, 2.0**127), 0.5),
        ("rcp.approx.ftz.f32", (-TINY,), -INF),
        ("rcp.approx.ftz.f64", (3,), float.fromhex("0x1.55555p-2")),
        ("rsqrt.approx.f32", (-0.0,), -INF),
        ("rsqrt.approx.f64", (4,), 0.5),
        ("sqrt.approx.f32", (9,), 3),
        ("ex2.approx.f32", (-140,), 2**-140),
        ("ex2.approx.ftz.f32", (-140,), 0.0),
        ("ex2.approx.f16", (3,), 8),
        ("lg2.approx.f32", (0.0,), -INF),
        ("sin.approx.f32", (INF,), NAN),
        ("cos.approx.f32", (0.0,), 1),
        ("tanh.approx.f32", (-INF,), -1),
        ("cvt.rni.f32.f32", (2.5,), 2),
        ("cvt.rzi.f64.f64", (-0.5,), -0.0),
        ("cvt.rpi.f32.f32", (TINY,), 1),
        ("cvt.rpi.ftz.f32.f32", (TINY,), 0.0),
        ("cvt.ftz.f32.f32", (-TINY,), -0.0),
        ("cvt.sat.f32.f32", (7,), 1),
    ],
)
def test_special_cases(instruction, operands, expected):
    name = instruction.rpartition(".")[2]
    assert spelled(on(instruction, name, *([value] for value in operands))) == spelled([expected])


@pytest.mark.parametrize(("name", "bits"), [("f16", 0x7FFF), ("bf16", 0x7FFF), ("f32", 0x7FFFFFFF)])
def test_nan_is_the_hardwares(name, bits):
    raw = f"u{np.dtype(TYPES[name]).itemsize}"
    assert on(f"sub.{name}", name, [INF, -NAN], [INF, 1], result=raw).tolist() == [bits, bits]
    assert on(f"max.{name}", name, [NAN], [-NAN], result=raw).tolist() == [bits]


def test_packed_halves_are_independent():
    a, b = np.float16([1, 2, 3, NAN]), np.float16([10, 20, -30, 1])
    pairs = a.view(np.uint32), b.view(np.uint32)
    assert spelled(evaluate("add.f16x2", np.uint32, *pairs).view(np.float16)) == spelled(a + b)
    assert evaluate("setp.lt.f16x2 %p1|d, a, b;", bool, *pairs).tolist() == [True, False]


@pytest.mark.parametrize("name", TYPES)
def test_comparisons(name):
    a, b = zip(*itertools.product([-INF, -1, -0.0, 0.0, 2, NAN], repeat=2), strict=True)
    unordered = [math.isnan(x) or math.isnan(y) for x, y in zip(a, b, strict=True)]
    assert on(f"setp.nan.{name}", name, a, b, result=bool).tolist() == unordered
    assert (~on(f"setp.num.{name}", name, a, b, result=bool)).tolist() == unordered
    for relation in ("eq", "ne", "lt", "le", "gt", "ge"):
        holds = np.array(list(map(getattr(operator, relation), a, b))) & ~np.array(unordered)
        assert (on(f"setp.{relation}.{name}", name, a, b, result=bool) == holds).all()
        assert (on(f"setp.{relation}u.{name}", name, a, b, result=bool) == holds | unordered).all()


def test_comparison_flushes():
    assert on("setp.eq.ftz.f32", "f32", [TINY], [0], result=bool).tolist() == [True]
    assert on("setp.eq.f32", "f32", [TINY], [0], result=bool).tolist() == [False]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("finite", "11100"),
        ("infinite", "00010"),
        ("number", "11110"),
        ("notanumber", "00001"),
        ("normal", "10100"),
        ("subnormal", "01000"),
    ],
)
def test_classes(kind, expected):
    assert on(f"testp.{kind}.f32", "f32", [0, TINY, -1, -INF, NAN], result=bool).tolist() == [
        c == "1" for c in expected
    ]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("result", "source"), [("f32", "f64"), *itertools.product(("f16", "bf16"), ("f32", "f64"))])
def test_narrowing_rounds_once(result, source, mode):
    tie = 1 + float(ml_dtypes.finfo(TYPES[result]).eps) / 2
    values = np.append(samples(source, 300, 0), np.array([tie, tie + 2**-40, 65520, 2**-25], TYPES[source]))
    expected = [rounded(Fraction(float(value)), result, mode) for value in values]
    assert spelled(evaluate(f"cvt.{mode}.{result}.{source}", TYPES[result], values)) == spelled(expected)


@pytest.mark.parametrize(("result", "source"), [("f32", "f16"), ("f32", "bf16"), ("f64", "f32"), ("f64", "f16")])
def test_widening_is_exact(result, source):
    values = samples(source, 300, 1)
    assert spelled(evaluate(f"cvt.{result}.{source}", TYPES[result], values)) == spelled(values)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("source", ["s32", "u32", "s64", "u64"])
def test_from_integers(source, mode):
    dtype = np.dtype(f"{source[0].replace('s', 'i')}{int(source[1:]) // 8}")
    top = 8 * dtype.itemsize - 2
    limits = np.iinfo(dtype)
    values = [1, limits.max, limits.min or 3, (1 << top) + (1 << top - 24) + 1, (1 << top) + (1 << top - 24)]
    values += np.random.default_rng(0).integers(limits.min, limits.max, 50, dtype).tolist()
    for name, float_type in TYPES.items():
        found = evaluate(f"cvt.{mode}.{name}.{source}", float_type, np.array([*values, 0], dtype))
        assert spelled(found) == spelled([*(rounded(Fraction(value), name, mode) for value in values), 0])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("source", ["f32", "f64"])
def test_to_integers(source, mode):
    values = [0.5, 1.5, -2.5, -0.25, 2.0**31, -(2.0**31), 2.0**32, 2.0**63, 2.0**64, -(2.0**70)]
    for sign, bits in itertools.product("su", (16, 32, 64)):
        dtype = np.dtype(f"{sign.replace('s', 'i')}{bits // 8}")
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        from_nan = (low or 1 << bits - 1) if source == "f64" or bits == 64 else 0
        expected = [*(min(max(MODES[mode](value), low), high) for value in values), high, low, from_nan]
        found = on(f"cvt.{mode}i.{sign}{bits}.{source}", source, [*values, INF, -INF, NAN], result=dtype)
        assert found.tolist() == expected


def test_packing_and_tf32():
    assert on("cvt.rn.f16x2.f32", "f32", [1], [-2], result="u4").tolist() == [0x3C00C000]
    assert on("cvt.rn.relu.bf16x2.f32", "f32", [1], [-2], result="u4").tolist() == [0x3F800000]
    assert on("cvt.rna.tf32.f32", "f32", [1 + 2**-11, -1 - 2**-12]).tolist() == [1 + 2**-10, -1]
    assert on("cvt.rn.tf32.f32", "f32", [1 + 2**-11]).tolist() == [1]
    assert on("cvt.rn.satfinite.f16.f32", "f32", [-1e9], result="f2").tolist() == [-65504]
