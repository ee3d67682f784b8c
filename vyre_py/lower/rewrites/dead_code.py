"""Removes what no effect depends on: ops, whole constructs, and values that are only yielded or carried."""

from __future__ import annotations

from collections.abc import Sequence

from .. import opcodes as k
from ..ir import Block, Function, Op, Value

#: How many of a construct's operands, block parameters and yields steer it rather than carry a value.
_STEERING = {k.IF: (1, 0, 0), k.FOR: (2, 1, 0), k.LOOP: (0, 0, 1)}


def prune(function: Function) -> Function:
    needs: dict[Op | Value, Sequence[Value]] = {}
    live: set[Op | Value] = set()
    pending: list[Value] = []
    _link(function.body, needs, live, pending)
    while pending:
        if (value := pending.pop()) not in live:
            live.add(value)
            if (op := value.op) is not None and op not in live:
                live.add(op)
                pending += needs[op] if op.blocks else op.args
            if value in needs:
                pending += needs[value]
    _sweep(function.body, live)
    return function


def _link(block: Block, needs: dict[Op | Value, Sequence[Value]], live: set[Op | Value], roots: list[Value]) -> bool:
    """Marks the effects, notes what each construct and its values need, and says if the block has an effect."""
    has_effect = False
    for op in block.ops:
        if op.blocks:
            args, params, yields = _STEERING[op.code]
            needs[op] = (*op.args[:args], *op.blocks[0].yields[:yields])
            for position, result in enumerate(op.results):
                sources = needs[result] = [child.yields[yields + position] for child in op.blocks]
                if op.code is not k.IF:
                    # A carried value's parameter and result live or die together.
                    param = op.blocks[0].params[params + position]
                    sources += (op.args[args + position], param)
                    needs[param] = (result,)
            if not sum(_link(child, needs, live, roots) for child in op.blocks):
                continue
        elif op.code.motion is not k.EFFECT:
            continue
        has_effect = True
        live.add(op)
        roots += needs.get(op, op.args)
    return has_effect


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
