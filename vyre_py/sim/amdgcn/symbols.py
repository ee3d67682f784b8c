"""Where a loaded module's variables and labels are, and the operands that stand for their addresses."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from vyre_py.sim.amdgcn import layout
from vyre_py.sim.amdgcn.syntax import Module, Refusal
from vyre_py.sim.memory import GlobalMemory

_RELOCATION = re.compile(r"([\w.$]+)@(rel32|gotpcrel32|abs32)@(lo|hi)([-+]\d+)?")
_DIFFERENCE = re.compile(r"\(([\w.$]+)-([\w.$]+)\)(&4294967295|&0xffffffff|>>32)", re.IGNORECASE)


class Symbols:
    def __init__(self, module: Module, memory: GlobalMemory) -> None:
        self._module = module
        self._memory = memory
        self._slots: dict[str, int] = {}
        contents = {each: np.array(each.initial, np.uint8) for each in module.variables.values()}
        self.variables = {it.name: memory.map(data, it.name, writable=it.writable) for it, data in contents.items()}
        for variable, data in contents.items():
            for offset, (name, addend) in variable.pointers.items():
                if name not in self.variables:
                    raise Refusal(f"{name} is not a variable of the module").at(f"line {variable.line}")
                data[offset : offset + 8] = list(((self.variables[name] + addend) % 2**64).to_bytes(8, "little"))

    def address(self, name: str) -> int:
        return self.variables.get(name) or layout.addresses(self._module)[self._module.labels[name]]

    def slot(self, name: str) -> int:
        """The address of a symbol's entry in the global offset table."""
        if name not in self._slots:
            entry = np.array([self.address(name)], np.uint64).view(np.uint8)
            self._slots[name] = self._memory.map(entry, f"the table entry of {name}", writable=False)
        return self._slots[name]


def is_symbolic(text: str) -> bool:
    return "@" in text or text[0] == "("


def resolve(text: str, module: Module, position: int) -> tuple[Callable[[Symbols], int], str]:
    """What gives the 32 bits of a symbolic operand, and the symbol that it leads to."""
    if found := _DIFFERENCE.fullmatch(text):
        if missing := [name for name in (found[1], found[2]) if name not in module.labels]:
            raise Refusal(f"there is no label {missing[0]}")
        name, origin = found[1], layout.addresses(module)[module.labels[found[2]]]
        locate, addend, shift = Symbols.address, 0, 32 * (found[3] == ">>32")
    elif found := _RELOCATION.fullmatch(text):
        name, addend, shift = found[1], int(found[4] or 0), 32 * (found[3] == "hi")
        if name not in module.labels and name not in module.variables:
            raise Refusal(f"the module does not define {name}")
        origin = 0 if found[2] == "abs32" else layout.literal_address(module, position)
        locate = Symbols.slot if found[2] == "gotpcrel32" else Symbols.address
    else:
        raise Refusal(f"the expression {text} is not known")
    return lambda symbols: locate(symbols, name) + addend - origin >> shift & 0xFFFFFFFF, name
