"""A user's text as identifiers and comments. It never becomes anything else."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..descriptor import Profile
from ..descriptor.signature import Signature
from .ir import TRAP_RECORD

SHARED_ARENA = "vyre_shared"
PARAMS_BUF = "params_buf"

_NOT_A_NAME = re.compile(r"[^A-Za-z0-9_]")
#: Ours, and the few words that ptxas refuses as a kernel's name.
_RESERVED = frozenset((SHARED_ARENA, TRAP_RECORD.name, PARAMS_BUF, "WARP_SZ", "function_name", "inlined_at", "A7"))


@dataclass(frozen=True, slots=True)
class Symbols:
    entry: str
    #: By slot.
    parameters: dict[int, str]


def symbols_for(signature: Signature) -> Symbols:
    taken = set(_RESERVED)

    def unique(name: str) -> str:
        candidate, number = name, 1
        while candidate in taken:
            number += 1
            candidate = f"{name}_{number}"
        taken.add(candidate)
        return candidate

    entry = unique("main" if signature.profile is Profile.Vyre else _entry_name(signature.name))
    return Symbols(
        entry, {each.slot: unique("_arg_" + _NOT_A_NAME.sub("_", each.name)) for each in signature.parameters}
    )


def _entry_name(name: str) -> str:
    """Odd characters are spelt out, so that kernels with different names stay different."""
    spelt = _NOT_A_NAME.sub(lambda odd: f"_u{ord(odd[0]):04x}", name)
    # Names that start with two underscores belong to NVIDIA's tools.
    return spelt if re.match(r"[A-Za-z]|_[A-Za-z0-9]", spelt) else f"kernel{spelt}"


def as_comment(text: str) -> str:
    """Printable ASCII on one line, with nothing that opens or closes a comment or continues the line."""
    escaped = ascii(text)[1:-1].replace("/*", "/\\x2a").replace("*/", "\\x2a/")
    return escaped + " ." * escaped.endswith("\\")
