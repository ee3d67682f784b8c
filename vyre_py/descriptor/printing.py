"""The log that `Print` appends to and a launch reads, on any device. It holds numbers; the host has the text.

Word 0 counts the lines, even those that found no room. Records of one size start at word `FIRST_RECORD`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .resolved import Node
from .value_types import ValueType

LOG_WORDS, FIRST_RECORD = 1 << 18, 4
#: How a record starts. Its values follow, in one word each or, low word first, in two.
RECORD_HEAD = ("format", "workgroup_x", "workgroup_y", "workgroup_z", "local_index")


class PrintFormat(NamedTuple):
    texts: tuple[str, ...]
    types: tuple[ValueType, ...]


def format_of(node: Node) -> PrintFormat:
    return PrintFormat(node.kind.texts, tuple(node.arg_types))


def word_count(type_: ValueType) -> int:
    return 2 if type_.bits == 64 else 1


def record_words(formats: Sequence[PrintFormat]) -> int:
    return len(RECORD_HEAD) + max(sum(map(word_count, each.types)) for each in formats)


def capacity(formats: Sequence[PrintFormat]) -> int:
    """In lines."""
    return (LOG_WORDS - FIRST_RECORD) // record_words(formats)
