"""The shared memory of a batch of workgroups, checked for races, unwritten bytes and copies still in flight."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from vyre_py.sim import atomics
from vyre_py.sim.arrays import ITEMS, Array, Mask, Poison, Threads, first, some
from vyre_py.sim.batch import Batch
from vyre_py.sim.faults import Fault, check_alignment, check_bounds
from vyre_py.sim.races import CONFLICTS, NOBODY, Access, RaceDetector

#: The most host memory that one byte of shared memory takes, with all that is known about it.
FOOTPRINT = 56
_WIDEST_ACCESS = 16
_NAME = "shared memory"
#: How many stores are remembered as they came, before they are boiled down to what still stands.
_LOOSE_STORES = 64


class _Span(NamedTuple):
    """One access of `size` bytes by each thread, at a position in the whole batch's memory."""

    threads: Threads
    positions: Array
    size: int

    def only(self, chosen: Mask) -> _Span:
        return _Span(self.threads[chosen], self.positions[chosen], self.size)


class SharedMemory:
    """Offsets are uint64, values are `ITEMS`, and poison has a row for each thread and a column for each equal part.

    What is known about the bytes is kept for cells as wide as the narrowest access so far. Accesses are aligned to
    their size, so each covers whole cells and the checks are exact to the byte.
    """

    def __init__(self, batch: Batch, size: int) -> None:
        self._batch = batch
        self._size = size
        self._pitch = -(-size // _WIDEST_ACCESS) * _WIDEST_ACCESS
        self._bytes = np.zeros(self._pitch * len(batch.workgroups), np.uint8)
        self._cell_size = _WIDEST_ACCESS
        self._unwritten = np.ones(len(self._bytes) // self._cell_size, np.bool_)
        self._in_flight = np.zeros(len(self._unwritten), np.bool_)
        self._races = RaceDetector(batch, len(self._unwritten))
        # What each thread has stored since the last barrier.
        self._stores: list[tuple[_Span, Array]] = []
        # Each copy in flight, with its bytes and the number of groups that its threads had committed before it.
        self._copies: list[tuple[_Span, Array, Array]] = []
        self._committed = np.zeros(batch.size, np.int64)

    def load(self, threads: Threads, offsets: Array, size: int, *, atomic: bool = False) -> tuple[Array, Poison]:
        span = self._span(threads, offsets, size, "load")
        self._access(Access.ATOMIC_READ if atomic else Access.READ, *self._cells(span))
        return self._contents(span)

    def load_for_warp(self, threads: Threads, offsets: Array, size: int) -> tuple[Array, Poison]:
        """A load whose bytes go to other lanes of the warp, so that it is the whole warp that reads them."""
        span = self._span(threads, offsets, size, "load")
        cells, owners = self._cells(span)
        last_lane = self._batch.warp_size - 1
        self._access(Access.READ, np.tile(cells, 2), np.concatenate((owners & ~last_lane, owners | last_lane)))
        return self._contents(span)

    def store(
        self, threads: Threads, offsets: Array, values: Array, poison: Poison = None, *, atomic: bool = False
    ) -> None:
        span = self._span(threads, offsets, values.itemsize, "store")
        if poison is not None:
            self._narrow_cells(span.size // poison.shape[1])
        cells, owners = self._cells(span)
        parts = np.ascontiguousarray(values).view(ITEMS[self._cell_size])
        unwritten = np.zeros(len(cells), np.bool_) if poison is None else poison.repeat(len(cells) // poison.size)
        if atomic:
            self._access(Access.ATOMIC_WRITE, cells, owners)
            self._bytes.view(parts.dtype)[cells], self._unwritten[cells] = parts, unwritten
            return
        changing = self._differ(cells, parts, unwritten)
        if np.count_nonzero(changing) == len(cells):
            self._access(Access.WRITE, cells, owners)
        else:
            # Storing what is already there matters only if someone else changes it, just as reading it would.
            self._access(Access.READ, cells[~changing], owners[~changing], (Access.ATOMIC_WRITE,))
            self._access(Access.WRITE, cells[changing], owners[changing])
        self._write(cells, owners, parts, unwritten)
        self._remember(span, values)

    def atomic(
        self, threads: Threads, offsets: Array, update: atomics.Update, operands: Sequence[Array]
    ) -> tuple[Array, Poison]:
        """Update memory one thread after another, and return what each found."""
        span = self._span(threads, offsets, operands[0].itemsize, "atomic")
        cells, owners = self._cells(span)
        self._access(Access.ATOMIC_WRITE, cells, owners)
        _, poison = self._contents(span)
        if poison is not None and update is atomics.EXCHANGE:
            earliest = np.unique(span.positions, return_index=True)[1]
            poison[np.setdiff1d(np.arange(len(threads)), earliest)] = False
            self._unwritten[cells] = False
        return atomics.apply(update, self._bytes.view(ITEMS[span.size]), span.positions // span.size, operands), poison

    def start_copy(self, threads: Threads, offsets: Array, values: Array) -> None:
        """Begin an asynchronous store. Nobody may touch its bytes until its thread has waited for it."""
        span = self._span(threads, offsets, values.itemsize, "copy")
        cells, owners = self._cells(span)
        parts, unwritten = values.view(ITEMS[self._cell_size]), np.zeros(len(cells), np.bool_)
        changing = self._differ(cells, parts, unwritten)
        self._check(Access.WRITE, cells[changing], owners[changing], CONFLICTS[Access.WRITE])
        self._write(cells, owners, parts, unwritten)
        self._in_flight[cells] = True
        self._copies.append((span, values, self._committed[threads]))

    def commit_copies(self, threads: Threads) -> None:
        """Close a group, perhaps empty, of each thread's copies."""
        self._committed[threads] += 1

    def wait_for_copies(self, threads: Threads, allowed_groups: int) -> None:
        """Finish each thread's committed groups, but for the latest `allowed_groups`."""
        finished = np.zeros(self._batch.size, np.int64)
        finished[threads] = self._committed[threads] - allowed_groups
        remaining = []
        for span, values, groups in self._copies:
            done = groups < finished[span.threads]
            if some(done):
                cells, owners = self._cells(span.only(done))
                self._in_flight[cells] = False
                # The bytes may have landed as late as now, so only a later barrier shows them to other threads.
                self._races.record(Access.WRITE, cells, owners)
                self._remember(span.only(done), values[done])
            if some(~done):
                remaining.append((span.only(~done), values[~done], groups[~done]))
        self._copies = remaining

    def barrier(self, workgroups: Mask | None = None) -> None:
        """Order all earlier accesses before all later ones, in the flagged workgroups or in all."""
        self._races.barrier(workgroups)
        stores, self._stores = self._stores, []
        if workgroups is not None:
            for span, values in stores:
                if some(kept := ~workgroups[span.threads // self._batch.stride]):
                    self._stores.append((span.only(kept), values[kept]))

    def warp_barrier(self, threads: Threads, masks: Array) -> None:
        """The same among the lanes of a warp that each thread's mask names."""
        if self._size:
            self._races.warp_barrier(threads, masks)

    def _span(self, threads: Threads, offsets: Array, size: int, verb: str) -> _Span:
        check_bounds(threads, offsets, size, self._size, verb, _NAME)
        check_alignment(threads, offsets, size, verb, _NAME)
        self._narrow_cells(size)
        positions = offsets.view(np.int64)
        if len(self._batch.workgroups) > 1:
            positions = positions + threads // self._batch.stride * self._pitch
        return _Span(threads, positions, size)

    def _narrow_cells(self, size: int) -> None:
        if size < self._cell_size:
            parts, self._cell_size = self._cell_size // size, size
            self._unwritten = self._unwritten.repeat(parts)
            self._in_flight = self._in_flight.repeat(parts)
            self._races.split_cells(parts)

    def _cells(self, span: _Span) -> tuple[Array, Array]:
        """Every cell that the span covers, and the thread that covers it."""
        cells, count = span.positions // self._cell_size, span.size // self._cell_size
        if count == 1:
            return cells, span.threads
        return (cells[:, None] + np.arange(count)).ravel(), span.threads.repeat(count)

    def _contents(self, span: _Span) -> tuple[Array, Poison]:
        index = span.positions // span.size
        unwritten = self._unwritten.view(ITEMS[span.size // self._cell_size])[index].view(np.bool_)
        poison = unwritten.reshape(len(index), -1) if some(unwritten) else None
        return self._bytes.view(ITEMS[span.size])[index], poison

    def _differ(self, cells: Array, parts: Array, unwritten: Mask) -> Mask:
        unequal = self._bytes.view(parts.dtype)[cells] != parts
        return np.asarray((self._unwritten[cells] != unwritten) | (unequal & ~unwritten))

    def _write(self, cells: Array, owners: Array, parts: Array, unwritten: Mask) -> None:
        self._bytes.view(parts.dtype)[cells], self._unwritten[cells] = parts, unwritten
        if some(lost := self._differ(cells, parts, unwritten)):
            at = first(lost)
            raise self._race(Access.WRITE, cells[at], owners[at], Access.WRITE, owners[cells == cells[at]][-1])

    def _access(self, access: Access, cells: Array, owners: Array, against: Iterable[Access] | None = None) -> None:
        self._check(access, cells, owners, against or CONFLICTS[access])
        self._races.record(access, cells, owners)

    def _check(self, access: Access, cells: Array, owners: Array, against: Iterable[Access]) -> None:
        if self._copies and some(pending := self._in_flight[cells]):
            if access is Access.READ:
                pending &= ~self._stored_by_reader(cells, owners) | self._awaited_by_reader(cells, owners)
            if some(pending):
                at = first(pending)
                problem = f"offset {self._offset(cells[at])} of {_NAME} awaits an asynchronous copy not yet waited for"
                raise Fault("pending-copy", problem, owners[at])
        for earlier, rivals in self._races.conflicts(against, cells, owners):
            racing = rivals != NOBODY
            if access in (Access.READ, Access.ATOMIC_READ) and earlier is Access.WRITE:
                racing &= ~self._stored_by_reader(cells, owners)
            if some(racing):
                at = first(racing)
                raise self._race(access, cells[at], owners[at], earlier, rivals[at])

    def _stored_by_reader(self, cells: Array, readers: Array) -> Mask:
        """Which readers themselves stored what they now find, and so would find it whoever else stored it too."""
        return np.isin(cells * self._batch.size + readers, self._standing_stores())

    def _awaited_by_reader(self, cells: Array, readers: Array) -> Mask:
        own = [stored * self._batch.size + writers for stored, writers in (self._cells(c[0]) for c in self._copies)]
        return np.isin(cells * self._batch.size + readers, np.concatenate(own))

    def _standing_stores(self) -> Array:
        """Each cell and thread, as one number, for which the cell holds what the thread stored."""
        own = [np.empty(0, np.int64)]
        for span, values in self._stores:
            stored, writers = self._cells(span)
            parts = np.ascontiguousarray(values).view(ITEMS[self._cell_size])
            own.append((stored * self._batch.size + writers)[self._bytes.view(parts.dtype)[stored] == parts])
        return np.concatenate(own)

    def _remember(self, span: _Span, values: Array) -> None:
        self._stores.append((span, values))
        if len(self._stores) > _LOOSE_STORES:
            cells, writers = np.divmod(np.unique(self._standing_stores()), self._batch.size)
            standing = _Span(writers, cells * self._cell_size, self._cell_size)
            self._stores = [(standing, self._bytes.view(ITEMS[self._cell_size])[cells])]

    def _offset(self, cell: int) -> int:
        return cell * self._cell_size % self._pitch

    def _race(self, access: Access, cell: int, thread: int, earlier: Access, rival: int) -> Fault:
        problem = (
            f"a race at offset {self._offset(cell)} of {_NAME}: no barrier separates this {access} "
            f"from the {earlier} by thread {self._batch.locate(int(rival))[1]}"
        )
        return Fault("race", problem, thread)
