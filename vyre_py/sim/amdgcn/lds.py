"""Loads, stores and atomics in LDS.

A wave's accesses happen in order, so only different waves can race. The memory is told that a wave's first thread
makes them all.
"""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from vyre_py.sim import atomics, counters
from vyre_py.sim.amdgcn import lanes, transfers
from vyre_py.sim.amdgcn.operands import Operands
from vyre_py.sim.amdgcn.steps import Counter, Trait
from vyre_py.sim.amdgcn.transfers import Width, as_rows
from vyre_py.sim.amdgcn.waves import Waves
from vyre_py.sim.arrays import ITEMS, Array, Threads, some
from vyre_py.sim.faults import check_alignment, check_bounds

_TRANSFER = re.compile(r"(read|load|write|store)(2|_2addr)?(st64|_stride64)?_(\w+)")
_RENAMED = {"wrxchg": "swap", "storexchg": "swap", "cmpst": "cmpswap", "cmpstore": "cmpswap"}


def decode(name: str, operands: Operands) -> None:
    step = operands.step
    step.traits.add(Trait.DS)
    step.counter = Counter.DS if operands.chip.generation == 12 else Counter.LGKM
    if name == "bpermute_b32":
        lanes.backward_permute(operands)
        return
    step.traits.add(Trait.LDS_ACCESS)
    if found := _TRANSFER.fullmatch(name):
        width = transfers.width_of(found[4])
        if found[2]:
            unit = width.size * (64 if found[3] else 1)
            offsets = [unit * operands.number(f"offset{n}", range(256)) for n in range(2)]
        else:
            offsets = [operands.number("offset", range(1 << 16))]
        run = (_load if found[1] in ("read", "load") else _store)(operands, width, offsets)
    else:
        run = _atomic(name, operands)
    step.run = lambda waves: run(waves) if some(waves.active) else None


def _locator(operands: Operands, size: int, offsets: list[int], verb: str) -> Callable[[Waves], tuple[Threads, Array]]:
    """Takes the address. The function gives the owner and offset of each item of each active lane."""
    address = operands.source(operands.take(), "u32", vector=True)
    # There is no item of 12 bytes, so such an access is three dwords.
    parts = np.arange(0, size, _item_size(size), dtype=np.uint64)

    def locate(waves: Waves) -> tuple[Threads, Array]:
        context, threads = waves.context, waves.active_threads
        starts = (address(waves)[waves.active][:, None] + np.array(offsets, np.uint32)).astype(np.uint64)
        for column in starts.T:
            check_bounds(threads, column, size, context.lds_bytes, verb, "LDS")
            check_alignment(threads, column, 1 << (size - 1).bit_length(), verb, "LDS")
            context.counters.bank_conflicts += counters.bank_conflicts(threads, column, _item_size(size))
        owners = threads & -waves.threads.shape[1]
        return owners.repeat(len(offsets) * len(parts)), (starts[:, :, None] + parts).ravel()

    return locate


def _item_size(size: int) -> int:
    return size if size in ITEMS else 4


def _load(operands: Operands, width: Width, offsets: list[int]) -> Callable[[Waves], None]:
    write = transfers.incoming(operands, width._replace(size=width.size * len(offsets)))
    locate = _locator(operands, width.size, offsets, "load")

    def run(waves: Waves) -> None:
        items, unwritten = waves.context.lds.load(*locate(waves), _item_size(width.size))
        write(waves, as_rows(items, int(np.count_nonzero(waves.active)), unwritten))

    return run


def _store(operands: Operands, width: Width, offsets: list[int]) -> Callable[[Waves], None]:
    locate = _locator(operands, width.size, offsets, "store")
    sources = [transfers.outgoing(operands, width) for _ in offsets]

    def run(waves: Waves) -> None:
        rows = np.concatenate([read(waves) for read in sources], axis=1)
        waves.context.lds.store(*locate(waves), rows.view(ITEMS[_item_size(width.size)]).ravel())

    return run


def _atomic(name: str, operands: Operands) -> Callable[[Waves], None]:
    stem, _, kind = name.replace("_rtn", "").partition("_")
    update, size = transfers.update_of(f"{_RENAMED.get(stem, stem)}_{kind}")
    write = transfers.incoming(operands, Width(size)) if "_rtn" in name else None
    locate = _locator(operands, size, [operands.number("offset", range(1 << 16))], "atomic")
    sources = [transfers.outgoing(operands, Width(size)) for _ in range(1 + (update is atomics.COMPARE_EXCHANGE))]
    if stem == "cmpstore":
        # RDNA puts the new value first, and CDNA the one that is compared.
        sources.reverse()

    def run(waves: Waves) -> None:
        values = [read(waves).view(ITEMS[size]).ravel() for read in sources]
        found, unwritten = waves.context.lds.atomic(*locate(waves), update, values)
        if write:
            write(waves, as_rows(found, len(found), unwritten))

    return run
