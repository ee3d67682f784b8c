"""The bytes of one buffer that `AsyncLoad` and `AsyncStore` hold until their `AsyncWait`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from vyre_py.sim.arrays import Array, Mask, Threads, first, some
from vyre_py.sim.batch import Batch
from vyre_py.sim.faults import Fault

#: More than any buffer's size, so that one number can stand for a workgroup and an offset.
_WORKGROUP_PITCH = 1 << 40


class _Ranges(NamedTuple):
    """One range for each thread of a copy, in ascending order of start."""

    tag: str
    threads: Array
    starts: Array
    stops: Array

    def only(self, chosen: Array) -> _Ranges:
        return _Ranges(self.tag, self.threads[chosen], self.starts[chosen], self.stops[chosen])

    def overlap(self, starts: Array, stops: Array) -> Mask:
        furthest = np.concatenate(([0], np.maximum.accumulate(self.stops)))
        return np.asarray(furthest[np.searchsorted(self.starts, stops)] > starts)


class Reservations:
    """A copy holds its bytes against its own workgroup. Other workgroups may run at any time, or not at all."""

    def __init__(self, batch: Batch, role: str) -> None:
        self._stride = batch.stride
        self._role = role
        self._held: list[_Ranges] = []

    def hold(self, tag: str, threads: Threads, offsets: Array, sizes: Array) -> None:
        starts = self._positions(threads, offsets)
        ranges = _Ranges(tag, threads, starts, starts + sizes).only(sizes > 0)
        self._held.append(ranges.only(ranges.starts.argsort()))

    def release(self, tag: str, threads: Threads) -> None:
        kept = [
            ranges.only(~np.isin(ranges.threads, threads)) if ranges.tag == tag else ranges for ranges in self._held
        ]
        self._held = [ranges for ranges in kept if len(ranges.threads)]

    def check(self, threads: Threads, offsets: Array, size: int) -> None:
        for ranges in self._held:
            starts = self._positions(threads, offsets)
            if some(touching := ranges.overlap(starts, starts + size)):
                at = first(touching)
                problem = f"offset {offsets[at]} is in {self._role} of the copy {ranges.tag!r}, not yet waited for"
                raise Fault("pending-copy", problem, threads[at])

    def _positions(self, threads: Threads, offsets: Array) -> Array:
        return np.asarray(threads // self._stride * _WORKGROUP_PITCH + offsets.astype(np.int64))
