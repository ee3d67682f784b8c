"""The matrix cores: D = A x B + C, summed in f64 and rounded once."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vyre_py.sim import floats
from vyre_py.sim.amdgcn import registers
from vyre_py.sim.amdgcn.constants import is_constant
from vyre_py.sim.amdgcn.operands import Operands
from vyre_py.sim.amdgcn.steps import Trait
from vyre_py.sim.amdgcn.syntax import Refusal
from vyre_py.sim.amdgcn.waves import Waves
from vyre_py.sim.arrays import Array, Mask, first, some
from vyre_py.sim.faults import Fault


class _Shape(NamedTuple):
    """Lane `l` holds part of row `l % side` of A, and of that column of B, C and D. Its group is `l // side`.

    A and B order their products alike, so which `k` an element stands for does not matter.
    """

    side: int
    depth: int
    form: floats.Format
    #: The row of C and D that a group holds in a register.
    row: Callable[[Array, Array], Array]
    passes: int = 0
    #: How many groups hold the same elements of A and B.
    copies: int = 1


def _mfma(side: int, depth: int, form: floats.Format, passes: int) -> _Shape:
    def row(group: Array, register: Array) -> Array:
        return np.asarray(register // 4 * 8 + 4 * group + register % 4)

    return _Shape(side, depth, form, row, passes)


_HALVES = {"f16": floats.F16, "bf16": floats.BF16}
_CDNA2 = {
    f"mfma_f32_{side}x{side}x{depth}{name}": _mfma(side, depth, form, side // 2)
    for side, depth in ((16, 16), (32, 8))
    for name, form in (("f16", floats.F16), ("bf16_1k", floats.BF16))
} | {"mfma_f32_16x16x4f32": _mfma(16, 4, floats.F32, 8), "mfma_f32_32x32x2f32": _mfma(32, 2, floats.F32, 16)}
_CDNA3 = {
    f"mfma_f32_{side}x{side}x{depth}_{name}": _mfma(side, depth, form, side // 4)
    for side, depth in ((16, 16), (32, 8))
    for name, form in _HALVES.items()
} | {"mfma_f32_16x16x4_f32": _mfma(16, 4, floats.F32, 8), "mfma_f32_32x32x2_f32": _mfma(32, 2, floats.F32, 16)}
_CDNA4 = _CDNA3 | {
    f"mfma_f32_{side}x{side}x{depth}_{name}": _mfma(side, depth, form, side // 4)
    for side, depth in ((16, 32), (32, 16))
    for name, form in _HALVES.items()
}
_RDNA3 = {
    f"wmma_f32_16x16x16_{name}": _Shape(16, 16, form, lambda group, register: 2 * register + group, copies=2)
    for name, form in _HALVES.items()
}
_RDNA4 = {
    f"wmma_f32_16x16x16_{name}": _Shape(16, 16, form, lambda group, register: 8 * group + register)
    for name, form in _HALVES.items()
}
_SHAPES = {"gfx90a": _CDNA2, "gfx942": _CDNA3, "gfx950": _CDNA4, "gfx1100": _RDNA3, "gfx1201": _RDNA4}


def decode(name: str, operands: Operands) -> None:
    chip, step = operands.chip, operands.step
    shape = _SHAPES[chip.name].get(name)
    if shape is None:
        raise Refusal(f"the matrix instruction is not known on {chip.name}")
    side, form = shape.side, shape.form
    result = operands.written(operands.take(), side * side // chip.lanes, vector=True)
    width = side * shape.depth * shape.copies * form.size // (4 * chip.lanes)
    a, b = (operands.read(operands.take(), width, vector=True) for _ in range(2))
    step.factors, step.passes, text = step.reads, shape.passes, operands.take()
    if step.factors & step.writes and len(result) > 4:
        raise Refusal("a result of more than four registers must not overlap A or B")
    constant = operands.raw(text, "f32") if is_constant(text) else None
    addend = range(0) if constant else operands.read(text, len(result), vector=True)
    step.addend = registers.span(addend.start, len(addend))
    step.traits |= (Trait.MFMA if chip.is_cdna else Trait.VALU | Trait.WMMA) | Trait.F32_INPUTS * (form is floats.F32)
    lane = np.arange(chip.lanes)
    rows, columns = shape.row(lane // side, np.arange(len(result))[:, None]), lane % side
    flushes = chip.name == "gfx90a" and form is not floats.F32

    def factor(waves: Waves, span: range) -> Array:
        """A, or the transpose of B, for each wave."""
        bits = np.stack(waves.registers[span.start : span.stop], axis=-1).view(form.dtype)
        if shape.copies > 1:
            differs = (bits != bits[:, columns]).any(axis=-1)
            _refuse(waves, differs & waves.active, "holds other factors than the one 16 below it")
            bits = bits[:, :side]
        values = floats.widen(floats.flush(bits.ravel(), form) if flushes else bits, form)
        return values.reshape(len(bits), bits.shape[1] // side, side, -1).swapaxes(1, 2).reshape(len(bits), side, -1)

    def run(waves: Waves) -> None:
        if not chip.is_cdna:
            _refuse(waves, ~waves.active & waves.active.any(axis=1, keepdims=True), "is inactive")
        product = factor(waves, a) @ factor(waves, b).swapaxes(1, 2)
        held = constant(waves) if constant else np.stack(waves.registers[addend.start : addend.stop], axis=1)
        total = (product[:, rows, columns] + held.view(np.float32)).astype(np.float32).view(np.uint32)
        # An MFMA ignores EXEC, and a WMMA is skipped if that is zero.
        write = waves.write_whole if chip.is_cdna else waves.write_vector
        for register, values in zip(result, np.ascontiguousarray(total.swapaxes(0, 1)), strict=True):
            write(register, values)

    step.run = run


def _refuse(waves: Waves, wrong: Mask, problem: str) -> None:
    if some(wrong):
        raise Fault("matrix-lanes", f"this lane of a WMMA {problem}", waves.threads.flat[first(wrong)])
