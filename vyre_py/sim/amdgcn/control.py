"""Branches, barriers, waits, and the instructions that do nothing in a machine without caches or timing."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable

import numpy as np

from vyre_py.sim.amdgcn.access import take_cache_policy
from vyre_py.sim.amdgcn.chips import EXEC, SCC, VCC
from vyre_py.sim.amdgcn.operands import Operands, integer, is_constant
from vyre_py.sim.amdgcn.steps import Counter, Trait
from vyre_py.sim.amdgcn.syntax import Refusal
from vyre_py.sim.amdgcn.waves import Waves
from vyre_py.sim.arrays import Mask
from vyre_py.sim.faults import Fault

_FIELD = re.compile(r"(\w+)\((\w+)\)")
#: The shift and width of each field of `s_wait_alu`.
_DEPENDENCIES = {Counter.VA_VDST: (12, 4), Counter.VA_SDST: (9, 3), Counter.VA_VCC: (1, 1), Counter.SA_SDST: (0, 1)}
#: Fields that wait for what no check here depends on.
_UNCHECKED = ("expcnt", "depctr_vm_vsrc", "depctr_va_ssrc", "depctr_hold_cnt")


def _bounded(text: str, most: int) -> int:
    if not 0 <= (value := integer(text)) <= most:
        raise Refusal(f"{text} is outside 0 to {most}")
    return value


def _branch(operands: Operands) -> None:
    operands.step.target = operands.take()


def _branch_if(register: int, when_set: bool, operands: Operands) -> None:
    step = operands.step
    span = range(register, register + (1 if register == SCC else operands.chip.lanes // 32))
    step.traits.add(Trait.SALU)
    step.target = operands.take()
    if register == VCC:
        step.reads = step.named = frozenset(span)

    def taken(waves: Waves) -> Mask:
        bits = functools.reduce(np.bitwise_or, (waves.registers[at] for at in span))
        return np.asarray((bits[:, 0] != 0) == when_set)

    step.taken = taken


def _named_waits(operands: Operands, limits: dict[Counter, int]) -> None:
    known = {counter.value: counter for counter in limits}
    while operands.remaining:
        text = operands.take()
        found = _FIELD.fullmatch(text)
        if found and found[1] in known:
            operands.step.waits[known[found[1]]] = _bounded(found[2], limits[known[found[1]]])
        elif text != "&" and not (found and found[1] in _UNCHECKED):
            raise Refusal(f"{text} is not a counter with its count")


def _wait(operands: Operands) -> None:
    if operands.chip.generation == 12:
        raise Refusal("RDNA 4 has a wait for each counter")
    if operands.remaining == ["0"]:
        operands.remaining = ["vmcnt(0)", "lgkmcnt(0)"]
    _named_waits(operands, {Counter.VM: 63, Counter.LGKM: 15 if operands.chip.is_cdna else 63})


def _wait_for_alu(operands: Operands) -> None:
    if operands.remaining and is_constant(operands.remaining[0]):
        bits = _bounded(operands.take(), 0xFFFF)
        operands.step.waits = {it: bits >> shift & (1 << width) - 1 for it, (shift, width) in _DEPENDENCIES.items()}
    else:
        _named_waits(operands, {counter: (1 << width) - 1 for counter, (_, width) in _DEPENDENCIES.items()})


def _wait_for_stores(operands: Operands) -> None:
    _expect("null", operands)
    _wait_for(Counter.VS, operands)


def _wait_for(counter: Counter, operands: Operands) -> None:
    operands.step.waits[counter] = _bounded(operands.take(), 31 if counter is Counter.KM else 63)


def _wait_with_lds(counter: Counter, operands: Operands) -> None:
    memory, lds = divmod(_bounded(operands.take(), 0x3F3F), 256)
    operands.step.waits = {counter: memory, Counter.DS: _bounded(str(lds), 63)}


def _nop(operands: Operands) -> None:
    operands.step.wait_states = _bounded(operands.take(), 15) + 1


def _expect(text: str, operands: Operands, *traits: Trait) -> None:
    if operands.take() != text:
        raise Refusal(f"only the operand {text} is modelled")
    operands.step.traits.update(traits)


def _trap(operands: Operands) -> None:
    def run(waves: Waves) -> None:
        raise Fault("trap", "the wave traps", waves.threads[0, 0])

    _expect("2", operands, Trait.END)
    operands.step.run = run


def _hint(operands: Operands) -> None:
    _bounded(operands.take(), 0xFFFF)


def _cache_control(operands: Operands) -> None:
    take_cache_policy(operands)


DECODERS: dict[str, Callable[[Operands], None]] = {
    "s_endpgm": lambda operands: operands.step.traits.add(Trait.END),
    "s_trap": _trap,
    "s_branch": _branch,
    "s_barrier": lambda operands: operands.step.traits.update((Trait.ARRIVES, Trait.BARRIER)),
    "s_barrier_signal": lambda operands: _expect("-1", operands, Trait.ARRIVES),
    "s_barrier_wait": lambda operands: _expect("-1", operands, Trait.BARRIER),
    "s_nop": _nop,
    "v_nop": lambda operands: operands.step.traits.update((Trait.VALU, Trait.V_NOP)),
    "s_waitcnt": _wait,
    "s_waitcnt_vscnt": _wait_for_stores,
    "s_waitcnt_depctr": _wait_for_alu,
    "s_wait_alu": _wait_for_alu,
    "s_wait_loadcnt_dscnt": functools.partial(_wait_with_lds, Counter.LOAD),
    "s_wait_storecnt_dscnt": functools.partial(_wait_with_lds, Counter.STORE),
    "s_sendmsg": functools.partial(_expect, "sendmsg(MSG_DEALLOC_VGPRS)"),
    "s_delay_alu": lambda operands: operands.remaining.clear(),
}
for _counter in (Counter.LOAD, Counter.STORE, Counter.DS, Counter.KM):
    DECODERS[f"s_wait_{_counter.value}"] = functools.partial(_wait_for, _counter)
for _register, _names in {SCC: ("scc0", "scc1"), VCC: ("vccz", "vccnz"), EXEC: ("execz", "execnz")}.items():
    for _when_set, _name in zip((False, True), _names, strict=True):
        DECODERS[f"s_cbranch_{_name}"] = functools.partial(_branch_if, _register, _when_set)
for _name in ("s_clause", "s_setprio", "s_sleep", "s_set_inst_prefetch_distance", "s_wait_bvhcnt", "s_wait_samplecnt"):
    DECODERS[_name] = _hint
for _name in ("wbl2", "inv", "invl2", "wbinvl1", "wbinvl1_vol", "gl0_inv", "gl1_inv"):
    DECODERS[f"buffer_{_name}"] = _cache_control
DECODERS |= dict.fromkeys(("global_inv", "global_wb", "global_wbinv"), _cache_control)
