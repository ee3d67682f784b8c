"""Division and square roots start from an estimate, and must be exact wherever in its bound that lies."""

import functools

import numpy as np
import pytest

import vyre_py as vy
from tests.kernels import DTYPES, compiled, elementwise
from tests.sim.amdgcn.clang import compile_source

pytestmark = pytest.mark.parametrize("approximations", ["low", "nearest", "high"])
SIZES = [("gfx942", 1000), pytest.param("gfx1100", 10_000, marks=pytest.mark.sweep)]
FLOATS = [(np.float32, "native"), (np.float32, "vyre"), (np.float64, "native")]


def launcher(chip, approximations):
    return functools.partial(compiled(chip), approximations=approximations)


def edges(dtype):
    info = np.finfo(dtype)
    sizes = np.array([0, 1, 2, 3, np.inf, np.nan, info.max, info.tiny, 1 / info.tiny, info.smallest_subnormal], dtype)
    with np.errstate(over="ignore"):
        sizes = np.concatenate([sizes, np.nextafter(sizes, 0), np.nextafter(sizes, np.inf)])
    return np.concatenate([sizes, -sizes])


def any_bits(random, dtype, count):
    return np.frombuffer(random.bytes(count * np.dtype(dtype).itemsize), dtype)


def scattered(random, values, step=1):
    """The same digits, once near 1 and once at any exponent."""
    info, near_one = np.finfo(values.dtype), np.ldexp(values, -2 * (np.frexp(values)[1] // 2))
    with np.errstate(over="ignore"):
        moved = np.ldexp(near_one, step * (random.integers(info.minexp - 8, info.maxexp, len(values)) // step))
    return np.concatenate([near_one, moved])


@functools.cache
def quotients(dtype, count):
    """Random operands, the edges, and those whose quotients come closest to a tie between two floats."""
    random, digits = np.random.default_rng(0), np.finfo(dtype).nmant + 1
    top = 1 << digits
    # The reciprocal of a divisor that is nearly all ones is nearly a tie itself.
    divisors = [top - below for below in range(1, 200, 2) for _ in range(10)]
    divisors += (random.integers(top // 2, top, count // 2) | 1).tolist()
    pairs = [(top, divisor) for divisor in divisors[:1000:10]]
    for divisor, miss in zip(divisors, random.choice([-5, -3, -1, 1, 3, 5], len(divisors)).tolist(), strict=True):
        tie = miss * pow(divisor, -1, top) % top + top
        pairs.append((divisor * tie - miss >> digits, divisor))
    hard, special = np.array(pairs, dtype).T, np.meshgrid(edges(dtype), edges(dtype))
    return [
        np.concatenate([scattered(random, digits), each.ravel(), any_bits(random, dtype, count)])
        for digits, each in zip(hard, special, strict=True)
    ]


@functools.cache
def radicands(dtype, count):
    """Random operands, the edges, and those whose roots come closest to a float or to a tie between two."""
    random, digits = np.random.default_rng(0), np.finfo(dtype).nmant + 1
    squares = [whole**2 for whole in range(1, 500)]
    for miss in range(-3999, 4000, 8):
        root = 1
        for bit in range(3, digits + 2):  # Hensel's lifting, to a root whose square ends in the bits of `miss`
            root += (root * root - miss >> bit & 1) << bit - 1
        for low in (root, -root):
            squares.append(float((low % (1 << digits) + (1 << digits)) ** 2 - miss))
    hard = scattered(random, np.array(squares, dtype), step=2)
    return np.concatenate([hard, edges(dtype), np.abs(any_bits(random, dtype, count))])


def assert_rounded(got, function, operands, profile="native"):
    smallest = np.finfo(got.dtype).tiny if profile == "vyre" else 0

    def flushed(values):
        return np.where(np.abs(values) < smallest, np.copysign(0, values), values)

    with np.errstate(all="ignore"):
        wanted = flushed(function(*map(flushed, operands)))
    is_right = np.where(np.isnan(wanted), np.isnan(got), (got == wanted) & (np.signbit(got) == np.signbit(wanted)))
    assert is_right.all(), ((~is_right).sum(), [float(each[is_right.argmin()]).hex() for each in operands])


@pytest.mark.parametrize(("chip", "count"), SIZES)
@pytest.mark.parametrize(("dtype", "profile"), FLOATS)
def test_float_division(dtype, profile, chip, count, approximations):
    operands = quotients(dtype, count)
    got = elementwise(lambda k, a, b: a / b, *operands, profile=profile, launch=launcher(chip, approximations))
    assert_rounded(got, np.divide, operands, profile)


@pytest.mark.parametrize(("chip", "count"), SIZES)
@pytest.mark.parametrize(("dtype", "profile"), FLOATS)
def test_square_roots(dtype, profile, chip, count, approximations):
    x = radicands(dtype, count)
    got = elementwise(lambda k, a: k.unary(vy.UnOp.Sqrt, a), x, profile=profile, launch=launcher(chip, approximations))
    assert_rounded(got, np.sqrt, [x], profile)


@functools.cache
def integer_pairs(dtype, count):
    """Divisors of every size, and those whose reciprocals are nearly whole; dividends on either side of a step."""
    random, info = np.random.default_rng(0), np.iinfo(dtype)
    x, y, wholes = (
        any_bits(random, dtype, count) >> random.integers(info.bits, size=count).astype(dtype) for _ in "xyz"
    )
    wholes = np.concatenate([np.arange(1, 1025, dtype=dtype), np.maximum(wholes, 1)])
    y = np.concatenate([y, *(info.max // wholes + dtype(step) for step in range(4))])
    y = np.where((y == 0) | (y + 1 == 0), dtype(1), y)
    multiples = np.concatenate([x // y[:count] * y[:count], info.max // y[count:] * y[count:]])
    return np.concatenate([multiples, multiples - 1, np.full(len(y), info.max, dtype)]), np.tile(y, 3)


@pytest.mark.parametrize(("chip", "count"), SIZES)
@pytest.mark.parametrize("dtype", [np.uint32, np.int32, np.uint64, np.int64])
def test_integer_division(dtype, chip, count, approximations):
    x, y = integer_pairs(dtype, count // 8)
    got = elementwise(lambda k, a, b: a // b ^ a % b << 1, x, y, launch=launcher(chip, approximations))
    is_right = got == x // y ^ x % y << 1
    assert is_right.all(), ((~is_right).sum(), x[is_right.argmin()], y[is_right.argmin()])


def through_clang(expression, c_type, operands, approximations):
    source = f"""extern "C" __attribute__((global)) void k({c_type}* a, {c_type}* b, {c_type}* out) {{
        unsigned i = __builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x();
        if (i < {len(operands[0])}) out[i] = {expression};
    }}"""
    out, kernel = np.empty_like(operands[0]), vy.load(compile_source(source, "gfx942"))
    kernel.launch(operands[0], operands[-1], out, grid=-(-len(out) // 64), block=64, approximations=approximations)
    return out


def test_clangs_f32_division_and_root_are_exact_too(approximations):
    """A control: the bounds are not so loose that they break what AMD's own compiler relies on."""
    operands, x = quotients(np.float32, 1000), radicands(np.float32, 1000)
    assert_rounded(through_clang("a[i] / b[i]", "float", operands, approximations), np.divide, operands)
    assert_rounded(through_clang("__builtin_sqrtf(a[i])", "float", [x], approximations), np.sqrt, [x])


def test_clangs_integer_division_needs_more_than_the_bound(approximations):
    """It shows that these operands are hard: with its larger factor, a reciprocal 1 ulp high overshoots."""
    x, y = integer_pairs(np.uint32, 125)
    is_exact = (through_clang("a[i] / b[i]", "unsigned", (x, y), approximations) == x // y).all()
    assert is_exact == (approximations != "high")


@pytest.mark.parametrize("integer", [np.uint64, np.int64])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wide_conversions(dtype, integer, approximations):
    random, launch = np.random.default_rng(0), launcher("gfx942", approximations)
    whole = any_bits(random, integer, 1000) >> random.integers(1, 64, 1000).astype(integer)
    floats = elementwise(lambda k, a: DTYPES[np.dtype(dtype)](a), whole, result=dtype, launch=launch)
    assert (floats == whole.astype(dtype)).all()
    back = elementwise(lambda k, a: DTYPES[np.dtype(integer)](a), floats, result=integer, launch=launch)
    assert back.tolist() == [int(each) for each in floats]
