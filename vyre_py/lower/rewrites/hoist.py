"""Moves out of each loop what it cannot change.

Cheap arithmetic goes from anywhere in it. Dear arithmetic and loads go only if every lane that comes to the loop would
have done them.
"""

from __future__ import annotations

from .. import opcodes as k
from ..analyses.effects import EffectMap
from ..analyses.ranges import result_range
from ..ir import Block, Function, Op, Value


def hoist(function: Function) -> Function:
    _Hoister(function).visit(function.body, 0)
    return function


class _Hoister:
    """Works in place. A value's level is the depth of the innermost loop that it is computed in."""

    def __init__(self, function: Function) -> None:
        self.function, self.effects = function, EffectMap(function)
        self.levels: dict[Value, int] = {}
        #: The loops that we are in, each with the ops before it.
        self.loops: list[tuple[Op, list[Op]]] = []

    def visit(self, block: Block, certain: int) -> None:
        """Every lane that gets as far as the loop at depth `certain` comes here too."""
        depth, kept, levels = len(self.loops), list[Op](), self.levels
        levels.update(dict.fromkeys(block.params, depth))
        for op in block.ops:
            if op.code is k.IF:
                for child in op.blocks:
                    self.visit(child, depth)
            elif op.blocks:
                self.loops.append((op, kept))
                always_runs = op.code is k.LOOP or op.args[0].range.high < op.args[1].range.low
                self.visit(op.blocks[0], certain if always_runs else depth + 1)
                self.loops.pop()
            if not depth:
                kept.append(op)
                continue
            level = self._level_for(op, certain, depth)
            levels.update(dict.fromkeys(op.results, level))
            if level < depth:
                self._forget_conditions(op)
            (kept if level == depth else self.loops[level][1]).append(op)
            if (op.blocks or op.code is k.EXIT) and self.effects[op].exits:
                certain = depth
        block.ops = kept

    def _level_for(self, op: Op, certain: int, depth: int) -> int:
        motion = op.code.motion
        if motion is not k.FREE and motion is not k.PURE and op.code is not k.LOAD:
            return depth
        level = max([self.levels.get(arg, 0) for arg in op.args], default=0)
        if motion is k.FREE:
            return level
        level, reads = max(level, certain), self.effects[op].reads
        while reads and level < depth and self.effects[self.loops[level][0]].writes & reads:
            level += 1
        return level

    def _forget_conditions(self, op: Op) -> None:
        if op.code is not k.LOAD:
            (result,) = op.results
            known = result_range(self.function, op.code, op.attr, result.type, [arg.range for arg in op.args])
            result.range = known or result.type.everything
