"""A tile in shared memory: writing it from one layout, and reading it in another."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ...dsl.dtypes import DType, u32
from ...dsl.values import Value
from .layouts import WIDEST_ACCESS, Layout, Offset, Shape, Step, moved, offsets, padded
from .registers import Element, Part, for_storing, from_storage, halves, stored_type
from .scratch import Scratch
from .swizzles import Pattern, Swizzle, swizzle, vector_pattern
from .threads import Threads
from .windows import Access

_MATRIX_ROWS = 8


@dataclass(slots=True)
class Staged:
    """It is padded to powers of two, and every byte is written, so that no read needs a test."""

    threads: Threads
    scratch: Scratch
    shape: Shape
    type: DType
    swizzle: Swizzle
    start: int
    #: A further distance, where the tile moves through a ring.
    slot: Value | None = None
    _bases: dict[tuple[Layout, int], Value] = field(default_factory=dict)

    def in_slot(self, slot: Value | int) -> Staged:
        if isinstance(slot, int):
            return replace(self, start=self.start + slot, _bases={})
        return replace(self, slot=slot, _bases={})

    def _index(self, layout: Layout, offset: Offset) -> Value:
        """Of the offset's bits, only those that threads also flip need an xor. The rest are a constant to add."""
        images, byte = [self.swizzle.images[step] if step else 0 for step in layout], self.swizzle.place(offset)
        shared = 0
        for image in images:
            shared |= image & byte
        if (layout, shared) not in self._bases:
            base = self.threads.linear(images, shared)
            self._bases[layout, shared] = base if self.slot is None else base + self.slot
        return self.threads.plus(self._bases[layout, shared], self.start + byte - shared)

    def _vectors(self, layout: Layout, count: int) -> list[Offset]:
        whole = tuple(map(padded, self.shape))
        return [each for each in offsets(layout, whole) if each[self.swizzle.fast] % count == 0]

    def _count(self, layout: Layout) -> int:
        fast, size = self.swizzle.fast, self.swizzle.item_size
        return vector_pattern(layout, self.shape, fast, size, self.swizzle.widest).size // size

    def _exists(self, offset: Offset) -> bool:
        return all(at < length for at, length in zip(offset, self.shape, strict=True))

    def write(self, part: Part) -> None:
        count, fast, original = self._count(part.layout), self.swizzle.fast, self.threads.is_original(part.layout)
        for first in self._vectors(part.layout, count):
            members = (moved(first, fast, step) for step in range(count))
            elements = [part.element(at) if self._exists(at) else self.threads.constant(0, self.type) for at in members]
            index, values = self._index(part.layout, first), for_storing(self.threads, elements, self.type)
            with self.threads.guarded(original):
                self.scratch.buffer.store(index, values)

    def copy(self, access: Access) -> None:
        """Starts it, without passing through registers."""
        layout, size = access.layout, access.vector * self.swizzle.item_size
        for first in self._vectors(layout, access.vector):
            places = self.scratch.buffer, self._index(layout, first), access.buffer, access.index(first)
            guard = access.guard(first)
            with self.threads.guarded(self.threads.is_original(layout)):
                self.threads.builder.copy_async(*places, size=size, enabled=True if guard is None else guard)

    def read(self, layout: Layout, *, as_words: bool = False) -> Part:
        count, fast = self._count(layout), self.swizzle.fast
        loaded, dtype = (count // 2, u32) if as_words and count > 1 else (count, stored_type(self.type))

        def make(offset: Offset) -> dict[Offset, Element]:
            first = moved(offset, fast, -(offset[fast] % count))
            values = self.scratch.buffer.load(self._index(layout, first), loaded, type=dtype)
            return {moved(first, fast, step): each for step, each in enumerate(from_storage(values, self.type))}

        return Part(layout, self.shape, self.type, make)

    def read_matrices(self, layout: Layout, depth_axis: int, order: tuple[int, int]) -> Part:
        """By `ldmatrix`, up to four 8 x 8 blocks at a time. `order` has the operand's first axis, and its second."""
        steps = (Step(axis, _MATRIX_ROWS << bit) for bit in range(4) for axis in order)
        blocks = [step for step in steps if step in self.swizzle.images and step not in layout][:2]
        rows = (*matrix_pattern(self.swizzle.fast).lanes, *blocks, None, None)[:5] + layout[5:]

        def make(offset: Offset) -> dict[Offset, Element]:
            first = list(offset)
            for axis, distance in (Step(depth_axis, 1), *blocks):
                first[axis] &= ~distance
            members = [tuple(first)]
            for axis, distance in (Step(depth_axis, 1), *blocks):
                members += [moved(each, axis, distance) for each in members]
            index, is_across = self._index(rows, members[0]), self.swizzle.fast != depth_axis
            words = self.scratch.buffer.load_matrix(index, 1 << len(blocks), transpose=is_across)
            return dict(zip(members, halves(words), strict=True))

        return Part(layout, self.shape, self.type, make)


def matrix_pattern(fast: int) -> Pattern:
    return Pattern(tuple(Step(1 - fast, distance) for distance in (1, 2, 4)), WIDEST_ACCESS)


def suits_matrix_loads(shape: Shape) -> bool:
    return min(map(padded, shape)) >= _MATRIX_ROWS


def converted(threads: Threads, scratch: Scratch, part: Part, layout: Layout) -> Part:
    """The same tile in another layout. It is read when it is first needed, so that several may share a barrier."""
    shape, size = part.shape, max(part.type.bits // 8, 1)

    def patterns(fast: int) -> list[Pattern]:
        return [vector_pattern(each, shape, fast, size) for each in (part.layout, layout)]

    fast = max(reversed(range(len(shape))), key=lambda axis: sum(each.size for each in patterns(axis)))
    arranged = swizzle(shape, fast, size, patterns(fast), may_narrow=True)
    place = scratch.take(arranged.size)
    staged = Staged(threads, scratch, shape, part.type, arranged, place.start)
    staged.write(part)
    scratch.wrote(place)

    def make(offset: Offset) -> dict[Offset, Element]:
        scratch.await_writes(place)
        read = staged.read(layout, as_words=size == 2)
        elements = {each: read.element(each) for each in read.offsets}
        scratch.give_back(place)
        return elements

    return Part(layout, shape, part.type, make)
