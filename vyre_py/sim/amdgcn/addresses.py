"""The address operands of global, scratch and buffer instructions."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from vyre_py.sim.amdgcn.operands import Operands, Reader
from vyre_py.sim.amdgcn.steps import Trait
from vyre_py.sim.amdgcn.syntax import Refusal
from vyre_py.sim.amdgcn.waves import Waves
from vyre_py.sim.arrays import Array, Mask, first, some
from vyre_py.sim.faults import Fault
from vyre_py.sim.memory import WINDOW_BITS

#: gfx90a reaches scratch through a swizzled buffer. Its base lies below every mapped window, and just short of a carry.
_SCRATCH_BASE = (2 << WINDOW_BITS) - 256
_SWIZZLED = 1 << 63
SCRATCH_DESCRIPTOR = (_SCRATCH_BASE | _SWIZZLED).to_bytes(8, "little") + b"\xff\xff\xff\xff\x00\x70\xe2\x00"


class Place(NamedTuple):
    """Where the active lanes go: a row for each, with a column for each part of the access."""

    addresses: Array
    in_scratch: bool = False
    #: The parts that a buffer descriptor lets through. None is all.
    inside: Mask | None = None


#: Takes the offset of each part of the access, and their size.
Locate: TypeAlias = Callable[[Waves, Array, int], Place]


def scratch_wave_offset(threads: Array, settings: dict[str, int]) -> Array:
    return threads[:, :1].astype(np.uint64) * settings["private_segment_fixed_size"]


def _of_active(waves: Waves, values: Array) -> Array:
    return np.asarray(waves.spread(values)[waves.active][:, None])


def _optional(operands: Operands, text: str, *, vector: bool) -> Reader:
    return operands.source("0", "u32") if text == "off" else operands.source(text, "u32", vector=vector)


def _signed_offset(operands: Operands) -> int:
    reach = 1 << (23 if operands.chip.generation == 12 else 12)
    return operands.number("offset", range(-reach, reach))


def in_global(operands: Operands, vector: str) -> Locate:
    scalar, offset = operands.take(), _signed_offset(operands) % (1 << 64)
    lane = operands.source(vector, "u64" if scalar == "off" else "u32", vector=True)
    base = operands.source("0" if scalar == "off" else scalar, "u64", vector=False)
    return lambda waves, parts, _: Place(_of_active(waves, base(waves) + lane(waves) + offset) + parts)


def in_scratch(operands: Operands, vector: str) -> Locate:
    if not operands.settings["enable_private_segment"]:
        raise Refusal("scratch instructions need .amdhsa_enable_private_segment 1")
    lane, base = _optional(operands, vector, vector=True), _optional(operands, operands.take(), vector=False)
    offset = _signed_offset(operands) % (1 << 32)
    return lambda waves, parts, _: Place(_of_active(waves, base(waves) + lane(waves) + offset) + parts, in_scratch=True)


def in_buffer(operands: Operands, vector: str) -> Locate:
    chip, step = operands.chip, operands.step
    step.traits.add(Trait.BUFFER)
    if operands.flag("offen") == (vector == "off"):
        raise Refusal("a buffer access takes a VGPR with `offen`, or `off` without")
    lane, descriptor = _optional(operands, vector, vector=True), operands.read(operands.take(), 4, vector=False)
    text = operands.take()
    scalar = operands.source(text, "u32", vector=False)
    if text[0].isalpha():
        # An SGPR offset holds the store back for long enough to read its data.
        step.late_data = frozenset()
    offset = operands.number("offset", range(1 << (23 if chip.generation == 12 else 12)))

    def locate(waves: Waves, parts: Array, size: int) -> Place:
        low, high, length, flags = (_of_active(waves, waves.registers[at]).astype(np.uint64) for at in descriptor)
        base, skipped = high << 32 | low, _of_active(waves, scalar(waves))
        offsets = _of_active(waves, lane(waves) + offset) + parts
        if chip.name == "gfx90a" and some(base & _SWIZZLED):
            own = _of_active(waves, scratch_wave_offset(waves.threads, operands.settings) + (_SCRATCH_BASE | _SWIZZLED))
            _refuse(waves, base != own, "is swizzled, and is not the scratch descriptor plus this wave's offset")
            return Place(offsets + skipped // chip.lanes, in_scratch=True)
        has_format, adds_lane = flags >> 15 & 0xF != 0, flags >> 23 & 1 != 0
        is_raw = (has_format if chip.is_cdna else flags >> 28 & 3 == 3) & ~adds_lane & (high >> 16 == 0)
        _refuse(waves, ~is_raw, "is not that of a raw buffer checked by byte offset")
        inside = offsets + size <= length
        disputed = (inside & (offsets + skipped + size > length)).any(axis=1)
        _refuse(waves, disputed, "masks this access only if the scalar offset counts, on which the manuals differ")
        return Place(base + skipped + offsets, inside=inside)

    return locate


def _refuse(waves: Waves, wrong: Mask, problem: str) -> None:
    if some(wrong):
        raise Fault("buffer-descriptor", f"the descriptor {problem}", waves.active_threads[first(wrong)])
