import numpy as np
import pytest

import vyre_py as vy

from .tables import TARGETS

pytestmark = pytest.mark.parametrize("target", TARGETS)
X = np.random.default_rng(0).integers(0, 1000, 64, np.uint32)


def test_ids(target):
    @vy.kernel(block=(4, 2))
    def kernel(out: vy.Buffer[vy.u32]):
        ids = [f(axis) for f in (vy.local_id, vy.workgroup_id, vy.num_workgroups, vy.workgroup_size) for axis in (0, 1)]
        for at, each in enumerate(ids):
            out[(vy.global_id(1) * 12 + vy.global_id()) * 8 + at] = each

    kernel.launch(out := np.zeros((4, 12, 8), np.uint32), grid=(3, 2), target=target)
    assert out.tolist() == [[[x % 4, y % 2, x // 4, y // 2, 3, 2, 4, 2] for x in range(12)] for y in range(4)]


def test_subgroups(target):
    @vy.kernel(block=64)
    def kernel(x: vy.Buffer[vy.u32], out: vy.Buffer[vy.u32]):
        own = x[vy.local_id()]
        results = [vy.subgroup_sum(own), vy.subgroup_min(own), vy.subgroup_max(own), vy.ballot(own % 2)]
        results += [vy.subgroup_reduce(vy.SubgroupReduceOp.Xor, own), vy.shuffle(own, vy.lane_id() ^ 1), 0]
        for lane in range(32):
            results[-1] += vy.shuffle(own, lane)
        for at, each in enumerate(results):
            out[64 * at + vy.local_id()] = each

    kernel.launch(X, out := np.zeros((7, 2, 32), np.uint32), grid=1, target=target)
    x = X.reshape(2, 32)
    totals = x.sum(1), x.min(1), x.max(1), (x % 2 << np.arange(32)).sum(1), np.bitwise_xor.reduce(x, 1)
    assert (out[:5] == np.array(totals)[..., None]).all() and (out[6] == out[0]).all()
    assert (out[5] == x[:, np.arange(32) ^ 1]).all()


def test_atomics(target):
    @vy.kernel(block=64)
    def kernel(x: vy.Buffer[vy.u32], cells: vy.Buffer[vy.u32]):
        own = x[vy.local_id()]
        updates = vy.atomic_add, vy.atomic_min, vy.atomic_max, vy.atomic_and, vy.atomic_or, vy.atomic_xor
        for at, update in enumerate(updates):
            update(cells, at, own)
        vy.atomic_add(cells, 8, vy.atomic_exchange(cells, 6, 1) == 500)
        seen = 0
        while (old := vy.atomic_compare_exchange(cells, 7, seen, seen + own)) != seen:
            seen = old

    kernel.launch(X, cells := np.full(9, 500, np.uint32), grid=1, target=target)
    ufuncs = np.add, np.minimum, np.maximum, np.bitwise_and, np.bitwise_or, np.bitwise_xor
    assert cells.tolist() == [*(each.reduce(X, initial=500) for each in ufuncs), 1, 500 + X.sum(), 501]


def test_copies_fragments_and_mma(target):
    halves = vy.Buffer.of(vy.f16, align=16)

    @vy.kernel(block=32)
    def kernel(a: halves, b_transposed: halves, c: vy.Buffer.of(vy.f32, align=8)):
        lane, tile = vy.lane_id(), vy.shared(vy.f16, 256)
        vy.copy_async(tile, lane * 8, a, lane * 8)
        vy.commit_copies()
        vy.wait_copies()
        vy.barrier()
        row, pair, words = lane // 4, lane % 4, b_transposed.view(vy.u32)
        sums = [0.0] * 4
        for _ in range(vy.num_workgroups() + 1):
            b = [words[row * 8 + pair + half] for half in (0, 4)]
            sums = vy.mma(tile.load_matrix(lane % 16 * 16 + lane // 16 * 8), b, sums)
        c.store(row * 8 + pair * 2, sums[:2])
        c.store((row + 8) * 8 + pair * 2, sums[2:])

    a, b = np.split(np.random.default_rng(0).integers(-4, 5, (24, 16)).astype(np.float16), [16])
    kernel.launch(a, b, c := np.zeros((16, 8), np.float32), grid=1, target=target)
    assert (c == 2 * a @ b.T).all()
    assert [each.name for each in kernel.descriptor().bindings.slots] == ["a", "b_transposed", "c", "tile"]


def test_a_store_rounds_floats_and_widens_integers(target):
    @vy.kernel(block=64)
    def kernel(x: vy.Buffer[vy.u32], halves: vy.Buffer[vy.f16], wide: vy.Buffer[vy.i64]):
        i = vy.local_id()
        halves[i] = vy.f32(x[i]) / 7
        wide[i] = x[i]
        wide[i] += vy.where(x[i] > 500, 1, -1)

    kernel.launch(X, halves := np.zeros(64, np.float16), wide := np.zeros(64, np.int64), grid=1, target=target)
    assert (halves == (np.float32(X) / 7).astype(np.float16)).all() and (wide == X + np.where(X > 500, 1, -1)).all()


def test_the_vyre_profile(target):
    @vy.kernel(block=32, profile="vyre")
    def kernel(x: vy.Buffer[vy.u32], out: vy.Buffer[vy.u32]):
        at = 0
        while at < len(x):
            out[vy.global_id()] += x[at + 2]
            at += 1

    kernel.launch(X, out := np.zeros(40, np.uint32), target=target)
    assert (out == X[2:].sum()).all()


def test_masks_are_numpys_bools(target):
    @vy.kernel(block=64)
    def kernel(mask: vy.Buffer[vy.boolean], x: vy.Buffer[vy.u32], inverts: vy.boolean):
        i, flags = vy.local_id(), vy.shared(vy.boolean, 64)
        flags[63 - i] = mask[i] and x[i] > 300
        vy.barrier()
        mask[i] = flags[i] != inverts

    kernel.launch(mask := X % 3 == 0, X, True, grid=1, target=target)
    assert (mask == ~((X % 3 == 0) & (X > 300))[::-1]).all()
