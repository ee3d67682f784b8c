"""A change of layout within a subgroup, with no shared memory. RDNA3 needs it between one matmul and the next."""

from __future__ import annotations

from .layouts import Layout, Offset, moved
from .registers import Element, Part, halves, packed
from .threads import Threads


def exchanged_bit(source: Layout, wanted: Layout, lane_bits: int) -> int | None:
    """If all that differs is that two lanes, which hold alternate elements, should each hold both: which two."""
    bits = [bit for bit, (own, other) in enumerate(zip(source, wanted, strict=True)) if own != other]
    if len(bits) != 1 or bits[0] >= lane_bits or wanted[bits[0]]:
        return None
    step = source[bits[0]]
    return bits[0] if step and step.distance == 1 and step._replace(distance=2) not in source else None


def exchanged(threads: Threads, part: Part, layout: Layout, bit: int) -> Part:
    """The elements have 16 bits, and travel in pairs."""
    builder, step = threads.builder, part.layout[bit]
    assert step
    axis, is_odd = step.axis, threads.once(("has bit", bit), lambda: threads.number & 1 << bit != 0)

    def make(offset: Offset) -> dict[Offset, Element]:
        first = moved(offset, axis, -(offset[axis] % 4))
        second = moved(first, axis, 2) if first[axis] + 2 < part.shape[axis] else first
        own = packed(threads, part.element(first), part.element(second))
        other = builder.shuffle(own, threads.partner(bit))
        elements = halves([builder.select(is_odd, other, own), builder.select(is_odd, own, other)])
        return {moved(first, axis, at): each for at, each in zip((0, 2, 1, 3), elements, strict=True)}

    return Part(layout, part.shape, part.type, make, [part])
