"""The range of a value that a counted loop carries, from how one iteration can change it."""

from __future__ import annotations

from collections.abc import Iterator

from .. import opcodes as k
from ..ir import Range, Value
from .ranges import TRANSFERS, make_range, union

_REACH = 5


def carried_range(param: Value, start: Range, following: Value, trips: int) -> tuple[Range, Range]:
    """Its range in the body and after the loop, which runs at most `trips` times.

    An iteration either adds to it or sets it afresh. So it is what it was last set to, plus some additions.
    """
    type_, step, alignment = param.type, 0, param.type.mask + 1
    for is_addition, change in _changes(param, following, _REACH):
        if is_addition:
            step, alignment = max(step, change.high), min(alignment, change.alignment)
        else:
            start = union(type_, start, change)
    zeros = min(start.alignment, alignment) - 1 if step else start.zeros
    inside, after = (make_range(type_, start.low, start.high + step * times, zeros) for times in (trips - 1, trips))
    return inside, after


def _changes(param: Value, value: Value, reach: int) -> Iterator[tuple[bool, Range]]:
    """For each way to the value: whether it is the parameter plus something, and that something or else itself."""
    op = value.op
    if value is param:
        yield True, Range(0, 0, param.type.mask)
    elif op and reach and op.code is k.SELECT:
        for choice in op.args[1:]:
            yield from _changes(param, choice, reach - 1)
    elif op and reach and op.code is k.IF:
        position = op.results.index(value)
        for block in op.blocks:
            yield from _changes(param, block.yields[position], reach - 1)
    elif op and reach and op.code is k.ADD:
        carried, added = op.args[::-1] if op.args[1] is param else op.args
        for is_addition, change in _changes(param, carried, reach - 1):
            yield is_addition, TRANSFERS[k.ADD](value.type, change, added.range) or value.type.everything
    else:
        yield False, value.range
