"""From a descriptor to PTX: the shared passes, then masks, selection, allocation and printing."""

from __future__ import annotations

from collections import Counter, deque

from ..descriptor import KernelDescriptor
from ..errors import EmitError, TargetError, suggest
from ..lower import passes
from ..lower.abi import describe_abi
from ..lower.emitted import Emitted, KernelStats
from ..lower.ir import Function, Options
from ..lower.regalloc import Allocation, allocate
from .code import CLASSES, Code, Ptx
from .printer import MAX_STATIC_SHARED_BYTES, body_lines, print_allocated, print_module, print_selected
from .select import select
from .subgroups import add_member_masks

PASSES = (*passes.PASSES, passes.Pass("subgroups", add_member_masks))
STAGES = (passes.FIRST_STAGE, *(each.name for each in PASSES), "select", "allocate", "ptx")

#: The bytes of parameters that a kernel may have, before PTX 8.1 and since.
_OLD_PARAMETER_LIMIT, _PARAMETER_LIMIT = 4352, 32764


def compile_descriptor(descriptor: KernelDescriptor, options: Options) -> Emitted:
    return emit_function(deque(passes.run_passes(descriptor, options, PASSES), maxlen=1)[0][1])


def _allocate(code: Code) -> Allocation[Ptx]:
    allocation = allocate(code.blocks)
    passes.announce("allocate", allocation)
    return allocation


def _fit_parameters(code: Code, size: int) -> None:
    if size > _PARAMETER_LIMIT:
        problem = f"the parameters take {size} bytes, and a kernel has {_PARAMETER_LIMIT}"
        raise EmitError.InvalidDescriptor(problem, where="bindings", fix="pass fewer, larger buffers")
    if size > _OLD_PARAMETER_LIMIT:
        code.needs_version(8, 1)


def emit_function(function: Function) -> Emitted:
    code = select(function)
    abi = describe_abi(
        function, code.symbols, function.shared_bytes * (function.shared_bytes > MAX_STATIC_SHARED_BYTES)
    )
    _fit_parameters(code, abi["parameter_bytes"])
    allocation = _allocate(code)
    body = list(body_lines(code, allocation))
    opcodes = Counter(line.opcode for line in body if line.opcode)
    used = {type_: allocation.counts.get(regclass, 0) for type_, regclass in CLASSES.items()}
    stats = KernelStats(
        instructions=opcodes.total(),
        registers=sum(count * (type_.bits // 32) for type_, count in used.items()),
        predicates=sum(count for type_, count in used.items() if type_.bits == 1),
        shared_bytes=function.shared_bytes,
        by_opcode=dict(sorted(opcodes.items())),
    )
    return Emitted(print_module(code, allocation, body), abi, stats, function.signature)


def print_stage(descriptor: KernelDescriptor, options: Options, stage: str) -> str:
    if stage not in STAGES:
        raise TargetError(f"{stage!r} is not a stage", fix=suggest(stage, STAGES))
    for name, function in passes.run_passes(descriptor, options, PASSES):
        if name == stage:
            return str(function)
    if stage == "ptx":
        return emit_function(function).text
    code = select(function)
    return print_selected(code) if stage == "select" else print_allocated(code, _allocate(code))
