"""Which values may differ between the active lanes of a subgroup."""

from __future__ import annotations

from collections import defaultdict

from .. import opcodes as k
from ..ir import Function, Op, Value

_PER_LANE = (k.LOCAL_ID, k.LANE_ID, k.ATOMIC, k.SHUFFLE, k.LOAD_MATRIX, k.MMA)


def divergent_values(function: Function) -> set[Value]:
    """For a legalised function. A loop's parameters stay uniform when lanes leave it apart; its results do not."""
    is_split = function.options.subgroup_size < function.options.target.subgroup_size
    dependents: dict[Value, list[Value]] = defaultdict(list)
    pending: list[Value] = []
    for op in function.body.walk():
        if _is_source(op) or (is_split and op.code in (k.BALLOT, k.REDUCE)):
            pending += op.results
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
        elif op.code not in (k.BALLOT, k.REDUCE):
            for arg in op.args:
                dependents[arg] += op.results
    divergent: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in divergent:
            divergent.add(value)
            pending += dependents[value]
    return divergent


def _is_source(op: Op) -> bool:
    # Lanes need not run in step, so two of them can read one address at different times.
    return op.code in _PER_LANE or (op.code is k.LOAD and not op.attr.buffer.is_invariant)
