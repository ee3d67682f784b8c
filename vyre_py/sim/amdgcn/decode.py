"""Decodes every instruction that a kernel can reach, so that what is not known is refused before anything runs."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from vyre_py.sim.amdgcn import access, alu, control, lanes, lds, matrix, packed
from vyre_py.sim.amdgcn.operands import Operands
from vyre_py.sim.amdgcn.steps import Step, Trait
from vyre_py.sim.amdgcn.syntax import Entry, Instruction, Module, Refusal

_BY_NAME = control.DECODERS | lanes.DECODERS
#: The first pattern that matches hands its groups to its decoder.
_BY_PATTERN: dict[str, Callable[..., None]] = {
    r"(global|scratch|buffer)_(load|store|atomic)_(\w+)": access.decode_vector,
    r"s_load_(\w+)": access.decode_scalar,
    r"ds_(\w+)": lds.decode,
    r"s_(\w+)": alu.decode_scalar,
    r"v_((?:mfma|wmma)_\w+)": matrix.decode,
    r"v_pk_(\w+)": packed.decode_packed,
    r"v_fma_mix(\w+)": packed.decode_mixed,
    r"v_s_(\w+)": alu.decode_scalar_transcendental,
    r"v_(\w+?)(?:_e64)?_(dpp|sdwa)": alu.decode_vector,
    r"v_(\w+)()": alu.decode_vector,
}


@dataclass(frozen=True, slots=True)
class Kernel:
    module: Module
    entry: Entry
    start: int
    #: By their position in the module's code.
    steps: dict[int, Step]


def decode(module: Module, entry: Entry) -> Kernel:
    start = _start(module, entry)
    steps: dict[int, Step] = {}
    frontier = [(start, f"line {entry.line}")]
    while frontier:
        position, origin = frontier.pop()
        if position in steps:
            continue
        instruction = module.code[position]
        if instruction is None:
            raise Refusal("the code runs on into what is not an instruction").at(origin)
        try:
            step = steps[position] = _step(instruction, module, entry)
            if step.target is not None and step.target not in module.labels:
                raise Refusal(f"there is no label {step.target}")
        except Refusal as refusal:
            raise refusal.at(instruction.place) from None
        if step.target is not None:
            frontier.append((module.labels[step.target], instruction.place))
        if Trait.END not in step.traits and (step.target is None or step.taken):
            frontier.append((position + 1, instruction.place))
    _check_split_barriers(steps, module)
    return Kernel(module, entry, start, steps)


def _start(module: Module, entry: Entry) -> int:
    """With preloaded arguments a wave starts 256 bytes in, past a prologue for firmware that cannot preload."""
    label = module.labels[entry.name]
    if not entry.settings["user_sgpr_kernarg_preload_length"]:
        return label
    # No instruction of a prologue is shorter than 4 bytes.
    for position in module.alignments:
        if label < position <= label + 64:
            return position
    raise Refusal("preloaded arguments need a prologue that ends in `.p2align 8`").at(f"line {entry.line}")


def _step(instruction: Instruction, module: Module, entry: Entry) -> Step:
    statements = [statement.strip().partition(" ") for statement in instruction.text.split("::")]
    step = Step(instruction, " :: ".join(opcode for opcode, _, _ in statements))
    halves = [(opcode, Operands(step, text, module.chip, entry.settings)) for opcode, _, text in statements]
    if len(halves) == 1:
        _dispatch(*halves[0])
    elif len(halves) == 2 and all(opcode.startswith("v_dual_") for opcode, _ in halves):
        alu.decode_dual([(opcode.removeprefix("v_dual_"), operands) for opcode, operands in halves])
    else:
        raise Refusal("only two `v_dual_` instructions issue together")
    for _, operands in halves:
        operands.finish()
    return step


def _dispatch(opcode: str, operands: Operands) -> None:
    opcode = re.sub(r"_e(32|64)$", "", opcode)
    if opcode in _BY_NAME:
        return _BY_NAME[opcode](operands)
    for pattern, decoder in _BY_PATTERN.items():
        if found := re.fullmatch(pattern, opcode):
            return decoder(*found.groups(), operands)
    raise Refusal("the instruction is not known")


def _check_split_barriers(steps: dict[int, Step], module: Module) -> None:
    """A signal and its wait are run as one barrier, which is true only if nothing between them could tell."""
    targets = {module.labels[step.target] for step in steps.values() if step.target}
    signalled = False
    for position, step in sorted(steps.items()):
        arrives, waits = Trait.ARRIVES in step.traits, Trait.BARRIER in step.traits
        intrudes = arrives or step.target or position in targets or step.traits & {Trait.LDS_ACCESS, Trait.END}
        if intrudes if signalled else waits and not arrives:
            problem = "a barrier's signal must lead straight to its wait, with no LDS access between"
            raise Refusal(problem).at(step.instruction.place)
        signalled = (signalled or arrives) and not waits
