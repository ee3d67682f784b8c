"""Subgroup ops see the active lanes, with masks that the compiler works out."""

import numpy as np
import pytest

import vyre_py as vy
from tests.kernels import assembles, compiled, count
from vyre_py import SubgroupReduceOp, emit_ptx


@pytest.mark.parametrize("target", ["sm_70", "sm_80"])
@pytest.mark.parametrize("optimize", [False, True])
def test_lanes_leave_by_branches_loops_and_returns(target, optimize, device):
    k = vy.KernelBuilder("thinning", block=40, profile="native")
    out, i = k.buffer("out", vy.u32), k.local_id()
    with k.if_(i % 3 != 0), k.loop(i % 4 + 1) as step:
        with k.if_((step == 1) & (i % 5 == 0)):
            k.return_()
        out[i * 4 + step] = k.reduce(SubgroupReduceOp.Add, i) + (k.ballot(i > 8) >> 16)
    result, expected = np.zeros((40, 4), np.uint32), np.zeros((40, 4), np.uint32)
    compiled(target, device, optimize=optimize)(k.descriptor(), result, grid=1)
    for step, first in np.ndindex(4, 2):
        warp = range(32 * first, min(32 * first + 32, 40))
        active = [i for i in warp if i % 3 and step <= i % 4 and not (step >= 1 and i % 5 == 0)]
        expected[active, step] = sum(active) + (sum(1 << i % 32 for i in active if i > 8) >> 16)
    np.testing.assert_array_equal(result, expected)


def test_uniform_control_flow_needs_no_votes():
    k = vy.KernelBuilder("rows", block=64, profile="native")
    out, rows = k.buffer("out", vy.f32), k.scalar("rows", vy.u32)
    with k.if_(k.workgroup_id() >= rows):
        k.return_()
    with k.loop(rows) as row:
        out[row] = k.reduce(SubgroupReduceOp.Max, vy.f32(k.local_id() + row))
    kernel = vy.compile(k)
    assert (count(kernel, "vote"), count(kernel, "shfl.sync.bfly")) == (0, 5)


@pytest.mark.parametrize("target", ["sm_75", "sm_80"])
@pytest.mark.parametrize("size", [1, 4, 16])
def test_a_smaller_subgroup_size_splits_the_warp(size, target, device):
    k = vy.KernelBuilder("split", block=32, profile="native")
    out, i = k.buffer("out", vy.u32), k.local_id()
    out[i] = k.lane_id()
    out[32 + i] = k.shuffle(i, 2)
    with k.if_(i != 5):
        out[64 + i] = k.ballot(i % 2 == 1)
        out[96 + i] = k.reduce(SubgroupReduceOp.Add, i)
    text = emit_ptx.emit_with_options(k.descriptor(), emit_ptx.PtxEmitOptions(target=target, subgroup_size=size))
    result = np.zeros((4, 32), np.uint32)
    vy.load(text).launch(result, grid=1, device=device)
    for lane in range(32):
        first = lane - lane % size
        active = [other for other in range(first, first + size) if 5 not in (lane, other)]
        odd = sum(1 << other - first for other in active if other % 2)
        assert result[:, lane].tolist() == [lane % size, (first + 2) * (size > 2), odd, sum(active)]
    assert assembles(text, target)
