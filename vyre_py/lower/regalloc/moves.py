"""Turns a parallel copy into moves that are done one at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping


def sequence(sources: Mapping[int, int], spare: Callable[[], int]) -> list[tuple[int, int]]:
    """(destination, source) pairs that give each key of `sources` the old contents of its value.

    `spare` is asked for a free register only if the copies form a cycle.
    """
    pending = {destination: source for destination, source in sources.items() if destination != source}
    readers = Counter(pending.values())
    moves = []
    for destination in list(pending):
        # Writing a register may free its source to be written in turn.
        while destination in pending and not readers[destination]:
            source = pending.pop(destination)
            moves.append((destination, source))
            readers[source] -= 1
            destination = source
    while pending:  # only cycles are left
        first = destination = next(iter(pending))
        saved = spare()
        moves.append((saved, first))
        while (source := pending.pop(destination)) != first:
            moves.append((destination, source))
            destination = source
        moves.append((destination, saved))
    return moves
