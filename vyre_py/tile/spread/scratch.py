"""Shared memory: who has which bytes, and the barriers between writing, reading and writing again."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from ...dsl.buffers import Buffer
from ...dsl.dtypes import u8
from .layouts import WIDEST_ACCESS
from .threads import Threads

#: Up to this size, fresh bytes are cheaper than a barrier.
_SMALL = 1024


def _overlap(one: range, other: range) -> bool:
    return one.start < other.stop and other.start < one.stop


class Scratch:
    def __init__(self, threads: Threads) -> None:
        self.builder, self.size = threads.builder, 0
        self._live: list[range] = []
        #: Given back since the last barrier, so a slower thread may still read them.
        self._stale: list[range] = []
        #: Written since the last barrier.
        self._unseen: list[range] = []
        self._has_copies = False
        #: What the innermost body takes before its first barrier. None once it has had one.
        self._early: list[range] | None = None

    @cached_property
    def buffer(self) -> Buffer:
        return self.builder.shared("scratch", u8, WIDEST_ACCESS)

    def finish(self) -> None:
        if self.size:
            bindings, slot = self.builder._recorder.bindings, self.buffer._binding.slot
            bindings[slot] = replace(bindings[slot], element_count=self.size)

    def take(self, size: int) -> range:
        """The bytes are safe to write."""
        place = self._first_fit(size, self._live + self._stale)
        if size > _SMALL and place.stop > self.size:
            place = self._first_fit(size, self._live)
        if any(_overlap(place, each) for each in self._stale):
            self.barrier()
        self._live.append(place)
        if self._early is not None:
            self._early.append(place)
        self.size = max(self.size, place.stop)
        return place

    @staticmethod
    def _first_fit(size: int, taken: list[range]) -> range:
        starts = sorted({0, *(-(-each.stop // WIDEST_ACCESS) * WIDEST_ACCESS for each in taken)})
        places = (range(start, start + size) for start in starts)
        return next(place for place in places if not any(_overlap(place, each) for each in taken))

    def give_back(self, place: range) -> None:
        self._live.remove(place)
        self._stale.append(place)

    def wrote(self, place: range, *, by_copy: bool = False) -> None:
        self._unseen.append(place)
        self._has_copies |= by_copy

    def await_writes(self, place: range | None = None) -> None:
        """Those to the place, or else all."""
        if place in self._unseen or (place is None and self._unseen):
            self.barrier()

    def barrier(self) -> None:
        if self._has_copies:
            self.builder.commit_copies()
            self.builder.wait_copies()
        self.builder.barrier()
        self._stale, self._unseen, self._has_copies, self._early = [], [], False, None

    @contextmanager
    def body(self, *, repeats: bool) -> Iterator[None]:
        """Goes inside a loop or a branch, which may not run at all. All earlier writes must have been awaited."""
        stale, outer = list(self._stale), self._early
        self._early = early = list[range]()
        yield
        if self._unseen or (repeats and any(_overlap(one, other) for one in early for other in self._stale)):
            self.barrier()
        self._stale, self._early = stale + self._stale, outer
        if outer is not None:
            outer += early
