"""Loads that need not happen, and stores that nothing sees."""

import numpy as np
import pytest

import vyre_py as vy
from tests.kernels import count, run_everywhere
from vyre_py import AtomicOp, MemoryOrdering


def atomic(name, ordering):
    return lambda k, buffers, i: buffers[name].atomic(AtomicOp.Add, 40, 1, ordering=ordering)


def store(name, index):
    return lambda k, buffers, i: buffers[name].__setitem__(index(i), 9)


def leave(k, buffers, i):
    with k.if_(i == 2):
        k.return_()


def store_in_a_loop(k, buffers, i):
    with k.loop(i) as n:
        buffers["data"][i] = n


#: What stands between two accesses to `data[i]`; whether the second then knows the first's value, and hides its store.
BETWEEN = {
    "nothing": (lambda k, buffers, i: None, True, True),
    "a store elsewhere in it": (store("data", lambda i: i + 8), True, True),
    "a store to a range apart": (store("data", lambda i: i * 2 + 16), True, True),
    "a store to another buffer": (store("other", lambda i: i), True, True),
    "a store to an alias": (store("alias", lambda i: i), False, True),
    "a load from an alias": (lambda k, buffers, i: buffers["other"].__setitem__(i, buffers["alias"][i]), True, False),
    "a store in a loop": (store_in_a_loop, False, True),
    "a relaxed atomic on another": (atomic("other", MemoryOrdering.Relaxed), True, True),
    "a relaxed atomic on it": (atomic("data", MemoryOrdering.Relaxed), False, False),
    "an ordered atomic on another": (atomic("other", MemoryOrdering.AcqRel), False, False),
    "a barrier": (lambda k, buffers, i: k.barrier(), False, False),
    "an exit": (leave, True, False),
}


def around(between, finish):
    k = vy.KernelBuilder("memory", block=4, profile="native")
    buffers = {name: k.buffer(name, vy.u32, noalias=name == "other") for name in ("data", "alias", "other")}
    i = k.local_id()
    buffers["data"][i] = i * 3 + 100
    between(k, buffers, i)
    finish(buffers, i)
    data = np.arange(64, dtype=np.uint32)
    return run_everywhere(k, data, data, data.copy(), without=["unroll_partly"]).text.splitlines()


def accesses(lines, opcode):
    return sum(opcode in line and line.endswith("// data") for line in lines)


@pytest.mark.parametrize("name", BETWEEN)
def test_a_load_takes_the_stored_value(name):
    between, is_known, _ = BETWEEN[name]
    lines = around(between, lambda buffers, i: buffers["other"].__setitem__(i + 4, buffers["data"][i]))
    assert accesses(lines, "ld.global") == (not is_known)


@pytest.mark.parametrize("name", BETWEEN)
def test_a_store_hides_an_earlier_one(name):
    between, _, is_hidden = BETWEEN[name]
    alone = accesses(around(between, lambda buffers, i: None), "st.global")
    lines = around(between, lambda buffers, i: buffers["data"].__setitem__(i, i ^ 7))
    assert accesses(lines, "st.global") == alone + (not is_hidden)


@pytest.mark.parametrize(("dtype", "numpy_type"), [(vy.u8, "u1"), (vy.i8, "i1"), (vy.i16, "i2"), (vy.u32, "u4")])
def test_a_forwarded_value_is_narrowed_and_out_of_bounds_is_still_zero(dtype, numpy_type):
    k = vy.KernelBuilder("narrow", block=8)
    short, out, i = k.buffer("short", dtype, 5), k.buffer("out", vy.i32, 8), k.local_id()
    short[i] = dtype(i * 0x4321)
    out[i] = vy.i32(short[i])
    kernel = run_everywhere(k, np.ones(5, numpy_type), np.ones(8, np.int32), element_count=8)
    assert count(kernel, "ld.global") == count(kernel, "ld.global.nc")


def test_stores_to_shared_memory_that_is_never_read_go():
    k = vy.KernelBuilder("unread", block=4)
    out, tile, i = k.buffer("out", vy.u32, 4), k.shared("tile", vy.u32, 4), k.local_id()
    tile[i] = out[i] * 3
    k.barrier()
    out[i] = out[i]
    kernel = run_everywhere(k, np.ones(4, np.uint32))
    assert count(kernel, ("st.", "ld.global")) == 0
