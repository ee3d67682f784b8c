"""Promotion, casts and typed constants."""

import itertools
import math
import pickle

import ml_dtypes
import numpy as np
import pytest

import vyre_py as vy
from tests.dsl.tables import NUMPY_TYPES, WAYS, assert_same_floats
from vyre_py.descriptor.float_formats import FLOAT_FORMATS
from vyre_py.dsl.dtypes import SMALL_FLOATS, VALUE_TYPES, promote

INTEGERS = [dtype for dtype in NUMPY_TYPES if dtype.is_integer]


def test_integers_meet_in_the_one_that_holds_the_other():
    for a, b in itertools.product(INTEGERS, repeat=2):
        holders = [t for t, other in ((a, b), (b, a)) if np.can_cast(NUMPY_TYPES[other], NUMPY_TYPES[t])]
        if holders:
            assert promote(a, b) is holders[0]
        else:
            with pytest.raises(vy.BuildError, match=f"mixing {a} and {b} needs a cast"):
                promote(a, b)


@pytest.mark.parametrize(
    "row",
    ["f16 f32 f32", "f16 bf16 f32", "bf16 f64 f64", "i32 f16 f32", "u64 f32 f32", "i8 f64 f64", "boolean f16 f16"],
)
def test_floats_meet(row):
    a, b, result = (getattr(vy, name) for name in row.split())
    assert promote(a, b) is promote(b, a) is result


@pytest.mark.parametrize("way", ["constants", "interpreter", "gfx942"])
def test_operators_promote(way):
    formulas = {
        (vy.i32, 0): lambda byte, word, half: byte * word,
        (vy.i32, 1): lambda byte, word, half: (word > 0) - (word < 0),
        (vy.i32, 2): lambda byte, word, half: word >> vy.u64(byte),
        (vy.f32, 3): lambda byte, word, half: word + half,
        (vy.f16, 4): lambda byte, word, half: half * (byte > 7),
        (vy.f32, 5): lambda byte, word, half: vy.where(word < 0, half, vy.f32(0.1)),
        (vy.f32, 6): lambda byte, word, half: vy.sqrt(byte + 25),
    }
    got = WAYS[way](formulas, np.uint8([200]), np.int32([-70000]), np.float16([0.5]))
    assert [column[0] for column in got.values()] == [-14_000_000, -1, -1, -69999.5, 0.5, 0.5, 15]
    assert all(column.dtype == NUMPY_TYPES[dtype] for (dtype, _), column in got.items())


@pytest.mark.parametrize("source", [vy.i8, vy.u32, vy.i64, vy.f16, vy.f32, vy.f64, vy.f8e5m2], ids=str)
def test_a_constant_converts_as_a_value_does(source):
    dtype = NUMPY_TYPES[source]
    anything = np.random.default_rng(0).integers(0, 256, 30 * dtype.itemsize, np.uint8).view(dtype)
    with np.errstate(all="ignore"):
        x = np.concatenate([anything, np.array([0, -0.0, 1, -2.5, 100, math.inf, math.nan, 2**24 + 1]).astype(dtype)])
    casts = {each: each for each in NUMPY_TYPES}
    for target, column in WAYS["interpreter"](casts, x).items():
        got = WAYS["constants"]({target: target}, x)[target]
        assert_same_floats(got, column, x) if target.is_float else np.testing.assert_array_equal(got, column)


@pytest.mark.parametrize("dtype", SMALL_FLOATS, ids=str)
def test_the_table_of_formats_agrees_with_ml_dtypes(dtype):
    format_ = FLOAT_FORMATS[VALUE_TYPES[dtype].name]
    codes = np.arange(0, 2**dtype.bits, 1 if dtype.bits == 8 else 31, f"u{dtype.bits // 8}")
    numbers = [format_.number(code) for code in codes.tolist()]
    assert_same_floats(numbers, codes.view(NUMPY_TYPES[dtype]))
    assert all(format_.bits(x) == code for x, code in zip(numbers, codes, strict=True) if math.isfinite(x))
    assert format_.largest == ml_dtypes.finfo(NUMPY_TYPES[dtype]).max


def test_constants_are_python_numbers_too():
    mask = (vy.u32(1) << 4) - 1
    assert (repr(mask), [0] * mask, int(~mask), float(vy.f16(0.1))) == (
        "u32(15)",
        [0] * 15,
        2**32 - 16,
        np.float16(0.1),
    )
    assert mask == 15
    assert mask != "15"
    assert {mask: 1}[pickle.loads(pickle.dumps(mask))] == 1
    assert repr(vy.f8e4m3fn(1e9)) == "f8e4m3fn(448.0)"


@pytest.mark.parametrize(
    "formula", [lambda x: vy.erf(x), lambda x: x**x, lambda x: x % 2, round, lambda x: vy.f32(vy.f8e4m3fnuz(x))]
)
def test_what_rust_lacks_brings_the_format_version(formula):
    k = vy.KernelBuilder("beyond", block=1)
    x = k.buffer("x", vy.f32)
    x[0] = formula(x[0])
    text = k.descriptor().to_json()
    assert text.startswith('{"format_version"')
    assert vy.KernelDescriptor.from_json(text) == k.descriptor()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x, i, b: i < vy.i32(i), "mixing u32 and i32 needs a cast"),
        (lambda x, i, b: vy.u32(1) + vy.i32(1), "mixing u32 and i32 needs a cast"),
        (lambda x, i, b: i * 0.5, "0.5 does not fit in u32"),
        (lambda x, i, b: vy.f16(x) + 70000, "too large for f16"),
        (lambda x, i, b: x + 10**400, "too large for f32"),
        (lambda x, i, b: b * x, "storage format"),
        (lambda x, i, b: b + b, "storage format"),
        (lambda x, i, b: b < 1, "storage format"),
        (lambda x, i, b: -vy.f8e5m2(1), "storage format"),
        (lambda x, i, b: vy.exp(b), "storage format"),
        (lambda x, i, b: vy.where(i == 0, b, 500), "which saturates"),
        (lambda x, i, b: vy.where(i == 0, 1, 2), "nothing says what type"),
        (lambda x, i, b: x << 1, "a shift takes integers"),
        (lambda x, i, b: i << x, "a shift takes integers"),
        (lambda x, i, b: i << -1, "-1 does not fit"),
        (lambda x, i, b: i**-1, "would give a fraction"),
        (lambda x, i, b: i**0.5, "would give a fraction"),
        (lambda x, i, b: pow(i, 2, 5), "modulus"),
        (lambda x, i, b: i @ i, "no such operator"),
        (lambda x, i, b: round(x, 2), "no number of digits"),
        (lambda x, i, b: vy.ceildiv(x, 2), "ceildiv takes integers"),
        (lambda x, i, b: vy.ceil_log2(2.5), "ceil_log2 takes integers"),
        (lambda x, i, b: vy.clz(5), "nothing says what type 5 has"),
        (lambda x, i, b: vy.exp("one"), "got a str"),
        (lambda x, i, b: vy.maximum(x, [x]), "got a list"),
        (lambda x, i, b: vy.exp(x, fastmath="afm"), "did you mean 'afn'"),
        (lambda x, i, b: vy.exp(x, fastmath=True), "not a fast-math flag"),
        (lambda x, i, b: vy.f32(1).bitcast(vy.u8), "differ in size"),
        (lambda x, i, b: range(vy.f32(1)), "used as an integer"),
    ],
)
def test_mistakes_are_reported_at_the_users_line(mistake, message):
    k = vy.KernelBuilder("mistakes", block=1)
    with pytest.raises(vy.BuildError, match=r"Fix: .+\.$") as caught:
        mistake(k.buffer("x", vy.f32)[0], k.local_id(), k.buffer("b", vy.f8e4m3fn)[0])
    assert message in str(caught.value)
    assert caught.value.where.startswith(__file__)
