"""Instructions and modifiers that move values between the lanes of a wave."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from vyre_py.sim.amdgcn.operands import Operands, Reader, integer, split_signs
from vyre_py.sim.amdgcn.steps import Trait
from vyre_py.sim.amdgcn.syntax import Refusal
from vyre_py.sim.amdgcn.waves import Waves
from vyre_py.sim.arrays import Array, Mask

_NO_LANE = -1
#: For each DPP control, the amounts that it takes and the lane that each lane reads. A row is 16 lanes.
_CONTROLS: dict[str, tuple[range, Callable[[Array, int], Array]]] = {
    "row_shl": (range(1, 16), lambda lane, n: np.where(lane % 16 + n < 16, lane + n, _NO_LANE)),
    "row_shr": (range(1, 16), lambda lane, n: np.where(lane % 16 >= n, lane - n, _NO_LANE)),
    "row_ror": (range(1, 16), lambda lane, n: lane & ~15 | lane - n & 15),
    "row_share": (range(16), lambda lane, n: lane & ~15 | n),
    "row_newbcast": (range(16), lambda lane, n: lane & ~15 | n),
    "row_xmask": (range(16), lambda lane, n: lane ^ n),
    "row_mirror": (range(1), lambda lane, _: lane ^ 15),
    "row_half_mirror": (range(1), lambda lane, _: lane ^ 7),
    "row_bcast": (range(15, 32, 16), lambda lane, n: (lane & ~n) - 1),
    "wave_shl": (range(1, 2), lambda lane, _: np.where(lane < 63, lane + 1, _NO_LANE)),
    "wave_shr": (range(1, 2), lambda lane, _: lane - 1),
    "wave_rol": (range(1, 2), lambda lane, _: (lane + 1) % len(lane)),
    "wave_ror": (range(1, 2), lambda lane, _: (lane - 1) % len(lane)),
}


def _dpp_origins(operands: Operands, lane: Array) -> Array:
    if (order := operands.modifier("quad_perm")) is not None:
        if not re.fullmatch(r"\[[0-3](, ?[0-3]){3}\]", order):
            raise Refusal(f"quad_perm:{order} is not four lanes of a quad")
        return np.asarray(lane & ~3 | np.array(re.findall(r"\d", order), int)[lane & 3])
    for name, (amounts, origins) in _CONTROLS.items():
        if (text := operands.modifier(name)) is not None:
            if (amount := integer(text or "0")) not in amounts or (name.startswith("wave") and len(lane) < 64):
                raise Refusal(f"{name}:{text} is not a DPP control of this chip")
            return origins(lane, amount)
    raise Refusal("its DPP control is not known")


def dpp_source(operands: Operands, kind: str) -> tuple[Reader, Callable[[Waves], Mask]]:
    """The first source as DPP moves it, and the lanes that get a result."""
    operands.step.traits.add(Trait.DPP)
    lane = np.arange(operands.chip.lanes)
    origins = _dpp_origins(operands, lane)
    rows, banks = (operands.number(name, range(16), 15) for name in ("row_mask", "bank_mask"))
    unmasked = (rows >> lane // 16) & (banks >> lane // 4 % 4) & 1 == 1
    # The assembler sets this bit for `bound_ctrl:0` and `bound_ctrl:1` alike.
    reads_zero = operands.number("bound_ctrl", range(-1, 2), -1) >= 0
    reads_inactive = bool(operands.number("fi", range(2)))
    text, negated, absolute = split_signs(operands.take())
    bits = operands.raw(text, kind, vector=True)

    def valid(waves: Waves) -> Mask:
        return np.asarray((origins != _NO_LANE) & (waves.active[:, origins] | reads_inactive))

    moved = operands.typed(lambda waves: np.where(valid(waves), bits(waves)[:, origins], 0), kind, negated, absolute)
    return moved, lambda waves: waves.active & unmasked & (valid(waves) | reads_zero)


def _gather(values: Array, origins: Array) -> Array:
    return np.take_along_axis(values, origins.astype(np.intp) % values.shape[1], axis=1)


def _lane_select(operands: Operands) -> Reader:
    step = operands.step
    others, step.reads = step.reads, frozenset()
    select = operands.source(operands.take(), "u32", vector=False)
    step.lane_select, step.reads = step.reads, step.reads | others
    return select


def _read_lane(operands: Operands, *, first: bool) -> None:
    operands.step.traits |= {Trait.VALU, Trait.READLANE}
    write = operands.result(operands.take(), "u32", vector=False)
    source = operands.source(operands.take(), "u32", vector=True)
    # With no lane active, the first is lane 0.
    select: Reader = (lambda waves: waves.active.argmax(axis=1, keepdims=True)) if first else _lane_select(operands)
    operands.step.run = lambda waves: write(waves, _gather(source(waves), select(waves)), None)


def _write_lane(operands: Operands) -> None:
    operands.step.traits.add(Trait.VALU)
    write = operands.result(operands.take(), "u32", vector=True)
    source, select = operands.source(operands.take(), "u32", vector=False), _lane_select(operands)
    lane = np.arange(operands.chip.lanes)
    operands.step.run = lambda waves: write(waves, source(waves), lane == select(waves) % len(lane))


def _permute_rows(operands: Operands, *, across: bool) -> None:
    operands.step.traits |= {Trait.VALU, Trait.PERMLANE}
    write = operands.result(operands.take(), "u32", vector=True)
    source, low, high = (operands.source(operands.take(), "u32", vector=it) for it in (True, False, False))
    reads_inactive, reads_zero = operands.bits("op_sel", 2)
    lane = np.arange(operands.chip.lanes)

    def run(waves: Waves) -> None:
        origins = (lane & 16 ^ 16 * across) | np.where(lane & 8, high(waves), low(waves)) >> 4 * (lane & 7) & 15
        valid = _gather(waves.active, origins) | reads_inactive
        write(waves, np.where(valid, _gather(source(waves), origins), 0), waves.active & (valid | reads_zero))

    operands.step.run = run


def _swap(operands: Operands) -> None:
    operands.step.traits.add(Trait.VALU)
    one, other = (operands.written(operands.take(), 1, vector=True).start for _ in range(2))
    operands.step.reads = operands.step.writes

    def run(waves: Waves) -> None:
        held = waves.registers[one]
        waves.write(one, waves.registers[other])
        waves.write(other, held)

    operands.step.run = run


def backward_permute(operands: Operands) -> None:
    """`ds_bpermute_b32`. An inactive lane gives zero."""
    write = operands.result(operands.take(), "u32", vector=True)
    address, source = (operands.source(operands.take(), "u32", vector=True) for _ in range(2))
    offset = operands.number("offset", range(1 << 16))

    def run(waves: Waves) -> None:
        write(waves, _gather(np.where(waves.active, source(waves), 0), address(waves) + offset >> 2), None)

    operands.step.run = run


DECODERS: dict[str, Callable[[Operands], None]] = {
    "v_readfirstlane_b32": lambda operands: _read_lane(operands, first=True),
    "v_readlane_b32": lambda operands: _read_lane(operands, first=False),
    "v_writelane_b32": _write_lane,
    "v_permlane16_b32": lambda operands: _permute_rows(operands, across=False),
    "v_permlanex16_b32": lambda operands: _permute_rows(operands, across=True),
    "v_swap_b32": _swap,
}
