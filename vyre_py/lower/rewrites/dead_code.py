"""Removes what no effect depends on: ops, whole constructs, and values that are only yielded or carried."""

from __future__ import annotations

from collections.abc import Sequence

from .. import opcodes as k
from ..ir import Block, Function, Op, Value

#: How many of a construct's operands, block parameters and yields steer it rather than carry a value.
_STEERING = {k.IF: (1, 0, 0), k.FOR: (2, 1, 0), k.LOOP: (0, 0, 1)}


def prune(function: Function) -> Function:
    needs: dict[Op | Value, Sequence[Op | Value]] = {}
    pending: list[Op | Value] = []
    _link(function.body, (), needs, pending)
    live: set[Op | Value] = set()
    while pending:
        if (item := pending.pop()) not in live:
            live.add(item)
            pending += needs.get(item, ())
    _sweep(function.body, live)
    return function


def _link(
    block: Block, parent: tuple[Op, ...], needs: dict[Op | Value, Sequence[Op | Value]], roots: list[Op | Value]
) -> None:
    for op in block.ops:
        if not op.blocks:
            needs[op] = (*parent, *op.args)
            for result in op.results:
                needs[result] = (op,)
            if op.code.motion is k.EFFECT:
                roots.append(op)
            continue
        args, params, yields = _STEERING[op.code]
        needs[op] = (*parent, *op.args[:args], *op.blocks[0].yields[:yields])
        for position, result in enumerate(op.results):
            sources: list[Op | Value] = [op, *(child.yields[yields + position] for child in op.blocks)]
            if op.code is not k.IF:
                # A carried value's parameter and result live or die together.
                param = op.blocks[0].params[params + position]
                sources += (op.args[args + position], param)
                needs[param] = (result,)
            needs[result] = sources
        for child in op.blocks:
            _link(child, (op,), needs, roots)


def _sweep(block: Block, live: set[Op | Value]) -> None:
    block.ops = [op for op in block.ops if op in live or op.code is k.NOTE]
    for op in block.ops:
        if op.blocks:
            kept = [position for position, result in enumerate(op.results) if result in live]
            args, params, yields = _STEERING[op.code]
            op.results = _keep(op.results, 0, kept)
            for child in op.blocks:
                child.yields = _keep(child.yields, yields, kept)
                if op.code is not k.IF:
                    op.args, child.params = _keep(op.args, args, kept), _keep(child.params, params, kept)
                _sweep(child, live)


def _keep(values: Sequence[Value], steering: int, kept: list[int]) -> list[Value]:
    return [*values[:steering], *(values[steering + position] for position in kept)]
