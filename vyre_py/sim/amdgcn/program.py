"""A module loaded into simulated memory, whose kernels can be run."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from vyre_py.errors import LaunchError, suggest
from vyre_py.sim import local, shared
from vyre_py.sim.amdgcn import hazards_cdna, hazards_rdna, startup
from vyre_py.sim.amdgcn.checks import Check
from vyre_py.sim.amdgcn.chips import AGPR, TTMP, VCC, VGPR, name_of
from vyre_py.sim.amdgcn.decode import Kernel, decode
from vyre_py.sim.amdgcn.machine import Machine
from vyre_py.sim.amdgcn.steps import Step
from vyre_py.sim.amdgcn.syntax import Entry, Module, Refusal
from vyre_py.sim.amdgcn.waits import Waits
from vyre_py.sim.amdgcn.waves import Context
from vyre_py.sim.batch import Batch, Dim3, batches
from vyre_py.sim.counters import Counters
from vyre_py.sim.faults import Fault
from vyre_py.sim.memory import GlobalMemory

#: A step is an instruction, run by any number of a batch's waves at once.
DEFAULT_MAX_STEPS = 2_000_000


class Program:
    """The module's variables keep their values from one run to the next."""

    def __init__(self, module: Module, memory: GlobalMemory) -> None:
        self._module = module
        self._memory = memory
        contents = {each: np.array(each.initial, np.uint8) for each in module.variables.values()}
        self._addresses = {it.name: memory.map(data, it.name, writable=it.writable) for it, data in contents.items()}
        for variable, data in contents.items():
            for offset, (name, addend) in variable.pointers.items():
                if name not in self._addresses:
                    raise Refusal(f"{name} is not a variable of the module").at(f"line {variable.line}")
                data[offset : offset + 8] = list((self._addresses[name] + addend).to_bytes(8, "little"))

    def address_of(self, name: str) -> int:
        """Where a variable of the module is."""
        if name not in self._addresses:
            raise LaunchError(f"the module has no variable {name!r}", fix=suggest(name, self._addresses))
        return self._addresses[name]

    def run(
        self,
        entry_name: str,
        params: bytes,
        *,
        grid: Dim3,
        block: Dim3,
        shared_bytes: int = 0,
        workgroups: Sequence[Dim3] | None = None,
        max_steps: int | None = None,
    ) -> Counters:
        """Run a kernel on its packed arguments, over the whole grid or only the chosen `workgroups` of it."""
        module, memory, entry = self._module, self._memory, self._entry(entry_name, params, block)
        chip, lds_bytes = module.chip, entry.static_shared_bytes + shared_bytes
        if lds_bytes > chip.lds_bytes:
            problem = f"{lds_bytes} bytes of LDS are more than {chip.name} has"
            raise LaunchError(problem, where="shared_bytes", fix=f"use at most {chip.lds_bytes} in all")
        if any(count * size >> 32 for count, size in zip(grid, block, strict=True)):
            raise LaunchError("an axis has more work-items than a u32 counts", where="grid", fix="use a smaller grid")
        with np.errstate(all="ignore"):
            kernel = decode(module, entry)
            segment = startup.argument_segment(entry, params, grid, block, shared_bytes)
            arguments = memory.map(np.frombuffer(segment, np.uint8), "the argument segment")
            packet = np.frombuffer(startup.dispatch_packet(entry, grid, block, lds_bytes, arguments), np.uint8)
            user = startup.user_sgprs(entry, segment, arguments, memory.map(packet, "the dispatch packet"))
            checks, counters, scratch_bytes = _checks(kernel), Counters(), entry.settings["private_segment_fixed_size"]
            issued: Counter[Step] = Counter()
            for batch in batches(
                grid,
                block,
                workgroups,
                thread_bytes=4 * entry.settings["next_free_vgpr"] + local.FOOTPRINT * scratch_bytes,
                workgroup_bytes=shared.FOOTPRINT * lds_bytes,
                warp_size=chip.lanes,
            ):
                if not issued:
                    _check_register_counts(kernel, batch)
                lds, scratch = shared.SharedMemory(batch, lds_bytes), local.LocalMemory(batch, scratch_bytes)
                waves = startup.start_waves(kernel, Context(batch, memory, lds, lds_bytes, scratch, counters), user)
                Machine(kernel, issued, DEFAULT_MAX_STEPS if max_steps is None else max_steps).run(waves, checks)
        by_opcode: Counter[str] = Counter()
        for step, count in issued.items():
            by_opcode[step.opcode] += count
        counters.instructions, counters.by_opcode = by_opcode.total(), dict(by_opcode.most_common())
        return counters

    def _entry(self, name: str, params: bytes, block: Dim3) -> Entry:
        entries = self._module.entries
        if name not in entries:
            raise LaunchError(f"the module has no kernel {name!r}", fix=suggest(name, entries))
        entry = entries[name]
        needed = max((param.offset + param.size for param in entry.params), default=0)
        if len(params) < needed:
            problem = f"{name} takes {needed} bytes of arguments, not {len(params)}"
            raise LaunchError(problem, fix="pack each argument at its offset")
        if min(block) < 1 or math.prod(block) > entry.max_threads or entry.required_block not in (None, block):
            fix = f"use {entry.required_block or f'1 to {entry.max_threads} threads'}"
            raise LaunchError(f"{name} cannot run with a block of {block}", fix=fix)
        return entry


def _checks(kernel: Kernel) -> list[Check]:
    chip = kernel.module.chip
    checks: list[Check] = [Waits(chip)]
    if chip.is_cdna:
        checks.append(hazards_cdna.Hazards(chip, kernel.steps.values()))
    else:
        checks.append(hazards_rdna.Neighbours())
        checks.append(hazards_rdna.Transcendentals() if chip.generation == 11 else hazards_rdna.ScalarWrites())
    if kernel.module.xnack:
        checks.append(hazards_cdna.Replays())
    return checks


def _check_register_counts(kernel: Kernel, batch: Batch) -> None:
    """A register beyond the declared count belongs to another wave."""
    settings = kernel.entry.settings
    vectors = settings["next_free_vgpr"]
    split = min(settings.get("accum_offset", vectors), vectors)
    undeclared = {
        "next_free_sgpr": range(settings["next_free_sgpr"], VCC),
        "reserve_vcc": range(VCC, TTMP if kernel.module.chip.is_cdna and not settings["reserve_vcc"] else VCC),
        "next_free_vgpr": [*range(VGPR + vectors, AGPR), *range(AGPR + vectors - split, AGPR + 256)],
        "accum_offset": range(VGPR + split, min(VGPR + vectors, AGPR)),
    }
    culprits = {register: key for key, registers in undeclared.items() for register in registers}
    for _, step in sorted(kernel.steps.items()):
        if beyond := step.named & culprits.keys():
            key = culprits[register := max(beyond)]
            fault = Fault("register-count", f"{name_of(register)} is beyond .amdhsa_{key} {settings[key]}", 0)
            raise batch.error(fault, step.instruction.place, step.line)
