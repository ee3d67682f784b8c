"""Which thread holds which element of a tile.

Each bit of a thread's number, lowest first, moves it by a power of two along one axis, or nowhere: threads that differ
only in such a bit hold copies. A thread keeps the elements that the other bits of a position reach. Where one of
those lies, counted from the thread's first, is its offset.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

Shape: TypeAlias = tuple[int, ...]
Offset: TypeAlias = tuple[int, ...]


class Step(NamedTuple):
    axis: int
    distance: int


Layout: TypeAlias = tuple[Step | None, ...]

WIDEST_ACCESS = 16


def padded(length: int) -> int:
    """The next power of two."""
    return 1 << (length - 1).bit_length()


def lowest_bit(number: int) -> int:
    """The largest power of two that divides it. For zero, one larger than any that matters."""
    return number & -number or 1 << 32


def steps(axis: int, start: int, stop: int) -> list[Step]:
    """By each power of two from `start` up to below `stop`."""
    return [Step(axis, 1 << bit) for bit in range(start.bit_length() - 1, (stop - 1).bit_length())]


def clipped(layout: Iterable[Step | None], shape: Shape) -> Layout:
    """A step that would leave the tile makes a copy."""
    return tuple(step if step and step.distance < shape[step.axis] else None for step in layout)


def renumbered(layout: Layout, axes: Sequence[int | None]) -> Layout:
    """With each axis under the number that `axes` gives it. Steps along one that has none make copies."""
    return tuple(
        None if step is None or (axis := axes[step.axis]) is None else Step(axis, step.distance) for step in layout
    )


def inverse(axes: Sequence[int | None], rank: int) -> list[int | None]:
    return [axes.index(axis) if axis in axes else None for axis in range(rank)]


def filled(order: Iterable[Step], bits: int) -> Layout:
    return tuple(itertools.islice(itertools.chain(order, itertools.repeat(None)), bits))


def blocked(shape: Shape, fast: int, vector: int, bits: int) -> Layout:
    """Each thread has `vector` neighbours along the fast axis, and the next thread has the next."""
    if not shape:
        return filled((), bits)
    others = (step for axis in reversed(range(len(shape))) if axis != fast for step in steps(axis, 1, shape[axis]))
    return filled((*steps(fast, vector, shape[fast]), *others), bits)


def reach(layout: Layout, axis: int) -> int:
    """The bits of a position that threads decide, which is also the furthest that one starts."""
    return sum(step.distance for step in layout if step and step.axis == axis)


def own_positions(layout: Layout, axis: int, length: int) -> list[int]:
    positions, taken = [0], reach(layout, axis)
    for step in steps(axis, 1, length):
        if not step.distance & taken:
            positions += [each + step.distance for each in positions if each + step.distance < length]
    return positions


def offsets(layout: Layout, shape: Shape) -> list[Offset]:
    return list(itertools.product(*(own_positions(layout, axis, length) for axis, length in enumerate(shape))))


def moved(offset: Offset, axis: int, distance: int) -> Offset:
    return (*offset[:axis], offset[axis] + distance, *offset[axis + 1 :])


def own_run(layout: Layout, axis: int, length: int) -> int:
    """How many neighbours along the axis one thread holds."""
    return min(lowest_bit(reach(layout, axis)), padded(length))


def subgroup_run(lanes: Layout, axis: int, vector: int) -> int:
    """How many neighbours along the axis these lanes touch, if each touches `vector`."""
    while Step(axis, vector) in lanes:
        vector *= 2
    return vector


def copy_bits(layout: Layout) -> int:
    return sum(1 << bit for bit, step in enumerate(layout) if step is None)
