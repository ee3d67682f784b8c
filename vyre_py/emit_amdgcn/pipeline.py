"""From a descriptor to AMDGCN: the shared passes and this back end's, selection, allocation, waits and hazards."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import Any

from ..descriptor import KernelDescriptor
from ..errors import TargetError, suggest
from ..lower import passes
from ..lower.abi import describe_abi
from ..lower.emitted import Emitted, KernelStats
from ..lower.ir import Function, Options
from ..lower.names import symbols_for
from ..lower.passes import Pass
from ..lower.regalloc.printer import print_blocks
from .addressing import place_addresses
from .chips import CHIPS, spell
from .code import SCALAR_SLOT, SLOT, Gcn
from .expand import expand
from .frame import Frame, allocate_frame
from .hazards import pad_hazards
from .inputs import entry_state
from .listing import Line, Section
from .printer import print_module, print_sections, statement
from .realize import realize
from .schedule import issue_loads_early
from .select import select
from .subgroups import move_lanes
from .tidy import shorten_branches, tidy
from .waits import insert_waits

PASSES = (
    *passes.PASSES,
    Pass("subgroups", move_lanes),
    Pass("expand", expand),
    Pass("address", place_addresses),
    Pass("schedule", issue_loads_early, is_optional=True),
)
#: These work in place, on final instructions.
_LATE_PASSES: dict[str, Callable[[list[Section], str], None]] = {"waits": insert_waits, "hazards": pad_hazards}
STAGES = (passes.FIRST_STAGE, *(each.name for each in PASSES), "select", "allocate", *_LATE_PASSES, "amdgcn")


def compile_descriptor(descriptor: KernelDescriptor, options: Options) -> Emitted:
    return emit_function(deque(passes.run_passes(descriptor, options, PASSES), maxlen=1)[0][1])


def emit_function(function: Function) -> Emitted:
    abi, frame = _allocate(function)
    sections = shorten_branches(deque(_finish(function, frame), maxlen=1)[0][1])
    stats = _count(function, frame, sections)
    return Emitted(print_module(function, abi, frame, stats, sections), abi, stats, function.signature)


def _abi(function: Function) -> dict[str, Any]:
    return describe_abi(function, symbols_for(function.signature))


def _allocate(function: Function) -> tuple[dict[str, Any], Frame]:
    abi = _abi(function)
    return abi, allocate_frame(function, entry_state(function, CHIPS[abi["target"]], abi), abi)


def _finish(function: Function, frame: Frame) -> Iterator[tuple[str, list[Section]]]:
    sections = tidy(realize(frame))
    yield "allocate", sections
    for name, run in _LATE_PASSES.items():
        run(sections, function.options.target.name)
        yield name, sections


def _count(function: Function, frame: Frame, sections: list[Section]) -> KernelStats:
    chip, counts = frame.chip, frame.allocation.counts
    opcodes = Counter(spell(chip, line.opcode) for section in sections for line in section.lines if line.opcode)
    scalars, threads = frame.sgprs + chip.hidden_sgprs, math.prod(function.signature.block)
    return KernelStats(
        instructions=opcodes.total(),
        registers=frame.vector_registers,
        shared_bytes=function.shared_bytes,
        by_opcode=dict(sorted(opcodes.items())),
        scalar_registers=scalars,
        accumulator_registers=frame.agprs,
        spills=counts.get(SLOT, 0),
        scalar_spills=counts.get(SCALAR_SLOT, 0),
        scratch_bytes=frame.scratch_bytes,
        occupancy=chip.occupancy(threads, frame.vector_registers, scalars, function.shared_bytes),
    )


def print_stage(descriptor: KernelDescriptor, options: Options, stage: str) -> str:
    if stage not in STAGES:
        raise TargetError(f"{stage!r} is not a stage", fix=suggest(stage, STAGES))
    for name, function in passes.run_passes(descriptor, options, PASSES):
        if name == stage:
            return str(function)
    chip = CHIPS[options.target.name]
    if stage == "select":

        def text_of(instruction: Gcn, names: list[str]) -> str:
            operands = instruction.operands.format(*names)
            return statement(
                chip, Line(instruction.opcode or "define" * bool(names), operands, comment=instruction.comment)
            )

        abi = _abi(function)
        return print_blocks(select(function, entry_state(function, chip, abi), abi).blocks, text_of)
    for name, sections in _finish(function, _allocate(function)[1]):
        if name == stage:
            return "".join(line + "\n" for line in print_sections(chip, sections))
    return emit_function(function).text
