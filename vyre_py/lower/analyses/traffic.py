"""What a visit costs: sectors of global memory, and wavefronts of shared memory's banks."""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from .forms import Form, Mask, Spread, widen
from .lanes import Visit

SECTOR_BYTES = 32
BANKS, BANK_BYTES = 32, 4
ROW_BYTES = BANKS * BANK_BYTES


class Cluster(NamedTuple):
    """Lanes whose addresses lie a known distance apart."""

    #: Of each lane in order, from the first one's address.
    offsets: tuple[int, ...]
    #: That address is `start` plus some multiple of `step`.
    start: int
    step: int

    def starts(self, period: int, size: int) -> range:
        """Each value that the first address can have, modulo `period`. An access is aligned to its size."""
        step = math.gcd(self.step, period)
        return range(self.start % step, period, step) if step >= size else range(0, period, size)


#: The lanes that the hardware serves together.
Request = tuple[Cluster, ...]


def requests(visit: Visit, width: int) -> tuple[Request, ...] | None:
    """For each run of `width` lanes that has an active one. None if their addresses cannot be compared."""
    return _requests(visit.address, visit.active, width)


@functools.lru_cache(maxsize=64)
def _requests(address: Form, active: Mask, width: int) -> tuple[Request, ...] | None:
    threads = active.bit_length()
    known, step = widen(address.known, threads), address.step
    factors = [factor for _, factor in address.terms if len(factor) > 1]
    is_obscure = any(symbol.spread >= Spread.LANE for symbol, _ in address.terms)
    found = []
    for first in range(0, threads, width):
        bits = active >> first & (1 << width) - 1
        lanes = [first + lane for lane in range(width) if bits >> lane & 1]
        if is_obscure and len(lanes) > 1:
            return None
        clusters: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for lane in lanes:
            clusters[tuple([factor[lane] for factor in factors]) if factors else ()].append(known[lane])
        if lanes:
            found.append(tuple(Cluster(tuple([at - c[0] for at in c]), c[0], step) for c in clusters.values()))
    return tuple(found)


def sectors(request: Request, size: int) -> int:
    """The most that it can touch, in a buffer that starts on a sector."""
    return sum(_sectors(cluster.offsets, cluster.starts(SECTOR_BYTES, size)) for cluster in request)


@functools.lru_cache(maxsize=256)
def _sectors(offsets: tuple[int, ...], starts: range) -> int:
    return max(len({(start + offset) // SECTOR_BYTES for offset in offsets}) for start in starts)


def sectors_to_hold(size: int) -> int:
    return -(-size // SECTOR_BYTES)


def phases(visit: Visit) -> list[Cluster] | None:
    """Shared memory serves as many lanes at once as can fill a row of banks. None if some distance is unknown."""
    found = requests(visit, ROW_BYTES // max(visit.size, BANK_BYTES))
    return None if found is None or any(len(each) > 1 for each in found) else [cluster for (cluster,) in found]


def wavefronts(addresses: Iterable[int], size: int) -> int:
    """The distinct words in the busiest bank."""
    unit = max(size, BANK_BYTES)
    return max(Counter([word % (ROW_BYTES // unit) for word in {at // unit for at in addresses}]).values())


def ways(phase: Cluster, size: int) -> tuple[int, int]:
    """The fewest and the most wavefronts that it can take."""
    return _ways(phase.offsets, phase.starts(max(size, BANK_BYTES), size), size)


@functools.lru_cache(maxsize=256)
def _ways(offsets: tuple[int, ...], starts: range, size: int) -> tuple[int, int]:
    counts = [wavefronts([start + offset for offset in offsets], size) for start in starts]
    return min(counts), max(counts)
