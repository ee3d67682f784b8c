"""Instructions that work on both halves of their operands, or on a mix of f16 and f32."""

from __future__ import annotations

import re

import numpy as np

from vyre_py.sim.amdgcn import floating, integer
from vyre_py.sim.amdgcn.operands import INLINE_INTEGERS, Operands, Reader, dtype_of, is_constant, split_signs
from vyre_py.sim.amdgcn.steps import Trait
from vyre_py.sim.amdgcn.syntax import Refusal
from vyre_py.sim.amdgcn.waves import Waves

_PACKABLE = re.compile(
    r"(add|mul|fma)_f(16|32)|(min|max)(_num)?_f16|(add|sub|min|max)_[ui]16|(mul_lo|mad)_u16|lsh[lr]rev_b16|ashrrev_i16"
)
_OPERATIONS = {name: it for name, it in (integer.OPERATIONS | floating.OPERATIONS).items() if _PACKABLE.fullmatch(name)}


def decode_packed(name: str, operands: Operands) -> None:
    operands.step.traits.add(Trait.VALU)
    if name == "mov_b32":
        _decode_move(operands)
        return
    if name not in _OPERATIONS:
        raise Refusal("the instruction is not known")
    (kind,), sources, function = _OPERATIONS[name]
    size, to_bits = dtype_of(kind).itemsize, operands.to_bits(kind)
    write = operands.result(operands.take(), f"u{16 * size}", vector=True)
    texts = [operands.take() for _ in sources]

    def half(selector: str, negator: str, default: bool) -> list[Reader]:
        highs, negations = operands.bits(selector, len(texts), default), operands.bits(negator, len(texts))
        choices = zip(texts, sources, highs, negations, strict=True)
        return [operands.typed(_half(operands, text, it, high), it, negated) for text, it, high, negated in choices]

    halves = half("op_sel", "neg_lo", False), half("op_sel_hi", "neg_hi", True)

    def run(waves: Waves) -> None:
        low, high = (to_bits(function(*[read(waves) for read in readers])) for readers in halves)
        write(waves, high.astype(np.uint64) << 8 * size | low, None)

    operands.step.run = run


def _half(operands: Operands, text: str, kind: str, high: bool) -> Reader:
    size = dtype_of(kind).itemsize
    if is_constant(text):
        if size == 2 and "." not in text and int(text, 0) not in INLINE_INTEGERS:
            literal = operands.raw(text, "u32")
            return lambda waves: (literal(waves) >> 16 * high).astype(np.uint16)
        return operands.raw(text, kind, high=high and text != "0")
    if size == 2:
        return operands.raw(text, kind, high=high)
    register = operands.registers(text, 2)[high]
    operands.step.reads |= {register}
    return lambda waves: waves.registers[register]


def _decode_move(operands: Operands) -> None:
    write = operands.result(operands.take(), "u64", vector=True)
    low, high = (_half(operands, operands.take(), "u32", choice) for choice in operands.bits("op_sel", 2))
    operands.step.run = lambda waves: write(waves, high(waves).astype(np.uint64) << 32 | low(waves), None)


def decode_mixed(name: str, operands: Operands) -> None:
    """An f32 multiply-add. `op_sel_hi` says which sources are f16, and `op_sel` in which half they lie."""
    if name not in ("_f32", "lo_f16", "hi_f16"):
        raise Refusal("the instruction is not known")
    operands.step.traits.add(Trait.VALU)
    write = operands.result(operands.take(), name[-3:], vector=True, high=name == "hi_f16", keeps_rest=True)
    readers = []
    for is_f16, high in zip(operands.bits("op_sel_hi", 3), operands.bits("op_sel", 3), strict=True):
        (text, negated, absolute), kind = split_signs(operands.take()), "f16" if is_f16 else "f32"
        readers.append(operands.typed(operands.raw(text, kind, high=high and is_f16), kind, negated, absolute))

    def run(waves: Waves) -> None:
        write(waves, floating.fma(*(read(waves).astype(np.float32) for read in readers)), None)

    operands.step.run = run
