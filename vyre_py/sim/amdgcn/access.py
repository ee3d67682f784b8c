"""Loads, stores and atomics in global memory and scratch.

The hardware asks no more than dword alignment and checks a buffer's bounds dword by dword, so that is how data moves.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from vyre_py.sim import atomics, counters
from vyre_py.sim.amdgcn import addresses, transfers
from vyre_py.sim.amdgcn.addresses import Locate, Place
from vyre_py.sim.amdgcn.operands import Operands, integer, is_constant
from vyre_py.sim.amdgcn.steps import Counter, Trait
from vyre_py.sim.amdgcn.syntax import Refusal
from vyre_py.sim.amdgcn.transfers import Width, as_rows
from vyre_py.sim.amdgcn.waves import Waves
from vyre_py.sim.arrays import UNSIGNED, Array, Mask, Threads, some
from vyre_py.sim.faults import Fault

_SPACES: dict[str, Callable[[Operands, str], Locate]] = {
    "global": addresses.in_global,
    "scratch": addresses.in_scratch,
    "buffer": addresses.in_buffer,
}
#: By generation, the counters of instructions that return data and of those that do not.
_COUNTERS = {9: (Counter.VM, Counter.VM), 11: (Counter.VM, Counter.VS), 12: (Counter.LOAD, Counter.STORE)}
_SCOPES = (None, "SCOPE_CU", "SCOPE_SE", "SCOPE_DEV", "SCOPE_SYS")


def take_cache_policy(operands: Operands) -> bool:
    """There are no caches, so all that matters is whether the policy makes an atomic return what it found."""
    flags = {name for name in ("glc", "slc", "dlc", "sc0", "sc1", "nt") if operands.flag(name)}
    hint = operands.modifier("th") or "TH_"
    if operands.modifier("scope") not in _SCOPES or not hint.startswith("TH_"):
        raise Refusal("its cache policy is not known")
    return bool(flags & {"glc", "sc0"}) or hint.endswith("_RETURN")


def decode_vector(space: str, verb: str, name: str, operands: Operands) -> None:
    step, returns = operands.step, take_cache_policy(operands)
    step.traits.add(Trait.VMEM)
    if verb == "atomic":
        run = _atomic(space, name, operands, returns)
    else:
        run = (_load if verb == "load" else _store)(space, transfers.width_of(name), operands)
    step.counter = _COUNTERS[operands.chip.generation][not step.writes]
    step.run = lambda waves: run(waves) if some(waves.active) else None


def _parts(width: Width) -> tuple[Array, int]:
    return np.arange(0, width.size, 4, dtype=np.uint64), min(width.size, 4)


def _accesses(waves: Waves, place: Place) -> tuple[Threads, Array, Mask | slice]:
    """The thread and address of each part that is let through, and which parts those are."""
    chosen = slice(None) if place.inside is None else place.inside.ravel()
    return waves.active_threads.repeat(place.addresses.shape[1])[chosen], place.addresses.ravel()[chosen], chosen


def _sectors(waves: Waves, threads: Threads, targets: Array) -> int:
    return counters.sectors(threads, targets, waves.threads.shape[1])


def _load(space: str, width: Width, operands: Operands) -> Callable[[Waves], None]:
    write = transfers.incoming(operands, width)
    locate, (parts, size) = _SPACES[space](operands, operands.take()), _parts(width)

    def run(waves: Waves) -> None:
        context, place = waves.context, locate(waves, parts, size)
        threads, targets, chosen = _accesses(waves, place)
        items, unwritten = np.zeros(place.addresses.size, UNSIGNED[size]), None
        if place.in_scratch:
            items, unwritten = context.scratch.load(threads, targets, size)
        elif len(threads):
            items[chosen] = context.memory.load(threads, targets, size)
            context.counters.global_load_sectors += _sectors(waves, threads, targets)
        write(waves, as_rows(items, len(place.addresses), unwritten))

    return run


def _data_and_place(space: str, width: Width, operands: Operands) -> tuple[Callable[[Waves], Array], Locate]:
    """A buffer instruction names its data first, and the others their address."""
    vector = None if space == "buffer" else operands.take()
    read = transfers.outgoing(operands, width)
    if width.size > 8:
        operands.step.late_data = operands.step.reads
    return read, _SPACES[space](operands, vector or operands.take())


def _store(space: str, width: Width, operands: Operands) -> Callable[[Waves], None]:
    (read, locate), (parts, size) = _data_and_place(space, width, operands), _parts(width)

    def run(waves: Waves) -> None:
        context, place = waves.context, locate(waves, parts, size)
        threads, targets, chosen = _accesses(waves, place)
        items = read(waves).view(UNSIGNED[size]).ravel()[chosen]
        if place.in_scratch:
            context.scratch.store(threads, targets, items)
        elif len(threads):
            context.memory.store(threads, targets, items)
            context.counters.global_store_sectors += _sectors(waves, threads, targets)

    return run


def _atomic(space: str, name: str, operands: Operands, returns: bool) -> Callable[[Waves], None]:
    update, size = transfers.update_of(name)
    compares = update is atomics.COMPARE_EXCHANGE
    if space == "scratch" or (space == "buffer" and compares):
        raise Refusal("the instruction is not known")
    if returns and space == "buffer":
        operands.remaining[:0] = operands.remaining[:1]
    write = transfers.incoming(operands, Width(size)) if returns else None
    read, locate = _data_and_place(space, Width(size * (1 + compares)), operands)

    def run(waves: Waves) -> None:
        context, place = waves.context, locate(waves, np.zeros(1, np.uint64), size)
        threads, targets, chosen = _accesses(waves, place)
        if place.in_scratch:
            raise Fault("buffer-descriptor", "an atomic goes through the scratch descriptor", threads[0])
        found = np.zeros(len(place.addresses), UNSIGNED[size])
        if len(threads):
            # The new value comes before the one that is compared.
            values = list(read(waves).view(UNSIGNED[size])[chosen].T[::-1])
            found[chosen] = context.memory.atomic(threads, targets, update, values)
            context.counters.global_store_sectors += _sectors(waves, threads, targets)
        if write:
            write(waves, as_rows(found, len(found)))

    return run


def decode_scalar(name: str, operands: Operands) -> None:
    width, step = transfers.width_of(name, most=64), operands.step
    if width.half is not None:
        raise Refusal("the instruction is not known")
    take_cache_policy(operands)
    step.traits.add(Trait.SMEM)
    step.counter = Counter.KM if operands.chip.generation == 12 else Counter.LGKM
    span = operands.written(operands.take(), width.registers, vector=False)
    base, text = operands.source(operands.take(), "u64", vector=False), operands.take()
    offset = operands.number("offset", range(-1 << 23, 1 << 23)) + (integer(text) if is_constant(text) else 0)
    scalar = operands.source("0" if is_constant(text) else text, "u32", vector=False)
    parts, size = _parts(width)
    parts += offset % (1 << 64)

    def run(waves: Waves) -> None:
        threads, targets = waves.threads[:, 0].repeat(len(parts)), (base(waves) + scalar(waves) + parts).ravel()
        items = waves.context.memory.load(threads, targets, size)
        words = items.view(f"{'i' if width.signed else 'u'}{size}").astype(np.uint32).reshape(len(waves), -1)
        for column, register in enumerate(span):
            waves.write(register, words[:, column : column + 1])

    step.run = run
