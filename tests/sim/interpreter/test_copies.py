import contextlib
import itertools

import numpy as np
import pytest

from tests import corpus
from tests.descriptor.writer import Writer
from tests.shared_data import needs_shared
from tests.sim.interpreter.launch import counting, faults, launch, words
from vyre_py.descriptor import KernelOpKind as Kind, Profile

LOAD, STORE, WAIT = Kind.AsyncLoad("t"), Kind.AsyncStore("t"), Kind.AsyncWait("t")


@pytest.mark.parametrize("kind", [LOAD, STORE])
@pytest.mark.parametrize(("source_size", "destination_size"), [(16, 32), (32, 16), (13, 21)])
def test_byte_copies_pad_and_cut(kind, source_size, destination_size):
    w = Writer(3)
    source, destination, ranges = w.buffer("U8"), w.buffer("U8"), w.buffer("U32")
    w.do(kind, source, destination, w.load(ranges, w.u32(0)), w.load(ranges, w.u32(1)))
    w.do(WAIT)
    given = counting(source_size).astype(np.uint8)
    for offset, size in itertools.product((0, 3, 8, 16, 2**32 - 1), (0, 5, 16, 24, 2**32 - 1)):
        result = np.full(destination_size, 255, np.uint8)
        expected = result.tolist()
        reads, writes = (offset, 0) if kind is LOAD else (0, offset)
        for n in range(min(size, destination_size - writes)):
            expected[writes + n] = given[reads + n] if reads + n < source_size else 0
        launch(w.descriptor(), given, result, np.array([offset, size], np.uint32))
        assert result.tolist() == expected


def test_each_workgroup_stages_its_own_part():
    w = Writer(8)
    source, out, tile = w.buffer("U32"), w.buffer("U32"), w.shared("U32", 8)
    offset, size = w.by("Mul", w.apply("WorkgroupId", 0), 32), w.u32(32)
    w.do(LOAD, source, tile, offset, size)
    w.do(WAIT)
    w.do(STORE, tile, out, offset, size)
    w.do(WAIT)
    result = words(24)
    launch(w.descriptor(), counting(20), result, grid=3)
    assert result.tolist() == [*range(1, 21), 0, 0, 0, 0]


@needs_shared
def test_all_make_the_same_copy_and_read_it_with_no_barrier():
    result = words(64)
    launch(corpus.descriptor_of(corpus.read_case("shapes/op_asyncload_u32")), counting(64), result)
    assert (result == counting(64)).all()


@pytest.mark.parametrize("memory", ["Global", "Shared"])
@pytest.mark.parametrize(
    ("access", "index", "awaited", "is_fault"),
    [
        ("read destination", 3, "other", True),
        ("write destination", 0, "other", True),
        ("write source", 2, "other", True),
        ("write destination", 4, "other", False),
        ("write source", 1, "other", False),
        ("read source", 2, "other", False),
        ("read destination", 3, "t", False),
        ("write source", 2, "t", False),
    ],
)
def test_a_copy_holds_its_bytes_until_its_wait(memory, access, index, awaited, is_fault):
    w = Writer(1)
    slots = {"source": w.buffer("U32"), "destination": w.buffer("U32", 8, memory=memory)}
    w.do(LOAD, *slots.values(), w.u32(8), w.u32(16))
    w.do(Kind.AsyncWait(awaited))
    verb, side = access.split()
    if verb == "read":
        w.load(slots[side], w.u32(index))
    else:
        w.store(slots[side], w.u32(index), w.u32(0))
    with faults("pending-copy") if is_fault else contextlib.nullcontext():
        launch(w.descriptor(), counting(8), *[words(8)] * (memory == "Global"))


@pytest.mark.parametrize("offset", [12, 16])
def test_a_copy_within_one_buffer_must_not_overlap_itself(offset):
    w = Writer(1)
    data = w.buffer("U32")
    w.do(LOAD, data, data, w.u32(offset), w.u32(16))
    w.do(WAIT)
    with faults("pending-copy") if offset < 16 else contextlib.nullcontext():
        launch(w.descriptor(), counting(8))


def test_storing_unwritten_shared_memory():
    w = Writer(1)
    w.do(STORE, w.shared("U32", 4), w.buffer("U32"), w.u32(0), w.u32(16))
    with faults("uninitialized"):
        launch(w.descriptor(), words(4))


@pytest.mark.parametrize("size", [4, 8, 16])
def test_a_disabled_copy_reads_nothing_and_writes_zeros(size):
    w, count = Writer(4, Profile.Native), size // 4
    source, out, tile = w.buffer("U32", align=16), w.buffer("U32", align=16), w.shared("U32", 4 * count)
    index = w.by("Mul", w.local_id(), count)
    w.do(Kind.CopyAsync(size), source, index, tile, index, w.by("Lt", w.local_id(), 3))
    w.do(Kind.CopyAsyncCommit)
    w.do(Kind.CopyAsyncWait(0))
    w.store_vector(out, index, "U32", w.load_vector(tile, index, "U32", count))
    result = counting(4 * count)
    launch(w.descriptor(), counting(3 * count) * 2, result)
    assert result.tolist() == [*range(2, 6 * count + 1, 2), *[0] * count]


@pytest.mark.parametrize(
    ("stage", "pending", "has_barrier", "fault"),
    [
        (0, 1, True, None),
        (1, 0, True, None),
        (1, 1, True, "pending-copy"),
        (0, 2, True, "pending-copy"),
        (0, 0, False, "race"),
    ],
)
def test_groups_of_copies_finish_in_order(stage, pending, has_barrier, fault):
    w = Writer(4, Profile.Native)
    source, out, tile, i = w.buffer("U32"), w.buffer("U32"), w.shared("U32", 8), w.local_id()
    for index in (i, w.by("Add", i, 4)):
        w.do(Kind.CopyAsync(4), source, index, tile, index, w.literal("Bool", True))
        w.do(Kind.CopyAsyncCommit)
    w.do(Kind.CopyAsyncWait(pending))
    if has_barrier:
        w.barrier()
    w.store(out, i, w.load(tile, w.by("BitXor", i, 4 * stage + 3)))
    result = words(4)
    with faults(fault) if fault else contextlib.nullcontext():
        launch(w.descriptor(), counting(8), result)
        assert result.tolist() == [4 * stage + n for n in (4, 3, 2, 1)]
