"""Kernels whose memory traffic is the point."""

import numpy as np

import vyre_py as vy
from tests.kernels import DTYPES

LENGTH = 8192


def gather(index, dtype="u4", block=64, shared=False):
    """Reads `index(builder, x, y)` of a global or a shared buffer. Gives the descriptor and its arguments."""
    element, block = DTYPES[np.dtype(dtype)], (*np.atleast_1d(block).tolist(), 1)[:2]
    threads = block[0] * block[1]
    k = vy.KernelBuilder("gather", block=block, profile="native")
    source = k.buffer("source", element, access="read", noalias=True)
    out, x, y = k.buffer("out", element, noalias=True), k.local_id(0), k.local_id(1)
    me = y * block[0] + x
    if shared:
        tile = k.shared("tile", element, LENGTH // 4)
        with k.loop(-(-LENGTH // 4 // threads)) as step, k.if_(step * threads + me < LENGTH // 4):
            tile[step * threads + me] = source[step * threads + me]
        k.barrier()
    out[k.workgroup_id() * 1024 + me] = tile[index(k, x, y) % (LENGTH // 4)] if shared else source[index(k, x, y)]
    return k.descriptor(), [(np.arange(LENGTH) % 251).astype(dtype), np.zeros(LENGTH, dtype)]


def transpose(size=32, rows=8, dtype=vy.f32, profile="native", spare=0):
    """The textbook tile, unpadded. `spare` more bytes of shared memory are declared."""
    k = vy.KernelBuilder("transpose", block=(size, rows), profile=profile)
    source, out = k.buffer("source", dtype, size * size, access="read"), k.buffer("out", dtype, size * size)
    tile, x, y = k.shared("tile", dtype, size * size), k.local_id(0), k.local_id(1)
    if spare:
        k.shared("spare", vy.u8, spare)
    with k.loop(size // rows) as step:
        tile[(y + step * rows) * size + x] = source[(y + step * rows) * size + x]
    k.barrier()
    with k.loop(size // rows) as step:
        out[(y + step * rows) * size + x] = tile[x * size + y + step * rows]
    return k.descriptor()


def matmul(size=16, dtype=vy.f32):
    k = vy.KernelBuilder("matmul", block=(size, size), profile="native")
    a, b, c = k.buffer("a", dtype, access="read"), k.buffer("b", dtype, access="read"), k.buffer("c", vy.f32)
    column, row, total = k.local_id(0), k.local_id(1), k.var(vy.f32(0))
    with k.loop(size) as i:
        total.value += vy.f32(a[row * size + i]) * vy.f32(b[i * size + column])
    c[row * size + column] = total.value
    return k.descriptor()


def records(fields=4, **promises):
    """Each invocation copies one record, a field at a time."""
    k = vy.KernelBuilder("records", block=32, profile="native")
    source, out = k.buffer("source", vy.u32, access="read", **promises), k.buffer("out", vy.u32, **promises)
    first = k.global_id() * fields
    for field, value in enumerate([source[first + field] for field in range(fields)]):
        out[first + field] = value
    return k.descriptor()
