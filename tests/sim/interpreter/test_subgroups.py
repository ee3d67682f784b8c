"""Subgroup and matrix ops. `cases` has the former on every type; here are widths, shapes and faults."""

import numpy as np
import pytest

from tests.descriptor.arrays import DTYPES
from tests.descriptor.writer import Writer
from tests.sim.interpreter.launch import faults, launch, words
from vyre_py.descriptor import (
    KernelOpKind as Kind,
    MatrixMmaElement,
    MatrixMmaLayout,
    MatrixMmaShape,
    Profile,
    SubgroupReduceOp,
)


@pytest.mark.parametrize("size", [32, 64])
def test_subgroups_of_a_two_dimensional_workgroup(size):
    w = Writer((10, 9, 1), Profile.Native, size)
    out, i = w.buffer("U64"), w.apply("Add", w.by("Mul", w.local_id(1), 10), w.local_id(0))
    with w.if_(w.by("Eq", i, 3)):
        w.do(Kind.Return)
    results = [
        w.apply("SubgroupLocalId"),
        w.apply("SubgroupSize"),
        w.apply("SubgroupBallot", w.by("BitAnd", i, 1)),
        w.apply("SubgroupAdd", i),
        w.by("SubgroupShuffle", i, size - 1),
    ]
    for column, value in enumerate(results):
        w.store(out, w.by("Add", w.by("Mul", i, 5), column), w.to("U64", value))
    table = np.zeros((90, 5), np.uint64)
    launch(w.descriptor(), table)
    for n in set(range(90)) - {3}:
        active = [other for other in range(90) if other // size == n // size and other != 3]
        ballot = sum(other % 2 << other % size for other in active)
        assert table[n].tolist() == [n % size, size, ballot, sum(active), (n | size - 1) * (n | size - 1 < 90)]


@pytest.mark.parametrize(
    ("op", "fold"),
    [
        *[("Add", np.add), ("Mul", np.multiply), ("Min", np.minimum), ("Max", np.maximum)],
        *[("And", np.bitwise_and), ("Or", np.bitwise_or), ("Xor", np.bitwise_xor)],
    ],
)
def test_reductions_and_shuffles_cross_the_middle_of_a_subgroup_of_64(op, fold):
    w = Writer(128, Profile.Native, 64)
    given, totals, moved, i = w.buffer("U32"), w.buffer("U32"), w.buffer("U32"), w.local_id()
    value = w.load(given, i)
    with w.if_(w.by("Mod", i, 7)):
        w.store(totals, i, w.value(Kind.SubgroupReduce(SubgroupReduceOp[op]), value))
        w.store(moved, i, w.apply("SubgroupShuffle", value, w.by("BitXor", i, 45)))
    data, results = np.random.default_rng(0).integers(0, 2**32, 128, np.uint32) | 1, (words(128), words(128))
    launch(w.descriptor(), data, *results)
    for n in (active := [n for n in range(128) if n % 7]):
        source = n // 64 * 64 + (n ^ 45)
        assert results[0][n] == fold.reduce(data[[m for m in active if m // 64 == n // 64]], dtype=np.uint32)
        assert results[1][n] == (data[source] if n ^ 45 < 64 and source in active else 0)


def test_a_ballot_sees_the_lanes_still_in_the_loop():
    w = Writer(4)
    out = w.buffer("U32")
    with w.loop(w.u32(0), w.local_id()) as trip:
        w.store(out, trip, w.apply("SubgroupBallot", w.literal("Bool", True)))
    result = words(3)
    launch(w.descriptor(), result)
    assert result.tolist() == [0b1110, 0b1100, 0b1000]


def mma(element):
    layouts, element = (MatrixMmaLayout.RowMajor, MatrixMmaLayout.ColMajor), MatrixMmaElement[element]
    return Kind.MatrixMma(MatrixMmaShape.M16N8K16, *layouts, element, element, MatrixMmaElement.F32)


def fragment_indices(w, *offsets):
    """Into matrices of 128 words, 8 to a row: lane `l` starts at word `l % 4` of row `l // 4`."""
    lane, matrix = w.by("Mod", w.local_id(), 32), w.by("Div", w.global_id(), 32)
    row = w.apply("Add", w.by("Mul", matrix, 16), w.by("Div", lane, 4))
    start = w.apply("Add", w.by("Mul", row, 8), w.by("Mod", lane, 4))
    return [w.by("Add", start, offset) for offset in offsets]


@pytest.mark.parametrize(("element", "stored"), [("F16", "U32"), ("BF16", "U32"), ("TF32", "U32"), ("TF32", "F32")])
@pytest.mark.parametrize("profile", Profile)
def test_mma_gives_numpys_product(element, stored, profile):
    w = Writer(64, profile)
    a, b, c = w.buffer(stored), w.buffer(stored), w.buffer("F32")
    factors = [w.load(a, index) for index in fragment_indices(w, 0, 64, 4, 68)]
    factors += [w.load(b, index) for index in fragment_indices(w, 0, 4)]
    places = [w.apply("Add", index, w.by("Mod", w.local_id(), 4)) for index in fragment_indices(w, 0, 1, 64, 65)]
    for index, value in zip(places, w.values(mma(element), *factors, *[w.load(c, at) for at in places]), strict=True):
        w.store(c, index, value)

    random, dtype = np.random.default_rng(0), DTYPES.get(element, np.dtype(np.float32))
    left, right = random.integers(-8, 8, (2, 4, 16, 32 // dtype.itemsize))
    sums = random.integers(-8, 8, (4, 16, 8)).astype(np.float32)
    expected = left @ right[:, :8].swapaxes(1, 2) + sums
    ignored_bits = 0x1FFF if element == "TF32" else 0
    packed = [(each.astype(dtype).view(np.uint32) | ignored_bits).view(DTYPES[stored]) for each in (left, right)]
    launch(w.descriptor(), *packed, sums, grid=2)
    assert (sums == expected).all()


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("transpose", [False, True])
def test_load_matrix(count, transpose):
    w = Writer(64, Profile.Native)
    source, out, tile, i = w.buffer("U16", align=16), w.buffer("U32"), w.shared("U16", 512), w.local_id()
    w.store_vector(tile, w.by("Mul", i, 8), "U32", w.load_vector(source, w.by("Mul", i, 8), "U32", 4))
    w.barrier()
    is_used = w.by("Lt", w.by("Mod", i, 32), 8 * count)
    row = w.apply("Select", is_used, w.by("Mul", w.by("BitXor", i, 37), 8), w.u32(9999))
    for register, word in enumerate(w.values(Kind.LoadMatrix(count, transpose), tile, row)):
        w.store(out, w.by("Add", i, 64 * register), word)
    given, result = np.arange(512, dtype=np.uint16), words(64 * count)
    launch(w.descriptor(), given, result)
    tiles = given.reshape(64, 8)[np.arange(64) ^ 37].reshape(2, 4, 8, 8)[:, :count]
    expected = (tiles.swapaxes(2, 3) if transpose else tiles).swapaxes(0, 1)
    assert (result.view(np.uint16) == expected.ravel()).all()


def test_load_matrix_needs_aligned_rows():
    w = Writer(32, Profile.Native)
    w.values(Kind.LoadMatrix(1), w.shared("U16", 512), w.by("Mul", w.local_id(), 4))
    with faults("misaligned"):
        launch(w.descriptor())


@pytest.mark.parametrize("column", [0, 1])
def test_an_unwritten_row_of_b_spoils_only_its_column_of_the_product(column):
    w = Writer(32, Profile.Native)
    out, tile, i = w.buffer("F32"), w.shared("U32", 32), w.local_id()
    with w.if_(w.by("Ne", i, 4)):
        w.store(tile, i, w.u32(0))
    w.barrier()
    (b,) = w.values(Kind.LoadMatrix(1), tile, w.by("Mul", i, 4))
    sums = w.values(mma("F16"), *[w.u32(0)] * 5, b, *[w.literal("F32", 0.0)] * 4)
    w.store(out, i, sums[column])
    if column == 0:
        launch(w.descriptor(), np.zeros(32, np.float32))
    else:
        with faults("uninitialized"):
            launch(w.descriptor(), np.zeros(32, np.float32))


@pytest.mark.parametrize("op", ["mma", "load"])
@pytest.mark.parametrize(("block", "active"), [(64, 63), (48, 48), (64, 32)])
def test_matrix_ops_need_whole_subgroups(op, block, active):
    w = Writer(block, Profile.Native)
    with w.if_(w.by("Lt", w.local_id(), active)):
        if op == "mma":
            w.values(mma("F16"), *[w.u32(0)] * 6, *[w.literal("F32", 0.0)] * 4)
        else:
            w.values(Kind.LoadMatrix(1), w.shared("U32", 4), w.u32(0))
    if active % 32 == 0:
        launch(w.descriptor())
    else:
        with faults("divergent-warp"):
            launch(w.descriptor())
