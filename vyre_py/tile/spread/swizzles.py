"""Where a tile's elements lie in shared memory, such that the accesses planned for it have no bank conflicts.

An element's byte is the xor of one image for each set bit of its position. The images start as those of a dense array.
Each that lies beyond the first row of banks then also flips whichever bank bits set it apart from its neighbours.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .layouts import WIDEST_ACCESS, Layout, Offset, Shape, Step, own_run, steps

_BANK_BYTES, _ROW_BYTES = 4, 128


class Pattern(NamedTuple):
    """How the lanes of one instruction touch a tile."""

    lanes: Layout
    #: For each lane.
    size: int

    @property
    def unit(self) -> int:
        return max(self.size, _BANK_BYTES)

    @property
    def phase(self) -> Layout:
        """The lanes that are served together."""
        return self.lanes[: (_ROW_BYTES // self.unit).bit_length() - 1]


class Swizzle(NamedTuple):
    images: dict[Step, int]
    fast: int
    item_size: int
    #: The most bytes that are sure to lie together.
    widest: int

    @property
    def size(self) -> int:
        return self.item_size << len(self.images)

    def place(self, offset: Offset) -> int:
        byte = 0
        for (axis, distance), image in self.images.items():
            if offset[axis] & distance:
                byte ^= image
        return byte


def vector_pattern(layout: Layout, shape: Shape, fast: int, item_size: int, most: int = WIDEST_ACCESS) -> Pattern:
    return Pattern(layout, min(own_run(layout, fast, shape[fast]) * item_size, most))


def swizzle(shape: Shape, fast: int, item_size: int, patterns: Sequence[Pattern], *, may_narrow: bool) -> Swizzle:
    """Accesses of half the width give twice as many places to flip to. They are chosen if that ends the conflicts."""
    wide = _solve(shape, fast, item_size, patterns, WIDEST_ACCESS)
    if not may_narrow or _is_free_of_conflicts(wide, patterns):
        return wide
    patterns = [Pattern(each.lanes, min(each.size, WIDEST_ACCESS // 2)) for each in patterns]
    narrow = _solve(shape, fast, item_size, patterns, WIDEST_ACCESS // 2)
    return narrow if _is_free_of_conflicts(narrow, patterns) else wide


def _is_free_of_conflicts(arranged: Swizzle, patterns: Sequence[Pattern]) -> bool:
    images = arranged.images
    return all(
        _banks(each, images) == _rank(images.get(step, 0) // each.unit for step in each.phase if step)
        for each in patterns
    )


def _solve(shape: Shape, fast: int, item_size: int, patterns: Sequence[Pattern], widest: int) -> Swizzle:
    axes = [fast, *(axis for axis in reversed(range(len(shape))) if axis != fast)]
    order = (step for axis in axes for step in steps(axis, 1, shape[axis]))
    images = {step: item_size << bit for bit, step in enumerate(order)}
    settled = {step: image for step, image in images.items() if image < _ROW_BYTES}
    flips = range(0, _ROW_BYTES, max(each.unit for each in patterns))
    for step, image in images.items():
        if step not in settled:
            users = [each for each in patterns if step in each.phase]
            ranks = [sum(_banks(each, {**settled, step: flip}) for each in users) for flip in flips]
            settled[step] = image | flips[ranks.index(max(ranks))]
    return Swizzle(settled, fast, item_size, widest)


def _banks(pattern: Pattern, images: dict[Step, int]) -> int:
    """The base-2 logarithm of how many different banks a phase starts in."""
    return _rank(images.get(step, 0) % _ROW_BYTES // pattern.unit for step in pattern.phase if step)


def _rank(vectors: Iterable[int]) -> int:
    basis: list[int] = []
    for vector in vectors:
        for known in basis:
            vector = min(vector, vector ^ known)
        basis += [vector] * bool(vector)
    return len(basis)
