"""For each kernel of kernels.cu, a function that launches it and compares with NumPy."""

from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import vyre_py as vy
from tests.sim.amdgcn import clang


def text_for(chip, *options):
    return clang.compile_hip(Path(__file__).with_name("kernels.cu"), chip, *options)


def check(name, chip, text=None):
    """Runs one kernel, from `text` if that is given."""
    launch = vy.load(text or text_for(chip), entry=name).launch
    CASES[name](launch, np.random.default_rng(1), 64 if chip in clang.CDNA else 32)


def words(random, *shape):
    return random.integers(1 << 32, size=shape, dtype=np.uint32)


def ids(launch, random, lanes):
    out = np.zeros((4 * 3, 2 * 5, 3 * 7), np.uint32)
    launch(out, grid=(3, 2, 4), block=(7, 5, 3))
    z, y, x = np.indices(out.shape)
    assert_array_equal(out, x | y << 8 | z << 16)


def collatz(launch, random, lanes):
    start, out = random.integers(1, 26, 300, dtype=np.uint32), np.zeros(300, np.uint32)
    launch(start, out, 300, grid=5, block=96)
    x, steps = start.copy(), np.zeros(300, np.uint32)
    while (x != 1).any():
        steps += x != 1
        x = np.where(x == 1, 1, np.where(x & 1, 3 * x + 1, x // (x & -x)))
    assert_array_equal(out, steps)


def histogram(launch, random, lanes):
    x, tickets = random.integers(400, size=192, dtype=np.uint32), np.zeros(192, np.uint32)
    bins, most, total = np.zeros(17, np.uint32), np.full(2, -999, np.int32), np.zeros(2, np.float32)
    launch(x, bins, most, total, tickets, grid=2, block=96)
    assert_array_equal(bins, [*np.bincount(x % 16), 192])
    assert_array_equal(most, [int(x[x % 2 == parity].max()) - 500 for parity in (0, 1)])
    assert_array_equal(total, np.bincount(x % 2, x))
    assert_array_equal(np.sort(tickets), np.arange(192))


def reverse(launch, random, lanes):
    x, out = random.random((6, 256), np.float32), np.zeros((6, 256), np.float32)
    launch(x, out, grid=6, block=256)
    assert_array_equal(out, x[:, ::-1])


def divide(launch, random, lanes):
    a, b, quotient, root = words(random, 4, 8192).view(np.float32)
    edges = np.float32([0, -0.0, 1, -3, np.inf, -np.inf, np.nan, 1e-45, 1e-38, 3.4e38])
    a[:100], b[:100] = edges.repeat(10), np.tile(edges, 10)
    launch(a, b, quotient, root, grid=32, block=256)
    with np.errstate(all="ignore"):
        for found, expected in ((quotient, a / b), (root, np.sqrt(a))):
            assert_array_equal(found, expected)
            assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


def integers(launch, random, lanes):
    x, y = words(random, 256), words(random, 256) >> words(random, 256) % 32 | 1
    out, wide, small = words(random, 256, 6), words(random, 512).view(np.uint64), words(random, 64).view(np.uint8)
    wide_after, small_after = (wide * x + y) >> (x & 63), small + x.astype(np.uint8)
    launch(x, y, out, wide, small, grid=2, block=128)
    signed = x.view(np.int32)
    columns = [x // y, np.fmod(signed, y.view(np.int32)), np.bitwise_count(x), 32 - np.frexp(y)[1], signed >> (y & 31)]
    assert_array_equal(out.T, np.array([*columns, np.where(x < y, x - y, x ^ y)]).astype(np.uint32))
    assert_array_equal(wide, wide_after)
    assert_array_equal(small, small_after)


def tile(launch, random, lanes):
    (a, b), d = random.uniform(0.1, 2, (2, 16, 16)).astype(np.float16), np.zeros((16, 16), np.float32)
    launch(a, b.T.copy(), d, grid=1, block=lanes)
    assert_allclose(d, a.astype(float) @ b.astype(float), rtol=1e-6)


def spill(launch, random, lanes):
    data = words(random, 160, 64)
    expected = data.T.copy()
    counters = launch(data, 3, grid=2, block=80).counters
    for i in np.tile(np.arange(64), 3):
        expected[i] += expected[(i + 7) % 64] ^ expected[(i + 31) % 64]
    assert_array_equal(data, expected.T)
    assert any(opcode.startswith(("scratch_store", "buffer_store")) for opcode in counters.by_opcode)


CASES = {case.__name__: case for case in (ids, collatz, histogram, reverse, divide, integers, tile, spill)}
