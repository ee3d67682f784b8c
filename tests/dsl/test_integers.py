"""Integer operators and functions against Python's own integers."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest

import vyre_py as vy
from tests.dsl.tables import TARGETS, WAYS, folded, pairs
from vyre_py.dsl.math import python_max, python_min

TYPES = ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8")
BY_DEFAULT = {("i4", way) for way in WAYS} | {(dtype, way) for dtype in ("i1", "u8") for way in ("constants", "gfx942")}
BY_DEFAULT |= {(dtype, "interpreter") for dtype in TYPES} | {("u2", "sm_80"), ("i8", "sm_80")}


def meanings(info):
    """Each formula, and what it means for Python's integers before wrapping."""
    width, by_zero = info.bits, 0 if info.min else -1

    def digits(x):
        return f"{x % 2**width:0{width}b}"

    def rotated(x, count):
        return int(digits(x)[count % width :] + digits(x)[: count % width], 2)

    def dividing(rounding):
        return lambda x, y: rounding(Fraction(x, y)) if y else by_zero

    def saturating(function):
        return lambda x, y: max(info.min, min(function(x, y), info.max))

    def alike(function):
        return function, function

    return {
        "floordiv": (operator.floordiv, dividing(math.floor)),
        "mod": (lambda x, y: divmod(x, y)[1], lambda x, y: x % y if y else 0),
        "known divisors": alike(lambda x, y: x // 8 + x % 4 * 3 + x // 7 * 5 + x % 7 + (x // -3 if info.min else 0)),
        "lshift": (operator.lshift, lambda x, y: x << y if 0 <= y < 100 else 0),
        "rshift": (operator.rshift, lambda x, y: x >> (y if 0 <= y < 100 else 100)),
        "pow": (operator.pow, lambda x, y: pow(x, y, 2**width) if y >= 0 else (abs(x) == 1) * x ** (y % 2)),
        "known power": alike(lambda x, y: x**0 + x**1 + x**5),
        "known base": (lambda x, y: 2**y, lambda x, y: 2**y if 0 <= y < 100 else 0),
        "whole already": alike(lambda x, y: round(x) + math.floor(y) + math.ceil(x) + math.trunc(+y)),
        "truncdiv": (vy.truncdiv, dividing(math.trunc)),
        "truncmod": (vy.truncmod, lambda x, y: x - y * math.trunc(Fraction(x, y)) if y else 0),
        "ceildiv": (vy.ceildiv, dividing(math.ceil)),
        "ceil_log2": (lambda x, y: vy.ceil_log2(x), lambda x, y: next(n for n in range(65) if 2**n >= x)),
        "min": (python_min, min),
        "max": (python_max, max),
        "minimum": (vy.minimum, min),
        "maxnum": (vy.maxnum, max),
        "sign": (lambda x, y: vy.sign(x), lambda x, y: (x > 0) - (x < 0)),
        "abs_diff": (vy.abs_diff, lambda x, y: abs(x - y)),
        "mulhi": (vy.mulhi, lambda x, y: x * y >> width),
        "popcount": (lambda x, y: vy.popcount(x), lambda x, y: digits(x).count("1")),
        "clz": (lambda x, y: vy.clz(x), lambda x, y: width - len(digits(x).lstrip("0"))),
        "ctz": (lambda x, y: vy.ctz(x), lambda x, y: width - len(digits(x).rstrip("0"))),
        "reverse_bits": (lambda x, y: vy.reverse_bits(x), lambda x, y: int(digits(x)[::-1], 2)),
        "rotl": (vy.rotl, rotated),
        "rotr": (vy.rotr, lambda x, y: rotated(x, -y)),
        "saturating_add": (vy.saturating_add, saturating(operator.add)),
        "saturating_sub": (vy.saturating_sub, saturating(operator.sub)),
        "saturating_mul": (vy.saturating_mul, saturating(operator.mul)),
        "where": (lambda x, y: vy.where(x, y, 3), lambda x, y: y if x else 3),
        "booleans count": alike(lambda x, y: x * (y > 1) + (x == y)),
    }


@pytest.mark.parametrize(
    ("dtype", "way"),
    [pytest.param(t, way, marks=() if (t, way) in BY_DEFAULT else pytest.mark.sweep) for t in TYPES for way in WAYS],
)
def test_every_function_at_the_edges(dtype, way):
    info = np.iinfo(dtype)
    edges = [0, 1, 2, 3, 7, info.bits, -1, -7, info.min, info.max, info.max - 1, info.max // 2 + 2]
    x, y = pairs(sorted({each for each in edges if each >= info.min}), dtype)
    table = meanings(info)
    for name, got in WAYS[way]({name: row[0] for name, row in table.items()}, x, y).items():
        expected = [table[name][1](a, b) % 2**info.bits for a, b in zip(x.tolist(), y.tolist(), strict=True)]
        assert got.view(f"u{x.itemsize}").tolist() == expected, name
        assert got.dtype == (f"u{x.itemsize}" if name == "abs_diff" else dtype), name


@pytest.mark.parametrize(
    "evaluate",
    [WAYS["constants"], *(WAYS[target] for target in TARGETS), *map(folded, TARGETS)],
    ids=["constants", *TARGETS, *(f"{target}-folded" for target in TARGETS)],
)
def test_pitfalls(evaluate):
    def check(dtype, rows):
        columns = np.array([row[1:3] for row in rows], np.int64).astype(dtype).T.copy()
        got = evaluate({row[0]: row[0] for row in rows}, *columns)
        assert [got[row[0]][at] for at, row in enumerate(rows)] == [row[3] for row in rows]

    def log(x, y):
        return vy.ceil_log2(x)

    def unsigned_shift(x, y):
        return vy.u32(x) >> y

    floordiv, mod, shift = operator.floordiv, operator.mod, operator.rshift
    check("i4", [(floordiv, -7, 2, -4), (mod, -7, 2, 1), (mod, 7, -2, -1), (vy.truncdiv, -7, 2, -3)])
    check("i4", [(shift, -8, 1, -4), (unsigned_shift, -8, 1, 0x7FFFFFFC), (vy.ceildiv, 2**31 - 1, 2, 2**30)])
    check("u4", [(shift, 2**31, 1, 2**30), (operator.gt, 2**31, 1, True)])
    check("u4", [(floordiv, 0xFFFFFFFE, 0xFFFFFFFF, 0), (mod, 0xFFFFFFFD, 7, 1)])
    check("u4", [(log, 1, 0, 0), (log, 2, 0, 1), (log, 3, 0, 2), (log, 2**21 + 1, 0, 22)])


def test_python_numbers_give_python_numbers():
    results = [vy.ceildiv(7, 2), vy.ceildiv(2**64 - 1, 2), vy.ceil_log2(2**53 + 1), vy.truncdiv(-7, 2), vy.popcount(7)]
    results += [vy.pow(3, 50), vy.maximum(2, 3), vy.where(0, 1, 2), vy.floor(3), python_min(1, 2.0)]
    assert results == [4, 2**63, 54, -3, 3, 3**50, 3, 2, 3, 1]
    assert {type(each) for each in results} == {int}
    assert [vy.sqrt(4), vy.pow(2, -1), vy.log(0), vy.rsqrt(0.25), vy.truncmod(-5.0, 3)] == [
        2.0,
        0.5,
        -math.inf,
        2.0,
        -2.0,
    ]
    assert vy.isnan(vy.sqrt(-1)) is True
