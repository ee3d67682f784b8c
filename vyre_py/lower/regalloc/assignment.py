"""Gives each web the lowest registers that are free wherever it is live."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from .machine import RegisterClass
from .webs import Column, Web


class Exhausted(Exception):
    def __init__(self, regclass: RegisterClass) -> None:
        self.regclass = regclass


class RegisterFile:
    """When each register of one class is taken."""

    def __init__(self, regclass: RegisterClass, limit: int | None) -> None:
        self.regclass, self.limit = regclass, limit
        self._taken: dict[int, Column] = defaultdict(Column)
        self.count = 0
        # A sweep over the code keeps a mask of the busy registers, so that the search can skip them unasked.
        self._toggles: list[tuple[int, int]] = []
        self._busy = 0

    def assign(self, webs: Iterable[Web]) -> None:
        def urgency(web: Web) -> tuple[bool, int]:
            return web.fixed is None, _first_span(web)[0]

        for web in sorted(webs, key=urgency):
            bases = self._candidates(web) if web.fixed is None else (web.fixed,)
            base = next((base for base in bases if web.allows(base, self.limit) and self._fits(web, base)), None)
            if base is None:
                raise Exhausted(self.regclass)
            self._take(web, base)

    def free_at(self, start: int, end: int) -> int:
        """A register that holds nothing during [start, end)."""
        register = next(r for r in itertools.count() if self._taken[r].admits([(start, end, None)]))
        if register == self.limit:
            raise Exhausted(self.regclass)
        self.count = max(self.count, register + 1)
        return register

    def _candidates(self, web: Web) -> Iterator[int]:
        if web.wish is not None:
            yield web.wish
        start, offset = _first_span(web)
        while self._toggles and self._toggles[0][0] <= start:
            self._busy ^= heapq.heappop(self._toggles)[1]
        tried = self._busy
        while (register := (~tried & tried + 1).bit_length() - 1) < (self.limit or register + 1):
            tried |= 1 << register
            yield register - offset

    def _fits(self, web: Web, base: int) -> bool:
        return all(self._taken[base + offset].admits(_anonymous(column)) for offset, column in web.columns.items())

    def _take(self, web: Web, base: int) -> None:
        web.base = base
        for offset, column in web.columns.items():
            self._taken[base + offset].add(column)
            self.count = max(self.count, base + offset + 1)
            for start, end, _ in column:
                heapq.heappush(self._toggles, (start, 1 << base + offset))
                heapq.heappush(self._toggles, (end, 1 << base + offset))


def _first_span(web: Web) -> tuple[int, int]:
    """Where the web's life starts, and in which column."""
    return min((column[0][0], offset) for offset, column in web.columns.items())


def _anonymous(column: Column) -> Iterator[tuple[int, int, None]]:
    return ((start, end, None) for start, end, _ in column)
