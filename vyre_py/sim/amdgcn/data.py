"""The sections of a module that hold variables."""

from __future__ import annotations

import re

from vyre_py.sim.amdgcn.syntax import Refusal, Variable, integer

_WIDTHS = {".byte": 1, ".short": 2, ".long": 4, ".quad": 8}
_POINTER = re.compile(r"([A-Za-z_.$][\w.$]*)(?:\s*\+\s*(\d+))?")
DIRECTIVES = frozenset((*_WIDTHS, ".zero", ".space", ".fill", ".ascii", ".asciz"))


def append(variable: Variable, directive: str, operands: str, room: int) -> int:
    """Add what one of `DIRECTIVES` stands for to a variable's initial value, and return its size."""
    before, values = variable.size, [value.strip() for value in operands.split(",")]
    if directive.startswith(".asci"):
        variable.initial += _string(operands) + b"\0" * (directive == ".asciz")
    elif directive in _WIDTHS:
        for value in values:
            if directive == ".quad" and (pointer := _POINTER.fullmatch(value)):
                variable.pointers[variable.size] = pointer[1], int(pointer[2] or 0)
                value = "0"
            variable.initial += _bytes(integer(value), _WIDTHS[directive])
    else:
        count, *rest = map(integer, values)
        width, fill = (*rest, *(1, 0)[len(rest) :])[:2] if directive == ".fill" else (1, sum(rest[:1]))
        if not (0 <= width <= 8 and 0 <= count * max(width, 1) <= room):
            raise Refusal(f"{directive} {operands} is not a size from 0 to the {room:,} bytes left for variables")
        variable.initial += _bytes(fill, width) * count
    return variable.size - before


def _bytes(value: int, width: int) -> bytes:
    return (value % (1 << 8 * width)).to_bytes(width, "little")


def _string(text: str) -> bytes:
    try:
        if len(text) > 1 and text[0] == text[-1] == '"':
            return text[1:-1].encode().decode("unicode_escape").encode("latin-1")
    except UnicodeError:
        pass
    raise Refusal(f"{text} is not a string")
