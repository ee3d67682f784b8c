"""Runs the allocator's steps, and writes out the result."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic

from ...errors import EmitError
from .assignment import Exhausted, RegisterFile
from .liveness import COPIED_IN, COPIED_OUT, SLOT, WRITTEN, Liveness, analyze
from .machine import Allocation, Block, I, Move, Operand, Placed, RegisterClass, Tuple, VReg
from .moves import sequence
from .spilling import Transfer, spill
from .webs import Place, Web, try_merge


@dataclass(frozen=True, slots=True)
class Limit(Generic[I]):
    """How many registers a class has, and where its values go when they do not fit."""

    registers: int
    slots: RegisterClass
    transfer: Transfer[I]


def allocate(blocks: Sequence[Block[I]], limits: Mapping[RegisterClass, Limit[I]] | None = None) -> Allocation[I]:
    """Tuples and copies can need more registers than there are live values, so each failure spills a little more."""
    limits = limits or {}
    rooms: dict[RegisterClass, int] = {}
    unspilled = analyze(blocks)
    while True:
        spilled, liveness = blocks, unspilled
        for regclass, room in rooms.items():
            spilled = spill(spilled, liveness, regclass, room, limits[regclass].slots, limits[regclass].transfer)
            liveness = analyze(spilled)
        try:
            for regclass, limit in limits.items():
                if liveness.exceeds(regclass, limit.registers):  # far quicker than finding out by trying
                    raise Exhausted(regclass)
            return _Allocator(spilled, liveness, {each: limit.registers for each, limit in limits.items()}).run()
        except Exhausted as failure:
            regclass, registers = failure.regclass, limits[failure.regclass].registers
        if rooms.get(regclass) == 0:
            problem = f"an instruction needs more than the {registers} {regclass.name} registers that it may have"
            raise EmitError.InvalidDescriptor(problem, fix="allow more registers, or use a smaller workgroup")
        slack = registers - rooms.get(regclass, registers)
        rooms[regclass] = max(registers - 2 * slack - 2, 0)


class _Allocator(Generic[I]):
    def __init__(self, blocks: Sequence[Block[I]], liveness: Liveness, limits: dict[RegisterClass, int]) -> None:
        self.blocks, self.limits = blocks, limits
        self.starts, self.demanding = liveness.starts, liveness.demanding
        self.home: dict[VReg, Web] = {}
        for reg, intervals in liveness.intervals.items():
            web = self.home[reg] = Web(reg.regclass)
            for start, end in intervals:
                web.columns[0].append((start, end, reg))
        self.webs = list(self.home.values())
        #: (destination, source) pairs, by the point at which they are written.
        self.copies: dict[int, list[tuple[Place, Place]]] = defaultdict(list)
        #: By slot and operand: the same `Tuple` may be used by many instructions.
        self.stand_ins: dict[tuple[int, bool, int], Web] = {}
        self.arrivals = [[self._new_web(param.regclass) for param in block.params] for block in blocks]
        self.files: dict[RegisterClass, RegisterFile] = {}

    def run(self) -> Allocation[I]:
        for index in range(len(self.blocks)):
            self._isolate_edges(index)
        for point, instruction in self.demanding.items():
            self._isolate_operands(instruction, point)
        depths = self._loop_depths() if self.copies else []
        for point in sorted(self.copies, key=lambda point: (-depths[point // SLOT], point)):
            for destination, source in self.copies[point]:
                try_merge(destination, source)
        roots: dict[RegisterClass, list[Web]] = defaultdict(list)
        for web in self.webs:
            if not web.parent:
                roots[web.regclass].append(web)
        for regclass, webs in roots.items():
            self.files[regclass] = RegisterFile(regclass, self.limits.get(regclass))
            self.files[regclass].assign(webs)
        numbers = {reg: web.register() if web.parent else web.base for reg, web in self.home.items()}
        code = [self._write(index, numbers) for index in range(len(self.blocks))]
        arrivals = [[web.register() for web in webs] for webs in self.arrivals]
        return Allocation(self.blocks, code, arrivals, {regclass: file.count for regclass, file in self.files.items()})

    def _new_web(self, regclass: RegisterClass, width: int = 1, align: int = 1, fixed: int | None = None) -> Web:
        self.webs.append(Web(regclass, width, align, fixed))
        return self.webs[-1]

    def _slots(self, index: int) -> Iterator[tuple[int, I | None]]:
        block = self.blocks[index]
        return zip(itertools.count(self.starts[index], SLOT), (None, *block.body, block.branch), strict=False)

    def _copy_in(self, place: Place, reg: VReg, point: int, until: int) -> None:
        place[0].columns[place[1]].add([(point + COPIED_IN, until, reg)])
        self.copies[point + COPIED_IN].append((place, (self.home[reg], 0)))

    def _copy_out(self, place: Place, reg: VReg, point: int, since: int) -> None:
        place[0].columns[place[1]].add([(since, point + COPIED_OUT, reg)])
        self.copies[point + COPIED_OUT].append(((self.home[reg], 0), place))

    def _isolate_edges(self, index: int) -> None:
        """A parameter arrives in a register that every predecessor fills before it branches."""
        block, start, end = self.blocks[index], self.starts[index], self.starts[index + 1]
        for param, arrival in zip(block.params, self.arrivals[index], strict=True):
            self._copy_out((arrival, 0), param, start, since=start)
        for edge in block.edges:
            for arg, arrival in zip(edge.args, self.arrivals[edge.target], strict=True):
                if edge.carries(arg.regclass):
                    self._copy_in((arrival, 0), arg, end - SLOT, until=end)

    def _isolate_operands(self, instruction: I, point: int) -> None:
        for position, use in enumerate(instruction.uses):
            if isinstance(use, Tuple):
                web = self.stand_ins[point, False, position] = self._web_for(use)
                for column, reg in enumerate(use.regs):
                    self._copy_in((web, column), reg, point, until=point + WRITTEN)
        for position, result in enumerate(instruction.defs):
            if isinstance(result, Tuple):
                is_tied = result.tied is not None
                web = self.stand_ins[point, False, result.tied or 0] if is_tied else self._web_for(result)
                self.stand_ins[point, True, position] = web
                since = point + (COPIED_IN if result.is_early else WRITTEN)
                for column, reg in enumerate(result.regs):
                    self._copy_out((web, column), reg, point, since)

    def _web_for(self, operand: Tuple) -> Web:
        return self._new_web(operand.regs[0].regclass, len(operand.regs), operand.align, operand.fixed)

    def _loop_depths(self) -> list[int]:
        """For each slot, how many backward edges span it."""
        changes = [0] * (self.starts[-1] // SLOT + 1)
        for index, block in enumerate(self.blocks):
            for edge in block.edges:
                if edge.target <= index:
                    changes[self.starts[edge.target] // SLOT] += 1
                    changes[self.starts[index + 1] // SLOT] -= 1
        return list(itertools.accumulate(changes))

    def _write(self, index: int, numbers: dict[Any, int]) -> list[Placed[I] | Move]:
        code: list[Placed[I] | Move] = []
        number = numbers.__getitem__
        for point, instruction in self._slots(index):
            if point + COPIED_IN in self.copies:
                code += self._moves(point + COPIED_IN)
            if instruction and point in self.demanding:
                defs = self._registers(instruction.defs, point, is_def=True)
                code.append(Placed(instruction, defs, self._registers(instruction.uses, point, is_def=False)))
            elif instruction:
                code.append(Placed(instruction, [*map(number, instruction.defs)], [*map(number, instruction.uses)]))
            if point + COPIED_OUT in self.copies:
                code += self._moves(point + COPIED_OUT)
        return code

    def _registers(self, operands: Sequence[Operand], point: int, is_def: bool) -> list[int]:
        return [
            (self.stand_ins[point, is_def, position] if isinstance(operand, Tuple) else self.home[operand]).register()
            for position, operand in enumerate(operands)
        ]

    def _moves(self, point: int) -> Iterator[Move]:
        by_class: dict[RegisterClass, dict[int, int]] = defaultdict(dict)
        for (web, column), (source, source_column) in self.copies[point]:
            by_class[web.regclass][web.register(column)] = source.register(source_column)
        for regclass, sources in by_class.items():
            if [*sources] == [*sources.values()]:
                continue
            for pair in sequence(sources, partial(self.files[regclass].free_at, point - 1, point + 1)):
                yield Move(regclass, *pair)
