"""One thread's part of a tile.

An element is computed when it is first asked for. A chain of arithmetic so runs to its end on one element before it
starts on the next, and only what a later op needs whole stays in registers.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ...descriptor import BinOp
from ...dsl.dtypes import DType, boolean, u8, u16, u32
from ...dsl.values import Value, convert
from .layouts import Layout, Offset, Shape, offsets
from .threads import Threads

#: A longer chain of elements that wait for each other is computed at once, to bound the recursion.
_MAX_WAITING = 40


class Half(NamedTuple):
    """A 16-bit element that is still packed, as matrix instructions take it."""

    word: Value
    is_high: bool


Element: TypeAlias = Value | Half


class Part:
    def __init__(
        self,
        layout: Layout,
        shape: Shape,
        dtype: DType,
        make: Callable[[Offset], Mapping[Offset, Element]],
        sources: Sequence[Part] = (),
    ) -> None:
        """`make` gives the element that it is asked for, and any that come with it."""
        self.layout, self.shape, self.type, self._make = layout, shape, dtype, make
        self._elements: dict[Offset, Element] = {}
        self._waiting: int = 1 + max((each._waiting for each in sources), default=0)
        if self._waiting > _MAX_WAITING:
            self.compute()

    @property
    def offsets(self) -> list[Offset]:
        return offsets(self.layout, self.shape)

    def element(self, offset: Offset) -> Element:
        if offset not in self._elements:
            self._elements.update(self._make(offset))
        return self._elements[offset]

    def __getitem__(self, offset: Offset) -> Value:
        found = self._elements.get(offset)
        return found if isinstance(found, Value) else unpacked(self.element(offset), self.type)

    def compute(self) -> Part:
        """Needed before a loop or a branch, whose values do not outlive it."""
        for offset in self.offsets:
            self.element(offset)
        self._waiting = 0
        return self


def unpacked(element: Element, dtype: DType) -> Value:
    if isinstance(element, Value):
        return element
    return u16(element.word >> 16 if element.is_high else element.word).bitcast(dtype)


def halves(words: Sequence[Value]) -> list[Element]:
    return [Half(word, is_high) for word in words for is_high in (False, True)]


def packed(threads: Threads, low: Element, high: Element) -> Value:
    combine = threads.combine
    if isinstance(low, Half) and isinstance(high, Half):
        if low.word is high.word and high.is_high > low.is_high:
            return low.word
        if low.is_high and high.is_high:
            return combine(BinOp.BitOr, combine(BinOp.Shr, low.word, 16), combine(BinOp.BitAnd, high.word, 0xFFFF_0000))
        if not low.is_high and not high.is_high:
            return combine(BinOp.BitOr, combine(BinOp.BitAnd, low.word, 0xFFFF), combine(BinOp.Shl, high.word, 16))
    return threads.pair(unpacked(low, u16).bitcast(u16), unpacked(high, u16).bitcast(u16))


def stored_type(dtype: DType) -> DType:
    return u8 if dtype is boolean else dtype


def for_storing(threads: Threads, elements: Sequence[Element], dtype: DType) -> list[Value]:
    if len(elements) > 1 and all(isinstance(each, Half) for each in elements):
        return [packed(threads, low, high) for low, high in zip(elements[::2], elements[1::2], strict=True)]
    return [convert(unpacked(each, dtype), stored_type(dtype)) for each in elements]


def from_storage(values: Sequence[Value], dtype: DType) -> list[Element]:
    """`values` are of the stored type, or are words that hold two elements each."""
    if dtype.bits == 16 and values[0].type is u32:
        return halves(values)
    return [convert(value, dtype) for value in values]
