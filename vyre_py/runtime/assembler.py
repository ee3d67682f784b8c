"""Text to a binary, by the assembler of the target's instruction set. Neither needs a GPU."""

from __future__ import annotations

import importlib
from typing import Protocol, cast

from ..targets import TARGETS, Isa
from .binaries import Assembled

_MODULES = {Isa.PTX: "nvjitlink", Isa.AMDGCN: "llvm"}


class Assembler(Protocol):
    #: Of the binary's file.
    SUFFIX: str

    def can_assemble(self, target: str) -> bool: ...

    def assemble(self, text: str, target: str) -> Assembled: ...


def assembler_for(target: str) -> Assembler:
    # The target of someone else's text, such as sm_90a, need not be in the table.
    isa = Isa.AMDGCN if target.startswith("gfx") else Isa.PTX
    return cast(Assembler, importlib.import_module(f".{_MODULES[isa]}", __package__))


def assemble(text: str, target: str) -> Assembled:
    """A cubin, or a linked code object."""
    return assembler_for(target).assemble(text, target)


def assemblable_targets() -> list[str]:
    return [name for name in TARGETS if assembler_for(name).can_assemble(name)]
