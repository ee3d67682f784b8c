"""Moves cheap arithmetic out of the loops that cannot change it.

Addresses are first split to let more of them go: `base + (fixed + moving) * step` becomes
`(base + fixed * step) + moving * step`. Accesses that move together then cost one addition each an iteration.
"""

from __future__ import annotations

from .. import opcodes as k
from ..builder import Values
from ..ir import Block, Function, Op, Value
from .rewriter import Rewriter


def hoist(function: Function) -> Function:
    hoister = _Hoister(function)
    return _Hoister(_Splitter(function, hoister.splits).run()).function if hoister.splits else function


class _Hoister:
    """Works in place. A value's level is the depth of the innermost loop that can change it."""

    def __init__(self, function: Function) -> None:
        self.function = function
        #: The fixed and the moving term of each address that is worth splitting.
        self.splits: dict[Op, tuple[Value, Value]] = {}
        self._levels: dict[Value, int] = {}
        #: For each loop that we are in, the ops before it.
        self._preheaders: list[list[Op]] = []
        self._block(function.body)

    def _block(self, block: Block) -> None:
        depth, kept = len(self._preheaders), list[Op]()
        self._levels.update(dict.fromkeys(block.params, depth))
        for op in block.ops:
            for child in op.blocks:
                self._preheaders += [kept] * (op.code is not k.IF)
                self._block(child)
                del self._preheaders[depth:]
            level = max(map(self._level, op.args), default=0) if op.code.motion is k.FREE else depth
            self._levels.update(dict.fromkeys(op.results, level))
            (kept if level == depth else self._preheaders[level]).append(op)
            # A sum may be taken apart only if it wraps as the address does.
            if op.code is k.ADDRESS and op.args[0].type is op.results[0].type and (terms := op.args[0].made_by(k.ADD)):
                fixed, moving = sorted(terms, key=self._level)
                if self._level(fixed) < level:
                    self.splits[op] = fixed, moving
        block.ops = kept

    def _level(self, value: Value) -> int:
        return self._levels.get(value, 0)


class _Splitter(Rewriter):
    def __init__(self, function: Function, splits: dict[Op, tuple[Value, Value]]) -> None:
        super().__init__(function)
        self.splits = splits

    def rewrite(self, op: Op, args: Values) -> Values:
        if op not in self.splits:
            return super().rewrite(op, args)
        (buffer, step), (fixed, moving) = op.attr, (self.renamed.get(term, term) for term in self.splits[op])
        return (self.b(k.ADD, self.b.address(buffer, fixed, step), self.b(k.MUL, moving, step)),)
