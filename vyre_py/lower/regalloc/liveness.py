"""Where each virtual register is live.

Each instruction takes four points, so that copies can stand on both sides of it. A block has one more such slot
at its head, which defines the parameters, and one at its foot, for the branch and the edges' arguments.
"""

from __future__ import annotations

import operator
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .machine import Block, RegisterClass, Tuple, VReg

#: The points of a slot. What is written at one point may take a register whose last reader ends there.
BEFORE, COPIED_IN, WRITTEN, COPIED_OUT, SLOT = range(5)

#: [start, end)
Interval = tuple[int, int]


@dataclass(slots=True)
class Liveness:
    #: The point at which each block starts, and then the end of the last.
    starts: list[int]
    #: In order of definition; each list is ascending.
    intervals: dict[VReg, list[Interval]]
    #: The instructions with a `Tuple` among their operands, by the point at which their slot starts.
    demanding: dict[int, Any]

    def exceeds(self, regclass: RegisterClass, registers: int) -> bool:
        """Whether more values than that are ever live at once."""
        spans = [span for reg, spans in self.intervals.items() if reg.regclass is regclass for span in spans]
        if len(spans) <= registers:
            return False
        starts, ends = map(sorted, zip(*spans, strict=True))
        return any(map(operator.lt, starts[registers:], ends))


def analyze(blocks: Sequence[Block[Any]]) -> Liveness:
    starts = [0]
    for block in blocks:
        starts.append(starts[-1] + SLOT * (len(block.body) + 2))
    born: dict[VReg, int] = {}
    demanding: dict[int, Any] = {}
    last_reads = [_scan(block, start, born, demanding) for block, start in zip(blocks, starts, strict=False)]

    # Only a register that is read outside its own block needs a bit in the dataflow.
    travellers: dict[RegisterClass, dict[VReg, int]] = defaultdict(dict)
    for start, reads in zip(starts, last_reads, strict=False):
        for reg in reads:
            if born[reg] < start:
                bits = travellers[reg.regclass]
                bits.setdefault(reg, 1 << len(bits))

    intervals = {reg: [(point, point + 1)] for reg, point in born.items()}
    for reads in last_reads:
        for reg, end in reads.items():
            if reg not in travellers[reg.regclass]:
                intervals[reg] = [(born[reg], end)]
    for regclass, bits in travellers.items():
        if bits:
            intervals.update(_across_blocks(blocks, starts, regclass, bits, born, last_reads))
    return Liveness(starts, intervals, demanding)


def _scan(block: Block[Any], start: int, born: dict[VReg, int], demanding: dict[int, Any]) -> dict[VReg, int]:
    """Notes where the block's registers are born, and returns where its last read of each register ends."""
    reads: dict[VReg, int] = {}
    born.update(dict.fromkeys(block.params, start + COPIED_OUT))
    point = start
    for instruction in (*block.body, block.branch):
        point += SLOT
        if instruction is None:
            continue
        for operand in instruction.uses:
            if type(operand) is Tuple:
                demanding[point] = instruction
                for reg in operand.regs:
                    reads[reg] = max(reads.get(reg, 0), point + COPIED_IN)
            else:
                reads[operand] = point + WRITTEN
        for operand in instruction.defs:
            if type(operand) is Tuple:
                demanding[point] = instruction
                born.update(dict.fromkeys(operand.regs, point + COPIED_OUT))
            else:
                born[operand] = point + WRITTEN
    for edge in block.edges:
        for reg in edge.args:
            if edge.carries(reg.regclass):
                reads[reg] = max(reads.get(reg, 0), point + COPIED_IN)
    return reads


def _across_blocks(
    blocks: Sequence[Block[Any]],
    starts: list[int],
    regclass: RegisterClass,
    bits: dict[VReg, int],
    born: dict[VReg, int],
    last_reads: list[dict[VReg, int]],
) -> dict[VReg, list[Interval]]:
    regs = list(bits)
    count = len(blocks)
    successors = [[edge.target for edge in block.edges if edge.carries(regclass)] for block in blocks]
    read = [sum(bits.get(reg, 0) for reg in reads) for reads in last_reads]
    defined = [0] * count
    for reg, bit in bits.items():
        defined[bisect_right(starts, born[reg]) - 1] |= bit

    live_in, live_out = [0] * count, [0] * count
    is_settled = False
    while not is_settled:
        is_settled = True
        for index in reversed(range(count)):
            for successor in successors[index]:
                live_out[index] |= live_in[successor]
            entering = (read[index] | live_out[index]) & ~defined[index]
            is_settled &= entering == live_in[index]
            live_in[index] = entering

    def members(mask: int) -> Iterator[VReg]:
        while mask:
            lowest = mask & -mask
            mask ^= lowest
            yield regs[lowest.bit_length() - 1]

    # Only changes are visited, so a register that is live through many blocks costs nothing in them.
    intervals: dict[VReg, list[Interval]] = {reg: [] for reg in regs}
    since: dict[VReg, int] = {}
    leaving = 0
    for index, start in enumerate(starts[:-1]):
        for reg in members(leaving & ~live_in[index]):
            intervals[reg].append((since.pop(reg), start))
        since.update(dict.fromkeys(members(live_in[index] & ~leaving), start))
        since.update((reg, born[reg]) for reg in members(defined[index]))
        leaving = live_out[index]
        for reg in members((live_in[index] | defined[index]) & ~leaving):
            first = since.pop(reg)
            intervals[reg].append((first, last_reads[index].get(reg, first + 1)))
    for reg, first in since.items():
        intervals[reg].append((first, starts[-1]))
    return intervals
