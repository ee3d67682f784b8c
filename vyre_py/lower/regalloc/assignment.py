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
            return web.fixed is None, web.columns[0][0][0] if web.size == 1 else _first_span(web)[0]

        for web in sorted(webs, key=urgency):
            if self._take_lowest(web):
                continue
            web.columns = {offset: _joined(column) for offset, column in web.columns.items()}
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

    def _sweep_to(self, point: int) -> None:
        toggles = self._toggles
        while toggles and toggles[0][0] <= point:
            self._busy ^= heapq.heappop(toggles)[1]

    def _take_lowest(self, web: Web) -> bool:
        """The short way for the usual web: one span, no demands, and nothing ahead in the lowest free register."""
        if web.size > 1 or web.align > 1 or web.fixed is not None or web.wish is not None or len(web.columns[0]) > 1:
            return False
        (span,) = web.columns[0]
        self._sweep_to(span[0])
        bit = ~self._busy & self._busy + 1
        register = bit.bit_length() - 1
        taken = self._taken[register]
        if register == self.limit or (taken and taken[-1][1] > span[0]):
            return False
        web.base, self.count = register, max(self.count, register + 1)
        taken.append(span)
        self._busy |= bit
        heapq.heappush(self._toggles, (span[1], bit))
        return True

    def _candidates(self, web: Web) -> Iterator[int]:
        if web.wish is not None:
            yield web.wish
        start, offset = _first_span(web)
        self._sweep_to(start)
        tried = self._busy
        while (register := (~tried & tried + 1).bit_length() - 1) < (self.limit or register + 1):
            tried |= 1 << register
            yield register - offset

    def _fits(self, web: Web, base: int) -> bool:
        return all(self._taken[base + offset].admits(column) for offset, column in web.columns.items())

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


def _joined(column: Column) -> Column:
    """Once no more webs will merge, only when a register is taken matters, and not what it holds."""
    joined = Column()
    for start, end, _ in column:
        joined.append((joined.pop()[0] if joined and joined[-1][1] == start else start, end, None))
    return joined
