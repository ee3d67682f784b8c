import contextlib

import numpy as np
import pytest

from tests.descriptor.arrays import DTYPES
from tests.descriptor.writer import Writer
from tests.sim.interpreter.launch import counting, faults, launch, words
from vyre_py.descriptor import Profile


@pytest.mark.parametrize("memory", ["Global", "Shared", "Scratch"])
@pytest.mark.parametrize("index", [4, 2**30, 2**32 - 1])
def test_vyre_drops_what_is_out_of_bounds(memory, index):
    w = Writer(2)
    out, data, i = w.buffer("U32"), w.buffer("U32", 4, memory=memory), w.local_id()
    at = w.apply("Select", i, w.u32(index), w.u32(3))
    w.store(data, at, w.u32(5))
    w.store(out, i, w.atomic("Add", data, at, w.u32(2)))
    w.store(out, w.by("Add", i, 2), w.load(data, at))
    w.store(out, w.u32(4), w.load(data, w.u32(index)))
    result, longer_than_declared = counting(5), counting(8)
    launch(w.descriptor(), result, *[longer_than_declared] * (memory == "Global"))
    assert result.tolist() == [5, 0, 7, 0, 0]
    assert longer_than_declared[4:].tolist() == [5, 6, 7, 8]


def test_buffer_length_counts_elements():
    w = Writer(1)
    out, slots = w.buffer("U32"), [w.buffer("U16"), w.buffer("U64", 3), w.shared("F32", 7)]
    for position, slot in enumerate(slots):
        w.store(out, w.u32(position), w.apply("BufferLength", slot))
    result = words(3)
    launch(w.descriptor(), result, np.zeros(5, np.uint16), np.zeros(3, np.uint64))
    assert result.tolist() == [5, 3, 7]


@pytest.mark.parametrize("memory", ["Global", "Shared"])
@pytest.mark.parametrize("access", ["load", "store", "atomic"])
@pytest.mark.parametrize(("type_", "index"), [("U32", 3), ("U32", 4), ("I32", -1), ("U64", 2**32)])
def test_native_faults_out_of_bounds(memory, access, type_, index):
    w = Writer(1, Profile.Native)
    data, at, one = w.buffer("U32", 4, memory=memory), w.literal(type_, index), w.u32(1)
    w.shared("U32", 64)
    {
        "load": lambda: w.load(data, at),
        "store": lambda: w.store(data, at, one),
        "atomic": lambda: w.atomic("Or", data, at, one),
    }[access]()
    with contextlib.nullcontext() if index == 3 else faults("out-of-bounds"):
        launch(w.descriptor(), *[words(4)] * (memory == "Global"))


@pytest.mark.parametrize(("type_", "count"), [("U8", 16), ("I16", 4), ("F16", 8), ("U32", 2), ("F32", 4), ("F64", 2)])
@pytest.mark.parametrize("profile", Profile)
def test_vectors_of_another_type_than_the_binding(type_, count, profile):
    w = Writer(4, profile)
    given = np.arange(4 * count).astype(DTYPES[type_])
    source, out, tile = w.buffer("U16", align=16), w.buffer("U16", align=16), w.shared("U16", given.nbytes // 2)
    index = w.by("Mul", w.local_id(), given.nbytes // 8)
    w.store_vector(tile, index, type_, w.load_vector(source, index, type_, count)[::-1])
    w.store_vector(out, index, type_, w.load_vector(tile, index, type_, count))
    result = np.zeros_like(given)
    launch(w.descriptor(), given.view(np.uint16), result.view(np.uint16))
    assert (result == given.reshape(4, count)[:, ::-1].ravel()).all()


def test_a_vector_partly_out_of_bounds_is_wholly_so():
    w = Writer(2)
    data, out, index = w.buffer("U32"), w.buffer("U32"), w.by("Mul", w.local_id(), 4)
    w.store_vector(out, index, "U32", w.load_vector(data, index, "U32", 4))
    w.store_vector(data, index, "U32", [w.u32(0)] * 4)
    given, result = counting(7), counting(8)
    launch(w.descriptor(), given, result)
    assert (given.tolist(), result.tolist()) == ([0, 0, 0, 0, 5, 6, 7], [1, 2, 3, 4, 0, 0, 0, 0])


@pytest.mark.parametrize("memory", ["Global", "Shared"])
def test_a_misaligned_vector(memory):
    w = Writer(2)
    w.store_vector(w.buffer("U32", 8, memory=memory), w.by("Mul", w.local_id(), 2), "U32", [w.u32(0)] * 4)
    with faults("misaligned") as caught:
        launch(w.descriptor(), *[words(8)] * (memory == "Global"))
    assert caught.value.thread == (1, 0, 0)


@pytest.mark.parametrize("type_", ["U32", "I64", "F32", "F64"])
def test_contended_atomics_each_find_another_value(type_):
    w = Writer(100)
    total, out = w.buffer(type_), w.buffer(type_)
    w.store(out, w.global_id(), w.atomic("Add", total, w.u32(0), w.literal(type_, 1)))
    counter, found = np.zeros(1, DTYPES[type_]), np.zeros(3000, DTYPES[type_])
    launch(w.descriptor(), counter, found, grid=30)
    assert counter[0] == 3000
    assert sorted(found.tolist()) == list(range(3000))


def test_one_compare_exchange_wins():
    w = Writer(64)
    lock, out, i = w.buffer("U32"), w.buffer("U32"), w.global_id()
    w.store(out, i, w.atomic("CompareExchangeWeak", lock, w.u32(0), w.u32(0), w.by("Add", i, 1)))
    owner, found = words(1), words(128)
    launch(w.descriptor(), owner, found, grid=2)
    assert np.flatnonzero(found != owner).tolist() == [owner[0] - 1]


def exchanging(*, before_read, before_rewrite):
    w = Writer(64)
    out, tile, i = w.buffer("U32"), w.shared("U32", 64), w.local_id()
    w.store(tile, i, w.global_id())
    if before_read:
        w.barrier()
    w.store(out, w.global_id(), w.load(tile, w.by("BitXor", i, 1)))
    if before_rewrite:
        w.barrier()
    w.store(tile, i, w.u32(1000))
    return w.descriptor()


def test_each_workgroup_has_its_own_shared_memory():
    out = words(192)
    launch(exchanging(before_read=True, before_rewrite=True), out, grid=3)
    assert (out == np.arange(192) ^ 1).all()


@pytest.mark.parametrize(("before_read", "before_rewrite"), [(False, True), (True, False)])
def test_a_missing_barrier_is_a_race(before_read, before_rewrite):
    with faults("race"):
        launch(exchanging(before_read=before_read, before_rewrite=before_rewrite), words(64))


@pytest.mark.parametrize("source", ["WorkgroupId", "LocalInvocationId"])
def test_stores_to_one_word_race_only_if_they_differ(source):
    w = Writer(8)
    out, cell = w.buffer("U32"), w.shared("U32", 1)
    w.store(cell, w.u32(0), w.apply(source, 0))
    w.store(out, w.global_id(), w.load(cell, w.u32(0)))
    with contextlib.nullcontext() if source == "WorkgroupId" else faults("race"):
        launch(w.descriptor(), words(16), grid=2)


def test_a_barrier_in_one_workgroup_does_not_serve_another():
    w = Writer(2)
    tile, i = w.shared("U32", 2), w.local_id()
    w.store(tile, i, i)
    with w.if_(w.by("Eq", w.apply("WorkgroupId", 0), 0)):
        w.barrier()
    w.load(tile, w.by("BitXor", i, 1))
    with faults("race") as caught:
        launch(w.descriptor(), grid=2)
    assert caught.value.workgroup == (1, 0, 0)


def half_written():
    """Invocations 2 and 3 load a word that was never written."""
    w = Writer(4)
    out, tile, i = w.buffer("U32"), w.shared("U32", 4), w.local_id()
    is_written = w.by("Lt", i, 2)
    with w.if_(is_written):
        w.store(tile, i, i)
    return w, out, i, is_written, w.load(tile, i)


def through_a_carrier(w, value):
    w.initialize("x", value)
    return w.read("x")


def through_shared_memory(w, value):
    tile = w.shared("U64", 4)
    w.store(tile, w.local_id(), w.to("U64", value))
    return w.load_vector(tile, w.local_id(), "U32", 2)[0]


def empty(body):
    with body:
        pass


_RESULTS = {
    "store": lambda w, out, i, x: w.store(out, i, w.by("Add", x, 1)),
    "index": lambda w, out, i, x: w.load(out, x),
    "atomic": lambda w, out, i, x: w.atomic("Add", out, i, x),
    "branch": lambda w, out, i, x: empty(w.if_(x)),
    "loop": lambda w, out, i, x: empty(w.loop(i, x)),
    "choice": lambda w, out, i, x: w.store(out, i, w.apply("Select", x, i, w.u32(0))),
    "carrier": lambda w, out, i, x: w.store(out, i, through_a_carrier(w, x)),
    "shared": lambda w, out, i, x: w.store(out, i, through_shared_memory(w, x)),
    "shuffle": lambda w, out, i, x: w.store(out, i, w.by("SubgroupShuffle", x, 3)),
    "sum": lambda w, out, i, x: w.store(out, i, w.apply("SubgroupAdd", x)),
    "ballot": lambda w, out, i, x: w.store(out, i, w.apply("SubgroupBallot", x)),
}


@pytest.mark.parametrize("use", _RESULTS)
def test_an_unwritten_word_that_reaches_a_result(use):
    w, out, i, _, loaded = half_written()
    _RESULTS[use](w, out, i, loaded)
    with faults("uninitialized"):
        launch(w.descriptor(), words(4))


@pytest.mark.parametrize("use", _RESULTS)
def test_an_unwritten_word_that_is_masked_off(use):
    w, out, i, is_written, loaded = half_written()
    _RESULTS[use](w, out, i, w.apply("Select", is_written, loaded, i))
    _RESULTS[use](w, out, i, w.to("U32", w.apply("And", loaded, is_written)))
    with w.if_(is_written):
        _RESULTS[use](w, out, i, loaded)
    launch(w.descriptor(), words(4))


def test_an_unwritten_word_that_is_overwritten_in_a_carrier():
    w, out, i, _, loaded = half_written()
    w.initialize("x", loaded)
    w.assign("x", i)
    w.store(out, i, w.read("x"))
    launch(w.descriptor(), words(4))


def test_an_atomic_on_an_unwritten_word():
    w = Writer(4)
    w.store(w.buffer("U32"), w.local_id(), w.atomic("Add", w.shared("U32", 1), w.u32(0), w.u32(1)))
    with faults("uninitialized"):
        launch(w.descriptor(), words(4))
