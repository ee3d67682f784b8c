"""Cuts a launch into batches of whole workgroups, whose threads run together as NumPy arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from vyre_py.errors import LaunchError, SimulationError
from vyre_py.sim.arrays import Array, Threads
from vyre_py.sim.faults import FIXES, Fault

Dim3: TypeAlias = tuple[int, int, int]

#: Enough threads to hide NumPy's cost per call, and few enough for their registers to stay in cache.
MAX_THREADS = 16384
#: The first batch is small, so that a loop that never ends is found where steps are cheap.
FIRST_THREADS = 1024
MAX_BYTES = 256 << 20


class Batch:
    """Some workgroups of a launch.

    Thread `t` of the batch's workgroup `w` has the number `w * stride + t`. The stride is a whole number of warps, so
    a number also tells its warp and lane; the numbers that pad a workgroup's last warp belong to no thread.
    """

    def __init__(self, grid: Dim3, block: Dim3, workgroups: Array, warp_size: int = 32) -> None:
        self.grid = grid
        self.block = block
        #: One row of (x, y, z) for each workgroup.
        self.workgroups = workgroups
        self.warp_size = warp_size
        self.stride = _padded(block, warp_size)
        self.size = self.stride * len(workgroups)
        self.threads: Threads = np.flatnonzero(np.arange(self.size) % self.stride < math.prod(block))

    def local_id(self, threads: Threads, axis: int) -> Array:
        """Each thread's coordinate within its workgroup."""
        return threads % self.stride // math.prod(self.block[:axis]) % self.block[axis]

    def workgroup_id(self, threads: Threads, axis: int) -> Array:
        """The coordinate within the grid of each thread's workgroup."""
        return self.workgroups[:, axis][threads // self.stride]

    def locate(self, thread: int) -> tuple[Dim3, Dim3]:
        """The coordinates of a thread's workgroup, and its own within that."""
        workgroup, local = divmod(thread, self.stride)
        x, y, z = self.workgroups[workgroup].tolist()
        width, height, _ = self.block
        return (x, y, z), (local % width, local // width % height, local // (width * height))

    def error(self, fault: Fault, place: str, line: int | None = None) -> SimulationError:
        workgroup, thread = self.locate(fault.thread)
        fix = FIXES[fault.kind]
        return SimulationError(
            fault.problem, kind=fault.kind, fix=fix, place=place, workgroup=workgroup, thread=thread, line=line
        )


def batches(
    grid: Dim3,
    block: Dim3,
    workgroups: Sequence[Dim3] | None = None,
    *,
    thread_bytes: int = 0,
    workgroup_bytes: int = 0,
    max_threads: int = MAX_THREADS,
    warp_size: int = 32,
) -> Iterator[Batch]:
    """The chosen workgroups, or all with x varying fastest, given the state that each thread and workgroup needs."""
    for chosen in workgroups if workgroups is not None else ():
        if len(chosen) != 3 or not all(0 <= at < extent for at, extent in zip(chosen, grid, strict=True)):
            raise LaunchError(f"workgroup {chosen} is outside the grid {grid}", fix="choose (x, y, z) within the grid")
    stride = _padded(block, warp_size)
    fit = min(max_threads // stride, MAX_BYTES // (stride * thread_bytes + workgroup_bytes + 1))
    total = math.prod(grid) if workgroups is None else len(workgroups)
    start, count = 0, min(fit, FIRST_THREADS // stride)
    while start < total:
        stop = min(start + max(count, 1), total)
        if workgroups is None:
            flat = np.arange(start, stop)
            coordinates = np.array([flat % grid[0], flat // grid[0] % grid[1], flat // (grid[0] * grid[1])]).T
        else:
            coordinates = np.array(workgroups[start:stop], np.int64)
        yield Batch(grid, block, coordinates, warp_size)
        start, count = stop, fit


def _padded(block: Dim3, warp_size: int) -> int:
    return -(-math.prod(block) // warp_size) * warp_size
