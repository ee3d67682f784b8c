"""The addresses of a module's instructions, for code that reads its own program counter."""

from __future__ import annotations

import functools
import itertools
import re

from vyre_py.sim.amdgcn.constants import INLINE, constant_bits, is_constant
from vyre_py.sim.amdgcn.syntax import Module, Refusal
from vyre_py.sim.memory import WINDOW_BITS

#: Below every mapped window, and just short of a carry out of the low word.
CODE_BASE = (3 << WINDOW_BITS) - 256
_ONE_WORD = re.compile(
    r"s_(\w+k(_\w+)?_[iu]32|nop|wait\w*|c?branch\w*|delay_alu|clause|barrier\w*|sleep|setprio|sendmsg|trap|endpgm"
    r"|denorm_mode|round_mode|[gs]etreg_b32|set_inst_prefetch_distance)"
)
_TWO_WORDS = re.compile(r"s_(load_\w+|setreg_imm32_b32|fmaak_f32|fmamk_f32|dcache_\w+|gl1_inv)")


@functools.lru_cache(maxsize=4096)
def size_of(text: str) -> int:
    """Exact for a scalar instruction. Others count as 8 bytes, which no difference of two addresses here can tell."""
    opcode, _, operands = text.partition(" ")
    if not opcode.startswith("s_") or _TWO_WORDS.fullmatch(opcode):
        return 8
    if _ONE_WORD.fullmatch(opcode):
        return 4
    width = 64 if opcode.endswith("64") else 32
    return 8 if any(_is_literal(operand.strip(), width) for operand in operands.split(",")) else 4


def _is_literal(text: str, width: int) -> bool:
    if not is_constant(text):
        return "@" in text or text.startswith("(")
    try:
        return constant_bits(text, f"u{width}") not in INLINE[width]
    except Refusal:
        return True


def addresses(module: Module) -> list[int]:
    """By position in the module's code."""
    if not module.addresses:
        sizes = (size_of(each.text) if each and each.text[0] == "s" else 8 for each in module.code)
        module.addresses = list(itertools.accumulate(sizes, initial=CODE_BASE))
    return module.addresses


def literal_address(module: Module, position: int) -> int:
    """Where a relocation is applied, if its distance from the `s_getpc_b64` before it is known."""
    for earlier in range(position, -1, -1):
        instruction = module.code[earlier]
        if instruction is None or not instruction.text.startswith("s_"):
            break
        if instruction.text.startswith("s_getpc_b64"):
            return addresses(module)[position] + 4
    raise Refusal("only scalar instructions may lie between an s_getpc_b64 and an operand that is relative to it")
