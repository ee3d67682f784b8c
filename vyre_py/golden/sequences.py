"""A longest common subsequence. `difflib` is quadratic on lines as repetitive as assembly's, and not minimal."""

from __future__ import annotations

from collections.abc import Sequence

#: An index into the old sequence, and one into the new.
Pair = tuple[int, int]

#: After this many edits the search settles for the path that has got furthest, and starts afresh from there.
_PATIENCE = 256


def common_subsequence(old: Sequence[str], new: Sequence[str]) -> list[Pair]:
    """Each run of matches is as late as it can be: an inserted line comes before any others like it."""
    old, new = old[::-1], new[::-1]
    pairs: list[Pair] = []
    i = j = 0
    while i < len(old) and j < len(new):
        i, j = _advance(old, new, i, j, pairs)
    return [(len(old) - 1 - i, len(new) - 1 - j) for i, j in reversed(pairs)]


def _advance(old: Sequence[str], new: Sequence[str], i: int, j: int, pairs: list[Pair]) -> Pair:
    """Myers's search. Round d holds, for each diagonal, the furthest that d edits reach and the run that ends there."""
    rounds: list[dict[int, tuple[int, int, int]]] = []
    entries = {j - i: (i, j - i)}
    while True:
        reached = {}
        for shift, (start, came_from) in entries.items():
            end, limit = start, min(len(old), len(new) - shift)
            while end < limit and old[end] == new[end + shift]:
                end += 1
            reached[shift] = start, end, came_from
        rounds.append(reached)
        if len(rounds) > _PATIENCE or reached.get(len(new) - len(old), (0, -1))[1] == len(old):
            break
        entries = {}
        for shift, (_, end, _) in reached.items():
            for step, start in ((shift - 1, end + 1), (shift + 1, end)):  # drop an old line, or a new one
                if start <= len(old) and start + step <= len(new) and start > entries.get(step, (-1, 0))[0]:
                    entries[step] = start, shift

    shift = max(reached, key=lambda each: 2 * reached[each][1] + each)
    stop = reached[shift][1], reached[shift][1] + shift
    found: list[Pair] = []
    for reached in reversed(rounds):
        start, end, came_from = reached[shift]
        found += ((line, line + shift) for line in reversed(range(start, end)))
        shift = came_from
    pairs += reversed(found)
    return stop
