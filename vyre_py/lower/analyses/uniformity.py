"""Which values may differ between the active lanes of a warp or a wave."""

from __future__ import annotations

from collections import defaultdict

from .. import opcodes as k
from ..ir import Block, Function, Op, Value


def divergent_values(function: Function) -> set[Value]:
    """For a legalised function. A loop's parameters stay uniform when lanes leave it apart; its results do not."""
    is_split = function.options.subgroup_size < function.options.target.subgroup_size
    dependents: dict[Value, list[Value]] = defaultdict(list)
    divergent: set[Value] = set()
    for op in function.body.walk():
        if op.code.varies is None and not op.blocks and not divergent.isdisjoint(op.args):
            if not _names_whole_waves(op, function):
                divergent.update(op.results)
        elif _is_source(op) or (is_split and op.code in (k.BALLOT, k.REDUCE)):
            divergent.update(op.results)
        elif op.code is k.IF:
            dependents[op.args[0]] += op.results
            for block in op.blocks:
                for yielded, result in zip(block.yields, op.results, strict=True):
                    dependents[yielded].append(result)
        elif op.code is k.LOOP:
            (body,) = op.blocks
            again, *following = body.yields
            dependents[again] += op.results
            for initial, param, yielded, result in zip(op.args, body.params, following, op.results, strict=True):
                dependents[initial].append(param)
                dependents[yielded] += (param, result)
        elif op.code.varies is None and not _names_whole_waves(op, function):
            for arg in op.args:
                dependents[arg] += op.results
    # Only what comes through a construct is left to follow.
    pending = [each for value, others in dependents.items() if value in divergent for each in others]
    while pending:
        if (value := pending.pop()) not in divergent:
            divergent.add(value)
            pending += dependents.get(value, ())
    return divergent


def _is_source(op: Op) -> bool:
    # Lanes need not run in step, so two of them can read one address at different times.
    return bool(op.code.varies) or (op.code is k.LOAD and not op.attr.buffer.is_invariant)


def _names_whole_waves(op: Op, function: Function) -> bool:
    """`local_id // 64` and `local_id < 64` are the same in all of a wave."""
    if op.code not in (k.USHR, k.ULT) or (number := op.args[1].bits) is None:
        return False
    source, wave = op.args[0].op, function.options.target.subgroup_size
    if not source or source.code is not k.LOCAL_ID or source.attr or function.signature.block[0] % wave:
        return False
    return number % wave == 0 if op.code is k.ULT else number >= wave.bit_length() - 1


def steering(op: Op) -> Value:
    """The condition of a branch, a loop or an exit."""
    return op.blocks[0].yields[0] if op.code is k.LOOP else op.args[0]


def ops_with_every_lane(function: Function, divergent: set[Value]) -> set[Op]:
    """The ops that a wave certainly runs with all of its lanes, if it runs them at all."""
    found: set[Op] = set()

    def parts(op: Op, is_diverged: bool = False) -> bool:
        is_diverged = is_diverged or (op.code in (k.IF, k.LOOP, k.EXIT) and steering(op) in divergent)
        inner = (parts(each, is_diverged) for block in op.blocks for each in block.ops)
        return is_diverged if op.code is k.EXIT else any(inner)

    def visit(block: Block) -> None:
        for op in block.ops:
            found.add(op)
            is_parting = parts(op)
            if op.blocks and steering(op) not in divergent and not (is_parting and op.code is k.LOOP):
                for child in op.blocks:
                    visit(child)
            if is_parting:
                return

    x, y, z = function.signature.block
    if x * y * z % function.options.target.subgroup_size == 0:
        visit(function.body)
    return found
