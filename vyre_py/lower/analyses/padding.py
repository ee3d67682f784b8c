"""Chooses the gaps in a shared buffer that end the most bank conflicts."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import NamedTuple

from .. import opcodes as k
from ..ir import Buffer, Function
from .lanes import Trace, Visit, accesses_of, lane_bytes
from .traffic import BANK_BYTES, ROW_BYTES, Cluster, phases, wavefronts, ways

#: Bounds the number of places in a row at which an access may start.
_LONGEST_ROW = 4096


class Padding(NamedTuple):
    """A gap after every row. Both are in bytes, and are powers of two."""

    row: int
    gap: int

    def place(self, offset: int) -> int:
        return offset + offset // self.row * self.gap


def choose_paddings(function: Function, buffers: Container[Buffer]) -> dict[Buffer, Padding]:
    visits: dict[Buffer, list[Visit]] = defaultdict(list)
    for visit in Trace(function, buffers).visits:
        visits[visit.access.buffer].append(visit)
    # Accesses that the trace found no lane for still get new addresses, so they count here.
    widest: dict[Buffer, int] = defaultdict(int)
    for op in function.body.walk():
        for access, address in accesses_of(op):
            step = address.op.attr[1] if address.op and address.op.code is k.ADDRESS else 0  # a view's may be wider
            widest[access.buffer] = max(widest[access.buffer], lane_bytes(op, access), step)
    chosen = {buffer: _choose(each, max(widest[buffer], buffer.element_size)) for buffer, each in visits.items()}
    return {buffer: padding for buffer, padding in chosen.items() if padding}


def _choose(visits: Sequence[Visit], widest: int) -> Padding | None:
    """No phase may get slower, and the wavefronts saved must pay for the arithmetic that every access gains."""
    served: list[tuple[Cluster, Visit]] = []
    for visit in visits:
        if (found := phases(visit)) is None:
            return None
        served += ((phase, visit) for phase in found)
    strides = {math.gcd(*phase.offsets) for phase, visit in served if ways(phase, visit.size)[0] > 1}
    best, most = None, sum(visit.times for _, visit in served) - 1
    for row in sorted({min(max(stride & -stride, ROW_BYTES), _LONGEST_ROW) for stride in strides}, reverse=True):
        padding = Padding(row, max(widest, BANK_BYTES))
        gains = [_gain(phase, visit.size, padding) * visit.times for phase, visit in served]
        if min(gains) >= 0 and sum(gains) > most:
            best, most = padding, sum(gains)
    return best


def _gain(phase: Cluster, size: int, padding: Padding) -> int:
    """The wavefronts that are certainly saved, wherever in a row the phase starts."""
    return ways(phase, size)[0] - _padded_ways(phase.offsets, phase.starts(padding.row, size), size, padding)


@functools.lru_cache(maxsize=256)
def _padded_ways(offsets: tuple[int, ...], starts: range, size: int, padding: Padding) -> int:
    return max(wavefronts([padding.place(start + offset) for offset in offsets], size) for start in starts)
