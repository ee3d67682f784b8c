"""What the parser makes of the text."""

from __future__ import annotations

from dataclasses import dataclass, field

from vyre_py.errors import AssemblyError
from vyre_py.sim.amdgcn.chips import Chip


class Refusal(Exception):
    """Something that the simulator does not know, before it is known where."""

    def at(self, place: str) -> AssemblyError:
        return AssemblyError(str(self), where=place, fix="correct the text, or avoid what the simulator does not model")


@dataclass(frozen=True, slots=True)
class Instruction:
    line: int
    text: str

    @property
    def place(self) -> str:
        return f"line {self.line} (`{self.text}`)"


@dataclass(frozen=True, slots=True)
class Param:
    """A kernel argument, and where it lies in the argument segment."""

    name: str
    size: int
    offset: int

    @property
    def type(self) -> str:
        """The metadata gives no more than a size, which is what PTX's untyped names say."""
        return f"b{8 * self.size}"


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    line: int
    #: The `.amdhsa_` directives without that prefix, defaults included.
    settings: dict[str, int]
    params: tuple[Param, ...]
    #: The arguments that the runtime supplies, named by their kind.
    hidden: tuple[Param, ...]
    argument_bytes: int
    max_threads: int
    required_block: tuple[int, int, int] | None

    @property
    def static_shared_bytes(self) -> int:
        return self.settings["group_segment_fixed_size"]


@dataclass(eq=False, slots=True)
class Module:
    chip: Chip
    #: Whether a memory instruction may be replayed after a page fault.
    xnack: bool
    #: None stands where data or another section breaks the run of instructions.
    code: list[Instruction | None] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)
    #: The lines that align code to 256 bytes, each with the position of the instruction that follows.
    alignments: dict[int, int] = field(default_factory=dict)
    entries: dict[str, Entry] = field(default_factory=dict)
