"""Webs: sets of live intervals that are given registers together.

A web has a column for each of its consecutive registers. A column's spans may overlap only where they hold one value.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from operator import itemgetter

from .machine import RegisterClass, VReg

#: [start, end) and the value held.
Span = tuple[int, int, VReg | None]

_START, _END = itemgetter(0), itemgetter(1)


class Column(list[Span]):
    """Disjoint spans, ascending."""

    __slots__ = ()

    def admits(self, spans: Iterable[Span]) -> bool:
        for start, end, value in spans:
            index = bisect_right(self, start, key=_END)
            while index < len(self) and self[index][0] < end:
                if value is None or self[index][2] is not value:
                    return False
                index += 1
        return True

    def add(self, spans: Iterable[Span]) -> None:
        for start, end, value in spans:
            if not self or self[-1][1] <= start:
                self.append((start, end, value))
                continue
            first, last = bisect_right(self, start, key=_END), bisect_left(self, end, key=_START)
            if first < last:
                start, end = min(start, self[first][0]), max(end, self[last - 1][1])
            self[first:last] = [(start, end, value)]


class Web:
    """A node of a union-find forest. Only a root's columns and demands are current."""

    __slots__ = ("align", "base", "columns", "fixed", "offset", "parent", "phase", "regclass", "size", "wish")

    def __init__(self, regclass: RegisterClass, width: int = 1, align: int = 1, fixed: int | None = None) -> None:
        self.regclass = regclass
        self.columns = {0: Column()} if width == 1 else {offset: Column() for offset in range(width)}
        #: Column 0's register must equal `fixed`, and equal `phase` modulo `align`.
        self.align, self.phase, self.fixed = align, 0, fixed
        self.parent: Web | None = None
        self.offset = 0
        self.size = width
        #: Column 0's register, once assigned.
        self.base = -1
        #: A base that would save a copy to or from a fixed register.
        self.wish: int | None = None

    def root(self) -> tuple[Web, int]:
        """The web that this one is part of, and which of its columns is this one's first."""
        web, offset = self, 0
        while web.parent:
            web, offset = web.parent, offset + web.offset
        return web, offset

    def register(self, column: int = 0) -> int:
        web = self
        while web.parent:
            web, column = web.parent, column + web.offset
        return web.base + column

    def allows(self, base: int, limit: int | None) -> bool:
        is_inside = base + min(self.columns) >= 0 and (limit is None or base + max(self.columns) < limit)
        return is_inside and base % self.align == self.phase and self.fixed in (None, base)


#: One register of a web.
Place = tuple[Web, int]

#: Chains of overlapping tuples could otherwise merge into a web too wide to place.
_MAX_WIDTH = 32


def try_merge(one: Place, other: Place) -> None:
    """Makes two places the same register, if that breaks no demand and overlaps no two values."""
    (big, big_offset), (small, small_offset) = one[0].root(), other[0].root()
    shift = big_offset + one[1] - small_offset - other[1]  # where the small web's column 0 would lie in the big one
    if big is small:
        return
    if big.size < small.size:
        big, small, shift = small, big, -shift
    # A fixed register is wanted for a moment only; tying a long life to it could block another such demand.
    if big.fixed is not None:
        small.wish = big.fixed + shift
    if small.fixed is not None:
        big.wish = small.fixed - shift
    if big.fixed is not None or small.fixed is not None:
        return
    if (big.phase + shift - small.phase) % min(big.align, small.align):
        return
    columns, is_wider = big.columns, False
    for offset, column in small.columns.items():
        if offset + shift not in columns:
            is_wider = True
        elif not columns[offset + shift].admits(column):
            return
    if is_wider:
        offsets = [*columns, *(offset + shift for offset in small.columns)]
        if max(offsets) - min(offsets) >= max(_MAX_WIDTH, len(columns)):
            return
    for offset, column in small.columns.items():
        if offset + shift in columns:
            columns[offset + shift].add(column)
        else:
            columns[offset + shift] = column
    if small.align > big.align:
        big.align, big.phase = small.align, (small.phase - shift) % small.align
    if big.wish is None and small.wish is not None:
        big.wish = small.wish - shift
    big.size += small.size
    small.parent, small.offset = big, shift
