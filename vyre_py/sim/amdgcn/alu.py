"""Decodes the instructions that the tables of arithmetic define, in all their encodings."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from vyre_py.sim.amdgcn import floating, integer, lanes, scalar
from vyre_py.sim.amdgcn.chips import SCC
from vyre_py.sim.amdgcn.operands import Operands, Reader, Writer, dtype_of, field_writer, split_signs
from vyre_py.sim.amdgcn.operations import Operation
from vyre_py.sim.amdgcn.steps import Trait
from vyre_py.sim.amdgcn.syntax import Refusal
from vyre_py.sim.amdgcn.waves import Waves
from vyre_py.sim.arrays import UNSIGNED, Array, Mask

#: Reads the sources and gives what writes the results, so that both halves of a dual issue can read first.
Evaluate: TypeAlias = Callable[[Waves], Callable[[], None]]

_VECTOR = integer.OPERATIONS | floating.OPERATIONS
#: SDWA's parts of a register, as a shift and a width.
_PARTS = {"DWORD": (0, 32), "WORD_0": (0, 16), "WORD_1": (16, 16)} | {f"BYTE_{n}": (8 * n, 8) for n in range(4)}
#: On CDNA, 16-bit instructions clear the high half of their result, but for these, which can take `op_sel`.
_KEEPS_HIGH_HALF = re.compile(r"(fma|mad|min3|max3|med3)_\w16|(add|sub)_i16")


def decode_scalar(name: str, operands: Operands) -> None:
    operation = _look_up(scalar.OPERATIONS, name)
    operands.step.traits.add(Trait.SALU)
    _run(operands, _plain(operation, operands, vector=False))


def decode_scalar_transcendental(name: str, operands: Operands) -> None:
    """RDNA 4's `v_s_` instructions, which take and give SGPRs."""
    operation = _look_up({key: it for key, it in floating.TRANSCENDENTALS.items() if key.endswith("f32")}, name)
    operands.step.traits |= {Trait.VALU, Trait.TRANSCENDENTAL}
    _run(operands, _plain(operation, operands, vector=False))


def decode_vector(name: str, encoding: str, operands: Operands) -> None:
    _run(operands, _vector(name, encoding, operands))


def decode_dual(halves: list[tuple[str, Operands]]) -> None:
    for name, operands in halves:
        if name == "cndmask_b32":
            operands.remaining.append("vcc_lo")
    first, second = (_vector(name, "", operands) for name, operands in halves)

    def run(waves: Waves) -> None:
        for commit in (first(waves), second(waves)):
            commit()

    halves[0][1].step.run = run


def _run(operands: Operands, evaluate: Evaluate) -> None:
    operands.step.run = lambda waves: evaluate(waves)()


def _look_up(table: dict[str, Operation], name: str) -> Operation:
    if name not in table:
        raise Refusal("the instruction is not known")
    return table[name]


def _vector(name: str, encoding: str, operands: Operands) -> Evaluate:
    operation, traits = _look_up(_VECTOR, name.replace("cmpx_", "cmp_")), operands.step.traits
    traits.add(Trait.VALU)
    if name in floating.TRANSCENDENTALS:
        traits.add(Trait.TRANSCENDENTAL)
    if name.startswith("div_fmas"):
        traits.add(Trait.DIV_FMAS)
    if name.startswith("cmpx_"):
        operation = _writing_exec(operation, operands)
    if operation.results in (("f16",), ("f32",), ("f64",)) and operands.flag("clamp"):
        operation = _clamped(operation)
    if encoding == "sdwa":
        return _sdwa(operation, operands)
    keeps_rest = not operands.chip.is_cdna or bool(_KEEPS_HIGH_HALF.fullmatch(name))
    return _plain(operation, operands, vector=True, keeps_rest=keeps_rest, dpp=encoding == "dpp")


def _writing_exec(compare: Operation, operands: Operands) -> Operation:
    """`v_cmpx` writes EXEC, and on CDNA its named result too."""
    if not operands.chip.is_cdna:
        operands.remaining.insert(0, "exec_lo")
        return compare
    operands.remaining.insert(1, "exec")
    return Operation(("mask", "mask"), compare.sources, lambda *sources: (compare.function(*sources),) * 2)


def _clamped(operation: Operation) -> Operation:
    def function(*sources: Array) -> Array:
        result = operation.function(*sources)
        return np.where(result > 0, np.minimum(result, 1), 0)

    return operation._replace(function=function)


def _plain(
    operation: Operation, operands: Operands, *, vector: bool, keeps_rest: bool = False, dpp: bool = False
) -> Evaluate:
    kinds = (*operation.sources, operation.results[0])
    highs = operands.bits("op_sel", len(kinds)) if any(kind.endswith("16") for kind in kinds) else [False] * len(kinds)
    if any(high and not kind.endswith("16") for high, kind in zip(highs, kinds, strict=True)):
        raise Refusal("op_sel picks half of an operand that is not 16 bits wide")
    if highs[-1]:
        operands.step.traits.add(Trait.PARTIAL_WRITE)
    exec_name, vcc_name = ("exec", "vcc") if operands.chip.is_cdna else ("exec_lo", "vcc_lo")
    first, first_kind = "".join(operands.remaining[:1]), operation.results[0]
    implicit = {"exec": (exec_name, f"u{operands.chip.lanes}"), "vcc": (vcc_name, "mask"), "old": (first, first_kind)}

    def writer(kind: str) -> Writer:
        if kind == "scc":
            return lambda waves, values, _: waves.write(SCC, values.astype(np.uint32))
        text, kind = implicit.get(kind) or (operands.take(), kind)
        return operands.result(text, kind, vector=vector, high=highs[-1], keeps_rest=keeps_rest)

    def reader(kind: str, high: bool) -> Reader:
        if kind == "scc":
            return lambda waves: waves.registers[SCC]
        if kind == "lane":
            return lambda waves: np.arange(operands.chip.lanes)[None]
        text, kind = implicit.get(kind) or (operands.take(), kind)
        return operands.source(text, kind, vector=None if vector else False, high=high)

    writers = [writer(kind) for kind in operation.results]
    moved = lanes.dpp_source(operands, operation.sources[0]) if dpp else None
    readers = [reader(kind, high) for kind, high in list(zip(operation.sources, highs, strict=False))[dpp:]]
    if moved:
        return _evaluator(operation, [moved[0], *readers], writers, moved[1])
    return _evaluator(operation, readers, writers)


def _sdwa(operation: Operation, operands: Operands) -> Evaluate:
    def part(modifier: str) -> tuple[int, int]:
        if (name := operands.modifier(modifier) or "DWORD") not in _PARTS:
            raise Refusal(f"{modifier}:{name} is not known")
        return _PARTS[name]

    def writer(kind: str) -> Writer:
        if kind == "mask":
            return operands.result(operands.take(), kind, vector=True)
        (shift, width), unused = part("dst_sel"), operands.modifier("dst_unused") or "UNUSED_PRESERVE"
        if unused not in ("UNUSED_PAD", "UNUSED_PRESERVE"):
            raise Refusal(f"dst_unused:{unused} is not modelled")
        if width < 32:
            operands.step.traits.add(Trait.PARTIAL_WRITE)
        (register,) = operands.written(operands.take(), 1, vector=True)
        return field_writer(register, operands.to_bits(kind), shift, width, unused == "UNUSED_PRESERVE")

    def reader(position: int, kind: str) -> Reader:
        if kind == "mask":
            return operands.source(operands.take(), kind)
        text, negated, absolute = split_signs(operands.take())
        extended = re.fullmatch(r"sext\((.*)\)", text)
        word = operands.raw(extended[1] if extended else text, "u32")
        (shift, width), bits = part(f"src{position}_sel"), UNSIGNED[dtype_of(kind).itemsize]
        if kind == "f16" and "." in text:
            word = operands.raw(text, kind)
        narrow = f"{'i' if extended else 'u'}{width // 8}"
        return operands.typed(lambda waves: (word(waves) >> shift).astype(narrow).astype(bits), kind, negated, absolute)

    if not all(re.fullmatch(r"mask|\w(16|32)", kind) for kind in (*operation.results, *operation.sources)):
        raise Refusal("the instruction has no SDWA form")
    writers = [writer(kind) for kind in operation.results]
    return _evaluator(operation, [reader(*source) for source in enumerate(operation.sources)], writers)


def _evaluator(
    operation: Operation, readers: list[Reader], writers: list[Writer], enabled: Callable[[Waves], Mask] | None = None
) -> Evaluate:
    function = operation.function

    def evaluate(waves: Waves) -> Callable[[], None]:
        results = function(*[read(waves) for read in readers])
        chosen = enabled(waves) if enabled else None

        def commit() -> None:
            for write, values in zip(writers, results if len(writers) > 1 else (results,), strict=True):
                write(waves, values, chosen)

        return commit

    return evaluate
