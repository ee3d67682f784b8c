"""Finds accesses to one cell of shared memory, by different threads, that nothing puts in order.

Every access is remembered until its workgroup's next barrier, so the order in which threads were run does not matter.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable

import numpy as np

from vyre_py.sim.arrays import Array, Mask, Threads, some
from vyre_py.sim.batch import Batch

NOBODY = -1
_ABOVE_EVERYBODY = np.iinfo(np.int32).max


class Access(enum.StrEnum):
    READ = "read"
    WRITE = "write"
    ATOMIC_READ = "atomic read"
    ATOMIC_WRITE = "atomic write"


CONFLICTS = {
    Access.READ: (Access.WRITE, Access.ATOMIC_WRITE),
    Access.WRITE: tuple(Access),
    Access.ATOMIC_READ: (Access.WRITE,),
    Access.ATOMIC_WRITE: (Access.READ, Access.WRITE),
}


class RaceDetector:
    """`cells` and `threads` pair up, one access each. Every workgroup owns an equal run of the cells."""

    def __init__(self, batch: Batch, cell_count: int) -> None:
        self._batch = batch
        self._cell_count = cell_count
        # For each kind of access, three rows: the lowest and highest thread to make it, and when the last one did.
        # Those two stand for all, since they differ if any do and share a warp only if all do.
        self._history: dict[Access, Array] = {}
        # Time counts warp barriers. A thread comes after what a lane of its warp did before `_seen[thread, lane]`.
        self._now = 0
        self._seen = np.zeros((0, batch.warp_size), np.int32)

    def split_cells(self, parts: int) -> None:
        self._cell_count *= parts
        self._history = {access: rows.repeat(parts, axis=1) for access, rows in self._history.items()}

    def conflicts(self, earlier: Iterable[Access], cells: Array, threads: Array) -> Iterable[tuple[Access, Array]]:
        """Each of the `earlier` kinds that these accesses race with, and for each access its rival or NOBODY."""
        for access in earlier:
            if access in self._history and (rivals := self._rivals(access, cells, threads)) is not None:
                yield access, rivals

    def record(self, access: Access, cells: Array, threads: Array) -> None:
        rows = self._history.get(access)
        if rows is None:
            rows = self._history[access] = np.empty((3, self._cell_count), np.int32)
            _forget(rows, slice(None))
        elif self._now:
            # Whatever follows this access also follows those that it follows.
            rivals = self._rivals(access, cells, threads)
            _forget(rows, cells if rivals is None else cells[rivals == NOBODY])
        accessors = threads.astype(np.int32)
        np.minimum.at(rows[0], cells, accessors)
        np.maximum.at(rows[1], cells, accessors)
        if self._now:
            rows[2][cells] = self._now

    def barrier(self, workgroups: Mask | None) -> None:
        if workgroups is None:
            self._history.clear()
            return
        for rows in self._history.values():
            _forget(rows.reshape(3, len(workgroups), -1), workgroups)

    def warp_barrier(self, threads: Threads, masks: Array) -> None:
        width = self._batch.warp_size
        if not self._now:
            self._seen = np.zeros((self._batch.size, width), np.int32)
        self._now += 1
        for mask in np.unique(masks).tolist():
            members = threads[masks == mask]
            _, starts, warps = np.unique(members // width, return_index=True, return_inverse=True)
            pooled = np.maximum.reduceat(self._seen[members], starts)
            pooled[:, [lane for lane in range(width) if mask >> lane & 1]] = self._now
            self._seen[members] = pooled[warps]

    def _rivals(self, access: Access, cells: Array, threads: Array) -> Array | None:
        rows = self._history[access]
        lowest, highest = rows[0][cells], rows[1][cells]
        below, above = lowest < threads, highest > threads
        if not some(below | above):
            return None
        if self._now:
            times = rows[2][cells]
            below &= ~self._ordered(lowest, times, threads)
            above &= ~self._ordered(highest, times, threads)
        rivals = np.where(below, lowest, np.where(above, highest, NOBODY))
        return rivals if some(below | above) else None

    def _ordered(self, others: Array, times: Array, threads: Array) -> Mask:
        width = self._batch.warp_size
        return np.asarray((others // width == threads // width) & (self._seen[threads, others % width] > times))


def _forget(rows: Array, cells: Array | slice) -> None:
    rows[0][cells], rows[1][cells], rows[2][cells] = _ABOVE_EVERYBODY, NOBODY, 0
