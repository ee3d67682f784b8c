"""The one way that passes change a function: copy it, op by op, into a new one."""

from __future__ import annotations

from collections.abc import Container
from functools import partial
from typing import ClassVar

from .. import opcodes as k
from ..builder import Builder, Values
from ..ir import Block, Function, Op, Opcode, Value
from .simplify import Simplifier


class Rewriter:
    """Copies. A pass overrides `rewrite` for the ops that it cares about."""

    #: Those ops, for a pass that names them. Others whose operands are unchanged then take a quicker way.
    OPCODES: ClassVar[Container[Opcode] | None] = None

    def __init__(self, function: Function) -> None:
        self.old = function
        self.b = Simplifier(function) if function.options.optimize else Builder(function)
        #: The new value for each old one. Constants stand for themselves.
        self.renamed: dict[Value, Value] = {}
        #: Whether an op with unchanged operands is taken over as it is, which is far quicker than making it again.
        self.keeps_ops = True

    def run(self) -> Function:
        self.copy(self.old.body)
        return self.b.function

    def copy(self, block: Block, *params: Value) -> Values:
        """Copies a block's ops into the one being built, and returns its yields."""
        renamed, b, source = self.renamed, self.b, self.b.source
        for old, new in zip(block.params, params, strict=True):
            renamed[old] = new
            b.learn(new, old.range)
        current, new_for, rewrite, is_unchanged = b.current, renamed.get, self.rewrite, renamed.keys().isdisjoint
        own = self.OPCODES if self.keeps_ops else None
        for op in block.ops:
            b.source = op.source
            is_passed = own is not None and op.code not in own and not op.blocks and is_unchanged(op.args)
            results = b.keep(op) if is_passed else rewrite(op, [*map(new_for, op.args, op.args)])
            if current.always_exits:
                return [b.const(value.type, 0) for value in block.yields]
            if results is not op.results:
                renamed.update(zip(op.results, results, strict=True))
        b.source = source
        return [*map(new_for, block.yields, block.yields)]

    def copy_afresh(self, block: Block, *params: Value) -> Values:
        """For a block that is copied more than once, or to where its conditions do not hold."""
        outer, self.keeps_ops = self.keeps_ops, False
        yields = self.copy(block, *params)
        self.keeps_ops = outer
        return yields

    def rewrite(self, op: Op, args: Values) -> Values:
        if not op.blocks:
            if self.keeps_ops and args == op.args:
                return self.b.keep(op)
            if self.keeps_ops and _is_on_floats(op):
                return self.b.redo(op, args)
            return self.b.emit(op.code, args, op.attr, [result.type for result in op.results])
        bodies = [partial(self.copy, block) for block in op.blocks]
        if op.code is k.IF:
            return self.b.if_(args[0], *bodies)
        if op.code is k.LOOP:
            return self.b.loop(args, *bodies)
        return self.b.for_(args[0], args[1], args[2:], *bodies)


def _is_on_floats(op: Op) -> bool:
    return op.code is k.ENCODE or (bool(op.results) and op.results[0].type.is_float)


class _Simplifying(Rewriter):
    """Takes nothing over unseen."""

    def rewrite(self, op: Op, args: Values) -> Values:
        return self.b.redo(op, args) if not op.blocks and _is_on_floats(op) else super().rewrite(op, args)


def simplify(function: Function) -> Function:
    rewriter = _Simplifying(function)
    rewriter.keeps_ops = False
    return rewriter.run()
