"""For each kernel of kernels.cu, a function that launches it and compares with NumPy."""

from pathlib import Path

import ml_dtypes
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import vyre_py as vy
from tests.sim.amdgcn import clang


def text_for(chip, *options):
    return clang.compile_hip(Path(__file__).with_name("kernels.cu"), chip, *options)


def check(name, chip, text=None):
    """Runs one kernel, from `text` if that is given."""
    launch = vy.load(text or text_for(chip), entry=name).launch
    CASES[name](launch, np.random.default_rng(1), clang.lanes_of(chip))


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


def leavers(launch, random, lanes):
    data = words(random, 2, 256)
    expected = np.hstack((data[:, 99::-1] + 3, data[:, 100:]))
    launch(data, grid=2, block=256)
    assert_array_equal(data, expected)


def globals_(launch, random, lanes):
    out, thread = np.zeros((2, 64), np.uint32), np.arange(64)
    launch(out, grid=1, block=64)
    assert_array_equal(out[0], 5 + thread + 1000 * np.tile([2, 3, 5, 7, 11, 13, 17, 19], 8))
    assert_array_equal(out[1], 2 * thread + 77 * np.tile([5, 7], 32))


def calls(launch, random, lanes):
    def triple(x):
        return np.where(x & 1, 3 * x, x)

    data = words(random, 200)
    data[:64] >>= 1
    expected = np.where(data >> 31, triple(np.arange(200)), triple(data) + triple(data + 1))
    assert "s_swappc_b64" in launch(data, grid=2, block=100).counters.by_opcode
    assert_array_equal(data, expected)


def flat(launch, random, lanes):
    data, thread = words(random, 2, 128), np.arange(128)
    expected = np.choose(thread % 3, [8 + 4 + 8, (thread & 3) + 2 + 4 + (thread & 3 == 3) + 7, data[0] + 1 + 4 + 7])
    assert any(opcode.startswith("flat_") for opcode in launch(data, 1, grid=1, block=128).counters.by_opcode)
    assert_array_equal(data[1], expected)


def widths(launch, random, lanes):
    data, out = words(random, 64 * 17 // 4).view(np.uint8).reshape(64, 17), np.zeros((6, 64, 17), np.uint8)
    launch(data, out, 1, grid=1, block=64)
    moved = data[(np.arange(64) + np.arange(64) % 3) % 64]
    assert_array_equal(out, [moved * (np.arange(17) < size) for size in (1, 2, 4, 8, 12, 16)])


def halves(launch, random, lanes):
    data, small = words(random, 64).view(np.int16), words(random, 32).view(np.int8)
    out, high, thread = words(random, 128, 1).view(np.int16), np.zeros(128, np.int16), np.arange(128)
    before = out[:, 1].copy()
    launch(data, small, out, high, grid=1, block=128)
    assert_array_equal(high, before)
    assert_array_equal(out.T, [data + before[thread ^ 1], small + before[thread ^ 64]])


def buffers(launch, random, lanes):
    data, out, found = words(random, 50), np.zeros(90, np.uint32), np.ones(32, np.uint32)
    launch(data, out, found, grid=1, block=32)
    expected = np.pad(data, (0, 40)) + data.view(np.uint8).repeat(4)[:90]
    assert_array_equal(found, [expected[89], *[0] * 31])
    assert_array_equal(out, expected + (np.arange(90) == 89))


def _atomics(launch, random, size):
    x, cells = (words(random, 64, count * size // 4).view(f"u{size}") for count in (1, 22))
    old, found, new = cells.reshape(64, 2, 11).T.copy(), np.zeros_like(cells), x[:, 0]
    launch(cells, x, found, grid=1, block=64)
    unsigned = (np.add, np.subtract, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.minimum, np.maximum)
    expected = [function(cell, new) for function, cell in zip(unsigned, old, strict=False)]
    for function, cell in ((np.minimum, old[7]), (np.maximum, old[8])):
        expected.append(function(cell.view(f"i{size}"), new.view(f"i{size}")).view(new.dtype))
    assert_array_equal(found.reshape(64, 2, 11).T, old)
    assert_array_equal(cells.reshape(64, 2, 11).T, [*expected, [new, new], np.where(new & 1, new, old[10])])


def atomics32(launch, random, lanes):
    _atomics(launch, random, 4)


def atomics64(launch, random, lanes):
    _atomics(launch, random, 8)


def float_atomics(launch, random, lanes):
    x = random.integers(-99, 99, 70) / 4
    out, wide = np.ones(6, np.float32), np.ones(6)
    launch(x.astype(np.float32), out, x, wide, grid=1, block=70)
    assert_array_equal([out, wide], [[1 + x.sum(), x.min(), x.max()] * 2] * 2)


def scan(launch, random, lanes):
    x, total, before = words(random, 150), np.zeros(1, np.uint32), np.zeros(150, np.uint32)
    launch(x, total, before, grid=1, block=150)
    added = x[x % 3 != 0]
    # Whatever their order, each sum but the last is what another thread found.
    assert sorted([0, *before[x % 3 != 0] + added]) == sorted([*before[x % 3 != 0], *total])
    assert total == added.sum(dtype=np.uint32)


def shuffles(launch, random, lanes):
    x, out, lane = words(random, 128 // lanes, lanes), np.zeros((128 // lanes, lanes, 12), np.uint32), np.arange(lanes)
    launch(x, out, grid=1, block=128)
    shifted = (lane % 16 < 14) & (lane // 16 % 2 == 0) & (lane // 4 % 4 != 2)
    expected = [
        *(x[:, origins % lanes] for origins in (5 * lane + 3, lane ^ 9, lane ^ 16, lane ^ 3, lane & ~7 | 3)),
        x[:, [x[0, 0] % 32]],
        x + x[:, lane - 3] * (lane % 16 >= 3),
        np.where(shifted, x[:, (lane + 2) % lanes], 99),
        x[:, lane ^ 15],
        (x & 1).sum(axis=1, keepdims=True),
        x[:, lane ^ 16],
        x[:, [7]] * (lane > 6),
    ]
    assert_array_equal(out, np.stack(np.broadcast_arrays(*expected), axis=-1))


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


def chain(launch, random, lanes):
    (a, b), d = random.uniform(0.1, 2, (2, 32, 64)).astype(ml_dtypes.bfloat16), np.zeros((32, 32), np.float32)
    launch(a.view(np.uint16), b.view(np.uint16), d, 4, grid=1, block=lanes)
    assert_allclose(d, a.astype(float) @ b.astype(float).T, rtol=1e-6)


def scalar_spill(launch, random, lanes):
    data, out = words(random, 3, 128), np.zeros((3, 128), np.uint32)
    expected = data.T.copy()
    counters = launch(data, out, 2, grid=3, block=1).counters
    for i in np.tile(np.arange(128), 2):
        expected[i] += expected[(i + 7) % 128] ^ expected[(i + 31) % 128]
    assert_array_equal(out, expected.T)
    assert "v_writelane_b32" in counters.by_opcode


_ALL = (ids, collatz, histogram, reverse, leavers, globals_, calls, flat, widths, halves, buffers, atomics32, atomics64)
_ALL += (float_atomics, scan, shuffles, tile, chain, spill, scalar_spill)
CASES = {case.__name__.rstrip("_"): case for case in _ALL}
