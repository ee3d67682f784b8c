"""Replaces branches with guards.

A short branch is flattened: its arithmetic runs regardless, its effects get a guard and its results a select.
An `if` that ends the kernel becomes an exit for the lanes that would skip it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from .. import opcodes as k
from ..builder import Values
from ..ir import TRUE, Block, Function, Op, Value
from .rewriter import Rewriter

#: Up to this many ops cost less than diverging and joining again.
_MAX_FLATTENED_OPS = 10


def predicate(function: Function) -> Function:
    short: set[Op] = set()
    _cost(function.body, short)
    closing = set(_closing_branches(function.body, short))
    return _Flattener(function, short, closing).run() if short or closing else function


def _closing_branches(block: Block, short: set[Op]) -> Iterator[Op]:
    while last := next((op for op in reversed(block.ops) if op.code is not k.NOTE), None):
        if last.code is not k.IF or last.blocks[1].ops:
            return
        block = last.blocks[0]
        # A guarded load costs an instruction more, to zero its result.
        if last in short and not any(op.code is k.LOAD for op in block.walk()):
            return
        yield last


def _cost(block: Block, short: set[Op]) -> float:
    total = 0.0
    for op in block.ops:
        if op.blocks:
            cost = sum(_cost(child, short) for child in op.blocks) + len(op.results)
            if op.code is k.IF and cost <= _MAX_FLATTENED_OPS:
                short.add(op)
            total += cost + 1 if op in short else math.inf
        elif op.code is not k.NOTE:
            total += 1 if op.code.motion is k.FREE or op.code.is_guarded else math.inf
    return total


class _Flattener(Rewriter):
    def __init__(self, function: Function, short: set[Op], closing: set[Op]) -> None:
        super().__init__(function)
        self.short, self.closing = short, closing
        self.guard = TRUE

    def _under_guard(self, condition: Value) -> Value:
        if TRUE in (self.guard, condition):
            return condition if self.guard is TRUE else self.guard
        return self.b(k.AND, self.guard, condition)

    def rewrite(self, op: Op, args: Values) -> Values:
        if op.code.is_guarded:
            args = (self._under_guard(args[0]), *args[1:])
        if op in self.closing:
            self.b.emit(k.EXIT, (self.b(k.NOT, args[0]),))
            return self.copy(op.blocks[0])
        if op not in self.short:
            return super().rewrite(op, args)
        outer, (condition,), arms = self.guard, args, []
        for block, taken in zip(op.blocks, (condition, self.b(k.NOT, condition)), strict=True):
            self.guard = self._under_guard(taken)
            arms.append(self.copy(block))
            self.guard = outer
        return [self.b(k.SELECT, condition, *pair) for pair in zip(*arms, strict=True)]
